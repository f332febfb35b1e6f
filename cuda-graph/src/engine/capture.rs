//! How a cache captures a step, and makes room for its graph.

use std::hash::Hash;
use std::mem;

use super::cache::StepFn;
use super::step::{Arena, Taken};
use super::table::{Entry, Initializer};
use super::{GraphCache, Phase, invalid};
use crate::util::span;
use crate::{
    Context, Error, ErrorKind, FindingKind, Graph, Node, OpKind, Rejected, Result, StreamHandle,
    Validation,
};

/// About what the driver takes of device memory for each node of an exec.
const NODE_BYTES: usize = 2 << 10;

/// How much the device's graph memory has grown in the life of a cache.
///
/// Graphs share that memory, so no part of it can be put down to one of them.
pub(super) struct GraphMemoryShare {
    floor: usize,
    bytes: usize,
}

impl GraphMemoryShare {
    pub(super) fn new(context: &Context) -> Result<Self> {
        let floor = context.graph_memory()?.reserved();
        Ok(Self { floor, bytes: 0 })
    }

    fn measure(&mut self, context: &Context) -> Result<()> {
        let reserved = context.graph_memory()?.reserved();
        self.floor = self.floor.min(reserved);
        self.bytes = reserved - self.floor;
        Ok(())
    }
}

/// Refuses a graph whose launches may not do what the step does eagerly.
fn check_replayable(validation: &Validation) -> Result<()> {
    // Those buffers are reset before each launch.
    let matters =
        |kind: FindingKind| kind.affects_replay() && kind != FindingKind::BufferMadeWhileRecording;
    let mut findings = validation.errors().iter().chain(validation.warnings());
    match findings.find(|it| matters(it.kind())) {
        Some(race) if race.kind() == FindingKind::Race => Err(Error::new(
            ErrorKind::InvalidGraph,
            format_args!(
                "{race}; give each its own slice or, if they may run at once, optimize with `trust_forks`, which needs ranges or `opaque` on all foreign work"
            ),
        )),
        Some(finding) => Err(Error::new(ErrorKind::InvalidGraph, finding)),
        None => Ok(()),
    }
}

/// What foreign work writes, it may read first, as a matrix product that accumulates does.
fn has_foreign(graph: &Graph) -> bool {
    graph.nodes().iter().any(|it| it.kind() == OpKind::Foreign)
}

/// Each warning is of such a read, or of work whose reads are not known.
fn may_read_what_it_made(validation: &Validation) -> bool {
    !validation.warnings().is_empty()
}

/// Hands back a graph that was refused with one of `kinds`, and the reason.
pub(super) fn or_as_it_was(
    outcome: Result<Graph, Rejected<Graph>>,
    kinds: &[ErrorKind],
) -> Result<(Graph, Option<Error>)> {
    match outcome {
        Err(refused) if kinds.contains(&refused.error().kind()) => {
            let reason = refused.error().clone();
            Ok((refused.into_inner(), Some(reason)))
        }
        outcome => Ok((outcome?, None)),
    }
}

