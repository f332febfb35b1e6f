//! The pass that chooses when each kernel lets the next one start up.
//!
//! With no trigger, the next kernel's blocks are placed as this one's end, which never lost. With
//! one, they are placed early and wait. That hides more of their start, but where the
//! multiprocessors are partly taken they pile up on a few, which cost up to 2.5×.

use cuda_graph_ptx::rewrite::wait::Trigger;

use super::ordering::DEFAULT_LANES;
use super::plan::Tasks;
use super::{EarlyTrigger, Input};

pub(super) fn run(input: &Input<'_>, tasks: &mut Tasks) {
    let blocks = |task: usize| {
        let op = tasks.as_kernel(input.needs.op(input.program, task));
        let call = op.kernel()?;
        let can_trigger = !call.waits && input.facts.refusal(call).is_none();
        Some((call.launch.geometry.blocks(), can_trigger))
    };
    let blocks = Vec::from_iter((0..tasks.all.len()).map(blocks));
    // The largest grid that waits for each task.
    let mut next = vec![None; tasks.all.len()];
    for (from, to) in tasks.dag.edges() {
        if tasks.full_edge(from, to).is_none() {
            next[from] = next[from].max(blocks[to].map(|it| it.0));
        }
    }

    let outline = &input.needs.outline;
    for task in 0..tasks.all.len() {
        let (Some((own, true)), Some(next)) = (blocks[task], next[task]) else {
            continue;
        };
        let mut preds = tasks.dag.preds(task).iter();
        let starts_early = preds.any(|&it| tasks.all[it as usize].trigger == Trigger::BeforeWait);
        let crowd = outline
            .stretch_of(task)
            .map(|it| outline.stretches[it].crowd);
        (tasks.all[task].trigger, tasks.all[task].trigger_blocks) = match input.options.trigger {
            EarlyTrigger::BeforeWait => (Trigger::BeforeWait, u32::MAX),
            EarlyTrigger::AfterWait => (Trigger::AfterWait, u32::MAX),
            EarlyTrigger::Auto if crowd <= Some(DEFAULT_LANES) => {
                choose(own, next, starts_early, input.facts.device.multiprocessors)
            }
            _ => (Trigger::None, 0),
        };
    }
}

/// The trigger for a grid of `own` blocks that one of `next` waits for, and the largest grid that
/// would get it in the same place.
fn choose(own: u64, next: u64, starts_early: bool, multiprocessors: u32) -> (Trigger, u32) {
    let (all, few) = (u64::from(multiprocessors), multiprocessors / 4);
    let policy = std::env::var("POLICY").unwrap_or_default();
    let limit: u64 = policy.get(1..).and_then(|it| it.parse().ok()).unwrap_or(0);
    let most = match next {
        _ if next <= few.into() => 2 * multiprocessors,
        _ if next <= all => multiprocessors,
        _ if next <= 2 * all => few,
        _ => 0,
    };
    if own > most.into() {
        (Trigger::None, 0)
    } else if own <= limit && !starts_early && (policy.starts_with('b') || next <= limit) {
        (Trigger::BeforeWait, few)
    } else {
        (Trigger::AfterWait, most)
    }
}
