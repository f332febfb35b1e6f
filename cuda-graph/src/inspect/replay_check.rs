//! Comparing a step's replay with its eager run.

use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, bytes_of};

use super::audit::Audit;
use super::{Difference, Finding, FindingKind, ReplayReport};
use crate::error::{Error, Result};
use crate::exec::InstantiateOptions;
use crate::graph::{CaptureMode, Graph, Lift, Pointees, Recording, Scope, note_in_place};
use crate::op::Op;
use crate::optimize::OptimizeOptions;
use crate::record::Enqueue;
use crate::resource::Buffer;
use crate::stream::{StreamHandle, with_current_stream};
use crate::util::Attempt;

type Step<'a> = dyn FnMut(&mut Scope<'_>, u32) -> Result<()> + 'a;
/// The bytes of each watched buffer.
type State = Vec<Vec<u8>>;

/// A test that a step gives the same results as a graph as it does eagerly.
///
/// It runs the step eagerly for some rounds, and puts the watched buffers back. Then it captures
/// round 0, launches that once for each round, and compares the buffers after each. That finds a
/// value that the capture baked in, and work that went to another stream. The check waits for its
/// own stream only, so stray work that is still queued shows just as a closure that recorded nothing.
///
/// It also notes the allocations behind the arguments of foreign kernels when their closure
/// returns, and warns of those that are freed before a launch. It cannot see memory that the
/// closure itself frees, or that a library's own allocator recycles, and the driver need not
/// tell when memory has gone back to a pool.
///
/// ```
/// use cuda_graph::{Context, Enqueue, Op, ReplayCheck};
///
/// let ctx = Context::new(0)?;
/// let (stream, position) = (ctx.stream()?, ctx.buffer_zeroed::<u32>(1)?.label("position"));
/// let report = ReplayCheck::new(&stream)
///     .watch(&position)
///     .run(3, |q, round| q.enqueue(Op::fill(&position, round)))?;
/// assert_eq!(
///     report.difference().unwrap().to_string(),
///     r#"after round 1, element 0 of buffer "position" is 1 eagerly, but 0 as a graph"#,
/// );
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[must_use]
pub struct ReplayCheck<'a> {
    stream: StreamHandle,
    watched: Vec<Box<dyn Watch + 'a>>,
    before_round: Box<Step<'a>>,
    optimize: Option<OptimizeOptions>,
    lift: Option<Lift>,
}

impl<'a> ReplayCheck<'a> {
    /// A check that runs and captures on `stream`.
    pub fn new(stream: &StreamHandle) -> Self {
        Self {
            stream: stream.clone(),
            watched: Vec::new(),
            before_round: Box::new(|_, _| Ok(())),
            optimize: None,
            lift: None,
        }
    }

    /// Saves, restores and compares `buffer`, bit for bit. Watch all that the step changes and that
    /// a later round reads.
    pub fn watch<T: Pod + fmt::Debug>(self, buffer: &Buffer<T>) -> Self {
        self.watch_with(buffer, |_, _| false)
    }

    /// Like [`Self::watch`], but an eager and a replayed element also agree if `close` says so.
    /// Sums of floats in no fixed order need this.
    pub fn watch_with<T: Pod + fmt::Debug>(
        mut self,
        buffer: &Buffer<T>,
        close: impl Fn(T, T) -> bool + 'a,
    ) -> Self {
        self.watched.push(Box::new((buffer.clone(), close)));
        self
    }

    /// Optimizes the graph, which can expose ranges that were declared wrongly. They make a race,
    /// so a clean report is no proof: run many rounds. Unless `options` set the lanes, it uses all.
    pub fn optimize(mut self, options: OptimizeOptions) -> Self {
        self.optimize = Some(options.widest());
        self
    }

    /// [Lifts](Graph::lift) the graph, and first audits what was [vouched](Lift::vouch) for. With
    /// round 0's input, it runs each such kernel alone, and warns of each allocation that the kernel
    /// changes though it is taken to read it. A write of the value that was there would not show,
    /// so the kernel also runs once with zeros in each such allocation, which is then put back.
    ///
    /// It cannot see a write of zeros over zeros, one to pinned memory, or an access outside the
    /// arguments.
    ///
    /// # Safety
    ///
    /// As for [`Graph::lift`], except that a vouched-for kernel may write more of what its arguments
    /// point into. Such a graph is not launched, unless the audit misses that. Nothing else uses
    /// those kernels' memory during the check, and zeros in an input do not send one out of bounds.
    pub unsafe fn lift(mut self, known: &Lift) -> Self {
        self.lift = Some(known.clone());
        self
    }

