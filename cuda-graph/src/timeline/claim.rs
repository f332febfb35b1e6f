//! How a resource learns which submission uses it.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::{Arc, Mutex};

use super::Timeline;
use crate::error::{Error, Result};
use crate::util::lock;

/// A resource that has a say in each submission that uses it.
pub(crate) trait Claim: Send + Sync {
    /// Called under the stream's lock, before the driver hears of the work. An error refuses it.
    fn claim(&self, timeline: &Arc<Timeline>, number: u64) -> Result<()>;

    /// Whether the host will wait for just this submission, and so needs an event right behind it.
    fn is_awaited(&self) -> bool {
        false
    }
}

/// A claim as an op holds it, which can be looked up without counting a reference to it.
pub(crate) trait OwnedClaim {
    fn address(&self) -> usize;
    fn share(&self) -> Arc<dyn Claim>;
}

impl<C: Claim + 'static> OwnedClaim for Arc<C> {
    fn address(&self) -> usize {
        Arc::as_ptr(self).addr()
    }

    fn share(&self) -> Arc<dyn Claim> {
        self.clone()
    }
}

/// The claims of many ops, each once. Changing an op costs as much as that op has claims.
#[derive(Default)]
pub(crate) struct Claims {
    list: Vec<Arc<dyn Claim>>,
    by_address: HashMap<usize, Listed, BuildHasherDefault<AddressHasher>>,
}

struct Listed {
    index: usize,
    /// How many more times it has been added than removed.
    count: usize,
}

/// So short that the processor can wait for several lookups at once. No user chooses an address.
#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&it| self.write_usize(it.into()));
    }

    fn write_usize(&mut self, address: usize) {
        let product = u128::from(self.0 ^ address as u64) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl Claims {
    #[inline]
    pub(crate) fn as_slice(&self) -> &[Arc<dyn Claim>] {
        &self.list
    }

    pub(crate) fn add(&mut self, claim: &dyn OwnedClaim) {
        let (index, entry) = (self.list.len(), self.by_address.entry(claim.address()));
        let listed = entry.or_insert(Listed { index, count: 0 });
        listed.count += 1;
        if listed.count == 1 {
            self.list.push(claim.share());
        }
    }

    pub(crate) fn remove(&mut self, claim: &dyn OwnedClaim) {
        let Entry::Occupied(mut listed) = self.by_address.entry(claim.address()) else {
            return;
        };
        listed.get_mut().count -= 1;
        if listed.get().count == 0 {
            let index = listed.remove().index;
            self.list.swap_remove(index);
            if let Some(moved) = self.list.get(index) {
                let moved = self.by_address.entry(Arc::as_ptr(moved).addr());
                moved.and_modify(|listed| listed.index = index);
            }
        }
    }
}

/// The first panic of a stream's host callbacks that no wait has reported yet.
#[derive(Default)]
pub(crate) struct Failure(Mutex<Option<Error>>);

impl Failure {
    pub(crate) fn report(&self, error: Error) {
        lock(&self.0).get_or_insert(error);
    }

    pub(crate) fn take(&self) -> Result<()> {
        lock(&self.0).take().map_or(Ok(()), Err)
    }
}
