//! Changing an exec op by op.

use std::collections::HashSet;
use std::sync::Arc;
use std::{fmt, mem};

use super::GraphExec;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{CaptureMode, Graph, Recording, Scope};
use crate::lower::Site;
use crate::op::{Builtin, Change, Form, Op, OpId, Program};
use crate::raw;
use crate::record::Recorded;
use crate::resource::StreamCore;
use crate::util::{Attempt, span};

/// How an exec took a change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Nothing differed.
    Unchanged,
    /// The exec was changed in place.
    #[non_exhaustive]
    Updated {
        /// How many nodes were set. A whole update sets all of them.
        nodes: usize,
    },
    /// The exec was built again, which costs as much as instantiating it.
    #[non_exhaustive]
    Rebuilt {
        /// What could not be changed in place.
        reason: String,
    },
}

impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unchanged => f.write_str("unchanged"),
            Self::Updated { nodes: 1 } => f.write_str("updated 1 node"),
            Self::Updated { nodes } => write!(f, "updated {nodes} nodes"),
            Self::Rebuilt { reason } => write!(f, "rebuilt: {reason}"),
        }
    }
}

/// Refuses a second capture in which foreign work that had been recorded in place recorded nothing.
fn check_none_escaped(old: &Program, new: &Program) -> Result<()> {
    let in_place = old.ops().filter(|op| op.form() == Form::InPlace);
    let labels: HashSet<_> = in_place.map(|op| op.label.as_deref()).collect();
    let was_in_place = |op: &Op| labels.contains(&op.label.as_deref());
    let is_missing = |op: &&Op| op.foreign().is_some() && op.form() == Form::Empty;
    match new.ops().filter(is_missing).find(|op| was_in_place(op)) {
        None => Ok(()),
        Some(op) => Err(Error::new(
            ErrorKind::UpdateRefused,
            format_args!(
                "{op} recorded nothing this time; if it launches on a stream of its own, it has run \
                 there, so capture that stream again and call `update_or_rebuild`"
            ),
        )),
    }
}

