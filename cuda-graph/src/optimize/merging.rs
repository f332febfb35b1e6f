//! The pass that chooses which ops share a launch. It merges only within a stretch, so it adds no
//! order between a user's branches.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use cuda_graph_ptx::rewrite::merge::{self, Cost, Form as Way};

use super::level::Level;
use super::{Facts, UnmergedReason, links};
use crate::op::{Form, Op};
use crate::order::{self, Candidate, Need, Place, Touch};
use crate::resource::{MergedKernel, Part};

/// Each kind of merged kernel is compiled, so a plan has at most this many.
const MAX_KINDS: usize = 64;
/// The table of a launch side by side counts blocks in 32 bits.
const MAX_BLOCKS: u64 = 1 << 20;

/// Ops that run as one launch.
pub(crate) struct Merge {
    /// By run, and then by stage.
    pub(crate) members: Vec<Member>,
    /// The needs among them, by the indices of their ops.
    pub(crate) inner: Vec<Need>,
    pub(super) blocks: u64,
    pub(super) threads: u64,
    pub(super) stages: u32,
    /// Set by the compile step.
    pub(crate) kernel: Option<Arc<MergedKernel>>,
}

pub(crate) struct Member {
    pub(crate) op: u32,
    pub(super) run: u32,
    pub(super) stage: u32,
    pub(super) part: Arc<Part>,
    /// Whether it suits its place only while its buffers do not overlap.
    needs_distinct: bool,
}

impl Member {
    pub(crate) fn parameter_sizes(&self) -> &[usize] {
        &self.part.function.entry.raw.params
    }

    /// Whether `op` has the kernel and the launch that this place was made for.
    pub(super) fn fits(&self, facts: &Facts<'_>, op: &Op) -> bool {
        self.misfit(facts, op).is_none()
    }

    /// What keeps `op` from this place, as the end of a sentence about it.
    pub(super) fn misfit(&self, facts: &Facts<'_>, op: &Op) -> Option<&'static str> {
        let work = facts.as_call(op);
        let Some(call) = work.kernel() else {
            return Some("is now of a kind that cannot be");
        };
        let (was, now) = (&self.part, Part::new(&call.function, &call.launch.geometry));
        Some(if !Arc::ptr_eq(&was.function, &now.function) {
            "has another kernel now"
        } else if was.launch() != now.launch() && op.kernel().is_none() {
            "has a new length, which needs other threads"
        } else if was.launch() != now.launch() {
            "has another grid, block or size of shared memory now"
        } else if op.writes_constant() {
            "now writes a `__constant__` variable"
        } else if links::bar(&work).is_some() || call.waits || op.has_condition() {
            "is now opaque, or has a launch attribute, a wait or a condition"
        } else if self.needs_distinct && may_alias(facts, op) {
            "its buffers may now overlap, so its threads could wait for each other in vain"
        } else {
            return None;
        })
    }
}

/// Whether a kernel may reach bytes that it writes in two ways.
fn may_alias(facts: &Facts<'_>, op: &Op) -> bool {
    let mut all = Vec::new();
    facts.touches(op, &mut all);
    let meets = |(at, a): (usize, &Touch)| {
        let mut earlier = all[..at].iter();
        earlier.any(|b| (a.writes || b.writes) && a.start < b.end && b.start < a.end)
    };
    // Nothing tells which of its pointers lead into a range that is not an argument.
    op.declares_more()
        || op.has_tensor_map()
        || op.aliased_arguments().next().is_some()
        || !op.undeclared_buffers().is_empty()
        || all.iter().enumerate().any(meets)
}

/// What is kept from one level of a program to the next.
#[derive(Default)]
pub(super) struct Merger {
    parts: HashSet<Arc<Part>>,
    /// With a number for each.
    costs: HashMap<(Part, Way), Result<(Cost, u32), UnmergedReason>>,
    kinds: HashSet<u64>,
}

/// The outcome for one level.
#[derive(Default)]
pub(super) struct Merging {
    /// The new number of each task. It is empty if nothing was merged.
    pub(super) tasks: Vec<u32>,
    pub(super) merges: Vec<Merge>,
    /// For each op, why it is left alone. It is empty if the options merge nothing.
    pub(super) reasons: Vec<Option<UnmergedReason>>,
}

impl Merger {
    /// `apart` has the numbers of the ops that must keep a launch of their own.
    pub(super) fn run(&mut self, level: &Level<'_>, apart: [&BTreeSet<u32>; 2]) -> Merging {
        let (outline, mut merging) = (&level.needs.outline, Merging::default());
        if !level.options.merges() {
            return merging;
        }
        merging.reasons.resize(level.program.len(), None);
        let has_races = level.has_racing_branches();
        // A stretch's launches take the places of its first tasks.
        let mut slots = Vec::from_iter(0..outline.ops.len() as u32);
        for stretch in &outline.stretches {
            let ops = Vec::from_iter(stretch.tasks.iter().map(|&task| outline.ops[task as usize]));
            let candidates = Vec::from_iter(ops.iter().map(|&op| {
                let is_apart = apart
                    .iter()
                    .any(|it| it.contains(&level.program.number(op as usize)));
                let candidate = match (has_races, is_apart) {
                    (true, _) => Err(UnmergedReason::RacingBranches),
                    (_, true) => Err(UnmergedReason::Changed),
                    _ => self.candidate(level, level.program.op(op as usize)),
                };
                let reason = candidate.err().unwrap_or(UnmergedReason::Alone);
                merging.reasons[op as usize] = Some(reason);
                candidate.ok()
            }));
            let groups = order::group(
                &level.footprints(stretch),
                &level.needs.requested_in(stretch),
                &candidates,
            );
            drop(candidates);
            let mut launches = vec![(Vec::new(), Vec::new()); groups.launches as usize];
            for (index, place) in groups.places.iter().enumerate() {
                launches[place.launch as usize].0.push(index);
            }
            for (from, to, cause) in groups.inner {
                let launch = groups.places[to as usize].launch as usize;
                launches[launch]
                    .1
                    .push((ops[from as usize], ops[to as usize], cause));
            }
            let mut free = stretch.tasks.iter();
            for (indices, inner) in launches {
                let places = indices
                    .iter()
                    .map(|&index| (ops[index], groups.places[index]));
                let merge = (indices.len() > 1).then(|| self.merge(level, places.collect(), inner));
                let mut slot = None;
                for &index in &indices {
                    match merge {
                        Some(Some(_)) => merging.reasons[ops[index] as usize] = None,
                        Some(None) => {
                            merging.reasons[ops[index] as usize] =
                                Some(UnmergedReason::TooManyKinds);
                            slot = None;
                        }
                        None => {}
                    }
                    slot = slot.or_else(|| free.next());
                    slots[stretch.tasks[index] as usize] = slot.copied().unwrap_or_default();
                }
                merging.merges.extend(merge.flatten());
            }
        }
        if !merging.merges.is_empty() {
            merging.tasks = compacted(slots);
        }

        merging
    }

