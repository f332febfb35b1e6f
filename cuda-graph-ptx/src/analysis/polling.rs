//! Whether a kernel may wait in a loop for something outside it.

use crate::flat::flow::{Flow, Node};
use crate::flat::kinds::{self, Special};
use crate::flat::{control, id};
use crate::ir::Space;

/// Whether a loop may go on until a clock, or memory that another thread writes, has changed.
pub(crate) fn polls(flow: &Flow<'_>) -> bool {
    loops_on(flow, &|_, can_change| can_change)
}

/// Whether it may be waiting for something outside its launch. A clock ends its wait by itself, a
/// lock is held by the launch's own threads, and only those can write its shared memory.
pub(crate) fn awaits_signal(flow: &Flow<'_>) -> bool {
    loops_on(flow, &|node, can_change| {
        let it = node.instruction;
        let looks = kinds::is_load(it) || it.opcode == "atom" && !it.has("cas") && !it.has("exch");
        can_change && looks && kinds::space(it) != Some(Space::Shared)
    })
}

/// Whether a loop tests one place again and again, by a plain load of which `may_race` holds.
pub(crate) fn spins(flow: &Flow<'_>, may_race: &dyn Fn(&Node<'_>) -> bool) -> bool {
    let cycles = control::cycles(flow.flat);
    loops_on(flow, &|node, _| {
        let moves = |base: usize| {
            let mut blocks = flow.definers[base].iter().map(|&it| flow.nodes[it].block);
            blocks.any(|it| cycles[it] == cycles[node.block])
        };
        let base = kinds::place(node.instruction).and_then(|(base, _)| id(base));
        is_shared_load(node) && may_race(node) && !base.is_some_and(moves)
    })
}

/// Whether a loop's end depends on a node in it that `counts`, which is told whether the node's
/// result can change. Any branch in a loop counts as an exit, since it can set the flag that the
/// real exit tests.
fn loops_on(flow: &Flow<'_>, counts: &dyn Fn(&Node<'_>, bool) -> bool) -> bool {
    let cycles = control::cycles(flow.flat);
    let looped = || {
        flow.nodes
            .iter()
            .filter(|node| cycles[node.block].is_some())
    };
    // Beside one of these, a load of any kind sees new values.
    let refreshes =
        looped().any(|it| matches!(it.instruction.opcode, "membar" | "fence" | "nanosleep"));
    let can_change = |node: &Node<'_>| {
        let it = node.instruction;
        let can_change = match it.opcode {
            "atom" | "mbarrier" | "multimem" | "clusterlaunchcontrol" => true,
            _ if is_shared_load(node) => refreshes || it.has("cg") || !kinds::is_plain_load(it),
            _ => kinds::reads(it, Special::Clock),
        };
        counts(node, can_change)
    };
    let results = |of: &dyn Fn(&Node<'_>) -> bool| {
        let nodes = looped().filter(|node| of(node));
        nodes.flat_map(|node| node.outputs.clone()).collect()
    };
    let mut changing = flow.forward(results(&can_change), &|_| true);

    // One thread may look, and tell the others through memory.
    let tells = |node: &Node<'_>| {
        node.instruction.opcode == "st" && node.inputs.iter().any(|&id| changing[id])
    };
    if looped().any(tells) {
        let seeds = results(&|node| can_change(node) || is_shared_load(node));
        changing = flow.forward(seeds, &|_| true);
    }
    let guards = looped().filter_map(|node| id(&node.instruction.guard.as_ref()?.predicate));
    let blocks = flow.flat.blocks.iter().zip(&cycles);
    let conditions = blocks.filter_map(|(block, cycle)| cycle.and(block.end.condition()));
    guards.chain(conditions).any(|id| changing[id])
}

/// Whether it loads from memory that another thread can write.
fn is_shared_load(node: &Node<'_>) -> bool {
    kinds::is_load(node.instruction)
        && matches!(
            kinds::space(node.instruction),
            None | Some(Space::Global | Space::Shared)
        )
}
