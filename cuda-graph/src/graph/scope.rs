//! An open recording, and the view of it that closures get.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use cuda_graph_sys::CUstreamCaptureMode;

use crate::error::Result;
use crate::op::{Op, OpId, Program};
use crate::record::stack::Pushed;
use crate::record::{Enqueue, Recorded, Recorder, Route, Sealed};
use crate::resource::{Context, StreamCore};

/// A recorder whose stream is current. Dropping it aborts the recording.
pub(crate) struct Recording {
    pub(crate) route: Route,
    _frame: Pushed,
}

impl Recording {
    pub(crate) fn capture(stream: Arc<StreamCore>, mode: CUstreamCaptureMode) -> Result<Self> {
        let mut program = Program::new(stream.context.raw());
        program.priority = stream.timeline.priority()?;
        program.branches.companions = Some(Arc::clone(&stream.companions));
        Recorder::begin(stream, Some(mode), &mut program, Vec::new()).map(|it| Self::new(&it, None))
    }

    /// Records with no driver capture. It takes the ops of `program`, to go on after `floor`.
    pub(super) fn extending(
        context: &Context,
        program: &mut Program,
        floor: Vec<u32>,
    ) -> Result<Self> {
        let stream = StreamCore::scratch(context, program.priority)?;
        Recorder::begin(stream, None, program, floor).map(|it| Self::new(&it, None))
    }

    /// Records a new program with no driver capture. This thread's ops for `diverted` go there too.
    pub(crate) fn detached(
        context: &Context,
        priority: i32,
        diverted: Option<&Arc<StreamCore>>,
    ) -> Result<Self> {
        let (stream, mut program) = (
            StreamCore::scratch(context, priority)?,
            Program::new(context.raw()),
        );
        program.priority = priority;
        program.branches.companions = diverted.map(|it| Arc::clone(&it.companions));
        Recorder::begin(stream, None, &mut program, Vec::new()).map(|it| Self::new(&it, diverted))
    }

    fn new(recorder: &Rc<Recorder>, diverted: Option<&Arc<StreamCore>>) -> Self {
        Self {
            route: Route::main(recorder),
            _frame: Pushed::recording(recorder, diverted),
        }
    }

    pub(crate) fn recorder(&self) -> &Recorder {
        &self.route.recorder
    }

    pub(crate) fn scope(&self) -> Scope<'_> {
        Scope {
            stream: &self.recorder().stream,
            route: Some(&self.route),
        }
    }

    pub(crate) fn finish(self) -> Result<Recorded> {
        self.recorder().finish()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.recorder().abort();
    }
}

/// What a closure enqueues on: a branch, the body of a conditional, or a refresh.
pub struct Scope<'a> {
    pub(crate) stream: &'a Arc<StreamCore>,
    /// `None` where ops run at once.
    pub(crate) route: Option<&'a Route>,
}

impl<'a> Scope<'a> {
    /// For the ops of `stream`, which take `route`.
    pub(super) fn recording(stream: &'a Arc<StreamCore>, route: &'a Route) -> Self {
        // A stream that is diverted stands for the recorder's own.
        let stream = if route.is_main() {
            &route.recorder.stream
        } else {
            stream
        };
        Self {
            stream,
            route: Some(route),
        }
    }
}

impl Enqueue for Scope<'_> {}

impl Sealed for Scope<'_> {
    fn core(&self) -> &Arc<StreamCore> {
        self.stream
    }

    #[inline]
    fn route(&self) -> Option<Route> {
        self.route.cloned()
    }

    #[inline(always)]
    fn skip(&self, op: &Op) -> Option<OpId> {
        self.route?.skip(op)
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("recording", &self.is_recording())
            .finish_non_exhaustive()
    }
}
