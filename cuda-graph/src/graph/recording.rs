//! An open recording, and the view of it that closures get.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use cuda_graph_sys::CUstreamCaptureMode;

use crate::error::Result;
use crate::op::{Enqueue, Op, OpId, Program, Recorded, Recorder, Sealed, Target};
use crate::resource::{Context, StreamCore};
use crate::stream::MadeCurrent;

/// A recorder whose stream is current. Dropping it aborts the recording.
pub(super) struct Recording {
    pub(super) recorder: Rc<Recorder>,
    _current: MadeCurrent,
}

impl Recording {
    pub(super) fn capture(stream: Arc<StreamCore>, mode: CUstreamCaptureMode) -> Result<Self> {
        let mut program = Program::new(stream.context.raw());
        Recorder::begin(stream, Some(mode), &mut program, Vec::new()).map(Self::new)
    }

    /// Records with no driver capture. It takes the ops of `program`, to go on after `floor`.
    pub(super) fn extending(
        context: &Context,
        program: &mut Program,
        floor: Vec<u32>,
    ) -> Result<Self> {
        Recorder::begin(StreamCore::scratch(context)?, None, program, floor).map(Self::new)
    }

    pub(super) fn detached(context: &Context) -> Result<Self> {
        Self::extending(context, &mut Program::new(context.raw()), Vec::new())
    }

    fn new(recorder: Rc<Recorder>) -> Self {
        Self {
            _current: MadeCurrent::recording(&recorder),
            recorder,
        }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope::recording(&self.recorder)
    }

    pub(super) fn finish(self) -> Result<Recorded> {
        self.recorder.finish()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.recorder.abort();
    }
}

/// What a closure enqueues on: a branch, the body of a conditional, or a refresh.
pub struct Scope<'a> {
    pub(super) stream: &'a Arc<StreamCore>,
    pub(super) recorder: Option<&'a Rc<Recorder>>,
}

impl<'a> Scope<'a> {
    pub(super) fn recording(recorder: &'a Rc<Recorder>) -> Self {
        Self {
            stream: &recorder.stream,
            recorder: Some(recorder),
        }
    }
}

impl Enqueue for Scope<'_> {}

impl Sealed for Scope<'_> {
    fn core(&self) -> &Arc<StreamCore> {
        self.stream
    }

    #[inline]
    fn target(&self) -> Target<'_> {
        self.recorder
            .map_or(Target::Stream(self.stream), Target::Recorder)
    }

    #[inline(always)]
    fn skip(&self, op: &Op) -> Option<OpId> {
        self.recorder?.skip(op)
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("recording", &self.is_recording())
            .finish_non_exhaustive()
    }
}
