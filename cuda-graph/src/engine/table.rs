//! A cache's graphs, by key and bucket and by their last use.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, RandomState};

use super::invalid;
use crate::{Error, GraphExec, Result, StreamHandle, TuneReport};

/// A captured step.
pub(super) struct Entry<O> {
    pub(super) exec: GraphExec,
    /// Stands for the making of the buffers that the step makes at each call.
    pub(super) initializer: Option<Box<Initializer>>,
    /// Why the graph could not be optimized.
    pub(super) unoptimized: Option<Error>,
    /// Why the graph is not tuned, although the options ask for that.
    pub(super) untuned: Option<Error>,
    /// Why the graph could not be lifted.
    pub(super) unlifted: Option<Error>,
    pub(super) output: O,
    pub(super) bucket: usize,
    /// With its temporaries, and the cost that the step gave.
    pub(super) node_bytes: usize,
    /// The part of those that its temporaries take.
    pub(super) temporary_bytes: usize,
    pub(super) uses_scratch: bool,
    /// Whether it has foreign work that could have allocation nodes.
    pub(super) may_allocate: bool,
}

/// See [`Graph::buffer_initializer`](crate::Graph::buffer_initializer).
pub(super) struct Initializer {
    pub(super) exec: GraphExec,
    /// Whether the step may read bytes of those buffers before it writes them.
    pub(super) is_needed: bool,
    /// Whether the buffers have been put back since the step's last launch.
    pub(super) is_done: bool,
}

impl<O> Entry<O> {
    pub(super) fn tune_report(&self) -> Result<&TuneReport> {
        let unasked = || invalid("the graph is not tuned; set `CacheOptions::tune`");
        let reason = || self.untuned.clone().unwrap_or_else(unasked);
        self.exec.tune_report().ok_or_else(reason)
    }