    fn candidate(&mut self, level: &Level<'_>, op: &Op) -> Result<Candidate, UnmergedReason> {
        let (options, work) = (level.options, level.facts.as_call(op));
        let call = work.kernel().filter(|_| work.form() == Form::Kernel);
        let call = call.ok_or(UnmergedReason::NotKernel)?;
        let geometry = &call.launch.geometry;
        if level.facts.is_barrier(op)
            || call
                .function
                .accesses()
                .is_some_and(|it| it.opaque.is_some())
        {
            return Err(UnmergedReason::Opaque);
        } else if op.writes_constant() {
            return Err(UnmergedReason::WritesConstant);
        } else if links::bar(&work).is_some()
            || call.waits
            || op.sets_priority()
            || op.has_condition()
        {
            return Err(UnmergedReason::LaunchAttribute);
        } else if op.kernel().is_none() && options.block_threads == 0 {
            return Err(UnmergedReason::TurnedOff);
        } else if !level.facts.may_merge(&call.function) {
            return Err(UnmergedReason::EditFailed);
        }
        let threads = match op.transfer_bytes() {
            Some(bytes) => bytes.div_ceil(4) as u64,
            None => geometry
                .blocks()
                .saturating_mul(geometry.threads().next_multiple_of(32)),
        };
        let mut cost = |way: Way, is_wanted: bool| {
            let mut part = Part::new(&call.function, geometry);
            if way == Way::SideBySide {
                // Its code does not depend on the grid.
                part.grid = part.grid.map(|side| side.min(2));
            }
            match is_wanted {
                true => self.cost(part, way),
                false => Err(UnmergedReason::TooLarge),
            }
        };
        let in_block = cost(Way::InOneBlock, threads <= options.block_threads.into());
        let in_block = in_block.and_then(|it| match it.0.if_aliased {
            Some(refusal) if may_alias(level.facts, op) => Err(UnmergedReason::of(refusal)),
            _ => Ok(it),
        });
        let is_sibling =
            options.side_by_side && op.kernel().is_some() && geometry.blocks() <= MAX_BLOCKS;
        let beside = cost(Way::SideBySide, is_sibling);
        let reason = if in_block == Err(UnmergedReason::TooLarge) {
            beside
        } else {
            in_block
        };
        let (cost, shape) = in_block.or(beside).or(reason)?;

        // All blocks get the registers and the shared memory of the neediest, so a large body, which
        // tends to need many, goes only with its like.
        let own = beside
            .ok()
            .filter(|it| it.0.instructions > 200 || it.0.shared_bytes > 4096);
        let mut family = DefaultHasher::new();
        let kernel = own.map(|_| (Arc::as_ptr(&call.function), geometry.shared));

        (geometry.threads(), op.stream_priority, kernel).hash(&mut family);
        Ok(Candidate {
            small: in_block.is_ok().then_some(threads as u32),
            family: beside.is_ok().then(|| family.finish()),
            shape,
            code: cost.instructions.min(1 << 20) as u32,
            bytes: (cost.parameter_bytes + 4).min(1 << 20) as u32,
        })
    }

