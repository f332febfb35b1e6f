//! What the user chooses.

use std::collections::BTreeSet;
use std::fmt;

use crate::error::{Error, Result};
use crate::order::MAX_LANES;

/// When a kernel lets the next one start up, behind a programmatic edge. The next one still waits
/// for this one's results, so this changes only the speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EarlyTrigger {
    /// Choose for each launch, by its grid and those of the launches that follow it.
    #[default]
    Auto,
    /// When it ends.
    Never,
    /// As soon as it starts, before it waits for the kernel before it.
    BeforeWait,
    /// Once the kernel before it has finished.
    AfterWait,
}

/// Options for [`Graph::optimize_with`](crate::Graph::optimize_with).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct OptimizeOptions {
    pub(crate) lanes: Option<usize>,
    pub(crate) programmatic: bool,
    pub(crate) trigger: EarlyTrigger,
    pub(crate) trust_forks: bool,
    pub(crate) side_by_side: bool,
    pub(crate) block_threads: u32,
    pub(crate) specialize: bool,
    pub(crate) late_wait: bool,
    pub(crate) any_rounding: bool,
}

impl Default for OptimizeOptions {
    fn default() -> Self {
        Self {
            lanes: None,
            programmatic: true,
            trigger: EarlyTrigger::Auto,
            trust_forks: false,
            side_by_side: false,
            block_threads: 0,
            specialize: false,
            late_wait: false,
            any_rounding: false,
        }
    }
}

impl OptimizeOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many ops may run at once, from 1 to 64, in your own forks too. Outside a
    /// [frame](crate::Graph::optimize), each lane in use adds about a microsecond of host time to a launch.
    ///
    /// By default your forks stay as wide as you made them, and other work gets up to 8 lanes
    /// where its launches show that this pays. They cannot show that a small launch runs for long,
    /// so set this for a handful of such kernels.
    pub fn lanes(self, lanes: usize) -> Self {
        Self {
            lanes: Some(lanes),
            ..self
        }
    }

    /// Whether to make edges between kernels programmatic, and to use a [frame](crate::Graph::optimize).
    /// On by default.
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

    /// Whether ops that you put side by side stay so even where their ranges conflict, or one is
    /// opaque or a host callback. They then run as in a plain capture, and
    /// [`validate`](crate::Graph::validate) does not count them as races.
    ///
    /// Set this if branches write their own cells of one buffer, or add to it atomically. By default
    /// such ops are put in the order in which they were enqueued, and the report names them.
    pub fn trust_forks(self, trust_forks: bool) -> Self {
        Self {
            trust_forks,
            ..self
        }
    }

    /// Whether independent launches become one launch, whose blocks each find their own work. Off
    /// by default.
    pub fn merge_side_by_side(self, side_by_side: bool) -> Self {
        Self {
            side_by_side,
            ..self
        }
    }

    /// Runs launches of at most `max_threads` threads as the stages of one block, with a barrier
    /// between those that depend on each other. Small fills and copies join them. 0, the default,
    /// turns this off; much over 1,024 seldom pays.
    pub fn merge_in_one_block(self, max_threads: u32) -> Self {
        Self {
            block_threads: max_threads,
            ..self
        }
    }

    /// Whether each launch's sizes and integer arguments are written into a copy of its kernel. Off
    /// by default.
    pub fn specialize(self, specialize: bool) -> Self {
        Self { specialize, ..self }
    }

    /// Whether a kernel behind a programmatic edge may compute, and load what no op of the graph
    /// writes, before it waits for the kernels ahead. Off by default. It does nothing in a graph
    /// with an opaque op, or with a kernel that waits in a loop for memory or a clock to change.
    pub fn late_wait(self, late_wait: bool) -> Self {
        Self { late_wait, ..self }
    }

    /// Lets a specialized kernel round otherwise than your own, as when the assembler
    /// fuses a multiply and an add. By default such a rewrite is not made.
    pub fn any_rounding(self, any_rounding: bool) -> Self {
        Self {
            any_rounding,
            ..self
        }
    }

    pub(crate) fn merges(&self) -> bool {
        self.side_by_side || self.block_threads > 0
    }

    /// Unless the lanes are set, leaves no ops in a row just because that is as quick.
    pub(crate) fn widest(self) -> Self {
        self.lanes(self.lanes.unwrap_or(MAX_LANES))
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.lanes {
            None | Some(1..=MAX_LANES) => Ok(()),
            Some(lanes) => Err(Error::invalid(format_args!(
                "{lanes} lanes, but there must be from 1 to {MAX_LANES}"
            ))),
        }
    }
}

/// The Rust expression that makes these options.
impl fmt::Display for OptimizeOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OptimizeOptions::new()")?;
        if let Some(lanes) = self.lanes {
            write!(f, ".lanes({lanes})")?;
        }
        if self.trigger != EarlyTrigger::Auto {
            write!(f, ".early_trigger(EarlyTrigger::{:?})", self.trigger)?;
        }
        if self.block_threads > 0 {
            write!(f, ".merge_in_one_block({})", self.block_threads)?;
        }
        let switches = [
            (!self.programmatic, ".programmatic(false)"),
            (self.side_by_side, ".merge_side_by_side(true)"),
            (self.specialize, ".specialize(true)"),
            (self.late_wait, ".late_wait(true)"),
            (self.trust_forks, ".trust_forks(true)"),
            (self.any_rounding, ".any_rounding(true)"),
        ];
        let mut calls = switches.into_iter().filter(|it| it.0);
        calls.try_for_each(|(_, call)| f.write_str(call))
    }
}

/// All that a plan was made with, and that the next plan of the same exec is made with again.
#[derive(Clone)]
pub(crate) struct Choices {
    pub(crate) options: OptimizeOptions,
    /// The numbers of the ops that have ever been disabled. They get no programmatic edges even
    /// while they are enabled, so that switching between them needs no further rebuild.
    pub(crate) unlinked: BTreeSet<u32>,
    /// Those of the ops whose kernel or launch has changed while they were merged. Neither these nor
    /// the unlinked ones are merged again.
    pub(crate) apart: BTreeSet<u32>,
}

impl From<OptimizeOptions> for Choices {
    fn from(options: OptimizeOptions) -> Self {
        Self {
            options,
            unlinked: BTreeSet::new(),
            apart: BTreeSet::new(),
        }
    }
}
