//! Forks, and control flow on the device.

use std::rc::Rc;
use std::{fmt, mem};

use cuda_graph_sys::CUstream;

use super::recording::Recording;
use super::{Foreign, ForeignOutput, Graph, Scope};
use crate::error::{Attempt, BoxError, Error, Result};
use crate::op::{
    self, Builtin, Condition, Control, Enqueue, Nested, Op, OpId, OpKind, Position, Program,
    Recorder, Work,
};
use crate::raw::Branching;
use crate::resource::{Buffer, Context};
use crate::stream::{MadeCurrent, StreamHandle};
use crate::util::OnDrop;

/// What decides a branch or a loop: a [`Buffer<u32>`] of one element, which is read on the device
/// when the decision is due, or a [`Condition`] that your own kernel sets.
pub trait Predicate: Sealed {}

pub trait Sealed {
    /// The condition, and the value that we set it from.
    fn parts(&self) -> Result<(Condition, Option<&Buffer<u32>>)>;
}

impl Predicate for Buffer<u32> {}

impl Sealed for Buffer<u32> {
    fn parts(&self) -> Result<(Condition, Option<&Self>)> {
        match self.len() {
            1 => Ok((Condition::ENCLOSING, Some(self))),
            len => Err(Error::invalid(format_args!(
                "the condition has {len} elements instead of 1; slice it"
            ))),
        }
    }
}

impl Predicate for Condition {}

impl Sealed for Condition {
    fn parts(&self) -> Result<(Condition, Option<&Buffer<u32>>)> {
        Ok((*self, None))
    }
}

/// The most turns that a [`while_loop`](EnqueueExt::while_loop) may take, and the count of those
/// that it took.
#[derive(Clone, Debug)]
pub struct LoopLimit {
    /// The turns taken, and whether the limit ended the loop.
    state: Buffer<u32>,
    max_turns: u32,
}

impl Context {
    /// Makes a limit for one loop. To have a refresh update in place, make it outside the step.
    pub fn loop_limit(&self, max_turns: u32) -> Result<LoopLimit> {
        Ok(LoopLimit {
            state: self.buffer_zeroed(2)?.label("loop limit"),
            max_turns,
        })
    }
}

impl LoopLimit {
    /// Waits for `stream`, and tells how many turns the loop took when it last ran.
    pub fn turns(&self, stream: &StreamHandle) -> Result<u32> {
        Ok(stream.read(&self.state)?[0])
    }

    /// Waits for `stream`, and tells whether the limit ended the loop while its value still said to
    /// go on. A [`Condition`] cannot be read, so for one, this tells whether all turns were taken.
    pub fn was_hit(&self, stream: &StreamHandle) -> Result<bool> {
        Ok(stream.read(&self.state)?[1] != 0)
    }
}

/// The branches of a [`fork`](EnqueueExt::fork).
pub struct Fork<'a> {
    scope: Scope<'a>,
    start: Option<Position>,
    /// Where the branches so far have ended.
    ends: Option<Position>,
}

impl Fork<'_> {
    /// Adds a branch. Its ops run in order, and at the same time as those of other branches.
    pub fn branch<R>(&mut self, body: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<R> {
        let (Some(recorder), Some(start)) = (self.scope.recorder, &self.start) else {
            return body(&mut self.scope);
        };
        // The recording stands at the end of the branch before, if there is one.
        let end = recorder.position_beside(start).cannot("begin a branch")?;
        if end != *start {
            self.ends = Some(end.join(self.ends.take()));
        }
        recorder.move_to(start.clone()).cannot("begin a branch")?;
        let _current = MadeCurrent::recording(recorder);
        body(&mut self.scope)
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        let (Some(recorder), Some(start)) = (self.scope.recorder, &self.start) else {
            return;
        };
        let joined = recorder
            .position_beside(start)
            .and_then(|end| recorder.move_to(end.join(self.ends.take())));
        if let Err(error) = joined {
            recorder.mark_broken(error.cannot("join a fork"));
        }
    }
}

impl fmt::Debug for Fork<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fork").finish_non_exhaustive()
    }
}

