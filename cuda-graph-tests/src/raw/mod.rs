//! Conveniences over `cuda-graph-sys`, for code that must not go through `cuda-graph`.
//!
//! Each owner destroys its handle when dropped, and keeps its context alive until then. None keeps
//! alive what queued work uses, or minds an open capture. A failed call panics.
//!
//! ```no_run
//! use cuda_graph_tests::raw::{self, Context, param};
//!
//! let ctx = Context::new(0);
//! let (stream, module, x) = (ctx.stream(), ctx.load_module(kernels::BASIC), ctx.zeroed(8));
//! let add = module.function("add_u32");
//! let graph = stream.capture(|| {
//!     let params = [param(&x.address()), param(&5u32), param(&2u32)];
//!     // SAFETY: add_u32 takes a pointer and two words, and x outlives the wait below.
//!     raw::check(unsafe { raw::launch(add, 1, 32, stream.handle(), &params) });
//! });
//! // SAFETY: the module and x are alive.
//! unsafe { graph.instantiate().launch(&stream) };
//! stream.synchronize();
//! assert_eq!(x.read::<u32>(), [5, 5]);
//! ```

mod context;
mod gate;
mod memory;
mod owners;

use std::{
    ffi::{CStr, c_void},
    ptr,
};

pub use context::{Context, compute_capability, device_count, device_name};
use cuda_graph_sys::{
    CUDA_KERNEL_NODE_PARAMS, CUfunction, CUresult, CUstream, cuGetErrorName, cuLaunchKernel,
};
pub use gate::Gate;
pub use memory::Memory;
pub use owners::{Event, Exec, Graph, Module, Stream};

/// Panics, with the error's name and the caller's line, unless the call succeeded.
#[inline]
#[track_caller]
pub fn check(result: CUresult) {
    if result != CUresult::CUDA_SUCCESS {
        panic!("the driver answered {}", error_name(result));
    }
}

/// The name and number of a result, such as `CUDA_ERROR_INVALID_VALUE (1)`.
pub fn error_name(result: CUresult) -> String {
    let mut name = ptr::null();
    // SAFETY: `name` is valid for a write, and stays null or gets a static C string.
    let name = unsafe {
        let _ = cuGetErrorName(result, &mut name);
        if name.is_null() {
            c"unknown"
        } else {
            CStr::from_ptr(name)
        }
    };
    format!("{} ({})", name.to_string_lossy(), result.0)
}

/// The value that a driver call writes through its pointer.
#[track_caller]
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> CUresult) -> T {
    let mut value = T::default();
    check(call(&mut value));
    value
}

/// One entry of a launch's parameters, valid as long as `value`.
pub fn param<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// A one-dimensional launch.
///
/// # Safety
///
/// The handles are alive, `params` match the kernel, and all that it touches outlives its runs.
#[inline]
pub unsafe fn launch(
    function: CUfunction,
    grid: u32,
    block: u32,
    stream: CUstream,
    params: &[*mut c_void],
) -> CUresult {
    let (params, extra) = (params.as_ptr().cast_mut(), ptr::null_mut());
    // SAFETY: the driver only reads `params`, and the caller vouches for the rest.
    unsafe { cuLaunchKernel(function, grid, 1, 1, block, 1, 1, 0, stream, params, extra) }
}

/// A one-dimensional launch as a node's parameters, valid as long as `params`.
pub fn kernel_node_params(
    function: CUfunction,
    grid: u32,
    block: u32,
    params: &[*mut c_void],
) -> CUDA_KERNEL_NODE_PARAMS {
    CUDA_KERNEL_NODE_PARAMS {
        func: function,
        gridDimX: grid,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: block,
        blockDimY: 1,
        blockDimZ: 1,
        kernelParams: params.as_ptr().cast_mut(),
        ..Default::default()
    }
}
