//! Sorts foreign calls into branches, within each of which they come one after another.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::Recorder;
use super::levels::State;
use super::sides::MAIN;
use crate::error::Result;
use crate::op::{OpId, Program};
use crate::resource::{Companion, Companions};

#[derive(Clone, Copy)]
pub(crate) struct Branch {
    pub(crate) index: usize,
    /// The number of its last call, unless it is new.
    end: Option<u32>,
}

impl Recorder {
    /// Makes foreign work use these streams, in place of those of the recording's own stream.
    pub(crate) fn lend_from(&self, companions: Option<&Arc<Companions>>) -> Result<()> {
        self.state()?.top.program.branches.companions = companions.cloned();
        Ok(())
    }

    /// The branch of the next op, which is a foreign call.
    pub(crate) fn next_branch(&self) -> Result<Branch> {
        let mut state = self.state()?;
        let new = Branch {
            index: state.top.program.branches.count,
            end: None,
        };
        Ok(state.branch_behind().unwrap_or(new))
    }

    /// Notes that the foreign call `id` is now the last of `branch`.
    pub(crate) fn end_branch(&self, branch: Branch, id: OpId) -> Result<()> {
        let branches = &mut self.state()?.top.program.branches;
        branch.end.and_then(|end| branches.ends.remove(&end));
        branches.ends.insert(id.number, branch.index);
        branches.count = branches.count.max(branch.index + 1);
        Ok(())
    }

    /// The stream for the foreign calls of `branch` that are captured apart.
    pub(crate) fn companion(&self, branch: usize) -> Result<Companion> {
        let state = self.state()?;
        let priority = state.sides.priority();
        let (context, own) = (
            &self.stream.context,
            state.top.program.branches.companions.clone(),
        );
        drop(state);
        // Graphs that were captured on no stream share theirs, so that a library meets only a few.
        let companions = own.map_or_else(
            || context.slot(|| Ok(Arc::<Companions>::default())).cloned(),
            Ok,
        )?;
        companions.lend(context.raw(), branch, priority)
    }

    /// The stream for those that are recorded in place, or `None` for the capturing stream itself.
    /// It is part of the capture from its first use to the end, so it stays lent for that long.
    pub(crate) fn companion_in_place(&self, branch: usize) -> Result<Option<Arc<Companion>>> {
        let state = self.state()?;
        let companions = state.top.program.branches.companions.as_ref();
        let key = (branch, state.sides.priority());
        // Other code may be sending work straight to that stream, so a joined one never gets it.
        let is_first = branch == 0 && state.sides.active() == MAIN;
        if is_first && companions.is_some_and(|it| Arc::ptr_eq(it, &self.stream.companions)) {
            return Ok(None);
        } else if let Some(joined) = state.joined_companions.get(&key) {
            return Ok(Some(Arc::clone(joined)));
        }
        drop(state);
        let joined = Arc::new(self.companion(branch)?);
        self.state()?
            .joined_companions
            .insert(key, Arc::clone(&joined));
        Ok(Some(joined))
    }
}

impl State {
    /// A branch whose last call the next op follows.
    fn branch_behind(&mut self) -> Option<Branch> {
        let mut leads = mem::take(&mut self.top.program.branches.leads);
        let ends = &self.top.program.branches.ends;
        let replay = self.replay.as_ref().filter(|it| it.matched().is_some());
        let top = replay.map_or(&self.top.program, |it| it.program());
        let bodies = self.bodies.iter().rev();
        let found = bodies
            .map(|body| (&body.program, &body.frontier))
            .chain([(top, &self.top.frontier), (top, &self.floor)])
            .flat_map(|(level, from)| from.iter().rev().map(move |&it| (level, it as usize)))
            .find_map(|(level, from)| search(level, from, ends, &mut leads));
        self.top.program.branches.leads = leads;
        found
    }
}

/// A branch that ends in the op `from` of `level`, or in one that it follows.
///
/// Branches only ever move their ends to new ops, so an edge that leads to none is not taken again.
fn search(
    level: &Program,
    from: usize,
    ends: &BTreeMap<u32, usize>,
    leads: &mut BTreeMap<u32, u32>,
) -> Option<Branch> {
    let (earliest, mut path) = (*ends.keys().next()?, vec![from]);
    let count_in = |leads: &BTreeMap<u32, u32>, index| match leads.get(&level.number(index)) {
        _ if level.number(index) < earliest => 0,
        Some(&count) => count,
        None => level.order.preds(index).len() as u32,
    };
    while let Some(&index) = path.last() {
        // The ops of a conditional's bodies have the numbers just below its own.
        let last = ends.range(..=level.number(index)).next_back();
        let is_inside = |end| {
            level.get(end).is_some() && level.step_towards(end).is_some_and(|it| it.0 == index)
        };
        if let Some((&end, &index)) = last.filter(|it| is_inside(*it.0)) {
            return Some(Branch {
                index,
                end: Some(end),
            });
        }
        match count_in(leads, index).checked_sub(1) {
            Some(lead) => path.push(level.order.preds(index)[lead as usize] as usize),
            None => {
                path.pop();
                let &later = path.last()?;
                leads.insert(level.number(later), count_in(leads, later) - 1);
            }
        }
    }
    None
}
