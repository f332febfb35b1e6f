//! Device memory.

use bytemuck::Pod;
use cuda_graph_sys::*;

use super::{Context, check, output};

/// Memory from `cuMemAlloc`. Dropping it waits for the whole device.
#[derive(Debug)]
pub struct Memory {
    address: CUdeviceptr,
    bytes: usize,
    _ctx: Context,
}

impl Context {
    /// New memory that holds `values`, ready for use on any stream.
    #[track_caller]
    pub fn memory_from<T: Pod>(&self, values: &[T]) -> Memory {
        let (memory, stream) = (self.allocate(size_of_val(values)), self.stream());
        let (to, from) = (memory.address, values.as_ptr().cast());
        // SAFETY: the memory is as long as `values`, which outlive the wait.
        check(unsafe { cuMemcpyHtoDAsync_v2(to, from, memory.bytes, stream.handle()) });
        stream.synchronize();
        memory
    }

    /// New memory of zeros, ready for use on any stream.
    #[track_caller]
    pub fn zeroed(&self, bytes: usize) -> Memory {
        let (memory, stream) = (self.allocate(bytes), self.stream());
        // SAFETY: the memory is that long.
        check(unsafe { cuMemsetD8Async(memory.address, 0, bytes, stream.handle()) });
        stream.synchronize();
        memory
    }

    #[track_caller]
    fn allocate(&self, bytes: usize) -> Memory {
        Memory {
            // SAFETY: `address` is valid for a write.
            address: output(|address| unsafe { cuMemAlloc_v2(address, bytes) }),
            bytes,
            _ctx: self.clone(),
        }
    }
}

impl Memory {
    /// The device address.
    #[inline]
    pub fn address(&self) -> CUdeviceptr {
        self.address
    }

    /// All of the contents. This does not wait for non-blocking streams.
    #[track_caller]
    pub fn read<T: Pod>(&self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.bytes / size_of::<T>()];
        let bytes = size_of_val(&values[..]);
        // SAFETY: both sides have that many bytes, and any bytes are a valid `T`.
        check(unsafe { cuMemcpyDtoH_v2(values.as_mut_ptr().cast(), self.address, bytes) });
        values
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the memory's only owner.
        let _ = unsafe { cuMemFree_v2(self.address) };
    }
}
