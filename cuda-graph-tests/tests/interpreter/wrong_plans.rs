//! A false signature or a wrong plan fails on every seed, even where the values come out right.

use std::ptr::null_mut;

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, Graph, In, InOut, Launch, Op, OptimizeOptions, Result, Stream,
};
use cuda_graph_tests::fixture::{Basic, capture, setup};
use cuda_graph_tests::{cases, host_driver, raw};

use crate::messages::{assert_fails, assert_no_race, assert_races};

/// `x[0] += 1`, by a kernel whose signature says that it only reads.
fn secret_add(k: &Basic, x: &Buffer<u32>) -> Result<Op> {
    let add = k.module.kernel::<(In<u32>, u32, u32)>("add_u32")?;
    // SAFETY: it stays inside `x`, and the host driver runs one node at a time.
    Ok(unsafe { add.call(Launch::new(1, 1), (x, 1, 1)) })
}

fn side_by_side(queue: &mut impl Enqueue, ops: [Op; 2]) -> Result<()> {
    queue.fork(|fork| {
        ops.into_iter()
            .try_for_each(|op| fork.branch(|q| q.enqueue(op)).map(drop))
    })
}

fn in_a_row(stream: &mut Stream, ops: [Op; 2]) -> Result<Graph> {
    capture(stream, |q| {
        ops.into_iter().try_for_each(|op| q.enqueue(op).map(drop))
    })
}

fn replay(stream: &Stream, graph: Graph) -> Result<impl FnMut()> {
    let exec = graph.instantiate()?;
    Ok(move || {
        exec.launch(stream).unwrap();
        stream.synchronize().unwrap();
    })
}

fn dropping_a_needed_edge_is_a_race() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let graph = in_a_row(&mut stream, [k.add(&x, 1), k.add(&x, 2)])?;
    let graph = graph.optimize_with(OptimizeOptions::new().programmatic(false))?;
    let (handle, raw_ctx) = (graph.as_raw()?, raw::Context::new(0));
    let copy = raw::output(|out| cu!(sys::cuGraphClone(out, handle)));
    let (copy, raw_stream) = (
        cu!(raw::Graph::from_handle(&raw_ctx, copy)),
        raw_ctx.stream(),
    );
    let replay_copy = || {
        let exec = copy.instantiate();
        cu!(exec.launch(&raw_stream));
        raw_stream.synchronize();
    };
    assert_no_race(replay_copy);

    let (handle, mut from, mut to) = (copy.handle(), null_mut(), null_mut());
    ok!(sys::cuGraphGetEdges_v2(
        handle,
        &mut from,
        &mut to,
        null_mut(),
        &mut 1
    ));
    ok!(sys::cuGraphRemoveDependencies_v2(
        handle,
        &from,
        &to,
        null_mut(),
        1
    ));
    assert_races(&["`add_u32`", "no edge orders them"], replay_copy);
    Ok(())
}

fn dropping_the_injected_wait_is_a_race() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let edited = in_a_row(&mut stream, [k.add(&x, 1), k.add(&x, 2)])?.optimize()?;
    let add = k.module.kernel::<(InOut<u32>, u32, u32)>("add_u32")?;
    // SAFETY: the kernel does not wait, but the host driver runs one node at a time.
    let unedited = unsafe { add.assume_waits().call(Launch::new(1, 1), (&x, 2, 1)) };
    let unedited = in_a_row(&mut stream, [k.add(&x, 1), unedited])?.optimize()?;
    for graph in [&edited, &unedited] {
        assert_eq!(graph.report().unwrap().programmatic_edges(), 1);
    }
    assert_no_race(replay(&stream, edited)?);
    assert_races(
        &["`add_u32`", "griddepcontrol.wait"],
        replay(&stream, unedited)?,
    );
    Ok(())
}

