//! Places the waits of a flat kernel, as late as is safe and useful.
//!
//! A path goes on without waiting for as long as it can still reach a load of steady bytes, which
//! nothing in the graph writes. No wait is put in a loop. A loop of one block that has such a load
//! has its first turn copied out, and the wait goes there.

use super::kernel::Kernel;
use super::wait::Trigger;
use crate::analysis::Source;
use crate::analysis::origins::{Origins, UNKNOWN};
use crate::analysis::rounding::{Rounding, multiplies};
use crate::flat::flow::{Flow, Node};
use crate::flat::{Block, End, Flat, Step, control, instruction, kinds};
use crate::ir::Space;

/// Each load that is moved above the wait holds its registers for longer.
const MOST_MOVED_LOADS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timing {
    /// It must come after the wait.
    After,
    /// It may stay above the wait, but not move past other steps.
    Stays,
    /// It may move up past steps that share no register with it.
    Moves,
    /// The same, and it is a load that is worth doing early.
    Steady,
}

/// Adds the waits and the trigger. With no steady source, the wait comes after the integer
/// arithmetic that the kernel begins with.
pub(super) fn add_waits(kernel: &mut Kernel<'_>, steady: &[Source], trigger: Trigger) {
    let (mut timings, is_looped) = timings(kernel, steady);
    let flat = &mut kernel.flat;
    let mut wait = vec![griddepcontrol(if is_looped { "wait.looped" } else { "wait" })];
    wait.extend((trigger == Trigger::AfterWait).then(launch_dependents));

    // Where each new block goes: just before this one of the old.
    let mut before = Vec::new();
    peel(flat, &mut timings, &mut before);
    let is_worthwhile = worthwhile(flat, &timings);
    let (mut seen, mut pending) = (vec![false; flat.blocks.len()], vec![0]);
    let mut landings = vec![None; flat.blocks.len()];
    while let Some(block) = pending.pop() {
        if std::mem::replace(&mut seen[block], true) {
            continue;
        }
        let ends = flat.blocks[block].end.successors().is_empty();
        if ends || !is_worthwhile[block] || timings[block].contains(&Timing::After) {
            wait_within(&mut flat.blocks[block], &timings[block], &wait);
            continue;
        }
        let mut end = flat.blocks[block].end.clone();
        for to in end.successors_mut() {
            if is_worthwhile[*to] {
                pending.push(*to);
                continue;
            }
            *to = *landings[*to].get_or_insert_with(|| {
                let (steps, end) = (wait.clone(), End::Goto(*to));
                flat.blocks.push(Block { steps, end, ..Block::default() });
                before.push(*to);
                flat.blocks.len() - 1
            });
        }
        flat.blocks[block].end = end;
    }
    if trigger == Trigger::BeforeWait {
        flat.blocks[0].steps.insert(0, launch_dependents());
    }
    lay_out(flat, &before);
}

pub(super) fn launch_dependents() -> Step {
    griddepcontrol("launch_dependents")
}

fn griddepcontrol(modifiers: &str) -> Step {
    Step::generated(instruction("griddepcontrol", modifiers, Vec::new()))
}

/// The timing of each step of each block, and whether a `.nc` load must be kept below the wait.
fn timings(kernel: &Kernel<'_>, steady: &[Source]) -> (Vec<Vec<Timing>>, bool) {
    let flow = Flow::new(&kernel.flat);
    let rounding = Rounding::new(&flow);
    let origins = Origins::new(&flow, &kernel.analysis.symbols, &kernel.function.parameters);
    let unsteady = origins.select(steady, false) | UNKNOWN;
    let is_late = !steady.is_empty() && !rounding.is_fragile();
    let timing = |node: &Node<'_>| {
        let it = node.instruction;
        let is_own = it.has("local") || it.has("shared") || it.has("shared::cta");
        match kinds::space(it) {
            _ if kinds::is_pure(it) && !kinds::is_float(it) => Timing::Moves,
            Some(Space::Param) if kinds::is_load(it) => Timing::Moves,
            _ if !is_late => Timing::After,
            // The loop around a wait would keep the assembler from fusing it.
            _ if multiplies(it) && node.outputs.iter().any(|&id| rounding.is_summed[id]) => Timing::After,
            _ if kinds::is_pure(it) || kinds::is_barrier(it) || it.opcode == "shfl" => Timing::Stays,
            _ if is_own && matches!(it.opcode, "ld" | "st") => Timing::Stays,
            _ if !kinds::is_plain_load(it) || origins.of_access(it) & unsteady != 0 => Timing::After,
            Some(Space::Global) => Timing::Steady,
            // A generic address may lead to memory that an earlier step stores to.
            None if origins.is_only_sources(it) => Timing::Steady,
            _ => Timing::After,
        }
    };
    let (mut timings, mut is_looped) = (vec![Vec::new(); kernel.flat.blocks.len()], false);
    for node in &flow.nodes {
        let timing = timing(node);
        is_looped |= node.instruction.has("nc") && timing != Timing::Steady;
        timings[node.block].push(timing);
    }
    (timings, is_looped)
}

