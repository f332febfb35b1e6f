//! Stream capture.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cuda_graph_sys::{CUstream, CUstreamCaptureMode};

use super::{Graph, Recording};
use crate::error::Result;
use crate::record::{Enqueue, Route, Sealed};
use crate::resource::StreamCore;
use crate::stream::{Stream, StreamHandle};
use crate::util::{Attempt, span};

/// Which calls of *other* code the driver treats as errors during a capture.
///
/// This crate's own calls never break a capture, in any mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureMode {
    /// An allocation or a wait on any thread breaks the capture.
    Global,
    /// An allocation or a wait on the capturing thread breaks it.
    #[default]
    ThreadLocal,
    /// Such calls run at once, unrecorded.
    Relaxed,
}

impl CaptureMode {
    pub(crate) fn raw(self) -> CUstreamCaptureMode {
        match self {
            Self::Global => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            Self::ThreadLocal => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
            Self::Relaxed => CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
        }
    }
}

/// A stream that records ops instead of running them.
///
/// [`end`](Self::end) yields the graph, and dropping the capture aborts it. Meanwhile the stream is
/// the thread's [current stream](crate::current_stream). A capture cannot leave its thread.
#[must_use = "dropping a capture aborts it"]
pub struct GraphCapture<'s> {
    recording: Recording,
    _stream: StreamBorrow<'s>,
}

impl Stream {
    /// Begins to record. Work that is already queued goes on running.
    ///
    /// # Errors
    ///
    /// The stream is already capturing, through a handle or for other code.
    #[doc(alias = "cuStreamBeginCapture")]
    pub fn begin_capture(&mut self, mode: CaptureMode) -> Result<GraphCapture<'_>> {
        StreamHandle::begin_capture(self, mode)
    }
}

impl StreamHandle {
    /// Like [`Stream::begin_capture`], with errors at run time for what that rules out by its type.
    pub fn begin_capture(&self, mode: CaptureMode) -> Result<GraphCapture<'_>> {
        span!("begin_capture", ?mode);
        let recording =
            Recording::capture(Arc::clone(&self.0), mode.raw()).cannot("begin a capture")?;
        Ok(GraphCapture {
            recording,
            _stream: StreamBorrow(PhantomData),
        })
    }
}

impl GraphCapture<'_> {
    /// Ends the capture. The stream runs work again, also after an error.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CaptureBroken`](crate::ErrorKind::CaptureBroken) if other code broke it.
    #[doc(alias = "cuStreamEndCapture")]
    pub fn end(self) -> Result<Graph> {
        span!("end_capture");
        let context = self.context().clone();
        self.recording
            .finish()
            .map(|recorded| Graph::from_recorded(&context, recorded))
            .cannot("end the capture")
    }

    /// Ends the capture and throws away what it recorded, as dropping it does.
    pub fn abort(self) {}

    /// The capturing stream's handle: see [`StreamHandle::as_raw`].
    pub fn as_raw(&self) -> CUstream {
        self.recording.recorder().watch(self.core());
        self.core().timeline.expose().handle()
    }
}

impl Enqueue for GraphCapture<'_> {}

impl Sealed for GraphCapture<'_> {
    fn core(&self) -> &Arc<StreamCore> {
        &self.recording.recorder().stream
    }

    #[inline]
    fn route(&self) -> Option<Route> {
        Some(self.recording.route.clone())
    }
}

/// Its destructor makes the borrow last until the capture is dropped, and not just to its last use.
struct StreamBorrow<'s>(PhantomData<&'s mut Stream>);

impl Drop for StreamBorrow<'_> {
    fn drop(&mut self) {}
}

impl fmt::Debug for GraphCapture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphCapture")
            .field("stream", &StreamHandle(Arc::clone(self.core())))
            .finish()
    }
}
