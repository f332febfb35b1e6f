//! A kernel's attributes, its occupancy, and large clusters.

use cuda_graph::ErrorKind::{InvalidInput, Unsupported};
use cuda_graph::{Context, Dynamic, Enqueue, Graph, InOut, Launch, Out, Result, sys};
use cuda_graph_tests::fixture::{assert_refused, driver_nodes};
use cuda_graph_tests::{cases, raw};

use crate::rig::{Rig, plans};

fn attributes_tell_what_the_source_declares() -> Result<()> {
    let kernel = Rig::new()?.module.kernel::<Dynamic>("reverse")?;
    let it = kernel.attributes()?;
    assert_eq!((it.max_threads(), it.static_shared_memory()), (64, 256));
    assert_eq!((it.local_memory(), it.required_cluster()), (0, None));
    assert_eq!((it.carveout(), it.allows_large_clusters()), (None, false));
    assert!((1..=255).contains(&it.registers()), "{it:?}");
    for percent in [Some(0), Some(100), None] {
        kernel.set_carveout(percent)?;
        assert_eq!(kernel.attributes()?.carveout(), percent);
    }
    let outcome = kernel.set_carveout(Some(101));
    assert_refused(outcome, InvalidInput, &["`reverse`", "101%"]);
    Ok(())
}

/// The carveout of each function that the driver's graph runs, which holds only kernels.
fn carveouts(ctx: &Context, graph: &Graph) -> Result<Vec<i32>> {
    let nodes = driver_nodes(graph)?;
    let carveout = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    // SAFETY: the graph keeps its nodes and their functions.
    let mut all = ctx.with_current(|| unsafe {
        Vec::from_iter(nodes.iter().map(|&node| {
            let params: sys::CUDA_KERNEL_NODE_PARAMS =
                raw::output(|it| sys::cuGraphKernelNodeGetParams_v2(node, it));
            raw::output(|it| sys::cuFuncGetAttribute(it, carveout, params.func))
        }))
    })?;
    all.sort_unstable();
    all.dedup();
    Ok(all)
}

fn every_kind_of_copy_has_the_carveout_whenever_it_is_set() -> Result<()> {
    for options in plans() {
        let r = Rig::new()?;
        let kernel = r.module.kernel::<Dynamic>("add_from_table")?;
        kernel.set_carveout(Some(25))?;
        let ops = [0, 1, 0, 1].map(|at| r.op("add_from_table", Some(at), Some(0)));
        let graph = r.chain(ops)?.0.optimize_with(options)?;
        assert_eq!(carveouts(&r.ctx, &graph)?, [25], "{options}");
        for (percent, expected) in [(Some(50), 50), (None, -1)] {
            kernel.set_carveout(percent)?;
            assert_eq!(carveouts(&r.ctx, &graph)?, [expected], "{options}");
        }
        graph.instantiate()?.launch(&r.stream)?;
        assert_eq!(r.words(), [21, 21, 1]);
    }
    Ok(())
}

fn a_merged_kernel_has_the_largest_carveout_of_its_members() -> Result<()> {
    let r = Rig::new()?;
    let names = ["plain", "apply_params"];
    let [first, second] = names.map(|name| r.module.kernel::<Dynamic>(name).unwrap());
    second.set_carveout(Some(75))?;
    let (graph, _) = r.chain(names.map(|name| r.op(name, Some(0), None)))?;
    let graph = graph.optimize_with(plans()[4])?;
    assert_eq!(graph.report().unwrap().merged_ops(), 2);
    assert_eq!(carveouts(&r.ctx, &graph)?, [75]);
    first.set_carveout(Some(25))?;
    assert_eq!(carveouts(&r.ctx, &graph)?, [75]);
    second.set_carveout(None)?;
    assert_eq!(carveouts(&r.ctx, &graph)?, [25]);
    Ok(())
}

