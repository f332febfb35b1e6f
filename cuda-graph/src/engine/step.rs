//! What a step is told, and the scratch arena that it draws on.

use super::invalid;
use crate::util::Attempt;
use crate::{Buffer, Context, Enqueue, EnqueueExt, Op, Pod, Result, StreamHandle};

/// Scratch is aligned as the driver's own allocations are.
const ALIGNMENT: usize = 256;

/// Why the cache is calling a step. On a hit it is not called at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Its work runs now, and a later call will capture it.
    WarmUp,
    /// Its work is recorded. Every value that it passes to a kernel is fixed from here on.
    Capture,
    /// Its work runs now, because it could not be captured.
    Fallback,
}

/// The scratch memory of all graphs of a cache.
#[derive(Debug)]
pub(super) struct Arena {
    pub(super) bytes: usize,
    /// Allocated on first use, by when the one that it replaces has most likely been freed.
    memory: Option<Buffer<u8>>,
}

impl Arena {
    pub(super) fn new(bytes: usize) -> Self {
        Self {
            bytes,
            memory: None,
        }
    }

    pub(super) fn memory(&mut self, context: &Context) -> Result<&Buffer<u8>> {
        match &mut self.memory {
            Some(memory) => Ok(memory),
            none => Ok(none.insert(context.buffer_zeroed(self.bytes)?.label("scratch arena"))),
        }
    }
}

/// The scratch of a step in its caller's capture: temporaries of that recording.
#[derive(Debug)]
pub(super) struct OwnScratch {
    stream: StreamHandle,
    taken: Vec<Buffer<u8>>,
}

impl OwnScratch {
    pub(super) fn new(stream: &StreamHandle) -> Self {
        Self {
            stream: stream.clone(),
            taken: Vec::new(),
        }
    }

    /// Gives all of it to the recording, since the step's ops may know some only by its address.
    pub(super) fn hand_over(mut self) -> Result<()> {
        match self.taken.is_empty() {
            true => Ok(()),
            false => (self.stream)
                .enqueue(self.taken.iter().fold(Op::empty(), Op::reads))
                .map(drop),
        }
    }
}

/// Where a step's scratch comes from.
#[derive(Debug)]
pub(super) enum Scratch<'a> {
    Shared(&'a mut Arena),
    Own(&'a mut OwnScratch),
}

/// One call of a step by a [`GraphCache`](super::GraphCache).
#[derive(Debug)]
pub struct Step<'a> {
    pub(super) context: &'a Context,
    pub(super) scratch: Scratch<'a>,
    pub(super) phase: Phase,
    pub(super) bucket: usize,
    pub(super) taken: Taken,
}

/// The bytes that a call of a step has asked for so far.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Taken {
    /// How large an arena its calls of `scratch` need.
    pub(super) scratch: usize,
    pub(super) cost: usize,
}

impl Step<'_> {
    /// Why the step is being called.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The batch size to work on. The real batch may be smaller, and differs between launches.
    pub fn bucket(&self) -> usize {
        self.bucket
    }

    /// `len` elements of the arena that all the cache's graphs share, apart from those that this
    /// step has already taken.
    ///
    /// They hold whatever the last step left there, and keep what this one writes until the cache
    /// next runs. If a step needs more than the arena has, a larger one replaces it, and the graphs
    /// that used the old one are captured again when next run.
    ///
    /// # Errors
    ///
    /// The size overflows, or there is no memory for it.
    pub fn scratch<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        self.take(len)
            .cannot(format_args!("take {len} elements of scratch"))
    }

    /// Adds `bytes` to what this step's graph counts towards
    /// [`max_bytes`](super::CacheOptions::max_bytes), as for memory that its output holds.
    pub fn cost(&mut self, bytes: usize) {
        /// More than any device has, and so little that sums of costs cannot overflow.
        const MOST: usize = usize::MAX >> 20;
        self.taken.cost = self.taken.cost.saturating_add(bytes).min(MOST);
    }

    fn take<T: Pod>(&mut self, len: usize) -> Result<Buffer<T>> {
        if len == 0 || size_of::<T>() == 0 {
            return self.context.buffer_zeroed(len);
        }
        let start = self
            .taken
            .scratch
            .next_multiple_of(ALIGNMENT.max(align_of::<T>()));
        let end = len
            .checked_mul(size_of::<T>())
            .and_then(|bytes| bytes.checked_add(start))
            .ok_or_else(|| invalid("the size overflows"))?;
        let buffer = match &mut self.scratch {
            Scratch::Own(own) => {
                let bytes = own.stream.temporary::<u8>(end - start)?;
                own.taken.push(bytes.clone());
                bytes.cast()?
            }
            Scratch::Shared(arena) if end <= arena.bytes => {
                arena.memory(self.context)?.slice(start..end)?.cast()?
            }
            // The arena cannot move under the slices already given out, so it grows after the step.
            Scratch::Shared(_) => self.context.buffer_zeroed(len)?,
        };
        self.taken.scratch = end;
        Ok(buffer)
    }
}
