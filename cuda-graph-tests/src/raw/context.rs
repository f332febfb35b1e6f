//! Devices and their primary contexts.

use std::{ffi::CStr, ptr, sync::Arc};

use cuda_graph_sys::*;

use super::{check, output};

/// How many devices there are: none if the driver does not start.
pub fn device_count() -> i32 {
    let mut count = 0;
    // SAFETY: `count` is valid for a write.
    unsafe {
        let _ = cuInit(0);
        let _ = cuDeviceGetCount(&mut count);
    }
    count
}

/// A device's compute capability: (0, 0) if there is no such device.
pub fn compute_capability(ordinal: i32) -> (i32, i32) {
    let Ok(device) = device(ordinal) else {
        return (0, 0);
    };
    // SAFETY: `value` is valid for a write.
    let read = |which| output(|value| unsafe { cuDeviceGetAttribute(value, which, device) });
    (
        read(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        read(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
    )
}

/// A device's name, if there is such a device.
pub fn device_name(ordinal: i32) -> Option<String> {
    let (device, mut name) = (device(ordinal).ok()?, [0u8; 256]);
    // SAFETY: `name` has room for that many bytes.
    check(unsafe { cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) });
    let name = CStr::from_bytes_until_nul(&name).ok()?;
    Some(name.to_string_lossy().into_owned())
}

fn device(ordinal: i32) -> Result<CUdevice, CUresult> {
    let mut device = 0;
    // SAFETY: `device` is valid for a write.
    unsafe {
        succeeded(cuInit(0))?;
        succeeded(cuDeviceGet(&mut device, ordinal))?;
    }
    Ok(device)
}

fn succeeded(result: CUresult) -> Result<(), CUresult> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        error => Err(error),
    }
}

/// A reference to a device's primary context.
#[derive(Clone, Debug)]
pub struct Context(Arc<Retained>);

#[derive(Debug)]
struct Retained {
    device: CUdevice,
    handle: CUcontext,
}

// SAFETY: any thread may use a context.
unsafe impl Send for Retained {}
// SAFETY: as above, and at the same time.
unsafe impl Sync for Retained {}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `try_new`.
        let _ = unsafe { cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Context {
    /// Retains the context, and makes it current on this thread.
    #[track_caller]
    pub fn new(ordinal: i32) -> Self {
        match Self::try_new(ordinal) {
            Ok(ctx) => ctx,
            Err(code) => panic!("no device {ordinal}: {}", super::error_name(code)),
        }
    }

    pub(crate) fn try_new(ordinal: i32) -> Result<Self, CUresult> {
        let (device, mut handle) = (device(ordinal)?, ptr::null_mut());
        // SAFETY: `handle` is valid for a write.
        succeeded(unsafe { cuDevicePrimaryCtxRetain(&mut handle, device) })?;
        let ctx = Self(Arc::new(Retained { device, handle }));
        // SAFETY: the context is retained.
        succeeded(unsafe { cuCtxSetCurrent(handle) })?;
        Ok(ctx)
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUcontext {
        self.0.handle
    }

    /// Makes the context current on this thread, as the methods that create things need.
    #[track_caller]
    pub fn make_current(&self) {
        // SAFETY: the context is retained.
        check(unsafe { cuCtxSetCurrent(self.handle()) });
    }

    /// Waits for all work in the current context. This breaks any open capture.
    #[track_caller]
    pub fn synchronize(&self) {
        // SAFETY: the call takes no arguments.
        check(unsafe { cuCtxSynchronize() });
    }
}
