//! What a stream's queued work keeps alive.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Mutex};

use crate::util::{lock, unlocked};

/// How many values are taken out at a time, to be dropped outside the lock.
const BATCH: usize = 32;

/// A value that is only kept alive.
#[expect(dead_code, reason = "the fields are only dropped")]
pub(super) enum Kept {
    Boxed(Box<dyn Send>),
    Shared(Arc<dyn Send + Sync>),
}

/// Values, each with the submission that needs it last, in that order.
///
/// The lock is its own, so that a drop never waits behind a submission to a full queue.
#[derive(Default)]
pub(super) struct Held(Mutex<VecDeque<(u64, Kept)>>);

impl Held {
    #[inline]
    pub(super) fn extend(&self, number: u64, values: impl IntoIterator<Item = Kept>) {
        let mut queue = lock(&self.0);
        let later = queue
            .iter()
            .rev()
            .take_while(|entry| entry.0 > number)
            .count();
        let mut later = (later > 0).then(|| {
            let at = queue.len() - later;
            queue.split_off(at)
        });
        values
            .into_iter()
            .for_each(|value| queue.push_back((number, value)));
        if let Some(later) = &mut later {
            queue.append(later);
        }
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.0).len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn release(&self, done: u64) {
        loop {
            let mut batch = [const { None }; BATCH];
            let mut queue = lock(&self.0);
            let count = queue
                .iter()
                .take(BATCH)
                .take_while(|entry| entry.0 <= done)
                .count();
            for (slot, entry) in batch.iter_mut().zip(queue.drain(..count)) {
                *slot = Some(entry.1);
            }
            drop(queue);
            drop(batch);
            if count < BATCH {
                return;
            }
        }
    }

    pub(super) fn leak(&mut self) {
        unlocked(&mut self.0).drain(..).for_each(mem::forget);
    }
}
