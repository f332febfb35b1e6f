//! A kernel that is launched with `<<<>>>`, from a static library. It needs a GPU.

use std::ffi::{CStr, c_char, c_void};

unsafe extern "C" {
    fn launch_scale(x: u64, by: f32, n: u32, stream: *mut c_void) -> *const c_char;
}

/// Launches `x[i] *= by` for `i < n`.
///
/// # Safety
///
/// `stream` is of the current context, and `x` is the address of `n` floats that outlive the work.
pub unsafe fn scale(x: u64, by: f32, n: u32, stream: *mut c_void) -> Result<(), String> {
    // SAFETY: the caller's promise.
    let error = unsafe { launch_scale(x, by, n, stream) };
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the runtime's names of errors are static C strings.
    let name = unsafe { CStr::from_ptr(error) }.to_string_lossy();
    Err(format!("the runtime answered {name}"))
}
