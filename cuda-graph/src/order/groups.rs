//! Which ops of a stretch run together as one launch.
//!
//! Small ops that need no further large one become *runs*: each is one block, with a barrier between
//! its *stages*, and runs that do not need each other are the blocks of one launch. Then ops that are
//! still alone, and equally far from the start, go side by side.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::dag::{Dag, narrow};
use super::footprints::Footprints;
use super::hazards::{Cause, Hazards};

/// A launch's arguments are sent whole at each update.
const MAX_BYTES: u32 = 8 << 10;
/// Instructions in one launch. This many take the assembler about half a second.
const MAX_CODE: u32 = 6000;
/// A stage with more threads than this, or than one op, is quicker spread over blocks.
const MAX_STAGE_THREADS: u32 = 4096;
/// An op that directly follows more ops than this is taken to follow all before it.
const MAX_FAN_IN: usize = 256;

/// What is known of an op that can be merged.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    /// Its threads, if it may run in one block.
    pub(crate) small: Option<u32>,
    /// It may go side by side with ops that have the same number here.
    pub(crate) family: Option<u64>,
    /// Equal for ops that can share their code.
    pub(crate) shape: u32,
    pub(crate) code: u32,
    pub(crate) bytes: u32,
}

/// Where an op runs. Ops side by side are each a run of one stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) launch: u32,
    pub(crate) run: u32,
    pub(crate) stage: u32,
}

/// The earlier op, the later one, and why it follows.
pub(crate) type Need = (u32, u32, Cause);

#[derive(Default)]
pub(crate) struct Groups {
    /// For each op. Launches are numbered in an order in which they can run, close to the recorded
    /// one. A run is named after one of its ops.
    pub(crate) places: Vec<Place>,
    /// The needs between ops of one launch.
    pub(crate) inner: Vec<Need>,

    pub(crate) launches: u32,
}

pub(crate) fn group(ops: &Footprints, requested: &Dag, candidates: &[Option<Candidate>]) -> Groups {
    let hazards = Hazards::find(&ops.flat(), requested, 0..ops.len());
    let latest = hazards.fold((0..narrow(ops.len())).collect(), u32::max);
    let (mut groups, mut segment, mut start) = (Groups::default(), Segment::default(), 0);
    for op in 0..ops.len() {
        let needs = direct_needs(&hazards, &latest, op, narrow(start));
        if needs.is_none() || ops.is_barrier(op) || (op > 0 && ops.is_barrier(op - 1)) {
            std::mem::take(&mut segment).finish(&candidates[start..op], &mut groups);
            start = op;
        }
        segment.push(needs.filter(|_| start < op).unwrap_or_default());
    }
    drop((hazards, latest));
    segment.finish(&candidates[start..], &mut groups);
    groups
}

/// The ops from `start` on that `op` conflicts with, counted from there, unless they are many.
fn direct_needs(
    hazards: &Hazards,
    latest: &[u32],
    op: usize,
    start: u32,
) -> Option<Vec<(u32, Cause)>> {
    let (mut pending, mut found, mut steps) = (hazards.needs(op).to_vec(), Vec::new(), 0);
    while let Some((group, cause)) = pending.pop() {
        steps += 1;
        match hazards.as_union(group) {
            _ if steps > 2 * MAX_FAN_IN => return None,
            _ if latest[group as usize] < start => {}
            Some(union) => pending.extend(hazards.unions()[union].map(|part| (part, cause))),
            None => found.push((group - start, cause)),
        }
    }
    Some(found)
}

/// Ops that all follow those before them and precede those after, counted from the first.
#[derive(Default)]
struct Segment {
    needs: Vec<(u32, Cause)>,
    /// Where each op's needs end.
    ends: Vec<u32>,
    /// Until the end, `launch` names one of the launch's ops.
    places: Vec<Place>,
}

/// What one launch has been given so far.
#[derive(Default)]
struct Load {
    bytes: u32,
    code: u32,
    /// The stage and the shape of each body that has been pasted.
    bodies: HashSet<(u32, u32)>,
}

impl Load {
    /// Adds an op, if there is room. One that `repeats` the stage before it becomes a turn of a loop.
    fn add(&mut self, op: Candidate, stage: u32, repeats: bool) -> bool {
        let is_new = !repeats && self.bodies.insert((stage, op.shape));
        self.code += if is_new { op.code } else { 0 };
        self.bytes += op.bytes;
        self.bytes <= MAX_BYTES && self.code <= MAX_CODE
    }
}