fn have_the_same_ops(first: &Graph, second: &Graph) -> bool {
    let outline = |node: Node<'_>| (node.kind(), node.kernel_name().map(String::from));
    let [first, second] = [first, second].map(|it| it.nodes().into_iter().map(outline));
    first.eq(second)
}

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// Captures the step, runs none of its work, and gives the slot of its entry.
    pub(super) fn capture(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<usize> {
        self.options.check_bucket(bucket)?;
        span!("cache_capture", bucket);
        self.eager_output = None;
        let mut may_shrink = true;
        let entry = loop {
            let ((graph, output, Taken { scratch, cost }), initializer) =
                self.record_usual_call(stream, key, bucket, step)?;
            let nodes = graph.nodes();
            let op_count = nodes.len();
            let in_place = nodes.iter().filter(|node| node.is_in_place()).count();
            // Optimizing takes long, and is wasted on a graph whose own ops are too many.
            self.check_fits((op_count - in_place) * NODE_BYTES)?;
            let (temporary_bytes, had_foreign) = (graph.temporary_bytes(), has_foreign(&graph));
            let (graph, unlifted) = self.lifted(stream, graph, None)?;
            let may_allocate = in_place > 0 && graph.lift_report().is_none();
            let (graph, unoptimized) = self.optimize(graph)?;
            let validation = graph.validate_with(self.options.instantiate);
            check_replayable(&validation)?;
            if self.options.record_twice {
                let (second, _output, _) = self.record(stream, key, bucket, step)?;
                self.check_repeats(stream, &graph, second)?;
            }
            let resets = initializer.as_ref().map_or(0, |it| it.nodes().len());
            let node_bytes = (validation.op_count() + resets) * NODE_BYTES + temporary_bytes + cost;
            if let Err(error) = self.check_fits(self.arena.bytes.saturating_add(node_bytes)) {
                // Another step may have left the arena too large for any graph to fit beside it.
                let needed = scratch.max(self.options.scratch_bytes);
                if !mem::take(&mut may_shrink) {
                    return Err(error);
                }
                self.check_fits(needed.saturating_add(node_bytes))?;
                self.resize_arena(needed);
                if scratch > 0 {
                    continue;
                }
            }
            // Tuning runs the graph, so it comes after every check.
            let (graph, untuned) = self.tune(graph, stream)?;
            let initializer = initializer.map(Graph::instantiate).transpose()?;
            let initializer = initializer.map(|exec| {
                Box::new(Initializer {
                    exec,
                    is_needed: had_foreign || may_read_what_it_made(&validation),
                    is_done: true,
                })
            });
            break Entry {
                exec: graph.instantiate_with(self.options.instantiate)?,
                initializer,
                temporary_bytes,
                unoptimized,
                untuned,
                unlifted,
                output,
                bucket,
                node_bytes,
                uses_scratch: scratch > 0,
                may_allocate,
            };
        };
        let (key, entry) = (key.clone(), entry);
        self.adopt_temporaries(&entry)?;
        if let Err(error) = self.make_room(stream, &entry) {
            if entry.may_allocate {
                // The driver would keep what it has mapped for the refused graph.
                drop(entry);
                self.trim_graph_memory(stream, None)?;
            }
            return Err(error);
        }
        self.counts.captures += 1;
        Ok(self.table.insert(key, entry))
    }

    /// Also gives the reason, if the options ask for it and the graph cannot be optimized.
    fn optimize(&self, graph: Graph) -> Result<(Graph, Option<Error>)> {
        match self.options.optimize {
            Some(options) => or_as_it_was(graph.optimize_with(options), &[ErrorKind::Unsupported]),
            None => Ok((graph, None)),
        }
    }

    /// Also gives the reason, if the options ask for it and the graph cannot be tuned.
    fn tune(&self, graph: Graph, stream: &StreamHandle) -> Result<(Graph, Option<Error>)> {
        let kinds = [ErrorKind::Unsupported, ErrorKind::OutOfMemory];
        match self.options.tune {
            Some(options) => or_as_it_was(graph.tune_with(stream, options), &kinds),
            None => Ok((graph, None)),
        }
    }

    /// Records a call that stands for all later ones, and gives the initializer of what it makes.
    ///
    /// A call may make state that later calls go on with, which must not be put back. Only a second
    /// call shows that.
    fn record_usual_call(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<((Graph, O, Taken), Option<Graph>)> {
        let first = self.record(stream, key, bucket, step)?;
        let initializer = first.0.buffer_initializer(stream)?;
        let may_read_first = || has_foreign(&first.0) || may_read_what_it_made(&first.0.validate());
        if initializer.is_none() || !(self.options.warm_ups == 0 || may_read_first()) {
            return Ok((first, initializer));
        }
        let second = self.record(stream, key, bucket, step)?;
        let initializer = second.0.buffer_initializer(stream)?;
        if self.eager_output.is_none() && !have_the_same_ops(&first.0, &second.0) {
            // The ops that only the first call had may compute that state, so it is a warm-up.
            let (graph, _) = self.optimize(first.0)?;
            check_replayable(&graph.validate_with(self.options.instantiate))?;
            graph
                .instantiate_with(self.options.instantiate)?
                .launch(stream)?;
            self.counts.warm_ups += 1;
            self.eager_output = Some(first.1);
        }
        Ok((second, initializer))
    }

    /// A graph whose scratch is all in the arena, the step's output, and the bytes that it took.
    fn record(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<(Graph, O, Taken)> {
        for _ in 0..2 {
            // Made during the capture, the arena would look like state of the step's own.
            if self.arena.bytes > 0 {
                self.arena.memory(&self.context)?;
            }
            let capture = stream.begin_capture(self.options.capture_mode)?;
            let called = self.call(stream, Phase::Capture, bucket, step);
            // A library that meets a broken capture fails in its own words, so the end is asked.
            let ended = capture.end();
            if (ended.as_ref()).is_err_and(|error| error.kind() == ErrorKind::CaptureBroken) {
                self.history.touch(key, bucket).note_break();
            }
            let ((output, taken), graph) = (called?, ended?);
            if taken.scratch <= self.arena.bytes {
                return Ok((graph, output, taken));
            }
            self.check_fits(taken.scratch)?;
            self.resize_arena(taken.scratch);
        }
        Err(invalid("it takes more scratch each time that it is called"))
    }

    /// Replaces the arena. Graphs hold the old one's addresses, so they go too, but stay warm.
    pub(super) fn resize_arena(&mut self, bytes: usize) {
        span!("cache_resize_scratch", bytes);
        let dropped = self.table.remove_where(|entry| entry.uses_scratch);
        self.counts.evictions += dropped as u64;
        self.arena = Arena::new(bytes);
        while self.bytes_with(None) > self.options.max_bytes && self.evict() {}
    }

    fn make_room(&mut self, stream: &StreamHandle, new: &Entry<O>) -> Result<()> {
        self.graph_memory.measure(&self.context)?;
        let before = self.graph_memory.bytes;
        // The driver maps a graph's memory at its upload, and only then does it show.
        new.exec.upload(stream)?;
        self.graph_memory.measure(&self.context)?;
        // No eviction would give back what this upload has mapped.
        let mapped = self.graph_memory_with(Some(new)).saturating_sub(before);
        self.check_fits((self.arena.bytes + new.node_bytes).saturating_add(mapped))?;
        if self.table.len() >= self.options.max_graphs {
            self.evict();
        }
        while self.bytes_with(Some(new)) > self.options.max_bytes {
            let evicted = self.evict();
            if self.graph_memory_with(Some(new)) > 0 {
                self.trim_graph_memory(stream, Some(new))?;
            }
            if !evicted {
                break;
            }
        }
        // With no graph left, the arena that earlier ones needed may be all that is in the way.
        if self.table.len() == 0 && new.exec.lift_report().is_none_or(|it| it.arena().is_none()) {
            self.temporaries = None;
        }
        self.check_fits(self.bytes_with(Some(new)))
    }

    /// Brings the driver's graph memory down to what the remaining graphs need.
    fn trim_graph_memory(&mut self, stream: &StreamHandle, new: Option<&Entry<O>>) -> Result<()> {
        stream.synchronize()?;
        self.context.trim_memory()?;
        // Trimming also takes what idle graphs will map again at their next launch.
        for entry in self.table.entries().chain(new) {
            if entry.may_allocate {
                entry.exec.upload(stream)?;
            }
        }
        self.graph_memory.measure(&self.context)
    }

    /// Drops the least recently used graph, if there is one. Its step will warm up again, so that
    /// a cycle of more shapes than fit does not capture at every run.
    fn evict(&mut self) -> bool {
        let Some((entry, key)) = self.table.remove_least_recent() else {
            return false;
        };
        span!("cache_evict", bucket = entry.bucket, graph = %entry.exec.id());
        self.note_eviction(key, entry);
        true
    }

    pub(super) fn note_eviction(&mut self, key: K, entry: Entry<O>) {
        self.counts.evictions += 1;
        self.history.forget(key, entry.bucket);
    }

    /// The bytes that the cache answers for, if it also held `new`.
    pub(super) fn bytes_with(&self, new: Option<&Entry<O>>) -> usize {
        let nodes = self.table.node_bytes() + new.map_or(0, |entry| entry.node_bytes);
        let graphs = nodes + self.graph_memory_with(new) + self.temporary_bytes();
        self.arena.bytes.saturating_add(graphs)
    }

    fn graph_memory_with(&self, new: Option<&Entry<O>>) -> usize {
        match self.table.may_allocate() || new.is_some_and(|entry| entry.may_allocate) {
            true => self.graph_memory.bytes,
            false => 0,
        }
    }

    pub(super) fn check_fits(&self, bytes: usize) -> Result<()> {
        let cap = self.options.max_bytes;
        if bytes > cap {
            let message = format_args!("it needs {bytes} bytes, but `max_bytes` is {cap}");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        Ok(())
    }
}
