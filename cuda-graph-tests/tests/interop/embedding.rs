//! Our graph inside a capture that other code has open.

use std::thread;
use std::time::{Duration, Instant};

use cuda_graph::engine::{CacheOptions, GraphCache, Phase};
use cuda_graph::{Buffer, Context, Enqueue, EnqueueExt, ErrorKind, Graph, Op, Result, Stream, sys};
use cuda_graph_tests::fixture::{assert_refused, capture};
use cuda_graph_tests::raw;

use crate::library::{Witness, allocate, rig, status, undeclared, writing};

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

/// Runs `check`, and then waits until other code's graphs have let go of the context.
fn then_released(check: impl FnOnce() -> Result<()>) -> Result<()> {
    let (handle, witness) = Witness::new();
    {
        let ctx = Context::new(0)?;
        ctx.slot(|| Ok(handle))?;
        check()?;
    }
    await_release(&witness)
}

fn their_graph_runs_our_loops_and_branches() -> Result<()> {
    then_released(|| {
        let (it, mut stream) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let (go, limit) = (it.ctx.buffer_zeroed(1)?, it.ctx.loop_limit(100)?);
        let doubling = capture(&mut stream, |q| {
            q.enqueue(it.basic.less_than(&go, &it.x, 100))?;
            q.if_else(
                &go,
                |q| {
                    q.while_loop(&go, &limit, |q| {
                        q.enqueue(it.basic.mul(&it.x, 2))?;
                        q.enqueue(it.basic.less_than(&go, &it.x, 100))
                    })
                },
                |q| q.enqueue(it.basic.add(&it.x, 1000)),
            )
        })?
        .optimize()?;
        // SAFETY: the rig outlives the launches.
        let their_add = |by| unsafe { it.library.launch(theirs.handle(), (it.x.as_raw(), 1), by) };
        let graph = theirs.capture(|| {
            their_add(2).unwrap();
            add(&doubling, &view).unwrap();
            their_add(5).unwrap();
            add(&doubling, &view).unwrap();
        });
        drop((doubling, go, limit));
        let exec = graph.instantiate();
        for expected in [1197, 3204] {
            // SAFETY: as above.
            unsafe { exec.launch(&theirs) };
            assert_eq!(view.read(&it.x)?, [expected]);
        }
        Ok(())
    })
}

fn a_library_runs_or_adds_its_ops_and_its_cached_step_whatever_its_caller_does() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let options = CacheOptions::new().optimize(Default::default());
        let (mut cache, mut phases) = (GraphCache::new(&it.ctx, options)?, Vec::new());
        // x = 2x + 11
        // SAFETY: no other thread has the stream.
        let mut library = || unsafe {
            view.run_or_add(|_| Ok(()))?;
            view.run_or_add(|_| view.handle().enqueue(it.basic.mul(&it.x, 2)))?;
            let step = cache.run_or_add(&view, &(), 1, |q, step| {
                phases.push(step.phase());
                let scratch = step.scratch(1)?;
                q.enqueue(Op::fill(&scratch, 11))?;
                q.enqueue(it.basic.sum(&it.x, &it.x, &scratch)).map(drop)
            });
            step.map(drop)
        };
        library()?;
        let their_exec = theirs.capture(|| library().unwrap()).instantiate();
        let handle = view.handle();
        let capture = handle.begin_capture(cuda_graph::CaptureMode::ThreadLocal)?;
        library()?;
        let our_exec = capture.end()?.instantiate()?;
        assert_eq!(view.read(&it.x)?, [13]);
        // SAFETY: the graph keeps what it uses.
        unsafe { their_exec.launch(&theirs) };
        our_exec.launch(&view)?;
        assert_eq!(view.read(&it.x)?, [85]);
        assert_eq!(phases, [Phase::WarmUp, Phase::Capture, Phase::Capture]);
        Ok(())
    })
}

fn a_cached_step_in_their_graph_keeps_scratch_that_it_knows_by_address() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let mut cache = GraphCache::new(&it.ctx, CacheOptions::new())?;
        let graph = theirs.capture(|| {
            // SAFETY: no other thread has the stream, and the work touches x and one word of scratch.
            let added = unsafe {
                cache.run_or_add(&view, &(), 1, |q, step| {
                    let at = step.scratch::<u32>(1)?.as_raw();
                    q.foreign(undeclared(), |raw| {
                        status(sys::cuMemsetD32Async(at, 9, 1, raw))?;
                        status(sys::cuMemcpyDtoDAsync_v2(it.x.as_raw(), at, 4, raw))
                    })
                })
            };
            added.unwrap();
        });
        drop(cache);
        let likely_at_the_same_address = it.ctx.buffer_from(&[7u32])?;
        // SAFETY: the graph keeps its scratch, and the rig outlives the launch.
        unsafe { graph.instantiate().launch(&theirs) };
        assert_eq!(view.read(&it.x)?, [9]);
        assert_eq!(view.read(&likely_at_the_same_address)?, [7]);
        Ok(())
    })
}

fn a_step_that_would_replay_wrongly_adds_nothing_to_their_capture() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        // SAFETY: no other thread has the stream, and the rig outlives the launch.
        let graph = theirs.capture(|| unsafe {
            let racing = view.run_or_add(|q| {
                q.fork(|fork| {
                    fork.branch(|q| q.enqueue(it.basic.add(&it.x, 100)))?;
                    fork.branch(|q| q.enqueue(it.basic.mul(&it.x, 100)))
                })
            });
            assert_refused(racing, ErrorKind::InvalidGraph, &["\"x\""]);
            let mixed = view.run_or_add(|q| {
                q.enqueue(it.basic.mul(&it.x, 100))?;
                let raw = it.library.launch(theirs.handle(), (it.x.as_raw(), 1), 2);
                raw.map_err(cuda_graph::Error::other)
            });
            assert_refused(mixed, ErrorKind::InvalidInput, &["through `foreign`"]);
            let cured = view.run_or_add(|q| it.library.add(q, writing(&it.x), &it.x, 10));
            cured.unwrap();
        });
        // SAFETY: as above.
        unsafe { graph.instantiate().launch(&theirs) };
        assert_eq!(view.read(&it.x)?, [13]);
        Ok(())
    })
}

