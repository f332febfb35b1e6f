//! Copies and fills on streams.

use super::call::call;
use super::parameters::Layout;
use super::pointer::required;
use crate::handle::Handle;
use crate::memory::transfer::{End, Extent, FillRequest};
use crate::status::{INVALID_VALUE, require};
use crate::types::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUresult};

/// # Safety
/// The API's contract for the copy of this name.
unsafe fn copy_row(
    name: &'static str,
    from: End,
    to: End,
    bytes: usize,
    stream: Option<Handle>,
) -> CUresult {
    // SAFETY: that contract covers pageable memory.
    call(name).run(|driver| unsafe { driver.copy(from, to, Extent::plane(bytes, 1), stream) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: usize, from: usize, bytes: usize) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        copy_row(
            "cuMemcpyHtoD_v2",
            End::host(from),
            End::device(to),
            bytes,
            None,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        copy_row(
            "cuMemcpyDtoH_v2",
            End::device(from),
            End::host(to),
            bytes,
            None,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        copy_row(
            "cuMemcpyHtoDAsync_v2",
            End::host(from),
            End::device(to),
            bytes,
            Some(stream),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        copy_row(
            "cuMemcpyDtoHAsync_v2",
            End::device(from),
            End::host(to),
            bytes,
            Some(stream),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoDAsync_v2(
    to: usize,
    from: usize,
    bytes: usize,
    stream: Handle,
) -> CUresult {
    // SAFETY: the API's contract.
    unsafe {
        copy_row(
            "cuMemcpyDtoDAsync_v2",
            End::device(from),
            End::device(to),
            bytes,
            Some(stream),
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy2DAsync_v2(copy: Option<&CUDA_MEMCPY2D>, stream: Handle) -> CUresult {
    call("cuMemcpy2DAsync_v2").run(|driver| {
        let Layout { from, to, extent } = Layout::of_2d(required(copy)?)?;
        // SAFETY: the API's contract covers pageable memory.
        unsafe { driver.copy(from, to, extent, Some(stream)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpy3DAsync_v2(copy: Option<&CUDA_MEMCPY3D>, stream: Handle) -> CUresult {
    call("cuMemcpy3DAsync_v2").run(|driver| {
        let Layout { from, to, extent } = Layout::of_3d(required(copy)?)?;
        // SAFETY: the API's contract covers pageable memory.
        unsafe { driver.copy(from, to, extent, Some(stream)) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: usize,
    to_context: Handle,
    from: usize,
    from_context: Handle,
    bytes: usize,
    stream: Handle,
) -> CUresult {
    call("cuMemcpyPeerAsync").run(|driver| {
        for (address, context) in [(from, from_context), (to, to_context)] {
            let device = driver.device_of_context(context)?;
            let is_there = bytes == 0 || driver.memory.known(address, bytes)?.device == device;
            require(is_there, INVALID_VALUE)?;
        }
        let (from, to) = (End::device(from), End::device(to));
        // SAFETY: neither end is pageable.
        unsafe { driver.copy(from, to, Extent::plane(bytes, 1), Some(stream)) }
    })
}

/// `size` is the width in elements, then the number of rows.
fn fill<T: Into<u32>>(
    name: &'static str,
    address: usize,
    pitch: usize,
    value: T,
    size: [usize; 2],
    stream: Handle,
) -> CUresult {
    let ([width, rows], element_bytes) = (size, size_of::<T>());
    let request = FillRequest {
        address,
        pitch,
        value: value.into(),
        element_bytes,
        width,
        rows,
    };
    call(name).run(|driver| driver.fill(request, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: usize, value: u8, count: usize, stream: Handle) -> CUresult {
    fill("cuMemsetD8Async", address, 0, value, [count, 1], stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16Async(
    address: usize,
    value: u16,
    count: usize,
    stream: Handle,
) -> CUresult {
    fill("cuMemsetD16Async", address, 0, value, [count, 1], stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(
    address: usize,
    value: u32,
    count: usize,
    stream: Handle,
) -> CUresult {
    fill("cuMemsetD32Async", address, 0, value, [count, 1], stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD2D8Async(
    address: usize,
    pitch: usize,
    value: u8,
    width: usize,
    rows: usize,
    stream: Handle,
) -> CUresult {
    fill(
        "cuMemsetD2D8Async",
        address,
        pitch,
        value,
        [width, rows],
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD2D16Async(
    address: usize,
    pitch: usize,
    value: u16,
    width: usize,
    rows: usize,
    stream: Handle,
) -> CUresult {
    fill(
        "cuMemsetD2D16Async",
        address,
        pitch,
        value,
        [width, rows],
        stream,
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD2D32Async(
    address: usize,
    pitch: usize,
    value: u32,
    width: usize,
    rows: usize,
    stream: Handle,
) -> CUresult {
    fill(
        "cuMemsetD2D32Async",
        address,
        pitch,
        value,
        [width, rows],
        stream,
    )
}
