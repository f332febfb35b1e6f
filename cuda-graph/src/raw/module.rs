//! A driver module and its functions.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{
    self as sys, CUfunction, CUfunction_attribute as Attribute, CUjit_option, CUresult,
};

use super::status::check;
use super::{Handle, Heap, RawContext, call};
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

/// A function and its limits. Its holder keeps the module alive.
pub(crate) struct RawFunction {
    handle: Handle<sys::CUfunc_st>,
    pub(crate) context: Arc<RawContext>,
    /// The size of each parameter.
    pub(crate) params: Box<[usize]>,
    pub(crate) max_threads: u32,
    pub(crate) static_shared: u32,
    /// The dynamic shared memory that a launch may ask for without opting in.
    pub(crate) default_shared: u32,
}

impl RawFunction {
    /// # Safety
    ///
    /// `handle` is a function of `context`, and outlives the result.
    pub(crate) unsafe fn describe(context: &Arc<RawContext>, handle: CUfunction) -> Result<Self> {
        let _entered = context.enter()?;
        let mut params = Vec::new();
        loop {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the caller vouches for `handle`, and the outputs are valid for a write.
            match unsafe { sys::cuFuncGetParamInfo(handle, params.len(), &mut offset, &mut size) } {
                // The driver has no other way to say that the list has ended.
                CUresult::CUDA_ERROR_INVALID_VALUE => break,
                status => check("cuFuncGetParamInfo", status)?,
            }
            params.push(size);
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: as above.
            unsafe { call!(cuFuncGetAttribute(&mut value, attribute, handle)) }
                .map(|()| value as u32)
        };
        Ok(Self {
            handle: Handle(handle),
            context: Arc::clone(context),
            params: params.into(),
            max_threads: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared: get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            default_shared: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        })
    }

    pub(crate) fn handle(&self) -> CUfunction {
        self.handle.get()
    }

    pub(crate) fn name(&self) -> Result<String> {
        let _entered = self.context.enter()?;
        let mut name = ptr::null();
        // SAFETY: the function is alive. On success the driver gives a NUL-terminated string.
        unsafe {
            call!(cuFuncGetName(&mut name, self.handle()))?;
            Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    pub(crate) fn allow_shared(&self, bytes: u32) -> Result<()> {
        let _entered = self.context.enter()?;
        let attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is alive.
        unsafe { call!(cuFuncSetAttribute(self.handle(), attribute, bytes as i32)) }
    }

    /// How many such blocks the device can run at once.
    pub(crate) fn resident_blocks(&self, threads: u32, shared: u32) -> Result<u64> {
        let _entered = self.context.enter()?;
        let mut blocks = 0;
        // SAFETY: the function is alive, and `blocks` is valid for a write.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.handle(),
                threads as i32,
                shared as usize
            ))
        }?;
        Ok(blocks as u64 * u64::from(self.context.device.multiprocessors))
    }
}
