//! Putting a graph into a capture that other code has open.

use std::sync::{Arc, Mutex};

use super::Graph;
use crate::error::{Error, Result};
use crate::lower::Lowering;
use crate::op::Op;
use crate::raw::{CaptureState, Command};
use crate::stream::StreamHandle;
use crate::util::Attempt;

impl Graph {
    /// Adds this graph, as it is now, to the capture that other code has open on `stream`, where a
    /// launch would break it. The driver keeps all that the graph uses alive for as long as the
    /// other code's graph can run; a later wait or allocation of ours then releases it.
    ///
    /// Branches and loops go straight into the other code's graph, which the driver then cannot
    /// clone or use as a child.
    ///
    /// In a capture of this crate, enqueue [`Op::child`] instead. A panic in a host callback is
    /// caught, but no wait reports it.
    ///
    /// # Errors
    ///
    /// No other code is capturing `stream`. Or the graph has allocations, which the driver refuses
    /// in a child graph, or a [`PinnedBuffer`](crate::PinnedBuffer), whose lock would not see the
    /// launches.
    ///
    /// # Safety
    ///
    /// No other thread uses `stream`, or the graph that it is capturing, during this call.
    pub unsafe fn add_to_capture(&self, stream: &StreamHandle) -> Result<()> {
        let add = || {
            self.check_embeddable(stream)?;
            self.program.share_temporaries();
            let raw = stream.0.timeline.raw();
            let _entered = raw.context.enter()?;
            let mut tail = Vec::new();
            // SAFETY: the context is current, and the caller has the capture to itself.
            let capture = unsafe { CaptureState::of(raw, &mut tail) }?;
            // The context has the slots, on whose handles foreign work may rely.
            let kept = (
                Arc::clone(&self.program),
                self.plan.clone(),
                self.context.clone(),
            );
            if self.program.find(Op::has_condition).is_some() {
                // The driver refuses a conditional in a child graph. What it refuses anywhere shows
                // in a graph of our own, before the other code's has been touched.
                let code = self.with_lowered(|lowered| Ok(lowered.code.clone()))?;
                capture.graph.keep((kept, code))?;
                let mut code = Vec::new();
                let end = Lowering::new(capture.graph, &mut code).behind(self.planned(), &tail);
                // SAFETY: the node has just been added to the capture's graph.
                let added = end.and_then(|end| unsafe { CaptureState::set_tail(raw, &[end]) });
                return added.map_err(|error| {
                    error.note("the capture may hold a part of the graph, so throw it away")
                });
            }
            let (clone, code) = self.with_lowered(|lowered| {
                if self.program.in_place().is_some()
                    && lowered.graph.edit().census()?.memory_nodes > 0
                {
                    return Err(Error::unsupported(
                        "its foreign work allocates or frees, which a child graph may not; give the library a workspace, or use `Graph::lift`",
                    ));
                }
                Ok((lowered.graph.try_clone()?, lowered.code.clone()))
            })?;
            capture.graph.keep((kept, code))?;
            // SAFETY: `tail` is of the capture's graph, which now keeps all that ours names.
            unsafe {
                let node = capture
                    .graph
                    .add(&Command::Child(&Mutex::new(clone)), &tail)?;
                CaptureState::set_tail(raw, &[node])
            }
        };
        add().cannot("add the graph to a capture")
    }

    pub(crate) fn check_embeddable(&self, stream: &StreamHandle) -> Result<()> {
        self.context.check_owns("stream", stream.context().raw())?;
        if !stream.0.timeline.is_captured_by_others()? {
            return Err(Error::invalid(
                "no other code is capturing the stream; launch the graph, or enqueue `Op::child`",
            ));
        }
        if self.program.find(Op::has_condition).is_some() {
            self.program.check_lowerable()?;
        }
        if !self.program.guards().is_empty() {
            return Err(Error::unsupported(
                "its guard against freed memory would not see the launches; turn `Lift::guard` off",
            ));
        }
        let uses_pinned = |op: &Op| {
            let mut pinned = false;
            op.own_spans(|span, _| pinned |= span.memory.is_guarded());
            pinned
        };
        match self.program.find(uses_pinned) {
            Some(op) => Err(Error::unsupported(format_args!(
                "{op} uses pinned memory, whose lock would not see the launches; copy through a device buffer, outside the capture"
            ))),
            None => Ok(()),
        }
    }
}
