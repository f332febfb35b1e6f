//! A step that makes buffers gives what it gives eagerly.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, Foreign, In, Launch, Lift, Op, Result, StreamHandle,
    sys,
};
use cuda_graph_tests::fixture::{assert_refused, setup};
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

/// Makes `[0, 7]`, and has foreign work copy the second element to the first.
fn shifted_pair(q: &mut StreamHandle, work: fn(&Buffer<u32>) -> Foreign) -> Result<Buffer<u32>> {
    let pair = q.context().buffer_from(&[0u32, 7])?;
    // SAFETY: the work stays inside `pair`, which the callers have it keep.
    unsafe {
        q.foreign(work(&pair), |raw| {
            let at = pair.as_raw();
            raw::check(sys::cuMemcpyDtoDAsync_v2(at, at + 4, 4, raw));
            Ok(())
        })
    }?;
    Ok(pair)
}

fn foreign_work_that_reads_what_it_declares_as_written_finds_the_first_contents() -> Result<()> {
    let (_ctx, stream, basic) = setup()?;
    assert_runs_give(&stream, [7; 4], |q, (): &mut ()| {
        let pair = shifted_pair(q, |pair| Foreign::new("shift").writes(pair))?;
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

fn state_that_the_first_call_sets_up_is_set_up_once() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_runs_give(
        &stream,
        [8, 9, 10, 11],
        |q, state: &mut Option<Buffer<u32>>| {
            if state.is_none() {
                q.enqueue(Op::fill(state.insert(ctx.buffer_zeroed(1)?), 7))?;
            }
            let (state, sum) = (state.as_ref().unwrap(), ctx.buffer_zeroed(1)?);
            q.enqueue(basic.add(state, 1))?;
            q.enqueue(basic.sum(&sum, &sum, state)).map(|_| sum)
        },
    )
}

fn pinned_memory_that_is_made_at_each_call_starts_with_its_first_contents() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    assert_runs_give(&stream, [5; 4], |q, (): &mut ()| {
        let (pinned, sum) = (ctx.pinned_from(&[2])?, ctx.buffer_zeroed(1)?);
        q.enqueue(Op::copy(&pinned, &sum))?;
        q.enqueue(basic.add(&sum, 3))?;
        q.enqueue(Op::copy(&sum, &pinned)).map(|_| sum)
    })
}

fn a_buffer_that_is_written_with_no_word_of_it_is_put_back_too() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let as_read = basic.module.kernel::<(In<u32>, u32, u32)>("add_u32")?;
    let by_address = basic.module.kernel::<(u64, u32, u32)>("add_u32")?;
    let one = Launch::new(1, 1);
    for way in 0..4 {
        assert_runs_give(&stream, [3; 4], |q, (): &mut ()| {
            let sum = ctx.buffer_zeroed::<u32>(1)?;
            // SAFETY: the kernel updates one element, which the cache keeps as its output.
            unsafe {
                match way {
                    0 => q.enqueue(as_read.call(one, (&sum, 3, 1))).map(drop),
                    1 => q
                        .enqueue(as_read.call(one, (&sum, 3, 1)).opaque())
                        .map(drop),
                    2 => q
                        .enqueue(by_address.call(one, (sum.as_raw(), 3, 1)).opaque())
                        .map(drop),
                    _ => q
                        .foreign(Foreign::new("in place").keep(sum.clone()), |raw| {
                            let (mut at, mut by, mut len) = (sum.as_raw(), 3u32, 1u32);
                            let mut arguments = [
                                (&raw mut at).cast(),
                                (&raw mut by).cast(),
                                (&raw mut len).cast(),
                            ];
                            let (function, extra) = (by_address.as_raw(), std::ptr::null_mut());
                            raw::check(sys::cuLaunchKernel(
                                function,
                                1,
                                1,
                                1,
                                1,
                                1,
                                1,
                                0,
                                raw,
                                arguments.as_mut_ptr(),
                                extra,
                            ));
                            Ok(())
                        })
                        .map(drop),
                }
            }?;
            Ok(sum)
        })?;
    }
    Ok(())
}

