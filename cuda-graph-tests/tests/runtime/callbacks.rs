//! Host callbacks that drop, call and panic.

use std::sync::{Arc, Mutex, mpsc};

use cuda_graph::{CaptureMode, Context, Enqueue, ErrorKind, LazyExec, Op, Result, current_stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, setup, without_leaks};

use crate::common::{PLANNED, Watch, chain, exec_of, unwind};

/// A callback that drops `value` the first time that it runs.
fn dropping(value: impl Send + 'static) -> Op {
    let value = Mutex::new(Some(value));
    Op::host(move || drop(value.lock().unwrap().take()))
}

fn a_callback_runs_at_every_launch_and_goes_with_its_exec() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, log) = (ctx.stream()?, Arc::new(Mutex::new(String::new())));
    let write = |letter| {
        let log = Arc::clone(&log);
        Op::host(move || log.lock().unwrap().push(letter))
    };
    let exec = exec_of(&ctx, [write('a'), write('b')])?;
    (0..3).try_for_each(|_| exec.launch(&stream))?;
    drop(exec);
    stream.synchronize()?;
    assert_eq!(
        Arc::into_inner(log).unwrap().into_inner().unwrap(),
        "ababab"
    );
    Ok(())
}

fn a_callback_may_drop_the_last_handle_of_anything() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let ((x, watch), y) = (Watch::new(&ctx, &[1])?, ctx.buffer_zeroed(1)?);
        let exec = exec_of(&ctx, [basic.sum(&y, &y, &x)])?;
        exec.launch(&stream)?;
        let memory = (
            x,
            ctx.buffer_zeroed::<u8>(9)?,
            ctx.buffer_unpooled::<u8>(9)?,
            ctx.pinned_zeroed::<u8>(9)?,
        );
        stream.enqueue(dropping((memory, exec, basic, ctx.event()?, ctx.stream()?)))?;
        assert_eq!(stream.read(&y)?, [1]);
        assert!(!watch.is_alive());
        Ok(())
    })
}

fn a_callback_may_drop_the_last_handle_of_its_own_stream_and_context() -> Result<()> {
    without_leaks(|| {
        let ctx = Context::new(0)?;
        let (mut stream, host, done) = (ctx.stream()?, ctx.pinned_zeroed(1)?, ctx.event()?);
        let (give, take) = mpsc::channel();
        let take = Mutex::new(take);
        let copy = Op::copy(&ctx.buffer_from(&[6u32])?, &host);
        let ops = [
            Op::host(move || drop(take.lock().unwrap().recv())),
            copy,
            Op::record(&done),
        ];
        ops.into_iter()
            .try_for_each(|op| stream.enqueue(op).map(drop))?;
        give.send((ctx, stream)).unwrap();
        done.synchronize()?;
        assert_eq!(*host.lock()?, [6]);
        // What was put off happens in a later call.
        Context::new(0)?.stream()?.synchronize()
    })
}

fn calls_from_a_callback_are_refused() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (x, host, event) = (
            ctx.buffer_zeroed(1)?,
            ctx.pinned_zeroed::<u32>(1)?,
            ctx.event()?,
        );
        let exec = exec_of(&ctx, [basic.add(&x, 10)])?;
        let lazy = Arc::new(LazyExec::new(chain(&ctx, [basic.add(&x, 1)])?));
        let (report, outcomes) = mpsc::channel();
        let (own, inner_lazy, y) = (stream.handle(), Arc::clone(&lazy), x.clone());
        stream.enqueue(Op::host(move || {
            let outcomes = [
                own.synchronize(),
                own.is_idle().map(drop),
                own.read(&y).map(drop),
                (&own).enqueue(Op::fill(&y, 100)).map(drop),
                own.begin_capture(CaptureMode::Relaxed).map(drop),
                exec.launch(&own),
                exec.is_ready().map(drop),
                exec.try_clone().map(drop),
                inner_lazy.launch(&own),
                host.lock().map(drop),
                event.synchronize(),
                ctx.buffer_zeroed::<u8>(1).map(drop),
                ctx.load_module(kernels::GLOBALS).map(drop),
                ctx.stream().map(drop),
                ctx.trim_memory(),
                basic.module.kernel::<()>("no_args").map(drop),
                Context::new(0).map(drop),
                current_stream().map(drop),
            ];
            report.send(outcomes).unwrap();
        }))?;
        stream.synchronize()?;
        for outcome in outcomes.recv().unwrap() {
            assert_refused(outcome, ErrorKind::InCallback, &["another thread"]);
        }
        lazy.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [1]);
        Ok(())
    })
}

fn the_next_wait_reports_a_callbacks_panic_once() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, host, event) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?, ctx.event()?);
    let panics = Op::host(|| unwind()).label("logger");
    let ops = [
        panics,
        basic.add(&x, 1),
        Op::copy(&x, &host),
        Op::record(&event),
    ];
    let (exec, handle) = (exec_of(&ctx, ops.clone())?, stream.handle());
    let waits: [&dyn Fn() -> Result<()>; 4] = [
        &|| handle.synchronize(),
        &|| handle.read(&x).map(drop),
        &|| host.lock().map(drop),
        &|| event.synchronize(),
    ];
    for wait in waits {
        for as_graph in [false, true] {
            match as_graph {
                true => exec.launch(&stream)?,
                false => ops
                    .iter()
                    .try_for_each(|op| stream.enqueue(op.clone()).map(drop))?,
            }
            assert_refused(
                wait(),
                ErrorKind::CallbackPanicked,
                &["\"logger\"", PLANNED, "context"],
            );
            stream.synchronize()?;
        }
    }
    assert_eq!(stream.read(&x)?, [8]);
    Ok(())
}

cases![
    a_callback_runs_at_every_launch_and_goes_with_its_exec,
    a_callback_may_drop_the_last_handle_of_anything,
    a_callback_may_drop_the_last_handle_of_its_own_stream_and_context,
    calls_from_a_callback_are_refused,
    the_next_wait_reports_a_callbacks_panic_once,
];
