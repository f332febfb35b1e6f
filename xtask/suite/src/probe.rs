//! Asks the installed driver two things before the suite runs: which device it has, and whether
//! the sanitizer can watch that device.
//!
//! The driver is opened by hand, because this code must build before any toolkit is installed.

use std::error::Error;
use std::ffi::{CStr, c_char, c_void};
use std::{env, ptr};

use anyhow::{Result, anyhow, ensure};
use libloading::Library;

pub(crate) const OVERRUN_ARGUMENT: &str = "--overrun-a-buffer";

/// Writes just past a 64-byte buffer, inside its page, so that only a checker notices.
const OVERRUN_PTX: &CStr = c"
.version 7.0
.target sm_50
.address_size 64
.visible .entry overrun(.param .u64 buffer) {
    .reg .u64 %address;
    ld.param.u64 %address, [buffer];
    cvta.to.global.u64 %address, %address;
    st.global.u32 [%address + 64], 1;
    ret;
}";

type Handle = *mut c_void;

/// Calls a driver function, given its arguments and their C types.
macro_rules! call {
    ($driver:ident.$name:ident($($value:expr => $type:ty),*)) => {{
        let function = $driver.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name))?;
        let status = function($($value),*);
        ensure!(status == 0, "{} failed with CUDA error {status}", stringify!($name));
    }};
}

/// The name of the first device, or why there is none.
pub fn device_name() -> Result<String> {
    let (driver, device) = open()?;
    let mut name = [0u8; 256];
    // SAFETY: the types are those of cuda.h, and the length is less than the buffer's.
    unsafe {
        call!(driver.cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => i32, device => i32))
    };
    Ok(CStr::from_bytes_until_nul(&name)?
        .to_string_lossy()
        .into_owned())
}

/// If this process was started to test the sanitizer, makes the faulty launch and returns true.
pub fn overrun_if_asked() -> Result<bool> {
    if env::args_os()
        .nth(1)
        .is_none_or(|argument| argument != OVERRUN_ARGUMENT)
    {
        return Ok(false);
    }
    let (driver, device) = open()?;
    let [mut context, mut module, mut kernel]: [Handle; 3] = [ptr::null_mut(); 3];
    let mut buffer = 0u64;
    // SAFETY: the types are those of cuda.h, and each handle comes from an earlier call. The stray
    // write lands in device memory that nothing in this process uses.
    unsafe {
        call!(driver.cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => i32));
        call!(driver.cuCtxSetCurrent(context => Handle));
        call!(driver.cuModuleLoadData(&mut module => *mut Handle, OVERRUN_PTX.as_ptr() => *const c_char));
        call!(driver.cuModuleGetFunction(
            &mut kernel => *mut Handle, module => Handle, c"overrun".as_ptr() => *const c_char
        ));
        call!(driver.cuMemAlloc_v2(&mut buffer => *mut u64, 64 => usize));
        let mut arguments = [(&raw mut buffer).cast::<c_void>()];
        call!(driver.cuLaunchKernel(
            kernel => Handle, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 0 => u32,
            ptr::null_mut() => Handle, arguments.as_mut_ptr() => *mut Handle,
            ptr::null_mut() => *mut Handle
        ));
        call!(driver.cuCtxSynchronize());
    }
    Ok(true)
}

fn open() -> Result<(&'static Library, i32)> {
    // SAFETY: loading the driver runs only its own initialisers.
    let driver = unsafe { Library::new("libcuda.so.1") }.map_err(|error| {
        anyhow!(
            "no NVIDIA driver is installed ({})",
            error.source().unwrap_or(&error)
        )
    })?;
    // The driver starts threads, so it must not be unloaded.
    let driver: &Library = Box::leak(Box::new(driver));
    let mut device = 0;
    // SAFETY: the types are those of cuda.h, and `device` is valid for a write.
    unsafe {
        call!(driver.cuInit(0 => u32));
        call!(driver.cuDeviceGet(&mut device => *mut i32, 0 => i32));
    }
    Ok((driver, device))
}
