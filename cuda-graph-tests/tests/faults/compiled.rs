//! Plans with merged and specialized kernels. One that cannot be loaded is done without.

use cuda_graph::{Enqueue, Graph, OptimizeOptions, Result};
use cuda_graph_tests::cases;

use crate::sweep::sweep;
use crate::trial::Trial;
use crate::updates::{change, change_again};

fn plans() -> [OptimizeOptions; 2] {
    let options = OptimizeOptions::new();
    [
        options.merge_in_one_block(256).merge_side_by_side(true),
        options.specialize(true).late_wait(true),
    ]
}

/// Adds 3 and `amount`.
fn step(t: &Trial, q: &mut dyn Enqueue, amount: u32) -> Result<()> {
    let mut ops = [1, 2, amount].into_iter().map(|it| t.add(it));
    ops.try_for_each(|op| q.enqueue(op).map(drop))
}

fn graph(t: &Trial, amount: u32) -> Result<Graph> {
    t.capture(|q| step(t, q, amount))
}

fn a_graph_is_compiled_instantiated_and_cloned() {
    for options in plans() {
        sweep(|t| {
            let graph = graph(t, 4)?;
            t.arm();
            let graph = t.consume(graph, |graph| graph.optimize_with(options))?;
            let exec = t.consume(graph, |graph| graph.instantiate())?;
            t.launch(&exec, 7)?;
            t.launch(&t.attempt(|| exec.try_clone())?, 7)
        });
    }
}

fn a_compiled_exec_takes_each_kind_of_update() {
    for options in plans() {
        sweep(|t| {
            let (whole, graph) = (graph(t, 6)?, graph(t, 4)?.optimize_with(options)?);
            let report = graph.report().unwrap();
            assert_eq!(report.merged_ops() + report.specialized_ops(), 3);
            let last = graph.nodes()[2].id();
            let exec = &mut graph.instantiate()?;
            change(t, exec, [7, 8], |exec| exec.set(last, t.add(5)))?;
            change_again(t, exec, [8, 9], |exec| exec.update(&whole))?;
            change_again(t, exec, [9, 10], |exec| exec.refresh(|q| step(t, q, 7)))?;
            let other = t.basic.mul(&t.total, 1);
            change_again(t, exec, [10, 3], |exec| exec.set(last, other.clone()))?;
            let first = exec.nodes()[0].id();
            change_again(t, exec, [3, 2], |exec| exec.set_enabled(first, false))?;
            change_again(t, exec, [2, 3], |exec| exec.set_enabled(first, true))
        });
    }
}

cases![
    a_graph_is_compiled_instantiated_and_cloned: HostDriver,
    a_compiled_exec_takes_each_kind_of_update: HostDriver,
];
