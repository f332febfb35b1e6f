//! The order that the ops of one level need, whatever plan runs them.

use std::collections::{HashMap, HashSet};

use super::Facts;
use crate::op::limits::MOST_DIRECT;
use crate::op::{Op, OpKind, Program, Work};
use crate::order::{Dag, Footprints, Outline, Role, Stretch, Touch};

/// Ordered like a byte that no memory has. Opaque ops and callbacks write it, and all others read it.
const EVERYTHING: u64 = 1 << 63;

/// From here up, each event is such a byte, which its records write and its waits read.
const EVENTS: u64 = 1 << 62;

/// Each table is by task, and leaves out the leaves.
pub(super) struct Needs {
    pub(super) outline: Outline,
    pub(super) footprints: Footprints,
    pub(super) requested: Dag,
    /// The ops of each task, if any task has several.
    members: Vec<Vec<u32>>,
}

impl Needs {
    pub(super) fn of(program: &Program, facts: &Facts<'_>) -> Self {
        let outline = Outline::new(&program.order, &roles(program), &program.meetings);
        let (mut footprints, mut requested) = (Footprints::default(), Dag::default());
        let mut touches = Vec::new();
        for &index in &outline.ops[..outline.work] {
            let op = program.op(index as usize);
            facts.touches(op, &mut touches);
            // Atomics keep their recorded order, since a sum of floats depends on it.
            let in_order = touches.drain(..).map(|it| it.used(it.writes, false));
            footprints.push(in_order, facts.is_barrier(op));
            let earlier = program.requested.preds(index as usize).iter();
            let earlier = earlier.filter_map(|&it| outline.task_of(it as usize));
            requested.push(earlier.filter(|&it| it < outline.work).map(|it| it as u32));
        }
        footprints.shrink();
        Self {
            outline,
            footprints,
            requested,
            members: Vec::new(),
        }
    }

    /// The needs of launches, where task `t` of these is part of task `tasks[t]`.
    pub(super) fn regrouped(&self, tasks: &[u32]) -> Option<Self> {
        let outline = self.outline.regrouped(tasks)?;
        let mut members = vec![Vec::new(); outline.work];
        for (old, &new) in (0..).zip(&tasks[..self.outline.work]) {
            members[new as usize].push(old);
        }
        let (mut footprints, mut requested) = (Footprints::default(), Dag::default());
        for (new, parts) in (0..).zip(&mut members) {
            let olds = parts.iter().map(|&old: &u32| old as usize);
            let mut touches =
                Vec::from_iter(olds.clone().flat_map(|old| self.footprints.touches(old)));
            touches.dedup();
            footprints.push(
                touches.into_iter().copied(),
                olds.clone().any(|old| self.footprints.is_barrier(old)),
            );
            let earlier = olds
                .flat_map(|old| self.requested.preds(old))
                .map(|&it| tasks[it as usize]);
            requested.push(earlier.filter(|&it| it < new));
            parts
                .iter_mut()
                .for_each(|old| *old = self.outline.ops[*old as usize]);
        }
        Some(Self {
            outline,
            footprints,
            requested,
            members,
        })
    }

