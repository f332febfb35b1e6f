//! How a resource learns which submission uses it.

use std::collections::hash_map::{Entry, HashMap};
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

/// The claims of many ops, each once. Changing an op costs as much as that op has claims.
#[derive(Default)]
pub(crate) struct Claims {
    list: Vec<Arc<dyn Claim>>,
    by_address: HashMap<usize, Listed>,
}

struct Listed {
    index: usize,
    /// How many more times it has been added than removed.
    count: usize,
}

fn address(claim: &Arc<dyn Claim>) -> usize {
    Arc::as_ptr(claim).addr()
}

impl Claims {
    #[inline]
    pub(crate) fn as_slice(&self) -> &[Arc<dyn Claim>] {
        &self.list
    }

    pub(crate) fn add(&mut self, claim: Arc<dyn Claim>) {
        let listed = self.by_address.entry(address(&claim)).or_insert_with(|| {
            let index = self.list.len();
            self.list.push(claim);
            Listed { index, count: 0 }
        });
        listed.count += 1;
    }

    pub(crate) fn remove(&mut self, claim: &Arc<dyn Claim>) {
        let Entry::Occupied(mut listed) = self.by_address.entry(address(claim)) else {
            return;
        };
        listed.get_mut().count -= 1;
        if listed.get().count == 0 {
            let index = listed.remove().index;
            self.list.swap_remove(index);
            if let Some(moved) = self.list.get(index) {
                let moved = self.by_address.entry(address(moved));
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
