//! Queries answer while the driver holds up another thread's launch.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{panic, thread};

use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, Foreign, GraphExec, Op, Result, StreamHandle, sys,
};
use cuda_graph_tests::fixture::{Gate, assert_refused, setup};
use cuda_graph_tests::{cases, raw};

use crate::common::{assert_no_stall, exec_of};

/// Has another thread launch `exec` behind a shut gate, and calls `ask` until well after the queue
/// is full. Gives the number of launches.
fn while_the_queue_fills(
    stream: &StreamHandle,
    gate: Gate,
    exec: &GraphExec,
    ask: impl Fn() -> Result<()>,
) -> Result<u32> {
    let (launches, stop) = (AtomicU32::new(0), AtomicBool::new(false));
    let launch = || exec.launch(stream).map(|()| launches.fetch_add(1, SeqCst));
    launch()?;
    thread::scope(|scope| {
        let launcher = scope.spawn(|| -> Result<()> {
            while !stop.load(SeqCst) {
                launch()?;
            }
            Ok(())
        });
        let keep_asking = || {
            let mut stalled_rounds = 0;
            while stalled_rounds < 100 {
                let before = launches.load(SeqCst);
                ask()?;
                thread::sleep(Duration::from_millis(2));
                stalled_rounds = match launches.load(SeqCst) == before {
                    true => stalled_rounds + 1,
                    false => 0,
                };
            }
            Ok(())
        };
        let asked = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            assert_no_stall(gate, "a query", keep_asking)
        }));
        stop.store(true, SeqCst);
        let launched = launcher.join().unwrap();
        launched.and(asked.unwrap_or_else(|it| panic::resume_unwind(it)))
    })?;
    Ok(launches.into_inner())
}

fn queries_answer_while_a_launch_waits_for_room() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, y, host) = (
        ctx.buffer_zeroed(1)?,
        ctx.buffer_zeroed(1)?,
        ctx.pinned_zeroed(1)?,
    );
    let [finished, queued] = [0; 2].map(|_| exec_of(&ctx, [basic.add(&y, 1)]));
    let (finished, queued, exec) = (finished?, queued?, exec_of(&ctx, [basic.add(&x, 1)])?);
    [&finished, &queued, &exec]
        .map(|it| it.upload(&stream))
        .into_iter()
        .collect::<Result<()>>()?;
    finished.launch(&stream)?;
    stream.synchronize()?;

    let gate = Gate::shut(&stream)?;
    stream.enqueue(Op::copy(&y, &host))?;
    queued.launch(&stream)?;
    let launches = while_the_queue_fills(&stream, gate, &exec, || {
        let ready = [finished.is_ready()?, queued.is_ready()?, exec.is_ready()?];
        assert_eq!(ready, [true, false, false]);
        assert_eq!((stream.is_idle()?, stream.priority()?), (false, 0));
        assert_refused(host.try_lock(), ErrorKind::Busy, &["queued work"]);
        Ok(())
    })?;
    assert_eq!(stream.read(&x)?, [launches]);
    assert!(queued.is_ready()? && exec.is_ready()? && stream.is_idle()?);
    assert_eq!(*host.try_lock()?, [1]);
    Ok(())
}

fn a_try_lock_that_fails_refuses_no_launch() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, host) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?);
    let exec = exec_of(&ctx, [basic.add(&x, 1), Op::copy(&x, &host)])?;
    exec.launch(&stream)?;
    stream.synchronize()?;
    let launches = while_the_queue_fills(&stream, Gate::shut(&stream)?, &exec, || {
        (0..100).for_each(|_| assert_refused(host.try_lock(), ErrorKind::Busy, &["queued work"]));
        Ok(())
    })?;
    assert_eq!(*host.lock()?, [1 + launches]);
    Ok(())
}

fn queries_answer_while_a_library_fills_the_queue() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let (exec, handle) = (exec_of(&ctx, [basic.add(&x, 1)])?, stream.handle());
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    let calls = AtomicU32::new(0);
    let fill = || {
        // SAFETY: the work writes the one element of `x`, which is kept.
        let output = unsafe {
            (&handle).foreign(Foreign::new("fills").keep(x.clone()), |raw| {
                for _ in 0..5000 {
                    raw::check(sys::cuMemsetD32Async(x.as_raw(), 7, 1, raw));
                    calls.fetch_add(1, SeqCst);
                }
                Ok(())
            })
        };
        output.map(drop)
    };
    thread::scope(|scope| {
        let library = scope.spawn(fill);
        let mut seen = 0;
        while seen == 0 || seen != calls.load(SeqCst) {
            seen = calls.load(SeqCst);
            thread::sleep(Duration::from_millis(50));
        }
        assert_no_stall(gate, "a query", || {
            assert!(!exec.is_ready()? && !stream.is_idle()?);
            Ok(())
        })?;
        library.join().unwrap()
    })?;
    assert_eq!(stream.read(&x)?, [7]);
    Ok(())
}

fn a_full_queue_holds_up_no_other_stream() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, other) = (ctx.buffer_zeroed(1)?, ctx.stream()?);
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    let launches = while_the_queue_fills(&stream, Gate::shut(&stream)?, &exec, || {
        assert_eq!(other.read(&ctx.buffer_from(&[7u32])?)?, [7]);
        Ok(())
    })?;
    assert_eq!(stream.read(&x)?, [launches]);
    Ok(())
}

fn a_launch_is_seen_to_finish_though_later_work_is_stuck() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let exec = exec_of(&ctx, [basic.add(&ctx.buffer_zeroed(1)?, 1)])?;
    exec.upload(&stream)?;
    let before = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    assert!(!exec.is_ready()?);
    let after = Gate::shut(&stream)?;
    drop(before);
    assert_no_stall(after, "`is_ready`", || {
        while !exec.is_ready()? {
            thread::yield_now();
        }
        Ok(())
    })
}

// A sanitizer may wait for each launch, which a shut gate would never let end.
cases![
    queries_answer_while_a_launch_waits_for_room: NotUnderSanitizer,
    a_try_lock_that_fails_refuses_no_launch: NotUnderSanitizer,
    queries_answer_while_a_library_fills_the_queue: NotUnderSanitizer,
    // A GPU may put two streams on one hardware queue.
    a_full_queue_holds_up_no_other_stream: HostDriver,
    a_launch_is_seen_to_finish_though_later_work_is_stuck: NotUnderSanitizer,
];