    pub(super) fn op<'p>(&self, program: &'p Program, task: usize) -> &'p Op {
        program.op(self.outline.ops[task] as usize)
    }

    /// Whether any two ops were recorded side by side.
    pub(super) fn has_forks(&self) -> bool {
        self.outline.stretches.iter().any(|it| it.crowd > 1)
    }

    /// Whether the task keeps its place against the rest of its stretch.
    pub(super) fn is_fixed(&self, task: usize) -> bool {
        self.footprints.is_barrier(task) || self.outline.is_pinned(task)
    }

    /// The edges that the user asked for within a stretch, numbered from its start.
    pub(super) fn requested_in(&self, stretch: &Stretch) -> Dag {
        let mut dag = Dag::default();
        for &task in &stretch.tasks {
            let earlier = self.requested.preds(task as usize).iter();
            dag.push(earlier.filter_map(|it| Some(stretch.tasks.binary_search(it).ok()? as u32)));
        }
        dag
    }

    /// What makes ops of different branches conflict: what they declare, and stores through what
    /// they take as read. What else they are seen to reach is a reason to keep an order, but too
    /// uncertain to add one.
    pub(super) fn across_branches(&self, program: &Program) -> Footprints {
        let (mut footprints, mut touches) = (Footprints::default(), Vec::new());
        let is_unknown = |op: &Op| op.is_opaque() || op.kind == OpKind::Host;
        // A branch that waits for such a store would never end, if it were put before it.
        let may_poll = program.find(Op::may_poll).is_some();
        for task in 0..self.outline.work {
            let own = self
                .members
                .get(task)
                .map_or(&self.outline.ops[task..=task], Vec::as_slice);
            for op in own.iter().map(|&op| program.op(op as usize)) {
                let (start, writes) = match &op.work {
                    Work::Record(event) | Work::Wait(event) => (
                        EVENTS + event.as_raw().addr() as u64,
                        op.kind == OpKind::Record,
                    ),
                    _ => (EVERYTHING, op.find(is_unknown).is_some()),
                };
                touches.push(Touch::new(start..start + 1, writes));
                op.touches(&mut touches);
                op.walk(&mut |op| {
                    let spans = op.hidden_writes().filter(|_| !may_poll);
                    touches.extend(spans.map(|(_, it)| Touch::new(it.address..it.end(), true)));
                });
            }
            footprints.push(touches.drain(..), false);
        }
        footprints
    }
}

/// Finds the records and waits that only fork and join streams. Kernels can then follow each other
/// directly. The last record of each event still runs, for the host and other streams to see.
fn roles(program: &Program) -> Vec<Role> {
    let mut roles = vec![Role::Work; program.len()];
    let (mut last_records, mut awaited, mut joins) = (HashMap::new(), HashSet::new(), Vec::new());
    for (index, op) in program.ops().enumerate() {
        op.walk(&mut |op| match &op.work {
            Work::Wait(event) => _ = awaited.insert(event.as_raw()),
            Work::Record(event) => _ = last_records.insert(event.as_raw(), index),
            _ => {}
        });
        // A wait for a record of the same recording has become an empty op that asks to follow it.
        if op.kind == OpKind::Empty
            && !op.declares_more()
            && program.meetings.contains(&(index as u32))
        {
            for &earlier in program.requested.preds(index) {
                if let Work::Record(event) = &program.op(earlier as usize).work {
                    roles[index] = Role::Passage;
                    joins.push((earlier as usize, event));
                }
            }
        }
    }
    for (index, event) in joins {
        // A time must be taken before the work behind it begins, and a wait node needs the record.
        let stays = event.is_timing() || awaited.contains(&event.as_raw());
        if !stays && !program.op(index).declares_more() {
            let is_last = last_records[&event.as_raw()] == index;
            roles[index] = if is_last { Role::Leaf } else { Role::Passage };
        }
    }
    keep_wide_records(program, &mut roles);
    roles
}

/// Makes work of each record that much work lies behind. Every stream that waits for it would
/// otherwise get an edge from all of that.
fn keep_wide_records(program: &Program, roles: &mut [Role]) {
    // Work that reaches an op by two ways counts twice, which at worst keeps a record too many.
    let mut behind: HashMap<u32, usize> = HashMap::new();
    for (index, role) in roles
        .iter_mut()
        .enumerate()
        .filter(|it| *it.1 != Role::Work)
    {
        let preds = program.order.preds(index).iter();
        let counts = preds.map(|pred| behind.get(pred).copied().unwrap_or(1));
        let count = counts.fold(0, usize::saturating_add);
        if count > MOST_DIRECT && program.op(index).kind == OpKind::Record {
            *role = Role::Work;
        } else {
            behind.insert(index as u32, count);
        }
    }
}
