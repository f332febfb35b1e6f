//! cudarc's contexts, streams, slices and functions as ours.

use std::borrow::Borrow;
use std::sync::Arc;

use ::cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, sys::CUresult,
};
use bytemuck::Pod;
use cuda_graph_sys::CU_STREAM_PER_THREAD;

use crate::error::{BoxError, Error, Result};
use crate::graph::{EnqueueExt, Foreign, ForeignOutput};
use crate::op::{Kernel, Signature};
use crate::raw::Library;
use crate::record::Enqueue;
use crate::resource::{Buffer, Context};
use crate::stream::Stream;
use crate::util::Attempt;

impl Context {
    /// Uses cudarc's context, and keeps it alive.
    pub fn from_cudarc(context: &Arc<CudaContext>) -> Result<Self> {
        // SAFETY: the clone keeps the context.
        let ours = unsafe { Self::from_raw(context.cu_ctx().cast(), Arc::clone(context)) }?;
        ours.raw().libraries.add(context);
        Ok(ours)
    }

    /// Takes note of cudarc's context, and refuses it unless it is this one.
    fn meet(&self, theirs: &Arc<CudaContext>) -> Result<()> {
        if self.as_raw() == theirs.cu_ctx().cast() {
            self.raw().libraries.add(theirs);
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "it belongs to another context, on device {}; use `Context::from_cudarc`",
            theirs.ordinal()
        )))
    }
}

impl Library for CudaContext {
    fn has_error(&self) -> bool {
        let kept = self.check_err();
        self.record_err(kept);
        kept.is_err()
    }

    fn forget_refused_free(&self) {
        let kept = self.check_err();
        if kept != Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE)) {
            self.record_err(kept);
        }
    }
}

impl Stream {
    /// Uses cudarc's stream, and keeps it alive. Work that either crate sends to it runs in order.
    ///
    /// cudarc's default stream is the legacy stream, which runs ops and graphs but cannot capture.
    /// Its per-thread stream is [`Context::per_thread_stream`].
    ///
    /// # Errors
    ///
    /// The stream is of another context, or is the per-thread stream. Or cudarc is ordering its
    /// streams by events, which would break a capture: call its `disable_event_tracking` first.
    ///
    /// # Safety
    ///
    /// cudarc does not begin or end a capture on the stream during one of our calls or captures.
    /// What it sends there during our capture is sound on every launch of the graph.
    pub unsafe fn from_cudarc(context: &Context, stream: &Arc<CudaStream>) -> Result<Self> {
        check_can_launch(context, stream.context()).cannot("adopt a cudarc stream")?;
        // SAFETY: the clone keeps the stream, and the caller vouches for the captures.
        unsafe { Self::from_raw(context, stream.cu_stream().cast(), Arc::clone(stream)) }
    }
}

impl<T: Pod> Buffer<T> {
    /// Uses a cudarc slice's memory, with no copy. `owner` is the `CudaSlice`, an `Arc` of it, or a
    /// tensor that borrows as one. It is dropped once no buffer, graph or queued work needs it.
    ///
    /// This waits for the slice's stream, and for the last write that cudarc has tracked. Later
    /// work of the two crates is ordered only by sharing a stream, or by events of your own. Adopt
    /// a slice of the per-thread stream on the thread that allocated it.
    ///
    /// # Errors
    ///
    /// The slice is of another context, or its stream is capturing.
    pub fn from_cudarc(
        context: &Context,
        owner: impl Borrow<CudaSlice<T>> + Send + Sync + 'static,
    ) -> Result<Self> {
        // The owner is never moved or changed again, so what it lends now stays as it is.
        let owner = Arc::new(owner);
        let slice: &CudaSlice<T> = (*owner).borrow();
        let address = settle(context, slice).cannot("adopt a cudarc slice")?;
        // SAFETY: the slice's memory is of `context` and is ready, and the owner keeps the slice.
        unsafe { Self::from_raw(context, address, slice.len(), Arc::clone(&owner)) }
    }
}

/// Waits until the slice is allocated and written, and returns its address.
fn settle<T>(context: &Context, slice: &CudaSlice<T>) -> Result<u64> {
    context.meet(slice.context())?;
    let handle = slice.stream().cu_stream().cast();
    let wait = || {
        if handle == CU_STREAM_PER_THREAD {
            return context.per_thread_stream()?.synchronize();
        }
        // SAFETY: the slice keeps its stream during this call, and we only wait for it.
        unsafe { Stream::from_raw(context, handle, ()) }?.synchronize()
    };
    // This refuses a capturing stream, whose capture cudarc's events would break.
    wait()?;
    let address = context.with_current(|| slice.device_ptr(slice.stream()).0)?;
    slice.context().check_err().map_err(Error::other)?;
    wait().map(|()| address)
}

impl<S: Signature> Kernel<S> {
    /// Uses cudarc's function, and keeps its module loaded. Its calls are ops like any other.
    ///
    /// With `ptx`, the text that the module was loaded from, it can gain programmatic edges.
    ///
    /// # Safety
    ///
    /// `function` was loaded in `context`, which cudarc gives no way to check. `ptx` defines the
    /// same kernel under the same name.
    pub unsafe fn from_cudarc(
        context: &Context,
        function: &CudaFunction,
        ptx: Option<&str>,
    ) -> Result<Self> {
        let handle = function.cu_function().cast();
        // SAFETY: the clone keeps the module, and the caller vouches for the rest.
        unsafe { Self::from_raw(context, handle, ptx, function.clone()) }
    }
}

/// cudarc's launches as foreign work, for every [`Enqueue`].
pub trait CudarcExt: Enqueue {
    /// Like [`foreign`](EnqueueExt::foreign), but `launch` gets the stream as cudarc's type.
    ///
    /// # Errors
    ///
    /// As for `foreign`. Or `context` is another context, or is ordering its streams by events,
    /// which would break a capture: call its `disable_event_tracking` first. `launch` is then not
    /// called, and an open capture goes on.
    ///
    /// # Safety
    ///
    /// As for `foreign`: give `work` the slices and the functions to keep. Neither the stream nor a
    /// slice that was allocated on it outlives the call.
    unsafe fn foreign_cudarc<R: Send + Sync + 'static>(
        &mut self,
        context: &Arc<CudaContext>,
        work: Foreign,
        launch: impl FnOnce(&Arc<CudaStream>) -> Result<R, BoxError>,
    ) -> Result<ForeignOutput<R>> {
        check_can_launch(self.context(), context).cannot(format_args!("enqueue {}", work.op))?;
        // SAFETY: the raw stream is of this context and lasts for the call. The caller vouches for
        // the rest.
        unsafe {
            self.foreign(work, |raw| {
                launch(&context.wrap_borrowed_stream(raw.cast()))
            })
        }
    }
}

impl<Q: Enqueue + ?Sized> CudarcExt for Q {}

/// With tracking, each launch waits for events from before the capture, and that breaks it.
fn check_can_launch(ours: &Context, theirs: &Arc<CudaContext>) -> Result<()> {
    ours.meet(theirs)?;
    if theirs.is_managing_stream_synchronization() {
        return Err(Error::unsupported(
            "cudarc's event tracking is on, which breaks captures and does not see graphs; call \
             `CudaContext::disable_event_tracking`, and order its streams yourself",
        ));
    }
    Ok(())
}
