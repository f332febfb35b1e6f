//! Whether a plan keeps every order that a program's ops need.
//!
//! That checks the passes, and tells whether an exec's plan still suits ops that have changed.

use super::needs::Needs;
use super::plan::{Task, Tasks};
use super::{Facts, OptimizeOptions, Plan, Planned, compile, links};
use crate::op::{Op, Program};
use crate::order::{self, Dag, Footprints, Territory, Touch};
use crate::resource::Context;

/// The error says why the plan does not suit.
type Verdict = Result<(), String>;

impl Plan {
    /// Checks the plan against another program of its shape, and compiles what that needs.
    pub(crate) fn refit(&self, context: &Context, program: &Program) -> Verdict {
        let Some(choices) = self.choices() else {
            return Ok(());
        };
        let facts = Facts::gather(context, program.ops()).map_err(|it| it.to_string())?;
        let mut levels = vec![self.of(program)];
        while let Some(planned) = levels.pop() {
            let Planned { program, tasks } = planned;
            let (needs, tasks) = (Needs::of(program, &facts), tasks.ok_or("a body is new")?);
            level(program, &needs, tasks, &facts, choices.options)?;
            for task in planned.tasks() {
                make_runnable(planned, task, &facts)?;
                levels.extend(planned.bodies(task.op as usize));
            }
        }
        Ok(())
    }
}

impl Planned<'_> {
    /// Whether the op at `index` surely needs no edges beyond those that `old` did there. If so, this
    /// compiles what it needs, and [`Plan::refit`] can be spared. `admits` is asked about each range
    /// that the op's task has gained.
    pub(crate) fn refit_one(
        self,
        context: &Context,
        index: usize,
        old: &Op,
        mut admits: impl FnMut(usize, Touch) -> bool,
    ) -> bool {
        let (Some(tasks), new) = (self.tasks, self.program.op(index)) else {
            return true;
        };
        let (Some(task), Ok(facts)) = (self.task_of(index), Facts::gather(context, [old, new]))
        else {
            return false;
        };
        let touches = |op| {
            let mut all = Vec::new();
            facts.touches(op, &mut all);
            all
        };
        let (before, now) = (touches(old), touches(new));
        let mut gained = (0..)
            .zip(now)
            .filter(|(at, it)| before.get(*at) != Some(it));
        !(new.nested().is_some() || old.is_barrier() || new.is_barrier())
            && gained.all(|(_, touch)| admits(task, touch))
            && link(tasks, self.task(task), new, &facts).is_ok()
            && make_runnable(self, self.task(task), &facts).is_ok()
    }

    /// Where the tasks of this level read and write.
    pub(crate) fn territory(self, context: &Context) -> Option<Territory> {
        let facts = Facts::gather(context, self.program.ops()).ok()?;
        let op = |task| self.program.op(self.task(task).op as usize);
        Some(Territory::new(self.dag(), |task, all| {
            facts.touches(op(task), all)
        }))
    }
}

fn make_runnable(planned: Planned<'_>, task: Task, facts: &Facts<'_>) -> Verdict {
    let op = planned.work(task);
    let editable = op.kernel().filter(|call| facts.refusal(call).is_none());
    match editable.map(|call| compile::one(task, call)) {
        // A kernel that need not wait can do without its trigger.
        Some(Err(error)) if task.waits => Err(unlinkable(&op, error)),
        _ => Ok(()),
    }
}

fn unlinkable(op: &Op, reason: impl std::fmt::Display) -> String {
    format!("{op} cannot keep its programmatic edges: {reason}")
}

pub(super) fn level(
    program: &Program,
    needs: &Needs,
    tasks: &Tasks,
    facts: &Facts<'_>,
    options: OptimizeOptions,
) -> Verdict {
    let (outline, dag) = (&needs.outline, &tasks.dag);
    let is_placed = |leaf| dag.preds(leaf) == outline.entries(leaf);
    if !(outline.ops.iter().eq(tasks.all.iter().map(|task| &task.op))
        && (outline.work..outline.ops.len()).all(is_placed))
    {
        return Err("the events need other edges".into());
    }
    let conflicts_stay = options.trust_forks || !needs.has_forks();
    if !(keeps_stretches(needs, dag)
        && (conflicts_stay || order::covers(&needs.across_branches(program), &Dag::default(), dag)))
    {
        return Err("the ranges need other edges".into());
    }
    let check = |&task: &Task| link(tasks, task, program.op(task.op as usize), facts);
    tasks.all.iter().try_for_each(check)
}

/// Whether `op` can have the programmatic edges of `task`.
fn link(tasks: &Tasks, task: Task, op: &Op, facts: &Facts<'_>) -> Verdict {
    if !task.is_linked() {
        return Ok(());
    }
    let work = tasks.as_kernel(op);
    let edited = work.kernel().filter(|call| task.waits && !call.waits);
    let reason = links::bar(&work).or_else(|| edited.and_then(|call| facts.refusal(call)));
    reason.map_or(Ok(()), |reason| Err(unlinkable(op, reason)))
}

/// Whether `dag` has the edges between the stretches, and what each stretch needs within itself.
fn keeps_stretches(needs: &Needs, dag: &Dag) -> bool {
    let outline = &needs.outline;
    if let [stretch] = &outline.stretches[..]
        && !stretch.is_followed
    {
        return order::covers(&needs.footprints, &needs.requested, dag);
    }
    // Each stretch gets addresses of its own, so that one check sees no conflict between two. Its
    // byte 0 is written by the ops that keep their place, and read by the rest.
    let footprints = needs.footprints.flat();
    let touches_of = |task: usize| {
        let stretch = outline.stretch_of(task);
        let touches = footprints.touches(task).iter();
        let own = touches.map(|touch| ([touch.start + 1, touch.end + 1], touch.writes));
        let all = own.chain([([0, 1], needs.is_fixed(task))]);
        all.map(move |(ends, writes)| (ends.map(|end| (stretch, end)), writes))
    };
    let mut ends = Vec::from_iter((0..outline.work).flat_map(touches_of).flat_map(|it| it.0));
    ends.sort_unstable();
    ends.dedup();
    let (mut ops, mut required) = (Footprints::default(), Dag::default());
    for task in 0..outline.work {
        let touches = touches_of(task).map(|(range, writes)| {
            let [start, end] = range.map(|end| ends.partition_point(|&it| it < end) as u64);
            Touch::new(start..end, writes)
        });
        ops.push(touches, false);
        required.push([outline.entries(task), needs.requested.preds(task)].concat());
    }
    order::covers(&ops, &required, dag)
}