impl GraphExec {
    /// Runs `step` again, and changes the exec to what it enqueues this time.
    ///
    /// Nothing runs on the device and nothing is captured: the ops are compared with the last ones,
    /// and only those that differ are set. If the shape or a launch attribute changed, or an
    /// optimized exec needs other edges, the exec is rebuilt. Launches that are already queued keep
    /// the old ops. [`Enqueue`](crate::Enqueue) has an example.
    ///
    /// Disabled ops stay so, unless the shape or a launch attribute changed: then all are enabled.
    /// After a change of shape, only the ids that this run of `step` was given hold.
    ///
    /// `step` must enqueue on its argument or on the [current stream](crate::current_stream). Any
    /// other stream, the one that was captured too, runs its ops at once.
    ///
    /// An exec with work recorded in place is instead captured again, on a private stream, and
    /// [updated or rebuilt](Self::update_or_rebuild). A library that ignores the stream that it is
    /// given then runs at once, and the refresh is refused.
    ///
    /// # Errors
    ///
    /// `step` fails, or its ops cannot be instantiated. The exec then runs as before.
    pub fn refresh<R>(&mut self, step: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<Update> {
        span!("refresh", graph = %self.graph.id);
        let (context, priority) = (&self.graph.context, self.graph.program.priority);
        if self.graph.program.in_place().is_some() {
            let stream = StreamCore::scratch(context, priority);
            let recording = stream
                .and_then(|stream| Recording::capture(stream, CaptureMode::ThreadLocal.raw()))
                .cannot("refresh the exec")?;
            recording
                .recorder()
                .lend_from(self.graph.program.branches.companions.as_ref())?;
            step(&mut recording.scope())?;
            let recorded = recording.finish().cannot("refresh the exec")?;
            let graph = Graph::from_recorded(&self.graph.context, recorded);
            check_none_escaped(&self.graph.program, &graph.program).cannot("refresh the exec")?;
            return self.update_or_rebuild(graph);
        }
        let recording = Recording::detached(context, priority, None).cannot("refresh the exec")?;
        recording
            .recorder()
            .expect(Arc::clone(&self.graph.program))?;
        step(&mut recording.scope())?;
        let serial = recording.recorder().serial();
        let outcome = recording.finish().and_then(|recorded| match recorded {
            Recorded::Changes(mut changes) => {
                let reshaped = |(number, new): &(u32, Op)| {
                    let old = self.graph.program.get(*number);
                    old.is_some_and(|old| matches!(old.change_to(new), Change::Shape(_)))
                };
                // The numbers of the disabled ops may now mean others.
                let enabled = (!self.disabled.is_empty() && changes.iter().any(reshaped))
                    .then(|| mem::take(&mut self.disabled));
                self.replace(&mut changes)
                    .inspect_err(|_| self.disabled.extend(enabled.into_iter().flatten()))
            }
            Recorded::Program(program, _) if program.len() == 0 => Err(Error::new(
                ErrorKind::InvalidGraph,
                "the step gave no operations to its argument or to the current stream",
            )),
            Recorded::Program(program, _) => {
                let reason = match self.graph.program.change_to(&program) {
                    Change::Shape(reason) => reason,
                    _ => "the shape changed".into(),
                };
                self.rebuild_from(
                    Graph::from_program(&self.graph.context, program, None),
                    reason,
                )
            }
        });
        outcome
            .inspect(|_| self.ids.serials[1] = serial)
            .cannot("refresh the exec")
    }

    /// Puts `op` in the place of the op `id`: other arguments, buffers, grid or kernel. It keeps the
    /// old op's dependencies. Launches that are already queued keep the old op.
    ///
    /// What the driver or the optimizer's edges cannot take in place rebuilds the exec. New values
    /// alone reach the driver with the next [launch](Self::launch) or [upload](Self::upload).
    ///
    /// ```
    /// # use cuda_graph::{Context, Graph, Op};
    /// # let ctx = Context::new(0)?;
    /// # let stream = ctx.stream()?;
    /// let (old, new, out) = (ctx.buffer_from(&[1u32])?, ctx.buffer_from(&[2u32])?, ctx.buffer_zeroed(1)?);
    /// let mut graph = Graph::new(&ctx);
    /// let copy = graph.add(Op::copy(&old, &out), &[])?;
    /// let mut exec = graph.instantiate()?;
    /// exec.set(copy, Op::copy(&new, &out))?;
    /// exec.launch(&stream)?;
    /// assert_eq!(stream.read(&out)?, [2]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `id` is of another graph, or `op` is refused, is of another [kind](Op::kind) or asks for a new
    /// dependency. The exec then runs as before.
    #[doc(
        alias = "cuGraphExecKernelNodeSetParams",
        alias = "cuGraphExecNodeSetParams"
    )]
    #[inline]
    pub fn set(&mut self, id: OpId, mut op: Op) -> Result<Update> {
        if self.set_values(id, &mut op) {
            return Ok(Update::Updated { nodes: 1 });
        }
        self.set_any(id, op)
    }

    fn set_any(&mut self, id: OpId, mut op: Op) -> Result<Update> {
        let site = self.site(id).cannot(format_args!("set {op}"))?;
        let old = site.op();
        op.inherit_priority(old.stream_priority.into());
        if !op
            .earlier()
            .iter()
            .all(|&earlier| self.is_requested(earlier, id))
        {
            let message = format_args!(
                "cannot set {old}: the new op asks to follow one that the old does not; use `refresh`"
            );
            return Err(Error::new(ErrorKind::UpdateRefused, message));
        }
        op.prepare(&self.graph.context)
            .cannot(format_args!("set {op}"))?;
        if old.kind != op.kind {
            let message = format_args!(
                "cannot set {old}: it is of kind {}, and the new op of kind {}; use `refresh`",
                old.kind, op.kind
            );
            return Err(Error::new(ErrorKind::UpdateRefused, message));
        }
        if op.nested().is_some() {
            let fits = self.graph.program.check_fits_at(id.number, &op);
            fits.cannot(format_args!("set {op}"))?;
        }
        self.replace(&mut [(id.number, op)])
    }

    #[inline]
    pub(super) fn is_ours(&self, id: OpId) -> bool {
        self.ids.serials.contains(&id.serial)
            // `nodes` gives these, which after a whole update and a refresh are neither of those.
            || self.graph.program.serial == id.serial
            || self.ids.inherited.contains(id)
            || self.graph.program.inherited.contains(id)
    }

    /// Whether the user has asked for an edge from `earlier` to `later`.
    fn is_requested(&self, earlier: OpId, later: OpId) -> bool {
        let place = self.graph.program.locate(later.number);
        self.is_ours(earlier)
            && place.is_some_and(|(level, index)| {
                let mut preds = level.requested.preds(index).iter();
                preds.any(|&pred| level.number(pred as usize) == earlier.number)
            })
    }

    pub(super) fn site(&self, id: OpId) -> Result<Site<'_>> {
        raw::refuse_in_callback()?;
        if !self.state.nodes_known {
            let reason = "after a whole update, an exec with several stretches of work recorded in place can only be updated whole";
            return Err(Error::new(ErrorKind::UpdateRefused, reason));
        }
        let site = Site::find(self.graph.planned(), &self.lowered.placed, id.number);
        match site.filter(|_| self.is_ours(id)) {
            None => Err(Error::invalid(
                "the id is not of this exec's graph, or of one from before its shape changed",
            )),
            Some(site) if site.is_in_body() && Builtin::is_loop_turn(site.op()) => Err(Error::new(
                ErrorKind::UpdateRefused,
                "that op ends each turn of a loop, which could not stop without it",
            )),
            Some(found) => Ok(found),
        }
    }
}
