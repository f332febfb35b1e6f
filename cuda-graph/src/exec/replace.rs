//! Putting new ops in the places of old ones: node by node if that can be done, or else by a rebuild.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::mem;

use super::{GraphExec, Update};
use crate::error::{Error, Result};
use crate::lower::Site;
use crate::op::{Change, Form, Op, Program};
use crate::util::unlocked;

/// Why the node of `old` cannot be set to `new`, which has its shape, if it cannot.
fn unsettable(old: &Op, new: &Op) -> Option<String> {
    if let Some((was, now)) = old.nested().zip(new.nested()) {
        let is_other = was.condition() != now.condition();
        return is_other.then(|| format!("the condition of {new} changed"));
    }
    match old.form() {
        Form::Copy { flat: false, .. } if old.change_to(new) != Change::Same => {
            Some(format!("the driver cannot set the 2-D copy {new}"))
        }
        Form::InPlace => Some(format!("{old} was recorded in place")),
        _ => None,
    }
}

impl GraphExec {
    /// Puts prepared ops in the places with these numbers. On failure nothing has changed.
    #[inline]
    pub(super) fn replace(&mut self, changes: &mut [(u32, Op)]) -> Result<Update> {
        if changes.is_empty() && self.state.broken.is_none() {
            return Ok(Update::Unchanged);
        }
        // From here on the program has the new ops, and `changes` has the old ones.
        let values_only = self.swap(changes);
        let is_plain =
            self.state.conditions_known && self.state.broken.is_none() && self.disabled.is_empty();
        let is_inert = |(number, _): &(u32, Op)| {
            let new = self.graph.program.get(*number);
            new.is_some_and(|new| !self.may_need_edges(new))
        };
        let obstacle = if values_only
            && is_plain
            && (!self.graph.plan.is_optimized() || changes.iter().all(is_inert))
        {
            None
        } else {
            self.obstacle(changes).or_else(|| self.misfit(changes))
        };
        let mut attempted = 0;
        let outcome = match obstacle.map_or_else(
            || {
                self.set_nodes(changes, &mut attempted)
                    .map_err(|error| error.to_string())
            },
            Err,
        ) {
            Ok(nodes) => Ok(Update::Updated { nodes }),
            Err(reason) => self.rebuild(reason),
        };
        if outcome.is_err() {
            self.swap(changes);
            self.territory = None;
            if let Err(error) = self.set_nodes(&changes[..attempted], &mut 0) {
                self.state.broken = Some(
                    error.note("a failed update could not be undone; refresh or rebuild the exec"),
                );
            }
        } else if !values_only {
            self.retire_ops(changes);
        }
        outcome
    }

    /// Exchanges the ops and their claims with the exec's, and tells whether they differ in values
    /// alone.
    ///
    /// In a large exec, the old op's memory, the new op's and their places among the claims are all
    /// out of the processor's cache. They are read together, so that those waits overlap.
    #[inline]
    fn swap(&mut self, changes: &mut [(u32, Op)]) -> bool {
        let (program, mut values_only) = (Program::make_mut(&mut self.graph.program), true);
        for (number, op) in changes {
            if let Some(place) = program.get_mut(*number) {
                values_only &=
                    place.holds_the_same(op) && place.stream_priority == op.stream_priority;
                op.claims(|it| self.claims.add(it));
                place.claims(|it| self.claims.remove(it));
                mem::swap(place, op);
            }
        }
        values_only
    }

