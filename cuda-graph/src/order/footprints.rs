//! The memory that each op touches.

use std::borrow::Cow;
use std::ops::Range;

use super::strides::Repeats;

/// A half-open range of device addresses that an op reads or writes. It may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Touch {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) writes: bool,
    /// It writes, but only atomically, and so has no conflict with another that does.
    pub(super) is_atomic: bool,
    /// If this is not 0, the touch is strided: of each `pitch` bytes, it has the first `width`.
    pub(super) pitch: u32,
    pub(super) width: u32,
}

impl Touch {
    pub(crate) fn new(range: Range<u64>, writes: bool) -> Self {
        Self {
            start: range.start,
            end: range.end,
            writes,
            is_atomic: false,
            pitch: 0,
            width: 0,
        }
    }

    /// `count` rows, at least one, that do not overlap.
    pub(crate) fn rows(start: u64, count: u64, width: u32, pitch: u32, writes: bool) -> Self {
        let end = start + (count - 1) * u64::from(pitch) + u64::from(width);
        let whole = Self::new(start..end, writes);
        match count > 1 && width < pitch {
            true => Self {
                pitch,
                width,
                ..whole
            },
            false => whole,
        }
    }

    /// Like [`Self::rows`], for any width and pitch. Rows that lie 4 GiB apart are few.
    pub(crate) fn any_rows(
        start: u64,
        count: u64,
        [width, pitch]: [u64; 2],
        writes: bool,
    ) -> impl Iterator<Item = Self> {
        let narrow = u32::try_from(width).ok().zip(u32::try_from(pitch).ok());
        let strided = narrow.map(|(width, pitch)| Self::rows(start, count, width, pitch, writes));
        let starts =
            (0..if narrow.is_some() { 0 } else { count }).map(move |it| start + it * pitch);
        let rows = starts.map(move |start| Self::new(start..start + width, writes));
        strided.into_iter().chain(rows)
    }

    /// The same bytes, touched in another way.
    pub(crate) fn used(self, writes: bool, is_atomic: bool) -> Self {
        Self {
            writes,
            is_atomic: writes && is_atomic,
            ..self
        }
    }

    /// How many bytes it touches.
    pub(crate) fn bytes(&self) -> u64 {
        let extent = self.end - self.start;
        match self.pitch {
            0 => extent,
            pitch => extent.div_ceil(pitch.into()) * u64::from(self.width),
        }
    }

    fn is_strided(&self) -> bool {
        self.pitch > 0
    }

    /// Whether the two, which are not strided, share a byte that at least one of them writes, and
    /// not both atomically.
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && !(self.is_atomic && other.is_atomic)
            && self.start.max(other.start) < self.end.min(other.end)
    }
}

/// The touches of a sequence of ops, in recorded order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Footprints {
    touches: Vec<Touch>,
    ends: Vec<u32>,
    barriers: Vec<bool>,
}

impl Footprints {
    /// Of `count` ops that touch nothing.
    pub(crate) fn empty(count: usize) -> Self {
        Self {
            touches: Vec::new(),
            ends: vec![0; count],
            barriers: vec![false; count],
        }
    }

    /// Appends an op. A barrier keeps its place against every other op, whatever they touch.
    pub(crate) fn push(&mut self, touches: impl IntoIterator<Item = Touch>, barrier: bool) {
        let not_empty = touches.into_iter().filter(|touch| touch.start < touch.end);
        self.touches.extend(not_empty);
        self.ends.push(super::dag::narrow(self.touches.len()));
        self.barriers.push(barrier);
    }

    /// Gives back the room that growing left unused.
    pub(crate) fn shrink(&mut self) {
        self.touches.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(crate) fn is_barrier(&self, op: usize) -> bool {
        self.barriers[op]
    }

    pub(crate) fn touches(&self, op: usize) -> &[Touch] {
        self.touches_of(op..op + 1)
    }

    /// The touches of consecutive ops, one op after another.
    pub(super) fn touches_of(&self, ops: Range<usize>) -> &[Touch] {
        let offset = |op: usize| op.checked_sub(1).map_or(0, |last| self.ends[last] as usize);
        &self.touches[offset(ops.start)..offset(ops.end)]
    }

    /// The same ops with the same conflicts, but with some of its rows for each strided touch.
    pub(crate) fn flat(&self) -> Cow<'_, Self> {
        if !self.touches.iter().any(Touch::is_strided) {
            return Cow::Borrowed(self);
        }
        let (repeats, mut flat) = (Repeats::among(&self.touches), Self::default());
        for op in 0..self.len() {
            let rows = self.touches(op).iter().flat_map(|&it| repeats.rows_of(it));
            flat.push(rows, self.is_barrier(op));
        }
        Cow::Owned(flat)
    }

    /// A touch or a row of each op such that the two conflict, if there are any.
    pub(crate) fn conflict(&self, first: usize, second: usize) -> Option<(Touch, Touch)> {
        /// Up to this many pairs, trying each beats sorting.
        const FEW_PAIRS: usize = 4096;
        let (earlier, later) = (self.touches(first), self.touches(second));
        if earlier.iter().chain(later).any(Touch::is_strided) {
            let mut pair = Self::default();
            pair.push(earlier.iter().copied(), false);
            pair.push(later.iter().copied(), false);
            return pair.flat().conflict(0, 1);
        } else if earlier.len().saturating_mul(later.len()) > FEW_PAIRS {
            return sweep_for_conflict([earlier, later]);
        }
        earlier.iter().find_map(|early| {
            let late = later.iter().find(|late| early.conflicts_with(late))?;
            Some((*early, *late))
        })
    }
}

/// Goes up the addresses, and keeps each side's read, write and atomic that reach furthest.
fn sweep_for_conflict(sides: [&[Touch]; 2]) -> Option<(Touch, Touch)> {
    let mut all: Vec<(usize, Touch)> = (0..2)
        .flat_map(|side| sides[side].iter().map(move |&touch| (side, touch)))
        .collect();
    all.sort_unstable_by_key(|(_, touch)| touch.start);
    let mut furthest = [[None::<Touch>; 3]; 2];
    for (side, touch) in all {
        let mut others = furthest[1 - side].into_iter().flatten();
        if let Some(other) = others.find(|other| other.conflicts_with(&touch)) {
            return Some(if side == 0 {
                (touch, other)
            } else {
                (other, touch)
            });
        }
        let own = &mut furthest[side][usize::from(touch.writes) + usize::from(touch.is_atomic)];
        if own.is_none_or(|own| own.end < touch.end) {
            *own = Some(touch);
        }
    }
    None
}
