//! Descriptors for the tensor memory accelerator.

use std::ptr;

use cuda_graph_sys as sys;

use super::{RawContext, call};
use crate::error::Result;

/// The most dimensions that a tensor has.
pub(crate) const MAX_RANK: usize = 5;

/// Each list starts with the innermost dimension, and has `rank` entries or, of the strides, one less.
pub(crate) struct TensorLayout {
    pub(crate) element: sys::CUtensorMapDataType,
    pub(crate) rank: usize,
    pub(crate) sizes: [u64; MAX_RANK],
    pub(crate) stride_bytes: [u64; MAX_RANK],
    pub(crate) tile: [u32; MAX_RANK],
    pub(crate) swizzle: sys::CUtensorMapSwizzle,
    pub(crate) promotion: sys::CUtensorMapL2promotion,
}

impl RawContext {
    pub(crate) fn tensor_map(&self, address: u64, layout: &TensorLayout) -> Result<[u64; 16]> {
        /// CUDA 13 asks for more than the 64 of older headers.
        #[repr(C, align(128))]
        struct Aligned(sys::CUtensorMap);

        let _entered = self.enter()?;
        let (mut map, steps) = (Aligned(sys::CUtensorMap::default()), [1; MAX_RANK]);
        // SAFETY: `map` is valid for a write, the driver reads at most `MAX_RANK` entries of each
        // list, and it does not follow the address.
        unsafe {
            call!(cuTensorMapEncodeTiled(
                &mut map.0,
                layout.element,
                layout.rank.min(MAX_RANK) as u32,
                ptr::without_provenance_mut(address as usize),
                layout.sizes.as_ptr(),
                layout.stride_bytes.as_ptr(),
                layout.tile.as_ptr(),
                steps.as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                layout.swizzle,
                layout.promotion,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))
        }?;
        Ok(map.0.opaque)
    }
}
