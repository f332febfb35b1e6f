//! Makes, checks and times the plans that the search asks for, and picks the winner.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use super::TuneOptions;
use super::check::Check;
use super::state::Saved;
use super::stopwatch::{Pace, Stopwatch, median};
use crate::error::Result;
use crate::exec::GraphExec;
use crate::graph::{Graph, TriedPlan, TuneReport};
use crate::optimize::{OptimizeOptions, Plan, Planned, optimize};
use crate::stream::StreamHandle;

/// How many of the fastest plans are timed again.
const FINALISTS: usize = 3;

/// Whether the difference is beyond what a measurement can tell.
pub(super) fn is_faster(time: Duration, than: Duration) -> bool {
    time + time / 100 + Duration::from_nanos(30) < than
}

struct Trial {
    /// Kept also if it loses, so that no later function gets a handle that is in the fingerprint.
    plan: Plan,
    fingerprint: u64,
    /// `None` if it was dropped.
    pace: Option<Pace>,
    tried: TriedPlan,
}

pub(super) struct Trials<'a> {
    graph: &'a Graph,
    check: Check<'a>,
    stopwatch: Stopwatch<'a>,
    /// The first is the reference, whose results the others must give.
    all: Vec<Trial>,
    start: Instant,
    time_limit: Duration,
    longest_trial: Duration,
    ran_out_of_time: bool,
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        graph: &'a Graph,
        stream: &'a StreamHandle,
        saved: &'a Saved,
        check: Check<'a>,
        options: TuneOptions,
    ) -> Result<Self> {
        Ok(Self {
            graph,
            check,
            stopwatch: Stopwatch::new(stream, saved)?,
            all: Vec::new(),
            start: Instant::now(),
            time_limit: options.time_limit,
            longest_trial: Duration::ZERO,
            ran_out_of_time: false,
        })
    }

    /// The most ops that the user has put side by side.
    pub(super) fn recorded_width(&self) -> usize {
        let levels = levels(Planned::as_recorded(&self.graph.program));
        let widths = levels.iter().map(|level| level.dag().width());
        widths.max().unwrap_or(1)
    }

    /// Times the plain graph. If its branches race, it has no one result, and the nearest plan that
    /// orders them stands in for it.
    pub(super) fn begin(&mut self, root: OptimizeOptions) -> Result<()> {
        if self.recorded_width() > 1 {
            let options = root.programmatic(false);
            let plan = self.plan(options)?;
            let races = |level: &Planned<'_>| !level.conflicts().is_empty();
            if levels(plan.of(&self.graph.program)).iter().any(races) {
                return self.measure(Some(options), plan).map(drop);
            }
        }
        self.measure(None, Plan::default()).map(drop)
    }

    pub(super) fn has_time(&mut self) -> bool {
        self.ran_out_of_time |= self.start.elapsed() + self.longest_trial > self.time_limit;
        !self.ran_out_of_time
    }

    /// The time of the plan for `options`, or `None` if its results differ.
    pub(super) fn time(&mut self, options: OptimizeOptions) -> Result<Option<Duration>> {
        let start = Instant::now();
        let time = self.measure(Some(options), self.plan(options)?);
        self.longest_trial = self.longest_trial.max(start.elapsed());
        time
    }

    fn plan(&self, options: OptimizeOptions) -> Result<Plan> {
        optimize(&self.graph.context, &self.graph.program, options.into())
    }

    fn instantiate(&self, plan: &Plan) -> Result<GraphExec> {
        let mut graph = self.graph.twin();
        graph.plan = plan.clone();
        Ok(graph.instantiate()?)
    }

    fn measure(
        &mut self,
        options: Option<OptimizeOptions>,
        plan: Plan,
    ) -> Result<Option<Duration>> {
        let fingerprint = fingerprint(plan.of(&self.graph.program));
        if let Some(same) = self.all.iter_mut().find(|it| it.fingerprint == fingerprint) {
            // Options that change nothing now would still have a say in each rebuild.
            if complexity(options) < complexity(same.tried.options) {
                (same.tried.options, same.plan) = (options, plan);
            }
            return Ok(same.tried.time());
        }
        let exec = self.instantiate(&plan)?;
        if self.all.is_empty() {
            self.check.learn(&exec)?;
        }
        let found = self.check.run(&exec)?;
        let difference = self.judge(options, &found)?;
        let (pace, outcome) = match difference {
            Some(difference) => (None, Err(difference)),
            None => {
                let needs_restoring = !self.check.changes_nothing(&found);
                let pace = self.stopwatch.pace(&exec, needs_restoring)?;
                (Some(pace), Ok(self.stopwatch.time(&exec, pace)?))
            }
        };
        let tried = TriedPlan { options, outcome };
        let time = tried.time();
        self.all.push(Trial {
            plan,
            fingerprint,
            pace,
            tried,
        });
        Ok(time)
    }

    /// Where a plan's results differ from the reference's, if they may not.
    fn judge(&mut self, options: Option<OptimizeOptions>, found: &[u64]) -> Result<Option<String>> {
        let may_round = |it: OptimizeOptions| {
            it.any_rounding && (it.specialize || it.side_by_side || it.block_threads > 0)
        };
        let Some(reference) = self.all.first() else {
            return Ok(None);
        };
        if options.is_some_and(may_round) || self.check.difference(found).is_none() {
            return Ok(None);
        }
        // The plain runs so far may have agreed by chance.
        self.check.learn(&self.instantiate(&reference.plan)?)?;
        Ok(self.check.difference(found))
    }

    /// Times the fastest plans again, in turns, so that drift hits all alike.
    pub(super) fn finish(mut self) -> Result<(Plan, TuneReport)> {
        let finalists = self.finalists();
        let mut entrants = Vec::new();
        for &index in finalists.iter().filter(|_| finalists.len() > 1) {
            let trial = &self.all[index];
            let exec = self.instantiate(&trial.plan)?;
            self.check.run(&exec)?;
            entrants.extend(trial.pace.map(|pace| (index, exec, pace, Vec::new())));
        }
        let is_slow = entrants.iter().any(|it| it.2.is_slow());
        let (count, rounds) = (entrants.len(), if is_slow { 1 } else { 5 });
        for turn in 0..rounds * count {
            let (_, exec, pace, times) = &mut entrants[(turn + turn / count) % count];
            times.push(self.stopwatch.time(exec, *pace)?);
        }
        for (index, _, _, mut times) in entrants {
            self.all[index].tried.outcome = Ok(median(&mut times));
        }

        let fastest = finalists.iter().map(|&it| self.time_of(it)).min();
        let ties = |&it: &usize| !is_faster(fastest.unwrap_or_default(), self.time_of(it));
        let winner = self.simplest(finalists.iter().copied().filter(ties));
        let plan = self.all[winner].plan.clone();
        let report = TuneReport {
            plans: self.all.into_iter().map(|it| it.tried).collect(),
            winner,
            bytes: self.check.bytes(),
            ran_out_of_time: self.ran_out_of_time,
        };
        Ok((plan, report))
    }

    /// The fastest few, the simplest plan that is nearly as fast, and the reference unless it has
    /// clearly lost.
    fn finalists(&self) -> Vec<usize> {
        let (all, mut chosen) = (0..self.all.len(), Vec::new());
        let fastest = all.clone().map(|it| self.time_of(it)).min();
        let fastest = fastest.unwrap_or_default();
        let within = |percent: u32| {
            let bound = fastest + fastest / 100 * percent;
            all.clone().filter(move |&it| self.time_of(it) <= bound)
        };
        for _ in 0..FINALISTS {
            let others = within(10).filter(|it| !chosen.contains(it));
            chosen.extend(others.min_by_key(|&it| self.time_of(it)));
        }
        let reference = within(100).next().filter(|&it| it == 0);
        for index in [self.simplest(within(3))].into_iter().chain(reference) {
            if !chosen.contains(&index) {
                chosen.push(index);
            }
        }
        chosen
    }

    fn time_of(&self, index: usize) -> Duration {
        self.all[index].tried.time().unwrap_or(Duration::MAX)
    }

    fn simplest(&self, indices: impl Iterator<Item = usize>) -> usize {
        let key = |&it: &usize| (complexity(self.all[it].tried.options), self.time_of(it));
        indices.min_by_key(key).unwrap_or(0)
    }
}

