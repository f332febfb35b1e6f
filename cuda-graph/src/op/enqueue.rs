//! The trait of everything that takes ops.

use std::rc::Rc;
use std::sync::Arc;

use super::command::Handles;
use super::{Link, Lowered, Op, OpId, Program, Recorder, Side, Work};
use crate::error::{Attempt, Result};
use crate::raw::{self, ExecFlags};
use crate::resource::{Context, StreamCore};
use crate::timeline::Claim;

/// Takes ops, as [`std::io::Write`] takes bytes.
///
/// A stream runs them. A capture, a branch, a body and a refresh record them. So a step is written
/// once, and runs in every way. [`EnqueueExt`](crate::EnqueueExt) adds forks, control flow and
/// other libraries' work. `&Stream` takes ops too, so a function can ask for `mut stream: &Stream`.
///
/// ```
/// use cuda_graph::{Buffer, CaptureMode, Context, Enqueue, Op, Result};
///
/// fn step(q: &mut impl Enqueue, data: &Buffer<u32>, value: u32) -> Result<()> {
///     q.enqueue(Op::fill(data, value))?;
///     Ok(())
/// }
///
/// let ctx = Context::new(0)?;
/// let (mut stream, data) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
/// step(&mut stream, &data, 1)?; // runs
///
/// let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
/// step(&mut capture, &data, 2)?; // is recorded
/// let mut exec = capture.end()?.instantiate()?;
///
/// exec.refresh(|q| step(q, &data, 3))?; // changes the exec
/// exec.launch(&stream)?;
/// assert_eq!(stream.read(&data)?, [3]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub trait Enqueue: Sealed {
    /// Checks `op`, and runs or records it after the ops before it.
    ///
    /// # Errors
    ///
    /// The error names the op and the cause. The op is then left out, and an open capture goes on.
    #[inline(always)]
    fn enqueue(&mut self, op: Op) -> Result<OpId> {
        // Moving an op that has just been written stalls the processor for as long as all this takes.
        match self.skip(&op) {
            Some(id) => Ok(id),
            None => send(self.target(), op),
        }
    }

    /// The context that ops run in.
    fn context(&self) -> &Context {
        &self.core().context
    }

    /// Whether ops are recorded, rather than run.
    fn is_recording(&self) -> bool {
        !matches!(self.target(), Target::Stream(_))
    }
}

pub trait Sealed {
    fn core(&self) -> &Arc<StreamCore>;

    fn target(&self) -> Target<'_>;

    /// See [`Recorder::skip`].
    #[inline(always)]
    fn skip(&self, _: &Op) -> Option<OpId> {
        None
    }
}

fn send(target: Target<'_>, op: Op) -> Result<OpId> {
    match target {
        Target::Stream(stream) => {
            if let Work::Wait(event) = &op.work
                && let Some(side) =
                    Side::join(stream, event).cannot(format_args!("enqueue {op}"))?
            {
                return side.recorder.push(op);
            }
            run(stream, op).map(|_| OpId::EAGER)
        }
        Target::Recorder(recorder) => recorder.push(op),
        Target::Current(recorder) => recorder.skip(&op).map_or_else(|| recorder.push(op), Ok),
        Target::Side(side) => side.recorder.push(op),
    }
}

/// Where ops go.
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub enum Target<'a> {
    Stream(&'a Arc<StreamCore>),
    Recorder(&'a Rc<Recorder>),
    /// A recorder that was found through the thread's state.
    Current(Rc<Recorder>),
    Side(Side),
}

impl<'a> Target<'a> {
    /// The recording of this thread that `stream` has joined or is diverted to, or else the stream
    /// itself.
    #[inline]
    pub(crate) fn of(stream: &'a Arc<StreamCore>) -> Self {
        if let Some(recorder) = super::divert::recorder_for(stream) {
            return Self::Current(recorder);
        }
        let side = stream.timeline.is_recording().then(|| Side::of(stream));
        side.flatten().map_or(Self::Stream(stream), Self::Side)
    }

    pub(crate) fn recorder(&self) -> Option<&Rc<Recorder>> {
        match self {
            Self::Stream(_) => None,
            Self::Recorder(recorder) => Some(recorder),
            Self::Current(recorder) => Some(recorder),
            Self::Side(side) => Some(&side.recorder),
        }
    }
}

impl<Q: Enqueue + ?Sized> Enqueue for &mut Q {}

impl<Q: Enqueue + ?Sized> Sealed for &mut Q {
    fn core(&self) -> &Arc<StreamCore> {
        (**self).core()
    }

    fn target(&self) -> Target<'_> {
        (**self).target()
    }

    #[inline(always)]
    fn skip(&self, op: &Op) -> Option<OpId> {
        (**self).skip(op)
    }
}

/// Runs `op` on a stream, and returns the number of its submission.
#[inline(always)]
pub(crate) fn run(stream: &StreamCore, mut op: Op) -> Result<u64> {
    let number = submit(stream, &mut op).cannot(format_args!("enqueue {op}"))?;
    match op.work {
        Work::Kernel(call) if op.extras.is_none() => call.hand_to(&stream.timeline, number),
        _ => stream.timeline.hold(number, op),
    }
    stream.after_submission(number);
    Ok(number)
}

#[inline(always)]
fn submit(stream: &StreamCore, op: &mut Op) -> Result<u64> {
    raw::refuse_in_callback()?;
    op.prepare(&stream.context)?;
    let mut claims = Vec::new();
    op.claims(&mut claims);
    if op.nested().is_some() {
        return submit_as_graph(stream, op, &claims);
    }
    stream.timeline.submit(&claims, |raw| {
        // SAFETY: the op has been checked, and `run` holds it until it has finished.
        op.with_command(&Link::PLAIN, Handles::default(), |command| unsafe {
            command.submit(raw)
        })
    })
}

/// Control flow exists only in graphs, so it gets one of its own.
#[inline(never)]
fn submit_as_graph(stream: &StreamCore, op: &Op, claims: &[Arc<dyn Claim>]) -> Result<u64> {
    let mut program = Program::new(stream.context.raw());
    program.push(0, op.clone(), &[], &[]);
    let mut exec = Lowered::new(&program, None)?.instantiate(&program, ExecFlags::default())?;
    // SAFETY: the op has been checked, and `run` holds it until it has finished.
    stream
        .timeline
        .submit(claims, |raw| unsafe { exec.launch(raw) })
}
