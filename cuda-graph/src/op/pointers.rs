//! Pointer parameters that say more than `In`, `Out` and `InOut`.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Pod;

use super::packed::{Mode, Pointee};
use super::signature::sealed;
use super::{Arg, In, InOut, Out, Param};
use crate::error::{Error, Result};
use crate::order::Touch;
use crate::resource::{Buffer, PinnedBuffer, Span, Storage};

/// What a kernel does with elements: [`In`], [`Out`], [`InOut`] or [`Atomic`].
pub trait Access: sealed::Access {
    /// The `T` of `In<T>`.
    type Element: Pod;
}

macro_rules! accesses {
    ($($marker:ident => $mode:ident),*) => {$(
        impl<T: Pod> sealed::Access for $marker<T> {
            const MODE: Mode = Mode::$mode;
        }

        impl<T: Pod> Access for $marker<T> {
            type Element = T;
        }
    )*};
}

accesses!(In => Read, Out => Overwrite, InOut => Update, Atomic => Accumulate);

/// A `T*` parameter that the kernel uses only in atomic operations, such as `atomicAdd`. The
/// argument is a `&Buffer<T>`.
///
/// Two such uses of one buffer do not race, so they may be in different branches of a fork, and the
/// optimizer leaves them side by side. One does race with a read or a write. Those that were
/// recorded one after the other stay in that order, so a sum of floats keeps its bits.
#[derive(Debug)]
pub struct Atomic<T>(PhantomData<T>);

impl Arg {
    pub(super) fn accumulate<T>(buffer: &Buffer<T>) -> Self {
        Self::pointing_at(Pointee::pointer(&buffer.span, Mode::Accumulate))
    }
}

/// A pointer to pinned host memory, which the kernel reaches over the bus with no copy. `A` is its
/// [`Access`], as in `Mapped<Out<f32>>`, and the argument is a `&PinnedBuffer<T>`.
///
/// As with a copy, [`PinnedBuffer::lock`] waits for the kernel, and the kernel is refused while the
/// guard lives.
#[derive(Debug)]
#[doc(alias = "zero-copy", alias = "cuMemHostGetDevicePointer")]
pub struct Mapped<A>(PhantomData<A>);

impl<A: Access> sealed::Param for Mapped<A> {}

impl<A: Access> Param for Mapped<A> {
    type Arg<'a> = &'a PinnedBuffer<A::Element>;

    fn arg(pinned: Self::Arg<'_>) -> Arg {
        // With unified addressing, the device sees pinned memory at the host's address.
        Arg::pointing_at(Pointee::pointer(span_of(pinned), A::MODE))
    }
}

pub(super) fn span_of<T>(storage: &impl Storage<T>) -> &Span {
    storage.span()
}

/// A pointer to a buffer of which the kernel touches only a [`Region`]. `A` is its [`Access`], as in
/// `Strided<Out<f32>>`, and the argument is a `(&Buffer<T>, &Region)`.
///
/// The kernel gets the address of the buffer's first element. Ops whose regions do not meet do not
/// race, and the optimizer may run them side by side. The op is refused if the region leaves the
/// buffer.
#[derive(Debug)]
pub struct Strided<A>(PhantomData<A>);

impl<A: Access> sealed::Param for Strided<A> {}

impl<A: Access> Param for Strided<A> {
    type Arg<'a> = (&'a Buffer<A::Element>, &'a Region);

    fn arg((buffer, region): Self::Arg<'_>) -> Arg {
        match region.parts(buffer) {
            Ok(parts) => Arg::pointing_at(Pointee {
                parts: Some(parts),
                ..Pointee::pointer(&buffer.span, A::MODE)
            }),
            Err(error) => Arg::packed(Err(error)),
        }
    }
}

/// Rectangles in a buffer that is seen as rows of elements: see [`Strided`].
///
/// ```
/// # use cuda_graph::Region;
/// let (height, width) = (480, 640);
/// let interior = Region::new(width, 1..height - 1, 1..width - 1);
/// let sides = Region::new(width, 0..height, 0..1).and(0..height, width - 1..width);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Region {
    pitch: usize,
    rectangles: Vec<[Range<usize>; 2]>,
}

impl Region {
    /// These columns of these rows, where each row starts `pitch` elements after the one before.
    pub fn new(pitch: usize, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            pitch,
            rectangles: vec![[rows, columns]],
        }
    }

    /// Adds another rectangle, which may overlap the others.
    pub fn and(mut self, rows: Range<usize>, columns: Range<usize>) -> Self {
        self.rectangles.push([rows, columns]);
        self
    }

    fn parts<T>(&self, buffer: &Buffer<T>) -> Result<Box<[Touch]>> {
        let (Span { memory, .. }, pitch, len) = (&buffer.span, self.pitch, buffer.len());
        let mut parts = Vec::new();
        for [rows, columns] in &self.rectangles {
            if rows.start > rows.end || columns.start > columns.end || columns.end > pitch {
                return Err(Error::invalid(format_args!(
                    "a region has rows {rows:?} and columns {columns:?}, but each must ascend, and \
                     the columns must end within the pitch of {pitch}"
                )));
            } else if rows.is_empty() || columns.is_empty() {
                continue;
            }
            let needed = (rows.end as u128 - 1) * pitch as u128 + columns.end as u128;
            if needed > len as u128 {
                return Err(Error::invalid(format_args!(
                    "rows {rows:?} and columns {columns:?} need {needed} elements, but the slice of \
                     {memory} has {len}; correct the region or its pitch"
                )));
            }
            let bytes = |elements: usize| elements.saturating_mul(size_of::<T>()) as u64;
            let start = buffer.span.address + bytes(rows.start * pitch + columns.start);
            let shape = [bytes(columns.len()), bytes(pitch)];
            parts.extend(Touch::any_rows(start, rows.len() as u64, shape, false));
        }
        Ok(parts.into())
    }
}
