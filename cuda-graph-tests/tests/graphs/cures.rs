//! Each test makes a mistake, reads the cure in the error, and follows it to the right value.

use cuda_graph::ErrorKind::{
    Busy, Capturing, InvalidGraph, InvalidInput, Unsupported, UpdateRefused,
};
use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, Condition, Enqueue, EnqueueExt, Graph, Op, OptimizeOptions, Result, StreamHandle,
    TuneOptions,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

fn run(graph: Graph, stream: &StreamHandle, data: &Buffer<u32>) -> Result<Vec<u32>> {
    graph.instantiate()?.launch(stream)?;
    stream.read(data)
}

fn events_in_a_body_become_a_fork() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (flag, out) = (ctx.buffer_from(&[1])?, ctx.buffer_zeroed::<u32>(2)?);
    for event in [ctx.event()?, ctx.internal_event()?] {
        for op in [Op::record(&event), Op::wait(&event)] {
            assert_refused(
                stream.if_then(&flag, |q| q.enqueue(op)),
                InvalidInput,
                &["use `fork`"],
            );
        }
    }
    stream.if_then(&flag, |q| {
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(Op::fill(&out.slice(..1)?, 1)))?;
            fork.branch(|q| q.enqueue(Op::fill(&out.slice(1..)?, 2)))
        })
    })?;
    assert_eq!(stream.read(&out)?, [1, 2]);
    Ok(())
}

fn a_callback_a_launch_and_a_read_leave_the_body() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, handle) = (ctx.buffer_from(&[1])?, stream.handle());
    let graph = capture(&mut stream, |q| q.enqueue(basic.add(&x, 1)))?;
    let exec = graph.try_clone()?.instantiate()?;
    let (sender, calls) = std::sync::mpsc::channel();
    let callback = Op::host(move || sender.send(()).unwrap());
    stream.if_then(&x, |q| {
        assert_refused(
            q.enqueue(callback.clone()),
            InvalidInput,
            &["before the branch or loop, or after"],
        );
        assert_refused(exec.launch(&handle), Capturing, &["`Op::child`"]);
        assert_refused(handle.read(&x), Capturing, &["read after the branch"]);
        q.enqueue(Op::child(&graph))
    })?;
    stream.enqueue(callback)?;
    assert_eq!((stream.read(&x)?, calls.try_iter().count()), (vec![2], 1));
    Ok(())
}

fn a_long_condition_and_a_long_source_are_sliced() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (pair, out) = (ctx.buffer_from(&[5, 0])?, ctx.buffer_zeroed::<u32>(1)?);
    assert_refused(
        stream.if_then(&pair, |_| Ok(())),
        InvalidInput,
        &["slice it"],
    );
    assert_refused(
        stream.enqueue(Op::copy(&pair, &out)),
        InvalidInput,
        &["slice the longer one"],
    );
    let first = pair.slice(..1)?;
    stream.if_then(&first, |q| q.enqueue(Op::copy(&first, &out)))?;
    assert_eq!(stream.read(&out)?, [5]);
    Ok(())
}

fn each_loop_gets_its_own_limit_and_each_branch_its_own_condition() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (go, x) = (ctx.buffer_from(&[1])?, ctx.buffer_zeroed(1)?);
    let (outer, inner) = (ctx.loop_limit(2)?, ctx.loop_limit(3)?);
    let graph = capture(&mut stream, |q| {
        let mut nest = |inner| {
            q.while_loop(&go, &outer, |q| {
                q.while_loop(&go, inner, |q| q.enqueue(basic.add(&x, 1)))
            })
        };
        assert_refused(nest(&outer), InvalidInput, &["give each its own"]);
        nest(&inner)?;
        let mut double = |condition| q.if_then(&condition, |q| q.enqueue(basic.mul(&x, 2)));
        let first = Condition::new(1);
        double(first)?;
        assert_refused(double(first), InvalidInput, &["give each its own"]);
        double(Condition::new(1))
    })?;
    assert_eq!(run(graph, &stream, &x)?, [24]);
    Ok(())
}

fn what_set_cannot_change_a_refresh_can() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
    let (first, second) = (
        graph.add(Op::fill(&x, 1), &[])?,
        graph.add(Op::empty(), &[])?,
    );
    let mut exec = graph.instantiate()?;
    assert_refused(
        exec.set(first, basic.add(&x, 4)),
        UpdateRefused,
        &["use `refresh`"],
    );
    assert_refused(
        exec.set(second, Op::empty().after(first)),
        UpdateRefused,
        &["use `refresh`"],
    );
    exec.refresh(|q| {
        let first = q.enqueue(basic.add(&x, 4))?;
        q.enqueue(Op::empty().after(first))
    })?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [4]);
    Ok(())
}

fn pinned_memory_is_copied_on_the_host_and_unlocked_for_the_device() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (from, to, x) = (
        ctx.pinned_from(&[3u32])?,
        ctx.pinned_zeroed(1)?,
        ctx.buffer_zeroed(1)?,
    );
    assert_refused(
        stream.enqueue(Op::copy(&from, &to)),
        InvalidInput,
        &["lock them and copy on the host"],
    );
    let mut guard = to.lock()?;
    guard.copy_from_slice(&from.lock()?);
    assert_refused(
        stream.enqueue(Op::copy(&to, &x)),
        Busy,
        &["drop its `PinnedGuard`"],
    );
    drop(guard);
    stream.enqueue(Op::copy(&to, &x))?;
    assert_eq!(stream.read(&x)?, [3]);
    Ok(())
}

