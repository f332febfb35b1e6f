//! Which plans to try.
//!
//! There are thousands of combinations, and most take compiling. So each stage varies one thing in
//! the best plan so far, apart from options that are known to pay only together.

use std::time::Duration;

use super::trials::{Trials, is_faster};
use crate::error::Result;
use crate::graph::TuneReport;
use crate::optimize::EarlyTrigger::{AfterWait, Auto, BeforeWait, Never};
use crate::optimize::{OptimizeOptions, Plan};

struct Search<'a> {
    trials: Trials<'a>,
    /// The defaults, with what the user allows.
    root: OptimizeOptions,
    best: OptimizeOptions,
    best_time: Duration,
    /// Planning again would cost time even where nothing is compiled.
    seen: Vec<(OptimizeOptions, Duration)>,
}

pub(super) fn run(mut trials: Trials<'_>, base: OptimizeOptions) -> Result<(Plan, TuneReport)> {
    let root = OptimizeOptions::new()
        .trust_forks(base.trust_forks)
        .any_rounding(base.any_rounding);
    trials.begin(root)?;
    let mut search = Search {
        trials,
        root,
        best: root,
        best_time: Duration::MAX,
        seen: Vec::new(),
    };
    search.time(base)?;
    search.time(root)?;
    search.merging()?;
    search.triggers()?;
    search.lanes()?;
    let before = search.best;
    search.specializing()?;
    if search.best != before {
        search.triggers()?;
    }
    search.pruning()?;
    search.trials.finish()
}

impl Search<'_> {
    /// The plan's time, which is the longest possible if it was dropped or there is no time left.
    fn time(&mut self, options: OptimizeOptions) -> Result<Duration> {
        if let Some(&(_, time)) = self.seen.iter().find(|it| it.0 == options) {
            return Ok(time);
        }
        if !self.seen.is_empty() && !self.trials.has_time() {
            return Ok(Duration::MAX);
        }
        let time = self.trials.time(options)?;
        if let Some(time) = time.filter(|&it| is_faster(it, self.best_time)) {
            (self.best, self.best_time) = (options, time);
        }
        let time = time.unwrap_or(Duration::MAX);
        self.seen.push((options, time));
        Ok(time)
    }

    /// Runs in one block pay most when many of them go side by side.
    fn merging(&mut self) -> Result<()> {
        let wide = self.best.merge_side_by_side(true);
        self.time(wide)?;
        let small = self.time(wide.merge_in_one_block(256))?;
        let medium = self.time(wide.merge_in_one_block(1024))?;
        // The largest blocks take longest to compile, and lose if the smaller ones already do.
        if medium.saturating_sub(small) <= small / 30 {
            self.time(wide.merge_in_one_block(4096))?;
        }
        Ok(())
    }

    fn triggers(&mut self) -> Result<()> {
        for trigger in [Auto, Never, BeforeWait, AfterWait] {
            self.time(self.best.early_trigger(trigger))?;
        }
        Ok(())
    }

    /// Fewer lanes than the user's forks have could put a branch behind one that waits for it.
    fn lanes(&mut self) -> Result<()> {
        let least = self.trials.recorded_width();
        for lanes in [1, 4, 8, 16].into_iter().filter(|&it| it >= least) {
            self.time(self.best.lanes(lanes))?;
        }
        let nearby: &[usize] = match self.best.lanes {
            Some(1 | 4) => &[2],
            Some(16) => &[12, 32],
            _ => &[],
        };
        for &lanes in nearby.iter().filter(|&&it| it >= least) {
            self.time(self.best.lanes(lanes))?;
        }
        Ok(())
    }

    /// A late wait gains only what an early start lets a kernel do ahead, and a specialized kernel
    /// can do more of that. Either alone may lose where the three together win.
    fn specializing(&mut self) -> Result<()> {
        let start = self.best;
        let both = start.specialize(true).late_wait(true);
        self.time(both)?;
        self.time(both.early_trigger(BeforeWait))?;
        // Merging may have won by little, and stand in the way.
        let apart = self.root.specialize(true).late_wait(true);
        let unmerged = self.time(self.root)?;
        if unmerged.saturating_sub(self.best_time) < unmerged / 4 {
            self.time(apart.early_trigger(BeforeWait))?;
        }
        if !self.best.specialize {
            self.time(start.specialize(true))?;
            self.time(start.late_wait(true).early_trigger(AfterWait))?;
        }
        Ok(())
    }

    /// Takes away each thing that the best plan has, in case it no longer pays.
    fn pruning(&mut self) -> Result<()> {
        self.time(self.best.merge_side_by_side(false))?;
        self.time(self.best.merge_in_one_block(0))?;
        self.time(self.best.late_wait(false))?;
        self.time(self.best.specialize(false))?;
        let full_edges = self.best.programmatic(false).late_wait(false);
        self.time(full_edges.early_trigger(Auto)).map(drop)
    }
}
