//! How a program is run: its tasks, and the edges between them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cuda_graph_ptx::rewrite::wait::Trigger;

use super::merging::{Merge, Merging};
use super::specializing::Special;
use super::{Choices, FullEdgeReason, UnmergedReason};
use crate::error::{Error, Result};
use crate::op::{Form, KernelCall, Op, Program, Transfers};
use crate::order::{Cause, Dag, Outline};
use crate::resource::Entry;

/// The default is the identity, which runs each op as a task of its own, in recorded order.
#[derive(Clone, Default)]
pub(crate) struct Plan(Option<Arc<Optimized>>);

struct Optimized {
    top: Tasks,
    choices: Choices,
    /// Why kernels could not be specialized or compiled, with the compiler's log.
    logs: Vec<String>,
}

/// The plan of one level.
pub(super) struct Tasks {
    /// In an order in which they can run.
    pub(super) all: Vec<Task>,
    /// The index in `all` for each op. Events that only join streams have none.
    pub(super) of_op: Vec<Option<u32>>,
    pub(super) dag: Dag,
    /// One for each edge, in the order of the tasks that they lead to.
    pub(super) causes: Vec<Cause>,
    /// By the index of their op.
    pub(super) bodies: HashMap<usize, Vec<Tasks>>,
    /// What runs the fills that may have programmatic edges.
    transfers: Option<Transfers>,
    pub(super) generated: Vec<Generated>,
    /// Whether a change to one op's ranges can matter to ops that have no conflict with it.
    pub(super) is_entangled: bool,
    /// Pairs of ops that the user had put side by side, and that conflict.
    pub(super) conflicts: Vec<[u32; 2]>,
    /// Whether independent ops were left one after another, since lanes might have lost.
    pub(super) spared_lanes: bool,
    /// At the top, the kernel of its [frame](super::frame), if it has one.
    pub(super) frame: Option<Op>,
}

/// A kernel that was made for one task, or for some alike.
pub(crate) enum Generated {
    Merged(Merge),
    Special(Arc<Special>),
}

/// One node of the driver's graph, and how it takes part in programmatic edges.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// The index of the op that it runs, or of the first of them.
    pub(crate) op: u32,
    /// Its index among the generated kernels plus one, or 0.
    generated: u32,
    /// With merging turned on, why the op has a launch of its own.
    pub(crate) unmerged: Option<UnmergedReason>,
    /// Why no edge at either end can be programmatic.
    pub(super) barred: Option<FullEdgeReason>,
    /// Why no edge into it can be, when one otherwise would.
    pub(super) unedited: Option<FullEdgeReason>,
    /// Whether a programmatic edge leads into it.
    pub(super) waits: bool,
    /// How it lets the next kernel start, as long as its grid has at most `trigger_blocks` blocks.
    pub(super) trigger: Trigger,
    pub(super) trigger_blocks: u32,
}

impl Generated {
    fn as_merge(&self) -> Option<&Merge> {
        match self {
            Self::Merged(merge) => Some(merge),
            Self::Special(_) => None,
        }
    }
}

impl Task {
    /// Runs the op as it is.
    pub(crate) const fn plain(op: usize) -> Self {
        Self {
            op: op as u32,
            generated: 0,
            unmerged: None,
            barred: Some(FullEdgeReason::TurnedOff),
            unedited: None,
            waits: false,
            trigger: Trigger::None,
            trigger_blocks: 0,
        }
    }

    /// Whether it may have programmatic edges.
    #[inline]
    pub(crate) fn is_linked(&self) -> bool {
        self.barred.is_none()
    }

    #[inline]
    pub(crate) fn is_generated(&self) -> bool {
        self.generated != 0
    }

    /// The trigger of the edited copy that runs `call`, or `None` for the user's own kernel.
    #[inline]
    pub(super) fn edit(&self, call: &KernelCall) -> Option<Trigger> {
        if !self.is_linked() || call.waits {
            return None;
        }
        let is_small = call.launch.geometry.blocks() <= self.trigger_blocks.into();
        let trigger = if is_small {
            self.trigger
        } else {
            Trigger::None
        };
        (self.waits || trigger != Trigger::None).then_some(trigger)
    }

