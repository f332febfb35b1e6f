//! A cache that optimizes its graphs.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, Foreign, InOut, Launch, OptimizeOptions, Result, sys,
};
use cuda_graph_tests::fixture::{assert_refused, setup};
use cuda_graph_tests::{cases, raw};

use crate::rig::no_warm_up;

fn optimizing(options: OptimizeOptions) -> CacheOptions {
    no_warm_up().optimize(options).fallback(false)
}

fn it_shows_each_graphs_report_or_says_why_there_is_none() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let mut cache = GraphCache::new(&ctx, optimizing(OptimizeOptions::new()).buckets([4]))?;
    assert_refused(cache.report(&2, 1), ErrorKind::InvalidInput, &["no graph"]);
    for count in [2, 3] {
        cache.run(&stream, &count, 1, |q, _| {
            (0..count).try_for_each(|_| q.enqueue(k.add(&x, 1)).map(drop))
        })?;
        assert_eq!(cache.report(&count, 3)?.depth_after(), count);
    }
    cache.run(&stream, &0, 1, |q, _| {
        // SAFETY: the work writes the one element of `x`, which is kept.
        let call = unsafe {
            q.foreign(Foreign::new("library").keep(x.clone()), |stream| {
                raw::check(sys::cuMemsetD32Async(x.as_raw(), 9, 1, stream));
                Ok(())
            })
        };
        call.map(drop)
    })?;
    assert_refused(
        cache.report(&0, 1),
        ErrorKind::Unsupported,
        &["library", "in place", "declare its ranges"],
    );
    assert_eq!(stream.read(&x)?, [9]);

    let mut plain = GraphCache::new(&ctx, no_warm_up())?;
    plain.run(&stream, &0, 1, |q, _| q.enqueue(k.add(&x, 1)))?;
    assert_refused(
        plain.report(&0, 1),
        ErrorKind::InvalidInput,
        &["`CacheOptions::optimize`"],
    );
    Ok(())
}

fn it_keeps_a_step_with_trusted_forks() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (x, add) = (
        ctx.buffer_zeroed(1)?,
        k.module.kernel::<(InOut<u32>, u32)>("atomic_add_u32")?,
    );
    // SAFETY: the kernel adds to one element, atomically.
    let add = unsafe { add.call(Launch::new(1, 1), (&x, 1)) };
    let mut cache = GraphCache::new(&ctx, optimizing(OptimizeOptions::new().trust_forks(true)))?;
    for _ in 0..3 {
        cache.run(&stream, &(), 1, |q, _| {
            q.fork(|fork| {
                (0..4).try_for_each(|_| fork.branch(|q| q.enqueue(add.clone()).map(drop)))
            })
        })?;
    }
    assert_eq!(
        (cache.stats().hits(), cache.report(&(), 1)?.width_after()),
        (2, 4)
    );
    assert_eq!(stream.read(&x)?, [12]);
    Ok(())
}

fn an_undeclared_address_does_not_make_it_refuse_a_step() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (x, add) = (
        ctx.buffer_zeroed::<u32>(1)?,
        k.module.kernel::<(u64, u32, u32)>("add_u32")?,
    );
    // SAFETY: the kernel updates the one element of `x`, which outlives the launches.
    let add = unsafe { add.call(Launch::new(1, 1), (x.as_raw(), 1, 1)) };
    let mut cache = GraphCache::new(&ctx, no_warm_up().fallback(false))?;
    for _ in 0..3 {
        cache.run(&stream, &(), 1, |q, _| q.enqueue(add.clone()))?;
    }
    assert_eq!((cache.stats().hits(), stream.read(&x)?), (2, vec![3]));
    Ok(())
}

cases![
    it_shows_each_graphs_report_or_says_why_there_is_none,
    it_keeps_a_step_with_trusted_forks,
    an_undeclared_address_does_not_make_it_refuse_a_step,
];
