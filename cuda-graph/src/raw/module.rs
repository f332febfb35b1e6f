//! A driver module.

use std::ffi::{CStr, CString, c_void};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{self as sys, CUjit_option, CUresult};

use super::function::name_of;
use super::status::check;
use super::{Handle, Heap, RawContext, RawFunction, call};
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
        heap.keep_within_bounds()?;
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
    pub(crate) fn function(&self, name: &str) -> Result<RawFunction> {
        let (context, name) = (self.heap.context(), c_name(name)?);
        let _entered = context.enter()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the module is alive, `name` ends in a NUL, and `handle` is valid for a write.
        let status = unsafe { sys::cuModuleGetFunction(&mut handle, self.handle(), name.as_ptr()) };
        match of_lookup(status, &name) {
            status @ CUresult::CUDA_ERROR_NOT_FOUND => {
                return Err(Error::invalid("the module has no such kernel").with_code(status.0));
            }
            status => check("cuModuleGetFunction", status)?,
        }
        // SAFETY: the driver has just given us the function.
        unsafe { RawFunction::describe(context, handle) }
    }

    /// The symbols of its kernels. Those that the driver loads lazily stay unloaded.
    pub(crate) fn kernel_symbols(&self) -> Result<Vec<String>> {
        let _entered = self.heap.context().enter()?;
        let mut count = 0;
        // SAFETY: the module is alive, and `count` is valid for a write.
        unsafe { call!(cuModuleGetFunctionCount(&mut count, self.handle())) }?;
        let mut all = vec![ptr::null_mut(); count as usize];
        if count > 0 {
            let list = all.as_mut_ptr();
            // SAFETY: the module is alive, and the list has room for `count`.
            unsafe { call!(cuModuleEnumerateFunctions(list, count, self.handle())) }?;
        }
        // SAFETY: each is a function of this module.
        (all.into_iter().map(|it| unsafe { name_of(it) })).collect()
    }

    /// The bytes of a variable, if the driver knows it by that name.
    pub(crate) fn variable(&self, name: &str) -> Result<Option<Range<u64>>> {
        // SAFETY: the module is alive.
        unsafe { variable(self.heap.context(), self.handle(), name) }
    }
}

fn c_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error::invalid("a name may not hold a NUL"))
}

/// The driver calls an empty name invalid, but to us it is one more that the module lacks.
fn of_lookup(status: CUresult, name: &CStr) -> CUresult {
    match status {
        CUresult::CUDA_ERROR_INVALID_VALUE if name.is_empty() => CUresult::CUDA_ERROR_NOT_FOUND,
        status => status,
    }
}

/// # Safety
///
/// `module` is a live module of `context`.
pub(super) unsafe fn variable(
    context: &RawContext,
    module: sys::CUmodule,
    name: &str,
) -> Result<Option<Range<u64>>> {
    let (name, _entered) = (c_name(name)?, context.enter()?);
    let (mut address, mut bytes) = (0, 0);
    // SAFETY: the caller's promise. `name` ends in a NUL, and the outputs are valid for a write.
    let status =
        unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr()) };
    match of_lookup(status, &name) {
        CUresult::CUDA_ERROR_NOT_FOUND => Ok(None),
        status => {
            check("cuModuleGetGlobal_v2", status).map(|()| Some(address..address + bytes as u64))
        }
    }
}

impl Drop for RawModule {
    fn drop(&mut self) {
        self.heap.park_module(self.handle);
    }
}
