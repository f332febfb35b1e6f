//! Finding what is wrong with a graph before it runs.

use std::fmt;
use std::ops::Range;

use cuda_graph_ptx::analysis::Cause;

use super::carried;
use super::nodes::{Level, Node};
use crate::error::Result;
use crate::exec::InstantiateOptions;
use crate::graph::Graph;
use crate::lower::Lowered;
use crate::op::{Form, Op, OpId, OpKind};
use crate::order::{self, Race};
use crate::raw::RawContext;

/// More than this many races in one body tell nothing new.
const MAX_RACES: usize = 100;

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An error: the graph has no operations.
    Empty,
    /// An error: the driver will not instantiate the graph.
    Refused,
    /// An error: two unordered ops touch the same bytes, and one writes them.
    Race,
    /// An error: foreign code allocates and never frees, so a second launch would fail.
    UnfreedAllocation,
    /// A warning: foreign work declares no ranges, so the race check cannot see into it.
    UncheckedForeignWork,
    /// A warning: a foreign closure sent nothing to the stream that it was given.
    NothingRecorded,
    /// A warning: foreign work copies from or to pageable host memory. Every launch uses that
    /// address, so it must not be a temporary's.
    PageableCopy,
    /// Only from a [`ReplayCheck`](crate::ReplayCheck): a kernel's argument points at freed memory.
    FreedMemory,
    /// A warning: a kernel's values hold the address of a buffer that its op does not declare. The
    /// op does not keep that buffer alive, and the race check does not see the use.
    UndeclaredBuffer,
    /// A warning: a buffer was made during the recording, and an op may read bytes of it before they are
    /// written. Each run then starts from what the last one left, where an eager step would make it anew.
    BufferMadeWhileRecording,
    /// A warning: a kernel's PTX may write a buffer that its op only reads. The optimizer takes it to
    /// be written. From a [replay check's audit](crate::ReplayCheck::lift): a kernel did write one.
    UndeclaredWrite,
    /// A warning: a kernel's PTX follows a pointer that is not among its arguments, and its op
    /// declares nothing more. The optimizer keeps it in its place.
    UndeclaredPointer,
}

impl FindingKind {
    /// Whether a launch may fail, or give other results than the same ops run eagerly. Other findings
    /// only say what could not be checked. A cache keeps no graph that has such a finding, except
    /// that it [resets](Graph::buffer_initializer) the buffers that were made during the recording.
    pub fn affects_replay(self) -> bool {
        !matches!(
            self,
            Self::UncheckedForeignWork
                | Self::UndeclaredBuffer
                | Self::UndeclaredWrite
                | Self::UndeclaredPointer
        )
    }
}