    fn cost(&mut self, part: Part, way: Way) -> Result<(Cost, u32), UnmergedReason> {
        let number = self.costs.len() as u32;
        *self
            .costs
            .entry((part, way))
            .or_insert_with_key(|(part, _)| {
                let cost = part.member().and_then(|member| merge::check(&member, way));
                cost.map(|cost| (cost, number)).map_err(UnmergedReason::of)
            })
    }

    /// `None` if it would be a kind too many.
    fn merge(
        &mut self,
        level: &Level<'_>,
        ops: Vec<(u32, Place)>,
        mut inner: Vec<Need>,
    ) -> Option<Merge> {
        // Two ops can conflict in several ranges, and have one edge all the same.
        inner.sort_by_key(|&(from, to, _)| (to, from));
        inner.dedup_by_key(|&mut (from, to, _)| (to, from));
        let stages = 1 + ops.iter().map(|it| it.1.stage).max()?;
        let written = level.written_by(ops.iter().map(|it| it.0), stages);
        let (mut runs, mut members) = (HashMap::new(), Vec::with_capacity(ops.len()));
        let (mut blocks, mut threads) = (0, 0);
        for (op, place) in ops {
            let work = level.facts.as_call(level.program.op(op as usize));
            let part = level.part(&work, &written)?;
            let geometry = &work.kernel()?.launch.geometry;
            let own = Part::new(&part.function, geometry);
            let cost = (stages > 1).then(|| self.cost(own, Way::InOneBlock));
            let needs_distinct = matches!(cost, Some(Ok((it, _))) if it.if_aliased.is_some());
            blocks += geometry.blocks();
            threads += geometry.blocks() * geometry.threads();
            let part = self
                .parts
                .get(&part)
                .cloned()
                .unwrap_or_else(|| Arc::new(part));
            self.parts.insert(Arc::clone(&part));
            let count = runs.len() as u32;
            let run = *runs.entry(place.run).or_insert(count);
            members.push(Member {
                op,
                run,
                stage: place.stage,
                part,
                needs_distinct,
            });
        }
        members.sort_unstable_by_key(|it| (it.run, it.stage, it.op));

        let mut kind = DefaultHasher::new();
        for Member {
            run, stage, part, ..
        } in &members
        {
            match stages {
                1 => (Arc::as_ptr(&part.function), part.block).hash(&mut kind),
                _ => (run, stage, part).hash(&mut kind),
            }
        }
        if self.kinds.len() < MAX_KINDS {
            self.kinds.insert(kind.finish());
        }
        self.kinds.contains(&kind.finish()).then(|| Merge {
            members,
            inner,
            blocks: if stages > 1 {
                runs.len() as u64
            } else {
                blocks
            },
            threads,
            stages,
            kernel: None,
        })
    }
}

/// Renumbers so that no number is skipped.
fn compacted(mut slots: Vec<u32>) -> Vec<u32> {
    let (mut numbers, mut next) = (vec![0; slots.len()], 0);
    slots.iter().for_each(|&slot| numbers[slot as usize] = 1);
    for number in &mut numbers {
        (*number, next) = (next, next + *number);
    }
    slots
        .iter_mut()
        .for_each(|slot| *slot = numbers[*slot as usize]);
    slots
}
