//! How far a stream has come: waits, queries, and the looks that release finished work.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::marks::Mark;
use super::{INTERVAL, Timeline, Turn};
use crate::error::{ErrorKind, Result};
use crate::raw::{RawEvent, refuse_in_callback};
use crate::util::lock;

/// Recording events, which takes the turn.
impl Timeline {
    pub(super) fn mark(&self, _: &Turn<'_>) -> Result<Mark> {
        let submitted = self.submitted();
        self.mark_at
            .store(submitted + INTERVAL + 1, Ordering::Relaxed);
        self.marks.record(&self.raw, submitted)
    }

    /// Comes before each submission, so the spacing of events depends on no other thread.
    #[inline(always)]
    pub(super) fn mark_if_due(&self, turn: &Turn<'_>) {
        if self.submitted() + 1 >= self.mark_at.load(Ordering::Relaxed) {
            self.mark_if_needed(turn);
        }
    }

    #[cold]
    fn mark_if_needed(&self, turn: &Turn<'_>) {
        let submitted = self.submitted();
        let was_due_at = (self.mark_at).swap(submitted + INTERVAL + 1, Ordering::Relaxed);
        if was_due_at == 0 || !self.holds_nothing() {
            // The submission meets the same error, or else the next event serves.
            let _ = self.mark_covering(turn, submitted);
        }
    }

    /// An event that follows submission `number`, unless that is known to have finished.
    pub(super) fn mark_covering(&self, turn: &Turn<'_>, number: u64) -> Result<Option<Mark>> {
        match self.marks.covering(number) {
            // `learn` raises `done` before it retires an event, so one of the two is seen.
            _ if self.is_known_done(number) => Ok(None),
            Some(mark) => Ok(Some(mark)),
            None => self
                .check_runs_work()
                .and_then(|()| self.mark(turn).map(Some)),
        }
    }

    /// [`Self::mark_covering`], which takes the turn only if it has to record.
    pub(super) fn mark_after(&self, number: u64) -> Result<Option<Mark>> {
        refuse_in_callback()?;
        if self.is_known_done(number) {
            return Ok(None);
        }
        match self.marks.covering(number) {
            Some(mark) => Ok(Some(mark)),
            None => self.mark_covering(&self.turns.take(&self.submitted), number),
        }
    }

    /// Records an event behind all work on the stream, ours or not.
    fn mark_end(&self, turn: Turn<'_>) -> Result<Mark> {
        self.count_submission(&turn);
        self.mark(&turn)
    }

    /// An event behind all work on the stream, unless there is known to be none. On another thread's
    /// per-thread stream, that is the work up to our last submission.
    pub(crate) fn event_at_end(&self) -> Result<Option<Arc<RawEvent>>> {
        let mark = match self.is_at_home() {
            true => {
                // No submission may follow to retire this event, so each retires the ones before.
                self.read_marks();
                Some(self.mark_end(self.admit()?)?)
            }
            false => self.mark_after(self.submitted())?,
        };
        Ok(mark.map(|mark| mark.event))
    }
}

/// Waits.
impl Timeline {
    /// Waits for submission `number`, and releases what it held.
    pub(crate) fn wait(&self, number: u64) -> Result<()> {
        let shown = self.mark_after(number);
        self.learn(shown.and_then(|mark| mark.map_or(Ok(number), Mark::wait)))
    }

    /// Waits for all work on the stream, ours or not.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let mark = self.mark_end(self.admit()?);
        self.learn(mark.and_then(Mark::wait))?;
        self.failure.take()
    }

    /// Waits for all that we have submitted.
    pub(crate) fn drain(&self) -> Result<()> {
        self.wait(self.submitted()).or_else(|error| {
            // Events have failed us, so wait on the stream itself, which must then not capture.
            let turn = self.admit().map_err(|_| error)?;
            let shown = self.raw.synchronize().map(|()| self.submitted());
            drop(turn);
            self.learn(shown)
        })
    }
}

/// Queries and housekeeping, which wait for no submission.
impl Timeline {
    #[inline]
    pub(super) fn is_known_done(&self, number: u64) -> bool {
        self.done.load(Ordering::Acquire) >= number
    }

    /// Whether all of our submissions are known to have finished.
    pub(crate) fn is_known_idle(&self) -> bool {
        !self.submitting.load(Ordering::Acquire)
            && self.foreign_calls.load(Ordering::Acquire) == 0
            && self.is_known_done(self.submitted())
    }