    /// Runs `prepare` eagerly before each round of both runs, to write that round's input.
    pub fn before_round<R>(
        mut self,
        mut prepare: impl FnMut(&mut Scope<'_>, u32) -> Result<R> + 'a,
    ) -> Self {
        self.before_round = Box::new(move |q, round| prepare(q, round).map(drop));
        self
    }

    /// Runs the check. `step` gets the number of the round, and must depend on no other host state
    /// that changes. The buffers are left as the last launch left them.
    ///
    /// # Errors
    ///
    /// There is no round or no watched buffer, or the step cannot be run or captured. What the
    /// check finds is in the report.
    pub fn run<R>(
        mut self,
        rounds: u32,
        mut step: impl FnMut(&mut Scope<'_>, u32) -> Result<R>,
    ) -> Result<ReplayReport> {
        self.check(rounds, &mut |q, round| step(q, round).map(drop))
            .cannot("check the replay")
    }

    fn check(&mut self, rounds: u32, step: &mut Step<'_>) -> Result<ReplayReport> {
        if rounds == 0 || self.watched.is_empty() {
            return Err(Error::invalid(
                "it would compare nothing; give it a round, and a buffer to watch",
            ));
        }
        let (start, mut eager) = (self.save()?, Vec::new());
        for round in 0..rounds {
            run_eagerly(&self.stream, &mut self.before_round, round)?;
            run_eagerly(&self.stream, step, round)?;
            eager.push(self.save()?);
        }

        self.restore(&start)?;
        let (graph, mut pointees) = self.capture(step)?;
        let options = InstantiateOptions::new().auto_free(true);
        let graph = match &self.lift {
            // SAFETY: the promise that came with it.
            Some(known) => unsafe { graph.lift(known) }?,
            None => graph,
        };
        // Only the optimized graph knows that its forks are trusted.
        let graph = match self.optimize.filter(|it| it.trust_forks) {
            Some(options) => graph.optimize_with(options)?,
            None => graph,
        };
        let validation = graph.validate_with(options);
        let findings = validation.errors().iter().chain(validation.warnings());
        let findings = findings.filter(|it| it.kind().affects_replay()).cloned();
        // Whether these matter shows in the rounds.
        let (causes, warnings): (Vec<_>, _) =
            findings.partition(|it| it.kind() == FindingKind::BufferMadeWhileRecording);
        let mut report = ReplayReport {
            difference: self.compare(&start, None)?,
            warnings,
            unchecked: std::mem::take(&mut pointees.gaps),
            allocations: pointees.len(),
            rounds: 0,
        };
        let is_pageable = |finding: &Finding| finding.kind() == FindingKind::PageableCopy;
        if report.difference.is_some() || report.warnings.iter().any(is_pageable) {
            return Ok(report);
        }
        let lifting = graph.lift_report();
        (report.unchecked).extend_from_slice(lifting.map_or(&[], |it| it.warnings()));
        if lifting.is_some_and(|it| !it.vouched().is_empty()) {
            if !self.begin_round(0, &pointees, &mut report)? {
                return Ok(report);
            }
            let audit = Audit::run(&graph, &self.stream)?;
            self.restore(&start)?;
            report.unchecked.extend(audit.gaps);
            if !audit.findings.is_empty() {
                report.warnings.extend(audit.findings);
                return Ok(report);
            }
        }

        let graph = match self.optimize.filter(|_| !graph.plan.is_optimized()) {
            Some(options) => graph.optimize_with(options)?,
            None => graph,
        };
        let exec = graph.instantiate_with(options)?;
        for (round, expected) in (0..).zip(&eager) {
            if !self.begin_round(round, &pointees, &mut report)? {
                break;
            }
            exec.launch(&self.stream)?;
            report.rounds += 1;
            report.difference = self.compare(expected, Some(round))?;
            if report.difference.is_some() {
                report.warnings.extend(causes);
                break;
            }
        }
        Ok(report)
    }

    /// Writes a round's input, and tells whether the graph's memory is still there. If not, a launch
    /// would fault, or damage whatever lives there now.
    fn begin_round(
        &mut self,
        round: u32,
        pointees: &Pointees,
        report: &mut ReplayReport,
    ) -> Result<bool> {
        run_eagerly(&self.stream, &mut self.before_round, round)?;
        self.stream.synchronize()?;
        self.stream.context().collect();
        let freed = pointees.freed(self.stream.context().raw())?;
        let finding = |message| Finding::new(FindingKind::FreedMemory, &[], message);
        report.warnings.extend(freed.iter().map(finding));
        Ok(freed.is_empty())
    }

    fn capture(&self, step: &mut Step<'_>) -> Result<(Graph, Pointees)> {
        let (recorded, pointees) = Pointees::collect(|| {
            let mode = CaptureMode::ThreadLocal.raw();
            let recording = Recording::capture(Arc::clone(&self.stream.0), mode)?;
            step(&mut recording.scope(), 0)?;
            note_in_place(&self.stream.0, "work outside `foreign`");
            recording.finish()
        });
        Ok((
            Graph::from_recorded(self.stream.context(), recorded?),
            pointees,
        ))
    }

    fn save(&self) -> Result<State> {
        let read = self.watched.iter().map(|it| it.read(&self.stream));
        read.collect()
    }

    fn restore(&self, state: &State) -> Result<()> {
        for (watched, bytes) in self.watched.iter().zip(state) {
            (&self.stream).enqueue(watched.upload(bytes))?;
        }
        self.stream.synchronize()
    }

    /// The first difference from `expected`, after a launch for `round` or else after the capture.
    fn compare(&self, expected: &State, round: Option<u32>) -> Result<Option<Difference>> {
        for (buffer, (watched, expected)) in self.watched.iter().zip(expected).enumerate() {
            let found = watched.read(&self.stream)?;
            let Some((element, [expected, found])) = watched.first_difference(expected, &found)
            else {
                continue;
            };
            let place = format!("element {element} of {}", watched.name());
            let message = match round {
                Some(round) => format!(
                    "after round {round}, {place} is {expected} eagerly, but {found} as a graph"
                ),
                None => format!(
                    "{place} went from {expected} to {found} during the capture, so some work escaped to another stream"
                ),
            };
            return Ok(Some(Difference {
                buffer,
                element,
                round,
                message,
            }));
        }
        Ok(None)
    }
}

impl fmt::Debug for ReplayCheck<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let watched: Vec<_> = self.watched.iter().map(|it| it.name()).collect();
        f.debug_struct("ReplayCheck")
            .field("watched", &watched)
            .finish_non_exhaustive()
    }
}

