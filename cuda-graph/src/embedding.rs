//! Runs a library's step, or adds it to the capture that its caller has open.

use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, Recording, Scope};
use crate::inspect::{FindingKind, carried};
use crate::op::Op;
use crate::optimize::OptimizeOptions;
use crate::raw::{self, CaptureState, RawNode};
use crate::record::Sealed;
use crate::resource::StreamCore;
use crate::stream::StreamHandle;
use crate::util::Attempt;

const ACTION: &str = "add ops to a capture";

fn may_read_anything(op: &Op) -> bool {
    op.is_opaque() || op.hidden_accesses().is_some() || !op.undeclared_buffers().is_empty()
}

impl StreamHandle {
    /// Calls `step`, for a library that does not know what its caller is doing with the stream. If
    /// other code is capturing it, the ops become part of that capture, as by
    /// [`Graph::add_to_capture`]. Otherwise they run or are recorded, as they are without this call.
    ///
    /// In other code's graph, each launch first [puts back](Graph::buffer_initializer) the outputs
    /// that the step made. Make state beforehand, or in a [slot](crate::Context::slot): a step that
    /// makes a buffer, and may read it before it writes it, is refused.
    ///
    /// ```
    /// # use cuda_graph::{Buffer, Enqueue, Op, Result, StreamHandle};
    /// fn clear(stream: &StreamHandle, data: &Buffer<u32>) -> Result<()> {
    ///     // SAFETY: our callers keep a stream that they capture to one thread.
    ///     unsafe { stream.run_or_add(|q| q.enqueue(Op::fill(data, 0))) }.map(drop)
    /// }
    /// # let ctx = cuda_graph::Context::new(0)?;
    /// # let (stream, data) = (ctx.stream()?, ctx.buffer_from(&[1])?);
    /// # clear(&stream, &data)?;
    /// # assert_eq!(stream.read(&data)?, [0]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `step` fails, and then none of its ops is added. In other code's capture, also if the step
    /// sends work straight to the raw stream, if [`Graph::validate`] finds that a replay could differ
    /// from an eager run, or as for [`Graph::add_to_capture`].
    ///
    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`].
    pub unsafe fn run_or_add<R>(
        &self,
        step: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the caller's promise.
        unsafe { self.run_or_add_with(None, step) }
    }

    /// Like [`Self::run_or_add`], but ops that go into other code's capture are first optimized, if
    /// there are `options`.
    ///
    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`].
    pub unsafe fn run_or_add_with<R>(
        &self,
        options: Option<OptimizeOptions>,
        step: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<R> {
        let (stream, route) = (&self.0, self.route());
        if route.is_some() || !self.is_captured_by_others().cannot(ACTION)? {
            let route = route.as_ref();
            return step(&mut Scope { stream, route });
        }
        let priority = stream.timeline.raw().priority().cannot(ACTION)?;
        // SAFETY: the caller's promise.
        let last_nodes = || unsafe { self.last_nodes() }.cannot(ACTION);
        let before = last_nodes()?;
        let recording =
            Recording::detached(&stream.context, priority, Some(stream)).cannot(ACTION)?;
        let value = step(&mut recording.scope())?;
        let graph = Graph::from_recorded(&stream.context, recording.finish().cannot(ACTION)?);
        if graph.program.len() > 0 {
            if last_nodes()? != before {
                return Err(Error::invalid(
                    "the step sent work straight to the raw stream, where it would run before the \
                     step's ops; send it through `foreign`, on the stream that its closure is given",
                )
                .cannot(ACTION));
            }
            // SAFETY: the caller's promise.
            unsafe { self.add_step(graph, options) }?;
        }
        Ok(value)
    }

    fn is_captured_by_others(&self) -> Result<bool> {
        raw::refuse_in_callback()?;
        Ok(!self.0.timeline.is_recording() && self.0.timeline.is_captured_by_others()?)
    }

    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`].
    unsafe fn last_nodes(&self) -> Result<Vec<RawNode>> {
        let (raw, mut tail) = (self.0.timeline.raw(), Vec::new());
        let _entered = raw.context.enter()?;
        // SAFETY: the context is current, and the caller has the capture to itself.
        unsafe { CaptureState::of(raw, &mut tail) }?;
        Ok(tail)
    }

    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`].
    unsafe fn add_step(&self, mut graph: Graph, options: Option<OptimizeOptions>) -> Result<()> {
        if let Some(options) = options {
            graph = graph.optimize_with(options)?;
        }
        // Every refusal comes before the other code's graph is touched.
        graph.check_embeddable(self).cannot(ACTION)?;
        let validation = graph.validate();
        let mut findings = validation.errors().iter().chain(validation.warnings());
        if let Some(finding) = findings.find(|it| {
            it.kind().affects_replay() && it.kind() != FindingKind::BufferMadeWhileRecording
        }) {
            let error = Error::new(ErrorKind::InvalidGraph, finding).cannot(ACTION);
            return Err(match finding.kind() {
                FindingKind::Race => error.note("give each its own slice, or do not fork"),
                _ => error,
            });
        }
        if let Some(problem) = carried::buffers(&graph.program, true).first() {
            return Err(Error::new(ErrorKind::InvalidGraph, problem).cannot(ACTION));
        }
        let own = Self(StreamCore::scratch(&self.0.context, 0).cannot(ACTION)?);
        let initializer = graph.buffer_initializer(&own)?;
        if initializer.is_some() {
            own.synchronize()?;
            if let Some(op) = graph.program.find(may_read_anything) {
                let problem = format_args!(
                    "the step makes a buffer that may be state, since {op} may read it without saying \
                     so; make it beforehand, or begin with an `Op::fill` of it"
                );
                return Err(Error::new(ErrorKind::InvalidGraph, problem).cannot(ACTION));
            }
        }
        for graph in initializer.iter().chain([&graph]) {
            // SAFETY: the caller's promise.
            unsafe { graph.add_to_capture(self) }?;
        }
        Ok(())
    }
}
