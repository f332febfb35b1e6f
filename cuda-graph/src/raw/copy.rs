//! Copies in the driver's terms.

use std::ffi::c_void;
use std::ptr;

use cuda_graph_sys::{self as sys, CUmemorytype};

use super::{RawContext, RawStream, call};
use crate::error::Result;

/// One side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) address: u64,
    pub(crate) pitch: usize,
    pub(crate) on_host: bool,
}

impl Endpoint {
    fn parts(self) -> (CUmemorytype, *mut c_void, u64) {
        if self.on_host {
            (
                CUmemorytype::CU_MEMORYTYPE_HOST,
                ptr::with_exposed_provenance_mut(self.address as usize),
                0,
            )
        } else {
            (
                CUmemorytype::CU_MEMORYTYPE_DEVICE,
                ptr::null_mut(),
                self.address,
            )
        }
    }
}

/// A copy of `rows` rows of `width` bytes. At most one side is on the host.
pub(crate) struct Transfer {
    pub(crate) from: Endpoint,
    pub(crate) to: Endpoint,
    pub(crate) width: usize,
    pub(crate) rows: usize,
}

/// `depth` copies of a plane.
pub(crate) struct Volume {
    pub(crate) plane: Transfer,
    pub(crate) depth: usize,
    /// How many rows apart the planes start, in the source and in the destination.
    pub(crate) heights: [usize; 2],
}

impl Volume {
    pub(super) fn params(&self) -> sys::CUDA_MEMCPY3D {
        let plane = &self.plane;
        let mut params = sys::CUDA_MEMCPY3D {
            WidthInBytes: plane.width,
            Height: plane.rows,
            Depth: self.depth,
            ..Default::default()
        };
        let source;
        (params.srcMemoryType, source, params.srcDevice) = plane.from.parts();
        (params.dstMemoryType, params.dstHost, params.dstDevice) = plane.to.parts();
        params.srcHost = source;
        // A single row needs no pitch, and a long one would exceed the driver's limit for it.
        if plane.rows > 1 || self.depth > 1 {
            (params.srcPitch, params.dstPitch) = (plane.from.pitch, plane.to.pitch);
            [params.srcHeight, params.dstHeight] = match self.depth {
                1 => [plane.rows; 2],
                _ => self.heights,
            };
        }
        params
    }

    /// # Safety
    ///
    /// As for [`Command::submit`](super::Command::submit).
    pub(super) unsafe fn submit(&self, stream: sys::CUstream) -> Result<()> {
        let (all, plane, width) = (self.params(), &self.plane, self.plane.width);
        // SAFETY: the caller's promise.
        unsafe {
            match (plane.rows, plane.from.on_host, plane.to.on_host) {
                _ if self.depth > 1 => call!(cuMemcpy3DAsync_v2(&all, stream)),
                (1, true, _) => call!(cuMemcpyHtoDAsync_v2(
                    all.dstDevice,
                    all.srcHost,
                    width,
                    stream
                )),
                (1, _, true) => call!(cuMemcpyDtoHAsync_v2(
                    all.dstHost,
                    all.srcDevice,
                    width,
                    stream
                )),
                (1, ..) => call!(cuMemcpyDtoDAsync_v2(
                    all.dstDevice,
                    all.srcDevice,
                    width,
                    stream
                )),
                _ => {
                    let rows = sys::CUDA_MEMCPY2D {
                        srcMemoryType: all.srcMemoryType,
                        srcHost: all.srcHost,
                        srcDevice: all.srcDevice,
                        srcPitch: all.srcPitch,
                        dstMemoryType: all.dstMemoryType,
                        dstHost: all.dstHost,
                        dstDevice: all.dstDevice,
                        dstPitch: all.dstPitch,
                        WidthInBytes: width,
                        Height: plane.rows,
                        ..Default::default()
                    };
                    call!(cuMemcpy2DAsync_v2(&rows, stream))
                }
            }
        }
    }
}

impl RawStream {
    /// Queues a copy between two contexts, each given with an address.
    ///
    /// # Safety
    ///
    /// Each address has `bytes` bytes of device memory, which live until the copy has finished.
    pub(crate) unsafe fn copy_peer(
        &self,
        from: (&RawContext, u64),
        to: (&RawContext, u64),
        bytes: usize,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _entered = self.context.enter()?;
        let (source, target, stream) = (from.0.handle(), to.0.handle(), self.handle());
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuMemcpyPeerAsync(
                to.1, target, from.1, source, bytes, stream
            ))
        }
    }
}
