//! Work that other libraries launch.

use std::any::Any;
use std::borrow::Cow;
use std::ops::Deref;

use std::sync::{Arc, Mutex};
use std::{fmt, mem};

use cuda_graph_sys::CUstream;

use super::CaptureMode;
use super::pointees::Pointees;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::op::{Captured, Change, ForeignWork, Op, OpId, OpKind, Work};
use crate::raw::{self, CaptureState, Owned, RawCapture, RawGraph};
use crate::record::{Recorder, Route, raw_work};
use crate::resource::{Buffer, StreamCore};
use crate::util::{Attempt, OnDrop};

/// Describes work that another library launches, for [`foreign`](crate::EnqueueExt::foreign).
///
/// | Declared | In a capture, the work is | It may allocate | The graph can be optimized and cloned |
/// |---|---|---|---|
/// | nothing | recorded in place, in the capture itself | yes | no |
/// | ranges, or [`opaque`](Self::opaque) | captured apart, on a private stream, as one op | no | yes |
///
/// Inside a body, a [`Graph::record`](crate::Graph::record) or a refresh, work is always captured
/// apart, and is opaque unless it declares ranges.
///
/// A library may keep a workspace for each stream. So calls that declare no ranges get different
/// handles if they are in different branches, and keep to one along a branch.
///
/// ```
/// use cuda_graph::{CaptureMode, Context, EnqueueExt, Foreign, sys};
///
/// let ctx = Context::new(0)?;
/// let (mut stream, data) = (ctx.stream()?, ctx.buffer_zeroed::<u32>(4)?);
/// let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
/// // SAFETY: the call writes the four elements of `data`, as declared.
/// unsafe {
///     capture.foreign(Foreign::new("set").writes(&data), |raw| {
///         match sys::cuMemsetD32Async(data.as_raw(), 7, 4, raw) {
///             sys::CUresult::CUDA_SUCCESS => Ok(()),
///             status => Err(format!("{status:?}").into()),
///         }
///     })
/// }?;
/// capture.end()?.optimize()?.instantiate()?.launch(&stream)?;
/// assert_eq!(stream.read(&data)?, [7; 4]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[must_use]
pub struct Foreign {
    /// Has the label and the ranges.
    pub(crate) op: Op,
    key: Option<u64>,
    keep: Vec<Box<dyn Send + Sync>>,
}

impl Foreign {
    /// Work with this label, and with nothing declared.
    pub fn new(label: impl Into<Cow<'static, str>>) -> Self {
        Self {
            op: Op::new(OpKind::Foreign, Work::Empty).label(label),
            key: None,
            keep: Vec::new(),
        }
    }

    /// Declares that the work reads `buffer`, and keeps it alive.
    pub fn reads<T>(self, buffer: &Buffer<T>) -> Self {
        Self {
            op: self.op.reads(buffer),
            ..self
        }
    }

    /// Declares that the work writes `buffer`, and keeps it alive. A library's workspace counts.
    pub fn writes<T>(self, buffer: &Buffer<T>) -> Self {
        Self {
            op: self.op.writes(buffer),
            ..self
        }
    }

    /// Declares that the work must keep its place against every other op, as a collective must.
    pub fn opaque(self) -> Self {
        Self {
            op: self.op.opaque(),
            ..self
        }
    }

    /// Keeps `value` alive for as long as the work can run: a library's handle, its buffers, or a
    /// [`Buffer`] whose range is not to be declared.
    pub fn keep(mut self, value: impl Send + Sync + 'static) -> Self {
        self.keep.push(Box::new(value));
        self
    }

    /// Sums up all that the launch depends on besides its ranges, such as the bits of a scalar. A
    /// refresh that meets the same key and ranges keeps the old work, and skips the closure.
    pub fn key(self, key: u64) -> Self {
        Self {
            key: Some(key),
            ..self
        }
    }

    pub(super) fn enqueue<R: Send + Sync + 'static>(
        self,
        stream: &StreamCore,
        route: Option<Route>,
        launch: impl FnOnce(CUstream) -> Result<R, BoxError>,
    ) -> Result<ForeignOutput<R>> {
        let Self { mut op, key, keep } = self;
        let context = &stream.context;
        let keep = keep
            .into_iter()
            .map(|value| Owned::new(value, Some(context.raw())))
            .collect();
        let action = format!("enqueue {op}");
        raw::refuse_in_callback()
            .and_then(|()| op.prepare(context))
            .cannot(&action)?;
        let launch = |raw| {
            let value = context
                .with_current(|| launch(raw))?
                .map_err(Error::other)?;
            Ok(Arc::new(Owned::new(value, Some(context.raw()))))
        };
        let call = Call {
            op,
            work: ForeignWork {
                key,
                keep,
                ..ForeignWork::default()
            },
        };
        let Some(route) = route else {
            return call.run(stream, launch).cannot(action);
        };
        let recorder = route.enter().cannot(&action)?;
        match call.op.extras.is_none() && recorder.captures_in_place() {
            true => call.record_in_place(&recorder, &action, launch),
            false => call.record_apart(&recorder, &action, launch),
        }
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}

