//! What a cache remembers about each key and bucket.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;

use crate::{Error, GraphExec};

/// A captured step.
pub(super) struct Entry<K, O> {
    pub(super) exec: GraphExec,
    pub(super) output: O,
    pub(super) key: K,
    pub(super) bucket: usize,
    pub(super) node_bytes: usize,
    pub(super) uses_scratch: bool,
    /// Whether it has foreign work that could have allocation nodes.
    pub(super) may_allocate: bool,
    /// A use only sets this. Eviction has to search, but always comes with a capture, which costs
    /// far more.
    pub(super) last_used: u64,
}

/// The captured steps, each in a slot that stays its own.
pub(super) struct Table<K, O> {
    slots: Vec<Option<Entry<K, O>>>,
    /// In two levels, so that a lookup needs no copy of the key.
    /// The second is each bucket and its slot, in order.
    index: HashMap<K, Vec<(usize, usize)>>,
    clock: u64,
}

impl<K, O> Table<K, O> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            index: HashMap::new(),
            clock: 0,
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry<K, O>> {
        self.slots.iter().flatten()
    }

    /// The entry in a slot that `find` or `insert` has just given, now the most recently used.
    #[inline]
    pub(super) fn touch(&mut self, slot: usize) -> &Entry<K, O> {
        let entry = self.slots[slot].as_mut().expect("the slot is in use");
        self.clock += 1;
        entry.last_used = self.clock;
        entry
    }
}

impl<K: Clone + Eq + Hash, O> Table<K, O> {
    #[inline]
    pub(super) fn find<Q: Eq + Hash + ?Sized>(&self, key: &Q, bucket: usize) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        /// Comparing with this many keys is quicker than hashing one.
        const FEW_KEYS: usize = 8;
        let buckets = match self.index.len() {
            ..=FEW_KEYS => self.index.iter().find(|entry| entry.0.borrow() == key)?.1,
            _ => self.index.get(key)?,
        };
        let at = buckets
            .binary_search_by_key(&bucket, |entry| entry.0)
            .ok()?;
        Some(buckets[at].1)
    }

    pub(super) fn insert(&mut self, entry: Entry<K, O>) -> usize {
        let free = self.slots.iter().position(Option::is_none);
        let slot = free.unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let buckets = self.index.entry(entry.key.clone()).or_default();
        let at = buckets.partition_point(|known| known.0 < entry.bucket);
        buckets.insert(at, (entry.bucket, slot));
        self.slots[slot] = Some(entry);
        self.touch(slot);
        slot
    }

    fn remove(&mut self, slot: usize) -> Option<Entry<K, O>> {
        let Entry { key, bucket, .. } = self.slots[slot].as_ref()?;
        let buckets = self.index.get_mut(key)?;
        buckets.retain(|known| known.0 != *bucket);
        if buckets.is_empty() {
            self.index.remove(key);
        }
        self.slots[slot].take()
    }

    pub(super) fn remove_least_recent(&mut self) -> Option<Entry<K, O>> {
        let used =
            |(slot, entry): (usize, &Option<Entry<K, O>>)| Some((entry.as_ref()?.last_used, slot));
        let (_, slot) = self.slots.iter().enumerate().filter_map(used).min()?;
        self.remove(slot)
    }

    /// Drops the entries that pass `test`, and counts them.
    pub(super) fn remove_where(&mut self, test: impl Fn(&Entry<K, O>) -> bool) -> usize {
        let mut removed = 0;
        for slot in 0..self.slots.len() {
            if self.slots[slot].as_ref().is_some_and(&test) {
                removed += usize::from(self.remove(slot).is_some());
            }
        }
        removed
    }
}

/// How far a step has come on its way to a graph.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) warm_ups: u32,
    /// Why it cannot be captured.
    pub(super) failure: Option<Error>,
    last_used: u64,
}

/// The progress of recent steps. It is apart from the graphs, so that shapes which are seen once
/// push no graph out.
pub(super) struct History<K> {
    steps: HashMap<(K, usize), Progress>,
    /// A step is remembered for at least this many lookups, and at most twice as many.
    span: u64,
    clock: u64,
}

impl<K: Clone + Eq + Hash> History<K> {
    pub(super) fn new(max_graphs: usize) -> Self {
        Self {
            steps: HashMap::new(),
            span: (max_graphs as u64).saturating_mul(8).clamp(4096, 1 << 20),
            clock: 0,
        }
    }

    pub(super) fn get(&self, key: &K, bucket: usize) -> Option<&Progress> {
        self.steps.get(&(key.clone(), bucket))
    }

    pub(super) fn touch(&mut self, key: &K, bucket: usize) -> &mut Progress {
        self.clock += 1;
        if self.clock.is_multiple_of(self.span) {
            let oldest = self.clock - self.span;
            self.steps.retain(|_, step| step.last_used >= oldest);
        }
        let progress = self.steps.entry((key.clone(), bucket)).or_default();
        progress.last_used = self.clock;
        progress
    }

    pub(super) fn forget(&mut self, key: K, bucket: usize) {
        self.steps.remove(&(key, bucket));
    }

    pub(super) fn forget_where(&mut self, test: impl Fn(&K) -> bool) {
        self.steps.retain(|(key, _), _| !test(key));
    }
}