fn an_output_that_is_made_in_their_graph_starts_each_launch_anew() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, mut view) = their_stream(&it.ctx)?;
        let mut made = None;
        let graph = theirs.capture(|| {
            // SAFETY: no other thread has the stream.
            let added = unsafe {
                view.run_or_add(|q| {
                    let pair = it.ctx.buffer_from(&[0, 4])?;
                    q.enqueue(Op::copy(&it.x, &pair.slice(..1)?)).map(|_| pair)
                })
            };
            made = Some(added.unwrap());
        });
        let pair = made.unwrap();
        view.enqueue(Op::fill(&pair, 9))?;
        // SAFETY: the graph keeps what it uses.
        unsafe { graph.instantiate().launch(&theirs) };
        assert_eq!(view.read(&pair)?, [1, 4]);
        Ok(())
    })
}

fn a_buffer_that_may_be_state_is_refused_until_it_is_filled_or_made_before() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let before = it.ctx.buffer_zeroed(1)?;
        // SAFETY: no other thread has the stream.
        let count = |given: Option<&Buffer<u32>>, fills, way| unsafe {
            view.run_or_add(|q| {
                let count = given.map_or_else(|| it.ctx.buffer_zeroed(1), |it| Ok(it.clone()))?;
                if fills {
                    q.enqueue(Op::fill(&count, 100))?;
                }
                match way {
                    0 => q.enqueue(it.basic.add(&count, 1)),
                    1 => it.library.add(q, writing(&count), &count, 1),
                    _ => it.library.add(q, undeclared(), &count, 1),
                }?;
                q.enqueue(it.basic.sum(&it.x, &it.x, &count))
            })
        };
        let graph = theirs.capture(|| {
            for way in 0..3 {
                let cures = ["make it beforehand", "`Op::fill`"];
                assert_refused(count(None, false, way), ErrorKind::InvalidGraph, &cures);
            }
            count(None, true, 2).unwrap();
            count(Some(&before), false, 0).unwrap();
        });
        let exec = graph.instantiate();
        // SAFETY: the graph keeps what it uses.
        (0..2).for_each(|_| unsafe { exec.launch(&theirs) });
        assert_eq!(view.read(&it.x)?, [1 + 102 + 103]);
        Ok(())
    })
}

fn a_copy_from_pinned_memory_goes_through_a_buffer_outside_their_capture() -> Result<()> {
    then_released(|| {
        let (it, _) = rig()?;
        let (theirs, mut view) = their_stream(&it.ctx)?;
        let (pinned, staged) = (it.ctx.pinned_from(&[5])?, it.ctx.buffer_zeroed(1)?);
        // SAFETY: no other thread has the stream.
        let graph = theirs.capture(|| unsafe {
            let direct = view.run_or_add(|q| q.enqueue(Op::copy(&pinned, &it.x)));
            assert_refused(direct, ErrorKind::Unsupported, &["through a device buffer"]);
            view.run_or_add(|q| q.enqueue(Op::copy(&staged, &it.x)))
                .unwrap();
        });
        view.enqueue(Op::copy(&pinned, &staged))?;
        // SAFETY: the graph keeps what it uses.
        unsafe { graph.instantiate().launch(&theirs) };
        assert_eq!(view.read(&it.x)?, [5]);
        Ok(())
    })
}

fn a_child_graph_from_before_keeps_the_state_that_it_made() -> Result<()> {
    then_released(|| {
        let (it, mut stream) = rig()?;
        let (theirs, view) = their_stream(&it.ctx)?;
        let counting = capture(&mut stream, |q| {
            let count = it.ctx.buffer_zeroed(1)?;
            q.enqueue(it.basic.add(&count, 1))?;
            q.enqueue(Op::copy(&count, &it.x))
        })?;
        let graph = theirs.capture(|| {
            // SAFETY: no other thread has the stream.
            unsafe { view.run_or_add(|q| q.enqueue(Op::child(&counting))) }.unwrap();
        });
        let exec = graph.instantiate();
        // SAFETY: the graph keeps what it uses.
        (0..3).for_each(|_| unsafe { exec.launch(&theirs) });
        assert_eq!(view.read(&it.x)?, [3]);
        Ok(())
    })
}

cuda_graph_tests::cases![
    a_child_graph_from_before_keeps_the_state_that_it_made,
    a_step_that_would_replay_wrongly_adds_nothing_to_their_capture,
    an_output_that_is_made_in_their_graph_starts_each_launch_anew,
    a_copy_from_pinned_memory_goes_through_a_buffer_outside_their_capture,
    their_graph_runs_our_loops_and_branches,
    a_library_runs_or_adds_its_ops_and_its_cached_step_whatever_its_caller_does,
    a_cached_step_in_their_graph_keeps_scratch_that_it_knows_by_address,
    a_buffer_that_may_be_state_is_refused_until_it_is_filled_or_made_before,
    their_graph_runs_ours_in_order_and_keeps_all_that_it_uses,
    their_graph_keeps_the_slots_of_our_context,
    what_would_break_their_capture_is_refused,
    a_library_built_on_us_sees_that_foreign_work_is_captured,
];
