//! Which runs are eager, captured or replayed.

use std::thread;

use cuda_graph::engine::Phase::{Capture, WarmUp};
use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    CaptureMode, Context, Enqueue, ErrorKind, Op, OptimizeOptions, Result, current_stream,
};
use cuda_graph_tests::fixture::{Gate, assert_refused, capture, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver};

use crate::rig::{Rig, no_warm_up};

fn a_step_warms_up_is_captured_and_is_then_not_called() -> Result<()> {
    without_leaks(|| {
        let mut rig = Rig::new(CacheOptions::new().warm_ups(2))?;
        let expected = [&[WarmUp][..], &[WarmUp], &[Capture], &[], &[]];
        for (runs, phases) in (1..).zip(expected) {
            assert_eq!(rig.run(7, 1)?, phases);
            assert_eq!(rig.total()?, 7 * runs);
        }
        let stats = rig.cache.stats();
        assert_eq!((stats.warm_ups(), stats.captures()), (2, 1));
        assert_eq!((stats.hits(), stats.graphs()), (2, 1));
        assert_eq!((stats.evictions(), stats.fallbacks()), (0, 0));
        Ok(())
    })
}

fn batches_share_the_graph_of_their_bucket_and_keys_do_not() -> Result<()> {
    let mut rig = Rig::new(no_warm_up().buckets([8, 1, 4, 4]))?;
    let buckets = [0, 1, 2, 4, 5, 8, 9].map(|batch| rig.cache.bucket(batch));
    assert_eq!(buckets, [1, 1, 4, 4, 8, 8, 9]);
    assert_eq!(rig.run(1, 3)?, [Capture]);
    assert_eq!(rig.run(1, 2)?, []);
    assert_eq!(rig.run(1, 5)?, [Capture]);
    assert_eq!(rig.run(100, 4)?, [Capture]);
    assert_eq!(rig.run(1, 4)?, []);
    assert_eq!(rig.total()?, 4 + 4 + 8 + 400 + 4);
    Ok(())
}

fn each_graph_keeps_the_output_of_its_step() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, no_warm_up())?;
    for (key, expected) in [("a", 1), ("bcd", 3), ("a", 1), ("bcd", 3), ("a", 1)] {
        let counter = cache.run(&stream, &key.to_owned(), 1, |_, _| {
            let counter = ctx.buffer_zeroed(1)?;
            current_stream()?.enqueue(basic.add(&counter, key.len() as u32))?;
            Ok(counter)
        })?;
        assert_eq!(stream.read(counter)?, [expected]);
    }
    assert_eq!(cache.stats().hits(), 3);
    Ok(())
}

fn precapture_runs_only_the_warm_ups_and_makes_first_runs_hits() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().buckets([1, 2, 4]))?;
    let mut calls = Vec::new();
    for _ in 0..2 {
        let cache = &mut rig.cache;
        cache.precapture(&rig.stream, &1, [1, 3, 4], |q, step| {
            calls.push((step.phase(), step.bucket()));
            let add = rig.basic.add(&rig.total, step.bucket() as u32);
            q.enqueue(add).map(drop)
        })?;
    }
    assert_eq!(
        calls,
        [(WarmUp, 4), (WarmUp, 1), (Capture, 4), (Capture, 1)]
    );
    assert_eq!(rig.total()?, 5);
    assert_eq!((rig.run(1, 3)?, rig.run(1, 1)?), (vec![], vec![]));
    assert_eq!(rig.total()?, 10);
    assert!(!rig.cache.contains(&1, 2));
    Ok(())
}

fn invalidate_forgets_every_bucket_of_one_key() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new())?;
    for (key, batch) in [(1, 1), (1, 2), (10, 1)].repeat(2) {
        rig.run(key, batch)?;
    }
    assert_eq!((rig.cache.invalidate(&1), rig.cache.invalidate(&5)), (2, 0));
    assert_eq!(rig.run(1, 2)?, [WarmUp]);
    assert_eq!(rig.run(10, 1)?, []);
    assert_eq!(rig.total()?, 26 + 2 + 10);
    Ok(())
}

fn launches_that_are_queued_survive_a_clear() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new())?;
    rig.run(3, 1)?;
    rig.run(3, 1)?;
    rig.stream.synchronize()?;
    let gate = Gate::shut(&rig.stream)?;
    rig.run(3, 1)?;
    rig.cache.clear();
    drop(gate);
    let stats = rig.cache.stats();
    assert_eq!((stats.graphs(), stats.bytes(), stats.hits()), (0, 0, 1));
    assert_eq!(rig.run(3, 1)?, [WarmUp]);
    assert_eq!(rig.total()?, 12);
    Ok(())
}

fn optimized_graphs_give_the_eager_result() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().optimize(OptimizeOptions::new()))?;
    let (basic, total) = (rig.basic.clone(), rig.total.clone());
    for expected in [3, 12, 39, 120] {
        rig.run_and(1, 1, |q| q.enqueue(basic.mul(&total, 3)).map(drop))?;
        assert_eq!(rig.total()?, expected);
    }
    assert_eq!(rig.cache.stats().hits(), 2);
    Ok(())
}

