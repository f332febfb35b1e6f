//! The bytes that some lanes touch in one instruction.

use std::ops::Range;

use crate::interpreter::Program;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Strength {
    Plain,
    /// A load with `.nc`.
    Noncoherent,
    Volatile,
    /// An atomic, or a load or store with a memory order.
    Atomic,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usage {
    pub writes: bool,
    pub strength: Strength,
}

impl Usage {
    /// Whether it is meant for talking to other threads.
    pub fn is_strong(self) -> bool {
        self.strength >= Strength::Volatile
    }

    pub fn verb(self) -> &'static str {
        match (self.writes, self.strength) {
            (true, Strength::Atomic) => "atomically writes",
            (true, _) => "writes",
            (false, _) => "reads",
        }
    }
}

/// One access for each of `count` threads in a row, with `stride` bytes from one to the next.
#[derive(Clone, Copy)]
pub struct Span {
    /// A generic address.
    pub start: u64,
    pub block: u64,
    pub stride: u32,
    pub step: u32,
    pub thread: u16,
    pub count: u8,
    pub bytes: u8,
    pub usage: Usage,
    /// Whether it came before any `griddepcontrol.wait`.
    pub is_early: bool,
}

impl Span {
    /// From its first byte to its last.
    pub fn bounds(&self) -> Range<u64> {
        let last = self.start + u64::from(self.count - 1) * u64::from(self.stride);
        self.start..last + u64::from(self.bytes)
    }

    /// Its bytes, in as few ranges as can be.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let (Range { start, end }, stride) = (self.bounds(), u64::from(self.stride));
        let (count, bytes) = match self.stride == self.bytes.into() {
            true => (1, end - start),
            false => (self.count.into(), self.bytes.into()),
        };
        (0..count).map(move |index| start + index * stride..start + index * stride + bytes)
    }

    /// The access of the first thread that touches any of `range`.
    pub fn within(&self, range: &Range<u64>) -> Option<Self> {
        let single = |index: u8| Self {
            start: self.start + u64::from(index) * u64::from(self.stride),
            thread: self.thread + u16::from(index),
            count: 1,
            ..*self
        };
        let touches = |span: &Self| span.start < range.end && range.start < span.bounds().end;
        touches(self).then(|| (0..self.count).map(single).find(touches))?
    }

    /// Equal for spans that tell a race check the same.
    fn key(&self) -> (u64, u32, u8, u8, Usage, bool) {
        (
            self.start,
            self.stride,
            self.count,
            self.bytes,
            self.usage,
            self.is_early,
        )
    }

    pub fn describe(&self, program: &Program, grid: [u32; 3], block: [u32; 3]) -> String {
        let thread = describe_thread(self.thread.into(), self.block, grid, block);
        let (place, verb, bytes) = (program.place(self.step), self.usage.verb(), self.bytes);
        match self.start >> 60 {
            0 => format!(
                "{thread} at {place} {verb} {bytes} bytes at {:#x}",
                self.start
            ),
            _ => format!(
                "{thread} at {place} {verb} {bytes} shared bytes at {:#x}",
                self.start as u32
            ),
        }
    }
}

/// The place of the thing with this index, where x runs fastest.
pub fn coordinates(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(u64::from);
    [
        index % width,
        index / width % height,
        index / width / height,
    ]
    .map(|it| it as u32)
}

pub fn describe_thread(thread: u32, block: u64, grid: [u32; 3], size: [u32; 3]) -> String {
    let place = |index, size: [u32; 3]| match coordinates(index, size) {
        [x, ..] if size[1..] == [1, 1] => x.to_string(),
        [x, y, z] => format!("({x}, {y}, {z})"),
    };
    format!(
        "thread {} of block {}",
        place(thread.into(), size),
        place(block, grid)
    )
}

/// A launch's spans, without most of their repeats.
#[derive(Default)]
pub struct Log {
    spans: Vec<Span>,
    /// By a hash of the address, the index of the span that may be the last one there.
    latest: Vec<u32>,
    /// How many there were when the repeats were last taken out.
    distinct: usize,
}

impl Log {
    pub fn add(&mut self, span: Span) {
        const BITS: u32 = 10;
        self.latest.resize(1 << BITS, 0);
        let hash = span.start.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - BITS);
        let latest = &mut self.latest[hash as usize];
        if self
            .spans
            .get(*latest as usize)
            .is_none_or(|it| it.key() != span.key())
        {
            *latest = self.spans.len() as u32;
            self.spans.push(span);
        }
        if self.spans.len() > 2 * self.distinct.max(1 << 20) {
            self.spans.sort_unstable_by_key(Span::key);
            self.spans.dedup_by_key(|span| span.key());
            self.distinct = self.spans.len();
        }
    }

    pub fn take(&mut self) -> Vec<Span> {
        self.distinct = 0;
        std::mem::take(&mut self.spans)
    }
}

/// A set of bytes, as ranges in order that do not touch.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Bytes(pub Vec<Range<u64>>);

impl FromIterator<Range<u64>> for Bytes {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        ranges.shrink_to_fit();
        Self(ranges)
    }
}

impl Bytes {
    /// The first bytes that it has in common with `range`.
    pub fn common(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let own = self
            .0
            .get(self.0.partition_point(|it| it.end <= range.start))?;
        (own.start < range.end).then(|| own.start.max(range.start)..own.end.min(range.end))
    }

    pub fn touched_by(&self, span: &Span) -> Option<Range<u64>> {
        self.common(&span.bounds())?;
        span.ranges().find_map(|range| self.common(&range))
    }
}

/// Among one launch's spans, a load with `.nc` and a store to the same bytes.
pub fn stale_load(spans: &[Span]) -> Option<[Span; 2]> {
    let mut stores = spans.iter().filter(|it| it.usage.writes);
    let written = Bytes::from_iter(stores.clone().flat_map(Span::ranges));
    let mut loads = spans
        .iter()
        .filter(|it| it.usage.strength == Strength::Noncoherent);
    let (load, range) = loads.find_map(|load| Some((load, written.touched_by(load)?)))?;
    let load = load.within(&range)?;
    Some([load, stores.find_map(|store| store.within(&load.bounds()))?])
}
