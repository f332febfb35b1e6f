//! Work: what it is, where it waits, and how it runs.

mod execute;
pub mod queue;
pub mod replay;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::driver::Driver;
use crate::handle::Handle;
use crate::kernel::Kernel;
use crate::memory::Reservation;
use crate::memory::transfer::{Fill, Transfer};
use crate::status::{INVALID_VALUE, Outcome};
use crate::thread::spawn_callback;
use crate::types::CUhostFn;
use execute::Surroundings;
use queue::Point;
use replay::Replay;

/// What starting a kernel, a copy or a fill adds to the clock of timing events.
const START_TICKS: u64 = 10_000;
/// The same for a kernel that waits for those before it, and so may have started early.
const EARLY_START_TICKS: u64 = 7_000;

/// One operation, the same in a stream and in a graph.
#[derive(Clone)]
pub enum Action {
    Empty,
    Kernel(Arc<Kernel>),
    Copy(Arc<Transfer>),
    Fill(Fill),
    Host(Callback),
    Allocate(Arc<Reservation>),
    Free(Arc<Reservation>),
    /// In a stream, only that of a timing event.
    Record(Handle),
    /// Only in graphs.
    Wait(Handle),
}

/// An entry of a stream's queue.
pub enum Task {
    Action(Action),
    Graph(Box<Replay>),
}

/// How far one attempt to run a task got.
pub enum Progress {
    Finished,
    /// It recorded an event, which may be all that the waiter needs.
    Paused,
    Needs(Point),
    /// A host function has yet to return.
    Blocked,
}

/// A host function or a user object's destructor.
#[derive(Clone, Copy)]
pub struct Callback {
    function: unsafe extern "C" fn(*mut c_void),
    data: usize,
}

impl Callback {
    /// # Safety
    /// `function` must be callable with `data` on any thread, whenever the API says it is.
    pub unsafe fn new(function: CUhostFn, data: *mut c_void) -> Outcome<Self> {
        Ok(Self {
            function: function.ok_or(INVALID_VALUE)?,
            data: data.expose_provenance(),
        })
    }

    pub fn spawn(self, afterwards: impl FnOnce() + Send + 'static) {
        // SAFETY: whoever called `new` vouched for this call.
        let call = move || unsafe { (self.function)(self.data as *mut c_void) };
        spawn_callback(call, afterwards);
    }
}

/// The host function that a queue is in the middle of, if any.
#[derive(Default)]
pub struct HostCall(Option<Arc<AtomicBool>>);

impl HostCall {
    fn is_running(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|returned| !returned.load(Ordering::Acquire))
    }

    /// Starts `callback` the first time, and afterwards says whether it has returned.
    fn drive(&mut self, callback: Callback) -> Progress {
        if self.is_running() {
            return Progress::Blocked;
        }
        if self.0.take().is_some() {
            return Progress::Finished;
        }
        let returned = Arc::clone(self.0.insert(Arc::default()));
        callback.spawn(move || returned.store(true, Ordering::Release));
        Progress::Blocked
    }
}

impl Driver {
    /// Runs an action. An error is a fault of the context.
    fn perform(
        &mut self,
        action: &Action,
        host_call: &mut HostCall,
        surroundings: &mut Surroundings,
    ) -> Outcome<Progress> {
        match action {
            Action::Empty | Action::Wait(_) => {}
            Action::Record(event) => self.stamp_event(*event),
            Action::Kernel(kernel) => self.run_kernel(kernel, surroundings)?,
            Action::Copy(transfer) => {
                self.ticks += START_TICKS;
                transfer.run(&self.memory)?;
                surroundings.footprint = surroundings.is_watched.then(|| transfer.footprint());
            }
            Action::Fill(fill) => {
                self.ticks += START_TICKS;
                fill.run(&self.memory)?;
                surroundings.footprint = surroundings.is_watched.then(|| fill.footprint());
            }
            Action::Host(callback) => return Ok(host_call.drive(*callback)),
            Action::Allocate(reservation) => self.memory.map(reservation),
            Action::Free(reservation) => self.memory.unmap(reservation),
        }
        Ok(Progress::Finished)
    }
}
