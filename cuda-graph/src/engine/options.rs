//! How a cache is set up.

use super::invalid;
use crate::{CaptureMode, InstantiateOptions, OptimizeOptions, Result, TuneOptions};

/// Options for [`GraphCache::new`](super::GraphCache::new).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct CacheOptions {
    /// Ascending.
    pub(super) buckets: Option<Vec<usize>>,
    pub(super) warm_ups: u32,
    pub(super) max_graphs: usize,
    pub(super) max_bytes: usize,
    pub(super) scratch_bytes: usize,
    pub(super) fallback: bool,
    pub(super) record_twice: bool,
    pub(super) capture_mode: CaptureMode,
    pub(super) optimize: Option<OptimizeOptions>,
    pub(super) tune: Option<TuneOptions>,
    pub(super) instantiate: InstantiateOptions,
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self {
            buckets: None,
            warm_ups: 1,
            max_graphs: 256,
            max_bytes: usize::MAX,
            scratch_bytes: 0,
            fallback: true,
            record_twice: false,
            capture_mode: CaptureMode::default(),
            optimize: None,
            tune: None,
            instantiate: InstantiateOptions::new(),
        }
    }
}

impl CacheOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The batch sizes that get a graph, in any order. A batch runs in the smallest that holds it,
    /// and one above the largest falls back to eager. By default each size gets its own graph.
    pub fn buckets(mut self, sizes: impl IntoIterator<Item = usize>) -> Self {
        let sizes = self.buckets.insert(sizes.into_iter().collect());
        sizes.sort_unstable();
        sizes.dedup();
        self
    }

    /// How often a step runs eagerly before it is captured: once by default. Libraries load their
    /// kernels and workspaces then, and a shape that never comes back costs no capture.
    pub fn warm_ups(self, warm_ups: u32) -> Self {
        Self { warm_ups, ..self }
    }

    /// The most graphs to keep: 256 by default.
    pub fn max_graphs(self, max_graphs: usize) -> Self {
        Self { max_graphs, ..self }
    }

    /// The most device memory to keep, counted as in [`CacheStats::bytes`](super::CacheStats::bytes).
    /// There is no cap by default.
    ///
    /// If foreign code allocates inside the graphs, a capture that has to evict waits for the
    /// device, since the driver gives back only the memory of graphs that are not running.
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// The size that the [scratch arena](super::Step::scratch) starts at. With enough for the
    /// largest step it never grows, so no graph has to be captured again.
    pub fn scratch_bytes(self, scratch_bytes: usize) -> Self {
        Self {
            scratch_bytes,
            ..self
        }
    }

    /// Whether a step that cannot be captured runs eagerly instead, as it does by default.
    ///
    /// Turn it off to get the error. NCCL ranks must, since all have to launch alike, and so must
    /// a step that changes state on the host, since a fallback calls it a second time.
    pub fn fallback(self, fallback: bool) -> Self {
        Self { fallback, ..self }
    }

    /// Whether each step is recorded twice, to catch one that keeps a position on the host. The
    /// capture then fails if the two [differ](crate::Graph::difference) or cannot be compared, so
    /// other libraries' work must be [lifted](super::GraphCache::lift). Buffers that the step makes
    /// at each call count as a difference.
    pub fn record_twice(self, record_twice: bool) -> Self {
        Self {
            record_twice,
            ..self
        }
    }

    /// The mode of the captures.
    pub fn capture_mode(self, capture_mode: CaptureMode) -> Self {
        Self {
            capture_mode,
            ..self
        }
    }

    /// [Optimizes](crate::Graph::optimize) each graph. One with work recorded in place cannot be,
    /// and is kept as it was captured. [`GraphCache::report`](super::GraphCache::report) tells which.
    pub fn optimize(mut self, options: OptimizeOptions) -> Self {
        self.optimize = Some(options);
        self
    }

    /// [Tunes](crate::Graph::tune) each graph when it is captured, which waits for the stream and
    /// may take seconds. The options of [`Self::optimize`] are the [base](TuneOptions::base).
    ///
    /// A graph that cannot be tuned, as one with a host callback, is only optimized.
    /// [`GraphCache::tune_report`](super::GraphCache::tune_report) tells which. With
    /// [`TuneOptions::run_freely`], the step's work no longer runs exactly once.
    pub fn tune(mut self, options: TuneOptions) -> Self {
        self.tune = Some(options);
        self.optimize.get_or_insert_default();
        self
    }

    /// How to instantiate each graph. A step whose foreign code allocates its output needs
    /// [`InstantiateOptions::auto_free`].
    pub fn instantiate(mut self, options: InstantiateOptions) -> Self {
        self.instantiate = options;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if matches!(self.buckets.as_deref(), Some([] | [0, ..])) {
            Err(invalid(
                "there must be at least one bucket, and none of size 0",
            ))
        } else if self.max_graphs == 0 {
            Err(invalid("`max_graphs` is 0"))
        } else if self.scratch_bytes >= self.max_bytes {
            Err(invalid(format_args!(
                "`scratch_bytes` is {}, but `max_bytes` is {}, which leaves no room for a graph",
                self.scratch_bytes, self.max_bytes
            )))
        } else {
            Ok(())
        }
    }

    /// The smallest bucket that holds `batch`, or else `batch`.
    #[inline]
    pub(super) fn bucket(&self, batch: usize) -> usize {
        let sizes = self.buckets.as_deref().unwrap_or_default();
        let at = sizes.partition_point(|&size| size < batch);
        sizes.get(at).copied().unwrap_or(batch)
    }

    pub(super) fn check_bucket(&self, bucket: usize) -> Result<()> {
        match self.buckets.as_deref() {
            Some([.., largest]) if bucket > *largest => Err(invalid(format_args!(
                "a batch of {bucket} is above the largest bucket, {largest}; add a bucket, or split the batch"
            ))),
            _ => Ok(()),
        }
    }
}
