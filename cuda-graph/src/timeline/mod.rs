//! A stream's lock and state, and what its queued work keeps alive.
//!
//! Each submission gets the next number. An event, recorded only when someone needs it, tells that
//! all submissions up to some number have finished.

mod claim;
mod held;
mod marks;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

pub(crate) use claim::{Claim, Failure, Ticket};
use held::{Held, Kept};
use marks::Marks;

use crate::error::{Error, ErrorKind, Result};
use crate::raw::{RawEvent, RawStream, refuse_in_callback};
use crate::util::{OnDrop, lock, try_lock, unlocked};

/// How many submissions, or values handed over, may pass between two looks at a stream's progress.
/// A look costs as much as two or three launches.
pub(crate) const TIDY_INTERVAL: u64 = 256;
/// Housekeeping adds no event while this many are pending, which bounds their number.
const PENDING_MARKS: usize = 4;

pub(crate) struct Timeline {
    raw: RawStream,
    /// The only thread on which the handle means this stream, if it is a per-thread stream.
    home: Option<ThreadId>,
    /// Covers the check and the submission. Waits happen outside it.
    state: Mutex<State>,
    /// Changes only under the lock.
    recording: AtomicBool,
    /// Whether other code has the handle, and so may capture the stream.
    exposed: AtomicBool,
    /// Whether the handle may no longer be used.
    closed: AtomicBool,
    /// Every submission up to this one has finished.
    done: AtomicU64,
    held: Held,
    failure: Arc<Failure>,
}

#[derive(Default)]
struct State {
    submitted: u64,
    marks: Marks,
    /// Foreign closures that are running now. They are user code, so they hold no lock.
    foreign_calls: u32,
}

impl AsRef<RawStream> for Timeline {
    fn as_ref(&self) -> &RawStream {
        &self.raw
    }
}

impl Timeline {
    pub(crate) fn new(raw: RawStream, home: Option<ThreadId>) -> Arc<Self> {
        Arc::new(Self {
            exposed: raw.is_adopted().into(),
            raw,
            home,
            state: Mutex::default(),
            recording: false.into(),
            closed: false.into(),
            done: 0.into(),
            held: Held::default(),
            failure: Arc::default(),
        })
    }

