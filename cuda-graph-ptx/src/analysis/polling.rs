//! Whether a kernel may wait in a loop for something outside it.

use crate::flat::flow::{Flow, Node};
use crate::flat::kinds::{self, Special};
use crate::flat::{control, id};
use crate::ir::Space;

/// Any branch in a loop counts as an exit, since it can set the flag that the real exit tests.
pub(crate) fn polls(flow: &Flow<'_>) -> bool {
    let cycles = control::cycles(flow.flat);
    let looped = || flow.nodes.iter().filter(|node| cycles[node.block].is_some());
    // Beside one of these, a load of any kind sees new values.
    let refreshes = looped().any(|it| matches!(it.instruction.opcode, "membar" | "fence" | "nanosleep"));
    let can_change = |node: &Node<'_>| {
        let it = node.instruction;
        match it.opcode {
            "atom" | "mbarrier" | "multimem" | "clusterlaunchcontrol" => true,
            _ if is_shared_load(node) => refreshes || it.has("cg") || !kinds::is_plain_load(it),
            _ => kinds::reads(it, Special::Clock),
        }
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
        && matches!(kinds::space(node.instruction), None | Some(Space::Global | Space::Shared))
}
