//! Compares what a plan leaves in memory with what the plain graph does.
//!
//! The state may be gigabytes, so each span is hashed on the device.

use super::effects::Effects;
use super::kernels::Kernels;
use super::state::{SYMBOLIC, Saved, in_a_row};
use crate::error::Result;
use crate::exec::GraphExec;
use crate::op::Op;
use crate::order::Touch;
use crate::resource::Buffer;
use crate::stream::StreamHandle;

/// Each table is by span of the saved state.
pub(super) struct Check<'a> {
    stream: &'a StreamHandle,
    saved: &'a Saved,
    /// What hashes the spans, and where to. `None` if there are none.
    hasher: Option<(GraphExec, Buffer<u64>)>,
    /// The hashes before any run.
    initial: Vec<u64>,
    /// The hashes after the first plain run.
    expected: Vec<u64>,
    /// Whether two right runs may differ in it.
    unsteady: Vec<bool>,
}

impl<'a> Check<'a> {
    pub(super) fn new(
        stream: &'a StreamHandle,
        saved: &'a Saved,
        effects: &[Effects],
    ) -> Result<Self> {
        let hasher = (!saved.spans.is_empty()).then(|| hasher(stream, saved));
        let mut check = Self {
            stream,
            saved,
            hasher: hasher.transpose()?,
            initial: Vec::new(),
            expected: Vec::new(),
            unsteady: behind_atomics(saved, effects),
        };
        check.initial = check.hashes()?;
        Ok(check)
    }

    fn hashes(&self) -> Result<Vec<u64>> {
        match &self.hasher {
            Some((exec, sums)) => exec
                .launch(self.stream)
                .and_then(|()| self.stream.read(sums)),
            None => self.stream.synchronize().map(|()| Vec::new()),
        }
    }

    /// Runs `exec` once, from the saved state.
    pub(super) fn run(&self, exec: &GraphExec) -> Result<Vec<u64>> {
        self.saved.restore(self.stream)?;
        exec.launch(self.stream)?;
        self.hashes()
    }

    /// Runs the plain graph twice, and from now on leaves out what differs between its runs.
    pub(super) fn learn(&mut self, plain: &GraphExec) -> Result<()> {
        for _ in 0..2 {
            let found = self.run(plain)?;
            if self.expected.is_empty() {
                self.expected.clone_from(&found);
            }
            for (index, unsteady) in self.unsteady.iter_mut().enumerate() {
                *unsteady |= found[index] != self.expected[index];
            }
        }
        Ok(())
    }

    /// Names the first steady span in which `found` is not as expected.
    pub(super) fn difference(&self, found: &[u64]) -> Option<String> {
        let differs =
            |&index: &usize| !self.unsteady[index] && found[index] != self.expected[index];
        let span = &self.saved.spans[(0..found.len()).find(differs)?];
        let (memory, start) = (&span.memory, span.address - span.memory.address);
        let end = start + span.bytes as u64;
        Some(format!("bytes {start}..{end} of {memory}"))
    }

    /// Whether a run that gave `found` left the state as it was, and every run will.
    pub(super) fn changes_nothing(&self, found: &[u64]) -> bool {
        found == self.initial && !self.unsteady.contains(&true)
    }

    /// How many bytes are compared, and how many are left out.
    pub(super) fn bytes(&self) -> [usize; 2] {
        let mut bytes = [0; 2];
        for (span, &unsteady) in self.saved.spans.iter().zip(&self.unsteady) {
            bytes[usize::from(unsteady)] += span.bytes;
        }
        bytes
    }
}

fn hasher(stream: &StreamHandle, saved: &Saved) -> Result<(GraphExec, Buffer<u64>)> {
    let (context, spans) = (stream.context(), &saved.spans);
    let (kernels, sums) = (Kernels::of(context)?, context.buffer_zeroed(spans.len())?);
    // Only copies respect the lock of pinned memory, so it is hashed from a copy on the device.
    let pinned = spans.iter().filter(|it| it.memory.is_on_host());
    let spare = context.buffer_zeroed::<u8>(pinned.map(|it| it.bytes).max().unwrap_or(0))?;
    let mut ops = vec![Op::fill(&sums, 0)];
    for (index, span) in spans.iter().enumerate() {
        let mut data = span.clone();
        if span.memory.is_on_host() {
            data = spare.slice(..span.bytes)?.span;
            ops.push(Op::copy_spans(span.clone(), data.clone(), 1, None));
        }
        ops.push(kernels.digest(&data, &sums, index)?);
    }
    Ok((in_a_row(context, ops)?, sums))
}

/// The spans that atomics write, and all that is computed from those. Two plain runs do not find
/// them all: both may take the same order of threads, where another plan takes another.
fn behind_atomics(saved: &Saved, effects: &[Effects]) -> Vec<bool> {
    // The last stands for all conditions.
    let count = saved.spans.len();
    let mut unsteady = vec![false; count + 1];
    let indices = |touch: &Touch| match touch.start {
        SYMBOLIC.. => count..count + 1,
        _ => saved.overlapping(touch.start..touch.end),
    };
    for op in effects {
        if op.has_atomics || op.touches.iter().flat_map(indices).any(|it| unsteady[it]) {
            let written = op.touches.iter().filter(|it| it.writes);
            written.flat_map(indices).for_each(|it| unsteady[it] = true);
        }
    }
    unsteady.truncate(count);
    unsteady
}
