//! Replaces the recorded order by the edges that the ops need.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Graph;
use crate::error::{Error, Rejected};
use crate::op::{Layout, Link, Op, Program};
use crate::plan;
use crate::plan::ptx::Trigger;
use crate::raw::{self, Device};
use crate::resource::FullEdgeReason;
use crate::util::{span, unlocked};

const MAX_LANES: usize = 64;

/// When a kernel lets the next one start up, behind a programmatic edge. The next one still waits
/// for this one's results, so this changes only the speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EarlyTrigger {
    /// Choose for each launch, by its grid and the work of the graph.
    #[default]
    Auto,
    /// When it ends.
    Never,
    /// As soon as it starts, before it waits for the kernel before it.
    BeforeWait,
    /// Once the kernel before it has finished.
    AfterWait,
}

/// Options for [`Graph::optimize_with`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct OptimizeOptions {
    lanes: usize,
    programmatic: bool,
    trigger: EarlyTrigger,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            lanes: 8,
            programmatic: true,
            trigger: EarlyTrigger::Auto,
        }
    }
}

impl OptimizeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many ops may run at once, from 1 to 64. Each lane in use adds about a microsecond of
    /// host time to a launch.
    pub fn lanes(self, lanes: usize) -> Self {
        Self { lanes, ..self }
    }

    /// Whether to make edges between kernels programmatic. On by default.
    pub fn programmatic(self, programmatic: bool) -> Self {
        Self {
            programmatic,
            ..self
        }
    }

    /// When kernels let the next one start.
    pub fn early_trigger(self, trigger: EarlyTrigger) -> Self {
        Self { trigger, ..self }
    }

    fn check(&self) -> Result<(), Error> {
        match self.lanes {
            1..=MAX_LANES => Ok(()),
            lanes => Err(Error::invalid(format_args!(
                "{lanes} lanes, but there must be from 1 to {MAX_LANES}"
            ))),
        }
    }
}

/// The edges of an optimized graph, and how to choose them again.
#[derive(Clone)]
pub(super) struct Optimized {
    pub(super) layout: Arc<Layout>,
    pub(super) options: OptimizeOptions,
}

impl Optimized {
    pub(super) fn new(
        program: &Program,
        options: OptimizeOptions,
        disabled: &BTreeSet<u32>,
    ) -> Self {
        Self {
            layout: Arc::new(lay_out(program, options, disabled)),
            options,
        }
    }
}

impl Graph {
    /// Makes the graph replay faster, with the results that its ops give in recorded order.
    ///
    /// Ops that share no bytes are dealt onto parallel lanes. On compute capability 9.0 and up, a
    /// kernel that was loaded as PTX also starts up while the one before it is still running; the
    /// first time, that compiles an edited copy of its module. [`report`](Self::report) says what
    /// was done.
    ///
    /// # Errors
    ///
    /// Work was recorded in place. The error hands the graph back, and it can still be instantiated.
    pub fn optimize(self) -> Result<Self, Rejected<Self>> {
        self.optimize_with(OptimizeOptions::new())
    }

    /// Like [`Self::optimize`], with options.
    pub fn optimize_with(mut self, options: OptimizeOptions) -> Result<Self, Rejected<Self>> {
        span!("optimize", graph = %self.id, ops = self.program.len());
        let checked = options
            .check()
            .and_then(|()| raw::refuse_in_callback())
            .and_then(|()| self.program.check_lowerable());
        if let Err(error) = checked {
            return Err(Rejected::new(error.cannot("optimize the graph"), self));
        }
        *unlocked(&mut self.lowered) = None;
        self.optimized = Some(Optimized::new(&self.program, options, &BTreeSet::new()));
        Ok(self)
    }
}

fn lay_out(program: &Program, options: OptimizeOptions, disabled: &BTreeSet<u32>) -> Layout {
    let plan::Schedule { dag, causes } =
        plan::schedule(&program.footprints(), &program.requested, options.lanes);
    let device = &program.context.device;
    let ruled_out = match options.programmatic {
        false => Some(FullEdgeReason::TurnedOff),
        true => (device.capability.0 < 9).then_some(FullEdgeReason::OldDevice),
    };
    let barred = |(index, op)| {
        let off = disabled
            .contains(&program.id(index).number)
            .then_some(FullEdgeReason::Disabled);
        Link {
            barred: ruled_out.or(Link::bar(op)).or(off),
            ..Link::PLAIN
        }
    };
    let mut links: Vec<Link> = program.ops().enumerate().map(barred).collect();
    let (trigger, trigger_blocks) = choose_trigger(program, options.trigger, device);
    // Backwards, so that each kernel knows whether a later one waits for it before it is edited.
    for index in (0..program.len()).rev() {
        let Some(call) = program
            .op(index)
            .kernel()
            .filter(|_| links[index].barred.is_none())
        else {
            continue;
        };
        let sources = || dag.preds(index).iter().map(|&pred| pred as usize);
        if !sources().any(|pred| links[pred].barred.is_none()) {
            continue;
        }
        let waiting = Link {
            waits: true,
            ..links[index]
        };
        match waiting.function(call) {
            Ok(_) => {
                links[index] = waiting;
                sources().for_each(|pred| {
                    (links[pred].trigger, links[pred].trigger_blocks) = (trigger, trigger_blocks)
                });
            }
            Err(reason) => links[index].unedited = Some(reason),
        }
    }
    let bodies = |op: &Op| {
        // A child's ops have numbers of their own, and cannot be disabled.
        let none = BTreeSet::new();
        let disabled = if op.control().is_some() {
            disabled
        } else {
            &none
        };
        op.bodies()
            .iter()
            .map(|body| lay_out(body, options, disabled))
            .collect()
    };
    let nested = program
        .ops()
        .enumerate()
        .filter(|(_, op)| op.nested().is_some())
        .map(|(index, op)| (index, bodies(op)));
    Layout {
        dag,
        causes,
        links,
        nested: nested.collect(),
    }
}

/// The trigger for the kernels of `program`, and the largest grid that gets it.
fn choose_trigger(program: &Program, choice: EarlyTrigger, device: &Device) -> (Trigger, u32) {
    /// Below this many bytes a kernel, on average, a long chain can lose by starting far ahead.
    const TINY_BYTES: usize = 16 << 10;
    /// Above this, the waiting blocks of the next kernel take room that this one's still need.
    const BLOCKS_PER_MULTIPROCESSOR: u32 = 4;
    match choice {
        EarlyTrigger::Never => (Trigger::None, 0),
        EarlyTrigger::BeforeWait => (Trigger::BeforeWait, u32::MAX),
        EarlyTrigger::AfterWait => (Trigger::AfterWait, u32::MAX),
        EarlyTrigger::Auto => {
            let (mut kernels, mut bytes, mut blocks) = (0usize, 0usize, 0);
            for (op, call) in program.ops().filter_map(|op| Some((op, op.kernel()?))) {
                kernels += 1;
                blocks = blocks.max(call.launch.geometry.blocks());
                op.own_spans(|span, _| bytes = bytes.saturating_add(span.bytes));
            }
            // Work of single blocks was slower with either trigger than with none.
            let trigger = if blocks <= 1 {
                Trigger::None
            } else if bytes < kernels * TINY_BYTES {
                Trigger::AfterWait
            } else {
                Trigger::BeforeWait
            };
            (trigger, BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
        }
    }
}
