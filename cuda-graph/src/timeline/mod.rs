//! A stream's lock and state, and what its queued work keeps alive.
//!
//! Each submission gets the next number. An event, recorded only when someone needs it, tells that
//! all submissions up to some number have finished.
//!
//! The driver blocks a call that adds to a full queue, so whoever has the stream's turn may keep it
//! for long. Submissions and waits take the turn. Queries and housekeeping never wait for it.

mod claim;
mod held;
mod marks;
mod progress;
mod ticket;
mod turn;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

pub(crate) use claim::{Claim, Claims, Failure, OwnedClaim};
pub(crate) use held::Holders;
use held::{Held, Kept};
use marks::Marks;
pub(crate) use ticket::{Latest, Ticket};
use turn::{Turn, Turns};

use crate::error::{Error, ErrorKind, Result};
use crate::raw::{RawStream, refuse_in_callback};
use crate::util::{OnDrop, lock, try_lock};

/// The most submissions between two events of a stream that holds something, and between two looks
/// at those events. So a look leaves no more finished submissions than this held on any stream.
const INTERVAL: u64 = 256;

/// Names a timeline. None is 0, and none comes twice.
pub(crate) type TimelineId = u64;

pub(crate) struct Timeline {
    id: TimelineId,
    raw: RawStream,
    /// The only thread on which the handle means this stream, if it is a per-thread stream.
    home: Option<ThreadId>,
    /// Covers the check and the submission. Waits happen outside it.
    turns: Turns,
    /// Keeps a query of the stream apart from the start of a capture, which it would break, and from
    /// closing. Nothing blocks under it.
    asking: Mutex<()>,
    /// Is set under both locks.
    recording: AtomicBool,
    /// Whether other code has the handle, and so may capture the stream or add to it.
    exposed: AtomicBool,
    /// Whether the handle may no longer be used.
    closed: AtomicBool,
    /// Whether a submission is on its way to the driver.
    submitting: AtomicBool,
    /// Foreign closures that are running now. They are user code, so they hold no lock.
    foreign_calls: AtomicU32,
    /// The driver has every submission up to this one. Changes only in a turn.
    submitted: AtomicU64,
    /// Every submission up to this one has finished.
    done: AtomicU64,
    /// The submission before which an event is due, or 0 if one has been asked for.
    mark_at: AtomicU64,
    /// The submission after which a look is due.
    look_at: AtomicU64,
    /// How many values tickets have handed over.
    handed: AtomicU64,
    marks: Marks,
    held: Held,
    failure: Arc<Failure>,
}

impl AsRef<RawStream> for Timeline {
    fn as_ref(&self) -> &RawStream {
        &self.raw
    }
}

