//! How a resource learns which submission uses it.

use std::sync::{Arc, Mutex, Weak};

use super::{TIDY_INTERVAL, Timeline};
use crate::error::{Error, Result};
use crate::raw::RawEvent;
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

/// One submission. A timeline outlives its work, so a ticket of one that is gone is done.
#[derive(Clone, Default)]
pub(crate) struct Ticket {
    timeline: Weak<Timeline>,
    number: u64,
}

impl Ticket {
    #[inline]
    pub(crate) fn set(&mut self, timeline: &Arc<Timeline>, number: u64) {
        if !self.is_on(timeline) {
            self.timeline = Arc::downgrade(timeline);
        }
        self.number = number;
    }

    #[inline]
    pub(crate) fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        std::ptr::eq(self.timeline.as_ptr(), Arc::as_ptr(timeline))
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.timeline.strong_count() == 0
    }

    pub(crate) fn timeline(&self) -> Option<Arc<Timeline>> {
        self.timeline.upgrade()
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        self.timeline()
            .map_or(Ok(true), |timeline| timeline.is_done(self.number))
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let Some(timeline) = self.timeline() else {
            return Ok(());
        };
        timeline.wait(self.number)?;
        timeline.failure().take()
    }

    /// An event for another stream to wait on, unless the work is known to have finished.
    pub(crate) fn event(&self) -> Result<Option<Arc<RawEvent>>> {
        let Some(timeline) = self.timeline() else {
            return Ok(None);
        };
        Ok(timeline.event_after(self.number)?.map(|mark| mark.1))
    }

    /// Keeps `value` until the submission has finished.
    pub(crate) fn hold(&self, value: impl Send + 'static) {
        if let Some(timeline) = self.timeline() {
            timeline.hold(self.number, value);
            // No submission may follow, and then nothing else would look at the stream.
            if (timeline.held.len() as u64 + 1).is_multiple_of(TIDY_INTERVAL) {
                timeline.tidy(false);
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