/// One error or warning of a [`Validation`] or a replay check. `Display` gives the message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    kind: FindingKind,
    message: String,
    ops: Vec<OpId>,
    bytes: Option<Range<usize>>,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, ops: &[OpId], message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            ops: ops.into(),
            bytes: None,
        }
    }

    /// What it is about.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }

    /// The ops that it is about, in recorded order.
    pub fn ops(&self) -> &[OpId] {
        &self.ops
    }

    /// For a race, the bytes that both ops touch, counted from the start of the allocation.
    pub fn bytes(&self) -> Option<Range<usize>> {
        self.bytes.clone()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The outcome of [`Graph::validate`]. `Display` lists the findings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Validation {
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
    op_count: usize,
}

/// What the ops include. A check that has no subject then costs no further pass over them.
#[derive(Clone, Copy, Default)]
struct Seen {
    foreign_work: bool,
    buffer_made_while_recording: bool,
}

impl Validation {
    /// Whether there are no errors.
    pub fn is_valid(&self) -> bool {
        self.errors.is_empty()
    }

    /// What would make the graph fail, or give wrong results.
    pub fn errors(&self) -> &[Finding] {
        &self.errors
    }

    /// What could not be checked, or looks like a mistake.
    pub fn warnings(&self) -> &[Finding] {
        &self.warnings
    }

    /// The number of operations at every depth. Work recorded in place counts by its nodes.
    pub fn op_count(&self) -> usize {
        self.op_count
    }

    fn check_level(&mut self, level: Level<'_>, trust_forks: bool, seen: &mut Seen) {
        let program = level.program;
        for node in (0..program.len()).map(|index| level.node(index)) {
            self.op_count += usize::from(node.op.form() != Form::InPlace);
            seen.foreign_work |= node.kind() == OpKind::Foreign;
            node.op
                .own_spans(|span, _| seen.buffer_made_while_recording |= span.memory.made_in != 0);
            let mut warn = |kind, problem: &str| {
                self.warnings.push(Finding::new(
                    kind,
                    &[node.id],
                    format_args!("{node} {problem}"),
                ))
            };
            for memory in node.op.undeclared_buffers() {
                let problem = format!(
                    "takes the address of {memory} in a value, but does not declare it; add `Op::reads` or `Op::writes`"
                );
                warn(FindingKind::UndeclaredBuffer, &problem);
            }
            for (index, span) in node.op.hidden_writes() {
                let problem = format!(
                    "may write {} through argument {}, which it takes as read or as atomic; if it does, make that `InOut` or `Out`",
                    span.memory,
                    index + 1
                );
                warn(FindingKind::UndeclaredWrite, &problem);
            }
            if let Some(opaque) = node
                .op
                .hidden_accesses()
                .filter(|it| matches!(it.cause, Cause::FollowsPointer | Cause::UsesTensorMap))
            {
                let problem = format!(
                    "may touch more than it declares: {opaque}; add `Op::reads`, `Op::writes` or `Op::opaque`"
                );
                warn(FindingKind::UndeclaredPointer, &problem);
            }
            match node.op.form() {
                _ if node.kind() != OpKind::Foreign => {}
                Form::Empty => warn(
                    FindingKind::NothingRecorded,
                    "recorded nothing; it may have launched on another stream than the one that it was given",
                ),
                _ if node.op.is_opaque() => warn(
                    FindingKind::UncheckedForeignWork,
                    "is opaque, so races with it cannot be found",
                ),
                _ => {}
            }
        }
        if !trust_forks && !level.planned.dag().is_chain() {
            let ops = level
                .planned
                .tasks()
                .map(|task| program.op(task.op as usize));
            let races = order::races(&Op::footprints(ops), level.planned.dag(), MAX_RACES);
            self.errors
                .extend(races.iter().map(|race| describe_race(level, race)));
        }
    }

    fn check_with_driver(
        &mut self,
        graph: &Graph,
        lowered: &mut Lowered,
        options: InstantiateOptions,
        seen: Seen,
    ) -> Result<()> {
        if graph.program.in_place().is_some() {
            self.op_count += lowered.foreign_nodes()?;
        }
        if seen.foreign_work {
            self.check_foreign_nodes(graph.context.raw(), lowered, options)?;
        }
        lowered.try_out(&graph.program, options.flags)
    }

    fn check_foreign_nodes(
        &mut self,
        context: &RawContext,
        lowered: &mut Lowered,
        options: InstantiateOptions,
    ) -> Result<()> {
        let _entered = context.enter()?;
        let census = lowered.graph.edit().census()?;
        if !options.flags.auto_free {
            for (address, bytes) in census.unfreed {
                let message = format_args!(
                    "foreign work allocates {bytes} bytes at {address:#x} and never frees them, so a second \
                     launch would fail; instantiate with `InstantiateOptions::auto_free`"
                );
                self.errors
                    .push(Finding::new(FindingKind::UnfreedAllocation, &[], message));
            }
        }
        for copy in census.copies {
            // SAFETY: the node is a copy in `lowered`, which is borrowed exclusively.
            if let Some(address) = unsafe { context.pageable_end(copy) }? {
                let message = format_args!(
                    "foreign work copies pageable host memory at {address:#x}, and every launch would use that \
                     address even once it is freed; upload before the capture, or use pinned memory"
                );
                self.warnings
                    .push(Finding::new(FindingKind::PageableCopy, &[], message));
            }
        }
        Ok(())
    }
}

fn describe_race(level: Level<'_>, race: &Race) -> Finding {
    let [first, second] = [race.first, race.second]
        .map(|task| level.node(level.planned.task(task as usize).op as usize));
    // Its name, and where it starts.
    let mut place = None;
    for node in [first, second] {
        node.op.walk(&mut |op| {
            op.own_spans(|span, _| {
                if (span.address..span.end()).contains(&race.start) {
                    place.get_or_insert_with(|| (span.memory.to_string(), span.memory.address));
                }
            });
            op.own_variables(|name, touch| {
                if (touch.start..touch.end).contains(&race.start) {
                    place.get_or_insert_with(|| (format!("variable {name:?}"), touch.start));
                }
            });
        });
    }
    let bytes = (place.as_ref()).map(|it| (race.start - it.1) as usize..(race.end - it.1) as usize);
    let what = match place.zip(bytes.as_ref()) {
        Some(((name, _), bytes)) => format!("bytes {bytes:?} of {name}"),
        None => "the same `Condition`".into(),
    };
    let [first_name, second_name] = Node::names(&[first, second]);
    let verb = |writes| if writes { "writes" } else { "reads" };
    let message = format_args!(
        "{first_name} {} and {second_name} {} {what}, and nothing orders them",
        verb(race.first_writes),
        verb(race.second_writes)
    );
    Finding {
        bytes,
        ..Finding::new(FindingKind::Race, &[first.id, second.id], message)
    }
}

impl Graph {
    /// Looks for races, for allocations that are never freed, and for whatever the driver would
    /// refuse. The last takes a trial instantiation, so this costs about as much as one. With a
    /// branch or a loop in the graph, it also waits for all kernels that are running.
    ///
    /// ```
    /// # use cuda_graph::{Context, FindingKind, Graph, Op};
    /// # let ctx = Context::new(0)?;
    /// let scratch = ctx.buffer_zeroed::<u8>(16)?.label("scratch");
    /// let mut graph = Graph::new(&ctx);
    /// graph.add(Op::fill(&scratch, 1).label("left"), &[])?;
    /// graph.add(Op::fill(&scratch.slice(8..)?, 2).label("right"), &[])?;
    /// assert_eq!(
    ///     graph.validate().errors()[0].to_string(),
    ///     r#""left" writes and "right" writes bytes 8..16 of buffer "scratch", and nothing orders them"#,
    /// );
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    pub fn validate(&self) -> Validation {
        self.validate_with(InstantiateOptions::new())
    }

    /// Like [`Self::validate`], for a graph that will be instantiated with `options`.
    pub fn validate_with(&self, options: InstantiateOptions) -> Validation {
        let mut found = Validation {
            errors: Vec::new(),
            warnings: Vec::new(),
            op_count: 0,
        };
        let trust_forks = self.plan.choices().is_some_and(|it| it.options.trust_forks);
        let mut seen = Seen::default();
        for level in self.top().all() {
            found.check_level(level, trust_forks, &mut seen);
        }
        let carried = seen
            .buffer_made_while_recording
            .then(|| carried::buffers(&self.program, false));
        for message in carried.into_iter().flatten() {
            found.warnings.push(Finding::new(
                FindingKind::BufferMadeWhileRecording,
                &[],
                message,
            ));
        }
        if self.program.len() == 0 {
            found.errors.push(Finding::new(
                FindingKind::Empty,
                &[],
                "the graph has no operations",
            ));
        } else if let Err(error) =
            self.with_lowered(|lowered| found.check_with_driver(self, lowered, options, seen))
        {
            found.errors.push(Finding::new(
                FindingKind::Refused,
                &[],
                error.cannot("instantiate the graph"),
            ));
        }
        found
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, with {} operation{}",
            if self.is_valid() { "valid" } else { "invalid" },
            self.op_count,
            if self.op_count == 1 { "" } else { "s" }
        )?;
        self.errors
            .iter()
            .try_for_each(|error| write!(f, "\nerror: {error}"))?;
        self.warnings
            .iter()
            .try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}
