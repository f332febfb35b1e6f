//! Choosing a lane for each op.
//!
//! The ops of a lane are ordered one after another, which is what caps concurrency. The choice
//! only affects speed: any choice gives a correct schedule.

use std::cmp::Reverse;

use super::dag::narrow;
use super::footprints::{Footprints, Touch};
use super::hazards::Hazards;

/// Costs count the time that moving this many bytes takes.
const BYTES_PER_COST: u64 = 1024;
/// A launch takes about a microsecond, in which a large GPU moves a couple of megabytes.
const LAUNCH_COST: u64 = 2048;
/// What a strand must gain to leave its lane, since edges between lanes are slower than those
/// along one.
const MOVE_COST: u64 = 8 * LAUNCH_COST;

#[derive(Clone, Copy, Default)]
struct Lane {
    tail: Option<u32>,
    /// The cost of the rest of the strands that are on this lane now.
    promised: u64,
}

/// Deals ops onto lanes in recorded order, by estimated finishing times.
///
/// It looks ahead along *strands*: paths on which each op is the heaviest of those that wait for
/// the one before it last. A strand keeps to one lane, and other work avoids that lane.
pub(super) struct Dealer<'a> {
    ops: &'a Footprints,
    lanes: Vec<Lane>,
    lane_of: Vec<u8>,
    /// For an op not yet dealt, the cost of its strand from it on. Afterwards, when it finishes.
    times: Vec<u64>,
    /// The next op of each op's strand. Zero, which follows nothing, means none.
    heirs: Vec<u32>,
}

impl<'a> Dealer<'a> {
    pub(super) fn new(ops: &'a Footprints, hazards: &Hazards, lanes: usize) -> Self {
        let count = ops.len();
        let latest = hazards.fold((0..narrow(count)).collect(), u32::max);
        let mut times = vec![0; count];
        let mut heirs = vec![0; count];
        let mut barriers = (0..count).rev().filter(|&op| ops.is_barrier(op)).peekable();
        for op in (0..count).rev() {
            times[op] += cost(ops, op);
            if barriers.next_if_eq(&op).is_some() {
                continue;
            }
            let needed = hazards.needs(op).iter();
            let parent = needed
                .map(|&(group, _)| latest[group as usize] as usize)
                .max();
            if let Some(parent) = parent.max(barriers.peek().copied())
                && times[op] >= times[parent]
            {
                times[parent] = times[op];
                heirs[parent] = op as u32;
            }
        }
        Self {
            ops,
            lanes: vec![Lane::default(); lanes],
            lane_of: vec![NO_LANE; count],
            times,
            heirs,
        }
    }

    /// The lane of an op that has been dealt.
    pub(super) fn lane_of(&self, op: u32) -> usize {
        self.lane_of[op as usize].into()
    }

    /// The last op of each lane that has any.
    pub(super) fn tails(&self) -> impl Iterator<Item = u32> {
        self.lanes.iter().filter_map(|lane| lane.tail)
    }

    /// Puts the next op on a lane, and returns the op that was last there.
    ///
    /// `preds` is what it must follow. `clock` holds, for each lane, one more than the latest op
    /// that it follows through them.
    pub(super) fn deal(
        &mut self,
        op: usize,
        preds: impl Iterator<Item = u32>,
        clock: &[u32],
    ) -> Option<u32> {
        let ready = preds.map(|pred| self.times[pred as usize]).max();
        let ready = ready.unwrap_or(0);
        let home = Some(self.lane_of[op]).filter(|&lane| lane != NO_LANE);
        let home = home.map(usize::from);
        if let Some(home) = home {
            self.lanes[home].promised -= self.times[op];
        }

        let chosen = self
            .free_lane(home, clock)
            .unwrap_or_else(|| self.soonest_lane(home, ready));
        self.times[op] = self.start(chosen, ready) + cost(self.ops, op);
        self.lane_of[op] = chosen as u8;
        let heir = self.heirs[op] as usize;
        if heir != 0 {
            self.lane_of[heir] = chosen as u8;
            self.lanes[chosen].promised += self.times[heir];
        }
        self.lanes[chosen].tail.replace(op as u32)
    }

    /// A lane that takes no extra edge: an empty one, or one whose tail the op follows anyway.
    fn free_lane(&self, home: Option<usize>, clock: &[u32]) -> Option<usize> {
        let lanes = self.lanes.iter().enumerate();
        let free = lanes.filter(|(index, lane)| lane.tail.is_none_or(|tail| tail < clock[*index]));
        // An older tail is free for more of the ops to come, so take the newest.
        free.min_by_key(|(index, lane)| (Some(*index) != home, lane.promised, Reverse(lane.tail)))
            .map(|(index, _)| index)
    }

    fn soonest_lane(&self, home: Option<usize>, ready: u64) -> usize {
        let busy_until = |&lane: &usize| {
            let moving = if Some(lane) == home { 0 } else { MOVE_COST };
            self.start(lane, ready) + self.lanes[lane].promised + moving
        };
        (0..self.lanes.len()).min_by_key(busy_until).unwrap_or(0)
    }

    fn start(&self, lane: usize, ready: u64) -> u64 {
        let tail = self.lanes[lane].tail;
        tail.map_or(ready, |tail| ready.max(self.times[tail as usize]))
    }
}

const NO_LANE: u8 = u8::MAX;

/// A rough running time, capped so that no sum of them overflows.
fn cost(ops: &Footprints, op: usize) -> u64 {
    let sizes = ops.touches(op).iter().map(Touch::bytes);
    LAUNCH_COST + (sizes.fold(0, u64::saturating_add) / BYTES_PER_COST).min(1 << 30)
}
