//! The graph cache and its companions.

use std::pin::pin;
use std::task::{self, Poll, Waker};

use cuda_graph::engine::{CacheOptions, GraphCache, InputRing, PaddedInput, Step};
use cuda_graph::{Enqueue, EnqueueExt, Op, OptimizeOptions, Result, StreamHandle};
use cuda_graph_tests::cases;

use crate::sweep::sweep;
use crate::trial::Trial;

/// Adds the bucket to the total, by way of scratch that grows with it.
fn step(t: &Trial, q: &mut StreamHandle, step: &mut Step<'_>) -> Result<()> {
    let scratch = step.scratch(100 * step.bucket())?;
    q.enqueue(Op::fill(&scratch, step.bucket() as u32))?;
    q.enqueue(t.basic.sum(&t.total, &t.total, &scratch))
        .map(drop)
}

fn a_cached_step_runs_exactly_once() {
    for fallback in [true, false] {
        sweep(|t| {
            let options = CacheOptions::new().fallback(fallback).max_graphs(1);
            t.arm();
            let mut cache = t.attempt(|| GraphCache::new(&t.ctx, options.clone()))?;
            // A warm-up, a capture and a hit, then a larger arena, then an eviction.
            for batch in [1, 1, 1, 2, 2, 1] {
                t.adds(batch, || {
                    cache
                        .run(&t.stream, &(), batch as usize, |q, it| step(t, q, it))
                        .copied()
                })?;
            }
            let stats = cache.stats();
            assert!(fallback || stats.fallbacks() == 0, "{stats:?}");
            Ok(())
        });
    }
}

fn a_cache_is_precaptured_and_moved_to_another_stream() {
    sweep(|t| {
        let options = CacheOptions::new()
            .warm_ups(0)
            .optimize(OptimizeOptions::new());
        let (mut cache, first) = (GraphCache::new(&t.ctx, options)?, t.ctx.stream()?);
        t.arm();
        t.attempt(|| cache.precapture(&first, &(), [1], |q, it| step(t, q, it)))?;
        assert_ne!(
            cache.contains(&(), 1),
            cache.fallback_reason(&(), 1).is_some()
        );
        t.adds(1, || {
            cache
                .run(&t.stream, &(), 1, |q, it| step(t, q, it))
                .copied()
        })
    });
}

fn each_step_sees_its_own_input() {
    sweep(|t| {
        let last = t.scratch.slice(3..)?;
        let mut collect = &t.stream;
        let mut collect = |amount| {
            t.adds(amount, || {
                collect.enqueue(t.basic.sum(&t.total, &t.total, &last))
            })
        };
        t.arm();
        let mut ring = t.attempt(|| InputRing::new(&t.ctx, 2, 4))?;
        for value in 1..=3 {
            t.attempt(|| ring.upload(&t.stream, &t.scratch, |slot| slot.fill(value)))?;
            collect(value)?;
        }
        let mut padded = t.attempt(|| PaddedInput::new(&t.ctx, &t.scratch, 1, 9))?;
        t.attempt(|| padded.write(&t.stream, &[1, 2, 3, 4], 4))?;
        collect(4)?;
        t.attempt(|| padded.copy_from(&t.stream, &t.total, 4))?;
        collect(9).map(drop)
    });
}

fn a_future_of_finished_work_resolves() {
    sweep(|t| {
        t.arm();
        t.adds(1, || (&t.stream).enqueue(t.add(1)))?;
        t.attempt(|| {
            let future = pin!(t.stream.completion()?);
            t.stream.synchronize()?;
            match future.poll(&mut task::Context::from_waker(Waker::noop())) {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => panic!("the work has finished"),
            }
        })
    });
}

fn temporaries_are_taken_eagerly_in_a_capture_and_in_a_refresh() {
    fn step(t: &Trial, mut q: &mut dyn Enqueue) -> Result<()> {
        for (amount, len) in [(1, 8), (2, 4), (3, 16)] {
            let staged = (&mut q).temporary::<u32>(len)?;
            q.enqueue(Op::fill(&staged, amount))?;
            q.enqueue(t.basic.sum(&t.total, &t.total, &staged))?;
        }
        Ok(())
    }
    sweep(|t| {
        t.arm();
        t.attempt(|| (&t.stream).temporary::<u32>(4))?;
        let graph = t.attempt(|| t.capture(|q| step(t, q)))?;
        let mut exec = t.consume(graph, |graph| graph.instantiate())?;
        t.attempt(|| exec.refresh(|q| step(t, q)))?;
        t.launch(&exec, 6)
    });
}

cases![
    temporaries_are_taken_eagerly_in_a_capture_and_in_a_refresh: HostDriver,
    a_cached_step_runs_exactly_once: HostDriver,
    a_cache_is_precaptured_and_moved_to_another_stream: HostDriver,
    each_step_sees_its_own_input: HostDriver,
    a_future_of_finished_work_resolves: HostDriver,
];