fn occupancy_is_what_a_cooperative_launch_may_have() -> Result<()> {
    let r = Rig::new()?;
    let kernel = r.module.kernel::<(InOut<u32>,)>("apply_params")?;
    let most = kernel.attributes()?.max_shared_memory();
    for shared in [0, most] {
        let threads = kernel.suggested_block_size(shared)?;
        let blocks = kernel.occupancy(threads, shared)? * r.ctx.multiprocessors();
        let call = |blocks: u32| {
            let launch = Launch::new(blocks, threads).shared_memory(shared);
            // SAFETY: the kernel updates one word.
            unsafe { kernel.call(launch.cooperative(), (&r.x[0],)) }
        };
        (&r.stream).enqueue(call(blocks))?;
        let outcome = (&r.stream).enqueue(call(blocks + 1));
        assert_refused(outcome, InvalidInput, &["at once"]);
    }
    assert_eq!(r.words()[0], 7);
    assert_eq!(kernel.occupancy(32, most)?, 1);
    assert_eq!(kernel.occupancy(32, most + 1)?, 0);
    assert_eq!(kernel.occupancy(u32::MAX, 0)?, 0);
    assert_refused(kernel.occupancy(0, 0), InvalidInput, &["one thread"]);
    let outcome = kernel.suggested_block_size(most + 1);
    assert_refused(outcome, InvalidInput, &["shared memory"]);
    Ok(())
}

fn no_block_size_runs_more_threads_than_the_suggested_one() -> Result<()> {
    let module = Rig::new()?.module;
    let bounded = module.kernel::<Dynamic>("reverse")?;
    assert_eq!(bounded.suggested_block_size(0)?, 64);
    let kernel = module.kernel::<Dynamic>("plain")?;
    let running = |threads| Ok(kernel.occupancy(threads, 0)? * threads);
    let all = (32..=1024).step_by(32).map(running);
    let most = all.collect::<Result<Vec<u32>>>()?.into_iter().max();
    assert_eq!(Some(running(kernel.suggested_block_size(0)?)?), most);
    Ok(())
}

fn has_room_for_16() -> bool {
    raw::compute_capability(0) == (9, 0)
}

fn clusters_of_16_run_once_the_kernel_allows_them() -> Result<()> {
    let r = Rig::of(kernels::CLUSTER)?;
    let kernel = r.module.kernel::<(Out<u32>,)>("cluster_size")?;
    let size = r.ctx.buffer_zeroed(3)?;
    // SAFETY: the kernel writes three words.
    let call = |blocks: u32| unsafe { kernel.call(Launch::new(32, 32).cluster(blocks), (&size,)) };
    let outcome = (&r.stream).enqueue(call(16));
    assert_refused(outcome, InvalidInput, &["`Kernel::allow_large_clusters`"]);
    kernel.allow_large_clusters()?;
    assert!(kernel.attributes()?.allows_large_clusters());
    (&r.stream).enqueue(call(16))?;
    assert_eq!(r.stream.read(&size)?, [16, 1, 1]);
    let outcome = (&r.stream).enqueue(call(32));
    assert_refused(outcome, InvalidInput, &["32 blocks", "has room for"]);
    for options in plans() {
        let (graph, _) = r.chain([r.basic.mul(&size, 0), call(16), r.basic.add(&size, 1)])?;
        let exec = graph.optimize_with(options)?.instantiate()?;
        exec.launch(&r.stream)?;
        assert_eq!(r.stream.read(&size)?, [17, 2, 2], "{options}");
    }
    let pairs = r.module.kernel::<Dynamic>("cluster_size_of_pairs")?;
    assert_eq!(pairs.attributes()?.required_cluster(), Some([2, 1, 1]));
    Ok(())
}

fn an_old_device_has_no_large_clusters() -> Result<()> {
    let kernel = Rig::new()?.module.kernel::<Dynamic>("plain")?;
    assert_refused(kernel.allow_large_clusters(), Unsupported, &["9.0"]);
    assert!(!kernel.attributes()?.allows_large_clusters());
    Ok(())
}

cases![
    attributes_tell_what_the_source_declares,
    every_kind_of_copy_has_the_carveout_whenever_it_is_set,
    a_merged_kernel_has_the_largest_carveout_of_its_members,
    occupancy_is_what_a_cooperative_launch_may_have,
    no_block_size_runs_more_threads_than_the_suggested_one,
    clusters_of_16_run_once_the_kernel_allows_them: When("compute capability 9.0", has_room_for_16),
    an_old_device_has_no_large_clusters: HostDriver + Env("HOST_DRIVER_CAPABILITY", "80"),
];
