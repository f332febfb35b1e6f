//! Copies: their shapes, their checks, and what they touch.

use bytemuck::Pod;

use super::check::check_lengths;
use super::{Form, Op, OpKind, Pending, Work};
use crate::error::{Error, Result};
use crate::order::{Footprints, Touch};
use crate::raw::{Endpoint, Transfer, Volume};
use crate::resource::{Buffer, Context, Span, Storage};

/// The shape of a 2-D copy, in elements: see [`Op::copy_2d`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rows {
    count: usize,
    width: usize,
    from_pitch: usize,
    to_pitch: usize,
}

impl Rows {
    /// `count` rows of `width` elements, with no gaps on either side.
    pub fn new(count: usize, width: usize) -> Self {
        Self {
            count,
            width,
            from_pitch: width,
            to_pitch: width,
        }
    }

    /// Sets the distance from the start of one row to the next, in the source and the destination.
    pub fn pitches(self, from: usize, to: usize) -> Self {
        Self {
            from_pitch: from,
            to_pitch: to,
            ..self
        }
    }
}

/// The shape of a 3-D copy: see [`Op::copy_3d`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Planes {
    count: usize,
    rows: Rows,
    /// Of the source and of the destination.
    heights: [usize; 2],
}

impl Planes {
    /// `count` planes of these `rows`, with no rows left out between them on either side.
    pub fn new(count: usize, rows: Rows) -> Self {
        Self {
            count,
            rows,
            heights: [rows.count; 2],
        }
    }

    /// Sets the distance from the start of one plane to the next, in rows of the source and of the
    /// destination.
    pub fn heights(self, from: usize, to: usize) -> Self {
        Self {
            heights: [from, to],
            ..self
        }
    }

    fn is_empty(&self) -> bool {
        self.count == 0 || self.rows.count == 0 || self.rows.width == 0
    }

    /// Refuses a side of `len` elements that cannot hold the shape.
    fn check_side(&self, side: &str, pitch: usize, height: usize, len: usize) -> Result<()> {
        let Rows { count, width, .. } = self.rows;
        let last_row = (self.count as u128 - 1) * height as u128 + (count as u128 - 1);
        let needed = (last_row.saturating_mul(pitch as u128)).saturating_add(width as u128);
        let problem = if pitch < width {
            format!("the {side}'s pitch of {pitch} is less than the width of {width}")
        } else if height < count {
            format!("the {side}'s height of {height} is less than the {count} rows of a plane")
        } else if needed <= len as u128 {
            return Ok(());
        } else if self.count == 1 {
            format!("{count} rows need {needed} elements, but the {side} has {len}")
        } else {
            let planes = self.count;
            format!("{planes} planes need {needed} elements, but the {side} has {len}")
        };
        Err(Error::invalid(problem))
    }
}

impl Op {
    /// Copies all of `from` to `to`. They must be of one length, must not overlap, and must not both
    /// be pinned.
    #[doc(
        alias = "cuMemcpyAsync",
        alias = "cuMemcpyDtoDAsync",
        alias = "cuMemcpyDtoHAsync"
    )]
    pub fn copy<T: Pod>(from: &impl Storage<T>, to: &impl Storage<T>) -> Self {
        Self::copy_spans(from.span().clone(), to.span().clone(), size_of::<T>(), None)
    }

    /// Copies rows that start at the first element of `from` and of `to`.
    ///
    /// Only the rows count as read and written, not the gaps between them.
    #[doc(alias = "cuMemcpy2DAsync")]
    pub fn copy_2d<T: Pod>(from: &impl Storage<T>, to: &impl Storage<T>, rows: Rows) -> Self {
        Self::copy_spans(
            from.span().clone(),
            to.span().clone(),
            size_of::<T>(),
            Some(rows),
        )
    }

    /// Copies a box that starts at the first element of `from` and of `to`. Only its rows count as
    /// read and written.
    ///
    /// ```
    /// # use cuda_graph::{Enqueue, Op, Planes, Rows};
    /// # let ctx = cuda_graph::Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// let cube = ctx.buffer_from(&Vec::from_iter(0..27u32))?; // 3 by 3 by 3
    /// let corner = ctx.buffer_zeroed::<u32>(12)?; // 2 planes of 2 rows of 3 elements
    /// let shape = Planes::new(2, Rows::new(2, 3).pitches(3, 3)).heights(3, 2);
    /// stream.enqueue(Op::copy_3d(&cube, &corner, shape))?;
    /// assert_eq!(stream.read(&corner)?, [0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13, 14]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    #[doc(alias = "cuMemcpy3DAsync")]
    pub fn copy_3d<T: Pod>(from: &impl Storage<T>, to: &impl Storage<T>, planes: Planes) -> Self {
        let (from, to) = (from.span().clone(), to.span().clone());
        let copy = CopyWork::new(from, to, size_of::<T>(), Some(planes));
        Self::new(OpKind::Copy, Work::Copy(copy))
    }

    /// Copies all of `from` to `to`, which is as long and may be on another device. The stream is of
    /// either's context.
    ///
    /// It is ordered on that stream alone, so use events for the other device's work. A graph has
    /// one device, and refuses this op unless both buffers are of its context.
    #[doc(alias = "cuMemcpyPeerAsync")]
    pub fn copy_peer<T: Pod>(from: &Buffer<T>, to: &Buffer<T>) -> Self {
        let copy = CopyWork::new(from.span.clone(), to.span.clone(), size_of::<T>(), None);
        let work = match copy.from.memory.context.is(&copy.to.memory.context) {
            true => Work::Copy(copy),
            false => Work::Pending(Pending::Peer(Box::new(copy))),
        };
        Self::new(OpKind::Copy, work)
    }

    pub(crate) fn copy_spans(from: Span, to: Span, element: usize, rows: Option<Rows>) -> Self {
        let planes = rows.map(|rows| Planes::new(1, rows));
        let copy = CopyWork::new(from, to, element, planes);
        Self::new(OpKind::Copy, Work::Copy(copy))
    }
}

