//! Code that the driver calls on a thread of its own.

use std::any::Any;
use std::cell::Cell;
use std::ffi::c_void;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// The driver forbids its calls in a callback, and waiting for one of our locks could deadlock.
#[inline]
pub(crate) fn refuse_in_callback() -> Result<()> {
    if in_callback() {
        return Err(Error::new(
            ErrorKind::InCallback,
            "a host callback may not use CUDA; send the work to another thread",
        ));
    }
    Ok(())
}

/// Runs `body` as a callback, and returns the message of its panic.
fn guarded(body: impl FnOnce()) -> Option<String> {
    let outer = IN_CALLBACK.replace(true);
    let message = contained(body);
    IN_CALLBACK.set(outer);
    message
}

/// Runs `body`, and returns the message of its panic.
pub(super) fn contained(body: impl FnOnce()) -> Option<String> {
    panic::catch_unwind(AssertUnwindSafe(body))
        .err()
        .map(|payload| {
            let message = describe(&*payload).to_owned();
            // The payload's own drop may panic, and so may that one's.
            std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
            message
        })
}

fn describe(payload: &(dyn Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(owned)
        .unwrap_or("no message")
}

/// The work of a host node.
///
/// The driver gets a number for it instead of its address: after a fault, no wait shows that a
/// call has ended, or that it will never begin.
pub(crate) trait HostFunction: Sync + Sized {
    fn number(&self) -> usize;

    /// The function with this number, if it is still alive.
    fn find(number: usize) -> Option<Arc<Self>>;

    fn run(&self);

    fn panicked(&self, message: String);

    /// The entry point for the driver.
    extern "C" fn enter(data: *mut c_void) {
        let Some(function) = Self::find(data.addr()) else {
            return;
        };
        if let Some(message) = guarded(|| function.run()) {
            function.panicked(message);
        }
        guarded(|| drop(function));
    }
}

/// The destructor of a user object.
///
/// # Safety
///
/// `data` came from `Box::<T>::into_raw`, and is not used again.
pub(super) unsafe extern "C" fn destroy<T: Send + 'static>(data: *mut c_void) {
    // SAFETY: the caller's promise.
    super::defer(unsafe { Box::from_raw(data.cast::<T>()) });
}
