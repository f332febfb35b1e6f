//! What a stream's queued work keeps alive.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::{Arc, Mutex};

use super::TimelineId;
use crate::util::{lock, unlocked};

/// How many values are taken out at a time, to be dropped outside the lock.
const BATCH: usize = 32;

/// A value that is only kept alive.
#[expect(dead_code, reason = "the fields are only dropped")]
pub(super) enum Kept {
    Boxed(Box<dyn Send>),
    Shared(Arc<dyn Send + Sync>),
}

/// The timelines that hold something, so that housekeeping passes over all others.
#[derive(Default)]
pub(crate) struct Holders(Mutex<BTreeSet<TimelineId>>);

impl Holders {
    pub(crate) fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// The first whose id is `from` or above.
    pub(crate) fn first_from(&self, from: TimelineId) -> Option<TimelineId> {
        lock(&self.0).range(from..).next().copied()
    }
}

/// Values, each with the submission that needs it last, in that order.
pub(super) struct Held {
    /// The lock is its own, so that a drop never waits behind a submission to a full queue.
    queue: Mutex<VecDeque<(u64, Kept)>>,
    /// Has `id` exactly while the queue is not empty.
    holders: Arc<Holders>,
    id: TimelineId,
}

impl Held {
    pub(super) fn new(id: TimelineId, holders: &Arc<Holders>) -> Self {
        Self {
            queue: Mutex::default(),
            holders: Arc::clone(holders),
            id,
        }
    }

    /// There is at least one value.
    #[inline]
    pub(super) fn extend(&self, number: u64, values: impl IntoIterator<Item = Kept>) {
        let mut queue = lock(&self.queue);
        let entries = values.into_iter().map(|value| (number, value));
        match queue.back() {
            None => self.list(),
            Some(last) if last.0 <= number => {}
            Some(_) => {
                let at = queue.partition_point(|entry| entry.0 <= number);
                return entries.for_each(|entry| queue.insert(at, entry));
            }
        }
        entries.for_each(|entry| queue.push_back(entry));
    }

    fn list(&self) {
        lock(&self.holders.0).insert(self.id);
    }

    fn unlist(&self) {
        lock(&self.holders.0).remove(&self.id);
    }

    pub(super) fn is_empty(&self) -> bool {
        lock(&self.queue).is_empty()
    }

    pub(super) fn release(&self, done: u64) {
        loop {
            let mut batch = [const { None }; BATCH];
            let mut queue = lock(&self.queue);
            let count = queue
                .iter()
                .take(BATCH)
                .take_while(|entry| entry.0 <= done)
                .count();
            for (slot, entry) in batch.iter_mut().zip(queue.drain(..count)) {
                *slot = Some(entry.1);
            }
            if count > 0 && queue.is_empty() {
                self.unlist();
            }
            drop(queue);
            drop(batch);
            if count < BATCH {
                return;
            }
        }
    }

    pub(super) fn leak(&mut self) {
        unlocked(&mut self.queue).drain(..).for_each(mem::forget);
        self.unlist();
    }
}
