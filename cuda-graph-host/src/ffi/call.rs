//! What happens around every call: the lock, counting, injected failures and checks on threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError};

use crate::driver::Session;
use crate::handle::Handle;
use crate::status::{ILLEGAL_STATE, Outcome, require, violation};
use crate::thread;
use crate::types::CUresult;

static FORKED: AtomicBool = AtomicBool::new(false);
/// The graphs and execs that calls are inside. It has its own lock, so that a thread is seen here
/// while it waits for the driver's.
static OCCUPIED: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq)]
enum Injection {
    /// An injected failure comes instead of the call's effect.
    Instead,
    /// It comes after the effect.
    After,
    Never,
}

#[must_use]
pub struct Call {
    name: &'static str,
    injection: Injection,
    needs_init: bool,
    allowed_in_callbacks: bool,
    objects: [Handle; 2],
}

pub fn call(name: &'static str) -> Call {
    Call {
        name,
        injection: Injection::Instead,
        needs_init: true,
        allowed_in_callbacks: false,
        objects: [Handle::NULL; 2],
    }
}

/// A call that only reads, which the real driver lets a callback make.
pub fn query(name: &'static str) -> Call {
    Call {
        allowed_in_callbacks: true,
        ..call(name)
    }
}

/// A call that destroys something, even when it is made to fail.
pub fn release(name: &'static str) -> Call {
    Call {
        injection: Injection::After,
        ..call(name)
    }
}

/// A call that a real driver cannot fail, given valid arguments.
pub fn infallible(name: &'static str) -> Call {
    Call {
        injection: Injection::Never,
        ..query(name)
    }
}

impl Call {
    pub fn before_init(self) -> Self {
        Self {
            needs_init: false,
            ..self
        }
    }

    /// Names an exec, a graph or a node of one that no other thread may be using.
    pub fn inside(self, object: Handle) -> Self {
        Self {
            objects: [object.graph(), self.objects[0]],
            ..self
        }
    }

    pub fn run(self, body: impl FnOnce(&mut Session) -> Outcome) -> CUresult {
        self.run_knowing_failure(|driver, _| body(driver))
    }

    /// Also tells `body` whether an injected failure will replace its result.
    pub fn run_knowing_failure(self, body: impl FnOnce(&mut Session, bool) -> Outcome) -> CUresult {
        // The lock may have been held by a thread that the child does not have.
        if FORKED.load(Ordering::Relaxed) {
            return CUresult::CUDA_ERROR_NOT_INITIALIZED;
        }
        thread::set_current_call(self.name);
        let _occupants = self.objects.map(Occupant::enter);
        match catch_unwind(AssertUnwindSafe(|| self.run_locked(body))) {
            Ok(outcome) => outcome.err().unwrap_or(CUresult::CUDA_SUCCESS),
            Err(_) => violation(CUresult::CUDA_ERROR_UNKNOWN, "the host driver panicked"),
        }
    }

    fn run_locked(&self, body: impl FnOnce(&mut Session, bool) -> Outcome) -> Outcome {
        let mut driver = Session::open();
        let caller = driver.thread();
        *caller.calls.entry(self.name).or_default() += 1;
        let failure = match self.injection {
            Injection::Never => None,
            Injection::Instead => caller.take_failure(self.name).map_or(Ok(None), Err)?,
            Injection::After => caller.take_failure(self.name),
        };
        let ready = driver.is_initialized() || !self.needs_init;
        require(ready, CUresult::CUDA_ERROR_NOT_INITIALIZED)?;
        let permitted = self.allowed_in_callbacks || !thread::in_callback();
        require(permitted, CUresult::CUDA_ERROR_NOT_PERMITTED)?;
        let outcome = body(&mut driver, failure.is_some());
        driver.memory.collect();
        failure.map_or(outcome, Err)
    }
}

/// Makes every call fail in the children of this process, as the real driver's do.
pub fn refuse_forked_children() {
    extern "C" fn mark_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(mark_child)) };
    });
}

struct Occupant(Handle);

impl Occupant {
    fn enter(object: Handle) -> Option<Self> {
        if object.is_null() {
            return None;
        }
        let mut occupied = OCCUPIED.lock().unwrap_or_else(PoisonError::into_inner);
        if occupied.contains(&object) {
            violation(
                ILLEGAL_STATE,
                format_args!("another thread is in a call on {object}"),
            );
        }
        occupied.push(object);
        Some(Self(object))
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        let mut occupied = OCCUPIED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = occupied.iter().position(|&object| object == self.0) {
            occupied.swap_remove(index);
        }
    }
}
