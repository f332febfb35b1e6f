//! The simulated devices: their limits, and the settings that tests choose by environment.

use std::str::FromStr;

use crate::context::Context;
use crate::driver::Driver;
use crate::status::{INVALID_VALUE, Outcome, explain, require};
use crate::types::{CUdevice_attribute, CUresult};

pub const MEMORY_BYTES: usize = 4 << 30;
pub const MULTIPROCESSORS: u32 = 132;
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const MAX_BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub const MAX_PITCH: usize = i32::MAX as usize;
pub const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
pub const MAX_SHARED_BYTES: u32 = 227 << 10;
pub const RESERVED_SHARED_BYTES: u32 = 1 << 10;
pub const SHARED_BYTES_PER_MULTIPROCESSOR: u32 = MAX_SHARED_BYTES + RESERVED_SHARED_BYTES;
pub const LEAST_PRIORITY: i32 = 0;
pub const GREATEST_PRIORITY: i32 = -5;

#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub devices: usize,
    pub version: u32,
    /// Whether PTX from a later nvcc of the same major release loads too.
    pub takes_later_ptx: bool,
    /// Major times ten, plus minor.
    pub capability: u32,
    pub pools: bool,
    /// Whether stream-ordered allocations lie back to back, as a GPU's do.
    pub packed: bool,
    pub seed: u64,
    /// How many instructions the warps of one launch may run between them.
    pub steps: u64,
    pub checks_races: bool,
    /// Whether a memory checker is watching, and needs freed memory to go back to `malloc`.
    pub sanitizer: bool,
}

impl Settings {
    pub fn from_environment() -> Outcome<Self> {
        Ok(Self {
            devices: variable("HOST_DRIVER_DEVICES", 2u8)?.into(),
            version: variable("HOST_DRIVER_VERSION", 13_000)?,
            takes_later_ptx: std::env::var_os("HOST_DRIVER_VERSION").is_none(),
            capability: variable("HOST_DRIVER_CAPABILITY", 90)?,
            pools: variable("HOST_DRIVER_POOLS", 1)? != 0,
            packed: variable("HOST_DRIVER_PACKED", 0)? != 0,
            seed: variable("HOST_DRIVER_SEED", 0)?,
            steps: variable("HOST_DRIVER_STEPS", 300_000_000)?,
            checks_races: variable("HOST_DRIVER_RACES", 1)? != 0,
            sanitizer: std::env::var("CUDA_GRAPH_SANITIZER").is_ok_and(|value| value == "1"),
        })
    }

    /// The newest PTX, as major and minor, that this version of the driver compiles.
    pub fn newest_ptx(&self) -> (u32, u32) {
        match (self.version / 1000, self.version % 1000 / 10) {
            (major, _) if self.takes_later_ptx => (major - 4, 9),
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Outcome<i32> {
        type A = CUdevice_attribute;
        let value = match attribute {
            A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => MAX_BLOCK[0],
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => MAX_GRID[0],
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => MAX_GRID[1],
            A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => MAX_GRID[2],
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => DEFAULT_SHARED_BYTES,
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => MAX_SHARED_BYTES,
            A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
                SHARED_BYTES_PER_MULTIPROCESSOR
            }
            A::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => RESERVED_SHARED_BYTES,
            A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
            A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => MAX_THREADS_PER_MULTIPROCESSOR,
            A::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => MAX_BLOCKS_PER_MULTIPROCESSOR,
            A::CU_DEVICE_ATTRIBUTE_MAX_PITCH => MAX_PITCH as u32,
            A::CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
            A::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 50 << 20,
            A::CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
            | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
            | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 65_536,
            A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => self.capability / 10,
            A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => self.capability % 10,
            A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => self.pools.into(),
            A::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH => (self.capability >= 90).into(),
            A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
            | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
            | A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
            | A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
            | A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,
            // Every other feature is absent.
            other if (1..A::CU_DEVICE_ATTRIBUTE_MAX.0).contains(&other.0) => 0,
            _ => return Err(INVALID_VALUE),
        };
        Ok(value as i32)
    }
}

fn variable<T: FromStr>(name: &str, default: T) -> Outcome<T> {
    let Ok(text) = std::env::var(name) else {
        return Ok(default);
    };
    text.parse().map_err(|_| {
        explain(
            INVALID_VALUE,
            format_args!("{name}={text} is not a valid number"),
        )
    })
}

impl Driver {
    pub fn is_initialized(&self) -> bool {
        !self.contexts.is_empty()
    }

    pub fn initialize(&mut self) -> Outcome {
        if self.is_initialized() {
            return Ok(());
        }
        self.settings = Settings::from_environment()?;
        require(self.settings.devices > 0, CUresult::CUDA_ERROR_NO_DEVICE)?;
        self.contexts
            .resize_with(self.settings.devices, Context::new);
        self.memory.configure(&self.settings);
        self.scheduler.seed.get_or_insert(self.settings.seed);
        Ok(())
    }

    pub fn device(&self, ordinal: i32) -> Outcome<usize> {
        let index = usize::try_from(ordinal)
            .ok()
            .filter(|&index| index < self.contexts.len());
        index.ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)
    }
}
