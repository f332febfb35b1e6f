//! Reading the arguments of other code's kernel nodes, and the allocations behind them.

use std::ffi::c_void;
use std::ptr;

use cuda_graph_sys::{self as sys, CUpointer_attribute, CUresult};

use super::status::check;
use super::{RawContext, RawNode, call};
use crate::error::{Error, Result};

impl RawNode {
    /// Every aligned 64-bit word of a kernel's arguments, since libraries pass pointers in structs.
    ///
    /// # Safety
    ///
    /// This is a kernel node of a graph that no other thread is using, and its context is current.
    pub(crate) unsafe fn argument_words(self) -> Result<Vec<u64>> {
        let mut params = sys::CUDA_KERNEL_NODE_PARAMS::default();
        // SAFETY: the caller's promise, and `params` is valid for a write.
        unsafe { call!(cuGraphKernelNodeGetParams_v2(self.get(), &mut params)) }?;
        let mut words = Vec::new();
        if params.kernelParams.is_null() {
            // SAFETY: the node owns the list and the block that it names.
            unsafe {
                let (block, size) = packed_block(params.extra);
                push_words(&mut words, block, size);
            }
            return Ok(words);
        } else if params.func.is_null() {
            return Err(Error::unsupported("the driver names no function for it"));
        }
        for index in 0.. {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the node's function is alive, and the outputs are valid for a write.
            match unsafe { sys::cuFuncGetParamInfo(params.func, index, &mut offset, &mut size) } {
                CUresult::CUDA_ERROR_INVALID_VALUE => break,
                status => check("cuFuncGetParamInfo", status)?,
            }
            if offset.is_multiple_of(size_of::<u64>()) {
                // SAFETY: the node has one entry for each parameter, which points at `size` bytes.
                unsafe { push_words(&mut words, *params.kernelParams.add(index), size) };
            }
        }
        Ok(words)
    }
}

/// The block of packed arguments and its size, or null and 0.
///
/// # Safety
///
/// `extra` is null, or a list of keys and values as `cuLaunchKernel` takes it.
pub(super) unsafe fn packed_block(mut extra: *mut *mut c_void) -> (*const c_void, usize) {
    let (mut block, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the caller's promise: each key before the end has its value.
    unsafe {
        while !extra.is_null() && *extra != sys::CU_LAUNCH_PARAM_END {
            let (key, value) = (*extra, *extra.add(1));
            if key == sys::CU_LAUNCH_PARAM_BUFFER_POINTER {
                block = value;
            } else if key == sys::CU_LAUNCH_PARAM_BUFFER_SIZE && !value.is_null() {
                size = value.cast::<usize>().read_unaligned();
            }
            extra = extra.add(2);
        }
    }
    (block, if block.is_null() { 0 } else { size })
}

/// # Safety
///
/// `block` is null, or has `size` bytes.
unsafe fn push_words(words: &mut Vec<u64>, block: *const c_void, size: usize) {
    if !block.is_null() {
        // SAFETY: the caller's promise.
        let read = |index| unsafe { block.cast::<u64>().add(index).read_unaligned() };
        words.extend((0..size / size_of::<u64>()).map(read));
    }
}

impl RawContext {
    /// The address of the pageable memory that a copy reads or writes, if it has any.
    ///
    /// # Safety
    ///
    /// `copy` is a copy node of a live graph, which this thread has to itself.
    pub(crate) unsafe fn pageable_end(&self, copy: RawNode) -> Result<Option<u64>> {
        let _entered = self.enter()?;
        let mut params = sys::CUDA_MEMCPY3D::default();
        // SAFETY: the caller's promise, and `params` is valid for a write.
        unsafe { call!(cuGraphMemcpyNodeGetParams(copy.get(), &mut params)) }?;
        for (kind, address) in [
            (params.srcMemoryType, params.srcHost.addr() as u64),
            (params.dstMemoryType, params.dstHost.addr() as u64),
        ] {
            let on_host = kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST;
            if on_host && self.allocation_id(address)?.is_none() {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// The driver's id for the allocation that holds `address`, if any does. No id is used twice.
    pub(crate) fn allocation_id(&self, address: u64) -> Result<Option<u64>> {
        let _entered = self.enter()?;
        Self::id_at(address)
    }

    /// Like [`Self::allocation_id`], with a context current.
    pub(crate) fn id_at(address: u64) -> Result<Option<u64>> {
        let (attribute, mut id) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, 0u64);
        // SAFETY: the attribute is a 64-bit integer, and the driver only looks the address up.
        match unsafe { sys::cuPointerGetAttribute((&raw mut id).cast(), attribute, address) } {
            CUresult::CUDA_ERROR_INVALID_VALUE => Ok(None),
            status => check("cuPointerGetAttribute", status).map(|()| Some(id)),
        }
    }
}
