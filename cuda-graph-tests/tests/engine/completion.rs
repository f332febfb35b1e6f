//! `await`, on an executor made of a channel.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;
use std::{fs, mem, panic, thread};

use cuda_graph::engine::Completion;
use cuda_graph::{CaptureMode, Enqueue, ErrorKind, Launch, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, setup};

struct Bell(Sender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

fn bell() -> (Waker, Receiver<()>) {
    let (sender, rung) = mpsc::channel();
    (Arc::new(Bell(sender)).into(), rung)
}

/// Polls only when woken, so that a lost wake-up hangs.
fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, (waker, rung)) = (pin!(future), bell());
    loop {
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => rung.recv().unwrap(),
        }
    }
}

#[track_caller]
fn assert_pending(future: &mut Completion, waker: &Waker) {
    let polled = Pin::new(future).poll(&mut task::Context::from_waker(waker));
    assert!(polled.is_pending(), "{polled:?}");
}

fn each_await_sees_the_work_before_it() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (device, host) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?);
    block_on(async {
        for step in 1..=20 {
            stream.enqueue(basic.slow_add(&device, 1, 300))?;
            stream.enqueue(Op::copy(&device, &host))?;
            stream.completion()?.await?;
            assert_eq!(host.try_lock()?[0], step);
        }
        ctx.event()?.completion().await
    })
}

fn only_the_latest_waker_is_woken_and_only_when_the_work_is_done() -> Result<()> {
    let (_ctx, stream, _) = setup()?;
    let gate = Gate::shut(&stream)?;
    let mut future = stream.completion()?;
    let ((old, old_rung), (new, new_rung)) = (bell(), bell());
    assert_pending(&mut future, &old);
    assert_pending(&mut future, &new);
    assert!(new_rung.recv_timeout(Duration::from_millis(20)).is_err());
    drop(gate);
    new_rung.recv().unwrap();
    assert!(old_rung.try_recv().is_err());
    block_on(future)
}

fn later_work_does_not_delay_a_future() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    stream.enqueue(basic.slow_add(&ctx.buffer_zeroed(1)?, 1, 1000))?;
    let future = stream.completion()?;
    let _gate = Gate::shut(&stream)?;
    block_on(future)?;
    assert!(!stream.is_idle()?);
    Ok(())
}

fn abandon_a_pending_future(abandon: fn(Completion)) -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (input, output) = (ctx.buffer_from(&[7u32; 4])?, ctx.pinned_zeroed(4)?);
    let gate = Gate::shut(&stream)?;
    stream.enqueue(Op::copy(&input, &output))?;
    let mut future = stream.completion()?;
    assert_pending(&mut future, Waker::noop());
    abandon(future);
    drop(input);
    assert_refused(output.try_lock(), ErrorKind::Busy, &[]);
    drop(gate);
    block_on(stream.completion()?)?;
    assert_eq!(*output.try_lock()?, [7; 4]);
    Ok(())
}

fn dropping_a_future_leaves_the_work_and_its_memory_alone() -> Result<()> {
    abandon_a_pending_future(drop)
}

fn forgetting_a_future_leaves_the_work_and_its_memory_alone() -> Result<()> {
    abandon_a_pending_future(mem::forget)
}

fn a_waker_that_panics_strands_no_other_future() -> Result<()> {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            panic::resume_unwind(Box::new(()));
        }
    }
    let (_ctx, stream, _) = setup()?;
    let gate = Gate::shut(&stream)?;
    let (mut first, mut second) = (stream.completion()?, stream.completion()?);
    let (waker, rung) = bell();
    assert_pending(&mut first, &Arc::new(Panics).into());
    assert_pending(&mut second, &waker);
    drop(gate);
    rung.recv().unwrap();
    block_on(first).and(block_on(second))
}

fn a_pending_future_does_not_break_a_global_capture() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (mut other, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    other.enqueue(basic.add(&x, 1))?;
    other.synchronize()?;
    let gate = Gate::shut(&stream)?;
    let (mut future, (waker, rung)) = (stream.completion()?, bell());
    assert_pending(&mut future, &waker);
    let handle = other.handle();
    let mut capture = other.begin_capture(CaptureMode::Global)?;
    assert_refused(handle.completion(), ErrorKind::Capturing, &["await"]);
    drop(gate);
    rung.recv().unwrap();
    capture.enqueue(basic.add(&x, 1))?;
    capture.end()?.instantiate()?.launch(&other)?;
    assert_eq!(other.read(&x)?, [2]);
    Ok(())
}

fn a_callbacks_panic_is_the_futures_error() -> Result<()> {
    let (_ctx, mut stream, _) = setup()?;
    stream.enqueue(Op::host(|| panic::resume_unwind(Box::new("no luck"))))?;
    let awaited = block_on(stream.completion()?);
    assert_refused(awaited, ErrorKind::CallbackPanicked, &["no luck"]);
    block_on(stream.completion()?)
}

fn a_kernels_fault_is_the_futures_error() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let trap = basic.module.kernel::<()>("trap_now")?;
    stream.enqueue(basic.slow_add(&ctx.buffer_zeroed(1)?, 1, 20_000))?;
    // SAFETY: the kernel touches no memory.
    stream.enqueue(unsafe { trap.call(Launch::new(1, 1), ()) })?;
    let awaited = stream.completion().and_then(block_on);
    assert_refused(awaited, ErrorKind::ContextLost, &[]);
    Ok(())
}

fn there_is_a_thread_only_while_futures_wait() -> Result<()> {
    let watching = || {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
        names.any(|name| name.starts_with("cuda-graph-awai"))
    };
    let wait_for = |wanted| {
        while watching() != wanted {
            thread::sleep(Duration::from_millis(1));
        }
    };
    let (_ctx, stream, _) = setup()?;
    wait_for(false);
    for _ in 0..2 {
        let gate = Gate::shut(&stream)?;
        let mut future = stream.completion()?;
        assert!(!watching());
        assert_pending(&mut future, Waker::noop());
        wait_for(true);
        drop(gate);
        block_on(future)?;
        wait_for(false);
    }
    Ok(())
}

cases![
    each_await_sees_the_work_before_it,
    only_the_latest_waker_is_woken_and_only_when_the_work_is_done,
    later_work_does_not_delay_a_future,
    dropping_a_future_leaves_the_work_and_its_memory_alone,
    forgetting_a_future_leaves_the_work_and_its_memory_alone: NotUnderSanitizer,
    a_waker_that_panics_strands_no_other_future,
    a_pending_future_does_not_break_a_global_capture,
    a_callbacks_panic_is_the_futures_error,
    a_kernels_fault_is_the_futures_error: Isolated + NotUnderSanitizer,
    there_is_a_thread_only_while_futures_wait: HostDriver,
];