impl Timeline {
    /// The timeline is one of `holders` whenever it holds something.
    pub(crate) fn new(raw: RawStream, home: Option<ThreadId>, holders: &Arc<Holders>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            exposed: raw.is_adopted().into(),
            raw,
            home,
            turns: Turns::default(),
            asking: Mutex::default(),
            recording: false.into(),
            closed: false.into(),
            submitting: false.into(),
            foreign_calls: 0.into(),
            submitted: 0.into(),
            done: 0.into(),
            mark_at: (INTERVAL + 1).into(),
            look_at: INTERVAL.into(),
            handed: 0.into(),
            marks: Marks::default(),
            held: Held::new(id, holders),
            failure: Arc::default(),
        })
    }

    #[inline]
    pub(crate) fn id(&self) -> TimelineId {
        self.id
    }

    pub(crate) fn raw(&self) -> &RawStream {
        &self.raw
    }

    pub(crate) fn home(&self) -> Option<ThreadId> {
        self.home
    }

    /// Gives the stream to code that we cannot see.
    pub(crate) fn expose(&self) -> &RawStream {
        self.exposed.store(true, Ordering::Relaxed);
        &self.raw
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.exposed.load(Ordering::Relaxed)
    }

    fn is_at_home(&self) -> bool {
        self.home.is_none_or(|home| home == thread::current().id())
    }

    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.recording.load(Ordering::Acquire)
    }

    pub(crate) fn is_captured_by_others(&self) -> Result<bool> {
        let may_be = self.is_exposed() && !self.is_recording() && self.is_at_home();
        Ok(may_be && self.raw.is_capturing()?)
    }

    /// Takes the turn, if the stream can run work now.
    #[inline(always)]
    fn admit(&self) -> Result<Turn<'_>> {
        refuse_in_callback()?;
        let turn = self.turns.take(&self.submitted);
        self.check_runs_work()?;
        Ok(turn)
    }

    #[inline(always)]
    fn check_runs_work(&self) -> Result<()> {
        // A stream that is adopted, and so may be closed or of one thread, is always exposed.
        match self.is_exposed() | self.is_recording() {
            true => self.find_obstacle(),
            false => Ok(()),
        }
    }

    fn find_obstacle(&self) -> Result<()> {
        if self.closed.load(Ordering::Acquire) {
            return Err(Error::invalid(
                "the adopted stream was given back before its work could be tracked",
            ));
        }
        if !self.is_at_home() {
            return Err(Error::invalid(
                "this is the per-thread stream of another thread",
            ));
        }
        let reason = if self.is_recording() {
            "the stream is capturing, on this thread or another; end the capture first, or use another stream"
        } else if self.is_captured_by_others()? {
            "other code is capturing the stream; add ops to that with `StreamHandle::run_or_add`, or a graph with `Graph::add_to_capture`"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Capturing, reason))
    }

    #[inline]
    fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    /// Gives the next number to whatever the stream has been sent since the last one.
    fn count_submission(&self, _: &Turn<'_>) -> u64 {
        let number = self.submitted() + 1;
        self.submitted.store(number, Ordering::Release);
        number
    }

    /// Queues work and returns its number. The caller must [`Self::hold`] what the work uses.
    #[inline(always)]
    pub(crate) fn submit(
        self: &Arc<Self>,
        claims: &[Arc<dyn Claim>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<u64> {
        let turn = self.admit()?;
        self.submitting.store(true, Ordering::Relaxed);
        self.mark_if_due(&turn);
        let number = self.submitted() + 1;
        let outcome = claims
            .iter()
            .try_for_each(|claim| claim.claim(self, number))
            .and_then(|()| work(&self.raw));
        // A claim may outlive a failed submission, so the number is spent either way.
        self.submitted.store(number, Ordering::Release);
        // Another thread could not record on a per-thread stream later.
        if self.home.is_some() || claims.iter().any(|claim| claim.is_awaited()) {
            // The work is queued. If this fails, a wait records an event of its own.
            let _ = self.mark(&turn);
        }
        self.submitting.store(false, Ordering::Release);
        outcome.map(|()| number)
    }

    /// Runs a closure that queues work by itself. `finish` gets that work's number, even on a panic.
    pub(crate) fn submit_foreign<R>(
        &self,
        work: impl FnOnce(&RawStream) -> R,
        mut finish: impl FnMut(u64),
    ) -> Result<R> {
        let turn = self.admit()?;
        self.mark_if_due(&turn);
        self.foreign_calls.fetch_add(1, Ordering::AcqRel);
        drop(turn);
        let _finish = OnDrop(|| {
            let turn = self.turns.take(&self.submitted);
            let number = self.count_submission(&turn);
            self.foreign_calls.fetch_sub(1, Ordering::AcqRel);
            if self.home.is_some() && self.check_runs_work().is_ok() {
                let _ = self.mark(&turn);
            }
            drop(turn);
            finish(number);
        });
        Ok(work(self.expose()))
    }

    /// Keeps `value` until submission `number` has finished.
    pub(crate) fn hold(&self, number: u64, value: impl Send + 'static) {
        if !self.is_known_done(number) {
            self.held.extend(number, [Kept::Boxed(Box::new(value))]);
        }
    }

    /// Like [`Self::hold`], with no allocation. `values` is run under a lock.
    #[inline]
    pub(crate) fn hold_shared(
        &self,
        number: u64,
        values: impl Iterator<Item = Arc<dyn Send + Sync>>,
    ) {
        if !self.is_known_done(number) {
            self.held.extend(number, values.map(Kept::Shared));
        }
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Refuses all work until [`Self::end_recording`]. `begin` runs under the locks.
    pub(crate) fn begin_recording<R>(&self, begin: impl FnOnce() -> Result<R>) -> Result<R> {
        let turn = self.admit()?;
        if self.foreign_calls.load(Ordering::Acquire) > 0 {
            return Err(Error::new(
                ErrorKind::Busy,
                "a foreign call is using the stream",
            ));
        }
        // No event can be recorded during the capture, and earlier work may have to be waited for.
        self.mark_covering(&turn, self.submitted())?;
        let _asking = lock(&self.asking);
        let begun = begin()?;
        self.recording.store(true, Ordering::Release);
        Ok(begun)
    }

    pub(crate) fn end_recording(&self) {
        self.recording.store(false, Ordering::Release);
    }

    /// Whether housekeeping is done with the stream, and leaves it alone until its next submission.
    pub(crate) fn is_at_rest(&self) -> bool {
        let locks = self.turns.try_take().zip(try_lock(&self.asking));
        locks.is_some() && self.is_known_idle()
    }

    pub(crate) fn priority(&self) -> Result<i32> {
        refuse_in_callback()?;
        let _asking = lock(&self.asking);
        self.check_runs_work()?;
        self.raw.priority()
    }

    /// Called when the last handle goes. An adopted stream may be destroyed from then on.
    pub(crate) fn close(&self) {
        if self.raw.is_adopted() {
            let turn = self.admit();
            if let Ok(turn) = &turn {
                let _ = self.mark_covering(turn, self.submitted());
            }
            let _asking = lock(&self.asking);
            self.closed.store(true, Ordering::Release);
        }
    }

    pub(crate) fn failure(&self) -> &Arc<Failure> {
        &self.failure
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // What is still held here belongs to work whose end we could not see, so it must leak.
        let submitted = self.submitted();
        if self.is_known_done(submitted) {
            self.held.release(submitted);
        }
        self.held.leak();
    }
}
