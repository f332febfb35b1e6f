//! From ops in recorded order to the few edges that keep their meaning.

use std::cmp::Reverse;

use super::dag::{Dag, narrow};
use super::footprints::Footprints;
use super::hazards::{Cause, Group, Hazards};
use super::lanes::Dealer;

/// The most lanes that a schedule uses. Each costs four bytes an op while planning.
pub(crate) const MAX_LANES: usize = 64;

/// Edges, and the reason for each.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    pub(crate) dag: Dag,
    /// One for each edge, in the order of `dag.preds(0)`, `dag.preds(1)` and so on.
    pub(crate) causes: Vec<Cause>,
}

/// Orders every conflict as recorded, every requested edge, and every barrier against everything,
/// such that at most `lanes` ops can run at once. No edge of the result is implied by the others.
///
/// `lanes` is brought into `1..=64`.
pub(crate) fn schedule(ops: &Footprints, requested: &Dag, lanes: usize) -> Schedule {
    let lanes = lanes.clamp(1, MAX_LANES);
    let hazards = Hazards::find(&ops.flat(), requested, 0..ops.len());
    let mut order = Order {
        dealer: Dealer::new(ops, &hazards, lanes),
        clocks: Vec::with_capacity(ops.len() * lanes),
        clock: vec![0; lanes],
    };
    let mut frontiers = Frontiers {
        hazards: &hazards,
        members: Vec::new(),
        bounds: vec![0],
    };
    let mut result = Schedule::default();
    let mut preds = Vec::new();
    let mut last_barrier = None;

    for op in 0..ops.len() {
        for &parts in &hazards.unions()[hazards.unions_before(op)] {
            preds.clear();
            for part in parts {
                frontiers.expand(part, Cause::Lane, &mut preds);
            }
            order.reduce(&mut preds);
            frontiers.push(preds.iter().map(|&(member, _)| member));
        }

        preds.clear();
        for &(group, cause) in hazards.needs(op) {
            frontiers.expand(group, cause, &mut preds);
        }
        preds.extend(last_barrier.map(|barrier| (barrier, Cause::Barrier)));
        if ops.is_barrier(op) {
            preds.extend(order.dealer.tails().map(|tail| (tail, Cause::Barrier)));
            last_barrier = Some(op as u32);
        }
        order.place(op, &mut preds);

        result.dag.push(preds.iter().rev().map(|&(pred, _)| pred));
        let causes = preds.iter().rev().map(|&(_, cause)| cause);
        result.causes.extend(causes);
    }
    result
}

/// The order among the ops placed so far, as vector clocks.
struct Order<'a> {
    dealer: Dealer<'a>,
    /// For each op and lane, one more than the latest op of that lane that is it or precedes it.
    clocks: Vec<u32>,
    /// The joint clock of the ops last reduced.
    clock: Vec<u32>,
}

impl Order<'_> {
    /// Drops each op that precedes another of `ops`, and leaves the rest in descending order.
    fn reduce(&mut self, ops: &mut Vec<(u32, Cause)>) {
        ops.sort_unstable_by_key(|&(op, cause)| (Reverse(op), cause));
        self.clock.fill(0);
        let lanes = self.clock.len();
        ops.retain(|&(op, _)| {
            let implied = op < self.clock[self.dealer.lane_of(op)];
            if !implied {
                let theirs = &self.clocks[op as usize * lanes..][..lanes];
                for (ours, &theirs) in self.clock.iter_mut().zip(theirs) {
                    *ours = theirs.max(*ours);
                }
            }
            !implied
        });
    }

    /// Gives the next op a lane, and turns what it must follow into its edges.
    fn place(&mut self, op: usize, preds: &mut Vec<(u32, Cause)>) {
        self.reduce(preds);
        let needed = preds.iter().map(|&(pred, _)| pred);
        let tail = self.dealer.deal(op, needed, &self.clock);
        let lane = self.dealer.lane_of(op as u32);
        if let Some(tail) = tail.filter(|&tail| tail >= self.clock[lane]) {
            preds.push((tail, Cause::Lane));
            self.reduce(preds);
        }
        self.clock[lane] = narrow(op + 1);
        self.clocks.extend_from_slice(&self.clock);
    }
}

/// For each union, the members that precede no other member: at most one for each lane.
struct Frontiers<'a> {
    hazards: &'a Hazards,
    members: Vec<u32>,
    bounds: Vec<u32>,
}

impl Frontiers<'_> {
    fn push(&mut self, members: impl Iterator<Item = u32>) {
        self.members.extend(members);
        self.bounds.push(narrow(self.members.len()));
    }

    fn expand(&self, group: Group, cause: Cause, into: &mut Vec<(u32, Cause)>) {
        let members = match self.hazards.as_union(group) {
            Some(at) => &self.members[self.bounds[at] as usize..self.bounds[at + 1] as usize],
            None => std::slice::from_ref(&group),
        };
        into.extend(members.iter().map(|&member| (member, cause)));
    }
}
