//! Allocation, pools and questions about addresses.

use std::ffi::c_void;

use super::call::{call, query, release};
use super::pointer::{Out, array, required};
use crate::device::MEMORY_BYTES;
use crate::handle::Handle;
use crate::memory::Kind;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, require};
use crate::types::{
    CUgraphMem_attribute, CUmemPool_attribute, CUmemPoolProps, CUmemorytype, CUpointer_attribute,
    CUresult,
};

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> CUresult {
    query("cuMemGetInfo_v2").run(|driver| {
        let device = driver.working_device()?;
        free.offer(driver.memory.free_bytes(device));
        total.offer(MEMORY_BYTES);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<usize>, size: usize) -> CUresult {
    call("cuMemAlloc_v2").run(|driver| address.make(|| driver.allocate(size, Kind::Plain)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: usize) -> CUresult {
    release("cuMemFree_v2").run(|driver| driver.free(address, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<usize>, size: usize) -> CUresult {
    call("cuMemAllocHost_v2").run(|driver| address.make(|| driver.allocate(size, Kind::Pinned)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<usize>, size: usize, flags: u32) -> CUresult {
    const ALL_FLAGS: u32 = 7;
    call("cuMemHostAlloc").run(|driver| {
        require(flags <= ALL_FLAGS, INVALID_VALUE)?;
        address.make(|| driver.allocate(size, Kind::Pinned))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: usize) -> CUresult {
    release("cuMemFreeHost").run(|driver| driver.free(address, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<usize>, size: usize, stream: Handle) -> CUresult {
    call("cuMemAllocAsync").run(|driver| address.make(|| driver.allocate_async(size, None, stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    address: Out<usize>,
    size: usize,
    pool: Handle,
    stream: Handle,
) -> CUresult {
    call("cuMemAllocFromPoolAsync")
        .run(|driver| address.make(|| driver.allocate_async(size, Some(pool), stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: usize, stream: Handle) -> CUresult {
    release("cuMemFreeAsync").run(|driver| driver.free_async(address, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&CUmemPoolProps>) -> CUresult {
    call("cuMemPoolCreate").run(|driver| pool.make(|| driver.create_pool(required(properties)?)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> CUresult {
    release("cuMemPoolDestroy").run(|driver| driver.destroy_pool(pool))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: Handle, keep: usize) -> CUresult {
    call("cuMemPoolTrimTo").run(|driver| {
        driver.check_unsafe_during_capture()?;
        driver.pool_usage(pool).map(|usage| usage.trim_to(keep))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolSetAttribute(
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: *const u64,
) -> CUresult {
    type A = CUmemPool_attribute;
    call("cuMemPoolSetAttribute").run(|driver| {
        require(!value.is_null(), INVALID_VALUE)?;
        let usage = driver.pool_usage(pool)?;
        match attribute {
            A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => {
                // SAFETY: by the API's contract, this attribute's value has 64 bits.
                driver.pools.get_mut(pool)?.release_threshold = unsafe { value.read_unaligned() };
            }
            A::CU_MEMPOOL_ATTR_USED_MEM_HIGH | A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => {
                usage.peak = usage.used
            }
            // Policies for reuse. Memory is reused here only once its free has run.
            A::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
            | A::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC
            | A::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => {}
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolGetAttribute(
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: Out<c_void>,
) -> CUresult {
    type A = CUmemPool_attribute;
    query("cuMemPoolGetAttribute").run(|driver| {
        let threshold = driver.pools.get(pool)?.release_threshold as usize;
        let usage = driver.pool_usage(pool)?;
        usage.trim_to(threshold);
        let bytes = match attribute {
            A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => threshold,
            A::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => usage.used,
            A::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => usage.reserved,
            A::CU_MEMPOOL_ATTR_USED_MEM_HIGH | A::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => usage.peak,
            _ => return Err(INVALID_VALUE),
        };
        // SAFETY: by the API's contract, each of these attributes has 64 bits.
        unsafe { value.set_as(bytes) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetGraphMemAttribute(
    device: i32,
    attribute: CUgraphMem_attribute,
    bytes: Out<usize>,
) -> CUresult {
    type A = CUgraphMem_attribute;
    query("cuDeviceGetGraphMemAttribute").run(|driver| {
        let usage = driver.memory.graph_usage[driver.device(device)?];
        bytes.set(match attribute {
            A::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT => usage.used,
            A::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => usage.reserved,
            A::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH | A::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => {
                usage.peak
            }
            _ => return Err(INVALID_VALUE),
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGraphMemTrim(device: i32) -> CUresult {
    call("cuDeviceGraphMemTrim").run(|driver| {
        let device = driver.device(device)?;
        driver.check_unsafe_during_capture()?;
        driver.memory.graph_usage[device].trim_to(0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuPointerGetAttribute(
    value: Out<c_void>,
    attribute: CUpointer_attribute,
    address: usize,
) -> CUresult {
    type A = CUpointer_attribute;
    query("cuPointerGetAttribute").run(|driver| {
        let found = driver.memory.known(address, 1)?;
        let pinned = found.kind == Kind::Pinned;
        let memory_type = if pinned {
            CUmemorytype::CU_MEMORYTYPE_HOST
        } else {
            CUmemorytype::CU_MEMORYTYPE_DEVICE
        };
        let (context, pool) = match found.kind {
            Kind::Plain | Kind::Pinned | Kind::Variable => {
                (driver.contexts[found.device].handle, Handle::NULL)
            }
            Kind::Pool(pool) => (Handle::NULL, pool),
            Kind::Graph => (Handle::NULL, Handle::NULL),
        };
        // SAFETY: by the API's contract, there is room for the attribute's type, as written here.
        unsafe {
            match attribute {
                A::CU_POINTER_ATTRIBUTE_CONTEXT => value.set_as(context),
                A::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => value.set_as(pool),
                A::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => value.set_as(memory_type),
                A::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => value.set_as(address),
                A::CU_POINTER_ATTRIBUTE_HOST_POINTER if pinned => value.set_as(address),
                A::CU_POINTER_ATTRIBUTE_BUFFER_ID => value.set_as(found.id),
                A::CU_POINTER_ATTRIBUTE_IS_MANAGED => value.set_as(0u32),
                A::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => value.set_as(found.device as i32),
                A::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => value.set_as(found.address),
                A::CU_POINTER_ATTRIBUTE_RANGE_SIZE => value.set_as(found.size),
                _ => Err(INVALID_VALUE),
            }
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetAddressRange_v2(
    start: Out<usize>,
    size: Out<usize>,
    address: usize,
) -> CUresult {
    query("cuMemGetAddressRange_v2").run(|driver| {
        driver.current_device()?;
        let found = driver
            .memory
            .known(address, 1)
            .map_err(|_| CUresult::CUDA_ERROR_NOT_FOUND)?;
        start.offer(found.address);
        size.offer(found.size);
        Ok(())
    })
}

/// A real map's bits are not documented. These are the address, then the rank, the type, the swizzle
/// and the promotion in a byte each, and then five sizes, four strides and five sides of the tile.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuTensorMapEncodeTiled(
    map: *mut [u64; 16],
    data_type: u32,
    rank: u32,
    address: usize,
    sizes: *const u64,
    strides: *const u64,
    tile: *const u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> CUresult {
    /// The bytes of each data type that is not packed.
    const BYTES: [u32; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
    call("cuTensorMapEncodeTiled").run(|driver| {
        driver.current_device()?;
        let is_known = data_type < 13 && interleave == 0 && swizzle <= 3 && fill == 0;
        require(driver.settings.capability >= 90 && is_known, NOT_SUPPORTED)?;
        let is_aligned = map.addr().is_multiple_of(64) && address.is_multiple_of(16);
        let is_valid = !map.is_null() && address != 0 && (1..=5).contains(&rank) && promotion <= 3;
        require(is_aligned && is_valid, INVALID_VALUE)?;
        let count = rank as usize;
        // SAFETY: the API's contract.
        let (sizes, strides) = unsafe { (array(sizes, count)?, array(strides, count - 1)?) };
        // SAFETY: the API's contract.
        let (tile, steps) = unsafe { (array(tile, count)?, array(steps, count)?) };
        let tile_row = tile[0].saturating_mul(BYTES[data_type as usize]);
        let is_valid = sizes.iter().all(|it| (1..=1 << 32).contains(it))
            && strides
                .iter()
                .all(|&it| it.is_multiple_of(16) && it < 1 << 40)
            && tile.iter().all(|it| (1..=256).contains(it))
            && steps.iter().all(|it| (1..=8).contains(it))
            && tile_row.is_multiple_of(16)
            && (swizzle == 0 || tile_row <= 16 << swizzle);
        require(is_valid, INVALID_VALUE)?;
        let mut words = [0; 16];
        words[0] = address as u64;
        words[1] = (rank | data_type << 8 | swizzle << 16 | promotion << 24).into();
        words[2..][..count].copy_from_slice(sizes);
        words[7..][..count - 1].copy_from_slice(strides);
        for (word, &side) in words[11..].iter_mut().zip(tile) {
            *word = side.into();
        }
        // SAFETY: the API's contract, and the pointer is aligned and not null.
        unsafe { map.write(words) };
        Ok(())
    })
}
