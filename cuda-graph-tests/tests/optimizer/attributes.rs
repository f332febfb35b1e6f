//! A function's attributes and a stream's priority, through capture, optimizing and updates.

use cuda_graph::sys::{self, CUfunction_attribute as Attribute};
use cuda_graph::{
    Buffer, Context, Enqueue, Graph, InstantiateOptions, Kernel, Launch, Op, Out, Result,
};
use cuda_graph_tests::fixture::{capture, driver_nodes, setup};
use cuda_graph_tests::{cases, raw};

use crate::rig::{add_with, assert_rebuilt, assert_updated, chain, exec_of, launched, words};
use crate::{optimized, options};

type ClusterSize = Kernel<(Out<u32>,)>;

fn cluster_size(kernel: &ClusterSize, out: &Buffer<u32>) -> Op {
    assert_eq!(out.len(), 3);
    // SAFETY: the kernel writes three elements.
    unsafe { kernel.call(Launch::new(8, 32), (out,)) }
}

fn set_attribute(
    ctx: &Context,
    function: sys::CUfunction,
    attribute: Attribute,
    value: i32,
) -> Result<()> {
    // SAFETY: each caller holds the kernel.
    ctx.with_current(|| raw::check(unsafe { sys::cuFuncSetAttribute(function, attribute, value) }))
}

fn priorities(graph: &Graph) -> Result<Vec<i32>> {
    let of = |node| {
        let mut value = sys::CUlaunchAttributeValue::default();
        let id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY;
        // SAFETY: the node is a kernel of a live graph, and the call fills that field.
        unsafe {
            raw::check(sys::cuGraphKernelNodeGetAttribute(node, id, &mut value));
            value.priority
        }
    };
    Ok(driver_nodes(graph)?.into_iter().map(of).collect())
}

fn a_required_cluster_size_holds_when_optimized() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let kernel: ClusterSize = ctx.load_module(kernels::CLUSTER)?.kernel("cluster_size")?;
    for (side, size) in [
        (Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, 4),
        (Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, 1),
        (Attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH, 1),
    ] {
        set_attribute(&ctx, kernel.as_raw(), side, size)?;
    }
    let out = ctx.buffer_zeroed(3)?;
    let ops = [k.add(&out, 7), cluster_size(&kernel, &out), k.mul(&out, 10)];
    let exec = optimized(&mut stream, ops)?.instantiate()?;
    assert_eq!(launched(&exec, &stream, &out)?, [40, 10, 10]);
    Ok(())
}

fn an_edited_kernel_has_the_carveout_of_the_users() -> Result<()> {
    const CARVEOUT: Attribute = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    let (ctx, mut stream, k) = setup()?;
    let ([x], add) = (words(&ctx), k.module.kernel::<(u64, u32, u32)>("add_u32")?);
    // The second value is set after the copy has been compiled.
    for percent in [50, 25] {
        set_attribute(&ctx, add.as_raw(), CARVEOUT, percent)?;
        let graph = optimized(&mut stream, [k.mul(&x, 1), k.add(&x, 1)])?;
        let (mut params, mut value) = (sys::CUDA_KERNEL_NODE_PARAMS::default(), 0);
        let node = driver_nodes(&graph)?[1];
        // SAFETY: the node is a kernel of a live graph, which keeps its function.
        ctx.with_current(|| unsafe {
            raw::check(sys::cuGraphKernelNodeGetParams_v2(node, &mut params));
            raw::check(sys::cuFuncGetAttribute(&mut value, CARVEOUT, params.func));
        })?;
        assert_ne!(params.func, add.as_raw());
        assert_eq!(value, percent);
    }
    Ok(())
}

fn every_update_takes_the_new_kernels_cluster_size() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (module, out) = (ctx.load_module(kernels::CLUSTER)?, ctx.buffer_zeroed(3)?);
    let plain = cluster_size(&module.kernel("cluster_size")?, &out);
    let pairs = cluster_size(&module.kernel("cluster_size_of_pairs")?, &out);
    let turns = [(&pairs, 2), (&plain, 1), (&pairs, 2), (&plain, 1)];

    let (mut exec, id) = exec_of(&ctx, plain.clone())?;
    for (op, size) in turns {
        assert_rebuilt(exec.set(id, op.clone())?, "cluster");
        assert_eq!(launched(&exec, &stream, &out)?, [size, 1, 1]);
    }
    for (op, size) in turns {
        exec.refresh(|q| q.enqueue(op.clone()))?;
        assert_eq!(launched(&exec, &stream, &out)?, [size, 1, 1]);
    }
    for (op, size) in turns {
        exec.update(&chain(&mut stream, [op.clone()])?.0)?;
        assert_eq!(launched(&exec, &stream, &out)?, [size, 1, 1]);
    }
    for (op, size) in turns {
        exec.update_or_rebuild(chain(&mut stream, [op.clone()])?.0)?;
        assert_eq!(launched(&exec, &stream, &out)?, [size, 1, 1]);
    }
    Ok(())
}

fn a_node_has_its_streams_priority_unless_it_has_its_own() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let ([x], mut stream) = (words(&ctx), ctx.stream_with_priority(-2)?);
    let own = add_with(&k, Launch::new(1, 1).priority(-1), &x, 1)?;
    let (graph, _) = chain(&mut stream, [k.add(&x, 1), own, k.mul(&x, 10)])?;
    assert_eq!(priorities(&graph)?, [-2, -1, -2]);
    assert_eq!(priorities(&graph.try_clone()?)?, [-2, -1, -2]);
    assert_eq!(priorities(&graph.optimize_with(options())?)?, [-2, -1, -2]);
    Ok(())
}

fn a_joined_stream_has_a_priority_of_its_own() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, y], event) = (words(&ctx), ctx.internal_event()?);
    let side = ctx.stream_with_priority(-3)?;
    let mut side = &side;
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.add(&x, 1))?;
        q.enqueue(Op::record(&event))?;
        side.enqueue(Op::wait(&event))?;
        side.enqueue(k.add(&y, 1))?;
        side.enqueue(Op::record(&event))?;
        q.enqueue(Op::wait(&event))
    })?;
    assert_eq!(priorities(&graph)?, [0, -3]);
    Ok(())
}

fn an_op_that_is_set_keeps_its_nodes_priority_with_no_rebuild() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let ([x], mut stream) = (words(&ctx), ctx.stream_with_priority(-2)?);
    let (graph, ids) = chain(&mut stream, [k.add(&x, 1), k.mul(&x, 10)])?;
    let mut exec = graph.instantiate_with(InstantiateOptions::new().node_priority(true))?;
    assert_updated(exec.set(ids[0], k.add(&x, 2))?, 1);
    let refreshed = exec.refresh(|q| {
        q.enqueue(k.add(&x, 3))
            .and_then(|_| q.enqueue(k.mul(&x, 10)))
    })?;
    assert_updated(refreshed, 1);
    // With that option the driver refuses an update that changes a priority.
    exec.update(&chain(&mut stream, [k.add(&x, 4), k.mul(&x, 10)])?.0)?;
    assert_eq!(launched(&exec, &stream, &x)?, [40]);
    Ok(())
}

cases![
    a_required_cluster_size_holds_when_optimized: Capability(9, 0),
    an_edited_kernel_has_the_carveout_of_the_users: Capability(9, 0),
    every_update_takes_the_new_kernels_cluster_size: Capability(9, 0),
    a_node_has_its_streams_priority_unless_it_has_its_own,
    a_joined_stream_has_a_priority_of_its_own,
    an_op_that_is_set_keeps_its_nodes_priority_with_no_rebuild,
];
