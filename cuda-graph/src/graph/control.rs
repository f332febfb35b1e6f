//! Control flow on the device.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_graph_sys::CUstream;

use super::{Foreign, ForeignOutput, Fork, Graph, Recording, Scope};
use crate::error::{BoxError, Error, Result};
use crate::op::{Builtin, Condition, Control, Nested, Op, OpId, OpKind, Program, Work, limits};
use crate::raw::Branching;
use crate::record::stack::Pushed;
use crate::record::{Enqueue, Route};
use crate::resource::{Buffer, Context, StreamCore};
use crate::stream::StreamHandle;
use crate::util::{Attempt, OnDrop};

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

/// Forks, temporaries, control flow and foreign work, for every [`Enqueue`].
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
        Fork::run(self, body)
    }

    /// A buffer of `len` elements for passing values from one op to later ones. It holds whatever
    /// earlier work left, so write it before you read it.
    ///
    /// Once you have dropped it, with its slices and any op that you have not enqueued, a later
    /// temporary of the same recording takes its memory, if it needs from a quarter to all of that
    /// and all its ops come before. Branches that run side by side therefore share nothing. One that
    /// you keep holds its values only until the next launch, or the next turn of its loop, begins.
    /// On a stream that is not recording, it is an ordinary buffer.
    ///
    /// ```
    /// # use cuda_graph::{CaptureMode, Context, Enqueue, EnqueueExt, Op};
    /// # let ctx = Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// let out = ctx.buffer_zeroed::<u32>(2048)?;
    /// let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    /// for (value, half) in [(1, out.slice(..1024)?), (2, out.slice(1024..)?)] {
    ///     let staged = capture.temporary::<u32>(1024)?;
    ///     capture.enqueue(Op::fill(&staged, value))?;
    ///     capture.enqueue(Op::copy(&staged, &half))?;
    /// }
    /// assert_eq!(capture.end()?.temporary_bytes(), 4096);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The size overflows, or there is no memory for it.
    #[doc(alias = "cuMemAllocAsync", alias = "cuGraphAddMemAllocNode")]
    fn temporary<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        super::temporary::take(self.context(), self.route(), len)
    }

    /// Runs `then` if the condition is not zero.
    #[doc(alias = "CU_GRAPH_COND_TYPE_IF")]
    fn if_then<R>(
        &mut self,
        condition: &impl Predicate,
        then: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<OpId> {
        conditional(self, |within| {
            branch(within.context(), Branching::If, condition, || {
                Ok(vec![within.record(then)?])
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
        conditional(self, |within| {
            branch(within.context(), Branching::If, condition, || {
                Ok(vec![within.record(then)?, within.record(otherwise)?])
            })
        })
    }

    /// Runs the case that the condition counts to, or none if it is `cases` or more. `case` is
    /// called with each number below `cases`, which is from 1 to 65,536.
    #[doc(alias = "CU_GRAPH_COND_TYPE_SWITCH")]
    fn switch<R>(
        &mut self,
        condition: &impl Predicate,
        cases: u32,
        mut case: impl FnMut(&mut Scope<'_>, u32) -> Result<R>,
    ) -> Result<OpId> {
        limits::check_cases(cases)?;
        conditional(self, |within| {
            let bodies = || {
                (0..cases)
                    .map(|number| within.record(|q| case(q, number)))
                    .collect()
            };
            branch(within.context(), Branching::Switch, condition, bodies)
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
        conditional(self, |within| {
            let context = within.context();
            let control = loop_control(context, condition, limit).cannot("enqueue a loop")?;
            let body = within.record(|q| {
                body(q)?;
                end_turn(q, condition, limit)
            });
            body.and_then(|body| loop_op(*control, body))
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
        work.enqueue(self.core(), self.route(), launch)
    }
}

impl<Q: Enqueue + ?Sized> EnqueueExt for Q {}

/// Where the bodies of a conditional are recorded.
struct Within<'a> {
    stream: &'a Arc<StreamCore>,
    route: &'a Route,
}

impl Within<'_> {
    fn context(&self) -> &Context {
        &self.stream.context
    }

    fn push(&self, build: impl FnOnce(&Self) -> Result<Op>) -> Result<OpId> {
        let recorder = self.route.enter().cannot("enqueue a branch or loop")?;
        recorder.push_conditional(|| build(self))
    }

    fn record<R>(&self, body: impl FnOnce(&mut Scope<'_>) -> Result<R>) -> Result<Program> {
        let (recorder, mut scope) = (
            &self.route.recorder,
            Scope::recording(self.stream, self.route),
        );
        recorder.open_body()?;
        let _current = Pushed::current(scope.stream);
        let discard = OnDrop(|| drop(recorder.close_body()));
        body(&mut scope)?;
        mem::forget(discard);
        recorder.close_body()
    }
}

/// Enqueues the op that `build` records the bodies of.
fn conditional<Q: Enqueue + ?Sized>(
    queue: &mut Q,
    build: impl FnOnce(&Within<'_>) -> Result<Op>,
) -> Result<OpId> {
    let stream = queue.core();
    match &queue.route() {
        Some(route) => Within { stream, route }.push(|it| build(it)),
        None => run_at_once(queue, build),
    }
}

/// Like [`conditional`], on a stream that is not recording.
fn run_at_once<Q: Enqueue + ?Sized>(
    queue: &mut Q,
    build: impl FnOnce(&Within<'_>) -> Result<Op>,
) -> Result<OpId> {
    let stream = queue.core();
    let priority = stream
        .timeline
        .priority()
        .cannot("enqueue a branch or loop")?;
    let recording = Recording::detached(&stream.context, priority, Some(stream))?;
    let route = &recording.route;
    Within { stream, route }.push(|it| build(it))?;
    let graph = Graph::from_recorded(queue.context(), recording.finish()?);
    // This level is ours, so it does not count against the limit on depth.
    let work = Work::Nested(Nested::new(None, vec![Program::clone(&graph.program)]));
    queue.enqueue(Op::new(OpKind::Child, work).label("control flow"))
}

// The functions that call a body's closure are on the stack once for each level of nesting. So they
// leave the making of ops to others, and hold a `Control` in a box.
fn branch(
    context: &Context,
    branching: Branching,
    condition: &impl Predicate,
    bodies: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Op> {
    let control = branch_control(context, branching, condition).cannot("enqueue a branch")?;
    bodies().map(|bodies| control_op(*control, bodies))
}

fn branch_control(
    context: &Context,
    branching: Branching,
    condition: &impl Predicate,
) -> Result<Box<Control>> {
    let (condition, value) = condition.parts()?;
    let head = value.map(|value| prepared(context, Builtin::set_condition(context, value)));
    Ok(Box::new(Control {
        branching,
        condition,
        head: head.transpose()?,
    }))
}

fn loop_control(
    context: &Context,
    predicate: &impl Predicate,
    limit: &LoopLimit,
) -> Result<Box<Control>> {
    Ok(Box::new(Control {
        branching: Branching::While,
        condition: predicate.parts()?.0,
        head: Some(prepared(context, turn(context, predicate, limit, true))?),
    }))
}

fn turn(
    context: &Context,
    predicate: &impl Predicate,
    limit: &LoopLimit,
    first: bool,
) -> Result<Op> {
    let ((condition, value), LoopLimit { state, max_turns }) = (predicate.parts()?, limit);
    Builtin::loop_turn(context, condition, value, state, *max_turns, first)
}

fn end_turn(body: &mut Scope<'_>, predicate: &impl Predicate, limit: &LoopLimit) -> Result<OpId> {
    body.enqueue(turn(body.context(), predicate, limit, false)?)
}

fn prepared(context: &Context, op: Result<Op>) -> Result<Op> {
    op.and_then(|mut op| op.prepare(context).map(|()| op))
}

fn loop_op(control: Control, body: Program) -> Result<Op> {
    let op = control_op(control, vec![body]);
    for inner in op.bodies().iter().flat_map(Program::ops) {
        op.check_limit_unshared(inner).cannot("enqueue a loop")?;
    }
    Ok(op)
}

fn control_op(control: Control, bodies: Vec<Program>) -> Op {
    let kind = match control.branching {
        Branching::If => OpKind::If,
        Branching::Switch => OpKind::Switch,
        Branching::While => OpKind::While,
    };
    Op::new(kind, Work::Nested(Nested::new(Some(control), bodies)))
}
