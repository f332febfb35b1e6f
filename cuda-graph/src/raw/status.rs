//! Turns the driver's status codes into errors.

use std::ffi::CStr;
use std::ptr;

use cuda_graph_sys::{self as sys, CUresult};

use crate::error::{Error, ErrorKind, Result};

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        Ok(())
    } else {
        Err(failure(call, status))
    }
}

/// Reads the answer to a query.
pub(super) fn ready(call: &'static str, status: CUresult) -> Result<bool> {
    if status == CUresult::CUDA_ERROR_NOT_READY {
        Ok(false)
    } else {
        check(call, status).map(|()| true)
    }
}

#[cold]
fn failure(call: &str, status: CUresult) -> Error {
    let (kind, advice) = classify(status);
    let error = Error::new(
        kind,
        format_args!("{call} failed with {} ({})", name(status), status.0),
    );
    let error = error.with_code(status.0);
    match advice {
        Some(advice) => error.note(advice),
        None => error,
    }
}

fn name(status: CUresult) -> String {
    let mut name = ptr::null();
    // SAFETY: `name` is valid for a write.
    if unsafe { sys::cuGetErrorName(status, &mut name) } != CUresult::CUDA_SUCCESS || name.is_null()
    {
        return "an unknown error code".into();
    }
    // SAFETY: the driver gave a static, NUL-terminated string.
    unsafe { CStr::from_ptr(name) }
        .to_string_lossy()
        .into_owned()
}

fn classify(status: CUresult) -> (ErrorKind, Option<&'static str>) {
    let (kind, advice) = match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => (
            ErrorKind::OutOfMemory,
            "out of memory: drop buffers and graphs that are no longer needed, or ask for less",
        ),
        CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => (
            ErrorKind::Unavailable,
            "no CUDA device is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
        ),
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => (
            ErrorKind::Unavailable,
            "the driver library and the kernel module differ: reboot, or reinstall the driver",
        ),
        CUresult::CUDA_ERROR_NOT_INITIALIZED => (
            ErrorKind::Unavailable,
            "a child process cannot use CUDA after `fork`",
        ),
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_LAUNCH_TIMEOUT
        | CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUresult::CUDA_ERROR_ASSERT
        | CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUresult::CUDA_ERROR_INVALID_PC
        | CUresult::CUDA_ERROR_LAUNCH_FAILED
        | CUresult::CUDA_ERROR_CONTAINED
        | CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK
        | CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED
        | CUresult::CUDA_ERROR_EXTERNAL_DEVICE
        | CUresult::CUDA_ERROR_ECC_UNCORRECTABLE
        | CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE => (
            ErrorKind::ContextLost,
            "the context is lost after a fault on the device: restart the process; if stderr does \
             not name the fault, look for it with compute-sanitizer",
        ),
        CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        | CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED => (
            ErrorKind::CaptureBroken,
            "other code waited, allocated or left a stream unjoined during the capture",
        ),
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => (
            ErrorKind::Unsupported,
            "the module has no code for this device: compile it for this architecture, or as PTX",
        ),
        CUresult::CUDA_ERROR_NOT_SUPPORTED
        | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
        | CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED => return (ErrorKind::Unsupported, None),
        CUresult::CUDA_ERROR_INVALID_PTX | CUresult::CUDA_ERROR_INVALID_IMAGE => {
            return (ErrorKind::InvalidInput, None);
        }
        _ => return (ErrorKind::Driver, None),
    };
    (kind, Some(advice))
}
