//! A device and its limits.

use std::ffi::CStr;

use cuda_graph_sys::{self as sys, CUdevice, CUdevice_attribute as Attribute};

use super::{call, refuse_in_callback};
use crate::error::{Error, ErrorKind, Result};

const OLDEST_DRIVER: (u32, u32) = (12, 8);

fn initialize() -> Result<()> {
    refuse_in_callback()?;
    sys::load().map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
    // SAFETY: takes no pointers.
    unsafe { call!(cuInit(0)) }
}

fn driver_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: `version` is valid for a write.
    unsafe { call!(cuDriverGetVersion(&mut version)) }?;
    Ok((version as u32 / 1000, version as u32 % 1000 / 10))
}

pub(crate) fn device_count() -> Result<usize> {
    match initialize() {
        Err(error) if error.driver_code() == Some(sys::CUresult::CUDA_ERROR_NO_DEVICE.0) => Ok(0),
        other => other.and_then(|()| count()),
    }
}

fn count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: `count` is valid for a write.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    Ok(count as usize)
}

/// What is known about a device. It is read once, so that checks cost no driver call.
#[derive(Debug)]
pub(crate) struct Device {
    pub(crate) handle: CUdevice,
    pub(crate) name: String,
    pub(crate) driver: (u32, u32),
    pub(crate) capability: (u32, u32),
    pub(crate) memory: usize,
    pub(crate) multiprocessors: u32,
    pub(crate) l2_bytes: u64,
    pub(crate) max_grid: [u32; 3],
    pub(crate) max_block: [u32; 3],
    pub(crate) max_shared: u32,
    pub(crate) has_pools: bool,
    pub(crate) has_cooperative_launch: bool,
}

impl Device {
    pub(super) fn by_ordinal(ordinal: usize) -> Result<CUdevice> {
        initialize()?;
        let count = count()?;
        if ordinal >= count {
            let message =
                format_args!("there is no such device; the driver sees {count}, from 0 up");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let mut handle = 0;
        // SAFETY: `handle` is valid for a write.
        unsafe { call!(cuDeviceGet(&mut handle, ordinal as i32)) }?;
        Ok(handle)
    }

    pub(super) fn describe(handle: CUdevice) -> Result<Self> {
        let driver = driver_version()?;
        if driver < OLDEST_DRIVER {
            let ((major, minor), (needed_major, needed_minor)) = (driver, OLDEST_DRIVER);
            let message = format_args!(
                "the driver supports CUDA {major}.{minor}, but {needed_major}.{needed_minor} or \
                 later is needed; update the NVIDIA driver"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let (mut name, mut memory) = ([0u8; 256], 0);
        // SAFETY: both are valid for the writes, and the last byte of `name` stays NUL.
        unsafe {
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            call!(cuDeviceTotalMem_v2(&mut memory, handle))?;
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: `value` is valid for a write.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, handle)) }
                .map(|()| value as u32)
        };
        Ok(Self {
            handle,
            name: CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            driver,
            capability: (
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            memory,
            multiprocessors: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            l2_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
            max_grid: [
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
            ],
            max_block: [
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
                get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
            ],
            max_shared: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            has_pools: get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            has_cooperative_launch: get(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
        })
    }

    /// The bytes that graphs' allocation nodes use now, and those that the driver keeps for them.
    pub(crate) fn graph_memory(&self) -> Result<(usize, usize)> {
        refuse_in_callback()?;
        let get = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: both attributes are 64-bit counts, and `bytes` is valid for a write.
            unsafe {
                call!(cuDeviceGetGraphMemAttribute(
                    self.handle,
                    attribute,
                    (&raw mut bytes).cast()
                ))
            }
            .map(|()| bytes as usize)
        };
        Ok((
            get(sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT)?,
            get(sys::CUgraphMem_attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)?,
        ))
    }
}
