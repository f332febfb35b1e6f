//! What several modules of this suite need.

use std::fmt::Debug;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;
use std::{panic, ptr, thread};

use cuda_graph::sys::{CUcontext, cuCtxGetCurrent};
use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, Graph, GraphExec, Op, Pod, Result, Stream,
};
use cuda_graph_tests::fixture::capture;
use cuda_graph_tests::raw;

pub const MODES: [CaptureMode; 3] = [
    CaptureMode::Global,
    CaptureMode::ThreadLocal,
    CaptureMode::Relaxed,
];

/// Microseconds for a `slow_add` that the host is to outrun. The host driver runs work late anyway.
pub const LONG: u32 = 5_000;

/// A graph that runs `ops` in order.
pub fn chain(ctx: &Context, ops: impl IntoIterator<Item = Op>) -> Result<Graph> {
    let (mut graph, mut last) = (Graph::new(ctx), None);
    for op in ops {
        last = Some(graph.add(op, last.as_slice())?);
    }
    Ok(graph)
}

/// An exec that runs `ops` in order.
pub fn exec_of(ctx: &Context, ops: impl IntoIterator<Item = Op>) -> Result<GraphExec> {
    Ok(chain(ctx, ops)?.instantiate()?)
}

/// Tells, on any driver, whether a buffer's memory has been given up.
pub struct Watch(Weak<Buffer<u32>>);

impl Watch {
    /// A buffer of `values`, and its watch.
    pub fn new(ctx: &Context, values: &[u32]) -> Result<(Buffer<u32>, Self)> {
        let owner = Arc::new(ctx.buffer_from(values)?);
        let watch = Self(Arc::downgrade(&owner));
        // SAFETY: the owner is the allocation itself.
        let buffer = unsafe { Buffer::from_raw(ctx, owner.as_raw(), values.len(), owner) }?;
        Ok((buffer, watch))
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// Asserts that `body` ends before `gate` has to be dropped, which lets other work go on.
#[track_caller]
pub fn assert_no_stall(
    gate: impl Send + 'static,
    what: &str,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (ended, end) = mpsc::channel();
    let watchdog = thread::spawn(move || {
        let _gate = gate;
        end.recv_timeout(Duration::from_secs(10)).is_ok()
    });
    let outcome = body();
    let _ = ended.send(());
    assert!(watchdog.join().unwrap(), "{what} waited for other work");
    outcome
}

/// Runs `body` on a new thread, which has no current context or stream.
pub fn elsewhere<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}

/// Runs `body` up to its [`unwind`].
#[track_caller]
pub fn until_it_unwinds(body: impl FnOnce() -> Result<()>) {
    match panic::catch_unwind(panic::AssertUnwindSafe(body)) {
        Err(payload) => assert_eq!(payload.downcast_ref(), Some(&PLANNED)),
        Ok(outcome) => panic!("no panic, but {outcome:?}"),
    }
}

pub const PLANNED: &str = "a planned panic";

/// Panics, and prints nothing.
pub fn unwind() -> ! {
    panic::resume_unwind(Box::new(PLANNED))
}

/// The context that the driver has current on this thread.
pub fn current_context() -> CUcontext {
    let mut context = ptr::null_mut();
    // SAFETY: `context` is valid for a write.
    raw::check(unsafe { cuCtxGetCurrent(&mut context) });
    context
}

/// Runs `ops` eagerly, captured and as a graph built op by op. Each time `out` starts as it is now,
/// and must end as `expected`.
#[track_caller]
pub fn assert_gives<T: Pod + PartialEq + Debug>(
    stream: &mut Stream,
    ops: &[Op],
    out: &Buffer<T>,
    expected: &[T],
) -> Result<()> {
    let start = stream.read(out)?;
    let step = |q: &mut dyn Enqueue| {
        ops.iter()
            .try_for_each(|op| q.enqueue(op.clone()).map(drop))
    };
    step(stream)?;
    assert_eq!(stream.read(out)?, expected, "run eagerly");
    let captured = capture(stream, |q| step(q))?;
    for (way, graph) in [
        ("captured", captured),
        ("built", chain(stream.context(), ops.to_vec())?),
    ] {
        stream.enqueue(Op::upload(&start, out))?;
        graph.instantiate()?.launch(stream)?;
        assert_eq!(stream.read(out)?, expected, "{way}");
    }
    Ok(())
}