impl Segment {
    fn push(&mut self, needs: Vec<(u32, Cause)>) {
        let op = narrow(self.ends.len());
        self.needs.extend(needs);
        self.ends.push(narrow(self.needs.len()));
        self.places.push(Place {
            launch: op,
            run: op,
            stage: 0,
        });
    }

    fn needs(&self, op: usize) -> &[(u32, Cause)] {
        let start = op.checked_sub(1).map_or(0, |last| self.ends[last]);
        &self.needs[start as usize..self.ends[op] as usize]
    }

    fn preds(&self, op: usize) -> impl Iterator<Item = usize> + Clone {
        self.needs(op).iter().map(|it| it.0 as usize)
    }

    fn finish(mut self, candidates: &[Option<Candidate>], groups: &mut Groups) {
        self.form_runs(candidates);
        self.put_side_by_side(candidates);
        let (base, mut numbers) = (narrow(groups.places.len()), vec![0; self.places.len()]);

        for (number, (launch, _)) in (groups.launches..).zip(self.launches()) {
            numbers[launch] = number;
            groups.launches = number + 1;
        }
        for (op, place) in self.places.iter().enumerate() {
            groups.places.push(Place {
                launch: numbers[place.launch as usize],
                run: base + place.run,
                stage: place.stage,
            });
            let needs = self.needs(op).iter();
            let inner = needs.filter(|it| self.places[it.0 as usize].launch == place.launch);
            groups
                .inner
                .extend(inner.map(|&(from, cause)| (base + from, base + narrow(op), cause)));
        }
    }

    fn form_runs(&mut self, candidates: &[Option<Candidate>]) {
        let small = |op: usize| candidates[op].and_then(|it| Some((it, it.small?)));
        // Large ops have even phases and small ones odd, each as early as its needs allow.
        let mut keys: Vec<(u32, u32, u32)> = Vec::with_capacity(self.places.len());
        for op in 0..self.places.len() {
            let (phase, level, _) = self
                .preds(op)
                .map(|pred| keys[pred])
                .max()
                .unwrap_or_default();
            keys.push(match (phase % 2 == 1) == small(op).is_some() {
                true => (phase, level + 1, narrow(op)),
                false => (phase + 1, 0, narrow(op)),
            });
        }
        keys.retain(|&(phase, ..)| phase % 2 == 1);
        keys.sort_unstable();

        let mut rest = &keys[..];
        while let Some(&(phase, _, first)) = rest.first() {
            let (mut load, mut threads, mut count) = (Load::default(), HashMap::new(), 0);
            for &(_, _, op) in rest.iter().take_while(|it| it.0 == phase) {
                let Some((candidate, own)) = small(op as usize) else {
                    break;
                };
                let inside = self
                    .preds(op as usize)
                    .filter(|&it| self.places[it].launch == first);
                let inside = Vec::from_iter(inside);
                let stage = inside
                    .iter()
                    .map(|&it| self.places[it].stage + 1)
                    .max()
                    .unwrap_or(0);
                let repeats = matches!(inside[..], [one, ..] if inside.iter().all(|&it| it == one)
                    && candidates[one].is_some_and(|it| it.shape == candidate.shape));
                let run = inside.first().map_or(op, |&it| self.run_of(narrow(it)));
                let width: &mut u32 = threads.entry((run, stage)).or_default();
                let is_crowded = *width > 0 && *width + own > MAX_STAGE_THREADS;
                *width += own;
                if (!load.add(candidate, stage, repeats) || is_crowded) && count > 0 {
                    break;
                }
                for pred in inside {
                    let other = self.run_of(narrow(pred));
                    self.places[other as usize].run = run;
                }
                self.places[op as usize] = Place {
                    launch: first,
                    run,
                    stage,
                };
                count += 1;
            }
            let members;
            (members, rest) = rest.split_at(count);
            for &(_, _, op) in members {
                self.places[op as usize].run = self.run_of(op);
            }
            // With no second stage, they are better off with blocks of their own.
            let place = |&(_, _, op): &(u32, u32, u32)| op as usize;
            let has_stages = members.iter().any(|it| self.places[place(it)].stage > 0);
            for op in members.iter().map(place).filter(|_| !has_stages) {
                self.places[op].launch = narrow(op);
            }
        }
    }

