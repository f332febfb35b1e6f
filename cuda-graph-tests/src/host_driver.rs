//! The host driver's controls and counters.
//!
//! All but [`is_present`] and [`expecting_races`] panic on any other driver, so their tests need
//! [`HostDriver`](crate::Need::HostDriver). The host driver's set-up is read from
//! `HOST_DRIVER_DEVICES`, `HOST_DRIVER_VERSION`, `HOST_DRIVER_CAPABILITY` and `HOST_DRIVER_POOLS`,
//! which a test sets with [`Env`](crate::Need::Env).
//!
//! Failures and call counts belong to the calling thread. The other counters are the process's.

use std::{
    ffi::{CStr, CString, c_char, c_void},
    mem,
    ops::Range,
    ptr,
    sync::LazyLock,
};

use cuda_graph_sys::CUresult;

/// Whether the driver in use is the host driver. This makes no driver call.
pub fn is_present() -> bool {
    CONTROLS.is_some()
}

/// Lets `calls` driver calls through, and makes the next one fail with `code`.
pub fn fail_after(calls: u32, code: CUresult) {
    (controls().fail_after)(calls.into(), code.0 as i32);
}

/// Makes the next call of the driver function `name` fail with `code`.
pub fn fail_call(name: &str, code: CUresult) {
    // SAFETY: the name is a C string that outlives the call.
    with_name(Some(name), |name| unsafe {
        (controls().fail_call)(name, code.0 as i32)
    });
}

/// Withdraws a failure that has not happened yet.
pub fn stop_failing() {
    (controls().fail_after)(-1, 0);
}

/// The driver function that was made to fail, if the last failure asked for has happened.
pub fn last_injected() -> Option<String> {
    let name = (controls().last_injected)();
    // SAFETY: a name that is not null is a C string, until this thread next asks for a failure.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    Some(name.to_string_lossy().into_owned())
}

/// How often the driver function `name` has been called, or with `None`, all of them.
pub fn call_count(name: Option<&str>) -> u64 {
    // SAFETY: the name is null or a C string that outlives the call.
    with_name(name, |name| unsafe { (controls().call_count)(name) })
}

/// How many handles of this kind are alive, or with `None`, of all kinds: `context`, `stream`,
/// `event`, `module`, `memory`, `pinned`, `pool`, `graph`, `exec` and `user object`.
///
/// # Panics
///
/// If the host driver knows no such kind.
pub fn live(kind: Option<&str>) -> u64 {
    // SAFETY: the kind is null or a C string that outlives the call.
    let count = with_name(kind, |kind| unsafe { (controls().live)(kind) });
    u64::try_from(count).unwrap_or_else(|_| panic!("the host driver has no kind {kind:?}"))
}

/// How many bytes of device memory are allocated.
pub fn live_bytes() -> u64 {
    (controls().live_bytes)()
}

/// How much queued work has not run yet.
pub fn pending() -> u64 {
    (controls().pending)()
}

/// How often the driver has seen what a real one would punish, such as a use of a dead handle.
pub fn violations() -> u64 {
    (controls().violations)()
}

/// Seeds the order in which unordered work runs.
pub fn seed(seed: u64) {
    (controls().seed)(seed);
}

/// The driver's last explanation of an error or of a race.
pub fn last_message() -> String {
    let mut buffer = [0u8; 4096];
    // SAFETY: the buffer has that size.
    let length = unsafe { (controls().last_message)(buffer.as_mut_ptr().cast(), buffer.len()) };
    String::from_utf8_lossy(&buffer[..length])
        .trim_end_matches('\0')
        .into()
}

/// Runs `work`, in whose launches a race is then no fault. Gives the number of races that had been
/// found when it returned, which is 0 on a GPU.
pub fn expecting_races(work: impl FnOnce()) -> u64 {
    let expect = |expected| {
        CONTROLS
            .as_ref()
            .map_or(0, |it| (it.expect_races)(expected))
    };
    expect(true);
    work();
    expect(false)
}

/// The ranges of global memory that kernels touch while `work` runs, and whether they write each.
pub fn trace(work: impl FnOnce()) -> Vec<(Range<u64>, bool)> {
    type Ranges = Vec<(Range<u64>, bool)>;
    extern "C" fn visit(ranges: usize, start: u64, end: u64, writes: bool) {
        // SAFETY: it is the address of the vector below, which nothing else is using.
        unsafe { &mut *(ranges as *mut Ranges) }.push((start..end, writes));
    }
    let mut ranges = Ranges::new();
    (controls().start_trace)();
    work();
    (controls().end_trace)(visit, (&raw mut ranges).expose_provenance());
    ranges
}

fn with_name<T>(name: Option<&str>, call: impl FnOnce(*const c_char) -> T) -> T {
    let name = name.map(|name| CString::new(name).expect("a name with no NUL"));
    call(name.as_deref().map_or(ptr::null(), CStr::as_ptr))
}

struct Controls {
    fail_after: extern "C" fn(i64, i32),
    fail_call: unsafe extern "C" fn(*const c_char, i32),
    last_injected: extern "C" fn() -> *const c_char,
    call_count: unsafe extern "C" fn(*const c_char) -> u64,
    live: unsafe extern "C" fn(*const c_char) -> i64,
    live_bytes: extern "C" fn() -> u64,
    pending: extern "C" fn() -> u64,
    violations: extern "C" fn() -> u64,
    seed: extern "C" fn(u64),
    last_message: unsafe extern "C" fn(*mut c_char, usize) -> usize,
    expect_races: extern "C" fn(bool) -> u64,
    start_trace: extern "C" fn(),
    end_trace: extern "C" fn(extern "C" fn(usize, u64, u64, bool), usize),
}

static CONTROLS: LazyLock<Option<Controls>> = LazyLock::new(|| {
    // SAFETY: this is the library that the program uses as its driver, and it is never closed.
    // Each field has the type that the host driver gives that function.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        if driver.is_null() {
            return None;
        }
        Some(Controls {
            fail_after: function(driver, c"hostDriverFailAfter")?,
            fail_call: function(driver, c"hostDriverFailCall")?,
            last_injected: function(driver, c"hostDriverLastInjected")?,
            call_count: function(driver, c"hostDriverCallCount")?,
            live: function(driver, c"hostDriverLive")?,
            live_bytes: function(driver, c"hostDriverLiveBytes")?,
            pending: function(driver, c"hostDriverPending")?,
            violations: function(driver, c"hostDriverViolations")?,
            seed: function(driver, c"hostDriverSeed")?,
            last_message: function(driver, c"hostDriverLastMessage")?,
            expect_races: function(driver, c"hostDriverExpectRaces")?,
            start_trace: function(driver, c"hostDriverStartTrace")?,
            end_trace: function(driver, c"hostDriverEndTrace")?,
        })
    }
});

fn controls() -> &'static Controls {
    CONTROLS.as_ref().expect("this test needs `HostDriver`")
}

/// # Safety
///
/// `library` comes from `dlopen`, and `F` is the pointer type of its function `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the caller vouches for the library and the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
}