/// Forks, control flow and foreign work, for every [`Enqueue`].
///
/// The closure for a body is called once, now, to record it; the device then decides whether and
/// how often it runs. A body holds kernels, copies, fills, uploads, foreign work and further control
/// flow, but no host callback or event. If its closure fails, nothing is enqueued. On a stream that
/// is not recording, control flow runs as a small graph of its own.
///
/// ```
/// use cuda_graph::{Context, Enqueue, EnqueueExt, Op};
///
/// let ctx = Context::new(0)?;
/// let mut stream = ctx.stream()?;
/// let (flag, out) = (ctx.buffer_from(&[1u32])?, ctx.buffer_zeroed::<u32>(1)?);
/// stream.if_else(&flag, |q| q.enqueue(Op::fill(&out, 10)), |q| q.enqueue(Op::fill(&out, 20)))?;
/// assert_eq!(stream.read(&out)?, [10]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub trait EnqueueExt: Enqueue {
    /// Runs the branches that `body` adds side by side. They are joined when it returns, also with
    /// an error, so what is enqueued next follows them all.
    ///
    /// On a stream that is not recording, the branches run one after the other.
    fn fork<R>(&mut self, body: impl FnOnce(&mut Fork<'_>) -> Result<R>) -> Result<R> {
        let target = self.target();
        let scope = Scope {
            stream: self.core(),
            recorder: target.recorder(),
        };
        let start = scope
            .recorder
            .map(|recorder| recorder.position())
            .transpose()
            .cannot("fork")?;
        body(&mut Fork {
            scope,
            start,
            ends: None,
        })
    }

    /// Runs `then` if the condition is not zero.
    #[doc(alias = "CU_GRAPH_COND_TYPE_IF")]
    fn if_then<R>(
        &mut self,
        condition: &impl Predicate,
        then: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<OpId> {
        conditional(self, |recorder| {
            branch(recorder, Branching::If, condition, || {
                Ok(vec![record_body(recorder, then)?])
            })
        })
    }

    /// Runs `then` if the condition is not zero, and `otherwise` if it is.
    fn if_else<R, S>(
        &mut self,
        condition: &impl Predicate,
        then: impl FnOnce(&mut Scope<'_>) -> Result<R>,
        otherwise: impl FnOnce(&mut Scope<'_>) -> Result<S>,
    ) -> Result<OpId> {
        conditional(self, |recorder| {
            branch(recorder, Branching::If, condition, || {
                Ok(vec![
                    record_body(recorder, then)?,
                    record_body(recorder, otherwise)?,
                ])
            })
        })
    }

    /// Runs the case that the condition counts to, or none if it is `cases` or more. `case` is
    /// called with each number below `cases`.
    #[doc(alias = "CU_GRAPH_COND_TYPE_SWITCH")]
    fn switch<R>(
        &mut self,
        condition: &impl Predicate,
        cases: u32,
        mut case: impl FnMut(&mut Scope<'_>, u32) -> Result<R>,
    ) -> Result<OpId> {
        if cases == 0 {
            return Err(Error::invalid("cannot enqueue a switch with no cases"));
        }
        conditional(self, |recorder| {
            let bodies = || {
                (0..cases)
                    .map(|number| record_body(recorder, |q| case(q, number)))
                    .collect()
            };
            branch(recorder, Branching::Switch, condition, bodies)
        })
    }

    /// Runs `body` for as long as the condition is not zero, but no more often than `limit` allows.
    /// The condition is looked at before each turn.
    #[doc(alias = "CU_GRAPH_COND_TYPE_WHILE")]
    fn while_loop<R>(
        &mut self,
        condition: &impl Predicate,
        limit: &LoopLimit,
        body: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<OpId> {
        conditional(self, |recorder| {
            let (condition, value) = condition.parts().cannot("enqueue a loop")?;
            let context = &recorder.stream.context;
            let turn = |first| {
                Builtin::loop_turn(
                    context,
                    condition,
                    value,
                    &limit.state,
                    limit.max_turns,
                    first,
                )
            };
            let head = prepared(context, turn(true)).cannot("enqueue a loop")?;
            let body = record_body(recorder, |q| {
                body(q)?;
                q.enqueue(turn(false)?)
            })?;
            check_limit_unshared(&body, limit)?;
            Ok(control_op(
                Control {
                    branching: Branching::While,
                    condition,
                    head: Some(head),
                },
                vec![body],
            ))
        })
    }

    /// Calls `launch` now, with a raw stream for another library to launch on, and with the context
    /// current. [`Foreign`] tells how the work is recorded, and has an example.
    ///
    /// # Errors
    ///
    /// `launch` fails, breaks the capture, or records what cannot stand here. The error has the
    /// work's label.
    ///
    /// # Safety
    ///
    /// What `launch` sends to the stream is sound each time that it runs, for as long as its
    /// result, the buffers and the values given to `work` are alive. If `work` declares ranges and
    /// is not opaque, they are all that it shares with other ops. With the same key, it launches the
    /// same work. It does not destroy the stream, or begin or end a capture on it.
    unsafe fn foreign<R: Send + Sync + 'static>(
        &mut self,
        work: Foreign,
        launch: impl FnOnce(CUstream) -> Result<R, BoxError>,
    ) -> Result<ForeignOutput<R>> {
        work.enqueue(self.core(), self.target().recorder(), launch)
    }
}

impl<Q: Enqueue + ?Sized> EnqueueExt for Q {}

/// Enqueues the op that `build` records the bodies of.
fn conditional<Q: Enqueue + ?Sized>(
    queue: &mut Q,
    build: impl FnOnce(&Rc<Recorder>) -> Result<Op>,
) -> Result<OpId> {
    if let Some(recorder) = queue.target().recorder() {
        return recorder.push_conditional(build);
    }
    let recording = Recording::detached(queue.context())?;
    let recorder = &recording.recorder;
    op::diverted(queue.core(), recorder, || recorder.push_conditional(build))?;
    let graph = Graph::from_recorded(queue.context(), recording.finish()?);
    queue.enqueue(Op::child(&graph).label("control flow"))
}

fn branch(
    recorder: &Recorder,
    branching: Branching,
    condition: &impl Predicate,
    bodies: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Op> {
    let context = &recorder.stream.context;
    let (condition, value) = condition.parts().cannot("enqueue a branch")?;
    let head = value
        .map(|value| prepared(context, Builtin::set_condition(context, value)))
        .transpose()
        .cannot("enqueue a branch")?;
    Ok(control_op(
        Control {
            branching,
            condition,
            head,
        },
        bodies()?,
    ))
}

fn prepared(context: &Context, op: Result<Op>) -> Result<Op> {
    op.and_then(|mut op| op.prepare(context).map(|()| op))
}

fn control_op(control: Control, bodies: Vec<Program>) -> Op {
    let kind = match control.branching {
        Branching::If => OpKind::If,
        Branching::Switch => OpKind::Switch,
        Branching::While => OpKind::While,
    };
    Op::new(
        kind,
        Work::Nested(Box::new(Nested {
            control: Some(control),
            bodies,
        })),
    )
}

fn record_body<R>(
    recorder: &Rc<Recorder>,
    body: impl FnOnce(&mut Scope<'_>) -> Result<R>,
) -> Result<Program> {
    recorder.open_body()?;
    let _current = MadeCurrent::recording(recorder);
    let discard = OnDrop(|| drop(recorder.close_body()));
    body(&mut Scope::recording(recorder))?;
    mem::forget(discard);
    recorder.close_body()
}

/// An inner loop with the same limit would reset the count, and the outer one might never end.
fn check_limit_unshared(body: &Program, limit: &LoopLimit) -> Result<()> {
    let shares = |op: &Op| {
        let mut shares = false;
        if let Some(head) = op.control().and_then(|control| control.head.as_ref()) {
            head.own_spans(|span, _| shares |= span.is(&limit.state.span));
        }
        shares
    };
    match body.find(shares) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(
            "cannot enqueue a loop: a loop inside it has the same `LoopLimit`; give each its own",
        )),
    }
}
