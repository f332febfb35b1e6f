//! A recorded order as straight stretches, and the edges that join them.
//!
//! The optimizer reorders only within a stretch. So it adds no order between a user's branches.

use std::collections::{BTreeSet, HashMap};

use super::dag::{Dag, narrow};
use super::reach::subtrees;

/// What an op becomes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Work,
    /// It only passes order on. What follows it follows its predecessors instead, and it is no task.
    Passage,
    /// Like a passage, but it still runs, as a task that nothing follows.
    Leaf,
}

/// Tasks that were recorded one after another, with no branch leaving or joining between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stretch {
    /// Ascending.
    pub(crate) tasks: Vec<u32>,
    /// Whether other tasks follow the last one.
    pub(crate) is_followed: bool,
    /// The most tasks that stand side by side with one of these, itself included.
    pub(crate) crowd: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outline {
    /// The op of each task: first the work in recorded order, and then the leaves.
    pub(crate) ops: Vec<u32>,
    task_of: Vec<u32>,
    /// How many of the tasks are work.
    pub(crate) work: usize,
    /// The recorded order among the tasks, less most edges that others imply.
    pub(crate) order: Dag,
    pub(crate) stretches: Vec<Stretch>,
    /// The stretch of each task that is work.
    stretch_of: Vec<u32>,
}

const NO_TASK: u32 = u32::MAX;

impl Outline {
    /// Each op of `ends` is the last of its stretch.
    pub(crate) fn new(recorded: &Dag, roles: &[Role], ends: &BTreeSet<u32>) -> Self {
        let with = |role| (0..narrow(roles.len())).filter(move |&op| roles[op as usize] == role);
        let ops: Vec<u32> = with(Role::Work).chain(with(Role::Leaf)).collect();
        let mut task_of = vec![NO_TASK; roles.len()];
        for (task, &op) in (0..).zip(&ops) {
            task_of[op as usize] = task;
        }
        let (mut passages, mut order) = (Passages::new(recorded, roles), Dag::default());
        for &op in &ops {
            order.push(passages.work_before(op).map(|op| task_of[op as usize]));
        }
        let mut outline = Self {
            work: with(Role::Work).count(),
            order: without_shortcuts(&order),
            ops,
            task_of,
            ..Self::default()
        };
        // An order that came through an event is one that the user asked for.
        outline.cut(|op| {
            let mut preds = recorded.preds(op as usize).iter();
            preds.any(|pred| roles[*pred as usize] != Role::Work || ends.contains(pred))
        });
        outline
    }

    /// The outline in which task `t` of this one is part of task `tasks[t]`, and whose op is the first
    /// of its parts'. `None` if that joins stretches, or puts one before another that it follows.
    pub(crate) fn regrouped(&self, tasks: &[u32]) -> Option<Self> {
        let count = 1 + *tasks.iter().max()? as usize;
        let work = count.checked_sub(self.ops.len() - self.work)?;
        let (mut ops, mut stretch_of) = (vec![NO_TASK; count], vec![NO_TASK; work]);
        for (old, &new) in tasks.iter().enumerate() {
            ops[new as usize] = ops[new as usize].min(self.ops[old]);
            match (self.stretch_of.get(old), stretch_of.get_mut(new as usize)) {
                (Some(&own), Some(known)) if [NO_TASK, own].contains(known) => *known = own,
                (None, None) if new as usize - work == old - self.work => {}
                _ => return None,
            }
        }
        let emptied = |it: &Stretch| Stretch {
            tasks: Vec::new(),
            ..*it
        };
        let mut stretches = Vec::from_iter(self.stretches.iter().map(emptied));
        for (task, &stretch) in (0..).zip(&stretch_of) {
            stretches.get_mut(stretch as usize)?.tasks.push(task);
        }
        let (mut order, mut preds) = (Dag::default(), Vec::new());
        for task in 0..count {
            let old = match stretch_of.get(task).map(|&it| it as usize) {
                Some(stretch) => match stretches[stretch].tasks.binary_search(&narrow(task)) {
                    Ok(place @ 1..) => {
                        order.push([stretches[stretch].tasks[place - 1]]);
                        continue;
                    }
                    _ => self.stretches[stretch].tasks[0] as usize,
                },
                None => task - work + self.work,
            };
            for &pred in self.entries(old) {
                let last = *stretches[self.stretch_of(pred as usize)?].tasks.last()?;
                preds.push(Some(last).filter(|&last| (last as usize) < task)?);
            }
            order.push(preds.drain(..));
        }
        let task_of = self
            .tasks_of_ops()
            .map(|old| old.map_or(NO_TASK, |it| tasks[it as usize]));
        Some(Self {
            task_of: task_of.collect(),
            ops,
            work,
            order,
            stretches,
            stretch_of,
        })
    }

    pub(crate) fn task_of(&self, op: usize) -> Option<usize> {
        let task = self.task_of[op];
        (task != NO_TASK).then_some(task as usize)
    }

