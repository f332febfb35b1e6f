//! NCCL's all-reduce as opaque foreign work.

use std::sync::{Arc, Mutex};

use cuda_graph::sys::{CUdeviceptr, CUstream};
use cuda_graph::{Buffer, Context, Enqueue, EnqueueExt, Error, Foreign, Result};

crate::load::library! {
    ["libnccl.so.2"];
    fn ncclGetUniqueId(id: *mut Id);
    fn ncclCommInitRank(communicator: *mut usize, world_size: i32, id: Id, rank: i32);
    fn ncclCommDestroy(communicator: usize);
    fn ncclAllReduce(
        from: CUdeviceptr, to: CUdeviceptr, count: usize, data_type: i32, reduction: i32,
        communicator: usize, stream: CUstream,
    );
}

const NCCL_UINT32: i32 = 3;
const NCCL_SUM: i32 = 0;

/// What the ranks of one group know each other by: `ncclUniqueId`.
#[repr(C)]
pub struct Id(pub [u8; 128]);

impl Id {
    /// Starts to listen for the ranks, on the interface that `NCCL_SOCKET_IFNAME` names.
    pub fn new() -> Result<Self> {
        let mut id = Self([0; 128]);
        // SAFETY: `id` is valid for a write.
        unsafe { api::ncclGetUniqueId(&mut id) }.map_err(explain)?;
        Ok(id)
    }
}

/// One rank's end of a group.
pub struct Communicator(Mutex<usize>);

impl Communicator {
    /// Waits for all ranks to join.
    pub fn join(ctx: &Context, id: Id, rank: u16, world_size: u16) -> Result<Arc<Self>> {
        let mut handle = 0;
        // SAFETY: `handle` is valid for a write, and NCCL checks the rest.
        let join =
            || unsafe { api::ncclCommInitRank(&mut handle, world_size.into(), id, rank.into()) };
        ctx.with_current(join)?.map_err(explain)?;
        Ok(Arc::new(Self(Mutex::new(handle))))
    }

    /// Sets `to` to the sum of every rank's `from`.
    pub fn all_reduce(
        self: &Arc<Self>,
        q: &mut impl Enqueue,
        [from, to]: [&Buffer<u32>; 2],
    ) -> Result<()> {
        // A collective waits for other ranks, so no rank may move it, whatever its ranges allow.
        let work = Foreign::new("all-reduce").reads(from).writes(to).opaque();
        let (count, from, to) = (from.len().min(to.len()), from.as_raw(), to.as_raw());
        // SAFETY: both buffers have `count` elements, and the work keeps the communicator.
        unsafe {
            q.foreign(work.keep(Arc::clone(self)), |stream| {
                let handle = self.0.lock().map_err(|_| "an NCCL call panicked")?;
                api::ncclAllReduce(from, to, count, NCCL_UINT32, NCCL_SUM, *handle, stream)
                    .map_err(|error| explain(error).into())
            })
        }
        .map(drop)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Ok(handle) = self.0.get_mut() {
            // SAFETY: we own the handle. This waits until no graph holds a collective of it, and
            // those graphs have kept us alive.
            if let Err(error) = unsafe { api::ncclCommDestroy(*handle) } {
                eprintln!("warning: {}", explain(error));
            }
        }
    }
}

fn explain(error: cuda_graph::BoxError) -> Error {
    Error::other(format!("{error}; NCCL_DEBUG=WARN shows why"))
}
