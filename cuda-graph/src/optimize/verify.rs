//! Whether a plan keeps every order that a program's ops need.
//!
//! That checks the passes, and tells whether an exec's plan still suits ops that have changed.

use std::sync::Arc;

use super::level::Level;
use super::needs::Needs;
use super::plan::{Generated, Task, Tasks};
use super::{Facts, OptimizeOptions, Plan, Planned, compile, links};
use crate::error::Result;
use crate::op::{Arg, Op, Program};
use crate::order::{self, Dag, Footprints, Territory, Touch};
use crate::resource::{Context, Span};

/// The error says why the plan does not suit.
type Verdict = Result<(), String>;

impl Plan {
    /// Checks the plan against another program of its shape, and compiles what that needs.
    pub(crate) fn refit(&self, context: &Context, program: &Program) -> Verdict {
        let Some(choices) = self.choices() else {
            return Ok(());
        };
        let facts =
            Facts::of_graph(context, program, choices.options).map_err(|it| it.to_string())?;
        let mut levels = vec![self.of(program)];
        while let Some(planned) = levels.pop() {
            let Planned { program, tasks } = planned;
            level(
                program,
                tasks.ok_or("a body is new")?,
                &facts,
                choices.options,
            )?;
            for task in planned.tasks() {
                make_runnable(planned, task, &facts)?;
                levels.extend(planned.bodies(task.op as usize));
            }
        }
        Ok(())
    }

    /// The numbers of the merged ops that have another kernel or launch in `program`, which has the
    /// plan's shape.
    pub(crate) fn strays(&self, context: &Context, program: &Program) -> Result<Vec<u32>> {
        let (mut levels, mut strays) = (vec![self.of(program)], Vec::new());
        let facts = Facts::gather(context, program.ops())?;
        while let Some(planned) = levels.pop() {
            let program = planned.program;
            let members = planned.merges().flat_map(|merge| &merge.members);
            // A refresh may have given a body another shape.
            let members = members.filter(|it| (it.op as usize) < program.len());
            strays.extend(
                members
                    .filter(|it| !it.fits(&facts, program.op(it.op as usize)))
                    .map(|it| program.number(it.op as usize)),
            );
            // A child's ops have numbers of their own.
            let conditionals = (0..program.len()).filter(|&op| program.op(op).control().is_some());
            levels.extend(conditionals.flat_map(|op| planned.bodies(op)));
        }
        Ok(strays)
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
        let is_same = before == now && same_arguments(old, new);
        let mut gained = (0..)
            .zip(now)
            .filter(|(at, it)| before.get(*at) != Some(it));
        let members = tasks
            .merge(self.task(task))
            .map_or(&[][..], |it| &it.members);
        let member = members.iter().find(|it| it.op as usize == index);
        let is_same_kernel = old
            .kernel()
            .zip(new.kernel())
            .is_none_or(|(a, b)| Arc::ptr_eq(&a.function, &b.function));
        !(new.nested().is_some() || facts.is_barrier(old) || facts.is_barrier(new))
            && (!tasks.is_entangled || (is_same && is_same_kernel))
            // The territory may be from before a variable was known to be used by kernels with no PTX.
            && old.constants() == new.constants()
            && member.is_none_or(|it| it.fits(&facts, new))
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

/// Whether two calls have their buffers in the same places among their arguments, and values
/// that point into the same of those.
fn same_arguments(old: &Op, new: &Op) -> bool {
    let mut pairs = old
        .kernel()
        .into_iter()
        .zip(new.kernel())
        .flat_map(|(a, b)| a.args.iter().zip(&b.args));
    let bounds = |span: &Span| (span.address, span.bytes);
    let pointers = |arg: &Arg| {
        let all = arg.pointees().iter();
        Vec::from_iter(all.map(|it| (it.field.clone(), bounds(&it.span))))
    };
    pairs.all(|(a, b)| {
        a.value_bytes().is_empty() == b.value_bytes().is_empty() && pointers(a) == pointers(b)
    }) && (old.aliased_arguments().map(bounds)).eq(new.aliased_arguments().map(bounds))
}

fn make_runnable(planned: Planned<'_>, task: Task, facts: &Facts<'_>) -> Verdict {
    if planned.merge(task).is_some() {
        return Ok(());
    }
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
    tasks: &Tasks,
    facts: &Facts<'_>,
    options: OptimizeOptions,
) -> Verdict {
    const EVENTS_DIFFER: &str = "the events need other edges";
    let mut needs = Needs::of(program, facts);
    if tasks.merges().next().is_some() {
        let numbers = needs
            .outline
            .ops
            .iter()
            .map(|&op| *tasks.of_op.get(op as usize)?);
        let numbers = numbers.collect::<Option<Vec<u32>>>().ok_or(EVENTS_DIFFER)?;
        Level {
            program,
            needs: &needs,
            facts,
            options,
        }
        .verify(tasks.merges(), &numbers)?;
        needs = needs.regrouped(&numbers).ok_or(EVENTS_DIFFER)?;
    }
    let needs = &needs;
    let (outline, dag) = (&needs.outline, &tasks.dag);
    let is_placed = |leaf| dag.preds(leaf) == outline.entries(leaf);
    if !(outline.ops.iter().eq(tasks.all.iter().map(|task| &task.op))
        && (outline.work..outline.ops.len()).all(is_placed))
    {
        return Err(EVENTS_DIFFER.into());
    }
    let conflicts_stay = options.trust_forks || !needs.has_forks();
    if !(keeps_stretches(needs, dag)
        && (conflicts_stay || order::covers(&needs.across_branches(program), &Dag::default(), dag)))
    {
        return Err("the ranges need other edges".into());
    }
    tasks.all.iter().try_for_each(|&task| {
        let op = program.op(task.op as usize);
        match tasks.generated(task) {
            Some(Generated::Special(special)) if !special.may_wait_late(facts, op) => Err(format!(
                "{op} loads before its wait what an op may now write"
            )),
            _ => link(tasks, task, op, facts),
        }
    })
}

/// Whether `op` can have the programmatic edges of `task`.
fn link(tasks: &Tasks, task: Task, op: &Op, facts: &Facts<'_>) -> Verdict {
    if !task.is_linked() || tasks.merge(task).is_some() {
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
