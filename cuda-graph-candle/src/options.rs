//! The wrapper's settings.

use std::time::Duration;

use cuda_graph::engine::CacheOptions;
use cuda_graph::{OptimizeOptions, TuneOptions};

/// Settings for [`Graphed::with_options`](crate::Graphed::with_options).
#[derive(Clone, Debug)]
#[must_use]
pub struct GraphedOptions {
    tuning_time: Duration,
    max_graphs: usize,
    pub(crate) reuse_outputs: bool,
}

impl Default for GraphedOptions {
    fn default() -> Self {
        Self {
            tuning_time: Duration::from_secs(12),
            max_graphs: 64,
            reuse_outputs: false,
        }
    }
}

impl GraphedOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// About the most time to spend on tuning each graph, 12 s by default. With zero, graphs are
    /// optimized by rule, which runs nothing and gains less.
    pub fn tuning_time(mut self, tuning_time: Duration) -> Self {
        self.tuning_time = tuning_time;
        self
    }

    /// How many sets of input shapes keep a graph, 64 by default. The least recently used goes.
    pub fn max_graphs(mut self, max_graphs: usize) -> Self {
        self.max_graphs = max_graphs;
        self
    }

    /// Gives the graph's own output tensors, which saves a copy of each. The next call with the same
    /// shapes then overwrites them. Off by default.
    pub fn reuse_outputs(mut self, reuse_outputs: bool) -> Self {
        self.reuse_outputs = reuse_outputs;
        self
    }

    pub(crate) fn for_cache(&self) -> CacheOptions {
        // candle keeps uploaded constants for each thread, so the wrapper warms up by itself, on
        // the thread that is about to capture.
        let options = CacheOptions::new().warm_ups(0).fallback(false);
        let options = options.record_twice(true).max_graphs(self.max_graphs);
        let options = options.optimize(OptimizeOptions::new());
        match self.tuning_time.is_zero() {
            true => options,
            false => options.tune(TuneOptions::new().time_limit(self.tuning_time)),
        }
    }
}