/// What a foreign closure returned, which it dereferences to.
///
/// The graph and its launches keep the value too, so it can own memory that the work uses.
pub struct ForeignOutput<R: Send + 'static> {
    value: Arc<Owned<R>>,
    id: OpId,
}

impl<R: Send + 'static> ForeignOutput<R> {
    /// The id of the work's op. Call it as `ForeignOutput::id(&output)`.
    pub fn id(output: &Self) -> OpId {
        output.id
    }
}

impl<R: Send + 'static> Deref for ForeignOutput<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.value
    }
}

impl<R: Send + 'static> Clone for ForeignOutput<R> {
    fn clone(&self) -> Self {
        Self {
            value: Arc::clone(&self.value),
            id: self.id,
        }
    }
}

impl<R: fmt::Debug + Send + 'static> fmt::Debug for ForeignOutput<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// Foreign work on its way to being an op.
struct Call {
    op: Op,
    work: ForeignWork,
}

impl Call {
    fn into_op(mut self, output: Arc<dyn Any + Send + Sync>) -> Op {
        self.work.output = Some(output);
        self.op.work = Work::Foreign(Arc::new(self.work));
        if self.op.extras.is_none() {
            self.op.opaque()
        } else {
            self.op
        }
    }

    fn run<R: Send + Sync + 'static>(
        self,
        stream: &StreamCore,
        launch: impl FnOnce(CUstream) -> Result<Arc<Owned<R>>>,
    ) -> Result<ForeignOutput<R>> {
        let (timeline, mut call, mut submitted) = (&stream.timeline, Some(self), 0);
        // A closure that fails or panics may still have queued work.
        let finish = |number| {
            submitted = number;
            timeline.hold(number, call.take());
        };
        let value = timeline.submit_foreign(|raw| launch(raw.handle()), finish)??;
        timeline.hold(submitted, Arc::clone(&value));
        stream.after_submission(submitted);
        Ok(ForeignOutput {
            value,
            id: OpId::EAGER,
        })
    }

    fn record_in_place<R: Send + Sync + 'static>(
        self,
        recorder: &Recorder,
        action: &str,
        launch: impl FnOnce(CUstream) -> Result<Arc<Owned<R>>>,
    ) -> Result<ForeignOutput<R>> {
        recorder.watch(&recorder.stream);
        let own = recorder.stream.timeline.expose();
        recorder.absorb(raw_work).cannot(action)?;
        let branch = recorder.next_branch().cannot(action)?;
        let companion = recorder.companion_in_place(branch.index).cannot(action)?;
        // Half of the work may be in the graph, with nothing to keep its memory alive.
        let fail = |error: Error| {
            let error = error.cannot(action);
            recorder.mark_broken(error.clone().with_kind(ErrorKind::CaptureBroken));
            error
        };
        let panicked = OnDrop(|| drop(fail(Error::new(ErrorKind::CaptureBroken, "it panicked"))));
        let launched = match &companion {
            None => launch(own.handle()),
            // SAFETY: this thread is capturing `own`, and has `companion` to itself.
            Some(companion) => unsafe {
                CaptureState::detour(own, companion, || launch(companion.handle()))
            },
        };
        mem::forget(panicked);
        let value = launched.map_err(fail)?;
        note_in_place(&recorder.stream, &self.op);
        let mut call = Some(self);
        let mut describe = |captured| {
            call.take().map_or_else(Op::empty, |mut call| {
                call.work.captured = captured;
                call.into_op(value.clone())
            })
        };
        let id = match recorder
            .absorb(|| describe(Captured::InPlace))
            .map_err(fail)?
        {
            Some(id) => id,
            None => recorder.push(describe(Captured::Nothing))?,
        };
        recorder.end_branch(branch, id)?;
        Ok(ForeignOutput { value, id })
    }

    fn record_apart<R: Send + Sync + 'static>(
        mut self,
        recorder: &Recorder,
        action: &str,
        launch: impl FnOnce(CUstream) -> Result<Arc<Owned<R>>>,
    ) -> Result<ForeignOutput<R>> {
        // Work that declares its ranges has declared its workspace, and may share a handle.
        let is_unknown = self.op.extras.is_none() || self.op.is_opaque();
        recorder.absorb(raw_work).cannot(action)?;
        let branch = is_unknown
            .then(|| recorder.next_branch())
            .transpose()
            .cannot(action)?;
        self.work.branch = branch.map_or(0, |it| it.index);
        let push = |op, value| {
            let id = recorder.push(op)?;
            branch.map_or(Ok(()), |branch| recorder.end_branch(branch, id))?;
            Ok(ForeignOutput { value, id })
        };
        if let Some((op, value)) = recorder
            .previous()
            .and_then(|previous| self.repeats(previous))
        {
            return push(op, value);
        }
        let context = &recorder.stream.context;
        let captured = capture_apart(recorder, self.work.branch, launch).cannot(action);
        // A wait for the device, or for the stream that we are capturing, breaks that capture too.
        if let Err(error) = recorder.absorb(raw_work).cannot(action) {
            recorder.mark_broken(error.clone());
            return Err(error);
        }
        let (mut graph, value) = captured?;
        if let Some(graph) = &mut graph {
            Pointees::if_collecting(|it| {
                it.note_apart(context.raw(), graph.edit(), &self.op.to_string())
            });
        }
        self.work.captured = graph.map_or(Captured::Nothing, |it| Captured::Apart(Mutex::new(it)));
        push(self.into_op(value.clone()), value)
    }

    /// `previous` and its output, if this call is the same work.
    fn repeats<R: Send + Sync + 'static>(&self, previous: Op) -> Option<(Op, Arc<Owned<R>>)> {
        let work = previous.foreign().filter(|work| {
            work.key.is_some() && (work.key, work.branch) == (self.work.key, self.work.branch)
        })?;
        let value = work.output.clone()?.downcast().ok()?;
        let mut op = Op {
            work: previous.work.clone(),
            ..self.op.clone()
        };
        if op.extras.is_none() {
            op = op.opaque();
        }
        // A recorded op has the chunks of its temporaries.
        let mut recorded = op.clone();
        recorded.own_spans_mut(|span| {
            if let Some((_, chunk)) = span.memory.as_chunk() {
                span.memory = Arc::clone(chunk);
            }
        });
        (previous.change_to(&recorded) == Change::Same).then_some((op, value))
    }
}