    /// The general function to launch for `call`. This compiles nothing.
    #[inline(always)]
    pub(crate) fn entry<'a>(&self, call: &'a KernelCall) -> Result<&'a Entry> {
        let copy = self.edit(call).and_then(|it| call.function.compiled(it));
        match copy.filter(|copy| copy.takes(&call.launch.geometry)) {
            Some(copy) => Ok(copy),
            // A trigger only changes the speed.
            None if !self.waits || call.waits => Ok(&call.function.entry),
            None => Err(Error::unsupported(FullEdgeReason::EditFailed)),
        }
    }
}

impl Tasks {
    /// The tasks of `outline`, with no edges yet.
    pub(super) fn new(outline: &Outline, transfers: Option<Transfers>, merging: Merging) -> Self {
        let task = |op: &u32| Task {
            unmerged: merging.reasons.get(*op as usize).copied().flatten(),
            ..Task::plain(*op as usize)
        };
        let mut tasks = Self {
            all: outline.ops.iter().map(task).collect(),
            of_op: outline.tasks_of_ops().collect(),
            dag: Dag::default(),
            causes: Vec::new(),
            bodies: HashMap::new(),
            transfers,
            generated: Vec::new(),
            is_entangled: !merging.merges.is_empty(),
            conflicts: Vec::new(),
            spared_lanes: false,
            frame: None,
        };
        for merge in merging.merges {
            if let Some(task) = outline.task_of(merge.members[0].op as usize) {
                tasks.generate(task, Generated::Merged(merge));
            }
        }
        tasks
    }

    pub(super) fn generate(&mut self, task: usize, kernel: Generated) {
        self.generated.push(kernel);
        self.all[task].generated = self.generated.len() as u32;
    }

    pub(super) fn generated(&self, task: Task) -> Option<&Generated> {
        self.generated
            .get((task.generated as usize).checked_sub(1)?)
    }

    pub(super) fn generated_mut(&mut self, task: Task) -> Option<&mut Generated> {
        self.generated
            .get_mut((task.generated as usize).checked_sub(1)?)
    }

    pub(super) fn merge(&self, task: Task) -> Option<&Merge> {
        self.generated(task)?.as_merge()
    }

    pub(super) fn merges(&self) -> impl Iterator<Item = &Merge> {
        self.generated.iter().filter_map(Generated::as_merge)
    }

    /// `op` as a kernel, if it is one or is a fill that can be run as one.
    pub(super) fn as_kernel<'a>(&self, op: &'a Op) -> Cow<'a, Op> {
        let transfers = self.transfers.as_ref().filter(|_| op.form() == Form::Fill);
        transfers
            .and_then(|it| it.op_for(op))
            .map_or(Cow::Borrowed(op), Cow::Owned)
    }

    /// What a task that is not merged gives the driver for its op.
    #[inline]
    pub(super) fn work<'a>(&self, task: Task, op: &'a Op) -> Cow<'a, Op> {
        match task.is_linked() && op.kernel().is_none() {
            true => self.as_kernel(op),
            false => Cow::Borrowed(op),
        }
    }

    /// Why an edge is not programmatic, or `None` if it is.
    pub(super) fn full_edge(&self, from: usize, to: usize) -> Option<FullEdgeReason> {
        let (from, to) = (&self.all[from], &self.all[to]);
        to.barred.or(from.barred).or(to.unedited)
    }
}

impl Plan {
    pub(super) fn new(top: Tasks, choices: Choices, logs: Vec<String>) -> Self {
        Self(Some(Arc::new(Optimized { top, choices, logs })))
    }

    /// `None` for the identity.
    #[inline]
    pub(crate) fn choices(&self) -> Option<&Choices> {
        self.0.as_ref().map(|plan| &plan.choices)
    }

    #[inline]
    pub(crate) fn is_optimized(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn logs(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |plan| &plan.logs)
    }

