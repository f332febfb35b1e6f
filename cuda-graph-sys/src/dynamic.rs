//! The driver's functions, each looked up when it is first called.

use std::error::Error;
use std::ffi::c_void;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use libloading::Library;

use crate::LoadError;
use crate::types::*;

const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};
const OLDEST_VERSION: i32 = 12_080;

static DRIVER: LazyLock<Result<&Library, LoadError>> = LazyLock::new(open);

pub(crate) fn status() -> Result<(), LoadError> {
    DRIVER.as_ref().map(|_| ()).map_err(Clone::clone)
}

fn open() -> Result<&'static Library, LoadError> {
    // SAFETY: the driver's initialisers are the ones that would have run had it been linked.
    let library = unsafe { Library::new(LIBRARY) }.map_err(|error| LoadError::NoDriver {
        library: LIBRARY,
        reason: error.source().unwrap_or(&error).to_string(),
    })?;
    // The driver may start threads of its own, so it is never unloaded.
    let library = Box::leak(Box::new(library));

    let name = "cuDriverGetVersion";
    type GetVersion = unsafe extern "C" fn(*mut libc::c_int) -> CUresult;
    // SAFETY: every driver has declared the function this way.
    let get_version =
        unsafe { library.get::<GetVersion>(name) }.map_err(|_| LoadError::MissingFunction {
            library: LIBRARY,
            name,
        })?;
    let mut found = 0;
    // SAFETY: `found` is valid for a write, and the call needs no `cuInit`.
    let status = unsafe { get_version(&mut found) };
    if status != CUresult::CUDA_SUCCESS {
        let reason = format!("cuDriverGetVersion failed with error {}", status.0);
        return Err(LoadError::NoDriver {
            library: LIBRARY,
            reason,
        });
    }
    if found < OLDEST_VERSION {
        return Err(LoadError::DriverTooOld {
            found,
            needed: OLDEST_VERSION,
        });
    }
    Ok(library)
}

/// Finds the function called `name`, and leaves its address in `slot` for later calls.
#[cold]
fn resolve(name: &str, slot: &AtomicPtr<c_void>) -> Result<*mut c_void, CUresult> {
    let Ok(library) = &*DRIVER else {
        return Err(CUresult::CUDA_ERROR_NOT_INITIALIZED);
    };
    // SAFETY: any symbol can be read as an address.
    let found = unsafe { library.get::<*mut c_void>(name) };
    let address = found.map_or(ptr::null_mut(), |address| *address);
    if address.is_null() {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
    }
    slot.store(address, Ordering::Release);
    Ok(address)
}

macro_rules! driver_functions {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> CUresult;)*) => {
        $(
            /// # Safety
            ///
            /// The caller must meet what the CUDA Driver API manual requires for this call.
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> CUresult {
                type Function = unsafe extern "C" fn($($type),*) -> CUresult;
                static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
                let mut address = ADDRESS.load(Ordering::Acquire);
                if address.is_null() {
                    match resolve(stringify!($name), &ADDRESS) {
                        Ok(found) => address = found,
                        Err(status) => return status,
                    }
                }
                // SAFETY: the type comes from the declaration of this name in cuda.h, and the
                // caller meets the driver's requirements.
                unsafe { mem::transmute::<*mut c_void, Function>(address)($($argument),*) }
            }
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/functions.rs"));
