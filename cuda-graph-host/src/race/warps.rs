//! Races between the warps of one block.
//!
//! Accesses are checked together, at each barrier of the whole block and at its end. Mostly no two
//! warps have touched the same bytes. Where they have, vector clocks tell whether a barrier of some
//! warps, or a fence and a strong access, came between.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::span::{Bytes, Span};

/// A block that goes this long with no barrier is checked in pieces, to bound the memory.
const MAX_ENTRIES: usize = 1 << 21;

/// For each warp, how many of its releases are known to have happened.
type Clock = [u32; 32];

/// Where fences release to, after the 16 barriers.
const FENCES: usize = 16;

struct Entry {
    span: Span,
    /// Which of the span's accesses may leave other values than they found, from bit 0 up.
    changes: u32,
    /// The index of its warp's clock.
    clock: u32,
}

impl Entry {
    fn warp(&self) -> usize {
        usize::from(self.span.thread / 32)
    }

    fn changes(&self, address: u64) -> bool {
        let index = (address - self.span.start).checked_div(self.span.stride.into());
        self.changes >> index.unwrap_or(0) & 1 != 0
    }
}

#[derive(Default)]
pub struct BlockLog {
    entries: Vec<Entry>,
    /// Every clock that a warp has had, but for the first, which is all zeros.
    clocks: Vec<Clock>,
    /// For each warp, its index among them plus one.
    current: [u32; 32],
    /// What has been released to each barrier, and to fences.
    released: FxHashMap<usize, Clock>,
}

impl BlockLog {
    /// Tells whether it is time for a check.
    #[inline]
    pub fn add(&mut self, span: Span, changes: u32) -> bool {
        let warp = usize::from(span.thread / 32);
        if span.usage.is_strong() {
            self.acquire(warp, FENCES);
        }
        let clock = self.current[warp];
        self.entries.push(Entry {
            span,
            changes,
            clock,
        });
        self.is_full()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() + 4 * self.clocks.len() > MAX_ENTRIES
    }

    fn clock(&self, index: u32) -> Clock {
        index
            .checked_sub(1)
            .map_or([0; 32], |it| self.clocks[it as usize])
    }

    fn set_clock(&mut self, warp: usize, clock: Clock) {
        self.clocks.push(clock);
        self.current[warp] = self.clocks.len() as u32;
    }

    /// Puts what a warp has done before all that follows the barrier.
    pub fn arrive(&mut self, warp: usize, barrier: usize) {
        let mut own = self.clock(self.current[warp]);
        own[warp] += 1;
        let released = self.released.entry(barrier).or_default();
        *released = later(*released, own);
        self.set_clock(warp, own);
    }

    fn acquire(&mut self, warp: usize, barrier: usize) {
        if let Some(&released) = self.released.get(&barrier) {
            let own = self.clock(self.current[warp]);
            if later(own, released) != own {
                self.set_clock(warp, later(own, released));
            }
        }
    }

    /// Ends a barrier for which `warps` have waited.
    pub fn release(&mut self, barrier: usize, warps: u32) {
        for warp in (0..32).filter(|warp| warps >> warp & 1 != 0) {
            self.acquire(warp, barrier);
        }
        self.released.remove(&barrier);
    }

    pub fn fence(&mut self, warp: usize) {
        self.acquire(warp, FENCES);
        self.arrive(warp, FENCES);
    }

    /// Two accesses that race, if any do. Later ones count as coming after all of these.
    pub fn check(&mut self) -> Option<[Span; 2]> {
        let contested = Bytes::from_iter(
            self.contested(false)
                .into_iter()
                .chain(self.contested(true)),
        );
        let race = (!contested.0.is_empty()).then(|| self.replay(&contested));
        self.entries.clear();
        self.clocks.clear();
        self.released.clear();
        self.current = [0; 32];
        race?
    }

    /// At least the bytes that one warp writes, strongly or not, and another may race with.
    fn contested(&self, strong: bool) -> Vec<Range<u64>> {
        const SEVERAL: usize = usize::MAX;
        let is_chosen = |it: &&Entry| it.span.usage.writes && it.span.usage.is_strong() == strong;
        let writes = self.entries.iter().filter(is_chosen);
        let mut written =
            Vec::from_iter(writes.flat_map(|it| it.span.ranges().map(|range| (range, it.warp()))));
        if written.is_empty() {
            return Vec::new();
        }
        written.sort_unstable_by_key(|(range, _)| range.start);
        written.dedup_by(|(next, next_warp), (kept, warp)| {
            let overlaps = next.start < kept.end;
            if overlaps {
                kept.end = kept.end.max(next.end);
                *warp = if warp == next_warp { *warp } else { SEVERAL };
            }
            overlaps
        });

        let mut is_contested = Vec::from_iter(written.iter().map(|it| !strong && it.1 == SEVERAL));
        let under = |range: Range<u64>| {
            let first = written.partition_point(|it| it.0.end <= range.start);
            (first..written.len()).take_while({
                let written = &written;
                move |&index| written[index].0.start < range.end
            })
        };
        for other in self.entries.iter().filter(|it| !is_chosen(it)) {
            if !(strong && other.span.usage.is_strong())
                && under(other.span.bounds()).next().is_some()
            {
                for index in other.span.ranges().flat_map(under) {
                    is_contested[index] |= written[index].1 != other.warp();
                }
            }
        }
        let chosen = written.into_iter().zip(is_contested).filter(|it| it.1);
        chosen.map(|((range, _), _)| range).collect()
    }

    /// Goes through the accesses to `contested` in order, keeping the last of each warp and usage.
    fn replay(&self, contested: &Bytes) -> Option<[Span; 2]> {
        let entries = self.entries.iter();
        let entries = Vec::from_iter(entries.filter(|it| contested.touched_by(&it.span).is_some()));
        // Every access is aligned to its size.
        let unit = entries.iter().map(|it| it.span.bytes).min()?;
        // With each, whether the bytes are still as it left them.
        let mut history: FxHashMap<u64, Vec<(&Entry, bool)>> = FxHashMap::default();
        for entry in entries {
            let (usage, known) = (entry.span.usage, self.clock(entry.clock));
            for address in entry
                .span
                .ranges()
                .flat_map(|range| range.step_by(unit.into()))
            {
                let earlier = history.entry(address).or_default();
                if entry.changes(address) {
                    earlier.iter_mut().for_each(|it| it.1 = false);
                }
                let races = |&&(old, is_intact): &&(&Entry, bool)| {
                    let (warp, old_usage) = (old.warp(), old.span.usage);
                    // Warps that all store the same value leave it there in any order.
                    let agree = is_intact && old_usage == usage;
                    warp != entry.warp()
                        && (usage.writes || old_usage.writes)
                        && !(usage.is_strong() && old_usage.is_strong())
                        && !agree
                        && known[warp] <= self.clock(old.clock)[warp]
                };
                if let Some((old, _)) = earlier.iter().find(races) {
                    let byte = address..address + 1;
                    return Some([old.span.within(&byte)?, entry.span.within(&byte)?]);
                }
                earlier.retain(|(old, _)| (old.warp(), old.span.usage) != (entry.warp(), usage));
                earlier.push((entry, true));
            }
        }
        None
    }
}

fn later(a: Clock, b: Clock) -> Clock {
    std::array::from_fn(|warp| a[warp].max(b[warp]))
}