fn a_capturing_stream_is_read_after_its_end_or_by_way_of_another() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, handle) = (ctx.buffer_from(&[1])?, stream.handle());
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    let graph = capture(&mut stream, |_| {
        assert_refused(
            handle.read(&x),
            Capturing,
            &["end the capture first, or use another stream"],
        );
        assert_eq!(ctx.stream()?.read(&x)?, [1]);
        let cached = cache.run(&handle, &(), 1, |q, _| q.enqueue(basic.add(&x, 1)));
        assert_refused(cached, Capturing, &["`GraphCache::run_or_add`"]);
        // SAFETY: no other thread has the stream.
        unsafe { cache.run_or_add(&handle, &(), 1, |q, _| q.enqueue(basic.add(&x, 1))) }.map(drop)
    })?;
    assert_eq!(run(graph, &stream, &x)?, [2]);
    Ok(())
}

fn an_internal_event_leaves_its_dependencies_to_an_empty_op() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, event) = (ctx.buffer_zeroed(1)?, ctx.internal_event()?);
    let graph = capture(&mut stream, |q| {
        let first = q.enqueue(basic.add(&x, 2))?;
        assert_refused(
            q.enqueue(Op::record(&event).after(first)),
            InvalidInput,
            &["`Op::empty`"],
        );
        q.enqueue(Op::empty().after(first))?;
        q.enqueue(Op::record(&event))
    })?;
    assert_eq!(run(graph, &stream, &x)?, [2]);
    Ok(())
}

fn a_graph_with_a_callback_is_optimized_or_tuned_with_leave() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(basic.add(&x, 1))?;
        q.enqueue(Op::host(|| ()))
    })?;
    let words = ["`TuneOptions::repeat_side_effects`", "use `optimize`"];
    assert_refused(graph.try_clone()?.tune(&stream), Unsupported, &words);
    assert_eq!(run(graph.try_clone()?.optimize()?, &stream, &x)?, [1]);
    let leave = TuneOptions::new()
        .repeat_side_effects(true)
        .time_limit(Default::default());
    assert_eq!(run(graph.tune_with(&stream, leave)?, &stream, &x)?, [2]);
    Ok(())
}

fn a_cached_race_gets_slices_or_trust_and_a_large_batch_a_bucket() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let pair = ctx.buffer_zeroed::<u32>(2)?;
    let halves = [pair.slice(..1)?, pair.slice(1..)?];
    let attempt = |options: CacheOptions, batch, declares_all: bool, value| {
        let mut cache = GraphCache::new(&ctx, options.warm_ups(0).fallback(false))?;
        cache.run(&stream, &(), batch, |q, _| {
            q.fork(|fork| {
                halves.iter().try_for_each(|half| {
                    let fill =
                        Op::fill(half, value).writes(if declares_all { &pair } else { half });
                    fork.branch(|q| q.enqueue(fill).map(drop))
                })
            })
        })?;
        stream.read(&pair)
    };
    let plain = CacheOptions::new;
    assert_refused(
        attempt(plain(), 1, true, 1),
        InvalidGraph,
        &["its own slice", "`trust_forks`"],
    );
    assert_eq!(attempt(plain(), 1, false, 2)?, [2, 2]);
    let trusting = plain().optimize(OptimizeOptions::new().trust_forks(true));
    assert_eq!(attempt(trusting, 1, true, 3)?, [3, 3]);
    assert_refused(
        attempt(plain().buckets([1]), 2, false, 4),
        InvalidInput,
        &["add a bucket"],
    );
    assert_eq!(attempt(plain().buckets([1, 2]), 2, false, 5)?, [5, 5]);
    Ok(())
}

fn a_cache_gives_the_reports_and_the_graph_that_it_is_set_up_for() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let tuning = TuneOptions::new().time_limit(Default::default());
    for (is_set_up, options) in [
        (false, CacheOptions::new()),
        (true, CacheOptions::new().tune(tuning)),
    ] {
        let mut cache = GraphCache::new(&ctx, options.warm_ups(0))?;
        assert_refused(
            cache.launch(&stream, &(), 1),
            InvalidInput,
            &["call `prepare`"],
        );
        cache.prepare(&stream, &(), 1, |q, _| q.enqueue(basic.add(&x, 1)))?;
        cache.launch(&stream, &(), 1)?;
        match is_set_up {
            false => assert_refused(
                cache.tune_report(&(), 1),
                InvalidInput,
                &["`CacheOptions::tune`"],
            ),
            true => assert!(!cache.tune_report(&(), 1)?.to_string().is_empty()),
        }
    }
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

cases![
    events_in_a_body_become_a_fork,
    a_callback_a_launch_and_a_read_leave_the_body,
    a_long_condition_and_a_long_source_are_sliced,
    each_loop_gets_its_own_limit_and_each_branch_its_own_condition,
    what_set_cannot_change_a_refresh_can,
    pinned_memory_is_copied_on_the_host_and_unlocked_for_the_device,
    a_capturing_stream_is_read_after_its_end_or_by_way_of_another,
    an_internal_event_leaves_its_dependencies_to_an_empty_op,
    a_graph_with_a_callback_is_optimized_or_tuned_with_leave,
    a_cached_race_gets_slices_or_trust_and_a_large_batch_a_bucket,
    a_cache_gives_the_reports_and_the_graph_that_it_is_set_up_for,
];
