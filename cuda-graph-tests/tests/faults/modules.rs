//! A module's kernels and variables.

use cuda_graph::{Dynamic, Enqueue, InOut, Launch, Op, OptimizeOptions, Out};
use cuda_graph_tests::cases;

use crate::sweep::sweep;

fn a_constant_is_found_written_and_read_by_an_optimized_graph() {
    sweep(|t| {
        let module = t.ctx.load_module(kernels::MODULES)?;
        let apply = module.kernel::<(InOut<u32>,)>("apply_params")?;
        t.arm();
        let depth = t.attempt(|| module.global::<u32>("depth"))?;
        let params = t.attempt(|| module.global::<u32>("params"))?;
        // SAFETY: the kernel updates one word.
        let apply = unsafe { apply.call(Launch::new(1, 1), (&t.total,)) };
        let (factor, offset) = (params.slice(..1)?, params.slice(1..)?);
        let ops = [Op::fill(&factor, 1), Op::copy(&depth, &offset), apply];
        let step = |q: &mut dyn Enqueue| {
            ops.iter()
                .try_for_each(|it| q.enqueue(it.clone()).map(drop))
        };
        let graph = t.attempt(|| t.capture(step))?;
        let graph = t.consume(graph, |graph| graph.optimize())?;
        t.launch(&t.consume(graph, |graph| graph.instantiate())?, 7)
    });
}

fn kernels_are_listed_found_and_asked_about() {
    sweep(|t| {
        let module = t.ctx.load_module(kernels::MODULES)?;
        t.arm();
        assert_eq!(t.attempt(|| module.kernel_names())?.len(), 16);
        let kernel = t.attempt(|| module.kernel::<Dynamic>("scale<float>"))?;
        assert_eq!(t.attempt(|| kernel.attributes())?.max_threads(), 1024);
        assert_eq!(t.attempt(|| kernel.suggested_block_size(60 << 10))?, 1024);
        assert_eq!(t.attempt(|| kernel.occupancy(1024, 0))?, 2);
        Ok(())
    });
}

fn a_carveout_is_set_on_a_kernel_that_has_been_merged() {
    sweep(|t| {
        let kernel = t.basic.module.kernel::<Dynamic>("add_u32")?;
        let graph = t.capture(|q| (1..=2).try_for_each(|it| q.enqueue(t.add(it)).map(drop)))?;
        let graph = graph.optimize_with(OptimizeOptions::new().merge_in_one_block(256))?;
        let exec = graph.instantiate()?;
        t.arm();
        t.attempt(|| kernel.set_carveout(Some(50)))?;
        assert_eq!(t.attempt(|| kernel.attributes())?.carveout(), Some(50));
        t.launch(&exec, 3)
    });
}

fn large_clusters_are_allowed_and_launched() {
    sweep(|t| {
        let module = t.ctx.load_module(kernels::CLUSTER)?;
        let kernel = module.kernel::<(Out<u32>,)>("cluster_size")?;
        // SAFETY: the kernel writes three words.
        let op = unsafe { kernel.call(Launch::new(16, 1).cluster(16), (&t.scratch,)) };
        t.arm();
        t.attempt(|| kernel.allow_large_clusters())?;
        t.attempt(|| (&t.stream).enqueue(op.clone()))?;
        assert_eq!(t.attempt(|| t.stream.read(&t.scratch))?, [16, 1, 1, 0]);
        Ok(())
    });
}

cases![
    a_constant_is_found_written_and_read_by_an_optimized_graph: HostDriver,
    kernels_are_listed_found_and_asked_about: HostDriver,
    a_carveout_is_set_on_a_kernel_that_has_been_merged: HostDriver,
    large_clusters_are_allowed_and_launched: HostDriver,
];
