//! The live allocations whose addresses other code knows, and so may have put into an argument.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use super::Memory;
use crate::util::lock;

/// The bits of its size, its address, and its own place in the host's memory. Adopted allocations
/// may overlap, and grouping them by size bounds how far below an address one that holds it starts.
type Key = (u32, u64, usize);

/// Each with its end.
static ALL: Mutex<BTreeMap<Key, (u64, Weak<Memory>)>> = Mutex::new(BTreeMap::new());
/// Bounds on all that was ever listed, which turn most numbers away with no lock.
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);

impl Memory {
    fn key(&self) -> Key {
        let bits = u64::BITS - (self.end() - self.address).leading_zeros();
        (bits, self.address, std::ptr::from_ref(self).addr())
    }

    /// Lists the allocation for as long as it lives.
    #[inline]
    pub(super) fn expose(self: &Arc<Self>) {
        if self.end() > self.address {
            self.exposed.call_once(|| {
                lock(&ALL).insert(self.key(), (self.end(), Arc::downgrade(self)));
                LOWEST.fetch_min(self.address, Relaxed);
                HIGHEST.fetch_max(self.end(), Relaxed);
            });
        }
    }

    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.is_completed()
    }

    /// Whether any listed allocation might be found for `address`.
    #[inline]
    pub(crate) fn may_be_exposed(address: u64) -> bool {
        (LOWEST.load(Relaxed)..=HIGHEST.load(Relaxed)).contains(&address)
    }

    /// The listed allocations that were made during one of these recordings.
    pub(crate) fn exposed_in(serials: &HashSet<u64>) -> Vec<Arc<Self>> {
        let mut found = Vec::from_iter(lock(&ALL).values().filter_map(|it| it.1.upgrade()));
        found.retain(|memory| serials.contains(&memory.made_in));
        found
    }

    /// The listed allocations that hold `address` or end at it, as a range's end pointer does.
    pub(crate) fn exposed_at(address: u64) -> Vec<Arc<Self>> {
        let (all, mut found, mut bits) = (lock(&ALL), Vec::new(), 0);
        while let Some((&(size, ..), _)) = all.range((bits, 0, 0)..).next() {
            let lowest = address.saturating_sub(u64::MAX >> (u64::BITS - size));
            let near = all.range((size, lowest, 0)..=(size, address, usize::MAX));
            let holders = near.filter(|(_, (end, _))| address <= *end);
            // The results are dropped outside the lock, since one may be the last reference.
            found.extend(holders.filter_map(|(_, (_, memory))| memory.upgrade()));
            bits = size + 1;
        }
        found
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.is_exposed() {
            lock(&ALL).remove(&self.key());
        }
    }
}
