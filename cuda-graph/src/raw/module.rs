//! A driver module.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{self as sys, CUjit_option, CUresult};

use super::status::check;
use super::{Handle, Heap, RawFunction, call};
use crate::error::{Error, Result};

const LOG_BYTES: usize = 8192;

pub(crate) struct RawModule {
    handle: Handle<sys::CUmod_st>,
    heap: Arc<Heap>,
}

impl RawModule {
    /// # Safety
    ///
    /// The driver takes no length, so `image` is text, or a binary whose headers point only inside
    /// it.
    pub(crate) unsafe fn load(heap: &Arc<Heap>, image: &[u8]) -> Result<Self> {
        // A binary must be aligned, and text must end in a NUL.
        let mut words = vec![0u64; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        let mut log = vec![0u8; LOG_BYTES + 1];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [
            log.as_mut_ptr().cast::<c_void>(),
            ptr::without_provenance_mut(LOG_BYTES),
        ];
        let _entered = heap.context().enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the caller vouches for the image. Each option has its value, and the log its size.
        let loaded = unsafe {
            call!(cuModuleLoadDataEx(
                &mut handle,
                words.as_ptr().cast(),
                2,
                options.as_mut_ptr(),
                values.as_mut_ptr()
            ))
        };
        let log = CStr::from_bytes_until_nul(&log)
            .unwrap_or_default()
            .to_string_lossy();
        match loaded {
            Ok(()) => Ok(Self {
                handle: Handle(handle),
                heap: Arc::clone(heap),
            }),
            Err(error) if log.trim().is_empty() => Err(error),
            Err(error) => Err(error.note(format_args!("the compiler said:\n{}", log.trim()))),
        }
    }

    pub(crate) fn handle(&self) -> sys::CUmodule {
        self.handle.get()
    }

    /// Looks a function up. It is valid for as long as this module lives.
    pub(crate) fn function(&self, name: &CStr) -> Result<RawFunction> {
        let context = self.heap.context();
        let _entered = context.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the module is alive, `name` ends in a NUL, and `handle` is valid for a write.
        match unsafe { sys::cuModuleGetFunction(&mut handle, self.handle(), name.as_ptr()) } {
            status @ CUresult::CUDA_ERROR_NOT_FOUND => {
                let message = "the module has no such kernel; a C++ kernel needs `extern \"C\"`, or its mangled name";
                return Err(Error::invalid(message).with_code(status.0));
            }
            status => check("cuModuleGetFunction", status)?,
        }
        // SAFETY: the driver has just given us the function.
        unsafe { RawFunction::describe(context, handle) }
    }
}

impl Drop for RawModule {
    fn drop(&mut self) {
        self.heap.park_module(self.handle);
    }
}
