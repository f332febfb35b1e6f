//! The pass that replaces the recorded order by the edges that the ops need.

use super::Input;
use super::cost::{Estimate, lanes_pay};
use super::plan::Tasks;
use crate::order::{self, Cause, Dag, Footprints, MAX_LANES, Schedule, Stretch};

/// More can lose outside a frame, and whether there will be one is not known yet.
pub(super) const DEFAULT_LANES: usize = 8;
/// More than this many conflicts in one level tell nothing new.
const MAX_CONFLICTS: usize = 100;

/// The task that it leads to, the one that it comes from, and why.
type Edge = (u32, u32, Cause);

pub(super) fn run(input: &Input<'_>, tasks: &mut Tasks) {
    let outline = &input.needs.outline;
    let mut edges = Vec::with_capacity(outline.ops.len());
    for stretch in &outline.stretches {
        edges.extend(entries(input, stretch.tasks[0]));
        tasks.spared_lanes |= loosen(input, tasks, stretch, &mut edges);
    }
    let mut schedule = collect(edges, outline.work);
    if input.needs.has_forks() {
        schedule = restrain(input, schedule, &mut tasks.conflicts);
    }
    for leaf in outline.work..outline.ops.len() {
        let preds = outline.entries(leaf);
        schedule.dag.push(preds.iter().copied());
        schedule.causes.extend(preds.iter().map(|_| Cause::Barrier));
    }
    (tasks.dag, tasks.causes) = (schedule.dag, schedule.causes);
}

fn collect(mut edges: Vec<Edge>, count: usize) -> Schedule {
    edges.sort_unstable();
    let (mut dag, mut rest) = (Dag::default(), edges.as_slice());
    for task in 0..count as u32 {
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|edge| edge.0 == task));
        dag.push(own.iter().map(|edge| edge.1));
    }
    let causes = edges.iter().map(|edge| edge.2).collect();
    Schedule { dag, causes }
}

/// The edges from other stretches, which all stay.
fn entries(input: &Input<'_>, to: u32) -> impl Iterator<Item = Edge> {
    let preds = input.needs.outline.entries(to as usize).iter();
    preds.map(move |&from| (to, from, cause(input, from, to, Cause::Recorded)))
}

/// The best reason for an edge that the scheduler was not asked to explain.
fn cause(input: &Input<'_>, from: u32, to: u32, otherwise: Cause) -> Cause {
    let (ops, [first, second]) = (&input.needs.footprints, [from as usize, to as usize]);
    match ops.conflict(first, second) {
        Some((early, late)) if early.writes && late.writes => Cause::WriteWrite,
        Some((early, _)) if early.writes => Cause::WriteRead,
        Some(_) => Cause::ReadWrite,
        None if input.needs.requested.preds(second).contains(&from) => Cause::Requested,
        None if ops.is_barrier(first) || ops.is_barrier(second) => Cause::Barrier,
        None => otherwise,
    }
}

/// Deals a stretch onto lanes. Tells whether some that it could have used might have lost.
fn loosen(input: &Input<'_>, tasks: &Tasks, stretch: &Stretch, edges: &mut Vec<Edge>) -> bool {
    if stretch.tasks.len() == 1 {
        return false;
    }
    let (needs, device) = (&input.needs, input.facts.device);
    let (mut ops, mut estimates) = (
        Footprints::default(),
        Vec::with_capacity(stretch.tasks.len()),
    );
    let mut cached = [].as_slice();
    for task in stretch.tasks.iter().map(|&task| task as usize) {
        let touches = needs.footprints.touches(task);
        let estimate = Estimate::of(
            needs.op(input.program, task),
            tasks.merge(tasks.all[task]),
            touches,
            device,
        );
        let mut is_fixed = needs.is_fixed(task);
        if input.options.lanes.is_none() && estimate.needs_the_cache(device) {
            // Beside other work, it would find what it reuses evicted.
            is_fixed |= estimate.reuses(touches, cached);
            cached = touches;
        }
        ops.push(touches.iter().copied(), is_fixed);
        estimates.push(estimate);
    }
    ops.shrink();

    // Branches share the lanes.
    let mut lanes = (input.options.lanes.unwrap_or(DEFAULT_LANES) / stretch.crowd).max(1);
    let (requested, mut spared) = (needs.requested_in(stretch), false);
    let Schedule { dag, causes } = loop {
        let schedule = order::schedule(&ops, &requested, lanes);
        let width = schedule.dag.width();
        if input.options.lanes.is_some() || width == 1 || lanes_pay(&estimates, &schedule.dag) {
            break schedule;
        }
        (lanes, spared) = (width / 2, true);
    };
    edges.extend(dag.edges().zip(causes).map(|((from, to), why)| {
        let (from, to) = (stretch.tasks[from], stretch.tasks[to]);
        match why {
            Cause::Barrier => (to, from, cause(input, from, to, Cause::Recorded)),
            why => (to, from, why),
        }
    }));
    spared
}

/// Adds order between branches: where their ops conflict, and where there are too few lanes.
fn restrain(input: &Input<'_>, loose: Schedule, conflicts: &mut Vec<[u32; 2]>) -> Schedule {
    let (outline, lanes) = (&input.needs.outline, input.options.lanes);
    let ops = match input.options.trust_forks {
        true => Footprints::empty(outline.work),
        false => input.needs.across_branches(input.program),
    };
    let races = order::races(&ops, &loose.dag, MAX_CONFLICTS);
    let pairs = races.iter().map(|race| [race.first, race.second]);
    conflicts.extend(pairs.map(|pair| pair.map(|task| outline.ops[task as usize])));
    if races.is_empty() && lanes.is_none() {
        return loose;
    }

    let known = Vec::from_iter(loose.dag.edges().map(|(from, to)| (to, from)));
    let dag = order::schedule(&ops, &loose.dag, lanes.unwrap_or(MAX_LANES)).dag;
    let causes = dag
        .edges()
        .map(|(from, to)| match known.binary_search(&(to, from)) {
            Ok(edge) => loose.causes[edge],
            Err(_) => cause(input, from as u32, to as u32, Cause::Lane),
        });
    Schedule {
        causes: causes.collect(),
        dag,
    }
}