    pub(crate) fn raw(&self) -> &RawStream {
        &self.raw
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

    pub(crate) fn is_at_home(&self) -> bool {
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

    /// Takes the lock, if the stream can run work now.
    #[inline(always)]
    fn admit(&self) -> Result<MutexGuard<'_, State>> {
        refuse_in_callback()?;
        let state = lock(&self.state);
        self.check_runs_work()?;
        Ok(state)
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
            "other code is capturing the stream; add work to that with `Graph::add_to_capture`"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Capturing, reason))
    }

    /// Queues work and returns its number. The caller must [`Self::hold`] what the work uses.
    #[inline(always)]
    pub(crate) fn submit(
        self: &Arc<Self>,
        claims: &[Arc<dyn Claim>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<u64> {
        let mut state = self.admit()?;
        // A claim may outlive a failed submission, so the number is spent either way.
        state.submitted += 1;
        let number = state.submitted;
        let outcome = claims
            .iter()
            .try_for_each(|claim| claim.claim(self, number))
            .and_then(|()| work(&self.raw));
        // Another thread could not record on a per-thread stream later.
        if self.home.is_some() || claims.iter().any(|claim| claim.is_awaited()) {
            // The work is queued. If this fails, a wait records an event of its own.
            let _ = self.mark(&mut state);
        }
        outcome.map(|()| number)
    }

    /// Runs a closure that queues work by itself. `finish` gets that work's number, even on a panic.
    pub(crate) fn submit_foreign<R>(
        &self,
        work: impl FnOnce(&RawStream) -> R,
        mut finish: impl FnMut(u64),
    ) -> Result<R> {
        self.admit()?.foreign_calls += 1;
        let _finish = OnDrop(|| {
            let mut state = lock(&self.state);
            state.foreign_calls -= 1;
            state.submitted += 1;
            let number = state.submitted;
            if self.home.is_some() && self.check_runs_work().is_ok() {
                let _ = self.mark(&mut state);
            }
            drop(state);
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

    /// Refuses all work until [`Self::end_recording`]. `begin` runs under the lock.
    pub(crate) fn begin_recording<R>(&self, begin: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut state = self.admit()?;
        if state.foreign_calls > 0 {
            return Err(Error::new(
                ErrorKind::Busy,
                "a foreign call is using the stream",
            ));
        }
        // No event can be recorded during the capture, and earlier work may have to be waited for.
        let submitted = state.submitted;
        if !self.is_known_done(submitted) {
            self.mark_covering(&mut state, submitted)?;
        }
        let begun = begin()?;
        self.recording.store(true, Ordering::Release);
        Ok(begun)
    }

    pub(crate) fn end_recording(&self) {
        let _state = lock(&self.state);
        self.recording.store(false, Ordering::Release);
    }

    fn is_known_done(&self, number: u64) -> bool {
        self.done.load(Ordering::Acquire) >= number
    }

    fn mark(&self, state: &mut State) -> Result<()> {
        state.marks.record(&self.raw, state.submitted)
    }

    fn mark_covering(&self, state: &mut State, number: u64) -> Result<(u64, Arc<RawEvent>)> {
        loop {
            if let Some(mark) = state.marks.covering(number) {
                return Ok(mark);
            }
            self.check_runs_work()?;
            self.mark(state)?;
        }
    }

    /// An event that follows submission `number`, unless that is known to have finished.
    fn event_after(&self, number: u64) -> Result<Option<(u64, Arc<RawEvent>)>> {
        refuse_in_callback()?;
        if self.is_known_done(number) {
            return Ok(None);
        }
        let mut state = lock(&self.state);
        // Another thread may have retired the event meanwhile.
        if self.is_known_done(number) {
            return Ok(None);
        }
        self.mark_covering(&mut state, number).map(Some)
    }

    /// Notes what an event has shown. After a fault nothing will run, so everything is over.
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
        if let Some(mut state) = try_lock(&self.state) {
            state.marks.retire(done);
        }
        self.held.release(done);
        shown.map(drop)
    }

    /// Waits for submission `number`, and releases what it held.
    pub(crate) fn wait(&self, number: u64) -> Result<()> {
        let shown = self.event_after(number).and_then(|mark| match mark {
            Some((covered, event)) => event.synchronize().map(|()| covered),
            None => Ok(number),
        });
        self.learn(shown)
    }

    pub(crate) fn is_done(&self, number: u64) -> Result<bool> {
        refuse_in_callback()?;
        // An event that is recorded only now is not complete at once, even on an idle stream.
        let unmarked =
            !self.is_known_done(number) && lock(&self.state).marks.covering(number).is_none();
        if unmarked && self.is_idle().unwrap_or(false) {
            return Ok(true);
        }
        let shown = self.event_after(number).and_then(|mark| match mark {
            Some((covered, event)) => Ok(if event.is_complete()? { covered } else { 0 }),
            None => Ok(number),
        });
        self.learn(shown).map(|()| self.is_known_done(number))
    }

    /// Waits for all work on the stream, ours or not.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let mut state = self.admit()?;
        state.submitted += 1;
        let number = state.submitted;
        let marked = self.mark(&mut state);
        drop(state);
        marked.or_else(|error| self.learn(Err(error)))?;
        self.wait(number)?;
        self.failure.take()
    }

    /// Whether all work on the stream, ours or not, has finished.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        let state = self.admit()?;
        let (idle, submitted) = (self.raw.is_idle(), state.submitted);
        drop(state);
        self.learn(idle.clone().map(|idle| if idle { submitted } else { 0 }))?;
        idle
    }

    pub(crate) fn priority(&self) -> Result<i32> {
        let _state = self.admit()?;
        self.raw.priority()
    }

    /// Called when the last handle goes. An adopted stream may be destroyed from then on.
    pub(crate) fn close(&self) {
        if self.raw.is_adopted() {
            if let Ok(mut state) = self.admit() {
                let submitted = state.submitted;
                if !self.is_known_done(submitted) {
                    let _ = self.mark_covering(&mut state, submitted);
                }
            }
            self.closed.store(true, Ordering::Release);
        }
    }

    pub(crate) fn failure(&self) -> &Arc<Failure> {
        &self.failure
    }

    pub(crate) fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether all of our submissions are known to have finished.
    pub(crate) fn is_known_idle(&self) -> bool {
        try_lock(&self.state)
            .is_some_and(|state| state.foreign_calls == 0 && self.is_known_done(state.submitted))
    }

    /// Releases what finished work held. It never waits, and allocates nothing once warm.
    ///
    /// `thorough` also tracks work that holds nothing, for [`Self::is_known_idle`].
    pub(crate) fn tidy(&self, thorough: bool) {
        let Some(mut state) = try_lock(&self.state) else {
            return;
        };
        let shown = state.marks.newest_complete();
        if let Ok(number) = shown {
            state.marks.retire(number);
            self.done.fetch_max(number, Ordering::AcqRel);
        }
        let submitted = state.submitted;
        let wanted = (thorough || !self.held.is_empty()) && !self.is_known_done(submitted);
        if wanted && state.marks.len() < PENDING_MARKS && !self.is_recording() && self.is_at_home()
        {
            let _ = self.mark_covering(&mut state, submitted);
        }
        drop(state);
        // The next wait meets the same error, and has someone to tell.
        let _ = self.learn(shown);
    }

    /// Waits for all that we have submitted.
    pub(crate) fn drain(&self) -> Result<()> {
        refuse_in_callback()?;
        let submitted = lock(&self.state).submitted;
        self.wait(submitted).or_else(|error| {
            // Events have failed us, so wait on the stream itself, which must then not capture.
            let state = self.admit().map_err(|_| error)?;
            let shown = self.raw.synchronize().map(|()| state.submitted);
            drop(state);
            self.learn(shown)
        })
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // What is still held here belongs to work whose end we could not see, so it must leak.
        let submitted = unlocked(&mut self.state).submitted;
        if self.is_known_done(submitted) {
            self.held.release(submitted);
        }
        self.held.leak();
    }
}