/// For a replay check, notes what the capture that this thread has open on `stream` has gained.
pub(crate) fn note_in_place(stream: &StreamCore, work: impl fmt::Display) {
    Pointees::if_collecting(|pointees| {
        let (raw, mut tail) = (stream.timeline.raw(), Vec::new());
        let graph = raw.context.enter().and_then(|_entered| {
            // SAFETY: the context is current, and a capture of ours stays on its thread.
            Ok(unsafe { CaptureState::of(raw, &mut tail) }?.graph)
        });
        pointees.note_new(&raw.context, graph, work);
    });
}

/// Captures `launch` into a graph of its own, or none if it records nothing.
///
/// Capturing straight into a body would be quicker, but if that capture broke, the driver would
/// leave a graph that kills the process.
fn capture_apart<T>(
    recorder: &Recorder,
    branch: usize,
    launch: impl FnOnce(CUstream) -> Result<T>,
) -> Result<(Option<RawGraph>, T)> {
    let context = &recorder.stream.context;
    let stream = recorder.companion(branch)?;
    let _open = raw::OpenRecording::new();
    // In relaxed mode, a library that sets itself up on first use breaks no capture.
    let _entered = context.raw().enter()?;
    let mut capture = RawCapture::begin(&*stream, CaptureMode::Relaxed.raw())?;
    let value = launch(stream.handle())?;
    let mut graph = capture
        .end()
        .map_err(|error| error.with_kind(ErrorKind::CaptureBroken))?;
    let census = graph.edit().census()?;
    if census.memory_nodes > 0 {
        return Err(Error::invalid(
            "it allocates or frees, which work that is captured apart may not; give the library a \
             workspace, or record the work at the top of a capture with nothing declared, and use \
             `Graph::lift` before you optimize",
        ));
    } else if recorder.is_in_body() && census.unfit_for_body > 0 {
        return Err(Error::invalid(
            "it records a host callback, an event or a conditional, which a body cannot hold; record it before the branch or loop, or after",
        ));
    }
    Ok(((census.nodes > 0).then_some(graph), value))
}