/// Orders plans by what they cost to compile and to update. `None` is the plain graph.
fn complexity(options: Option<OptimizeOptions>) -> u32 {
    options.map_or(0, |it| {
        let rewrites = [
            it.side_by_side,
            it.block_threads > 0,
            it.specialize,
            it.late_wait,
        ];
        let rules = [
            it.lanes.is_some(),
            it.trigger != Default::default(),
            !it.programmatic,
        ];
        let count = |choices: &[bool]| choices.iter().filter(|&&it| it).count() as u32;
        1 + 4 * count(&rewrites) + count(&rules)
    })
}

/// `top`, and every body at any depth.
fn levels(top: Planned<'_>) -> Vec<Planned<'_>> {
    let (mut levels, mut next) = (vec![top], 0);
    while let Some(&level) = levels.get(next) {
        levels.extend((0..level.program.len()).flat_map(|op| level.bodies(op)));
        next += 1;
    }
    levels
}

/// A hash of what the driver is given: each task's op, function and grid, and the edges.
fn fingerprint(top: Planned<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for level in levels(top) {
        for (index, task) in level.tasks().enumerate() {
            task.op.hash(&mut hasher);
            if let Some(merge) = level.merge(task) {
                merge
                    .kernel
                    .as_ref()
                    .map(|it| it.entry.raw.handle())
                    .hash(&mut hasher);
                merge.members.iter().for_each(|it| it.op.hash(&mut hasher));
            } else if let Some(call) = level.work(task).kernel() {
                let function = level.entry(task, call).ok().map(|it| it.raw.handle());
                let geometry = &call.launch.geometry;
                (function, geometry.blocks(), geometry.threads()).hash(&mut hasher);
            }
            for &pred in level.dag().preds(index) {
                (index, pred, level.is_programmatic(pred as usize, index)).hash(&mut hasher);
            }
        }
    }
    hasher.finish()
}
