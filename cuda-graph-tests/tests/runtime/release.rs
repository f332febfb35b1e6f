//! Drops never wait, and memory comes back by itself.

use std::thread;

use cuda_graph::sys::CUresult;
use cuda_graph::{Context, Enqueue, Op, Result, Stream};
use cuda_graph_tests::fixture::{Basic, Gate, capture, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver};

use crate::common::{LONG, Watch, assert_no_stall, chain, exec_of};

/// One of everything, with no other handle to it.
fn everything(ctx: &Context) -> Result<Vec<(&'static str, Box<dyn Send>)>> {
    let (basic, mut used) = (Basic::load(ctx)?, ctx.stream()?);
    let add = || Ok::<_, cuda_graph::Error>(basic.add(&ctx.buffer_zeroed(1)?, 1));
    let exec = exec_of(ctx, [add()?, Op::upload(&[1u8], &ctx.buffer_zeroed(1)?)])?;
    exec.launch(&used)?;
    used.enqueue(add()?)?;
    used.synchronize()?;
    Ok(vec![
        ("a buffer", Box::new(ctx.buffer_zeroed::<u8>(1 << 20)?)),
        (
            "an unpooled buffer",
            Box::new(ctx.buffer_unpooled::<u8>(9)?),
        ),
        ("pinned memory", Box::new(ctx.pinned_zeroed::<u8>(9)?)),
        ("an event", Box::new(ctx.event()?)),
        ("a graph", Box::new(chain(ctx, [add()?])?)),
        ("an exec", Box::new(exec)),
        ("a stream", Box::new(used)),
        ("a module", Box::new(basic)),
        ("a clone of the context", Box::new(ctx.clone())),
    ])
}

fn no_drop_waits_for_other_work() -> Result<()> {
    without_leaks(|| {
        let ctx = Context::new(0)?;
        let busy = ctx.stream()?;
        for (what, value) in everything(&ctx)? {
            assert_no_stall(Gate::shut(&busy)?, what, || {
                drop(value);
                Ok(())
            })?;
        }
        Ok(())
    })
}

fn dropping_a_busy_stream_and_its_exec_does_not_wait() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, host) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?);
    let exec = exec_of(&ctx, [basic.add(&x, 3), Op::copy(&x, &host)])?;
    exec.launch(&stream)?;
    stream.synchronize()?;
    assert_no_stall(Gate::shut(&stream)?, "a drop", || {
        exec.launch(&stream)?;
        drop((exec, stream, x, basic));
        Ok(())
    })?;
    assert_eq!(*host.lock()?, [6]);
    Ok(())
}

fn the_calls_after_a_drop_do_not_wait_in_its_place() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (busy, values) = (ctx.stream()?, everything(&ctx)?);
    assert_no_stall(Gate::shut(&busy)?, "a later call", || {
        drop(values);
        let x = ctx.buffer_zeroed(1)?;
        (0..200).try_for_each(|_| stream.enqueue(basic.add(&x, 1)).map(drop))?;
        assert_eq!(stream.read(&x)?, [200]);
        Ok(())
    })
}

/// Checks that a buffer which only finished work holds is released by calls that never wait.
fn comes_back(later_call: impl Fn(&mut Stream) -> Result<()>) -> Result<()> {
    let (ctx, mut caller, basic) = setup()?;
    let mut idle = ctx.stream()?;
    let [(eager, first), (replayed, second), (orphaned, third)] =
        [(); 3].map(|()| Watch::new(&ctx, &[0]).unwrap());
    idle.enqueue(basic.slow_add(&eager, 1, LONG))?;
    exec_of(&ctx, [basic.add(&replayed, 1)])?.launch(&idle)?;
    ctx.stream()?.enqueue(basic.add(&orphaned, 1))?;
    drop((eager, replayed, orphaned));
    for _ in 0..100_000 {
        if ![&first, &second, &third].into_iter().any(Watch::is_alive) {
            return Ok(());
        }
        later_call(&mut caller)?;
    }
    panic!("the memory never came back");
}

fn later_allocations_release_memory() -> Result<()> {
    comes_back(|stream| stream.context().buffer_zeroed::<u8>(1).map(drop))
}

fn later_ops_on_another_stream_release_memory() -> Result<()> {
    let x = Context::new(0)?.buffer_zeroed::<u32>(1)?;
    comes_back(|stream| stream.enqueue(Op::fill(&x, 1)).map(drop))
}

fn later_launches_on_another_stream_release_memory() -> Result<()> {
    let ctx = Context::new(0)?;
    let exec = exec_of(&ctx, [Op::fill(&ctx.buffer_zeroed(1)?, 1u32)])?;
    comes_back(|stream| exec.launch(stream))
}

fn what_was_parked_is_freed_once_the_streams_are_idle() -> Result<()> {
    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let live = || ["memory", "module", "stream", "exec"].map(|kind| host_driver::live(Some(kind)));
    let before = live();
    drop(everything(&ctx)?);
    stream.synchronize()?;
    assert_eq!(live(), before);
    Ok(())
}

fn only_modules_stay_parked_while_a_capture_is_open() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, other) = (ctx.stream()?, ctx.stream()?);
    let live = || ["memory", "module"].map(|kind| host_driver::live(Some(kind)));
    let [memory, modules] = live();
    drop(Basic::load(&ctx)?);
    capture(&mut stream, |q| {
        let x = ctx.buffer_zeroed(1)?;
        drop(ctx.buffer_unpooled::<u8>(9)?);
        thread::scope(|scope| scope.spawn(|| other.synchronize()).join().unwrap())?;
        assert_eq!(live(), [memory + 1, modules + 1]);
        q.enqueue(Op::fill(&x, 1u32)).map(drop)
    })?;
    stream.synchronize()?;
    assert_eq!(live(), [memory, modules]);
    Ok(())
}

fn an_allocation_that_finds_no_room_waits_for_dropped_buffers() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, watch) = Watch::new(&ctx, &[0])?;
    stream.enqueue(basic.add(&x, 1))?;
    drop(x);
    host_driver::fail_call(
        "cuMemAllocFromPoolAsync",
        CUresult::CUDA_ERROR_OUT_OF_MEMORY,
    );
    let y = ctx.buffer_from(&[5u32])?;
    assert!(host_driver::last_injected().is_some() && !watch.is_alive());
    assert_eq!(stream.read(&y)?, [5]);
    Ok(())
}

cases![
    no_drop_waits_for_other_work: NotUnderSanitizer,
    dropping_a_busy_stream_and_its_exec_does_not_wait: NotUnderSanitizer,
    // A GPU may put two streams on one hardware queue.
    the_calls_after_a_drop_do_not_wait_in_its_place: HostDriver,
    later_allocations_release_memory,
    later_ops_on_another_stream_release_memory,
    later_launches_on_another_stream_release_memory,
    what_was_parked_is_freed_once_the_streams_are_idle: HostDriver,
    only_modules_stay_parked_while_a_capture_is_open: HostDriver,
    an_allocation_that_finds_no_room_waits_for_dropped_buffers: HostDriver,
];
