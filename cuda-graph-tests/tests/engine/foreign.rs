//! Steps that call a framework, which allocates and uploads as it goes.

use cuda_graph::engine::Phase::{Capture, Fallback};
use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::sys::{self, CUresult, CUstream};
use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, Foreign, OptimizeOptions, Result, StreamHandle,
};
use cuda_graph_tests::{cases, raw::check};

use crate::rig::{Rig, no_warm_up};

/// No smaller than the pieces in which the driver maps graph memory.
const PIECE: usize = 32 << 20;

/// Writes `value` to `to[0]` by way of `bytes` that it allocates and frees.
fn through_temporary(
    queue: &mut StreamHandle,
    bytes: usize,
    value: u32,
    to: &Buffer<u32>,
) -> Result<()> {
    // SAFETY: the work touches one element of its own allocation, and one of `to`, which is kept.
    let call = unsafe {
        queue.foreign(Foreign::new("temporary").keep(to.clone()), |raw| {
            let mut temporary = 0;
            check(sys::cuMemAllocAsync(&mut temporary, bytes, raw));
            check(sys::cuMemsetD32Async(temporary, value, 1, raw));
            check(sys::cuMemcpyDtoDAsync_v2(to.as_raw(), temporary, 4, raw));
            check(sys::cuMemFreeAsync(temporary, raw));
            Ok(())
        })
    };
    call.map(drop)
}

fn allocating_steps_replay_on_the_per_thread_stream() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, out) = (ctx.per_thread_stream()?, ctx.buffer_zeroed(1)?);
    let options = CacheOptions::new().optimize(OptimizeOptions::new());
    let mut cache = GraphCache::new(&ctx, options.fallback(false))?;
    for key in [1, 2, 3].repeat(4) {
        cache.run(&stream, &key, 1, |q, _| {
            through_temporary(q, 1024 << key, key, &out)
        })?;
        assert_eq!(stream.read(&out)?, [key]);
    }
    assert_eq!(cache.stats().hits(), 6);
    Ok(())
}

fn the_drivers_graph_memory_counts_towards_the_cap() -> Result<()> {
    let ctx = Context::new(0)?;
    ctx.trim_memory()?;
    let floor = ctx.graph_memory()?.reserved();
    let mut rig = Rig::new(no_warm_up().max_bytes(4 * PIECE))?;
    let total = rig.total.clone();

    let small = rig.run_and(1, 1, |q| through_temporary(q, PIECE, 11, &total))?;
    assert_eq!((small, rig.total()?), (vec![Capture], 11));
    assert!(rig.cache.stats().bytes() > PIECE, "{:?}", rig.cache);

    let large = rig.run_and(2, 1, |q| through_temporary(q, 5 * PIECE, 22, &total))?;
    assert_eq!((large, rig.total()?), (vec![Capture, Fallback], 22));
    let reason = rig.cache.fallback_reason(&2, 1).unwrap().to_string();
    assert!(reason.contains("max_bytes"), "{reason}");
    let memory = ctx.graph_memory()?;
    assert!(memory.reserved() <= floor + 4 * PIECE, "{memory:?}");
    Ok(())
}

/// Runs a step with `launch` in it twice, and asserts that it falls back for a reason with `cause`.
///
/// # Safety
///
/// `launch` is sound whenever it runs eagerly.
unsafe fn assert_falls_back(rig: &mut Rig, cause: &str, launch: impl Fn(CUstream)) -> Result<()> {
    for expected in [&[Capture, Fallback][..], &[Fallback]] {
        let phases = rig.run_and(1, 1, |q| {
            let launch = |raw| {
                launch(raw);
                Ok(())
            };
            // SAFETY: the caller's promise. The graph is never launched.
            unsafe { q.foreign(Foreign::new("library"), launch) }.map(drop)
        })?;
        assert_eq!(phases, expected);
    }
    let reason = rig.cache.fallback_reason(&1, 1).unwrap().to_string();
    assert!(reason.contains(cause), "{reason}");
    assert_eq!(rig.total()?, 2);
    Ok(())
}

