//! Which loads of shared memory may race with a store of the same block.
//!
//! A flag that one warp sets while another tests it is a race, but a common one, and it is harmless
//! as long as a warp that ends counts as having reached every barrier.

use super::origins::Origins;
use crate::flat::flow::{Flow, Node};
use crate::flat::{Name, control, id, kinds};
use crate::ir::Space;

/// A bit for each variable that is only accessed by name. Several may share one.
type Variables = u64;

/// The bit of all the variables whose address is taken.
const EXPOSED: Variables = 1 << 63;

/// For each node, whether it is a load with no barrier between it and a store to the same variable.
pub(crate) fn shared_loads(flow: &Flow<'_>, origins: &Origins<'_>) -> Vec<bool> {
    let blocks = &flow.flat.blocks;
    let touched = Vec::from_iter(flow.nodes.iter().map(|it| variables(flow, origins, it)));
    let mut members = vec![Vec::new(); blocks.len()];
    for (index, node) in flow.nodes.iter().enumerate() {
        members[node.block].push(index);
    }
    let successors = blocks.iter().map(|it| it.end.successors().to_vec());

    // Stores are carried to the loads after them, and then to those before them.
    let mut races = vec![false; flow.nodes.len()];
    for next in [successors.collect(), control::predecessors(flow.flat)] {
        let mut arriving: Vec<Variables> = vec![0; blocks.len()];
        let mut pending = Vec::from_iter(0..blocks.len());
        while let Some(block) = pending.pop() {
            let mut stored = arriving[block];
            for &index in &members[block] {
                match flow.nodes[index].instruction {
                    it if kinds::is_barrier(it) && it.guard.is_none() => stored = 0,
                    it if kinds::is_load(it) => races[index] |= stored & touched[index] != 0,
                    it if matches!(it.opcode, "st" | "atom" | "red" | "stmatrix" | "wmma") => {
                        stored |= touched[index];
                    }
                    _ => {}
                }
            }
            for &to in &next[block] {
                if stored & !arriving[to] != 0 {
                    arriving[to] |= stored;
                    pending.push(to);
                }
            }
        }
        members.iter_mut().for_each(|it| it.reverse());
    }
    races
}

/// The shared memory that a node may access.
fn variables(flow: &Flow<'_>, origins: &Origins<'_>, node: &Node<'_>) -> Variables {
    let it = node.instruction;
    let Some(base) = kinds::place(it).and_then(|(base, _)| id(base)) else {
        return 0;
    };
    match (flow.flat.names[base], kinds::space(it)) {
        (Name::Variable(_, Space::Shared), _) if !flow.is_exposed[base] => 1 << (base % 63),
        (Name::Variable(_, Space::Shared), _) | (_, Some(Space::Shared)) => EXPOSED,
        (Name::Register { .. }, None) if !origins.is_only_sources(it) => EXPOSED,
        _ => 0,
    }
}
