//! The usual `set`: new values for a kernel, which need no check and reach the driver together.

use std::sync::Arc;

use super::GraphExec;
use super::exec::Launches;
use crate::error::{Attempt, Result};
use crate::op::{MAX_TYPED_ARGS, Op, OpId, Site};
use crate::raw;
use crate::util::unlocked;

impl GraphExec {
    /// Exchanges the values of `op` with those of the op `id`, if that is all that differs and that
    /// op is of the top level. If this gives `false`, nothing has changed.
    #[inline]
    pub(super) fn set_values(&mut self, id: OpId, op: &mut Op) -> bool {
        let Some((index, None)) = self.program.step_towards(id.number) else {
            return false;
        };
        let launches = unlocked(&mut self.launches);
        // A launch through the raw handle would miss the values, and one with a long list of
        // arguments would have to allocate.
        let is_usual = !launches.exposed
            && launches.unsent.len() < self.program.len()
            && self.is_ours(id)
            && self.nodes_known
            && self.conditions_known
            && self.broken.is_none()
            && !raw::in_callback()
            && op.earlier().is_empty()
            && op
                .kernel()
                .is_some_and(|call| call.args.len() <= MAX_TYPED_ARGS)
            && (self.disabled.is_empty() || !self.disabled.contains(&id.number))
            && self.program.op(index).differs_in_values_only(op);
        if is_usual {
            Arc::make_mut(&mut self.program)
                .op_mut(index)
                .swap_values(op);
            unlocked(&mut self.launches).unsent.push(index as u32);
        }
        is_usual
    }

    /// Gives the driver the values that were set. After a failure, the next call tries again.
    pub(super) fn send_values(&self, launches: &mut Launches) -> Result<()> {
        let current = self.context.raw().make_current()?;
        for index in launches.unsent.iter().map(|&index| index as usize) {
            let (site, op) = (
                Site::at_top(&self.lowered.placed, self.layout(), index),
                self.program.op(index),
            );
            // SAFETY: the exec was made from `self.lowered`, and since then the op has changed only
            // in ways that its node can take. The program keeps it.
            unsafe { site.set_own(&mut launches.raw, &current, op) }
                .cannot(format_args!("set {op}"))?;
        }
        launches.unsent.clear();
        Ok(())
    }
}
