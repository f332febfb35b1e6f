//! A copy of all that a graph writes, and the way to put it back.

use std::ops::Range;
use std::sync::Arc;

use super::effects::Effects;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::GraphExec;
use crate::graph::Graph;
use crate::op::Op;
use crate::resource::{Buffer, Context, Memory, Span};
use crate::stream::StreamHandle;

/// From here up, an address stands for something other than memory, such as a condition.
pub(super) const SYMBOLIC: u64 = 1 << 62;

/// Copies are quickest between addresses that are aligned alike.
const ALIGNMENT: usize = 256;

#[derive(Default)]
pub(super) struct Saved {
    /// What the graph may write, in order of address. No two overlap.
    pub(super) spans: Vec<Span>,
    /// One launch, however many the spans. It keeps the copy alive.
    restore: Option<GraphExec>,
}

impl Saved {
    /// Queues the copy on `stream`.
    pub(super) fn take(graph: &Graph, stream: &StreamHandle, effects: &[Effects]) -> Result<Self> {
        let (context, spans) = (&graph.context, written_spans(graph, effects)?);
        if spans.is_empty() {
            return Ok(Self::default());
        }
        let room = |span: &Span| span.bytes.next_multiple_of(ALIGNMENT);
        let bytes = spans.iter().map(room).fold(0, usize::saturating_add);
        let copy = context.buffer_zeroed::<u8>(bytes).map_err(|error| {
            error.note(
                "that is for a copy of all that the graph writes; give its ops narrower slices, \
                 or set `TuneOptions::run_freely` if that memory may change",
            )
        })?;
        let (mut saves, mut restores, mut at) = (Vec::new(), Vec::new(), 0);
        for span in &spans {
            let place = copy.slice(at..at + span.bytes)?.span;
            saves.push(Op::copy_spans(span.clone(), place.clone(), 1, None));
            restores.push(Op::copy_spans(place, span.clone(), 1, None));
            at += room(span);
        }
        let restore = Some(in_a_row(context, restores)?);
        in_a_row(context, saves)?.launch(stream)?;
        Ok(Self { spans, restore })
    }

    pub(super) fn restore(&self, stream: &StreamHandle) -> Result<()> {
        self.restore.iter().try_for_each(|it| it.launch(stream))
    }

    /// Restores and waits. The user's data depends on this, so a refused launch is tried again.
    pub(super) fn restore_for_good(&self, stream: &StreamHandle) -> Result<()> {
        match self.restore(stream).or_else(|_| self.restore(stream)) {
            Ok(()) => stream.synchronize(),
            Err(error) if error.kind() == ErrorKind::ContextLost => Err(error),
            // Its own kind could make a caller go on as if nothing had changed.
            Err(error) => Err(Error::new(
                ErrorKind::Driver,
                format_args!(
                    "{error}; what the graph writes has not been put back, so set it anew"
                ),
            )),
        }
    }

    /// The indices of the spans that share a byte with `range`.
    pub(super) fn overlapping(&self, range: Range<u64>) -> Range<usize> {
        let first = self.spans.partition_point(|it| it.end() <= range.start);
        let end = self.spans.partition_point(|it| it.address < range.end);
        first..if range.is_empty() { first } else { end }
    }
}

/// An exec of `ops`, one after the other. Eager launches could slow the process's plain replays.
pub(super) fn in_a_row(context: &Context, ops: Vec<Op>) -> Result<GraphExec> {
    let (mut graph, mut last) = (Graph::new(context), None);
    for op in ops {
        last = Some(graph.add(op, last.as_slice())?);
    }
    Ok(graph.instantiate()?)
}

fn written_spans(graph: &Graph, effects: &[Effects]) -> Result<Vec<Span>> {
    let touches = effects.iter().flat_map(|it| &it.touches);
    let written = touches.filter(|it| it.writes && it.start < it.end && it.start < SYMBOLIC);
    let mut ranges = Vec::from_iter(written.map(|it| (it.start, it.end)));
    ranges.sort_unstable();
    // Ranges that only meet stay apart, since they may be of two allocations.
    ranges.dedup_by(|next, last| {
        let overlaps = next.0 < last.1;
        if overlaps {
            last.1 = last.1.max(next.1);
        }
        overlaps
    });

    // The allocation tells whether a range is pinned, and has the lock of one that is.
    let mut holders: Vec<Option<Arc<Memory>>> = vec![None; ranges.len()];
    let mut offer = |memory: &Arc<Memory>, within: Range<u64>| {
        let first = ranges.partition_point(|it| it.1 <= within.start);
        let near = ranges[first..].iter().take_while(|it| it.0 < within.end);
        for (holder, &(start, end)) in holders[first..].iter_mut().zip(near) {
            if holder.is_none() && memory.address <= start && end <= memory.end() {
                *holder = Some(Arc::clone(memory));
            }
        }
    };
    for top in graph.program.ops() {
        top.walk(&mut |op| {
            op.own_spans(|span, _| offer(&span.memory, span.address..span.end()));
            for memory in op.undeclared_buffers() {
                offer(&memory, memory.address..memory.end());
            }
        });
    }

    let mut spans = Vec::new();
    for ((address, end), holder) in ranges.into_iter().zip(holders) {
        let bytes = (end - address) as usize;
        spans.push(match holder {
            Some(memory) => Span {
                memory,
                address,
                bytes,
            },
            None => {
                let owner = Arc::clone(&graph.program);
                // SAFETY: this is a variable of a module, or lies in adopted buffers that overlap.
                // Either is device memory that the program's ops write and keep alive.
                unsafe { Buffer::<u8>::from_raw(&graph.context, address, bytes, owner) }?.span
            }
        });
    }
    Ok(spans)
}
