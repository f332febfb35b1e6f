//! Kernel launches: their limits and their arguments.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use crate::driver::{Driver, Session};
use crate::handle::Handle;

use crate::module::Function;
use crate::status::{INVALID_HANDLE, INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::types::CUresult;
use crate::work::Action;

const INVALID_CLUSTER_SIZE: CUresult = CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE;

#[derive(Clone, Copy)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Attributes {
    pub cooperative: bool,
    pub cluster: Option<[u32; 3]>,
    pub priority: i32,
    /// In a capture, its edges from kernels are programmatic.
    pub starts_early: bool,
}

/// A copy of a launch's arguments, laid out as the kernel's parameters are.
pub struct Arguments {
    /// The address of each argument, inside `storage`.
    addresses: Box<[usize]>,
    storage: Vec<u128>,
    length: usize,
}

impl Arguments {
    /// # Safety
    /// `source(index, offset)` must point to as many bytes as that parameter has.
    pub unsafe fn copy(function: &Function, source: impl Fn(usize, usize) -> *const u8) -> Self {
        let bytes = function.entry.parameter_bytes() as usize;
        let mut storage = vec![0u128; bytes.div_ceil(size_of::<u128>())];
        let base = storage.as_mut_ptr().cast::<u8>();
        let addresses = function
            .entry
            .parameters
            .iter()
            .enumerate()
            .map(|(index, parameter)| {
                let (offset, size) = (parameter.offset as usize, parameter.size as usize);
                let slot = base.wrapping_add(offset);
                // SAFETY: the storage covers every parameter, and the caller vouches for the source.
                unsafe { slot.copy_from(source(index, offset), size) };
                slot.expose_provenance()
            });
        Self {
            addresses: addresses.collect(),
            storage,
            length: bytes,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the storage has at least that many bytes, all of them initialised.
        unsafe { std::slice::from_raw_parts(self.storage.as_ptr().cast(), self.length) }
    }

    /// The arguments in the form of `kernelParams`.
    pub fn table(&self) -> *const *const c_void {
        self.addresses.as_ptr().cast()
    }
}

#[derive(Clone)]
pub struct Kernel {
    pub function: Arc<Function>,
    pub geometry: Geometry,
    pub attributes: Attributes,
    pub arguments: Arc<Arguments>,
}

impl Kernel {
    /// Checks a new launch, which takes the cluster size that its function requires now.
    pub fn checked(mut self, capability: u32) -> Outcome<Arc<Self>> {
        if let Some(required) = self.function.required_cluster() {
            let cluster = *self.attributes.cluster.get_or_insert(required);
            require(cluster == required, INVALID_CLUSTER_SIZE)?;
        }
        self.within_limits(capability)
    }

    /// Checks the launch against the limits of the device and the function.
    pub fn within_limits(self, capability: u32) -> Outcome<Arc<Self>> {
        let (
            Geometry {
                grid,
                block,
                shared_bytes,
            },
            function,
        ) = (self.geometry, &self.function);
        let within =
            |size: [u32; 3], max: [u32; 3]| (0..3).all(|d| (1..=max[d]).contains(&size[d]));
        require(
            within(grid, MAX_GRID) && within(block, MAX_BLOCK),
            INVALID_VALUE,
        )?;
        let threads: u32 = block.iter().product();
        require(threads <= function.max_threads(), INVALID_VALUE)?;
        require(
            function
                .entry
                .required_block
                .is_none_or(|size| size == block),
            INVALID_VALUE,
        )?;
        require(
            shared_bytes <= function.max_dynamic_shared.load(Relaxed),
            INVALID_VALUE,
        )?;

        if let Some(cluster) = self.attributes.cluster {
            require(capability >= 90, NOT_SUPPORTED)?;
            let limit = function.largest_cluster();
            let fits = within(cluster, [limit; 3])
                && cluster.iter().product::<u32>() <= limit
                && (0..3).all(|d| grid[d].is_multiple_of(cluster[d]));
            require(fits, INVALID_CLUSTER_SIZE)?;
        }
        if self.attributes.cooperative {
            let each = function.blocks_per_multiprocessor(threads, shared_bytes as usize);
            let resident = grid.into_iter().fold(1, u32::saturating_mul) <= each * MULTIPROCESSORS;
            require(resident, CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)?;
        }
        Ok(Arc::new(self))
    }
}

impl Session {
    /// `make` is given the stream's priority.
    pub fn launch_kernel(
        &mut self,
        stream: Handle,
        make: impl FnOnce(&Driver, i32) -> Outcome<Arc<Kernel>>,
    ) -> Outcome {
        self.enqueue(stream, |driver, target| {
            let kernel = make(driver, driver.streams.get(target.handle)?.priority)?;
            require(kernel.function.device == target.device, INVALID_HANDLE)?;

            Ok(Some(Action::Kernel(kernel)))
        })
        .map(drop)
    }
}
