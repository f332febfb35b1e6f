//! The driver's functions, resolved by the system's loader before `main`.

use crate::LoadError;
use crate::types::*;

pub(crate) fn status() -> Result<(), LoadError> {
    Ok(())
}

macro_rules! driver_functions {
    ($(pub fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> CUresult;)*) => {
        mod symbols {
            use crate::types::*;

            #[cfg_attr(windows, link(name = "nvcuda", kind = "raw-dylib"))]
            unsafe extern "C" {
                $(pub fn $name($($argument: $type),*) -> CUresult;)*
            }
        }

        // Wrappers, so that `dynamic-loading` does not change the type of any function.
        $(
            /// # Safety
            ///
            /// The caller must meet what the CUDA Driver API manual requires for this call.
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),*) -> CUresult {
                // SAFETY: the caller meets the driver's requirements.
                unsafe { symbols::$name($($argument),*) }
            }
        )*
    };
}

include!(concat!(env!("OUT_DIR"), "/functions.rs"));
