//! Initialisation, devices and contexts.

use std::ffi::{c_char, c_void};

use super::call::{call, infallible, query, refuse_forked_children, release};
use super::pointer::{Out, write_text};
use crate::device::{GREATEST_PRIORITY, LEAST_PRIORITY, MEMORY_BYTES, Settings};
use crate::handle::Handle;
use crate::status::{INVALID_CONTEXT, INVALID_VALUE, NOT_SUPPORTED, explain, require};
use crate::types::{CUdevice_attribute, CUresult};

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> CUresult {
    query("cuInit").before_init().run(|driver| {
        require(flags == 0, INVALID_VALUE)?;
        refuse_forked_children();
        driver.initialize()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> CUresult {
    query("cuDriverGetVersion").before_init().run(|driver| {
        let settings = if driver.is_initialized() {
            driver.settings
        } else {
            Settings::from_environment()?
        };
        version.set(settings.version)
    })
}

/// NVIDIA's libraries get their private entry points here. NVRTC does without its cache if it is
/// refused, but crashes if the function is missing.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(table: Out<*const c_void>, _id: *const c_void) -> CUresult {
    query("cuGetExportTable").before_init().run(|_| {
        table.offer(std::ptr::null());
        Err(NOT_SUPPORTED)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> CUresult {
    query("cuDeviceGetCount").run(|driver| count.set(driver.contexts.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, ordinal: i32) -> CUresult {
    query("cuDeviceGet").run(|driver| device.set(driver.device(ordinal)? as i32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, capacity: i32, device: i32) -> CUresult {
    query("cuDeviceGetName").run(|driver| {
        let text = format!("cuda-graph host driver, device {}", driver.device(device)?);
        require(!name.is_null() && capacity > 0, INVALID_VALUE)?;
        // SAFETY: by the API's contract, `name` has room for `capacity` bytes.
        unsafe { write_text(&text, name, capacity as usize) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(
    value: Out<i32>,
    attribute: CUdevice_attribute,
    device: i32,
) -> CUresult {
    query("cuDeviceGetAttribute").run(|driver| {
        driver.device(device)?;
        value.set(driver.settings.attribute(attribute)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) -> CUresult {
    query("cuDeviceTotalMem_v2")
        .run(|driver| driver.device(device).and_then(|_| bytes.set(MEMORY_BYTES)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> CUresult {
    call("cuDevicePrimaryCtxRetain").run(|driver| {
        let device = driver.device(device)?;
        context.make(|| Ok(driver.retain_context(device)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> CUresult {
    release("cuDevicePrimaryCtxRelease_v2").run(|driver| {
        let device = driver.device(device)?;
        driver.release_context(device)
    })
}

/// Every context here is a primary one, which only its last release may destroy.
#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> CUresult {
    release("cuCtxDestroy_v2").run(|driver| {
        require(!context.is_null(), INVALID_VALUE)?;
        driver.device_of_context(context)?;
        let cause = "cuCtxDestroy_v2 cannot destroy a primary context; \
                     call cuDevicePrimaryCtxRelease_v2";
        Err(explain(INVALID_CONTEXT, cause))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> CUresult {
    query("cuCtxGetCurrent").run(|driver| {
        let device = driver.thread().contexts.last().copied();
        context.set(device.map_or(Handle::NULL, |device| driver.contexts[device].handle))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> CUresult {
    infallible("cuCtxSetCurrent").run(|driver| driver.set_current(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> CUresult {
    query("cuCtxPushCurrent_v2").run(|driver| {
        let device = driver.device_of_context(context)?;
        driver.thread().contexts.push(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: Out<Handle>) -> CUresult {
    infallible("cuCtxPopCurrent_v2").run(|driver| {
        let device = driver.thread().contexts.pop().ok_or(INVALID_CONTEXT)?;
        context.offer(driver.contexts[device].handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(device: Out<i32>) -> CUresult {
    query("cuCtxGetDevice").run(|driver| device.set(driver.current_device()? as i32))
}

/// The flags say how a thread waits, and what a crash leaves behind. None has an effect here.
#[unsafe(no_mangle)]
extern "C" fn cuCtxSetFlags(flags: u32) -> CUresult {
    const ALL_FLAGS: u32 = 0xFF;
    call("cuCtxSetFlags").run(|driver| {
        driver.current_device()?;
        require(flags <= ALL_FLAGS, INVALID_VALUE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) -> CUresult {
    query("cuCtxGetStreamPriorityRange").run(|driver| {
        driver.current_device()?;
        least.offer(LEAST_PRIORITY);
        greatest.offer(GREATEST_PRIORITY);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> CUresult {
    call("cuCtxSynchronize").run(|driver| driver.synchronize_context())
}
