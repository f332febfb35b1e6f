//! Uploads that do not wait for the step before.

use std::fmt;

use super::{invalid, refuse_capturing};
use crate::util::Attempt;
use crate::{Buffer, Context, Enqueue, Op, PinnedBuffer, Pod, Result, StreamHandle};

/// Slots of pinned memory, used in turn, so that the host writes the input of one step while
/// earlier steps are still queued. Each step sees its own input.
///
/// ```
/// use cuda_graph::engine::InputRing;
/// use cuda_graph::{Context, Enqueue, Op};
///
/// let ctx = Context::new(0)?;
/// let mut stream = ctx.stream()?;
/// let (input, seen) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_zeroed::<u32>(4)?);
/// let mut ring = InputRing::new(&ctx, 2, 1)?;
/// for step in 0..4 {
///     ring.upload(&stream, &input, |slot| slot[0] = 10 * step as u32)?;
///     stream.enqueue(Op::copy(&input, &seen.slice(step..=step)?))?;
/// }
/// assert_eq!(stream.read(&seen)?, [0, 10, 20, 30]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct InputRing<T> {
    /// Separate allocations, since the slices of one would share its lock.
    slots: Vec<PinnedBuffer<T>>,
    next: usize,
}

impl<T: Pod> InputRing<T> {
    /// A ring of `slots` slots, each of `len` elements. The host can be that many uploads ahead of
    /// the device.
    ///
    /// # Errors
    ///
    /// `slots` is 0, or there is no memory.
    pub fn new(context: &Context, slots: usize, len: usize) -> Result<Self> {
        let slot = |_| Ok(context.pinned_zeroed(len)?.label("input ring slot"));
        let slots = match slots {
            0 => Err(invalid("it needs at least one slot")),
            _ => (0..slots).map(slot).collect(),
        };
        Ok(Self {
            slots: slots.cannot("make an input ring")?,
            next: 0,
        })
    }

    /// Lets `fill` write `to.len()` elements of the next slot, and queues their copy to `to`.
    ///
    /// The slot holds what it was last given. This waits only if that has not been copied yet.
    ///
    /// # Errors
    ///
    /// `to` is longer than a slot, or the stream is capturing: a graph would read one slot for
    /// ever, so upload before the launch.
    pub fn upload(
        &mut self,
        mut stream: &StreamHandle,
        to: &Buffer<T>,
        fill: impl FnOnce(&mut [T]),
    ) -> Result<()> {
        let upload = || {
            refuse_capturing(stream)?;
            let (slot, len) = (&self.slots[self.next], to.len());
            if len > slot.len() {
                let room = slot.len();
                let message =
                    format_args!("the destination has {len} elements, but a slot has {room}");
                return Err(invalid(message));
            }
            let slot = slot.slice(..len)?;
            fill(&mut slot.lock()?);
            stream.enqueue(Op::copy(&slot, to).label("input"))
        };
        upload().cannot("upload an input")?;
        self.next = (self.next + 1) % self.slots.len();
        Ok(())
    }
}

impl<T> fmt::Debug for InputRing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputRing")
            .field("slots", &self.slots)
            .field("next", &self.next)
            .finish()
    }
}
