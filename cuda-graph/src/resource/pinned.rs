//! Pinned host memory, and the guard that keeps the host and the device apart.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use bytemuck::Pod;

use super::memory::{Place, Sealed, bytes_of};
use super::{Context, Memory, Span, Storage};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::{self, BlockKind};
use crate::timeline::{Claim, Ticket, Timeline, TimelineId};
use crate::util::{Attempt, lock};

/// Elements of `T` in page-locked host memory, which copies reach without waiting for the host.
///
/// The host gets at it through [`lock`](Self::lock). Clones and slices share the memory and its one
/// lock, so use separate buffers for data that the host and the device use at the same time.
///
/// ```
/// # use cuda_graph::{Enqueue, Op};
/// # let ctx = cuda_graph::Context::new(0)?;
/// # let mut stream = ctx.stream()?;
/// let (input, device) = (ctx.pinned_zeroed::<u32>(2)?, ctx.buffer_zeroed::<u32>(2)?);
/// for step in 0..3 {
///     input.lock()?.fill(step); // waits for the copy of the step before
///     stream.enqueue(Op::copy(&input, &device))?;
/// }
/// assert_eq!(stream.read(&device)?, [2, 2]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct PinnedBuffer<T> {
    span: Span,
    len: usize,
    _element: PhantomData<fn() -> T>,
}

/// Who has a pinned allocation.
#[derive(Default)]
pub(super) struct Gate {
    locked: bool,
    /// The last use on each stream.
    uses: BTreeMap<TimelineId, Ticket>,
    /// How many uses there may be before those on streams that are gone are swept out.
    room: usize,
}

impl Gate {
    fn check_unlocked(&self) -> Result<()> {
        match self.locked {
            true => Err(Error::new(ErrorKind::Busy, "another `PinnedGuard` has it")),
            false => Ok(()),
        }
    }

    fn any_use(&mut self) -> Option<(TimelineId, Ticket)> {
        let (&id, ticket) = self.uses.last_key_value()?;
        Some((id, ticket.clone()))
    }

    /// Locks the gate, or gives a use that is in the way.
    fn lock_unless_used(&mut self) -> Result<Option<(TimelineId, Ticket)>> {
        self.check_unlocked()?;
        self.locked = self.uses.is_empty();
        Ok(self.any_use())
    }
}

impl Claim for Memory {
    fn claim(&self, timeline: &Arc<Timeline>, number: u64) -> Result<()> {
        let Place::Pinned(gate) = &self.place else {
            return Ok(());
        };
        let mut gate = lock(gate);
        if gate.locked {
            let message = format_args!("the host has locked {self}; drop its `PinnedGuard` first");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        if gate.uses.len() > gate.room {
            gate.uses.retain(|_, ticket| !ticket.is_gone());
            gate.room = 2 * gate.uses.len();
        }
        let ticket = gate.uses.entry(timeline.id()).or_default();
        ticket.set(timeline, number);
        Ok(())
    }

    fn is_awaited(&self) -> bool {
        true
    }
}

impl Context {
    /// Allocates `len` zeroed elements of pinned host memory.
    #[doc(alias = "cuMemHostAlloc", alias = "cuMemAllocHost")]
    pub fn pinned_zeroed<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let allocate = || {
            raw::refuse_in_callback()?;
            let bytes = bytes_of::<T>(len)?;
            self.collect_if_due();
            let block = (bytes > 0)
                .then(|| self.allocate(BlockKind::Pinned, bytes))
                .transpose()?;
            let span = Span::whole(self, block, bytes, Place::Pinned(Mutex::default()));
            if !span.address.is_multiple_of(align_of::<T>() as u64) {
                return Err(Error::unsupported(
                    "the driver's memory is not aligned enough for this type",
                ));
            }
            // SAFETY: the block is new and has `bytes` bytes; with none, nothing is written.
            unsafe { span.host_pointer().write_bytes(0, bytes) };
            Ok(PinnedBuffer {
                span,
                len,
                _element: PhantomData,
            })
        };
        allocate().cannot(format_args!(
            "pin {len} elements of {}",
            std::any::type_name::<T>()
        ))
    }

