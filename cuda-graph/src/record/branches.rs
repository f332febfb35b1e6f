//! Sorts foreign calls into branches, within each of which they come one after another.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::Recorder;
use super::levels::State;
use crate::error::Result;
use crate::op::{OpId, Program};
use crate::resource::{Companion, Companions};

impl Recorder {
    /// Makes foreign work use these streams, in place of those of the recording's own stream.
    pub(crate) fn lend_from(&self, companions: Option<&Arc<Companions>>) -> Result<()> {
        self.state()?.top.program.companions = companions.cloned();
        Ok(())
    }

    /// The branch of the next op, which is a foreign call.
    pub(crate) fn next_branch(&self) -> Result<usize> {
        let state = self.state()?;
        Ok((state.branch_behind()).unwrap_or(state.top.program.branch_ends.len()))
    }

    /// Notes that the foreign call `id` is the last of `branch`.
    pub(crate) fn end_branch(&self, branch: usize, id: OpId) -> Result<()> {
        let ends = &mut self.state()?.top.program.branch_ends;
        ends.resize(ends.len().max(branch + 1), id.number);
        ends[branch] = id.number;
        Ok(())
    }

    /// The stream for the foreign calls of `branch` that are captured apart.
    pub(crate) fn companion(&self, branch: usize) -> Result<Companion> {
        let mut state = self.state()?;
        let priority = state.sides.priority();
        let companions = state.top.program.companions.get_or_insert_default();
        companions.lend(self.stream.context.raw(), branch, priority)
    }

    /// The stream for those that are recorded in place, or `None` for the capturing stream itself.
    /// It is part of the capture from its first use to the end, so it stays lent for that long.
    pub(crate) fn companion_in_place(&self, branch: usize) -> Result<Option<Arc<Companion>>> {
        let state = self.state()?;
        let companions = state.top.program.companions.as_ref();
        if branch == 0 && companions.is_some_and(|it| Arc::ptr_eq(it, &self.stream.companions)) {
            return Ok(None);
        } else if let Some(joined) = state.joined_companions.get(&branch) {
            return Ok(Some(Arc::clone(joined)));
        }
        drop(state);
        let joined = Arc::new(self.companion(branch)?);
        self.state()?
            .joined_companions
            .insert(branch, Arc::clone(&joined));
        Ok(Some(joined))
    }
}

impl State {
    /// A branch whose last call the next op follows.
    fn branch_behind(&self) -> Option<usize> {
        let ends = &self.top.program.branch_ends;
        let replay = self.replay.as_ref().filter(|it| it.matched().is_some());
        let top = replay.map_or(&self.top.program, |it| it.program());
        let mut bodies = self.bodies.iter().rev();
        bodies
            .find_map(|body| search(&body.program, body.frontier.iter().copied(), ends))
            .or_else(|| {
                search(
                    top,
                    self.top.frontier.iter().chain(&self.floor).copied(),
                    ends,
                )
            })
    }
}

/// A branch that ends in one of the ops `from` of `level`, or in one that they follow.
fn search(level: &Program, from: impl Iterator<Item = u32>, ends: &[u32]) -> Option<usize> {
    let index_of = |number| {
        level
            .get(number)
            .and(level.step_towards(number))
            .map(|it| it.0 as u32)
    };
    let branches = ends.iter().enumerate().rev();
    let ends: HashMap<u32, usize> = branches
        .filter_map(|(branch, &end)| Some((index_of(end)?, branch)))
        .collect();
    let (earliest, mut ahead) = (*ends.keys().min()?, BTreeSet::from_iter(from));
    while let Some(index) = ahead.pop_last().filter(|&index| index >= earliest) {
        if let Some(&branch) = ends.get(&index) {
            return Some(branch);
        }
        ahead.extend(level.order.preds(index as usize));
    }
    None
}
