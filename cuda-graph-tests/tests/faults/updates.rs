//! Each way to change an exec. After an error, the exec runs as before.

use cuda_graph::{Enqueue, Graph, GraphExec, Op, Result};
use cuda_graph_tests::cases;

use crate::pieces::{self, Piece};
use crate::sweep::{sweep, sweep_each};
use crate::trial::Trial;

fn each_kind_of_node_is_refreshed() {
    sweep_each(&pieces::ALL, |t, piece| {
        let mut exec = piece.capture(t, 2)?.instantiate()?;
        change(t, &mut exec, [2, 3], |exec| {
            exec.refresh(|q| piece.enqueue(t, q, 3))
        })
    });
}

fn each_kind_of_node_is_updated_whole() {
    sweep_each(&pieces::ALL, |t, piece| {
        let (mut exec, new) = (piece.capture(t, 2)?.instantiate()?, piece.capture(t, 3)?);
        change(t, &mut exec, [2, 3], |exec| exec.update(&new))
    });
}

fn a_refresh_to_another_shape_rebuilds() {
    sweep(|t| {
        let mut exec = Piece::Upload.capture(t, 2)?.instantiate()?;
        change(t, &mut exec, [2, 3], |exec| {
            exec.refresh(|q| Piece::If.enqueue(t, q, 3))
        })
    });
}

fn update_or_rebuild_takes_any_shape() {
    sweep_each(&[Piece::Fill, Piece::If], |t, piece| {
        let mut exec = Piece::Fill.capture(t, 2)?.instantiate()?;
        let mut graphs = vec![piece.capture(t, 3)?, piece.capture(t, 3)?];
        change(t, &mut exec, [2, 3], |exec| {
            exec.update_or_rebuild(graphs.pop().unwrap())
        })
    });
}

/// With work recorded in place, no rebuild can absorb the failure.
fn one_node_is_set_or_disabled() {
    sweep_each(&[Piece::Fill, Piece::ForeignInPlace], |t, piece| {
        let (mut ids, word) = (Vec::new(), t.scratch.slice(..1)?);
        let child = |amount| {
            Piece::Kernels
                .capture(t, amount)
                .map(|graph| Op::child(&graph))
        };
        let (old_child, new_child) = (child(10)?, child(20)?);
        let graph = t.capture(|q| {
            piece.enqueue(t, q, 1)?;
            let collect = t.basic.sum(&t.total, &t.total, &word);
            for op in [t.add(2), old_child, Op::upload(&[30], &word), collect] {
                ids.push(q.enqueue(op)?);
            }
            Ok(())
        })?;
        let exec = &mut graph.instantiate()?;
        change(t, exec, [43, 44], |exec| exec.set(ids[0], t.add(3)))?;
        change_again(t, exec, [44, 54], |exec| {
            exec.set(ids[1], new_child.clone())
        })?;
        change_again(t, exec, [54, 64], |exec| {
            exec.set(ids[2], Op::upload(&[40], &word))
        })?;
        change_again(t, exec, [64, 61], |exec| exec.set_enabled(ids[0], false))?;
        change_again(t, exec, [61, 64], |exec| exec.set_enabled(ids[0], true))
    });
}

fn an_optimized_exec_takes_each_kind_of_update() {
    sweep(|t| {
        let mut graph = Graph::new(&t.ctx);
        let first = graph.add(t.add(1), &[])?;
        graph.record(&[first], |q| q.enqueue(t.add(2)))?;
        let pair = |q: &mut dyn Enqueue, amount| {
            q.enqueue(t.add(1)).and_then(|_| q.enqueue(t.add(amount)))
        };
        let mut whole = Graph::new(&t.ctx);
        let id = whole.add(t.add(1), &[])?;
        whole.record(&[id], |q| q.enqueue(t.add(4)))?;
        let graph = graph.optimize()?;
        assert_eq!(graph.report().unwrap().programmatic_edges(), 1);
        let exec = &mut graph.instantiate()?;
        change(t, exec, [3, 4], |exec| exec.set(first, t.add(2)))?;
        change_again(t, exec, [4, 5], |exec| exec.update(&whole))?;
        change_again(t, exec, [5, 4], |exec| exec.set_enabled(first, false))?;
        change_again(t, exec, [4, 5], |exec| exec.set_enabled(first, true))?;
        change_again(t, exec, [5, 6], |exec| {
            exec.refresh(|q| pair(q, 5).map(drop))
        })?;
        change_again(t, exec, [6, 7], |exec| {
            exec.refresh(|q| Piece::Kernels.enqueue(t, q, 7))
        })
    });
}

fn a_framed_exec_is_made_updated_and_exposed() {
    sweep(|t| {
        let wide = |amount| -> Result<Graph> {
            let mut graph = Graph::new(&t.ctx);
            graph.add(t.add(amount), &[])?;
            for _ in 0..3 {
                graph.add(t.basic.add(&t.ctx.buffer_zeroed(1)?, 1), &[])?;
            }
            Ok(graph.optimize()?)
        };
        let (graph, other) = (wide(2)?, wide(3)?);
        t.arm();
        let exec = &mut t.consume(graph, Graph::instantiate)?;
        change_again(t, exec, [2, 3], |exec| exec.update(&other))?;
        change_again(t, exec, [3, 3], |exec| exec.as_raw())
    });
}

/// Arms the trial with a launch queued, and changes an exec from adding `old` to adding `new`.
pub fn change<T>(
    t: &Trial,
    exec: &mut GraphExec,
    [old, new]: [u32; 2],
    update: impl FnMut(&mut GraphExec) -> Result<T>,
) -> Result<()> {
    t.launch(exec, old)?;
    t.arm();
    change_again(t, exec, [old, new], update)
}

pub fn change_again<T>(
    t: &Trial,
    exec: &mut GraphExec,
    [old, new]: [u32; 2],
    mut update: impl FnMut(&mut GraphExec) -> Result<T>,
) -> Result<()> {
    t.attempt(|| update(exec).inspect_err(|_| t.launch(exec, old).unwrap()))?;
    t.launch(exec, new)
}

cases![
    each_kind_of_node_is_refreshed: HostDriver,
    each_kind_of_node_is_updated_whole: HostDriver,
    a_refresh_to_another_shape_rebuilds: HostDriver,
    update_or_rebuild_takes_any_shape: HostDriver,
    one_node_is_set_or_disabled: HostDriver,
    an_optimized_exec_takes_each_kind_of_update: HostDriver,
    a_framed_exec_is_made_updated_and_exposed: HostDriver,
];
