//! The pass that chooses when each kernel lets the next one start up.
//!
//! With no trigger, the next kernel's blocks are placed as this one's end. With
//! one, they are placed early and wait. That hides more of their start, but where the
//! multiprocessors are partly taken they pile up on a few, which cost up to 2.5×. Their
//! start also empties the L1 cache, which cost a kernel that rereads its data up to 18%.

use cuda_graph_ptx::rewrite::wait::Trigger;

use super::links::launch_of;
use super::ordering::DEFAULT_LANES;
use super::plan::Tasks;
use super::{EarlyTrigger, Input};

pub(super) fn run(input: &Input<'_>, tasks: &mut Tasks) {
    let blocks = |task: usize| {
        let launch = launch_of(input, tasks, task)?;
        let might_lose = input.options.trigger == EarlyTrigger::Auto && launch.rereads;
        Some((
            launch.blocks,
            !launch.waits && launch.refusal.is_none() && !might_lose,
        ))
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
        let crowd = outline
            .stretch_of(task)
            .map(|it| outline.stretches[it].crowd);
        (tasks.all[task].trigger, tasks.all[task].trigger_blocks) = match input.options.trigger {
            EarlyTrigger::BeforeWait => (Trigger::BeforeWait, u32::MAX),
            EarlyTrigger::AfterWait => (Trigger::AfterWait, u32::MAX),
            EarlyTrigger::Auto if crowd <= Some(DEFAULT_LANES) => {
                let most = most_blocks(next, input.facts.device.multiprocessors);
                if own <= most.into() {
                    (Trigger::AfterWait, most)
                } else {
                    (Trigger::None, 0)
                }
            }
            _ => (Trigger::None, 0),
        };
    }
}

/// The largest grid that gets a trigger, if one of `next` blocks waits for it.
fn most_blocks(next: u64, multiprocessors: u32) -> u32 {
    let (all, few) = (u64::from(multiprocessors), multiprocessors / 4);
    match next {
        _ if next <= few.into() => 2 * multiprocessors,
        _ if next <= all => multiprocessors,
        _ if next <= 2 * all => few,
        _ => 0,
    }
}
