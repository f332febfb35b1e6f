//! What the driver knows about each calling thread.
//!
//! The thread-locals here have no destructors, so calls work from a caller's own thread-local
//! destructors. Everything larger is a [`ThreadState`] inside the driver.

use std::cell::Cell;
use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::driver::{Driver, Session};
use crate::handle::Handle;
use crate::race::Expectation;
use crate::types::{CUresult, CUstreamCaptureMode};

thread_local! {
    static KEY: Cell<u64> = const { Cell::new(0) };
    static CALL: Cell<&'static str> = const { Cell::new("queued work") };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadKey(u64);

impl ThreadKey {
    pub fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if KEY.get() == 0 {
            KEY.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        Self(KEY.get())
    }
}

pub fn current_call() -> &'static str {
    CALL.get()
}

pub fn set_current_call(name: &'static str) {
    CALL.set(name);
}

pub fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs the caller's code on a thread of its own with the lock released, then `afterwards` with
/// the lock held. A thread for each callback lets any number of them block.
pub fn spawn_callback(
    callback: impl FnOnce() + Send + 'static,
    afterwards: impl FnOnce() + Send + 'static,
) {
    std::thread::spawn(move || {
        IN_CALLBACK.set(true);
        callback();
        let mut session = Session::open();
        session.threads.remove(&ThreadKey::current());
        afterwards();
        Session::wake_all();
    });
}

/// Which call an injected failure is waiting for.
pub enum Trigger {
    After(u64),
    Call(String),
}

#[derive(Default)]
pub struct ThreadState {
    /// The devices whose contexts were made current; the last one is.
    pub contexts: Vec<usize>,
    pub capture_mode: Option<CUstreamCaptureMode>,
    pub own_streams: FxHashMap<usize, Handle>,
    pub calls: FxHashMap<&'static str, u64>,
    pub armed: Option<(Trigger, CUresult)>,
    pub last_injected: Option<CString>,
    pub races: Expectation,
}

impl ThreadState {
    pub fn capture_mode(&self) -> CUstreamCaptureMode {
        self.capture_mode
            .unwrap_or(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
    }

    /// The failure to inject into this call, if its turn has come.
    pub fn take_failure(&mut self, call: &str) -> Option<CUresult> {
        match &mut self.armed.as_mut()?.0 {
            Trigger::After(0) => {}
            Trigger::After(remaining) => {
                *remaining -= 1;
                return None;
            }
            Trigger::Call(name) if name == call => {}
            Trigger::Call(_) => return None,
        }
        self.last_injected = CString::new(call).ok();
        self.armed.take().map(|(_, code)| code)
    }
}

impl Driver {
    pub fn thread(&mut self) -> &mut ThreadState {
        self.threads.entry(ThreadKey::current()).or_default()
    }
}