fn a_reader_forked_beside_a_kernel_that_writes_its_in_buffer_is_a_race() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, y) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let ops = [secret_add(&k, &x)?, k.sum(&y, &x, &x)];
    let graph = capture(&mut stream, |q| side_by_side(q, ops))?;
    assert!(graph.validate().is_valid());
    // The optimizer reads the store in the PTX, and orders the two unless it is told not to.
    assert_no_race(replay(&stream, graph.try_clone()?.optimize()?)?);
    let trusting = OptimizeOptions::new().trust_forks(true);
    for graph in [graph.try_clone()?.optimize_with(trusting)?, graph] {
        assert_races(&["`add_u32`", "`sum_u32`"], replay(&stream, graph)?);
    }
    Ok(())
}

fn nodes_race_inside_a_loop_body_and_with_a_node_beside_the_loop() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let words = ctx.buffer_zeroed::<u32>(4)?;
    let [x, y, turns, go_on] = [0, 1, 2, 3].map(|at| words.slice(at..at + 1).unwrap());
    let (limit, reader) = (ctx.loop_limit(9)?, k.sum(&y, &x, &x));
    let mut graph = |inside: Op, beside: Op| {
        capture(&mut stream, |q| {
            q.enqueue(Op::fill(&turns, 0))?;
            q.enqueue(Op::fill(&go_on, 1))?;
            q.fork(|fork| {
                fork.branch(|q| q.enqueue(beside))?;
                fork.branch(|q| {
                    q.while_loop(&go_on, &limit, |q| {
                        side_by_side(q, [secret_add(&k, &x)?, inside])?;
                        q.enqueue(k.add(&turns, 1))?;
                        q.enqueue(k.less_than(&go_on, &turns, 3))
                    })
                })
            })
        })
    };
    let sound = graph(Op::empty(), Op::empty())?;
    let racing = [
        graph(reader.clone(), Op::empty())?,
        graph(Op::empty(), reader)?,
    ];
    assert_no_race(replay(&stream, sound)?);
    assert_eq!(limit.turns(&stream)?, 3);
    for graph in racing {
        assert_races(&["`add_u32`", "`sum_u32`"], replay(&stream, graph)?);
    }
    Ok(())
}

fn long_branches_that_read_what_came_before_them_do_not_race() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let words = ctx.buffer_zeroed::<u32>(3)?;
    let [filled, x, y] = [0, 1, 2].map(|at| words.slice(at..at + 1).unwrap());
    let mut graph = Graph::new(&ctx);
    let first = graph.add(Op::fill(&filled, 7), &[])?;
    for to in [&x, &y] {
        (0..5000).try_fold(first, |last, _| graph.add(Op::copy(&filled, to), &[last]))?;
    }
    assert_no_race(replay(&stream, graph)?);
    assert_eq!(stream.read(&words)?, [7; 3]);
    Ok(())
}

fn a_race_that_is_not_expected_fails_the_next_wait() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (x, y) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let ops = [secret_add(&k, &x)?, Op::copy(&x, &y)];
    let graph = capture(&mut stream, |q| side_by_side(q, ops))?;
    assert!(graph.validate().is_valid());
    graph.instantiate()?.launch(&stream)?;
    let code = CUresult::CUDA_ERROR_LAUNCH_FAILED;
    assert_fails(stream.synchronize(), code, &["two nodes of a graph race"]);
    assert_eq!(host_driver::violations(), 1);
    Ok(())
}

cases![
    dropping_a_needed_edge_is_a_race: HostDriver,
    dropping_the_injected_wait_is_a_race: HostDriver,
    a_reader_forked_beside_a_kernel_that_writes_its_in_buffer_is_a_race: HostDriver,
    nodes_race_inside_a_loop_body_and_with_a_node_beside_the_loop: HostDriver,
    long_branches_that_read_what_came_before_them_do_not_race: HostDriver,
    a_race_that_is_not_expected_fails_the_next_wait: HostDriver + Isolated + Violations,
];
