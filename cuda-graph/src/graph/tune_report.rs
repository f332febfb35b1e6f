//! What tuning measured.

use std::fmt;
use std::time::Duration;

use super::Graph;
use crate::optimize::OptimizeOptions;

/// The plans that [`Graph::tune`] timed, and its choice. `Display` gives a table.
///
/// To skip the timing next time, optimize with the [winner's options](TriedPlan::options). They
/// print as Rust.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TuneReport {
    pub(crate) plans: Vec<TriedPlan>,
    pub(crate) winner: usize,
    /// Those that were compared, and those left out.
    pub(crate) bytes: [usize; 2],
    pub(crate) ran_out_of_time: bool,
}

/// One row of a [`TuneReport`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TriedPlan {
    pub(crate) options: Option<OptimizeOptions>,
    /// Its time, or where its results differed.
    pub(crate) outcome: Result<Duration, String>,
}

impl Graph {
    /// What [`tune`](Self::tune) measured, or `None` if the graph's plan was not chosen that way.
    pub fn tune_report(&self) -> Option<&TuneReport> {
        self.tuning.as_deref()
    }
}

impl TuneReport {
    /// In the order in which they were tried, without those that came out equal to an earlier one.
    ///
    /// The first is the plain graph or, if its branches race, a plan that orders them.
    pub fn plans(&self) -> &[TriedPlan] {
        &self.plans
    }

    /// The plan that the graph now has: the simplest of those that tied for the fastest.
    pub fn winner(&self) -> &TriedPlan {
        &self.plans[self.winner]
    }

    /// How many of the bytes that the graph writes were compared between the plans. Left out is
    /// what differs between plain runs, and what is computed with atomics.
    pub fn compared_bytes(&self) -> usize {
        self.bytes[0]
    }
}

impl TriedPlan {
    /// What gives this plan with [`Graph::optimize_with`], or `None` for the graph as it was recorded.
    pub fn options(&self) -> Option<OptimizeOptions> {
        self.options
    }

    /// The time of a replay in a loop, or `None` if the plan was dropped.
    pub fn time(&self) -> Option<Duration> {
        self.outcome.as_ref().ok().copied()
    }

    /// Where its results differed from the first plan's, if it was dropped for that.
    pub fn difference(&self) -> Option<&str> {
        self.outcome.as_ref().err().map(String::as_str)
    }
}

impl fmt::Display for TuneReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        let first = self.plans[0].time().map_or(0.0, micros);
        write!(f, "{:>12} {:>7}  plan", "µs", "gain")?;
        for (index, plan) in self.plans.iter().enumerate() {
            let mark = if index == self.winner { '*' } else { ' ' };
            match plan.time().map(micros) {
                Some(time) if time > 0.0 => {
                    write!(f, "\n{mark}{time:>11.2} {:>6.2}×", first / time)
                }
                Some(time) => write!(f, "\n{mark}{time:>11.2} {:>7}", ""),
                None => write!(f, "\n{:>12} {:>7}", "dropped", ""),
            }?;
            match plan.options {
                Some(options) => write!(f, "  {options}"),
                None => f.write_str("  as recorded"),
            }?;
        }
        let [compared, left_out] = self.bytes;
        let saved = compared + left_out;
        write!(
            f,
            "\ncompared {compared} of the {saved} bytes that were saved"
        )?;
        if let Some(place) = self.plans.iter().find_map(TriedPlan::difference) {
            write!(
                f,
                "\nthe first dropped plan gave other results in {place}; an op may touch memory that \
                 it does not declare, which `validate` may find, or else this is a bug in cuda-graph"
            )?;
        }
        if self.ran_out_of_time {
            f.write_str(
                "\nthe search ended early; for more plans, raise `TuneOptions::time_limit`",
            )?;
        }
        match self.winner().options {
            Some(options) => write!(
                f,
                "\nto get this plan with no timing: `optimize_with({options})`"
            ),
            None => f.write_str("\nno plan beat the graph as it was recorded"),
        }
    }
}
