//! Holds a stream up for as long as a test likes, so that "still running" needs no clock.

use std::{
    ffi::c_void,
    sync::mpsc::{self, Receiver, Sender},
};

use cuda_graph_sys::{CUstream, cuLaunchHostFunc};

use super::check;

/// A host function that blocks its stream until this value is opened or dropped.
///
/// While it is shut, a call that waits for the whole device never returns: `cuMemFree`,
/// `cuMemFreeHost`, `cuCtxSynchronize` and perhaps loading or unloading a module. Nor need any other
/// host function run, on any stream.
#[derive(Debug)]
#[must_use = "dropping a gate opens it"]
pub struct Gate {
    _shut: Sender<()>,
}

impl Gate {
    /// Queues a shut gate.
    ///
    /// # Safety
    ///
    /// `stream` is alive and is not capturing.
    #[track_caller]
    pub unsafe fn on(stream: CUstream) -> Self {
        let (shut, waiter) = mpsc::channel::<()>();
        let waiter = Box::into_raw(Box::new(waiter));
        // SAFETY: outside a capture `wait` runs at most once, and is then the box's only owner.
        check(unsafe { cuLaunchHostFunc(stream, Some(wait), waiter.cast()) });
        Self { _shut: shut }
    }

    /// Lets the stream go on.
    pub fn open(self) {}
}

unsafe extern "C" fn wait(waiter: *mut c_void) {
    // SAFETY: `Gate::on` passed this box, for this one call.
    let waiter = unsafe { Box::from_raw(waiter.cast::<Receiver<()>>()) };
    let _ = waiter.recv();
}
