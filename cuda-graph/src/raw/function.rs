//! A driver function.

use std::ffi::CStr;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cuda_graph_sys::{self as sys, CUfunction, CUfunction_attribute as Attribute, CUresult};

use super::status::check;
use super::{Geometry, Handle, RawContext, call};
use crate::error::Result;

/// The sides of a cluster that a function asks for, or zeros.
pub(crate) type Cluster = [u8; 3];

const CLUSTER_SIDES: [Attribute; 3] = [
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];

/// The other attributes that can be set and read back, less the limit on shared memory, which
/// follows from the launches. All but the first are about clusters.
const PREFERENCES: [Attribute; 3] = [
    Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    Attribute::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
];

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
    /// What [`Self::required_cluster`] gave when the function was looked up.
    pub(crate) first_cluster: Cluster,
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
        let mut function = Self {
            handle: Handle(handle),
            context: Arc::clone(context),
            params: params.into(),
            max_threads: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            static_shared: get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            default_shared: get(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
            first_cluster: Cluster::default(),
        };
        function.first_cluster = function.required_cluster()?;
        Ok(function)
    }

    /// The context must be current.
    fn read(&self, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the function is alive, and `value` is valid for a write.
        unsafe { call!(cuFuncGetAttribute(&mut value, attribute, self.handle())) }.map(|()| value)
    }

    pub(crate) fn attribute(&self, attribute: Attribute) -> Result<i32> {
        let _entered = self.context.enter()?;
        self.read(attribute)
    }

    pub(crate) fn set_attribute(&self, attribute: Attribute, value: i32) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the function is alive.
        unsafe { call!(cuFuncSetAttribute(self.handle(), attribute, value)) }
    }

    pub(crate) fn has_clusters(&self) -> bool {
        self.context.device.capability.0 >= 9
    }

    pub(crate) fn required_cluster(&self) -> Result<Cluster> {
        let mut sides = Cluster::default();
        if self.has_clusters() {
            let _entered = self.context.enter()?;
            for (side, attribute) in sides.iter_mut().zip(CLUSTER_SIDES) {
                *side = self.read(attribute)?.try_into().unwrap_or(u8::MAX);
                // They are set together, so one that is not tells of all.
                if *side == 0 {
                    break;
                }
            }
        }
        Ok(sides)
    }

    /// Both are functions of one context.
    pub(crate) fn take_attributes_of(&self, original: &Self) -> Result<()> {
        let _entered = self.context.enter()?;
        let count = if self.has_clusters() { usize::MAX } else { 1 };
        for attribute in PREFERENCES.into_iter().chain(CLUSTER_SIDES).take(count) {
            let value = original.read(attribute)?;
            if self.read(attribute)? != value {
                self.set_attribute(attribute, value)?;
            }
        }
        Ok(())
    }

    fn module(&self) -> Result<sys::CUmodule> {
        let _entered = self.context.enter()?;
        let mut module = ptr::null_mut();
        // SAFETY: the function is alive, and `module` is valid for a write.
        unsafe { call!(cuFuncGetModule(&mut module, self.handle())) }.map(|()| module)
    }

    /// The same for all functions of one module, and below 2^62.
    pub(crate) fn module_number(&self) -> Result<u64> {
        self.module().map(|module| module.addr() as u64 % (1 << 61))
    }

    /// The bytes of a variable of the function's module, if the driver knows it by that name.
    pub(crate) fn variable(&self, name: &str) -> Result<Option<Range<u64>>> {
        // SAFETY: the function is alive, and so is its module.
        unsafe { super::module::variable(&self.context, self.module()?, name) }
    }

    pub(crate) fn handle(&self) -> CUfunction {
        self.handle.get()
    }

    pub(crate) fn name(&self) -> Result<String> {
        let _entered = self.context.enter()?;
        // SAFETY: the function is alive.
        unsafe { name_of(self.handle()) }
    }

    pub(crate) fn allow_shared(&self, bytes: u32) -> Result<()> {
        let attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        self.set_attribute(attribute, bytes as i32)
    }

    /// How many such blocks the device can run at once.
    pub(crate) fn resident_blocks(&self, threads: u32, shared: u32) -> Result<u64> {
        let each = u64::from(self.occupancy(threads, shared)?);
        Ok(each * u64::from(self.context.device.multiprocessors))
    }

    /// How many such blocks one multiprocessor can run at once.
    pub(crate) fn occupancy(&self, threads: u32, shared: u32) -> Result<u32> {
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
        Ok(blocks as u32)
    }

    /// The size of block with which a multiprocessor runs the most threads at once.
    pub(crate) fn fullest_block(&self, shared: u32) -> Result<u32> {
        let _entered = self.context.enter()?;
        let (mut grid, mut block) = (0, 0);
        // SAFETY: the function is alive, and the outputs are valid for a write.
        unsafe {
            call!(cuOccupancyMaxPotentialBlockSize(
                &mut grid,
                &mut block,
                self.handle(),
                None,
                shared as usize,
                0
            ))
        }?;
        Ok(block as u32)
    }

    /// The most blocks that a cluster of such a launch can have.
    pub(crate) fn largest_cluster(&self, geometry: &Geometry) -> Result<u64> {
        let _entered = self.context.enter()?;
        let config = sys::CUlaunchConfig {
            gridDimX: geometry.grid[0],
            gridDimY: geometry.grid[1],
            gridDimZ: geometry.grid[2],
            blockDimX: geometry.block[0],
            blockDimY: geometry.block[1],
            blockDimZ: geometry.block[2],
            sharedMemBytes: geometry.shared,
            ..Default::default()
        };
        let mut blocks = 0;
        // SAFETY: the function is alive, `blocks` is valid for a write, and `config` has no pointers.
        unsafe {
            call!(cuOccupancyMaxPotentialClusterSize(
                &mut blocks,
                self.handle(),
                &config
            ))
        }?;
        Ok(blocks as u64)
    }
}

/// # Safety
///
/// `function` is alive, and its context is current.
pub(super) unsafe fn name_of(function: CUfunction) -> Result<String> {
    let mut name = ptr::null();
    // SAFETY: the caller's promise. On success the driver gives a NUL-terminated string.
    unsafe {
        call!(cuFuncGetName(&mut name, function))?;
        Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}
