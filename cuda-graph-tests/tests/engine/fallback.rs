//! Steps that cannot be captured.

use std::panic::{self, AssertUnwindSafe};

use cuda_graph::engine::Phase::{Capture, Fallback, WarmUp};
use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::sys::CUresult;
use cuda_graph::{Enqueue, EnqueueExt, Error, ErrorKind, Op, Result, StreamHandle};
use cuda_graph_tests::fixture::{assert_refused, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver};

use crate::rig::{Rig, no_warm_up};

fn wait(stream: &mut StreamHandle) -> Result<()> {
    stream.synchronize()
}

fn a_fallback_does_the_work_once_and_keeps_the_reason() -> Result<()> {
    without_leaks(|| {
        let mut rig = Rig::new(CacheOptions::new())?;
        let expected = [&[WarmUp][..], &[Capture, Fallback], &[Fallback]];
        for (runs, phases) in (1..).zip(expected) {
            assert_eq!(rig.run_and(5, 1, wait)?, phases);
            assert_eq!(rig.total()?, 5 * runs);
        }
        let reason = rig.cache.fallback_reason(&5, 1).cloned();
        let words = ["capture the step", "wait for the stream"];
        assert_refused(reason.map_or(Ok(()), Err), ErrorKind::Capturing, &words);
        let stats = rig.cache.stats();
        assert_eq!((stats.fallbacks(), stats.captures()), (2, 0));
        Ok(())
    })
}

fn invalidating_a_key_tries_its_capture_again() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    rig.run_and(5, 1, wait)?;
    assert_eq!(rig.run(5, 1)?, [Fallback]);
    rig.cache.invalidate(&5);
    assert!(rig.cache.fallback_reason(&5, 1).is_none());
    assert_eq!((rig.run(5, 1)?, rig.total()?), (vec![Capture], 15));
    Ok(())
}

fn a_forbidden_fallback_is_an_error_and_does_no_work() -> Result<()> {
    let mut rig = Rig::new(no_warm_up().buckets([1]).fallback(false))?;
    let waited = rig.run_and(5, 1, wait);
    assert_refused(waited, ErrorKind::Capturing, &["capture the step"]);
    assert_refused(rig.run(5, 2), ErrorKind::InvalidInput, &["largest bucket"]);
    let early = rig.cache.precapture(&rig.stream, &5, [1], |q, _| wait(q));
    assert_refused(early, ErrorKind::Capturing, &["capture the step"]);
    assert_eq!((rig.total()?, rig.cache.stats().fallbacks()), (0, 0));
    assert_eq!((rig.run(5, 1)?, rig.total()?), (vec![Capture], 5));
    Ok(())
}

fn a_batch_above_the_largest_bucket_runs_eagerly_at_its_own_size() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new().buckets([1, 4]))?;
    assert_eq!((rig.run(1, 9)?, rig.total()?), (vec![Fallback], 9));
    let reason = rig.cache.fallback_reason(&1, 9).unwrap().to_string();
    assert!(
        reason.contains("9 is above the largest bucket, 4"),
        "{reason}"
    );
    Ok(())
}

fn a_failed_precapture_leaves_its_reason() -> Result<()> {
    let mut rig = Rig::new(CacheOptions::new())?;
    rig.cache.precapture(&rig.stream, &5, [1], |q, _| wait(q))?;
    let reason = rig.cache.fallback_reason(&5, 1).map(Error::kind);
    assert_eq!(reason, Some(ErrorKind::Capturing));
    assert_eq!((rig.run(5, 1)?, rig.total()?), (vec![Fallback], 5));
    Ok(())
}

fn a_step_that_also_fails_eagerly_is_captured_once_it_works() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    let failed = rig.run_and(0, 1, |_| Err(Error::other("no weights")));
    assert_refused(failed, ErrorKind::Other, &["no weights"]);
    assert_eq!(rig.run(0, 1)?, [Capture]);
    assert_eq!(rig.cache.stats().fallbacks(), 0);
    Ok(())
}

fn a_panic_in_a_capture_leaves_the_cache_and_the_stream_usable() -> Result<()> {
    without_leaks(|| {
        let mut rig = Rig::new(no_warm_up())?;
        let run = || rig.run_and(5, 1, |_| panic::resume_unwind(Box::new(())));
        assert!(panic::catch_unwind(AssertUnwindSafe(run)).is_err());
        assert_eq!((rig.run(5, 1)?, rig.total()?), (vec![Capture], 5));
        Ok(())
    })
}

fn a_driver_that_fails_anywhere_in_a_capture_never_doubles_the_work() -> Result<()> {
    let mut fallbacks = 0;
    for calls in 0.. {
        let mut rig = Rig::new(CacheOptions::new())?;
        rig.run(1, 1)?;
        host_driver::fail_after(calls, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let ran = rig.run(1, 1).is_ok();
        let failed_call = host_driver::last_injected();
        host_driver::stop_failing();
        rig.run(1, 1)?;
        assert_eq!(rig.total()?, 2 + u32::from(ran), "{failed_call:?}");
        fallbacks += rig.cache.stats().fallbacks();
        if failed_call.is_none() {
            break;
        }
    }
    assert!(fallbacks > 0);
    Ok(())
}

fn a_step_with_a_race_stays_eager() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, mut cache) = (
        ctx.buffer_zeroed(1)?,
        GraphCache::new(&ctx, CacheOptions::new())?,
    );
    for _ in 0..8 {
        cache.run(&stream, &(), 1, |q, _| {
            q.enqueue(Op::fill(&x, 1))?;
            q.fork(|fork| {
                fork.branch(|q| q.enqueue(basic.add(&x, 1)))?;
                fork.branch(|q| q.enqueue(basic.mul(&x, 10)))
            })
        })?;
        assert_eq!(stream.read(&x)?, [20]);
    }
    let reason = cache.fallback_reason(&(), 1).unwrap().to_string();
    assert!(reason.contains("nothing orders them"), "{reason}");
    Ok(())
}

cases![
    a_fallback_does_the_work_once_and_keeps_the_reason,
    invalidating_a_key_tries_its_capture_again,
    a_forbidden_fallback_is_an_error_and_does_no_work,
    a_batch_above_the_largest_bucket_runs_eagerly_at_its_own_size,
    a_failed_precapture_leaves_its_reason,
    a_step_that_also_fails_eagerly_is_captured_once_it_works,
    a_panic_in_a_capture_leaves_the_cache_and_the_stream_usable,
    a_driver_that_fails_anywhere_in_a_capture_never_doubles_the_work: HostDriver,
    a_step_with_a_race_stays_eager,
];
