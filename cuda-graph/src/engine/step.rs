//! What a step is told, and the scratch arena that it draws on.

use super::invalid;
use crate::util::Attempt;
use crate::{Buffer, Context, Pod, Result};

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

/// One call of a step by a [`GraphCache`](super::GraphCache).
#[derive(Debug)]
pub struct Step<'a> {
    pub(super) context: &'a Context,
    pub(super) arena: &'a mut Arena,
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
        let buffer = if end <= self.arena.bytes {
            self.arena.memory(self.context)?.slice(start..end)?.cast()?
        } else {
            // The arena cannot move under the slices already given out, so it grows after the step.
            self.context.buffer_zeroed(len)?
        };
        self.taken.scratch = end;
        Ok(buffer)
    }
}
