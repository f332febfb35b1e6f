//! The events that show how far a stream has come.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::Result;
use crate::raw::{RawEvent, RawStream};

/// Pending events, each with the last submission before it, oldest first.
#[derive(Default)]
pub(super) struct Marks {
    pending: VecDeque<(u64, Arc<RawEvent>)>,
    spare: Vec<Arc<RawEvent>>,
}

impl Marks {
    pub(super) fn len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn record(&mut self, stream: &RawStream, number: u64) -> Result<()> {
        let event = match self.spare.pop() {
            Some(event) => event,
            None => Arc::new(RawEvent::new(&stream.context, false)?),
        };
        event.record(stream)?;
        self.pending.push_back((number, event));
        Ok(())
    }

    /// The earliest event after submission `number`.
    pub(super) fn covering(&self, number: u64) -> Option<(u64, Arc<RawEvent>)> {
        self.pending
            .get(self.pending.partition_point(|mark| mark.0 < number))
            .cloned()
    }

    /// The last submission that an event shows to have finished, or 0.
    pub(super) fn newest_complete(&self) -> Result<u64> {
        // A query costs as much as a launch, and events complete in order.
        let (mut low, mut high, mut newest) = (0, self.pending.len(), 0);
        while low < high {
            let middle = low.midpoint(high);
            let (number, event) = &self.pending[middle];
            if event.is_complete()? {
                (low, newest) = (middle + 1, *number);
            } else {
                high = middle;
            }
        }
        Ok(newest)
    }

    pub(super) fn retire(&mut self, done: u64) {
        while self.pending.front().is_some_and(|mark| mark.0 <= done) {
            // Recording an event again would move the goal of a thread that still waits on it.
            let event = self.pending.pop_front().map(|mark| mark.1);
            self.spare
                .extend(event.filter(|event| Arc::strong_count(event) == 1));
        }
    }
}