    /// Allocates a copy of `values` in pinned host memory.
    pub fn pinned_from<T: Pod>(&self, values: &[T]) -> Result<PinnedBuffer<T>> {
        let pinned = self.pinned_zeroed(values.len())?;
        pinned.lock()?.copy_from_slice(values);
        Ok(pinned)
    }
}

impl<T> PinnedBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Some of the elements, sharing this buffer's memory and lock.
    ///
    /// # Errors
    ///
    /// The range is reversed or reaches past the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.span
            .slice::<T>(self.len, range)
            .map(|(span, len)| Self {
                span,
                len,
                _element: PhantomData,
            })
    }

    /// Names the allocation, for errors and race reports. The first label stays.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        self.span.set_label(label.into());
        self
    }

    /// The address of the first element, valid while the memory lives. It bypasses the lock.
    pub fn as_raw(&self) -> *mut T {
        self.span.memory.expose();
        self.span.host_pointer().cast()
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Waits for all queued work that uses the memory, and gives it to the host.
    ///
    /// While the guard lives, work that uses the memory is refused, launches of graphs too.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Busy`] if another guard lives.
    pub fn lock(&self) -> Result<PinnedGuard<'_, T>> {
        let acquire = || {
            raw::refuse_in_callback()?;
            self.with_gate(|gate| gate.check_unlocked().map(|()| gate.locked = true))?;
            // No use can be added now, and an error unlocks by dropping the guard.
            let guard = PinnedGuard { buffer: self };
            while let Some((id, ticket)) = self.with_gate(Gate::any_use) {
                ticket.wait()?;
                self.with_gate(|gate| gate.uses.remove(&id));
            }
            Ok(guard)
        };
        acquire().cannot(format_args!("lock {}", self.span.memory))
    }

    /// Like [`Self::lock`], but fails with [`ErrorKind::Busy`] where that would wait. A try that
    /// fails holds up no work.
    pub fn try_lock(&self) -> Result<PinnedGuard<'_, T>> {
        let acquire = || {
            raw::refuse_in_callback()?;
            while let Some((id, ticket)) = self.with_gate(Gate::lock_unless_used)? {
                if !ticket.is_done()? {
                    return Err(Error::new(ErrorKind::Busy, "queued work still uses it"));
                }
                self.with_gate(|gate| {
                    // The stream may have used the memory again meanwhile.
                    if gate.uses.get(&id) == Some(&ticket) {
                        gate.uses.remove(&id);
                    }
                });
            }
            Ok(PinnedGuard { buffer: self })
        };
        acquire().cannot(format_args!("lock {}", self.span.memory))
    }
}

impl<T> PinnedBuffer<T> {
    fn with_gate<R>(&self, visit: impl FnOnce(&mut Gate) -> R) -> R {
        match &self.span.memory.place {
            Place::Pinned(gate) => visit(&mut lock(gate)),
            _ => unreachable!("a PinnedBuffer is only made with a gate"),
        }
    }

    fn start(&self) -> *mut T {
        if self.span.bytes == 0 {
            NonNull::dangling().as_ptr()
        } else {
            self.span.host_pointer().cast()
        }
    }
}

impl<T> Storage<T> for PinnedBuffer<T> {}

impl<T> Sealed for PinnedBuffer<T> {
    fn span(&self) -> &Span {
        &self.span
    }
}

impl<T> Clone for PinnedBuffer<T> {
    /// Another handle to the same memory. Nothing is copied.
    fn clone(&self) -> Self {
        Self {
            span: self.span.clone(),
            len: self.len,
            _element: PhantomData,
        }
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span.debug::<T>(f, "PinnedBuffer", self.len)
    }
}

/// The host's exclusive access to a [`PinnedBuffer`], as a slice.
#[must_use = "the lock ends when the guard is dropped"]
pub struct PinnedGuard<'a, T> {
    buffer: &'a PinnedBuffer<T>,
}

impl<T: Pod> Deref for PinnedGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is alive, aligned and initialized, and any bytes are a `T`. This is
        // the only guard, earlier work has finished, and later work is refused.
        unsafe { slice::from_raw_parts(self.buffer.start(), self.buffer.len) }
    }
}

impl<T: Pod> DerefMut for PinnedGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.buffer.start(), self.buffer.len) }
    }
}

impl<T> Drop for PinnedGuard<'_, T> {
    fn drop(&mut self) {
        self.buffer.with_gate(|gate| gate.locked = false);
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for PinnedGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