    /// The op that the run of `op` is named after, while runs are being joined.
    fn run_of(&mut self, mut op: u32) -> u32 {
        while self.places[op as usize].run != op {
            let next = self.places[op as usize].run;
            self.places[op as usize].run = self.places[next as usize].run;
            op = next;
        }
        op
    }

    fn put_side_by_side(&mut self, candidates: &[Option<Candidate>]) {
        let mut sizes = vec![0u32; self.places.len()];
        self.places
            .iter()
            .for_each(|it| sizes[it.launch as usize] += 1);
        let mut open: HashMap<(u32, u64), (u32, Load)> = HashMap::new();
        for (op, level) in self.launches() {
            let Some((candidate, family)) = candidates[op].and_then(|it| Some((it, it.family?)))
            else {
                continue;
            };
            if sizes[op] == 1 {
                let (launch, load) = open
                    .entry((level, family))
                    .or_insert((narrow(op), Load::default()));
                if !load.add(candidate, 0, false) {
                    (*launch, *load) = (narrow(op), Load::default());
                    load.add(candidate, 0, false);
                }
                self.places[op].launch = *launch;
            }
        }
    }

    /// The launches in an order in which they can run, each with the longest path to it.
    fn launches(&self) -> Vec<(usize, u32)> {
        let (count, launch) = (self.places.len(), |op: usize| {
            self.places[op].launch as usize
        });
        // Each launch's followers are a list through `links`, in which 0 is the end.
        let (mut heads, mut unmet) = (vec![0u32; count], vec![0u32; count]);
        let mut links = Vec::with_capacity(self.needs.len() + 1);
        links.push((0, 0));
        for op in 0..count {
            for pred in self.preds(op).filter(|&pred| launch(pred) != launch(op)) {
                links.push((narrow(launch(op)), heads[launch(pred)]));
                heads[launch(pred)] = narrow(links.len() - 1);
                unmet[launch(op)] += 1;
            }
        }
        let ready = (0..count).filter(|&op| launch(op) == op && unmet[op] == 0);
        let (mut ready, mut levels) = (BinaryHeap::from_iter(ready.map(Reverse)), vec![0; count]);
        let mut order = Vec::new();
        while let Some(Reverse(next)) = ready.pop() {
            order.push((next, levels[next]));
            while heads[next] != 0 {
                let (follower, rest) = links[heads[next] as usize];
                let follower = follower as usize;
                heads[next] = rest;
                levels[follower] = levels[follower].max(levels[next] + 1);
                unmet[follower] -= 1;
                if unmet[follower] == 0 {
                    ready.push(Reverse(follower));
                }
            }
        }
        order
    }
}

/// Whether each op comes after all that it needs: in a later launch, or a later stage of its run.
pub(crate) fn respects(ops: &Footprints, requested: &Dag, places: &[Place]) -> bool {
    const SEVERAL: u32 = u32::MAX;
    let last = |a: Place, b: Place| match a.launch.cmp(&b.launch) {
        std::cmp::Ordering::Less => b,
        std::cmp::Ordering::Greater => a,
        std::cmp::Ordering::Equal => Place {
            launch: a.launch,
            run: if a.run == b.run { a.run } else { SEVERAL },
            stage: a.stage.max(b.stage),
        },
    };
    let hazards = Hazards::find(&ops.flat(), requested, 0..ops.len());
    let groups = hazards.fold(places.to_vec(), last);
    // One more than the last launch so far, and than that of the last barrier.
    let (mut next, mut floor) = (0, 0);
    places.iter().enumerate().all(|(op, own)| {
        let is_in_place = own.launch >= if ops.is_barrier(op) { next } else { floor };
        next = next.max(own.launch + 1);
        floor = if ops.is_barrier(op) { next } else { floor };
        is_in_place
            && hazards.needs(op).iter().all(|&(group, _)| {
                let earlier = groups[group as usize];
                let is_same_run = (earlier.launch, earlier.run) == (own.launch, own.run);
                earlier.launch < own.launch || (is_same_run && earlier.stage < own.stage)
            })
    })
}
