//! Streams that join a recording by waiting for one of its events.

use std::thread;

use cuda_graph::{
    CaptureMode, Enqueue, EnqueueExt, ErrorKind, FindingKind, Graph, Op, Result, Update, sys,
};
use cuda_graph_tests::fixture::{assert_refused, capture, setup};
use cuda_graph_tests::{cases, raw};

use crate::rig::{assert_updated, launched, put, words};
use crate::ways::all_ways;

fn a_fork_by_events_gives_one_result_in_every_way() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (side, forked, joined) = (ctx.stream()?, ctx.event()?, ctx.event()?);
    let [a, b, out] = words(&ctx);
    let step = |q: &mut dyn Enqueue, by: u32| {
        let mut side = &side;
        q.enqueue(Op::fill(&a, 1))?;
        q.enqueue(Op::fill(&b, 2))?;
        q.enqueue(Op::record(&forked))?;
        side.enqueue(Op::wait(&forked))?;
        side.enqueue(k.slow_add(&b, by, 2000))?;
        side.enqueue(Op::record(&joined))?;
        q.enqueue(k.add(&a, 10))?;
        q.enqueue(Op::wait(&joined))?;
        q.enqueue(k.sum(&out, &a, &b)).map(drop)
    };
    for way in all_ways(&stream, &|q| step(q, 100))? {
        put(&stream, &out, 0)?;
        way.run()?;
        assert_eq!(stream.read(&out)?, [113], "{way}");
    }
    let graph = capture(&mut stream, |q| step(q, 100))?;
    assert!(graph.validate().is_valid());
    let mut exec = graph.instantiate()?;
    assert_eq!(exec.refresh(|q| step(q, 100))?, Update::Unchanged);
    assert_updated(exec.refresh(|q| step(q, 200))?, 1);
    assert_eq!(launched(&exec, &stream, &out)?, [213]);
    Ok(())
}

fn a_joined_stream_is_a_branch_that_can_race() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (mut side, forked, [x]) = (ctx.stream()?, ctx.event()?, words(&ctx));
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&forked))?;
        side.enqueue(Op::wait(&forked))?;
        side.enqueue(k.add(&x, 1).label("aside"))?;
        q.enqueue(k.add(&x, 2).label("ahead"))
    })?;
    let validation = graph.validate();
    let kinds = Vec::from_iter(validation.errors().iter().map(|error| error.kind()));
    assert_eq!(kinds, [FindingKind::Race], "{validation}");
    Ok(())
}

fn a_stream_that_never_joins_back_still_ends_with_the_graph() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (mut side, forked, [x]) = (ctx.stream()?, ctx.event()?, words(&ctx));
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::record(&forked))?;
        side.enqueue(Op::wait(&forked))?;
        side.enqueue(k.slow_add(&x, 5, 2000))
    })?;
    assert_eq!(side.read(&x)?, [0]);
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [5]);
    Ok(())
}

fn a_joined_stream_is_capturing_until_the_capture_is_aborted() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (mut side, forked, [x]) = (ctx.stream()?, ctx.event()?, words(&ctx));
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    capture.enqueue(Op::record(&forked))?;
    side.enqueue(Op::wait(&forked))?;
    side.enqueue(k.add(&x, 100))?;
    assert_refused(side.synchronize(), ErrorKind::Capturing, &[]);
    let stranger = || (&side).enqueue(k.add(&x, 10));
    let outcome = thread::scope(|scope| scope.spawn(stranger).join().unwrap());
    assert_refused(outcome, ErrorKind::Capturing, &[]);
    drop(capture);
    side.enqueue(k.add(&x, 1))?;
    assert_eq!(side.read(&x)?, [1]);
    Ok(())
}

fn raw_work_that_would_be_missed_is_refused_and_does_not_run() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (mut side, forked, [x, y]) = (ctx.stream()?, ctx.event()?, words(&ctx));
    let flag = ctx.buffer_from(&[1u32])?;
    // SAFETY: `x` outlives every stream here.
    let raw_fill = |stream| raw::check(unsafe { sys::cuMemsetD32Async(x.as_raw(), 7, 1, stream) });
    let step = |q: &mut dyn Enqueue| {
        raw_fill(cuda_graph::current_stream()?.as_raw());
        q.enqueue(k.add(&y, 1)).map(drop)
    };
    let mut exec = capture(&mut stream, |q| q.enqueue(k.add(&y, 1)))?.instantiate()?;
    let side_handle = side.as_raw();
    for outcome in [
        Graph::new(&ctx).record(&[], |q| step(q)),
        exec.refresh(|q| step(q)).map(drop),
        capture(&mut stream, |q| q.if_then(&flag, |q| step(q))).map(drop),
        capture(&mut stream, |q| {
            q.enqueue(Op::record(&forked))?;
            side.enqueue(Op::wait(&forked))?;
            raw_fill(side_handle);
            Ok(())
        })
        .map(drop),
    ] {
        assert_refused(outcome, ErrorKind::CaptureBroken, &["raw", "foreign"]);
    }
    assert_eq!(launched(&exec, &stream, &y)?, [1]);
    assert_eq!(side.read(&x)?, [0]);
    Ok(())
}

cases![
    a_fork_by_events_gives_one_result_in_every_way,
    a_joined_stream_is_a_branch_that_can_race,
    a_stream_that_never_joins_back_still_ends_with_the_graph,
    a_joined_stream_is_capturing_until_the_capture_is_aborted,
    raw_work_that_would_be_missed_is_refused_and_does_not_run,
];