fn run_eagerly(stream: &StreamHandle, step: &mut Step<'_>, round: u32) -> Result<()> {
    let mut scope = Scope {
        stream: &stream.0,
        route: None,
    };
    with_current_stream(stream, || step(&mut scope, round))
}

/// A buffer of any element type, and its test for agreement.
trait Watch {
    fn name(&self) -> String;

    fn read(&self, stream: &StreamHandle) -> Result<Vec<u8>>;

    fn upload(&self, bytes: &[u8]) -> Op;

    /// The element's index, and its two values.
    fn first_difference(&self, expected: &[u8], found: &[u8]) -> Option<(usize, [String; 2])>;
}

impl<T: Pod + fmt::Debug, F: Fn(T, T) -> bool> Watch for (Buffer<T>, F) {
    fn name(&self) -> String {
        self.0.span.memory.to_string()
    }

    fn read(&self, stream: &StreamHandle) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&stream.read(&self.0)?).to_vec())
    }

    fn upload(&self, bytes: &[u8]) -> Op {
        Op::upload(&elements(bytes).collect::<Vec<T>>(), &self.0)
    }

    fn first_difference(&self, expected: &[u8], found: &[u8]) -> Option<(usize, [String; 2])> {
        let mut pairs = elements::<T>(expected).zip(elements(found)).enumerate();
        let (index, (expected, found)) =
            pairs.find(|(_, (a, b))| bytes_of(a) != bytes_of(b) && !self.1(*a, *b))?;
        Some((index, [format!("{expected:?}"), format!("{found:?}")]))
    }
}

fn elements<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    let chunks = bytes.chunks_exact(size_of::<T>().max(1));
    chunks.map(bytemuck::pod_read_unaligned)
}
