//! Pinned host memory, and the guard that keeps the host and the device apart.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use bytemuck::Pod;

use super::memory::{Place, Sealed, bytes_of};
use super::{Context, Memory, Span, Storage};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::raw::{self, BlockKind};
use crate::timeline::{Claim, Ticket, Timeline};
use crate::util::lock;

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
    uses: Vec<Ticket>,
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
        let uses = &mut gate.uses;
        let at = uses
            .iter()
            .position(|ticket| ticket.is_on(timeline))
            .unwrap_or_else(|| {
                uses.retain(|ticket| !ticket.is_gone());
                uses.push(Ticket::default());
                uses.len() - 1
            });
        uses[at].set(timeline, number);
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
            self.collect();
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
        self.acquire(Ticket::wait)
    }

    /// Like [`Self::lock`], but fails with [`ErrorKind::Busy`] where that would wait.
    pub fn try_lock(&self) -> Result<PinnedGuard<'_, T>> {
        self.acquire(|ticket| match ticket.is_done()? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Busy, "queued work still uses it")),
        })
    }

    fn acquire(&self, settle: impl Fn(&Ticket) -> Result<()>) -> Result<PinnedGuard<'_, T>> {
        let acquire = || {
            raw::refuse_in_callback()?;
            if self.with_gate(|gate| std::mem::replace(&mut gate.locked, true)) {
                return Err(Error::new(ErrorKind::Busy, "another `PinnedGuard` has it"));
            }
            // No use can be added now, and an error unlocks by dropping the guard.
            let guard = PinnedGuard { buffer: self };
            while let Some(ticket) = self.with_gate(|gate| gate.uses.last().cloned()) {
                settle(&ticket)?;
                self.with_gate(|gate| gate.uses.pop());
            }
            Ok(guard)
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
            self.as_raw()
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
