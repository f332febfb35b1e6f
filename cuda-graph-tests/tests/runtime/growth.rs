//! One call does the same work beside ten times as many of its kind.

use cuda_graph::{Context, Enqueue, ErrorKind, Graph, Op, Result, Update};
use cuda_graph_tests::fixture::{assert_refused, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::counting::usage;

/// Points each of `count` copies at other pinned memory, and gives the allocations for each.
fn set_pinned_copies(count: usize) -> Result<u64> {
    let ctx = Context::new(0)?;
    let (stream, to, mut graph) = (ctx.stream()?, ctx.buffer_zeroed(count)?, Graph::new(&ctx));
    let mut copies = Vec::new();
    for index in 0..count {
        let (old, new) = (ctx.pinned_zeroed(1)?, ctx.pinned_from(&[index])?);
        let place = to.slice(index..=index)?;
        copies.push((graph.add(Op::copy(&old, &place), &[])?, old, new, place));
    }
    let mut exec = graph.instantiate()?;
    let before = usage().allocations;
    for (id, _, new, place) in &copies {
        let update = exec.set(*id, Op::copy(new, place))?;
        assert!(matches!(update, Update::Updated { .. }), "{update}");
    }
    let allocations = usage().allocations - before;

    let _old: Vec<_> = copies.iter().map(|it| it.1.lock()).collect::<Result<_>>()?;
    for (_, _, new, _) in copies.iter().step_by(count / 10) {
        let _guard = new.lock()?;
        assert_refused(exec.launch(&stream), ErrorKind::Busy, &["locked"]);
    }
    exec.launch(&stream)?;
    assert_eq!(stream.read(&to)?, Vec::from_iter(0..count));
    Ok(allocations / count as u64)
}

fn setting_a_pinned_copy_allocates_no_more_among_ten_times_as_many() -> Result<()> {
    assert_eq!(set_pinned_copies(1000)?, set_pinned_copies(100)?);
    Ok(())
}

fn pinned_memory_guards_an_exec_until_its_last_copy_is_replaced() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let (old, new) = (ctx.pinned_from(&[1u32])?, ctx.pinned_from(&[2u32])?);
    let (to, mut graph) = (ctx.buffer_zeroed(2)?, Graph::new(&ctx));
    let places = [to.slice(..1)?, to.slice(1..)?];
    let first = graph.add(Op::copy(&old, &places[0]), &[])?;
    let second = graph.add(Op::copy(&old, &places[1]), &[])?;
    let (mut exec, _guard) = (graph.instantiate()?, old.lock()?);
    exec.set(first, Op::copy(&new, &places[0]))?;
    assert_refused(exec.launch(&stream), ErrorKind::Busy, &["locked"]);
    exec.set(second, Op::copy(&new, &places[1]))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&to)?, [2, 2]);
    Ok(())
}

fn making_a_stream_calls_the_driver_no_more_among_ten_times_as_many() -> Result<()> {
    let calls_for_each = |count: u32| -> Result<u64> {
        let (ctx, reader, basic) = setup()?;
        let (x, mut streams) = (ctx.buffer_zeroed(count as usize)?, Vec::new());
        let before = host_driver::call_count(None);
        for index in 0..count as usize {
            let mut stream = ctx.stream()?;
            stream.enqueue(basic.add(&x.slice(index..=index)?, 1))?;
            streams.push(stream);
        }
        let calls = host_driver::call_count(None) - before;
        streams.iter().try_for_each(|it| reader.follow(it))?;
        assert_eq!(reader.read(&x)?.iter().sum::<u32>(), count);
        Ok(calls / u64::from(count))
    };
    assert!(calls_for_each(1000)? <= calls_for_each(100)? + 1);
    Ok(())
}

cases![
    setting_a_pinned_copy_allocates_no_more_among_ten_times_as_many,
    pinned_memory_guards_an_exec_until_its_last_copy_is_replaced,
    making_a_stream_calls_the_driver_no_more_among_ten_times_as_many: HostDriver,
];
