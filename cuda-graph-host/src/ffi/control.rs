//! Functions that only this driver has, for tests.

use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::pointer::{text, write_text};
use crate::driver::{HANDLE_KINDS, Session};
use crate::thread::Trigger;
use crate::types::CUresult;

fn arm(trigger: Option<Trigger>, code: i32) {
    let mut driver = Session::open();
    let caller = driver.thread();
    // Disarming keeps the name, so that a test can ask for it afterwards.
    if trigger.is_some() {
        caller.last_injected = None;
    }
    caller.armed = trigger.map(|trigger| (trigger, CUresult(code as u32)));
}

/// Fails this thread's call number `calls`, counted from 0. A negative number disarms.
#[unsafe(no_mangle)]
extern "C" fn hostDriverFailAfter(calls: i64, code: i32) {
    arm(u64::try_from(calls).ok().map(Trigger::After), code);
}

/// Fails this thread's next call of the function with this exact symbol. Null disarms.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostDriverFailCall(name: *const c_char, code: i32) {
    // SAFETY: the caller passes a string or null.
    let name = unsafe { text(name) };
    arm(
        name.map(|name| Trigger::Call(name.to_string_lossy().into_owned())),
        code,
    );
}

/// The call that was failed since this thread last armed, valid until it arms again; or null.
#[unsafe(no_mangle)]
extern "C" fn hostDriverLastInjected() -> *const c_char {
    Session::open()
        .thread()
        .last_injected
        .as_ref()
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

/// This thread's calls of one function, or of all if `name` is null.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostDriverCallCount(name: *const c_char) -> u64 {
    let mut driver = Session::open();
    let calls = &driver.thread().calls;
    // SAFETY: the caller passes a string or null.
    match unsafe { text(name) } {
        Some(name) => calls.get(&*name.to_string_lossy()).copied().unwrap_or(0),
        None => calls.values().sum(),
    }
}

/// The live handles of one kind, or of all if `kind` is null; -1 for an unknown kind.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostDriverLive(kind: *const c_char) -> i64 {
    let driver = Session::open();
    // SAFETY: the caller passes a string or null.
    let live = match unsafe { text(kind) } {
        Some(kind) => driver.live(&kind.to_string_lossy()),
        None => HANDLE_KINDS.into_iter().map(|kind| driver.live(kind)).sum(),
    };
    live.map_or(-1, |live| live as i64)
}

#[unsafe(no_mangle)]
extern "C" fn hostDriverLiveBytes() -> u64 {
    Session::open().memory.device_bytes.iter().sum::<usize>() as u64
}

#[unsafe(no_mangle)]
extern "C" fn hostDriverPending() -> u64 {
    Session::open().scheduler.pending() as u64
}

#[unsafe(no_mangle)]
extern "C" fn hostDriverViolations() -> u64 {
    crate::status::violations()
}

#[unsafe(no_mangle)]
extern "C" fn hostDriverSeed(seed: u64) {
    Session::open().scheduler.seed = Some(seed);
}

/// Copies the last explanation of an error or a race, and gives its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn hostDriverLastMessage(buffer: *mut c_char, size: usize) -> usize {
    // SAFETY: the caller passes a buffer of that size.
    unsafe { write_text(&crate::status::last_message(), buffer, size) }
}

/// Whether races in the work that this thread launches from now on are counted, and are no faults.
/// Gives how many have been found in what it launched since its last call.
#[unsafe(no_mangle)]
extern "C" fn hostDriverExpectRaces(expected: bool) -> u64 {
    let count = expected.then(Arc::default);
    let earlier = std::mem::replace(&mut Session::open().thread().races.0, count);
    earlier.map_or(0, |count| count.load(Ordering::Relaxed))
}

/// Starts to note what kernels touch in global memory.
#[unsafe(no_mangle)]
extern "C" fn hostDriverStartTrace() {
    Session::open().touched = Some(Vec::new());
}

/// Stops that, and calls `visit` with the start and the end of each range, and whether it was written.
#[unsafe(no_mangle)]
extern "C" fn hostDriverEndTrace(visit: extern "C" fn(usize, u64, u64, bool), data: usize) {
    let touched = Session::open().touched.take();
    for (range, writes) in touched.unwrap_or_default() {
        visit(data, range.start, range.end, writes);
    }
}