    /// Why the program's ops cannot take the place of these old ones without a rebuild.
    fn obstacle(&self, old: &[(u32, Op)]) -> Option<String> {
        let pairs = || {
            old.iter()
                .filter_map(|(number, old)| Some((old, self.graph.program.get(*number)?)))
        };
        let attribute_change = self.attribute_check();
        let needs_rebuild =
            |old: &Op, new: &Op| unsettable(old, new).or_else(|| attribute_change(old, new));
        let unsettable = |(old, new): (&Op, &Op)| match old.change_to(new) {
            Change::Shape(reason) => Some(reason),
            _ => old.find_in_pairs(new, &needs_rebuild),
        };
        let broken = self.state.broken.as_ref().map(Error::to_string);
        let stale = || {
            let (_, new) = pairs().find(|(_, new)| {
                !self.state.conditions_known && new.find(Op::has_condition).is_some()
            })?;
            Some(format!("a whole update replaced the condition of {new}"))
        };
        let stand_in = || {
            let op = old
                .iter()
                .find_map(|(number, _)| self.stand_in_within(*number))?;
            Some(format!("{op} is disabled, and has no node to set"))
        };
        broken
            .or_else(stale)
            .or_else(|| pairs().find_map(unsettable))
            .or_else(stand_in)
    }

    /// Why the plan, which suited these old ops, does not suit the program's.
    fn misfit(&mut self, old: &[(u32, Op)]) -> Option<String> {
        let (context, top) = (&self.graph.context, self.graph.planned());
        let mut territory = self.territory.take().filter(|it| !it.is_stale());
        let mut admits = |task, touch| {
            territory = territory.take().or_else(|| top.territory(context));
            territory.as_mut().is_some_and(|it| it.add(task, touch))
        };
        // Looking at every op for each one that is set would take quadratic time.
        let fits = old.iter().all(|(number, old)| {
            Site::find(top, &self.lowered.placed, *number).is_some_and(|site| {
                // A range in a body is also one of the conditional around it.
                let admits = |task, touch| !site.is_in_body() && admits(task, touch);
                site.level.refit_one(context, site.index, old, admits)
            })
        });
        if fits {
            self.territory = territory;
            return None;
        }
        self.graph.plan.refit(context, top.program).err()
    }

    /// Tells why `new`, which has the shape of `old`, needs a new exec all the same. The driver takes
    /// a kernel that asks for other clusters and runs it in the old ones, and refuses another priority.
    pub(super) fn attribute_check(&self) -> impl Fn(&Op, &Op) -> Option<String> {
        // This looks at every op, so it is found out once for all pairs.
        let uses_priorities = LazyCell::new(|| {
            self.flags.node_priority || self.graph.program.find(Op::sets_priority).is_some()
        });
        move |old, new| {
            let clusters = [old, new].map(|op| op.kernel().map(|call| call.required_cluster));
            if clusters[0] != clusters[1] {
                Some(format!("{new} asks for another cluster size"))
            } else if old.stream_priority != new.stream_priority && *uses_priorities {
                Some(format!(
                    "{new} was recorded on a stream of another priority"
                ))
            } else {
                None
            }
        }
    }

    /// Sets the nodes from these ops to the program's. `attempted` counts the ops that may have
    /// been changed, also on failure.
    #[inline]
    fn set_nodes(&mut self, old: &[(u32, Op)], attempted: &mut usize) -> Result<usize> {
        let (raw, mut nodes) = (&mut unlocked(&mut self.launches).raw, 0);
        if old.is_empty() {
            return Ok(0);
        }
        let (current, mut merged) = (self.graph.context.raw().make_current()?, HashSet::new());
        for (number, old) in old {
            let Some(site) = Site::find(self.graph.planned(), &self.lowered.placed, *number) else {
                continue;
            };
            // A single node that the driver refuses stays as it was. A nested op may be half set.
            let nested = usize::from(old.nested().is_some());
            *attempted += nested;
            // SAFETY: the exec was made from `self.lowered`, the caller found no obstacle, and the
            // program keeps the new op.
            nodes += unsafe { site.set(raw, &current, old, &mut merged) }?;
            *attempted += 1 - nested;
        }
        Ok(nodes)
    }

    /// Hands replaced ops to the launches that may still run them.
    fn retire_ops(&mut self, old: &mut [(u32, Op)]) {
        for (number, old) in old {
            let new = self.graph.program.get(*number);
            if new.is_some_and(|new| !old.holds_the_same(new)) {
                self.retire(mem::replace(old, Op::empty()));
            }
        }
    }
}
