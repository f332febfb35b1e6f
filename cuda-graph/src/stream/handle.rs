//! A shared reference to a stream.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_graph_sys::CUstream;

use crate::error::{Error, ErrorKind, Result};
use crate::lower;
use crate::op::Op;
use crate::record::{Enqueue, Route, Sealed, stack};
use crate::resource::{Buffer, Context, Span, StreamCore};
use crate::util::Attempt;

/// A shared reference to a stream, whose state is checked at run time.
///
/// Every [`Stream`](crate::Stream) dereferences to one. While the stream is capturing, a handle
/// records on the capturing thread and gives an error on any other.
#[derive(Clone)]
pub struct StreamHandle(pub(crate) Arc<StreamCore>);

impl StreamHandle {
    /// The stream's context.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Whether the stream is capturing, for this crate or for other code.
    #[doc(alias = "cuStreamIsCapturing")]
    pub fn is_capturing(&self) -> bool {
        let timeline = &self.0.timeline;
        timeline.is_recording() || timeline.is_captured_by_others().unwrap_or(false)
    }

    /// Waits for all work on the stream, and releases what it kept alive.
    ///
    /// # Errors
    ///
    /// A kernel faulted, a host callback panicked, or the stream is capturing.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        stack::refuse_diverted(&self.0)
            .and_then(|()| self.0.timeline.synchronize())
            .cannot("wait for the stream")?;
        self.context().after_wait();
        Ok(())
    }

    /// Makes later work on this stream wait for the work that is on `earlier` now. The host does not
    /// wait.
    ///
    /// This does what recording an [`Event`](crate::Event) and waiting for it does, and can also
    /// follow another thread's [per-thread stream](Context::per_thread_stream), as far as this
    /// crate's last op or launch there.
    ///
    /// # Errors
    ///
    /// One of the streams is capturing, or they are of different contexts.
    #[doc(alias = "cuStreamWaitEvent", alias = "wait_stream")]
    pub fn follow(&self, earlier: &Self) -> Result<()> {
        let follow = || {
            crate::raw::refuse_in_callback()?;
            stack::refuse_diverted(&self.0).and_then(|()| stack::refuse_diverted(&earlier.0))?;
            self.context()
                .check_owns("stream", earlier.context().raw())?;
            let end = earlier.0.timeline.event_at_end()?;
            self.0.timeline.submit(&[], |raw| {
                end.iter().try_for_each(|event| event.hold_back(raw))
            })
        };
        let number = follow().cannot("follow a stream")?;
        self.0.after_submission(number);
        Ok(())
    }

    /// Whether all work on the stream has finished. This does not wait.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> Result<bool> {
        self.0.timeline.is_idle().cannot("query the stream")
    }

    /// Copies `buffer` to the host, after all work on the stream, and waits for that.
    ///
    /// # Errors
    ///
    /// As for [`Self::synchronize`], or the buffer is of another context.
    #[doc(alias = "cuMemcpyDtoH")]
    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let read = || {
            stack::refuse_diverted(&self.0)?;
            let mut values = Vec::new();
            values
                .try_reserve_exact(buffer.len())
                .map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
            values.resize(buffer.len(), T::zeroed());
            match buffer.span.bytes {
                0 => self.0.timeline.synchronize()?,
                _ => self.read_bytes(&buffer.span, bytemuck::cast_slice_mut(&mut values))?,
            }
            self.context().after_wait();
            Ok(values)
        };
        read().cannot(format_args!("read {}", buffer.span.memory))
    }

    /// Goes through pinned memory, since a copy to pageable memory would wait under the lock.
    fn read_bytes(&self, from: &Span, to: &mut [u8]) -> Result<()> {
        const CHUNK: usize = 8 << 20;
        let staging = Span::staging(self.context(), to.len().min(CHUNK), None)?;
        for (index, chunk) in to.chunks_mut(CHUNK).enumerate() {
            let (source, _) =
                from.slice::<u8>(from.bytes, index * CHUNK..index * CHUNK + chunk.len())?;
            let (target, _) = staging.slice::<u8>(staging.bytes, ..chunk.len())?;
            let number = lower::run(&self.0, Op::copy_spans(source, target.clone(), 1, None))?;
            self.0.timeline.wait(number)?;
            // SAFETY: the copy has filled `target` and has finished, and no other work has it.
            chunk.copy_from_slice(unsafe { target.staged() });
        }
        self.0.timeline.failure().take()
    }

    /// The stream's priority. A lower number is more urgent.
    pub fn priority(&self) -> Result<i32> {
        self.0
            .timeline
            .priority()
            .cannot("read the stream's priority")
    }

    /// The stream's one value of type `T`, such as a cuBLAS handle, made by `init` on first use.
    ///
    /// Once the stream has been dropped and its work has finished, a later call on the context drops
    /// the value, and then the stream. Otherwise this is like [`Context::slot`].
    pub fn slot<T: Send + Sync + 'static>(&self, init: impl FnOnce() -> Result<T>) -> Result<&T> {
        self.0.slots.get_or_init(self.context().raw(), init)
    }

    /// The driver's handle, valid while the stream lives.
    ///
    /// Work sent to it during [`begin_capture`](crate::Stream::begin_capture) becomes part of the
    /// graph, but nothing keeps its memory alive. Prefer [`foreign`](crate::EnqueueExt::foreign),
    /// which does. In a body, in a refresh or on a stream that has joined a capture, only `foreign`
    /// works, and raw work makes the recording fail. On a stream that is not capturing, raw work
    /// runs at once, even from inside a body.
    ///
    /// If the first call of this comes during a capture and from another thread, raw work makes that
    /// capture fail.
    ///
    /// Begin or end a capture of your own on it only while no other thread uses this context: any
    /// of our calls may query the stream, or record an event on it.
    pub fn as_raw(&self) -> CUstream {
        if self.0.timeline.is_recording()
            && let Some(route) = self.route()
        {
            route.recorder.watch(&self.0);
        }
        self.0.timeline.expose().handle()
    }
}

impl Enqueue for StreamHandle {}

impl Sealed for StreamHandle {
    fn core(&self) -> &Arc<StreamCore> {
        &self.0
    }

    #[inline]
    fn route(&self) -> Option<Route> {
        // With no recorder of this thread, a capturing stream refuses the work itself.
        stack::route(&self.0)
    }
}

impl Enqueue for &StreamHandle {}

impl Sealed for &StreamHandle {
    fn core(&self) -> &Arc<StreamCore> {
        &self.0
    }

    fn route(&self) -> Option<Route> {
        (**self).route()
    }
}

impl PartialEq for StreamHandle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for StreamHandle {}

impl fmt::Debug for StreamHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timeline = &self.0.timeline;
        let mut fields = f.debug_struct("Stream");
        fields
            .field("handle", &timeline.raw().handle())
            .field("device", &self.context().ordinal());
        fields.field("recording", &timeline.is_recording()).finish()
    }
}
