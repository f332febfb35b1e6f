//! What a stream's queued work keeps alive.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;

use crate::util::{lock, unlocked};

/// How many values are taken out at a time, to be dropped outside the lock.
const BATCH: usize = 32;

/// Values, each with the submission that needs it last, in that order.
///
/// The lock is its own, so that a drop never waits behind a submission to a full queue.
#[derive(Default)]
pub(super) struct Held(Mutex<VecDeque<(u64, Box<dyn Send>)>>);

impl Held {
    pub(super) fn push(&self, number: u64, value: Box<dyn Send>) {
        let mut queue = lock(&self.0);
        let later = queue
            .iter()
            .rev()
            .take_while(|entry| entry.0 > number)
            .count();
        let at = queue.len() - later;
        queue.insert(at, (number, value));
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
