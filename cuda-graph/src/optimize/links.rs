//! The pass that makes edges between kernels programmatic.

use super::plan::Tasks;
use super::{EarlyTrigger, FullEdgeReason, Input};
use crate::op::{Form, Op};

/// Up to here, a fill is quicker as a kernel in a chain than as the driver's own kind of node.
const MAX_LINKED_FILL: usize = 1 << 20;

/// With more branches than this, programmatic edges gained 5% on quick kernels and lost 3% on slow ones.
const MAX_LINKED_BRANCHES: usize = 16;

pub(super) fn run(input: &Input<'_>, tasks: &mut Tasks) {
    let program = input.program;
    let ruled_out = match input.options.programmatic {
        false => Some(FullEdgeReason::TurnedOff),
        true => (input.facts.device.capability.0 < 9).then_some(FullEdgeReason::OldDevice),
    };
    let has_kernel = program.ops().any(|op| bar(op).is_none());
    for index in 0..tasks.all.len() {
        let at = tasks.all[index].op as usize;
        let op = program.op(at);
        let own = match op.fill_bytes() {
            _ if tasks.all[index].is_generated() => None,
            Some(..=MAX_LINKED_FILL) if has_kernel => bar(&tasks.as_kernel(op)),
            _ => bar(op),
        };
        let off = input.unlinked.contains(&program.number(at));
        tasks.all[index].barred = ruled_out
            .or(own)
            .or(off.then_some(FullEdgeReason::Disabled))
            .or(might_lose(input, tasks, index).then_some(FullEdgeReason::MightLose));
    }

    let mut has_edge = vec![false; tasks.all.len()];
    for index in 0..tasks.all.len() {
        let preds = tasks.dag.preds(index).iter().map(|&pred| pred as usize);
        let sources = preds.filter(|&pred| tasks.all[pred].is_linked());
        if !tasks.all[index].is_linked() || sources.clone().next().is_none() {
            continue;
        }
        let refusal = launch_of(input, tasks, index)
            .filter(|it| !it.waits)
            .and_then(|it| it.refusal);
        if refusal.is_none() {
            sources.chain([index]).for_each(|end| has_edge[end] = true);
        }
        (tasks.all[index].waits, tasks.all[index].unedited) = (refusal.is_none(), refusal);
    }

    // With no programmatic edge, a fill has no reason to be a kernel.
    for (task, has_edge) in tasks.all.iter_mut().zip(has_edge) {
        let is_fill = !task.is_generated() && program.op(task.op as usize).form() == Form::Fill;
        if task.is_linked() && !has_edge && is_fill {
            (task.barred, task.unedited) = (Some(FullEdgeReason::NotKernel), None);
        }
    }
}

/// What programmatic edges depend on, of a task that is a kernel.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub(super) blocks: u64,
    /// Whether the user's kernel waits by itself.
    pub(super) waits: bool,
    /// Why it cannot be given a wait or a trigger.
    pub(super) refusal: Option<FullEdgeReason>,
    /// Whether it leans on the L1 cache.
    pub(super) rereads: bool,
}

pub(super) fn launch_of(input: &Input<'_>, tasks: &Tasks, task: usize) -> Option<Launch> {
    let facts = input.facts;
    if let Some(merge) = tasks.merge(tasks.all[task]) {
        let mut functions = merge.members.iter().map(|it| &it.part.function);
        return Some(Launch {
            blocks: merge.blocks,
            waits: false,
            refusal: functions.clone().find_map(|it| facts.refusal_of(it)),
            rereads: merge.stages > 1 || functions.any(|it| facts.rereads(it)),
        });
    }
    let op = tasks.as_kernel(input.needs.op(input.program, task));
    op.kernel().map(|call| Launch {
        blocks: call.launch.geometry.blocks(),
        waits: call.waits,
        refusal: facts.refusal(call),
        rereads: facts.rereads(&call.function),
    })
}

/// Whether programmatic edges have made such a task slower, and the user has not chosen a trigger.
fn might_lose(input: &Input<'_>, tasks: &Tasks, task: usize) -> bool {
    let (outline, options) = (&input.needs.outline, input.options);
    let crowd = outline
        .stretch_of(task)
        .map_or(0, |it| outline.stretches[it].crowd);
    let is_crowded = crowd.min(options.lanes.unwrap_or(usize::MAX)) > MAX_LINKED_BRANCHES;
    // Such a kernel lost up to 4% once its blocks shared multiprocessors.
    let few = 2 * u64::from(input.facts.device.multiprocessors);
    let rereads = launch_of(input, tasks, task).is_some_and(|it| it.blocks > few && it.rereads);
    options.trigger == EarlyTrigger::Auto && (is_crowded || rereads)
}

/// Why `op` can have no programmatic edges.
pub(super) fn bar(op: &Op) -> Option<FullEdgeReason> {
    match op.kernel() {
        _ if op.form() != Form::Kernel => Some(FullEdgeReason::NotKernel),
        _ if op.is_opaque() => Some(FullEdgeReason::Opaque),
        _ if op.writes_constant() => Some(FullEdgeReason::WritesConstant),
        Some(call) if call.launch.geometry.cooperative || call.runs_in_clusters() => {
            Some(FullEdgeReason::LaunchAttribute)
        }
        _ => None,
    }
}
