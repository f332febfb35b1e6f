//! The trait of everything that takes ops.

use std::sync::Arc;

use super::{Route, stack};
use crate::error::Result;
use crate::lower;
use crate::op::{Op, OpId, Work};
use crate::resource::{Context, StreamCore};
use crate::util::Attempt;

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
            None => send(self.core(), self.route(), op),
        }
    }

    /// The context that ops run in.
    fn context(&self) -> &Context {
        &self.core().context
    }

    /// Whether ops are recorded, rather than run.
    fn is_recording(&self) -> bool {
        self.route().is_some()
    }
}

pub trait Sealed {
    fn core(&self) -> &Arc<StreamCore>;

    /// The recording that ops go to, or `None` if they go to the stream.
    fn route(&self) -> Option<Route>;

    /// See [`Route::skip`].
    #[inline(always)]
    fn skip(&self, _: &Op) -> Option<OpId> {
        None
    }
}

fn send(stream: &Arc<StreamCore>, mut route: Option<Route>, op: Op) -> Result<OpId> {
    if let (None, Work::Wait(event)) = (&route, &op.work)
        && let Some(recorder) = stack::find(|recorder| recorder.has_recorded(event))
    {
        route = Some(
            recorder
                .join(stream, event)
                .cannot(format_args!("enqueue {op}"))?,
        );
    }
    let Some(route) = route else {
        return lower::run(stream, op).map(|_| OpId::EAGER);
    };
    match route.skip(&op) {
        Some(id) => Ok(id),
        None => route.enter().cannot(format_args!("enqueue {op}"))?.push(op),
    }
}

impl<Q: Enqueue + ?Sized> Enqueue for &mut Q {}

impl<Q: Enqueue + ?Sized> Sealed for &mut Q {
    fn core(&self) -> &Arc<StreamCore> {
        (**self).core()
    }

    fn route(&self) -> Option<Route> {
        (**self).route()
    }

    #[inline(always)]
    fn skip(&self, op: &Op) -> Option<OpId> {
        (**self).skip(op)
    }
}
