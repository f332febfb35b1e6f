//! Graphs and queued work keep alive what they use.

use cuda_graph::{Buffer, Context, Enqueue, Graph, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, capture, setup, without_leaks};

use crate::common::{LONG, Watch, chain, exec_of};

fn replay_after_dropping_its_output_leaves_the_next_buffer_alone() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    for allocate in [Context::buffer_zeroed::<u32>, Context::buffer_unpooled] {
        let a = allocate(&ctx, 64)?;
        let exec = capture(&mut stream, |q| q.enqueue(basic.add(&a, 1)))?.instantiate()?;
        drop(a);
        let b = allocate(&ctx, 64)?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&b)?, [0; 64]);
    }
    Ok(())
}

fn queued_work_on_a_dropped_buffer_leaves_the_next_buffer_alone() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    for as_graph in [false, true] {
        let a = ctx.buffer_from(&[100])?;
        let op = basic.slow_add(&a, 1, LONG);
        drop(a);
        match as_graph {
            true => exec_of(&ctx, [op])?.launch(&stream)?,
            false => stream.enqueue(op).map(drop)?,
        }
        let b = ctx.buffer_zeroed::<u32>(1)?;
        assert_eq!(stream.read(&b)?, [0], "as a graph: {as_graph}");
    }
    Ok(())
}

fn an_old_graph_gives_its_old_answer_after_the_workspace_has_grown() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let out = ctx.buffer_zeroed::<u32>(2)?;
    let mut record = |workspace: &Buffer<u32>| -> Result<_> {
        Ok(capture(&mut stream, |q| {
            q.enqueue(Op::copy(&workspace.slice(..2)?, &out))
        })?
        .instantiate()?)
    };
    let mut workspace = ctx.buffer_from(&[1; 2])?;
    let old = record(&workspace)?;
    workspace = ctx.buffer_from(&[2; 4096])?;
    let new = record(&workspace)?;
    let _squatter = ctx.buffer_from(&[3u32; 2])?;
    for (exec, answer) in [(new, 2), (old, 1)] {
        exec.launch(&stream)?;
        assert_eq!(stream.read(&out)?, [answer; 2]);
    }
    Ok(())
}

fn an_upload_replays_the_values_that_it_was_captured_with() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (x, other) = (
        ctx.buffer_zeroed::<u32>(300)?,
        ctx.buffer_zeroed::<u32>(300)?,
    );
    let temporary: Vec<u32> = (0..300).collect();
    let exec = capture(&mut stream, |q| q.enqueue(Op::upload(&temporary, &x)))?.instantiate()?;
    drop(temporary);
    for junk in 1..3 {
        let reused = vec![junk; 300];
        stream.enqueue(Op::upload(&reused, &other))?;
        stream.enqueue(Op::copy(&other, &x))?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, Vec::from_iter(0..300));
    }
    Ok(())
}

fn an_exec_launches_after_all_that_made_it_is_dropped() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (x, host) = (ctx.buffer_from(&[4])?, ctx.pinned_zeroed(1)?);
        let graph = capture(&mut stream, |q| {
            q.enqueue(basic.mul(&x, 2))?;
            q.enqueue(Op::record(&ctx.event()?))?;
            q.enqueue(Op::copy(&x, &host))
        })?;
        drop((ctx, stream, basic, x));
        let exec = graph.instantiate()?;
        exec.context().trim_memory()?;
        exec.launch(&exec.context().stream()?.handle())?;
        assert_eq!(*host.lock()?, [8]);
        Ok(())
    })
}

fn a_launch_completes_in_every_order_of_drops() -> Result<()> {
    for mut order in 0..24 {
        without_leaks(|| {
            let (ctx, stream, basic) = setup()?;
            let (x, host) = (ctx.buffer_from(&[4])?, ctx.pinned_zeroed(1)?);
            let exec = exec_of(&ctx, [basic.slow_add(&x, 1, 1000), Op::copy(&x, &host)])?;
            drop(x);
            exec.launch(&stream)?;
            let mut values: Vec<Box<dyn Send>> = vec![
                Box::new(ctx),
                Box::new(stream),
                Box::new(basic),
                Box::new(exec),
            ];
            for left in (1..=values.len()).rev() {
                drop(values.remove(order % left));
                order /= left;
            }
            assert_eq!(*host.lock()?, [5]);
            Ok(())
        })?;
    }
    Ok(())
}

fn each_holder_in_turn_keeps_a_buffer_and_the_last_lets_it_go() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, watch) = Watch::new(&ctx, &[1])?;
    let op = basic.add(&x.slice(..)?, 1);
    drop(x);
    assert!(watch.is_alive(), "the op");
    let child = chain(&ctx, [op])?;
    assert!(watch.is_alive(), "the graph");
    let parent = chain(&ctx, [Op::child(&child)])?;
    drop(child);
    assert!(watch.is_alive(), "the parent graph");
    let exec = parent.instantiate()?;
    assert!(watch.is_alive(), "the exec");
    let gate = Gate::shut(&stream)?;
    exec.launch(&stream)?;
    exec.dispose()?;
    assert!(watch.is_alive(), "the launch");
    drop(gate);
    stream.synchronize()?;
    assert!(!watch.is_alive());
    Ok(())
}

fn queued_launches_keep_the_buffer_that_an_update_replaces() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let ((old, watch), new) = (Watch::new(&ctx, &[1])?, ctx.buffer_from(&[100])?);
    let (total, mut graph) = (ctx.buffer_zeroed(1)?, Graph::new(&ctx));
    let delay = graph.add(basic.slow_add(&total, 0, LONG), &[])?;
    let id = graph.add(basic.sum(&total, &total, &old), &[delay])?;
    let mut exec = graph.instantiate()?;
    (0..3).try_for_each(|_| exec.launch(&stream))?;
    exec.set(id, basic.sum(&total, &total, &new))?;
    drop(old);
    let _squatter = ctx.buffer_from(&[10_000u32])?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&total)?, [103]);
    assert!(!watch.is_alive());
    Ok(())
}

cases![
    replay_after_dropping_its_output_leaves_the_next_buffer_alone,
    queued_work_on_a_dropped_buffer_leaves_the_next_buffer_alone,
    an_old_graph_gives_its_old_answer_after_the_workspace_has_grown,
    an_upload_replays_the_values_that_it_was_captured_with,
    an_exec_launches_after_all_that_made_it_is_dropped,
    a_launch_completes_in_every_order_of_drops,
    each_holder_in_turn_keeps_a_buffer_and_the_last_lets_it_go,
    queued_launches_keep_the_buffer_that_an_update_replaces,
];
