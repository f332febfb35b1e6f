//! The driver's functions, looked up when the first one is called.

use std::error::Error;
use std::sync::LazyLock;

use libloading::Library;

use crate::LoadError;
use crate::types::*;

const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};
const OLDEST_VERSION: i32 = 12_080;

static DRIVER: LazyLock<Result<Functions, LoadError>> = LazyLock::new(open);

pub(crate) fn status() -> Result<(), LoadError> {
    DRIVER.as_ref().map(|_| ()).map_err(Clone::clone)
}

fn open() -> Result<Functions, LoadError> {
    // SAFETY: the driver's initialisers are the ones that would have run had it been linked.
    let library = unsafe { Library::new(LIBRARY) }.map_err(|error| LoadError::NoDriver {
        library: LIBRARY,
        reason: error.source().unwrap_or(&error).to_string(),
    })?;
    // The driver may start threads of its own, so it is never unloaded.
    let library = Box::leak(Box::new(library));

    // The version comes first: it explains an old driver better than a missing symbol does.
    type GetVersion = unsafe extern "C" fn(*mut libc::c_int) -> CUresult;
    // SAFETY: every driver has declared the function this way.
    let get_version = unsafe { symbol::<GetVersion>(library, "cuDriverGetVersion") }?;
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
    Functions::resolve(library)
}

/// # Safety
///
/// `F` must be the pointer type of the function called `name`.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &'static str) -> Result<F, LoadError> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<F>(name) };
    found
        .map(|function| *function)
        .map_err(|_| LoadError::MissingFunction {
            library: LIBRARY,
            name,
        })
}

macro_rules! driver_functions {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> CUresult;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> CUresult,)*
        }

        impl Functions {
            fn resolve(library: &'static Library) -> Result<Self, LoadError> {
                // SAFETY: each field's type comes from the declaration of that name in cuda.h.
                unsafe { Ok(Self { $($name: symbol(library, stringify!($name))?,)* }) }
            }
        }

        $(
            /// # Safety
            ///
            /// The caller must meet what the CUDA Driver API manual requires for this call.
            #[inline]
            pub unsafe fn $name($($argument: $type),*) -> CUresult {
                match &*DRIVER {
                    // SAFETY: the caller meets the driver's requirements.
                    Ok(functions) => unsafe { (functions.$name)($($argument),*) },
                    Err(_) => CUresult::CUDA_ERROR_NOT_INITIALIZED,
                }
            }
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/functions.rs"));
