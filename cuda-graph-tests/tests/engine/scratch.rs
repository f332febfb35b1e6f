//! The arena that all graphs of a cache share.

use cuda_graph::engine::{CacheOptions, GraphCache, Step};
use cuda_graph::{Buffer, Enqueue, ErrorKind, Op, Result, StreamHandle};
use cuda_graph_tests::fixture::{Basic, assert_refused, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::rig::{Rig, no_warm_up};

/// Not a multiple of the arena's alignment.
const ROW: usize = 1001;

/// Takes three buffers of a row for each of the bucket, and leaves the bucket plus 100 in the last.
fn three_buffers(q: &mut StreamHandle, step: &mut Step<'_>, basic: &Basic) -> Result<Buffer<u32>> {
    let len = step.bucket() * ROW;
    let (a, b, sum) = (step.scratch(len)?, step.scratch(len)?, step.scratch(len)?);
    q.enqueue(Op::fill(&a, step.bucket() as u32))?;
    q.enqueue(Op::fill(&b, 100))?;
    q.enqueue(basic.sum(&sum, &a, &b))?;
    Ok(sum)
}

fn eight_buckets_use_the_scratch_of_the_largest() -> Result<()> {
    let rising = [1, 2, 4, 8, 12, 16, 24, 32];
    let falling = [32, 24, 16, 12, 8, 4, 2, 1];
    let largest = 3 * 32 * ROW * size_of::<u32>();
    let allowed = largest + largest / 10;
    for (order, warm_ups) in [(rising, 1), (rising, 0), (falling, 1)] {
        let (ctx, stream, basic) = setup()?;
        let before = host_driver::is_present().then(host_driver::live_bytes);
        let options = CacheOptions::new().buckets(order).warm_ups(warm_ups);
        let mut cache = GraphCache::new(&ctx, options)?;
        let mut extents = Vec::new();
        for batch in order.repeat(3) {
            let sum = cache.run(&stream, &(), batch, |q, it| three_buffers(q, it, &basic))?;
            assert_eq!(stream.read(sum)?, vec![batch as u32 + 100; batch * ROW]);
            extents.push(sum.as_raw()..sum.as_raw() + 4 * sum.len() as u64);
        }
        let stats = cache.stats();
        assert_eq!((stats.graphs(), stats.fallbacks()), (8, 0));
        assert!((largest..=allowed).contains(&stats.scratch_bytes()));
        let last_round = || extents.iter().skip(16);
        let start = last_round().map(|extent| extent.start).min().unwrap();
        assert!(last_round().all(|extent| extent.end - start <= allowed as u64));
        if let Some(before) = before {
            assert!(host_driver::live_bytes() - before <= allowed as u64);
        }
    }
    Ok(())
}

fn precapturing_or_sizing_the_arena_captures_each_bucket_once() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let step = |q: &mut StreamHandle, it: &mut Step<'_>| three_buffers(q, it, &basic);
    let mut precaptured = GraphCache::new(&ctx, CacheOptions::new())?;
    precaptured.precapture(&stream, &(), 1..=4, step)?;
    let sized = GraphCache::new(&ctx, no_warm_up().scratch_bytes(1 << 20))?;
    for mut cache in [precaptured, sized] {
        for batch in 1..=4 {
            let sum = cache.run(&stream, &(), batch, step)?;
            assert_eq!(stream.read(sum)?[ROW - 1], batch as u32 + 100);
        }
        let stats = cache.stats();
        assert_eq!((stats.captures(), stats.evictions()), (4, 0));
    }
    Ok(())
}

