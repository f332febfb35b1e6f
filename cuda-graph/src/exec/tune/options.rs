//! What the user allows a search.

use std::time::Duration;

use crate::optimize::OptimizeOptions;

/// Options for [`Graph::tune_with`](crate::Graph::tune_with).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct TuneOptions {
    pub(super) base: Option<OptimizeOptions>,
    pub(super) run_freely: bool,
    pub(super) repeat_side_effects: bool,
    pub(super) allow_polling: bool,
    pub(super) time_limit: Duration,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            base: None,
            run_freely: false,
            repeat_side_effects: false,
            allow_polling: false,
            time_limit: Duration::from_secs(12),
        }
    }
}

impl TuneOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// A plan to try as it is. Its [`trust_forks`](OptimizeOptions::trust_forks) and
    /// [`any_rounding`](OptimizeOptions::any_rounding) hold for all the others too. By default it is
    /// the one that the graph has been optimized with, if any.
    pub fn base(mut self, options: OptimizeOptions) -> Self {
        self.base = Some(options);
        self
    }

    /// Lets the graph run again and again on what its last run left. Nothing is copied, put back or
    /// compared, and the launches are timed back to back. Off by default.
    ///
    /// Every run should then do the same work, which a loop that stops at convergence may not.
    pub fn run_freely(self, run_freely: bool) -> Self {
        Self { run_freely, ..self }
    }

    /// Lets each run repeat what cannot be undone: host callbacks, opaque ops, and kernels that call
    /// `printf` or other code outside their module, or write a variable that cannot be found by
    /// name. By default such a graph is refused.
    pub fn repeat_side_effects(self, repeat_side_effects: bool) -> Self {
        Self {
            repeat_side_effects,
            ..self
        }
    }

    /// Lets the graph have kernels that wait in a loop for memory to change. Each of the many runs
    /// must then get its signal, or `tune` never returns. By default such a graph is refused.
    pub fn allow_polling(self, allow_polling: bool) -> Self {
        Self {
            allow_polling,
            ..self
        }
    }

    /// No further plan is begun once it would likely end after this time: 12 s by default. The plain
    /// graph and the [base](Self::base) are always timed, and so are the fastest few a second time.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }
}
