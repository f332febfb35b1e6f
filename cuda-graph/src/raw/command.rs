//! One unit of work in the driver's terms: as a stream call, and as node parameters.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use cuda_graph_sys::{self as sys, CUlaunchAttributeID as AttributeId};

use super::{RawEvent, RawFunction, RawGraph, RawStream, Volume, call};
use crate::error::{Error, Result};

/// The shape and attributes of a launch.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct Geometry {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared: u32,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) priority: Option<i32>,
    pub(crate) cooperative: bool,
}

// The derived form is left as a call, on the path of every update. Comparing tuples or arrays copies
// them first, and reading back what was just written in other sizes stalls the processor.
impl PartialEq for Geometry {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let Self {
            grid,
            block,
            shared,
            cluster,
            priority,
            cooperative,
        } = self;
        let same = |a: &[u32; 3], b: &[u32; 3]| a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
        same(grid, &other.grid)
            && same(block, &other.block)
            && *shared == other.shared
            && *cooperative == other.cooperative
            && *priority == other.priority
            && match (cluster, &other.cluster) {
                (Some(ours), Some(theirs)) => same(ours, theirs),
                (ours, theirs) => ours.is_none() && theirs.is_none(),
            }
    }
}

impl Geometry {
    pub(crate) fn blocks(&self) -> u64 {
        volume(self.grid)
    }

    pub(crate) fn threads(&self) -> u64 {
        volume(self.block)
    }

    pub(crate) fn cluster_blocks(&self) -> u64 {
        self.cluster.map_or(1, volume)
    }

    pub(super) fn has_attributes(&self) -> bool {
        self.cluster.is_some() || self.priority.is_some() || self.cooperative
    }

    pub(super) fn attributes(&self) -> Vec<sys::CUlaunchAttribute> {
        let mut attributes = Vec::new();
        let mut add = |id, set: &dyn Fn(&mut sys::CUlaunchAttributeValue)| {
            let mut attribute = sys::CUlaunchAttribute {
                id,
                ..Default::default()
            };
            set(&mut attribute.value);
            attributes.push(attribute);
        };
        if let Some([x, y, z]) = self.cluster {
            add(
                AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                &|value| {
                    value.clusterDim.x = x;
                    value.clusterDim.y = y;
                    value.clusterDim.z = z;
                },
            );
        }
        if let Some(priority) = self.priority {
            add(AttributeId::CU_LAUNCH_ATTRIBUTE_PRIORITY, &|value| {
                value.priority = priority
            });
        }
        if self.cooperative {
            add(AttributeId::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|value| {
                value.cooperative = 1
            });
        }
        attributes
    }
}

fn volume(sides: [u32; 3]) -> u64 {
    (u64::from(sides[0]) * u64::from(sides[1])).saturating_mul(sides[2].into())
}

pub(crate) struct KernelLaunch<'a> {
    pub(crate) function: &'a RawFunction,
    pub(crate) geometry: &'a Geometry,
    /// What its node gets, if the geometry has no priority.
    pub(crate) stream_priority: i32,
    /// Where each argument's value is.
    pub(crate) arguments: &'a [*const c_void],
}

impl KernelLaunch<'_> {
    #[inline(always)]
    pub(super) fn params(&self) -> sys::CUDA_KERNEL_NODE_PARAMS {
        let Geometry {
            grid,
            block,
            shared,
            ..
        } = *self.geometry;
        sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function.handle(),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared,
            // The driver only reads the arguments.
            kernelParams: self.arguments.as_ptr().cast_mut().cast(),
            ..Default::default()
        }
    }

    /// # Safety
    ///
    /// As for [`Command::submit`].
    unsafe fn submit(&self, stream: &RawStream) -> Result<()> {
        let sys::CUDA_KERNEL_NODE_PARAMS {
            func,
            kernelParams: arguments,
            extra,
            ..
        } = self.params();
        let Geometry {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared,
            ..
        } = *self.geometry;
        let stream = stream.handle();
        if !self.geometry.has_attributes() {
            // SAFETY: the caller's promise.
            return unsafe {
                call!(cuLaunchKernel(
                    func, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra
                ))
            };
        }
        let _entered = self.function.context.enter()?;
        let mut attributes = self.geometry.attributes();
        let config = sys::CUlaunchConfig {
            gridDimX: gx,
            gridDimY: gy,
            gridDimZ: gz,
            blockDimX: bx,
            blockDimY: by,
            blockDimZ: bz,
            sharedMemBytes: shared,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: the caller's promise, and `attributes` outlives the call.
        unsafe { call!(cuLaunchKernelEx(&config, func, arguments, extra)) }
    }
}

pub(crate) enum Command<'a> {
    Empty,
    Kernel(KernelLaunch<'a>),
    Copy(Volume),
    Fill(sys::CUDA_MEMSET_NODE_PARAMS),
    Host(sys::CUDA_HOST_NODE_PARAMS),
    Record(&'a RawEvent),
    Wait(&'a RawEvent),
    Child(&'a Mutex<RawGraph>),
}

impl<'a> Command<'a> {
    /// Sets `count` elements of 1, 2 or 4 bytes.
    pub(crate) fn fill(address: u64, value: u32, element: u32, count: usize) -> Self {
        let params = sys::CUDA_MEMSET_NODE_PARAMS {
            dst: address,
            pitch: 0,
            value,
            elementSize: element,
            width: count,
            height: 1,
        };
        Self::Fill(params)
    }

    pub(crate) fn host<F: super::HostFunction>(function: &'a F) -> Self {
        let data = ptr::without_provenance_mut(function.number());
        Self::Host(sys::CUDA_HOST_NODE_PARAMS {
            fn_: Some(F::enter),
            userData: data,
        })
    }

    /// Queues the command.
    ///
    /// # Safety
    ///
    /// The command stays inside the memory that it names, and all that it names lives until the
    /// work has finished.
    pub(crate) unsafe fn submit(&self, stream: &RawStream) -> Result<()> {
        let handle = stream.handle();
        let entered =
            |call: &dyn Fn() -> Result<()>| stream.context.enter().and_then(|_entered| call());
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Empty => Ok(()),
                Self::Kernel(launch) => stream.launch(|| launch.submit(stream)),
                Self::Copy(volume) => entered(&|| volume.submit(handle)),
                Self::Fill(fill) => entered(&|| match fill.elementSize {
                    1 => call!(cuMemsetD8Async(
                        fill.dst,
                        fill.value as u8,
                        fill.width,
                        handle
                    )),
                    2 => call!(cuMemsetD16Async(
                        fill.dst,
                        fill.value as u16,
                        fill.width,
                        handle
                    )),
                    _ => call!(cuMemsetD32Async(fill.dst, fill.value, fill.width, handle)),
                }),
                Self::Host(host) => {
                    entered(&|| call!(cuLaunchHostFunc(handle, host.fn_, host.userData)))
                }
                Self::Record(event) => event.record(stream),
                Self::Wait(event) => event.hold_back(stream),
                Self::Child(_) => Err(Error::unsupported(
                    "recorded foreign work runs only in a graph",
                )),
            }
        }
    }
}