/// Which steps of a block go above its wait.
fn early_steps(block: &Block, timings: &[Timing]) -> Vec<bool> {
    let first = timings.iter().position(|&it| it == Timing::After);
    let mut is_early = vec![true; first.unwrap_or(timings.len())];
    // For each name, whether a step that stays below writes it. One that only reads it gives 0.
    let mut below = std::collections::HashMap::<usize, usize>::new();
    let (mut loads, mut length) = (0, is_early.len());
    for (step, &timing) in block.steps.iter().zip(timings).skip(length) {
        let (named, written) = (kinds::named(&step.instruction), kinds::written(&step.instruction));
        let moves = matches!(timing, Timing::Moves | Timing::Steady)
            && loads < MOST_MOVED_LOADS
            && !named.iter().any(|id| below.get(id) == Some(&1))
            && !written.iter().any(|id| below.contains_key(id));
        is_early.push(moves);
        if moves && timing == Timing::Steady {
            (loads, length) = (loads + 1, is_early.len());
        }
        for id in named.into_iter().filter(|_| !moves) {
            // These also write operands other than their first.
            let writes = written.contains(&id) || matches!(step.instruction.opcode, "wgmma" | "tcgen05");
            *below.entry(id).or_default() |= usize::from(writes);
        }
    }
    is_early.truncate(length);
    is_early.resize(timings.len(), false);
    is_early
}

fn loads_early(block: &Block, timings: &[Timing]) -> bool {
    let mut steps = early_steps(block, timings).into_iter().zip(timings);
    steps.any(|(is_early, &timing)| is_early && timing == Timing::Steady)
}

fn wait_within(block: &mut Block, timings: &[Timing], wait: &[Step]) {
    let is_early = early_steps(block, timings);
    let mut parts = [wait.to_vec(), Vec::new()];
    for (step, is_early) in block.steps.drain(..).zip(is_early) {
        parts[usize::from(is_early)].push(step);
    }
    let [late, early] = parts;
    block.steps = early;
    block.steps.extend(late);
}

/// Copies out the first turn of each loop of one block that both loads steady bytes and must wait.
fn peel(flat: &mut Flat, timings: &mut Vec<Vec<Timing>>, before: &mut Vec<usize>) {
    let count = flat.blocks.len();
    let (mut seen, mut pending) = (vec![false; count], vec![0]);
    let mut copies = vec![None; count];
    while let Some(index) = pending.pop() {
        let block = &flat.blocks[index];
        if std::mem::replace(&mut seen[index], true) {
            continue;
        }
        if !timings[index].contains(&Timing::After) {
            pending.extend(block.end.successors());
        } else if block.end.successors().contains(&index) && loads_early(block, &timings[index]) {
            copies[index] = Some(flat.blocks.len());
            flat.blocks.push(Block { pragmas: Vec::new(), ..block.clone() });
            timings.push(timings[index].clone());
            before.push(index);
        }
    }
    for (index, block) in flat.blocks.iter_mut().enumerate() {
        let own = index.checked_sub(count).map_or(index, |copy| before[copy]);
        for to in block.end.successors_mut().iter_mut().filter(|to| **to != own) {
            *to = copies[*to].unwrap_or(*to);
        }
    }
}

/// The blocks from which a steady load can be reached without waiting, and that are in no loop that
/// has to wait.
fn worthwhile(flat: &Flat, timings: &[Vec<Timing>]) -> Vec<bool> {
    let (cycles, predecessors) = (control::cycles(flat), control::predecessors(flat));
    let waits = |block: usize| timings[block].contains(&Timing::After);
    let mut cycle_waits = vec![false; timings.len()];
    for (block, cycle) in cycles.iter().enumerate() {
        if let Some(cycle) = *cycle {
            cycle_waits[cycle] |= waits(block);
        }
    }
    let mut pending: Vec<usize> = (0..timings.len()).collect();
    pending.retain(|&block| loads_early(&flat.blocks[block], &timings[block]));
    let mut is_worthwhile = vec![false; timings.len()];
    while let Some(block) = pending.pop() {
        if !cycles[block].is_some_and(|cycle| cycle_waits[cycle])
            && !std::mem::replace(&mut is_worthwhile[block], true)
        {
            pending.extend(predecessors[block].iter().filter(|&&from| !waits(from)));
        }
    }
    is_worthwhile
}

/// Puts each of the last blocks just before the block that `before` names for it.
fn lay_out(flat: &mut Flat, before: &[usize]) {
    let old = flat.blocks.len() - before.len();
    let mut rows: Vec<Vec<usize>> = (0..old).map(|block| vec![block]).collect();
    for (new, &next) in (old..).zip(before) {
        let row = next.checked_sub(old).map_or(next, |copy| before[copy]);
        let place = rows[row].iter().position(|&block| block == next);
        rows[row].insert(place.unwrap_or(0), new);
    }
    flat.arrange(&rows.concat());
}
