//! However large a graph is, only so many kernels are generated for it.

use cuda_graph::{Launch, OptimizeReport, Result};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver};

use crate::bench::{in_one_block, specialized};
use crate::rig::{add_with, chain, launched};

const OPS: u32 = 100_000;

/// Eight chains, with a thousand launch shapes among them. Gives the modules that were loaded.
fn compiled(options: cuda_graph::OptimizeOptions) -> Result<(OptimizeReport, Option<u64>)> {
    let (ctx, mut stream, k) = setup()?;
    let (x, mut rng) = (ctx.buffer_zeroed(8)?, fastrand::Rng::with_seed(1));
    let ops = (0..OPS as usize).map(|at| {
        let launch = Launch::new(
            1,
            [rng.u32(1..=8), at as u32 % 1000 + 1][usize::from(at % 97 == 0)],
        );
        add_with(&k, launch, &x.slice(at % 8..=at % 8)?, 1)
    });
    let (graph, _) = chain(&mut stream, ops.collect::<Result<Vec<_>>>()?)?;
    let modules = || host_driver::is_present().then(|| host_driver::live(Some("module")));
    let (before, graph) = (modules(), graph.optimize_with(options)?);
    let loaded = modules().zip(before).map(|(now, before)| now - before);
    let (report, exec) = (graph.report().unwrap(), graph.instantiate()?);
    assert_eq!(launched(&exec, &stream, &x)?, [OPS / 8; 8]);
    Ok((report, loaded))
}

fn merging_100_000_ops_compiles_a_bounded_number_of_kernels() -> Result<()> {
    let (report, loaded) = compiled(in_one_block().merge_side_by_side(true))?;
    assert!(report.merged_launches() >= 64, "{report}");
    // A kind can be compiled with and without a wait and a trigger.
    assert!(loaded <= Some(4 * 64 + 3), "{loaded:?} modules");
    Ok(())
}

fn specializing_100_000_ops_compiles_a_bounded_number_of_kernels() -> Result<()> {
    let (report, loaded) = compiled(specialized())?;
    assert!(report.specialized_ops() > 90_000, "{report}");
    assert!(loaded <= Some(128 + 3), "{loaded:?} modules");
    Ok(())
}

cases![
    merging_100_000_ops_compiles_a_bounded_number_of_kernels: NotUnderSanitizer + Timeout(300),
    specializing_100_000_ops_compiles_a_bounded_number_of_kernels: NotUnderSanitizer + Timeout(300),
];
