//! A stand-in for a library that launches on a raw stream.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use cuda_graph::sys::{CUdeviceptr, CUresult, CUstream, cuMemAllocAsync};
use cuda_graph::{
    BoxError, Buffer, Context, Dynamic, Enqueue, EnqueueExt, Foreign, ForeignOutput, Graph, Kernel,
    OpId, Result, Stream, StreamHandle,
};
use cuda_graph_tests::fixture::{self, Basic};
use cuda_graph_tests::raw::{self, param};

pub struct Library {
    add: Kernel<Dynamic>,
    /// How many launches it has made.
    pub calls: Cell<u32>,
}

/// What most tests begin with. `x` is one word, which holds 1.
pub struct Rig {
    pub ctx: Context,
    pub basic: Basic,
    pub library: Library,
    pub x: Buffer<u32>,
}

pub fn rig() -> Result<(Rig, Stream)> {
    let (ctx, stream, basic) = fixture::setup()?;
    let library = Library {
        add: basic.module.kernel("add_u32")?,
        calls: Cell::new(0),
    };
    let x = ctx.buffer_from(&[1])?.label("x");
    Ok((
        Rig {
            ctx,
            basic,
            library,
            x,
        },
        stream,
    ))
}

impl Library {
    /// Adds `by` to the `len` words at `address`.
    ///
    /// # Safety
    ///
    /// The stream is alive. The words and this library outlive each run.
    pub unsafe fn launch(
        &self,
        stream: CUstream,
        (address, len): (CUdeviceptr, u32),
        by: u32,
    ) -> Result<(), BoxError> {
        self.calls.set(self.calls.get() + 1);
        let params = [param(&address), param(&by), param(&len)];
        // SAFETY: these are the kernel's parameters, and the caller vouches for the rest.
        status(unsafe { raw::launch(self.add.as_raw(), 1, 32, stream, &params) })
    }

    /// `x[0] += by`, as `work`. If that has ranges it must write `x`, and a key must cover `by`.
    pub fn add(
        &self,
        q: &mut impl Enqueue,
        work: Foreign,
        x: &Buffer<u32>,
        by: u32,
    ) -> Result<OpId> {
        let work = work.keep((x.clone(), self.add.clone()));
        // SAFETY: the work keeps the word and the kernel, and the tests declare what they should.
        let output = unsafe { q.foreign(work, |raw| self.launch(raw, (x.as_raw(), 1), by)) }?;
        Ok(ForeignOutput::id(&output))
    }
}

/// Records an allocation that nothing uses or frees, for a graph that is never launched.
pub fn allocate(q: &mut impl Enqueue, work: Foreign) -> Result<()> {
    // SAFETY: the work touches nothing.
    unsafe { q.foreign(work, |raw| status(cuMemAllocAsync(&mut 0, 4, raw))) }.map(drop)
}

pub fn status(result: CUresult) -> Result<(), BoxError> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        error => Err(raw::error_name(error).into()),
    }
}

/// Work with nothing declared.
pub fn undeclared() -> Foreign {
    Foreign::new("undeclared")
}

/// Work that writes `x` alone.
pub fn writing(x: &Buffer<u32>) -> Foreign {
    Foreign::new("declared").writes(x)
}

/// Launches `graph` once, and reads the first word of `x`.
pub fn run(graph: Graph, stream: &StreamHandle, x: &Buffer<u32>) -> Result<u32> {
    graph.instantiate()?.launch(stream)?;
    Ok(stream.read(x)?[0])
}

/// Tells whether the value that was made with it is still alive.
pub struct Witness(Weak<()>);

impl Witness {
    pub fn new() -> (Arc<()>, Self) {
        let value = Arc::new(());
        let witness = Self(Arc::downgrade(&value));
        (value, witness)
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}
