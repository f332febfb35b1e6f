//! Names for one submission, kept by what it uses.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::{INTERVAL, Timeline};
use crate::error::Result;
use crate::raw::{RawEvent, in_callback};
use crate::util::{lock, unlocked};

/// One submission. A timeline outlives its work, so a ticket of one that is gone is done.
#[derive(Clone, Default)]
pub(crate) struct Ticket {
    timeline: Weak<Timeline>,
    number: u64,
}

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number && self.timeline.ptr_eq(&other.timeline)
    }
}

impl Ticket {
    #[inline]
    pub(crate) fn set(&mut self, timeline: &Arc<Timeline>, number: u64) {
        if !std::ptr::eq(self.timeline.as_ptr(), Arc::as_ptr(timeline)) {
            self.timeline = Arc::downgrade(timeline);
        }
        self.number = number;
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
        Ok(timeline.mark_after(self.number)?.map(|mark| mark.event))
    }
}

/// The latest of a series of submissions. One thread at a time sets it, and any may read it without
/// waiting for that thread.
#[derive(Default)]
pub(crate) struct Latest {
    /// Its number is stale. The lock is taken only to read, or to change streams.
    ticket: Mutex<Ticket>,
    /// The id of the ticket's timeline.
    on: AtomicU64,
    number: AtomicU64,
    /// Someone asks whether the submissions have finished, so each gets an event right behind it.
    watched: AtomicBool,
}

impl Latest {
    #[inline(always)]
    pub(crate) fn set(&self, timeline: &Arc<Timeline>, number: u64) {
        if self.is_on(timeline) {
            self.number.store(number, Ordering::Release);
        } else {
            self.move_to(timeline, number);
        }
        if self.watched.load(Ordering::Relaxed) {
            // The work is queued. If this fails, a query asks the stream.
            let _ = timeline.mark_after(number);
        }
    }

    fn move_to(&self, timeline: &Arc<Timeline>, number: u64) {
        let mut ticket = lock(&self.ticket);
        ticket.set(timeline, number);
        self.on.store(timeline.id(), Ordering::Relaxed);
        self.number.store(number, Ordering::Release);
    }

    #[inline(always)]
    pub(crate) fn is_on(&self, timeline: &Timeline) -> bool {
        self.on.load(Ordering::Relaxed) == timeline.id()
    }

    pub(crate) fn ticket(&self) -> Ticket {
        let ticket = lock(&self.ticket);
        Ticket {
            timeline: Weak::clone(&ticket.timeline),
            number: self.number.load(Ordering::Acquire),
        }
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        self.watched.store(true, Ordering::Relaxed);
        self.ticket().is_done()
    }

    /// Keeps `value` until the submission has finished.
    pub(crate) fn hold(&mut self, value: impl Send + 'static) {
        let number = *self.number.get_mut();
        if let Some(timeline) = unlocked(&mut self.ticket).timeline() {
            timeline.hold(number, value);
            // No submission may follow, and then nothing else would look at the stream.
            if !timeline.is_known_done(number)
                && timeline.handed.fetch_add(1, Ordering::Relaxed) % INTERVAL == INTERVAL - 1
                && !in_callback()
            {
                timeline.look();
            }
        }
    }

    /// The same submission, for a series that goes on from it.
    pub(crate) fn continued(&mut self) -> Self {
        Self {
            ticket: Mutex::new(self.ticket()),
            on: (*self.on.get_mut()).into(),
            number: (*self.number.get_mut()).into(),
            watched: (*self.watched.get_mut()).into(),
        }
    }
}