    #[inline]
    pub(super) fn initialize(&mut self, stream: &StreamHandle) -> Result<()> {
        if let Some(initializer) = &mut self.initializer {
            initializer.exec.launch(stream)?;
            initializer.is_done = true;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn launch(&mut self, stream: &StreamHandle) -> Result<()> {
        if let Some(initializer) = &mut self.initializer {
            if initializer.is_needed && !initializer.is_done {
                return Err(invalid(
                    "cannot launch a cached step: it may read a buffer that it makes, which still holds what the last launch left; call `prepare` before each launch, or make the buffer outside the step",
                ));
            }
            self.exec.launch(stream)?;
            initializer.is_done = false;
            return Ok(());
        }
        self.exec.launch(stream)
    }

    /// Does what a call of the step does.
    #[inline]
    pub(super) fn run(&mut self, stream: &StreamHandle) -> Result<()> {
        self.initialize(stream).and_then(|()| self.launch(stream))
    }
}

/// An entry, and where the table has filed it.
struct Slot<O> {
    entry: Entry<O>,
    hash: u64,
    filed_at: u64,
    /// A use only sets this. The entry is filed anew when eviction comes to it.
    used_at: u64,
}

/// The captured steps, each in a slot that stays its own.
///
/// Removing an entry calls no code of its key, which may be unequal to itself, or panic.
pub(super) struct Table<K, O> {
    slots: Vec<Option<Slot<O>>>,
    /// The key of each slot. A slot is large, so a search of all keys is quicker with them apart.
    keys: Vec<Option<K>>,
    free: Vec<usize>,
    /// For the hash of each key, its buckets and their slots, in order.
    by_hash: BTreeMap<u64, Vec<(usize, usize)>>,
    by_filing: BTreeMap<u64, usize>,
    hasher: RandomState,
    clock: u64,
    node_bytes: usize,
    /// How many entries may allocate.
    allocating: usize,
}

impl<K, O> Table<K, O> {
    pub(super) fn new() -> Self {
        Self {
            slots: Vec::new(),
            keys: Vec::new(),
            free: Vec::new(),
            by_hash: BTreeMap::new(),
            by_filing: BTreeMap::new(),
            hasher: RandomState::new(),
            clock: 0,
            node_bytes: 0,
            allocating: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_filing.len()
    }

    pub(super) fn node_bytes(&self) -> usize {
        self.node_bytes
    }

    pub(super) fn may_allocate(&self) -> bool {
        self.allocating > 0
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry<O>> {
        self.slots.iter().flatten().map(|slot| &slot.entry)
    }

    /// The keys, in the order of [`Self::entries`].
    pub(super) fn keys(&self) -> impl Iterator<Item = &K> {
        self.keys.iter().flatten()
    }

    #[inline]
    fn has_key<Q: Eq + ?Sized>(&self, slot: usize, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.keys[slot]
            .as_ref()
            .is_some_and(|it| it.borrow() == key)
    }

    #[inline]
    pub(super) fn entry(&self, slot: usize) -> Option<&Entry<O>> {
        self.slots[slot].as_ref().map(|slot| &slot.entry)
    }

    /// The entry in a slot that `find` or `insert` has just given, now the most recently used.
    #[inline]
    pub(super) fn touch(&mut self, slot: usize) -> &mut Entry<O> {
        let slot = self.slots[slot].as_mut().expect("the slot is in use");
        self.clock += 1;
        slot.used_at = self.clock;
        &mut slot.entry
    }

    /// The output in such a slot.
    #[inline]
    pub(super) fn output(&self, slot: usize) -> &O {
        &self.entry(slot).expect("the slot is in use").output
    }

    #[inline]
    pub(super) fn find<Q: Eq + Hash + ?Sized>(&self, key: &Q, bucket: usize) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        /// Comparing with this many keys is quicker than hashing one.
        const FEW_KEYS: usize = 8;
        let find_in = |buckets: &Vec<(usize, usize)>| {
            let from = buckets.partition_point(|known| known.0 < bucket);
            let same_bucket = buckets[from..].iter().take_while(|known| known.0 == bucket);
            let mut slots = same_bucket.map(|known| known.1);
            slots.find(|&slot| self.has_key(slot, key))
        };
        match self.by_hash.len() {
            ..=FEW_KEYS => self.by_hash.values().find_map(find_in),
            _ => find_in(self.by_hash.get(&self.hasher.hash_one(key))?),
        }
    }

    pub(super) fn insert(&mut self, key: K, entry: Entry<O>) -> usize
    where
        K: Hash,
    {
        let hash = self.hasher.hash_one(&key);
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.keys.push(None);
            self.slots.len() - 1
        });
        let buckets = self.by_hash.entry(hash).or_default();
        let at = buckets.partition_point(|&known| known < (entry.bucket, slot));
        buckets.insert(at, (entry.bucket, slot));
        self.clock += 1;
        self.by_filing.insert(self.clock, slot);
        self.node_bytes += entry.node_bytes;
        self.allocating += usize::from(entry.may_allocate);
        self.keys[slot] = Some(key);
        self.slots[slot] = Some(Slot {
            entry,
            hash,
            filed_at: self.clock,
            used_at: self.clock,
        });
        slot
    }

    /// The entry comes first, so that it is dropped before its key.
    pub(super) fn remove(&mut self, slot: usize) -> Option<(Entry<O>, K)> {
        let Slot {
            entry,
            hash,
            filed_at,
            ..
        } = self.slots[slot].take()?;
        let buckets = self.by_hash.entry(hash).or_default();
        if let Ok(at) = buckets.binary_search(&(entry.bucket, slot)) {
            buckets.remove(at);
        }
        if buckets.is_empty() {
            self.by_hash.remove(&hash);
        }
        self.by_filing.remove(&filed_at);
        self.node_bytes -= entry.node_bytes;
        self.allocating -= usize::from(entry.may_allocate);
        self.free.push(slot);
        Some((entry, self.keys[slot].take()?))
    }

    pub(super) fn remove_least_recent(&mut self) -> Option<(Entry<O>, K)> {
        loop {
            let (filed_at, index) = self.by_filing.pop_first()?;
            let slot = self.slots[index].as_mut()?;
            if slot.used_at == filed_at {
                return self.remove(index);
            }
            slot.filed_at = slot.used_at;
            self.by_filing.insert(slot.filed_at, index);
        }
    }

    /// Drops the entries that pass `test`, and counts them.
    pub(super) fn remove_where(&mut self, test: impl Fn(&Entry<O>) -> bool) -> usize {
        self.remove_slots(|table, slot| table.entry(slot).is_some_and(&test))
    }

    /// Drops the entries of `key`, and counts them.
    pub(super) fn remove_key<Q: Eq + ?Sized>(&mut self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.remove_slots(|table, slot| table.has_key(slot, key))
    }

    fn remove_slots(&mut self, test: impl Fn(&Self, usize) -> bool) -> usize {
        (0..self.slots.len())
            .filter(|&slot| test(self, slot) && self.remove(slot).is_some())
            .count()
    }
}
