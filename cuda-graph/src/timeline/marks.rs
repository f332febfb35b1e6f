//! The events that show how far a stream has come.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::raw::{RawEvent, RawStream};
use crate::util::lock;

/// An event, and the last submission before it.
#[derive(Clone)]
pub(super) struct Mark {
    number: u64,
    pub(super) event: Arc<RawEvent>,
}

impl Mark {
    /// Waits for the event, and gives the submission that has then finished.
    pub(super) fn wait(self) -> Result<u64> {
        self.event.synchronize().map(|()| self.number)
    }

    /// The submission that the event shows to have finished, or 0.
    pub(super) fn query(self) -> Result<u64> {
        let is_complete = self.event.is_complete()?;
        Ok(if is_complete { self.number } else { 0 })
    }
}

/// A stream's events. No call that can block is made under the lock.
#[derive(Default)]
pub(super) struct Marks(Mutex<Events>);

#[derive(Default)]
struct Events {
    /// Oldest first.
    pending: VecDeque<Mark>,
    spare: Vec<Arc<RawEvent>>,
}

impl Marks {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).pending.is_empty()
    }

    /// Only one thread at a time may record, and `number` never goes down.
    pub(super) fn record(&self, stream: &RawStream, number: u64) -> Result<Mark> {
        let spare = lock(&self.0).spare.pop();
        let event = match spare {
            Some(event) => event,
            None => Arc::new(RawEvent::new(&stream.context, false)?),
        };
        event.record(stream)?;
        let mark = Mark { number, event };
        lock(&self.0).pending.push_back(mark.clone());
        Ok(mark)
    }

    /// The earliest event after submission `number`.
    pub(super) fn covering(&self, number: u64) -> Option<Mark> {
        let pending = &lock(&self.0).pending;
        pending
            .get(pending.partition_point(|mark| mark.number < number))
            .cloned()
    }

    /// The last submission that an event shows to have finished, or 0.
    pub(super) fn newest_complete(&self) -> Result<u64> {
        let pending = &lock(&self.0).pending;
        // A query costs as much as a launch, and events complete in order.
        let (mut low, mut high, mut newest) = (0, pending.len(), 0);
        while low < high {
            let middle = low.midpoint(high);
            if pending[middle].event.is_complete()? {
                (low, newest) = (middle + 1, pending[middle].number);
            } else {
                high = middle;
            }
        }
        Ok(newest)
    }

    pub(super) fn retire(&self, done: u64) {
        let Events { pending, spare } = &mut *lock(&self.0);
        let count = pending.partition_point(|mark| mark.number <= done);
        let events = pending.drain(..count).map(|mark| mark.event);
        // Recording an event again would move the goal of a thread that still waits on it.
        spare.extend(events.filter(|event| Arc::strong_count(event) == 1));
    }
}
