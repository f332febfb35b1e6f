//! Modules and functions.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use super::call::{call, query, release};
use super::pointer::{Out, array, required, text, write_list, write_text};
use crate::device::MULTIPROCESSORS;
use crate::handle::Handle;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, require};
use crate::types::{CUfunction_attribute, CUjit_option, CUlaunchConfig, CUresult};

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(module: Out<Handle>, path: *const c_char) -> CUresult {
    call("cuModuleLoad").run(|driver| {
        // SAFETY: the API's contract covers the path.
        let path = OsStr::from_bytes(required(unsafe { text(path) })?.to_bytes());
        let file = std::fs::read(path).map_err(|_| CUresult::CUDA_ERROR_FILE_NOT_FOUND)?;
        let image = file.split(|&byte| byte == 0).next().unwrap_or_default();
        module.make(|| driver.load_module(image, &mut String::new()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> CUresult {
    call("cuModuleLoadData").run(|driver| {
        // SAFETY: PTX ends with a NUL, and the headers of cubins and fatbins hold one.
        let image = required(unsafe { text(image) })?;
        module.make(|| driver.load_module(image.to_bytes(), &mut String::new()))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    count: u32,
    options: *const CUjit_option,
    values: *mut usize,
) -> CUresult {
    call("cuModuleLoadDataEx").run(|driver| {
        // SAFETY: as in `cuModuleLoadData`; the API's contract covers the options.
        let (image, options) = unsafe { (required(text(image))?, array(options, count as usize)?) };
        require(options.is_empty() || !values.is_null(), INVALID_VALUE)?;
        let mut errors = String::new();
        let outcome = module.make(|| driver.load_module(image.to_bytes(), &mut errors));
        let value_of = |wanted| {
            Some(values.wrapping_add(options.iter().position(|&option| option == wanted)?))
        };
        for (log, buffer, size) in [
            (
                &*errors,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            ),
            (
                "",
                CUjit_option::CU_JIT_INFO_LOG_BUFFER,
                CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
            ),
        ] {
            if let Some((buffer, size)) = value_of(buffer).zip(value_of(size)) {
                // SAFETY: each option has a value, and a log's buffer has the size given with it.
                unsafe { *size = write_text(log, *buffer as *mut c_char, *size as u32 as usize) };
            }
        }
        outcome
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> CUresult {
    release("cuModuleUnload").run(|driver| driver.unload_module(module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> CUresult {
    call("cuModuleGetFunction").run(|driver| {
        // SAFETY: the API's contract covers the name.
        let name = required(unsafe { text(name) }.filter(|it| !it.is_empty()))?;
        function.set(driver.find_function(module, name)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunctionCount(count: Out<u32>, module: Handle) -> CUresult {
    query("cuModuleGetFunctionCount")
        .run(|driver| count.set(driver.modules.get(module)?.functions.len() as u32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleEnumerateFunctions(
    functions: *mut Handle,
    room: u32,
    module: Handle,
) -> CUresult {
    query("cuModuleEnumerateFunctions").run(|driver| {
        require(!functions.is_null(), INVALID_VALUE)?;
        let all = driver.modules.get(module)?.functions.values().copied();
        // SAFETY: the API's contract covers the list.
        unsafe { write_list(functions, all.len().min(room as usize), all) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetGlobal_v2(
    address: Out<usize>,
    size: Out<usize>,
    module: Handle,
    name: *const c_char,
) -> CUresult {
    call("cuModuleGetGlobal_v2").run(|driver| {
        // SAFETY: the API's contract covers the name.
        let name = required(unsafe { text(name) }.filter(|it| !it.is_empty()))?;
        let (start, bytes) = driver.find_variable(module, name)?;
        address.offer(start);
        size.offer(bytes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetParamInfo(
    function: Handle,
    index: usize,
    offset: Out<u64>,
    size: Out<u64>,
) -> CUresult {
    query("cuFuncGetParamInfo").run(|driver| {
        let parameter = required(driver.functions.get(function)?.entry.parameters.get(index))?;
        offset.set(parameter.offset)?;
        size.offer(parameter.size);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(
    value: Out<i32>,
    attribute: CUfunction_attribute,
    function: Handle,
) -> CUresult {
    query("cuFuncGetAttribute").run(|driver| {
        value.set(
            driver
                .functions
                .get(function)?
                .attribute(attribute, driver.settings.capability)?,
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(
    function: Handle,
    attribute: CUfunction_attribute,
    value: i32,
) -> CUresult {
    call("cuFuncSetAttribute").run(|driver| {
        driver
            .functions
            .get(function)?
            .set_attribute(attribute, value)
    })
}

/// There is no cache to configure.
#[unsafe(no_mangle)]
extern "C" fn cuFuncSetCacheConfig(function: Handle, preference: u32) -> CUresult {
    const LAST_PREFERENCE: u32 = 3;
    call("cuFuncSetCacheConfig").run(|driver| {
        driver.functions.get(function)?;
        require(preference <= LAST_PREFERENCE, INVALID_VALUE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetName(name: Out<*const c_char>, function: Handle) -> CUresult {
    query("cuFuncGetName").run(|driver| name.set(driver.functions.get(function)?.name.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetModule(module: Out<Handle>, function: Handle) -> CUresult {
    query("cuFuncGetModule").run(|driver| module.set(driver.functions.get(function)?.module))
}

/// There are no libraries here, so no handle names a kernel of one.
#[unsafe(no_mangle)]
extern "C" fn cuKernelGetFunction(_function: Out<Handle>, _kernel: Handle) -> CUresult {
    query("cuKernelGetFunction").run(|_| Err(CUresult::CUDA_ERROR_INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncLoad(function: Handle) -> CUresult {
    call("cuFuncLoad").run(|driver| {
        let function = driver.functions.get(function)?;
        driver.check_fault(function.device)?;
        function.check_supported()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared_bytes: usize,
) -> CUresult {
    let name = "cuOccupancyMaxActiveBlocksPerMultiprocessor";
    occupancy(name, blocks, function, threads, shared_bytes)
}

/// The only flag is about caching, which limits nothing here.
#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared_bytes: usize,
    _flags: u32,
) -> CUresult {
    let name = "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags";
    occupancy(name, blocks, function, threads, shared_bytes)
}

fn occupancy(
    name: &'static str,
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    shared_bytes: usize,
) -> CUresult {
    query(name).run(|driver| {
        require(threads > 0, INVALID_VALUE)?;
        let function = driver.functions.get(function)?;
        blocks.set(function.blocks_per_multiprocessor(threads as u32, shared_bytes))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialBlockSize(
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_bytes_of: Option<extern "C" fn(i32) -> usize>,
    shared_bytes: usize,
    limit: i32,
) -> CUresult {
    // The caller's function may call the driver, so it runs before the lock is taken.
    let sizes = (32..=1024).step_by(32);
    let needs = sizes.map(|it| (it, shared_bytes_of.map_or(shared_bytes, |of| of(it as i32))));
    let needs: Vec<(u32, usize)> = needs.collect();
    query("cuOccupancyMaxPotentialBlockSize").run(|driver| {
        require(limit >= 0, INVALID_VALUE)?;
        let function = driver.functions.get(function)?;
        let limit = if limit == 0 { u32::MAX } else { limit as u32 };
        let fits = needs.iter().map(|&(threads, shared)| {
            let threads = threads.min(limit).min(function.max_threads());
            (threads, function.blocks_per_multiprocessor(threads, shared))
        });
        let best = fits.filter(|it| it.1 > 0).max_by_key(|it| it.0 * it.1);
        let (threads, blocks) = best.unwrap_or_default();
        grid.set(blocks * MULTIPROCESSORS)?;
        block.set(threads)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuOccupancyMaxPotentialClusterSize(
    blocks: Out<u32>,
    function: Handle,
    config: Option<&CUlaunchConfig>,
) -> CUresult {
    query("cuOccupancyMaxPotentialClusterSize").run(|driver| {
        required(config)?;
        require(driver.settings.capability >= 90, NOT_SUPPORTED)?;
        let function = driver.functions.get(function)?;
        let own = function.required_cluster().map(|it| it.iter().product());
        blocks.set(own.unwrap_or(function.largest_cluster()))
    })
}