fn what_the_caller_writes_after_prepare_is_never_put_back() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    for value in [10, 20] {
        let prepared = cache.prepare(&stream, &(), 1, |q, _| {
            let (input, sum) = (ctx.buffer_zeroed(1)?, ctx.buffer_from(&[100])?);
            q.enqueue(basic.add(&input, 1))?;
            q.enqueue(basic.sum(&sum, &sum, &input))
                .map(|_| (input, sum))
        })?;
        stream.enqueue(Op::fill(&prepared.0, value))?;
        assert_eq!(
            stream.read(&cache.launch(&stream, &(), 1)?.1)?,
            [value + 101]
        );
    }
    let again = cache.launch(&stream, &(), 1);
    assert_refused(
        again,
        ErrorKind::InvalidInput,
        &["call `prepare` before each"],
    );
    Ok(())
}

fn an_output_that_is_only_written_needs_one_prepare() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    let prepared = cache.prepare(&stream, &(), 1, |q, _| {
        let both = ctx.buffer_zeroed(2)?;
        let (input, output) = (both.slice(..1)?, both.slice(1..)?);
        q.enqueue(basic.sum(&output, &input, &input))
            .map(|_| (input, output))
    });
    let (input, output) = prepared?.clone();
    for value in [10, 20] {
        stream.enqueue(Op::fill(&input, value))?;
        cache.launch(&stream, &(), 1)?;
        assert_eq!(stream.read(&output)?, [2 * value]);
    }
    Ok(())
}

fn foreign_work_on_a_buffer_that_it_makes_needs_a_prepare_for_each_launch() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    // SAFETY: the work has no kernel, and its memory is kept.
    unsafe { cache.lift(Lift::new()) };
    for is_lifted in [false, false, true, true] {
        cache.prepare(&stream, &is_lifted, 1, |q, _| match is_lifted {
            true => shifted_pair(q, |pair| Foreign::new("shift").keep(pair.clone())),
            false => shifted_pair(q, |pair| Foreign::new("shift").writes(pair)),
        })?;
        assert_eq!(stream.read(cache.launch(&stream, &is_lifted, 1)?)?, [7, 7]);
        let again = cache.launch(&stream, &is_lifted, 1);
        assert_refused(again, ErrorKind::InvalidInput, &["call `prepare`"]);
    }
    Ok(())
}

fn a_callback_that_adds_to_memory_that_the_step_makes_needs_a_prepare_too() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    for _ in 0..2 {
        cache.prepare(&stream, &(), 1, |q, _| {
            let total = ctx.pinned_zeroed::<u32>(1)?;
            q.enqueue(Op::host_with((), &total, |(), total| total[0] += 1))?;
            Ok(total)
        })?;
        assert_eq!(*cache.launch(&stream, &(), 1)?.lock()?, [1]);
        let again = cache.launch(&stream, &(), 1);
        assert_refused(again, ErrorKind::InvalidInput, &["call `prepare`"]);
    }
    Ok(())
}

cases![
    a_callback_that_adds_to_memory_that_the_step_makes_needs_a_prepare_too,
    foreign_work_on_a_buffer_that_it_makes_needs_a_prepare_for_each_launch,
    state_that_the_first_call_sets_up_is_set_up_once,
    pinned_memory_that_is_made_at_each_call_starts_with_its_first_contents,
    a_buffer_that_is_written_with_no_word_of_it_is_put_back_too,
    what_the_caller_writes_after_prepare_is_never_put_back,
    an_output_that_is_only_written_needs_one_prepare,
    a_buffer_that_is_made_at_each_call_starts_each_run_with_its_first_contents,
    a_buffer_that_only_the_first_call_makes_keeps_its_value,
    a_table_that_only_the_first_call_computes_is_computed,
    state_that_is_made_anew_after_the_warm_up_keeps_its_value,
    foreign_work_that_reads_what_it_declares_as_written_finds_the_first_contents,
    a_slot_that_is_made_during_the_capture_keeps_its_value,
    constants_and_buffers_that_are_filled_first_need_no_reset,
];
