//! Kernel launches.

use std::ffi::c_void;

use super::call::call;
use super::parameters;
use super::pointer::{array, required};
use crate::handle::Handle;
use crate::kernel::Attributes;
use crate::types::{
    CUDA_KERNEL_NODE_PARAMS, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUresult,
};

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    table: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = plain_config(grid, block, shared_bytes, stream);
    // SAFETY: the API's contract.
    unsafe { launch("cuLaunchKernel", Some(&config), function, table, extra) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchCooperativeKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    table: *mut *mut c_void,
) -> CUresult {
    let mut cooperative = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
        ..CUlaunchAttribute::default()
    };
    cooperative.value.cooperative = 1;
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let config = CUlaunchConfig {
        attrs: &raw mut cooperative,
        numAttrs: 1,
        ..plain_config(grid, block, shared_bytes, stream)
    };
    let (name, extra) = ("cuLaunchCooperativeKernel", std::ptr::null_mut());
    // SAFETY: the API's contract, and the attribute outlives the call.
    unsafe { launch(name, Some(&config), function, table, extra) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernelEx(
    config: Option<&CUlaunchConfig>,
    function: Handle,
    table: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe { launch("cuLaunchKernelEx", config, function, table, extra) }
}

fn plain_config(
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        hStream: stream.pointer(),
        ..CUlaunchConfig::default()
    }
}

/// # Safety
/// The API's contract for `cuLaunchKernelEx`.
unsafe fn launch(
    name: &'static str,
    config: Option<&CUlaunchConfig>,
    function: Handle,
    table: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    call(name).run(|driver| {
        let config = required(config)?;
        let launch = CUDA_KERNEL_NODE_PARAMS {
            func: function.pointer(),
            gridDimX: config.gridDimX,
            gridDimY: config.gridDimY,
            gridDimZ: config.gridDimZ,
            blockDimX: config.blockDimX,
            blockDimY: config.blockDimY,
            blockDimZ: config.blockDimZ,
            sharedMemBytes: config.sharedMemBytes,
            kernelParams: table,
            extra,
            ..CUDA_KERNEL_NODE_PARAMS::default()
        };
        // SAFETY: that contract covers the attributes and the arguments.
        driver.launch_kernel(config.hStream.into(), |driver, priority| unsafe {
            let mut attributes = Attributes {
                priority,
                ..Attributes::default()
            };
            for attribute in array(config.attrs, config.numAttrs as usize)? {
                parameters::set_attribute(&mut attributes, attribute.id, &attribute.value)?;
            }
            parameters::kernel(driver, &launch, attributes)
        })
    })
}
