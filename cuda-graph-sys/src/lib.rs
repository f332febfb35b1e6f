//! Raw bindings to the CUDA driver API: every function, type and enum of CUDA 12.8's `cuda.h`.
//!
//! Each function has the name of its versioned driver symbol, such as [`cuStreamDestroy_v2`], and a
//! program needs only the symbols that it calls. [`CUresult`] and the enums are integer newtypes,
//! because a newer driver may return a value that the header did not know. NVIDIA's *CUDA Driver
//! API* manual says what each call does and requires. The `cuda-graph` crate is the safe interface.
//!
//! ```no_run
//! use cuda_graph_sys::{CUresult, cuDriverGetVersion};
//!
//! cuda_graph_sys::load()?;
//! let mut version = 0;
//! // SAFETY: `version` is valid for a write.
//! assert_eq!(unsafe { cuDriverGetVersion(&mut version) }, CUresult::CUDA_SUCCESS);
//! assert!(version >= 12_080);
//! # Ok::<(), cuda_graph_sys::LoadError>(())
//! ```
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `bindgen` (default) | Generates the declarations from the installed `cuda.h`. Without the feature, a header or libclang, a checked-in copy from CUDA 12.8 is used. |
//! | `dynamic-loading` | Opens the driver at run time instead of linking it, so that a program also starts where there is none. See [`load`]. |
//!
//! The functions are those of CUDA 12.8 whichever header is installed. A newer one changes only the
//! types: it adds enum values, and turns reserved space into fields, so build a struct with
//! `..Default::default()`.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("CUDA supports only 64-bit targets");

#[cfg_attr(feature = "dynamic-loading", path = "dynamic.rs")]
#[cfg_attr(not(feature = "dynamic-loading"), path = "linked.rs")]
#[allow(non_snake_case, clippy::too_many_arguments)]
mod driver;
mod error;

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod types {
    include!(concat!(env!("OUT_DIR"), "/types.rs"));
}

pub use driver::*;
pub use error::LoadError;
pub use types::*;

/// Makes sure that the driver's functions can be called.
///
/// With `dynamic-loading`, the first call of this or any other function opens the driver, and the
/// outcome holds for the life of the process. After a failure, every driver function returns
/// [`CUresult::CUDA_ERROR_NOT_INITIALIZED`]. Each function is looked up at its first call, and
/// returns [`CUresult::CUDA_ERROR_NOT_SUPPORTED`] if the driver lacks it.
///
/// A linked driver was loaded before `main`, so this always succeeds.
///
/// # Errors
///
/// There is no driver, or it is older than CUDA 12.8.
pub fn load() -> Result<(), LoadError> {
    driver::status()
}
