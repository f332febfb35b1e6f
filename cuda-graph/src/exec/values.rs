//! The usual `set`: new values for a kernel, which need no check and reach the driver together.

use super::GraphExec;
use super::launch::Launches;
use crate::error::Result;
use crate::lower::Site;
use crate::op::{MAX_TYPED_ARGS, Op, OpId, Program};
use crate::raw;
use crate::util::unlocked;

#[inline(never)]
fn has_addresses(op: &Op) -> bool {
    !op.undeclared_buffers().is_empty() || op.aliased_arguments().next().is_some()
}

impl GraphExec {
    /// Exchanges the values of `op` with those of the op `id`, if that is all that differs and that
    /// op is of the top level. If this gives `false`, nothing has changed.
    #[inline]
    pub(super) fn set_values(&mut self, id: OpId, op: &mut Op) -> bool {
        let Some((index, None)) = self.graph.program.step_towards(id.number) else {
            return false;
        };
        let launches = unlocked(&mut self.launches);
        // A launch through the raw handle would miss the values, and one with a long list of
        // arguments would have to allocate.
        let is_usual = !launches.exposed
            && launches.unsent.len() < self.graph.program.len()
            && self.is_ours(id)
            && self.state.nodes_known
            && self.state.conditions_known
            && self.state.broken.is_none()
            && !raw::in_callback()
            && op.earlier().is_empty()
            && op.kernel().is_some_and(|call| {
                call.args.len() + call.function.most_added_arguments() <= MAX_TYPED_ARGS
            })
            && (self.disabled.is_empty() || !self.disabled.contains(&id.number))
            && self.graph.program.op(index).holds_the_same(op)
            && !self.may_need_edges(op);
        if is_usual {
            Program::make_mut(&mut self.graph.program)
                .op_mut(index)
                .swap_values(op);
            unlocked(&mut self.launches).unsent.push(index as u32);
        }
        is_usual
    }

    /// Whether the values of a kernel call alone could make it need another plan than the exec has.
    #[inline(always)]
    pub(super) fn may_need_edges(&self, op: &Op) -> bool {
        self.graph.plan.is_optimized() && has_addresses(op)
    }

    /// Gives the driver the values that were set. After a failure, the next call tries again.
    pub(super) fn send_values(&self, launches: &mut Launches) -> Result<()> {
        let current = self.graph.context.raw().make_current()?;
        let (top, placed) = (self.graph.planned(), &self.lowered.placed);
        if top.merges().next().is_some() {
            // One call sets all the ops of a merged task.
            let first = |op: u32| {
                top.task_of(op as usize)
                    .map_or(op, |task| top.task(task).op)
            };
            launches.unsent.iter_mut().for_each(|op| *op = first(*op));
            launches.unsent.sort_unstable();
            launches.unsent.dedup();
        }
        for index in launches.unsent.iter().map(|&index| index as usize) {
            let site = Site::at_top(top, placed, index);
            // SAFETY: the exec was made from `self.lowered`, and since then the op has changed only
            // in ways that its node can take. The program keeps it.
            unsafe { site.set_kernel(&mut launches.raw, &current) }?;
        }
        launches.unsent.clear();
        Ok(())
    }
}