fn an_upload_from_a_temporary_is_never_replayed() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    let shape = rig.ctx.buffer_zeroed::<u32>(3)?;
    // SAFETY: both ends have 12 bytes, and an eager upload has read its source when it returns.
    unsafe {
        assert_falls_back(&mut rig, "pageable host memory", |raw| {
            let dims = Box::new([2u32, 3, 4]);
            let from = dims.as_ptr().cast();
            check(sys::cuMemcpyHtoDAsync_v2(shape.as_raw(), from, 12, raw));
        })
    }?;
    assert_eq!(rig.stream.read(&shape)?, [2, 3, 4]);
    Ok(())
}

fn an_upload_from_pinned_memory_is_replayed() -> Result<()> {
    let mut rig = Rig::new(no_warm_up().fallback(false))?;
    let (from, to) = (rig.ctx.pinned_from(&[0u32, 9])?, rig.total.clone());
    for _ in 0..2 {
        rig.run_and(1, 1, |q| {
            let work = Foreign::new("upload").keep((from.clone(), to.clone()));
            // SAFETY: both ends are kept, have the element, and are not otherwise in use.
            let call = unsafe {
                q.foreign(work, |raw| {
                    let from = from.as_raw().add(1).cast();
                    check(sys::cuMemcpyHtoDAsync_v2(to.as_raw(), from, 4, raw));
                    Ok(())
                })
            };
            call.map(drop)
        })?;
        assert_eq!(rig.total()?, 9);
    }
    assert_eq!(rig.cache.stats().hits(), 1);
    Ok(())
}

fn a_library_that_breaks_the_capture_runs_eagerly() -> Result<()> {
    let mut rig = Rig::new(no_warm_up())?;
    // SAFETY: this only waits.
    unsafe {
        assert_falls_back(&mut rig, "\"library\"", |raw| {
            let _: CUresult = sys::cuStreamSynchronize(raw);
        })
    }
}

fn a_library_that_ignores_its_stream_runs_eagerly() -> Result<()> {
    // SAFETY: this does nothing.
    unsafe { assert_falls_back(&mut Rig::new(no_warm_up())?, "recorded nothing", |_| {}) }
}

fn a_graph_that_allocates_more_than_the_cap_evicts_nothing() -> Result<()> {
    let (ctx, stream, basic) = cuda_graph_tests::fixture::setup()?;
    ctx.trim_memory()?;
    let (x, mut cache) = (
        ctx.buffer_zeroed(1)?,
        GraphCache::new(&ctx, no_warm_up().max_bytes(2 * PIECE))?,
    );
    for key in 0..10 {
        cache.run(&stream, &key, 1, |q, _| {
            q.enqueue(basic.add(&x, 1)).map(drop)
        })?;
    }
    // SAFETY: the memory is freed at once, unused.
    cache.run(&stream, &99, 1, |q, _| unsafe {
        let allocate = |raw| {
            let mut address = 0;
            check(sys::cuMemAllocAsync(&mut address, 5 * PIECE, raw));
            check(sys::cuMemFreeAsync(address, raw));
            Ok(())
        };
        q.foreign(Foreign::new("large"), allocate).map(drop)
    })?;
    let stats = cache.stats();
    assert_eq!(
        (stats.graphs(), stats.evictions(), stats.fallbacks()),
        (10, 0, 1)
    );
    Ok(())
}

cases![
    allocating_steps_replay_on_the_per_thread_stream,
    the_drivers_graph_memory_counts_towards_the_cap,
    an_upload_from_a_temporary_is_never_replayed,
    an_upload_from_pinned_memory_is_replayed,
    a_library_that_breaks_the_capture_runs_eagerly,
    a_library_that_ignores_its_stream_runs_eagerly,
    a_graph_that_allocates_more_than_the_cap_evicts_nothing,
];