fn graphs_on_two_streams_use_the_scratch_in_turn() -> Result<()> {
    let (ctx, first, basic) = setup()?;
    let second = ctx.stream()?;
    let mut cache = GraphCache::new(&ctx, no_warm_up().scratch_bytes(4))?;
    // The two steps do not commute, and a slow add that overlaps a doubling undoes it.
    for (round, expected) in [(1, 2), (5, 126)] {
        let mut shared = None;
        for _ in 0..round {
            for (doubles, stream) in [(false, &first), (true, &second)] {
                let output = cache.run(stream, &doubles, 1, |q, step| {
                    let x = step.scratch(1)?;
                    q.enqueue(match doubles {
                        false => basic.slow_add(&x, 1, 2000),
                        true => basic.mul(&x, 2),
                    })?;
                    Ok(x)
                })?;
                shared = Some(output.clone());
            }
        }
        assert_eq!(second.read(&shared.unwrap())?, [expected]);
    }
    Ok(())
}

fn a_queued_launch_keeps_the_arena_that_is_replaced() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    for batch in [1, 1, 2, 1, 3] {
        rig.cache.run(&rig.stream, &0, batch, |q, step| {
            q.enqueue(rig.basic.slow_add(&rig.total, 0, 1000))?;
            let sum = three_buffers(q, step, &rig.basic)?;
            q.enqueue(rig.basic.sum(&rig.total, &rig.total, &sum))?;
            Ok(())
        })?;
    }
    assert_eq!(rig.total()?, 508);
    assert_eq!(rig.cache.stats().evictions(), 3);
    Ok(())
}

fn scratch_is_aligned_and_may_be_empty() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().scratch_bytes(1024))?;
    rig.cache.run(&rig.stream, &0, 1, |_, step| {
        let (byte, none) = (step.scratch::<u8>(1)?, step.scratch::<u32>(0)?);
        let wide = step.scratch::<f64>(2)?;
        assert_eq!((none.len(), wide.as_raw() - byte.as_raw()), (0, 256));
        let huge = step.scratch::<u64>(usize::MAX);
        assert_refused(huge, ErrorKind::InvalidInput, &["scratch", "overflows"]);
        Ok(())
    })?;
    Ok(())
}

fn scratch_above_the_cap_is_not_kept() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().max_bytes(32 << 10))?;
    for _ in 0..3 {
        let sum = cache.run(&stream, &(), 8, |q, it| three_buffers(q, it, &basic))?;
        assert_eq!(stream.read(sum)?, [108; 8 * ROW]);
    }
    let stats = cache.stats();
    assert_eq!((stats.fallbacks(), stats.scratch_bytes()), (2, 0));
    Ok(())
}

fn an_arena_that_leaves_no_room_for_a_graph_shrinks() -> Result<()> {
    const CAP: usize = 1 << 20;
    let (ctx, stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().max_bytes(CAP))?;
    cache.run(&stream, &"huge", 1, |q, step| {
        q.enqueue(Op::fill(&step.scratch::<u8>(CAP)?, 1))
    })?;
    let x = ctx.buffer_zeroed(1)?;
    for _ in 0..4 {
        cache.run(&stream, &"small", 1, |q, _| q.enqueue(basic.add(&x, 1)))?;
    }
    let stats = cache.stats();
    assert_eq!(
        (stats.hits(), stats.fallbacks(), stats.scratch_bytes()),
        (2, 0, 0)
    );
    assert_eq!(stream.read(&x)?, [4]);

    let mut calls = 0;
    cache.precapture(&stream, &"wavering", [1], |q, step| {
        calls += 1;
        step.scratch::<u8>([CAP, 1][calls % 2])?;
        q.enqueue(basic.add(&x, 1))
    })?;
    assert!(
        calls <= 5 && !cache.contains(&"wavering", 1),
        "{calls} calls"
    );
    Ok(())
}

cases![
    eight_buckets_use_the_scratch_of_the_largest,
    precapturing_or_sizing_the_arena_captures_each_bucket_once,
    graphs_on_two_streams_use_the_scratch_in_turn,
    a_queued_launch_keeps_the_arena_that_is_replaced,
    scratch_is_aligned_and_may_be_empty,
    scratch_above_the_cap_is_not_kept,
    an_arena_that_leaves_no_room_for_a_graph_shrinks,
];
