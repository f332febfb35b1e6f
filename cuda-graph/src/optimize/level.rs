//! What merging must mind about the ops of one level, and the check that merged launches still do.

use super::merging::Merge;
use super::needs::Needs;
use super::written::Written;
use super::{Facts, OptimizeOptions};
use crate::op::{Op, Program};
use crate::order::{self, Footprints, Place, Stretch};
use crate::resource::Part;

/// One level, as it was recorded.
pub(super) struct Level<'a> {
    pub(super) program: &'a Program,
    pub(super) needs: &'a Needs,
    pub(super) facts: &'a Facts<'a>,
    pub(super) options: OptimizeOptions,
}

impl Level<'_> {
    /// Such ops run in the order in which they were enqueued, which merging would upset.
    pub(super) fn has_racing_branches(&self) -> bool {
        let (needs, program) = (self.needs, self.program);
        !self.options.trust_forks
            && needs.has_forks()
            && !order::races(&needs.across_branches(program), &needs.outline.order, 1).is_empty()
    }

    /// Nothing is moved past an op that may be waiting for the host or for another branch.
    pub(super) fn footprints(&self, stretch: &Stretch) -> Footprints {
        let may_wait = |op: &Op| match op.kernel().and_then(|call| call.function.accesses()) {
            Some(accesses) => accesses.polls,
            None => stretch.crowd > 1 && (op.kernel().is_some() || op.foreign().is_some()),
        };
        let (all, mut own) = (&self.needs.footprints, Footprints::default());
        for task in stretch.tasks.iter().map(|&task| task as usize) {
            let waits = self.needs.op(self.program, task).find(may_wait).is_some();
            own.push(
                all.touches(task).iter().copied(),
                all.is_barrier(task) || waits,
            );
        }
        own
    }

    /// What a launch of these ops writes, as far as its own loads must mind that.
    pub(super) fn written_by(&self, ops: impl Iterator<Item = u32>, stages: u32) -> Written {
        let tasks = ops
            .filter(|_| stages > 1)
            .filter_map(|op| self.needs.outline.task_of(op as usize));
        Written::new(tasks.flat_map(|task| self.needs.footprints.touches(task)))
    }

    pub(super) fn part(&self, work: &Op, written: &Written) -> Option<Part> {
        let call = work.kernel()?;
        let mut part = Part::new(&call.function, &call.launch.geometry);
        part.changed = self.facts.sources(work, |ranges| written.meets(ranges));
        Some(part)
    }

    /// Checks merges against the ops as they are now. `tasks` has the plan's number for each of the
    /// tasks of `self.needs`.
    pub(super) fn verify<'m>(
        &self,
        merges: impl Iterator<Item = &'m Merge>,
        tasks: &[u32],
    ) -> Result<(), String> {
        let outline = &self.needs.outline;
        let place = |&launch: &u32| Place {
            launch,
            run: 0,
            stage: 0,
        };
        let mut places = Vec::from_iter(tasks.iter().map(place));
        for merge in merges {
            let written = self.written_by(merge.members.iter().map(|it| it.op), merge.stages);
            for member in &merge.members {
                let op = self.program.op(member.op as usize);
                if let Some(change) = member.misfit(self.facts, op) {
                    return Err(format!("{op} is merged, and {change}"));
                }
                let task = outline.task_of(member.op as usize);
                let task = task.ok_or_else(|| format!("{op} is merged, and is no longer work"))?;
                let part = self.part(&self.facts.as_call(op), &written);
                if !part
                    .is_some_and(|it| it.changed.iter().all(|it| member.part.changed.contains(it)))
                {
                    return Err(format!("{op} now reads what its merged kernel writes"));
                }
                (places[task].run, places[task].stage) = (member.run, member.stage);
            }
        }
        let is_in_order = |stretch: &Stretch| {
            let own = Vec::from_iter(stretch.tasks.iter().map(|&task| places[task as usize]));
            order::respects(
                &self.footprints(stretch),
                &self.needs.requested_in(stretch),
                &own,
            )
        };
        if self.has_racing_branches() {
            return Err("forked branches now conflict, and so cannot have merged ops".into());
        } else if !outline.stretches.iter().all(is_in_order) {
            return Err("the new ops need an order that the merged launches do not keep".into());
        }
        Ok(())
    }
}
