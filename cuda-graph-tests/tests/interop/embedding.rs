//! Our graph inside a capture that other code has open.

use std::thread;
use std::time::{Duration, Instant};

use cuda_graph::{Context, Enqueue, EnqueueExt, ErrorKind, Graph, Op, Result, Stream};
use cuda_graph_tests::fixture::{assert_refused, capture};
use cuda_graph_tests::raw;

use crate::library::{Witness, allocate, rig, undeclared, writing};

/// Other code's stream, and our view of it. Drop the view first.
fn their_stream(ctx: &Context) -> Result<(raw::Stream, Stream)> {
    let theirs = raw::Context::new(0).stream();
    // SAFETY: the tests drop the view first, and begin no capture during one of our calls.
    let view = unsafe { Stream::from_raw(ctx, theirs.handle(), ()) }?;
    Ok((theirs, view))
}

fn add(graph: &Graph, stream: &Stream) -> Result<()> {
    // SAFETY: no other thread has the stream.
    unsafe { graph.add_to_capture(stream) }
}

/// The driver lets go of a graph's values some time after the graph, on a thread of its own.
fn await_release(witness: &Witness) -> Result<()> {
    let start = Instant::now();
    while witness.is_alive() {
        assert!(
            start.elapsed() < Duration::from_secs(10),
            "it was never released"
        );
        thread::sleep(Duration::from_millis(5));
        Context::new(0)?.trim_memory()?;
    }
    Ok(())
}

fn their_graph_runs_ours_in_order_and_keeps_all_that_it_uses() -> Result<()> {
    let ((it, mut stream), (kept, witness)) = (rig()?, Witness::new());
    let (theirs, view) = their_stream(&it.ctx)?;
    let hundred = it.ctx.buffer_from(&[100])?;
    let ours = capture(&mut stream, |q| {
        q.enqueue(it.basic.mul(&it.x, 3))?;
        q.enqueue(it.basic.sum(&it.x, &it.x, &hundred))?;
        it.library.add(q, writing(&it.x).keep(kept), &it.x, 1000)
    })?
    .optimize()?;
    // SAFETY: the rig outlives the launches.
    let their_add = |by| unsafe { it.library.launch(theirs.handle(), (it.x.as_raw(), 1), by) };
    let exec = theirs
        .capture(|| {
            their_add(1).unwrap();
            add(&ours, &view).unwrap();
            their_add(2).unwrap();
        })
        .instantiate();
    drop((ours, hundred));
    let _likely_at_the_same_address = it.ctx.buffer_from(&[7u32])?;
    for expected in [1108, 4429] {
        // SAFETY: as above.
        unsafe { exec.launch(&theirs) };
        assert_eq!(view.read(&it.x)?, [expected]);
    }
    assert!(witness.is_alive());
    drop(exec);
    await_release(&witness)
}

fn their_graph_keeps_the_slots_of_our_context() -> Result<()> {
    let (handle, witness) = Witness::new();
    let their_graph = {
        let (it, mut stream) = rig()?;
        it.ctx.slot(|| Ok(handle))?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let ours = capture(&mut stream, |q| it.library.add(q, undeclared(), &it.x, 1))?;
        theirs.capture(|| add(&ours, &view).unwrap())
    };
    assert!(witness.is_alive());
    drop(their_graph);
    await_release(&witness)
}

fn what_would_break_their_capture_is_refused() -> Result<()> {
    let (it, mut stream) = rig()?;
    let (theirs, mut view) = their_stream(&it.ctx)?;
    let pinned = it.ctx.pinned_zeroed::<u32>(1)?;
    let plain = capture(&mut stream, |q| q.enqueue(it.basic.add(&it.x, 1)))?;
    let branching = capture(&mut stream, |q| {
        q.if_then(&it.x, |q| q.enqueue(Op::fill(&it.x, 0)))
    })?;
    let downloading = capture(&mut stream, |q| q.enqueue(Op::copy(&it.x, &pinned)))?;
    let allocating = capture(&mut stream, |q| allocate(q, undeclared()))?;
    let exec = plain.try_clone()?.instantiate()?;
    assert_refused(
        add(&plain, &view),
        ErrorKind::InvalidInput,
        &["no other code"],
    );

    let graph = theirs.capture(|| {
        let (capturing, unsupported) = (ErrorKind::Capturing, ErrorKind::Unsupported);
        assert_refused(exec.launch(&view), capturing, &["add_to_capture"]);
        assert_refused(
            view.enqueue(Op::fill(&it.x, 0)),
            capturing,
            &["add_to_capture"],
        );
        assert_refused(view.synchronize(), capturing, &[]);
        assert_refused(add(&branching, &view), unsupported, &["child graph"]);
        assert_refused(add(&downloading, &view), unsupported, &["pinned"]);
        assert_refused(add(&allocating, &view), unsupported, &["allocates"]);
        (0..2).for_each(|_| add(&plain, &view).unwrap());
    });
    // SAFETY: the graph keeps what it uses.
    unsafe { graph.instantiate().launch(&theirs) };
    assert_eq!(view.read(&it.x)?, [3]);

    // Later tests expect to have the context to themselves.
    let (handle, witness) = Witness::new();
    it.ctx.slot(|| Ok(handle))?;
    drop((
        graph,
        exec,
        plain,
        branching,
        downloading,
        allocating,
        pinned,
        view,
        stream,
        it,
    ));
    await_release(&witness)
}

fn a_library_built_on_us_sees_that_foreign_work_is_captured() -> Result<()> {
    let (ctx, mut stream, basic) = cuda_graph_tests::fixture::setup()?;
    let (x, (handle, witness)) = (ctx.buffer_zeroed::<u32>(1)?, Witness::new());
    ctx.slot(|| Ok(handle))?;
    let inner = capture(&mut stream, |q| q.enqueue(basic.add(&x, 5)))?;
    let exec = inner.try_clone()?.instantiate()?;
    // SAFETY: the view ends with the closure, and the child touches only x.
    let outer = capture(&mut stream, |q| unsafe {
        q.foreign(writing(&x), |raw| {
            let mut view = Stream::from_raw(&ctx, raw, ())?;
            assert_refused(
                view.enqueue(basic.add(&x, 1)),
                ErrorKind::Capturing,
                &["add_to_capture"],
            );
            assert_refused(exec.launch(&view), ErrorKind::Capturing, &[]);
            assert_refused(view.synchronize(), ErrorKind::Capturing, &[]);
            Ok(inner.add_to_capture(&view)?)
        })
    })?;
    outer.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [5]);
    drop((inner, exec, x, basic, stream, ctx));
    await_release(&witness)
}

cuda_graph_tests::cases![
    their_graph_runs_ours_in_order_and_keeps_all_that_it_uses,
    their_graph_keeps_the_slots_of_our_context,
    what_would_break_their_capture_is_refused,
    a_library_built_on_us_sees_that_foreign_work_is_captured,
];
