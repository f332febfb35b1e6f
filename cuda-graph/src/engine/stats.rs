//! What a cache has done, and what it holds.

/// A snapshot of a cache's counts: see [`GraphCache::stats`](super::GraphCache::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheStats {
    pub(super) hits: u64,
    pub(super) warm_ups: u64,
    pub(super) captures: u64,
    pub(super) evictions: u64,
    pub(super) fallbacks: u64,
    pub(super) graphs: usize,
    pub(super) bytes: usize,
    pub(super) scratch_bytes: usize,
    pub(super) temporary_bytes: usize,
}

impl CacheStats {
    /// Runs that launched a graph which was already there.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// Eager runs before a capture.
    pub fn warm_ups(&self) -> u64 {
        self.warm_ups
    }

    /// Graphs that were captured and kept.
    pub fn captures(&self) -> u64 {
        self.captures
    }

    /// Graphs that were dropped to stay under a cap, because an arena grew, or because their
    /// memory was freed.
    pub fn evictions(&self) -> u64 {
        self.evictions
    }

    /// Eager runs of steps that could not be captured.
    pub fn fallbacks(&self) -> u64 {
        self.fallbacks
    }

    /// The graphs in the cache.
    pub fn graphs(&self) -> usize {
        self.graphs
    }

    /// The device memory that the cache answers for: its arenas, the graphs' temporaries, the steps'
    /// [costs](super::Step::cost), 2 KiB for each operation, which the driver takes, and
    /// the driver's [graph memory](crate::Context::graph_memory).
    ///
    /// The driver reports graph memory only for the whole device. So while any cached graph has
    /// foreign work in place, all that it has grown by since the cache was made counts, as of the
    /// last capture. Buffers that a step brings or allocates itself count only by its cost.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The size of the scratch arena.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The part of [`Self::bytes`] that holds [temporaries](crate::EnqueueExt::temporary), those of
    /// lifted work too.
    pub fn temporary_bytes(&self) -> usize {
        self.temporary_bytes
    }
}
