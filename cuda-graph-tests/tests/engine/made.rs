//! A step that makes buffers gives what it gives eagerly.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Buffer, Enqueue, EnqueueExt, Foreign, Op, Result, StreamHandle, sys};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, raw};

use crate::rig::no_warm_up;

/// Runs `step` four times in caches of each kind, and compares its first element with `expected`.
fn assert_runs_give<S: Default>(
    stream: &StreamHandle,
    expected: [u32; 4],
    step: impl Fn(&mut StreamHandle, &mut S) -> Result<Buffer<u32>>,
) -> Result<()> {
    let optimized = no_warm_up().optimize(Default::default());
    for (options, hits) in [(no_warm_up(), 3), (optimized, 3), (CacheOptions::new(), 2)] {
        let mut cache = GraphCache::new(stream.context(), options.fallback(false))?;
        let (mut state, mut found) = (S::default(), [0; 4]);
        for place in &mut found {
            let output = cache.run(stream, &(), 1, |q, _| step(q, &mut state))?;
            *place = stream.read(output)?[0];
        }
        assert_eq!((found, cache.stats().hits()), (expected, hits));
    }
    Ok(())
}

fn a_buffer_that_is_made_at_each_call_starts_each_run_with_its_first_contents() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_runs_give(&stream, [53; 4], |q, (): &mut ()| {
        let (zeroed, given) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[5])?);
        q.enqueue(basic.add(&zeroed, 3))?;
        q.enqueue(basic.mul(&given, 10))?;
        q.enqueue(basic.sum(&given, &given, &zeroed)).map(|_| given)
    })
}

fn a_buffer_that_only_the_first_call_makes_keeps_its_value() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_runs_give(
        &stream,
        [12, 14, 16, 18],
        |q, state: &mut Option<Buffer<u32>>| {
            let state = state.get_or_insert_with(|| ctx.buffer_from(&[10]).unwrap());
            let step = ctx.buffer_from(&[1])?;
            q.enqueue(basic.add(&step, 1))?;
            q.enqueue(basic.sum(state, state, &step))
                .map(|_| state.clone())
        },
    )
}

fn a_table_that_only_the_first_call_computes_is_computed() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let three = ctx.buffer_from(&[3])?;
    assert_runs_give(&stream, [12; 4], |q, table: &mut Option<Buffer<u32>>| {
        let (is_new, sum) = (table.is_none(), ctx.buffer_zeroed(1)?);
        let table = table.get_or_insert_with(|| ctx.buffer_zeroed(1).unwrap());
        if is_new {
            q.enqueue(basic.sum(table, &three, &three))?;
        }
        q.enqueue(basic.sum(&sum, table, table)).map(|_| sum)
    })
}

fn state_that_is_made_anew_after_the_warm_up_keeps_its_value() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (mut cache, mut state) = (GraphCache::new(&ctx, CacheOptions::new())?, None);
    for (starts_over, expected) in [(true, 1), (true, 1), (false, 2), (false, 3)] {
        state.take_if(|_| starts_over);
        let count = cache.run(&stream, &(), 1, |q, _| {
            let count = state.get_or_insert_with(|| ctx.buffer_zeroed(1).unwrap());
            q.enqueue(basic.add(count, 1)).map(|_| count.clone())
        })?;
        assert_eq!(stream.read(count)?, [expected]);
    }
    assert_eq!(cache.stats().hits(), 2);
    Ok(())
}

fn foreign_work_that_reads_what_it_declares_as_written_finds_the_first_contents() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_runs_give(&stream, [7; 4], |q, (): &mut ()| {
        let pair = ctx.buffer_from(&[0u32, 7])?;
        // SAFETY: the work copies the second element of `pair` to the first.
        unsafe {
            q.foreign(Foreign::new("shift").writes(&pair), |raw| {
                let at = pair.as_raw();
                raw::check(sys::cuMemcpyDtoDAsync_v2(at, at + 4, 4, raw));
                Ok(())
            })
        }?;
        q.enqueue(basic.add(&pair.slice(1..)?, 1)).map(|_| pair)
    })
}

fn a_slot_that_is_made_during_the_capture_keeps_its_value() -> Result<()> {
    let (ctx, warm, basic) = setup()?;
    let (stream, mut cache) = (ctx.stream()?, GraphCache::new(&ctx, CacheOptions::new())?);
    for (stream, expected) in [(&warm, 1), (&stream, 1), (&stream, 2), (&stream, 3)] {
        let count = cache.run(stream, &(), 1, |q, _| {
            let count = q.slot(|| ctx.buffer_zeroed::<u32>(1))?.clone();
            q.enqueue(basic.add(&count, 1)).map(|_| count)
        })?;
        assert_eq!(stream.read(count)?, [expected]);
    }
    Ok(())
}

fn constants_and_buffers_that_are_filled_first_need_no_reset() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (mut cache, mut calls) = (GraphCache::new(&ctx, no_warm_up())?, 0);
    for _ in 0..3 {
        let sum = cache.run(&stream, &(), 1, |q, _| {
            calls += 1;
            let (constant, sum) = (ctx.buffer_from(&[2])?, ctx.buffer_zeroed(1)?);
            q.enqueue(Op::fill(&sum, 1))?;
            q.enqueue(basic.sum(&sum, &sum, &constant)).map(|_| sum)
        })?;
        assert_eq!(stream.read(sum)?, [3]);
    }
    assert_eq!(calls, 1);
    Ok(())
}

cases![
    a_buffer_that_is_made_at_each_call_starts_each_run_with_its_first_contents,
    a_buffer_that_only_the_first_call_makes_keeps_its_value,
    a_table_that_only_the_first_call_computes_is_computed,
    state_that_is_made_anew_after_the_warm_up_keeps_its_value,
    foreign_work_that_reads_what_it_declares_as_written_finds_the_first_contents,
    a_slot_that_is_made_during_the_capture_keeps_its_value,
    constants_and_buffers_that_are_filled_first_need_no_reset,
];
