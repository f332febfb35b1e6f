//! What a kernel must not do, if it is to be merged.

use super::body::Body;
use super::{Form, Member};
use crate::Refusal;
use crate::analysis::accesses::Uses;
use crate::analysis::origins::{Origins, SOURCES, UNKNOWN};
use crate::analysis::polling::{polls, spins};
use crate::analysis::races;
use crate::analysis::rounding::Rounding;
use crate::analysis::uniformity::{self, Among};
use crate::flat::flow::{Flow, Node};
use crate::flat::id_of;
use crate::flat::kinds::{self, Special};
use crate::ir::{Instruction, ItemKind, Space};
use crate::rewrite::kernel::Kernel;

pub(super) const MOST_THREADS: u32 = 1024;
pub(super) const MOST_BLOCKS: u32 = i32::MAX as u32;

/// What a block may have without asking for more.
pub(super) const DEFAULT_SHARED_BYTES: u32 = 48 << 10;
/// More than any GPU has.
pub(super) const MOST_SHARED_BYTES: u32 = 1 << 20;

/// These bound the analysis of which threads stay together.
const MOST_INSTRUCTIONS: usize = 20_000;
const MOST_BASIC_BLOCKS: usize = 2_000;

/// What holds for any launch of a kernel.
pub(super) fn code(
    kernel: &Kernel<'_>,
    flow: &Flow<'_>,
    rounding: &Rounding,
    form: Form,
) -> Result<(), Refusal> {
    if kernel.flat.size() > MOST_INSTRUCTIONS || kernel.flat.blocks.len() > MOST_BASIC_BLOCKS {
        return Err(Refusal::TooComplex);
    }
    for node in &flow.nodes {
        let it = node.instruction;
        if matches!(it.opcode, "mapa" | "getctarank")
            || it.modifiers.iter().any(|it| it.ends_with("cluster"))
        {
            return Err(Refusal::Cluster);
        }
        // Kernels take `%warpid` for the warp's place in the block, as it mostly is.
        let is_moved = form == Form::InOneBlock && kinds::reads(it, Special::Placement);
        if is_moved || kinds::reads(it, Special::Launch) {
            return Err(Refusal::OwnLaunch);
        }
        // These depend on the registers that the kernel was given, or on its having the block alone.
        if matches!(it.opcode, "setmaxnreg" | "tcgen05")
            || form == Form::InOneBlock && !can_share_block(it, flow)
        {
            return Err(Refusal::OwnBlock);
        }
    }
    if polls(flow) {
        return Err(Refusal::Polls);
    }
    // The merged kernel lacks the bounds and pragmas by which the assembler shaped the original.
    let mut items = kernel.analysis.module().items.iter();
    let has_hints = !kernel.function.attributes.is_empty()
        || items.any(|it| matches!(it.kind, ItemKind::Pragma(_)));
    match rounding.crosses_calls || rounding.may_fuse && has_hints {
        true => Err(Refusal::Rounding),
        false => Ok(()),
    }
}

fn can_share_block(it: &Instruction, flow: &Flow<'_>) -> bool {
    if kinds::is_barrier(it) {
        let sources = kinds::split(it).1;
        let Some(number) = sources.first() else {
            return false;
        };
        let copied = id_of(number)
            .and_then(|id| flow.definition(id))
            .filter(|it| it.opcode == "mov");
        let number = copied.and_then(|it| it.operands.get(1)).unwrap_or(number);
        let counts_all = sources.len() == 1 + usize::from(it.has("red"));
        return kinds::literal(number) == Some(0) && counts_all && !it.has("arrive");
    }
    // `activemask` would show whether the lanes came together after the member before.
    !matches!(
        it.opcode,
        "cp" | "mbarrier" | "wgmma" | "tensormap" | "activemask"
    ) && !it.has("async")
}

/// What holds for one launch.
pub(super) fn launch(body: &Body<'_>, member: &Member<'_>, form: Form) -> Result<(), Refusal> {
    if !(1..=MOST_THREADS).contains(&member.threads())
        || !(1..=MOST_BLOCKS).contains(&member.blocks())
    {
        return Err(Refusal::Geometry);
    }
    let room = if form == Form::InOneBlock {
        DEFAULT_SHARED_BYTES
    } else {
        MOST_SHARED_BYTES
    };
    if body.shared_bytes(member) > room {
        return Err(Refusal::NoRoom);
    }
    match form {
        Form::InOneBlock => waits(body, member, false),
        Form::SideBySide => Ok(()),
    }
}

/// Refuses a launch whose threads might wait for each other in vain, once they are in one block. If
/// its buffers `overlap`, a store through any of them can change what another holds.
pub(super) fn waits(body: &Body<'_>, member: &Member<'_>, overlap: bool) -> Result<(), Refusal> {
    let meets = body.has_barriers || body.has_collectives;
    if !meets && member.blocks() == 1 {
        return Ok(());
    }
    let flow = Flow::new(&body.original);
    let origins = Origins::new(
        &flow,
        &member.analysis.symbols,
        &body.kernel.function.parameters,
    );
    let uses = Uses::new(&flow, &origins);
    let written = uses.writes | uses.atomics;
    let written = written | UNKNOWN | if overlap && written != 0 { SOURCES } else { 0 };
    let may_race = |node: &Node<'_>| {
        let load = node.instruction;
        matches!(kinds::space(load), None | Some(Space::Global))
            && origins.of_access(load) & written != 0
    };
    // Its blocks may take turns, and the one that would end the wait may come later.
    if member.blocks() > 1 && spins(&flow, &|it| may_race(it) && !it.instruction.has("nc")) {
        return Err(Refusal::Polls);
    }
    match meets {
        true => company(&flow, &origins, member, &may_race),
        false => Ok(()),
    }
}

/// A barrier or a shuffle does not wait for a thread that has ended. In one block such a thread
/// lives on, so all the threads that could be waited for must come.
fn company(
    flow: &Flow<'_>,
    origins: &Origins<'_>,
    member: &Member<'_>,
    races_in_global: &dyn Fn(&Node<'_>) -> bool,
) -> Result<(), Refusal> {
    let races_in_shared = races::shared_loads(flow, origins);
    let may_race = |node: &Node<'_>| races_in_shared[node.index] || races_in_global(node);
    let paths = uniformity::paths(flow, member.block, &may_race);
    let is_safe = flow.nodes.iter().all(|node| {
        let it = node.instruction;
        let needs = match (kinds::is_barrier(it), kinds::is_collective(it)) {
            (true, _) => Among::Block,
            (_, true) => Among::Warp,
            _ => return true,
        };
        // In a block of one warp, the two are the same.
        let needs = if member.threads() == 32 {
            Among::Warp
        } else {
            needs
        };
        it.guard.is_none() && paths[node.block] <= needs && member.threads().is_multiple_of(32)
    });
    is_safe.then_some(()).ok_or(Refusal::EarlyExit)
}
