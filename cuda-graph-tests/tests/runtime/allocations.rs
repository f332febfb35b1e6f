//! What a launch costs the host.

use cuda_graph::{GraphExec, LazyExec, Op, Result, Stream};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver};

use crate::common::{chain, exec_of};
use crate::counting::usage;

/// Several rounds of the housekeeping that launches do now and then.
const LAUNCHES: u32 = 300;

fn allocations_of(mut step: impl FnMut() -> Result<()>) -> Result<u64> {
    let before = usage().allocations;
    (0..LAUNCHES).try_for_each(|_| step())?;
    Ok(usage().allocations - before)
}

fn the_allocator_counts() -> Result<()> {
    let boxes = allocations_of(|| {
        drop(std::hint::black_box(Box::new(1)));
        Ok(())
    });
    assert_eq!(boxes?, LAUNCHES.into());
    Ok(())
}

fn launch_allocates_nothing_from_the_second_on() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let exec = exec_of(&ctx, [basic.add(&x, 1), basic.add(&x, 2)])?;
    exec.launch(&stream)?;
    assert_eq!(allocations_of(|| exec.launch(&stream))?, 0);
    assert_eq!(stream.read(&x)?, [3 * (LAUNCHES + 1)]);
    Ok(())
}

fn lazy_launches_on_alternating_streams_allocate_nothing() -> Result<()> {
    let (ctx, first, basic) = setup()?;
    let (second, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    let lazy = LazyExec::new(chain(&ctx, [basic.add(&x, 1)])?);
    let both = || lazy.launch(&first).and_then(|()| lazy.launch(&second));
    both()?;
    assert_eq!(allocations_of(both)?, 0);
    assert_eq!(second.read(&x)?, [2 * (LAUNCHES + 1)]);
    Ok(())
}

fn a_warm_step_through_pinned_memory_allocates_nothing() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (host, x) = (ctx.pinned_zeroed::<u32>(1)?, ctx.buffer_zeroed(1)?);
    let ops = [Op::copy(&host, &x), basic.add(&x, 2), Op::copy(&x, &host)];
    let exec = exec_of(&ctx, ops)?;
    let step = || {
        host.lock()?[0] += 1;
        exec.launch(&stream)
    };
    allocations_of(step)?;
    assert_eq!(allocations_of(step)?, 0);
    assert_eq!(*host.lock()?, [6 * LAUNCHES]);
    Ok(())
}

fn a_launch_makes_as_many_driver_calls_for_500_buffers_as_for_one() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let calls = |exec: GraphExec, stream: &Stream| {
        let before = host_driver::call_count(None);
        exec.launch(stream)?;
        let calls = host_driver::call_count(None) - before;
        stream.synchronize().map(|()| calls)
    };
    let of_size = |size| {
        let ops = (0..size).map(|_| Ok(basic.add(&ctx.buffer_zeroed(1)?, 1)));
        exec_of(&ctx, ops.collect::<Result<Vec<_>>>()?)
    };
    assert_eq!(calls(of_size(500)?, &stream)?, calls(of_size(1)?, &stream)?);
    Ok(())
}

cases![
    the_allocator_counts,
    launch_allocates_nothing_from_the_second_on,
    lazy_launches_on_alternating_streams_allocate_nothing,
    a_warm_step_through_pinned_memory_allocates_nothing,
    a_launch_makes_as_many_driver_calls_for_500_buffers_as_for_one: HostDriver,
];
