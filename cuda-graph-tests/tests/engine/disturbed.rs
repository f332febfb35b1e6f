//! A cache among other threads, and with keys that misbehave.

use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use cuda_graph::engine::Phase::{Capture, Fallback};
use cuda_graph::engine::{CacheOptions, GraphCache, Phase};
use cuda_graph::sys::{self, CUresult};
use cuda_graph::{CaptureMode, Context, Enqueue, Error, ErrorKind, Result, StreamHandle};
use cuda_graph_tests::fixture::{assert_refused, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver};

use crate::rig::{Rig, no_warm_up};

#[derive(Clone, PartialEq)]
struct Scale(f32);

impl Eq for Scale {}

impl Hash for Scale {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.to_bits().hash(hasher);
    }
}

fn the_cap_holds_for_a_key_that_is_unequal_to_itself() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, key) = (ctx.buffer_zeroed(1)?, Scale(f32::NAN));
    let mut cache = GraphCache::new(&ctx, no_warm_up().max_graphs(4))?;
    for runs in 1..=60 {
        cache.run(&stream, &key, 1, |q, _| q.enqueue(basic.add(&x, 1)))?;
        assert_eq!(cache.stats().graphs(), runs.min(4));
    }
    // Such a key never gets warm, and that must end too.
    let mut cache = GraphCache::new(&ctx, CacheOptions::new())?;
    cache.precapture(&stream, &key, [1], |q, _| q.enqueue(basic.add(&x, 1)))?;
    assert_eq!(stream.read(&x)?, [61]);
    Ok(())
}

fn the_cap_holds_after_the_drop_of_a_key_has_panicked() -> Result<()> {
    static ARMED: AtomicBool = AtomicBool::new(false);
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Key(u32);
    impl Drop for Key {
        fn drop(&mut self) {
            if self.0 == 0 && ARMED.swap(false, SeqCst) {
                panic::resume_unwind(Box::new(()));
            }
        }
    }

    without_leaks(|| {
        let (ctx, stream, basic) = setup()?;
        let (x, mut panics) = (ctx.buffer_zeroed(1)?, 0);
        let mut cache = GraphCache::new(&ctx, no_warm_up().max_graphs(4))?;
        for key in 0..60 {
            let run = || {
                cache
                    .run(&stream, &Key(key), 1, |q, _| q.enqueue(basic.add(&x, 1)))
                    .map(drop)
            };
            match panic::catch_unwind(AssertUnwindSafe(run)) {
                Ok(outcome) => outcome?,
                Err(_) => panics += 1,
            }
            ARMED.store(panics == 0, SeqCst);
            assert!(cache.stats().graphs() <= 4);
        }
        assert_eq!((panics, cache.stats().graphs()), (1, 4));
        assert_eq!(stream.read(&x)?, [59]);
        Ok(())
    })
}

/// Has another thread wait for the whole context, if the step is being captured.
fn disturb(q: &mut StreamHandle) -> Result<()> {
    if q.is_capturing() {
        // SAFETY: this only waits.
        let synchronize = || unsafe { sys::cuCtxSynchronize() };
        let wait = || q.context().with_current(synchronize);
        let _: CUresult = thread::scope(|scope| scope.spawn(wait).join()).unwrap()?;
    }
    Ok(())
}

fn a_capture_that_another_thread_broke_is_tried_again() -> Result<()> {
    // A library reports a broken capture in its own words.
    let in_a_library = |q: &mut StreamHandle| match disturb(q).map(|()| q.is_capturing())? {
        true => Err(Error::other("execution failed")),
        false => Ok(()),
    };
    for step in [disturb, in_a_library] {
        let mut rig = Rig::new(no_warm_up())?;
        assert_eq!(rig.run_and(1, 1, step)?, [Capture, Fallback]);
        assert!(rig.cache.fallback_reason(&1, 1).is_some());
        let later = [rig.run(1, 1)?, rig.run(1, 1)?, rig.run(1, 1)?];
        assert_eq!(later, [vec![Fallback], vec![Capture], vec![]]);
        assert!(rig.cache.fallback_reason(&1, 1).is_none());
        assert_eq!(rig.total()?, 4);
    }
    Ok(())
}

fn a_capture_that_always_breaks_is_tried_four_times() -> Result<()> {
    let (mut rig, mut phases) = (Rig::new(no_warm_up())?, Vec::<Phase>::new());
    for _ in 0..100 {
        phases.extend(rig.run_and(1, 1, disturb)?);
    }
    assert_eq!(phases.iter().filter(|&&it| it == Capture).count(), 4);
    let reason = rig.cache.fallback_reason(&1, 1).map(Error::kind);
    assert_eq!(
        (reason, rig.total()?),
        (Some(ErrorKind::CaptureBroken), 100)
    );
    Ok(())
}

fn a_cache_moves_between_the_default_streams_of_threads() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, mut cache) = (ctx.buffer_zeroed(1)?, GraphCache::new(&ctx, no_warm_up())?);
    // Two graphs, since the launches of one would take turns anyway.
    for (key, waits) in [(0, true), (1, true), (0, false), (1, false)] {
        let run = || -> Result<()> {
            let own = ctx.per_thread_stream()?;
            cache.run(&own, &key, 1, |q, _| match key {
                0 => q.enqueue(basic.slow_add(&x, 1, 5_000)),
                _ => q.enqueue(basic.mul(&x, 10)),
            })?;
            if waits { own.synchronize() } else { Ok(()) }
        };
        thread::scope(|scope| scope.spawn(run).join()).unwrap()?;
    }
    cache.move_to(&stream)?;
    assert_eq!((stream.read(&x)?, cache.stats().hits()), (vec![110], 2));
    Ok(())
}

fn a_stream_follows_no_capture_and_a_capture_no_stream() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, other) = (ctx.buffer_zeroed(1)?, Context::new(0)?.stream()?);
    let handle = stream.handle();
    let mut capture = handle.begin_capture(CaptureMode::Global)?;
    capture.enqueue(basic.add(&x, 1))?;
    assert_refused(other.follow(&stream), ErrorKind::Capturing, &["follow"]);
    assert_refused(stream.follow(&other), ErrorKind::Capturing, &["follow"]);
    let exec = capture.end()?.instantiate()?;
    exec.launch(&stream)?;
    other.follow(&stream)?;
    assert_eq!(other.read(&x)?, [1]);
    Ok(())
}

fn every_error_that_loses_the_context_is_told_and_gives_no_fallback() -> Result<()> {
    for code in [226, 721, 810, 911] {
        let mut rig = Rig::new(no_warm_up())?;
        host_driver::fail_call("cuStreamEndCapture", CUresult(code));
        assert_refused(rig.run(1, 1), ErrorKind::ContextLost, &[&code.to_string()]);
        assert_eq!(rig.cache.stats().fallbacks(), 0);
    }
    Ok(())
}

cases![
    the_cap_holds_for_a_key_that_is_unequal_to_itself,
    the_cap_holds_after_the_drop_of_a_key_has_panicked,
    a_capture_that_another_thread_broke_is_tried_again: NotUnderSanitizer,
    a_capture_that_always_breaks_is_tried_four_times: NotUnderSanitizer,
    a_cache_moves_between_the_default_streams_of_threads,
    a_stream_follows_no_capture_and_a_capture_no_stream,
    every_error_that_loses_the_context_is_told_and_gives_no_fallback: HostDriver,
];