#[derive(Clone)]
pub(crate) struct CopyWork {
    pub(crate) from: Span,
    pub(crate) to: Span,
    pub(crate) element: usize,
    pub(crate) rows: Option<Box<Planes>>,
}

impl CopyWork {
    fn new(from: Span, to: Span, element: usize, planes: Option<Planes>) -> Self {
        Self {
            from,
            to,
            element,
            rows: planes.map(Box::new),
        }
    }

    /// The copy in bytes, in as few dimensions as it needs. It must have been checked.
    pub(crate) fn volume(&self) -> Volume {
        let bytes = |elements: usize| elements.saturating_mul(self.element);
        let (mut width, mut rows, mut pitches) = (self.to.bytes, 1, [self.to.bytes; 2]);
        let (mut depth, mut heights) = (1, [1; 2]);
        match self.rows.as_deref() {
            None => {}
            Some(planes) if planes.is_empty() || self.element == 0 => width = 0,
            Some(planes) => {
                (width, rows) = (bytes(planes.rows.width), planes.rows.count);
                pitches = [planes.rows.from_pitch, planes.rows.to_pitch].map(bytes);
                (depth, heights) = (planes.count, planes.heights);
            }
        }
        if heights == [rows; 2] {
            (rows, depth) = (rows * depth, 1);
        }
        if depth == 1 && pitches == [width; 2] {
            (width, rows) = (width * rows, 1);
        }
        let side = |span: &Span, pitch| Endpoint {
            address: span.address,
            pitch,
            on_host: span.memory.is_on_host(),
        };
        let plane = Transfer {
            from: side(&self.from, pitches[0]),
            to: side(&self.to, pitches[1]),
            width,
            rows,
        };
        Volume {
            plane,
            depth,
            heights,
        }
    }

    pub(super) fn form(&self) -> Form {
        let Volume { plane, depth, .. } = self.volume();
        match plane.width {
            0 => Form::Empty,
            _ => Form::Copy {
                from_host: plane.from.on_host,
                to_host: plane.to.on_host,
                flat: plane.rows == 1 && depth == 1,
            },
        }
    }

    /// What it writes, or what it reads.
    pub(crate) fn touches(&self, writes: bool) -> impl Iterator<Item = Touch> + use<> {
        let Volume {
            plane,
            depth,
            heights,
        } = self.volume();
        let side = if writes { plane.to } else { plane.from };
        let shape = [plane.width as u64, side.pitch as u64];
        (0..depth).flat_map(move |index| {
            let start = side.address + (index * heights[usize::from(writes)] * side.pitch) as u64;
            Touch::any_rows(start, plane.rows as u64, shape, writes)
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let (from, to, element) = (&self.from, &self.to, self.element);
        match self.rows.as_deref() {
            None => check_lengths(from.bytes, to.bytes, element)?,
            Some(planes) if planes.is_empty() || element == 0 => {}
            Some(it @ Planes { rows, heights, .. }) => {
                it.check_side("source", rows.from_pitch, heights[0], from.bytes / element)?;
                it.check_side("destination", rows.to_pitch, heights[1], to.bytes / element)?;
            }
        }
        if from.memory.is_on_host() && to.memory.is_on_host() {
            return Err(Error::invalid(
                "both sides are pinned memory; lock them and copy on the host",
            ));
        }
        if from.address < to.end() && to.address < from.end() {
            let mut sides = Footprints::default();
            sides.push(self.touches(false), false);
            sides.push(self.touches(true), false);
            if sides.conflict(0, 1).is_some() {
                return Err(Error::invalid(format_args!(
                    "the source and the destination overlap in {}",
                    to.memory
                )));
            }
        }
        Ok(())
    }

    /// Checks a copy between two contexts for a stream of `context`.
    pub(crate) fn check_peer(&self, context: &Context) -> Result<()> {
        if !context.raw().is(&self.from.memory.context) {
            context.check_owns("buffer", &self.to.memory.context)?;
        }
        check_lengths(self.from.bytes, self.to.bytes, self.element)
    }
}
