//! However large a graph is, only so many kernels are generated for it.

use cuda_graph::{Launch, OptimizeOptions, OptimizeReport, Result};
use cuda_graph_tests::fixture::setup;
use cuda_graph_tests::{cases, host_driver};

use crate::bench::{in_one_block, side_by_side, specialized, waiting_late};
use crate::counting::ALLOCATED;
use crate::rig::{add_with, assert_updated, chain, launched};

const OPS: u32 = 100_000;

/// Eight chains, with a thousand launch shapes among them. Gives the modules that were loaded.
fn compiled(options: OptimizeOptions) -> Result<(OptimizeReport, Option<u64>)> {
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

/// The bytes that a `set` with a new buffer allocates, which tell how much of the graph it looks at.
fn work_of_a_set(ops: usize, options: OptimizeOptions) -> Result<usize> {
    let (ctx, mut stream, k) = setup()?;
    let x = ctx.buffer_zeroed(ops + 2)?;
    let add = |at| Ok(k.add(&x.slice(at..=at)?, 1));
    let (graph, ids) = chain(&mut stream, (0..ops).map(add).collect::<Result<Vec<_>>>()?)?;
    let mut exec = graph.optimize_with(options)?.instantiate()?;
    exec.set(ids[0], add(ops)?)?;
    let before = ALLOCATED.get();
    assert_updated(exec.set(ids[1], add(ops + 1)?)?, 1);
    let work = ALLOCATED.get() - before;
    let words = launched(&exec, &stream, &x)?;
    assert_eq!((&words[..3], &words[ops..]), (&[0, 0, 1][..], &[1, 1][..]));
    Ok(work)
}

fn a_new_buffer_has_the_whole_graph_checked_only_with_merging_or_late_waits() -> Result<()> {
    for (options, grows) in [
        (OptimizeOptions::new().lanes(8), false),
        (specialized().lanes(8), false),
        (side_by_side(), true),
        (waiting_late(), true),
    ] {
        let (small, large) = (work_of_a_set(100, options)?, work_of_a_set(1000, options)?);
        assert_eq!(large > 4 * small, grows, "{options}: {small} and {large}");
    }
    Ok(())
}

cases![
    a_new_buffer_has_the_whole_graph_checked_only_with_merging_or_late_waits,
    merging_100_000_ops_compiles_a_bounded_number_of_kernels: NotUnderSanitizer + Timeout(300),
    specializing_100_000_ops_compiles_a_bounded_number_of_kernels: NotUnderSanitizer + Timeout(300),
];