fn a_cache_moves_to_another_thread() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    rig.run(2, 1)?;
    let there = thread::spawn(move || Result::<_>::Ok((rig.run(2, 1)?, rig.total()?)));
    assert_eq!(there.join().unwrap()?, (vec![], 4));
    Ok(())
}

fn a_hit_asks_no_more_of_the_driver_than_a_launch() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    let add = rig.basic.add(&rig.total, 1);
    let exec = capture(&mut rig.stream, |q| q.enqueue(add))?.instantiate()?;
    exec.launch(&rig.stream)?;
    rig.run(1, 1)?;
    let start = host_driver::call_count(None);
    exec.launch(&rig.stream)?;
    let launch = host_driver::call_count(None) - start;
    rig.run(1, 1)?;
    assert_eq!(host_driver::call_count(None) - start, 2 * launch);
    assert_eq!(rig.total()?, 4);
    Ok(())
}

fn a_capturing_stream_is_refused_and_its_capture_survives() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    rig.run(1, 1)?;
    let handle = rig.stream.handle();
    let mut capture = handle.begin_capture(CaptureMode::ThreadLocal)?;
    for key in [1, 2] {
        assert_refused(rig.run(key, 1), ErrorKind::Capturing, &["capturing"]);
    }
    capture.enqueue(Op::fill(&rig.total, 50))?;
    capture.end()?.instantiate()?.launch(&handle)?;
    rig.run(1, 1)?;
    assert_eq!(rig.total()?, 51);
    Ok(())
}

fn a_stream_of_another_device_is_refused() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    rig.stream = Context::new(1)?.stream()?;
    assert_refused(rig.run(1, 1), ErrorKind::InvalidInput, &["another context"]);
    Ok(())
}

fn options_that_leave_no_room_are_refused() -> Result<()> {
    let (ctx, new) = (Context::new(0)?, CacheOptions::new);
    for (options, cause) in [
        (new().buckets([]), "at least one bucket"),
        (new().buckets([2, 0]), "size 0"),
        (new().max_graphs(0), "max_graphs"),
        (new().scratch_bytes(9).max_bytes(8), "`scratch_bytes` is 9"),
    ] {
        let made = GraphCache::<()>::new(&ctx, options);
        assert_refused(made, ErrorKind::InvalidInput, &[cause]);
    }
    Ok(())
}

fn a_run_after_clear_still_follows_the_earlier_stream() -> Result<()> {
    let (ctx, first, basic) = setup()?;
    let (second, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    cache.run(&first, &(), 1, |q, _| {
        q.enqueue(basic.slow_add(&x, 1, 2000))
    })?;
    cache.clear();
    cache.run(&second, &(), 1, |q, _| q.enqueue(basic.mul(&x, 10)))?;
    assert_eq!(second.read(&x)?, [10]);
    Ok(())
}

fn a_string_key_is_found_by_its_text_among_few_keys_or_many() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, mut cache) = (
        ctx.buffer_zeroed(1)?,
        GraphCache::<String, _>::new(&ctx, no_warm_up())?,
    );
    for by in 1..=12 {
        for _ in 0..2 {
            cache.run(&stream, by.to_string().as_str(), 1, |q, _| {
                q.enqueue(basic.add(&x, by))
            })?;
        }
    }
    assert_eq!((stream.read(&x)?[0], cache.stats().hits()), (156, 12));
    assert_eq!((cache.invalidate("7"), cache.contains("7", 1)), (1, false));
    Ok(())
}

fn what_could_never_be_cached_is_refused_at_once() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let no_lanes = CacheOptions::new().optimize(OptimizeOptions::new().lanes(0));
    for (options, word) in [
        (no_lanes, "0 lanes"),
        (CacheOptions::new().max_bytes(0), "no room"),
    ] {
        assert_refused(
            GraphCache::<u32>::new(&ctx, options),
            ErrorKind::InvalidInput,
            &[word],
        );
    }
    let mut cache = GraphCache::<u32>::new(&ctx, CacheOptions::new().max_graphs(2))?;
    let refused = cache.precapture(&stream, &0, [1, 2, 4], |_, _| Ok(()));
    assert_refused(
        refused,
        ErrorKind::InvalidInput,
        &["3 buckets", "max_graphs"],
    );
    Ok(())
}

cases![
    a_step_warms_up_is_captured_and_is_then_not_called,
    batches_share_the_graph_of_their_bucket_and_keys_do_not,
    each_graph_keeps_the_output_of_its_step,
    precapture_runs_only_the_warm_ups_and_makes_first_runs_hits,
    invalidate_forgets_every_bucket_of_one_key,
    launches_that_are_queued_survive_a_clear,
    optimized_graphs_give_the_eager_result,
    a_cache_moves_to_another_thread,
    a_hit_asks_no_more_of_the_driver_than_a_launch: HostDriver,
    a_capturing_stream_is_refused_and_its_capture_survives,
    a_stream_of_another_device_is_refused: TwoDevices,
    options_that_leave_no_room_are_refused,
    a_run_after_clear_still_follows_the_earlier_stream,
    a_string_key_is_found_by_its_text_among_few_keys_or_many,
    what_could_never_be_cached_is_refused_at_once,
];
