//! A cache that tunes its graphs.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Enqueue, ErrorKind, Op, Result, TuneOptions};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, setup};

fn tuning() -> CacheOptions {
    CacheOptions::new().tune(TuneOptions::new()).fallback(false)
}

fn each_run_still_does_the_work_once() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (total, mut cache) = (ctx.buffer_zeroed(1)?, GraphCache::new(&ctx, tuning())?);
    for run in 1..=4 {
        cache.run(&stream, &(), 1, |q, _| {
            let made = ctx.buffer_from(&[2u32])?;
            q.enqueue(k.mul(&made, 5))?;
            q.enqueue(k.sum(&total, &total, &made))
        })?;
        assert_eq!(stream.read(&total)?, [10 * run]);
    }
    assert_eq!(cache.stats().hits(), 2);
    assert_eq!(cache.tune_report(&(), 1)?.compared_bytes(), 8);
    Ok(())
}

fn a_graph_that_cannot_be_tuned_is_optimized() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    for (options, kind, cure) in [
        (
            tuning(),
            ErrorKind::Unsupported,
            "`TuneOptions::repeat_side_effects`",
        ),
        (
            CacheOptions::new(),
            ErrorKind::InvalidInput,
            "`CacheOptions::tune`",
        ),
    ] {
        let mut cache = GraphCache::new(&ctx, options.warm_ups(0))?;
        cache.run(&stream, &(), 1, |q, _| {
            q.enqueue(k.add(&x, 1))?;
            q.enqueue(Op::host(|| {}))
        })?;
        assert_refused(cache.tune_report(&(), 1), kind, &[cure]);
        assert_eq!(cache.report(&(), 1).is_ok(), kind == ErrorKind::Unsupported);
    }
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

cases![
    each_run_still_does_the_work_once,
    a_graph_that_cannot_be_tuned_is_optimized,
];