    /// Whether only the stream itself can tell that submission `number` has finished.
    fn is_unmarked(&self, number: u64) -> bool {
        self.marks.covering(number).is_none() && !self.is_known_done(number)
    }

    /// Notes what the driver has shown. After a fault nothing will run, so everything is over.
    fn learn(&self, shown: Result<u64>) -> Result<()> {
        let number = match &shown {
            Ok(number) => *number,
            Err(error) if error.kind() == ErrorKind::ContextLost => {
                self.held.release(u64::MAX);
                0
            }
            Err(_) => 0,
        };
        let done = self.done.fetch_max(number, Ordering::AcqRel).max(number);
        self.marks.retire(done);
        self.held.release(done);
        shown.map(drop)
    }

    /// Whether all work on the stream, ours or not, has finished.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        refuse_in_callback()?;
        if !self.is_at_home() {
            self.check_runs_work()?;
        }
        self.ask_stream(|_| true)
    }

    /// Whether a call of ours or of a library's is adding work, and so may be waiting for room.
    fn may_be_stalled(&self) -> bool {
        self.submitting.load(Ordering::Acquire) || self.foreign_calls.load(Ordering::Acquire) > 0
    }

    /// [`Self::is_idle`], if `worth_asking` about the last submission. Otherwise `true`.
    fn ask_stream(&self, worth_asking: impl FnOnce(u64) -> bool) -> Result<bool> {
        // The driver is not asked about a stream on which it may be holding up a call.
        if self.may_be_stalled() {
            return Ok(false);
        }
        let asking = lock(&self.asking);
        let submitted = self.submitted();
        if !worth_asking(submitted) {
            return Ok(true);
        }
        let idle = self.check_runs_work().and_then(|()| self.raw.is_idle());
        drop(asking);
        self.learn(idle.clone().map(|idle| if idle { submitted } else { 0 }))?;
        idle
    }

    /// Learns whether our last submission has finished, when no event follows it.
    fn ask_about_unmarked(&self) -> Result<()> {
        // Work that other code keeps adding could hide the end of ours for ever.
        if !self.ask_stream(|submitted| !self.is_known_done(submitted))?
            && self.is_exposed()
            && let Some(turn) = self.turns.try_take()
            && !self.may_be_stalled()
        {
            self.mark_covering(&turn, self.submitted())?;
        }
        Ok(())
    }

    /// Has the next submission record an event ahead of its work, unless there is one.
    pub(crate) fn ask_for_mark(&self) {
        if self.is_unmarked(self.submitted()) {
            self.mark_at.store(0, Ordering::Relaxed);
        }
    }

    /// Whether submission `number` has finished. If no event is right behind it, the answer includes
    /// the work up to the next one.
    pub(super) fn is_done(&self, number: u64) -> Result<bool> {
        refuse_in_callback()?;
        if self.is_unmarked(number) {
            let asked = self.ask_about_unmarked();
            // A capture that began meanwhile has refused the question, but has left an event.
            if self.is_unmarked(number) {
                self.ask_for_mark();
                return asked.map(|()| false);
            }
        }
        let shown = match self.marks.covering(number) {
            Some(mark) if !self.is_known_done(number) => mark.query(),
            _ => Ok(0),
        };
        self.learn(shown).map(|()| self.is_known_done(number))
    }

    /// Whether the thread that made submission `number` must look at the context's streams.
    #[inline(always)]
    pub(crate) fn takes_look(&self, number: u64) -> bool {
        let is_due = number >= self.look_at.load(Ordering::Relaxed);
        if is_due {
            self.look_at.store(number + INTERVAL, Ordering::Relaxed);
        }
        is_due
    }

    /// Releases what is ahead of a completed event.
    pub(crate) fn read_marks(&self) {
        // The next wait meets the same error, and has someone to tell.
        let _ = self.learn(self.marks.newest_complete());
    }

    /// Releases what is ahead of a completed event, and everything if the stream is idle. It
    /// allocates nothing once warm.
    pub(crate) fn look(&self) {
        self.read_marks();
        // A stream with a pending event is not idle.
        if self.marks.is_empty() {
            let _ = self.ask_about_unmarked();
        }
    }
}