    pub(crate) fn tasks_of_ops(&self) -> impl Iterator<Item = Option<u32>> {
        self.task_of
            .iter()
            .map(|&task| (task != NO_TASK).then_some(task))
    }

    /// `None` for a leaf.
    pub(crate) fn stretch_of(&self, task: usize) -> Option<usize> {
        self.stretch_of.get(task).map(|&stretch| stretch as usize)
    }

    /// Whether the task begins or ends its stretch where that meets another. It then keeps its
    /// place against the rest of the stretch, so that the edges between stretches order them whole.
    pub(crate) fn is_pinned(&self, task: usize) -> bool {
        let stretch = &self.stretches[self.stretch_of[task] as usize];
        let is = |end: Option<&u32>| end == Some(&(task as u32));
        (is(stretch.tasks.first()) && !self.order.preds(task).is_empty())
            || (is(stretch.tasks.last()) && stretch.is_followed)
    }

    /// The edges into `task` from outside its stretch.
    pub(crate) fn entries(&self, task: usize) -> &[u32] {
        let stretch = self.stretch_of(task);
        let is_inside = stretch.is_some_and(|it| self.stretches[it].tasks[0] as usize != task);
        if is_inside {
            &[]
        } else {
            self.order.preds(task)
        }
    }

    fn cut(&mut self, begins_anew: impl Fn(u32) -> bool) {
        let mut followers = vec![0u32; self.ops.len()];
        for task in 0..self.ops.len() {
            for &pred in self.order.preds(task) {
                followers[pred as usize] += 1;
            }
        }
        let levels = self.order.levels(self.work);
        let mut crowds = vec![0; self.work];
        levels.iter().for_each(|&level| crowds[level as usize] += 1);

        for task in 0..self.work {
            let index = match *self.order.preds(task) {
                [pred] if followers[pred as usize] == 1 && !begins_anew(self.ops[task]) => {
                    self.stretch_of[pred as usize]
                }
                _ => {
                    self.stretches.push(Stretch::default());
                    narrow(self.stretches.len() - 1)
                }
            };
            self.stretch_of.push(index);
            let stretch = &mut self.stretches[index as usize];
            stretch.tasks.push(task as u32);
            stretch.is_followed = followers[task] > 0;
            stretch.crowd = stretch.crowd.max(crowds[levels[task] as usize]);
        }
    }
}

/// Looks through the ops that are not work.
struct Passages<'a> {
    recorded: &'a Dag,
    roles: &'a [Role],
    /// The work behind a passage, where that is little. It keeps a long run of them linear.
    known: HashMap<u32, Vec<u32>>,
    /// The search that last came through each passage.
    seen: HashMap<u32, usize>,
    searches: usize,
    stack: Vec<u32>,
}

impl<'a> Passages<'a> {
    fn new(recorded: &'a Dag, roles: &'a [Role]) -> Self {
        const LITTLE: usize = 8;
        let mut known: HashMap<u32, Vec<u32>> = HashMap::new();
        for op in (0..roles.len()).filter(|&op| roles[op] != Role::Work) {
            let behind = recorded
                .preds(op)
                .iter()
                .try_fold(Vec::new(), |mut all, pred| {
                    match roles[*pred as usize] {
                        Role::Work => all.push(*pred),
                        _ => all.extend(known.get(pred)?),
                    }
                    all.sort_unstable();
                    all.dedup();
                    (all.len() <= LITTLE).then_some(all)
                });
            known.extend(behind.map(|behind| (op as u32, behind)));
        }
        Self {
            recorded,
            roles,
            known,
            seen: HashMap::new(),
            searches: 0,
            stack: Vec::new(),
        }
    }

    /// The work that `op` follows directly, or through passages alone. It may repeat.
    fn work_before(&mut self, op: u32) -> impl Iterator<Item = u32> {
        self.searches += 1;
        self.stack.extend(self.recorded.preds(op as usize));
        std::iter::from_fn(|| {
            loop {
                let pred = self.stack.pop()?;
                if self.roles[pred as usize] == Role::Work {
                    return Some(pred);
                } else if self.seen.insert(pred, self.searches) != Some(self.searches) {
                    let known = self.known.get(&pred).map(Vec::as_slice);
                    self.stack
                        .extend(known.unwrap_or(self.recorded.preds(pred as usize)));
                }
            }
        })
    }
}

/// Drops each edge that a spanning forest shows to be implied by another edge into the same op.
fn without_shortcuts(dag: &Dag) -> Dag {
    let (ranges, mut reduced, mut preds) = (subtrees(dag, 0, dag.len()), Dag::default(), vec![]);
    for op in 0..dag.len() {
        preds.clear();
        preds.extend(dag.preds(op).iter().map(|&it| (ranges[it as usize], it)));
        // In preorder, an op's descendants come right behind it.
        preds.sort_unstable();
        let kept = preds.iter().enumerate().filter(|&(at, &((_, end), _))| {
            preds.get(at + 1).is_none_or(|((next, _), _)| *next >= end)
        });
        reduced.push(kept.map(|(_, &(_, pred))| pred));
    }
    reduced
}