    /// `program` has the shape that the plan was made for.
    #[inline]
    pub(crate) fn of<'a>(&'a self, program: &'a Program) -> Planned<'a> {
        Planned {
            program,
            tasks: self.0.as_ref().map(|plan| &plan.top),
        }
    }
}

/// The top of a program, or one body in it, with its plan.
#[derive(Clone, Copy)]
pub(crate) struct Planned<'a> {
    pub(crate) program: &'a Program,
    pub(super) tasks: Option<&'a Tasks>,
}

impl<'a> Planned<'a> {
    pub(crate) fn as_recorded(program: &'a Program) -> Self {
        Self {
            program,
            tasks: None,
        }
    }

    /// The edges, between tasks.
    pub(crate) fn dag(self) -> &'a Dag {
        self.tasks.map_or(&self.program.order, |tasks| &tasks.dag)
    }

    #[inline]
    pub(crate) fn task(self, index: usize) -> Task {
        self.tasks.map_or(Task::plain(index), |it| it.all[index])
    }

    pub(crate) fn tasks(self) -> impl Iterator<Item = Task> {
        (0..self.dag().len()).map(move |index| self.task(index))
    }

    /// The index of the task that runs an op, if any does.
    #[inline]
    pub(crate) fn task_of(self, op: usize) -> Option<usize> {
        let planned = |tasks: &Tasks| tasks.of_op[op].map(|task| task as usize);
        self.tasks.map_or(Some(op), planned)
    }

    /// What a task that is not merged gives the driver.
    #[inline]
    pub(crate) fn work(self, task: Task) -> Cow<'a, Op> {
        let op = self.program.op(task.op as usize);
        self.tasks
            .map_or(Cow::Borrowed(op), |tasks| tasks.work(task, op))
    }

    pub(crate) fn generated(self, task: Task) -> Option<&'a Generated> {
        self.tasks?.generated(task)
    }

    pub(crate) fn merge(self, task: Task) -> Option<&'a Merge> {
        self.tasks?.merge(task)
    }

    /// The function that a task which is not merged launches for `call`.
    pub(crate) fn entry(self, task: Task, call: &'a KernelCall) -> Result<&'a Entry> {
        let special = match self.generated(task) {
            Some(Generated::Special(special)) => special.entry_for(call),
            _ => None,
        };
        special.map_or_else(|| task.entry(call), Ok)
    }

    pub(crate) fn merges(self) -> impl Iterator<Item = &'a Merge> {
        self.tasks.into_iter().flat_map(Tasks::merges)
    }

    pub(crate) fn body(self, op: usize, body: usize) -> Self {
        Self {
            program: &self.program.op(op).bodies()[body],
            tasks: (self.tasks).and_then(|tasks| tasks.bodies.get(&op)?.get(body)),
        }
    }

    pub(crate) fn bodies(self, op: usize) -> impl Iterator<Item = Self> {
        (0..self.program.op(op).bodies().len()).map(move |body| self.body(op, body))
    }

    pub(crate) fn is_programmatic(self, from: usize, to: usize) -> bool {
        self.tasks.is_some() && self.full_edge(from, to).is_none()
    }

    /// In an optimized plan, why the edge between two tasks is not programmatic.
    pub(crate) fn full_edge(self, from: usize, to: usize) -> Option<FullEdgeReason> {
        self.tasks?.full_edge(from, to)
    }

    /// In an optimized plan, why the edge with this number is there.
    pub(crate) fn cause(self, edge: usize) -> Option<Cause> {
        Some(self.tasks?.causes[edge])
    }

    /// Pairs of ops that the user had put side by side, and that the plan has ordered.
    pub(crate) fn conflicts(self) -> &'a [[u32; 2]] {
        self.tasks.map_or(&[], |tasks| &tasks.conflicts)
    }

    /// The kernel that an exec is to run before the first tasks and after the last.
    pub(crate) fn frame(self) -> Option<&'a Op> {
        self.tasks?.frame.as_ref()
    }

    pub(crate) fn has_spared_lanes(self) -> bool {
        self.tasks.is_some_and(|tasks| tasks.spared_lanes)
    }
}
