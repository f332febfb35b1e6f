//! Reaching a cache's entries without running a step.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use super::table::Entry;
use super::{GraphCache, Step, refuse_capturing};
use crate::util::Attempt;
use crate::{ErrorKind, GraphExec, Result, StreamHandle, TuneReport};

/// One graph of a cache: see [`GraphCache::entries`].
pub struct CacheEntry<'a, K, O> {
    key: &'a K,
    entry: &'a Entry<O>,
}

impl<'a, K, O> CacheEntry<'a, K, O> {
    /// The key of its step.
    pub fn key(&self) -> &'a K {
        self.key
    }

    /// The batch size that it works on.
    pub fn bucket(&self) -> usize {
        self.entry.bucket
    }

    /// What the step returned when it was captured.
    pub fn output(&self) -> &'a O {
        &self.entry.output
    }

    /// What evicting it would save: 2 KiB for each operation, its temporaries and its [cost](Step::cost).
    pub fn bytes(&self) -> usize {
        self.entry.node_bytes
    }

    /// Its exec, for the reports. Launch it through the cache, which orders the uses of its arenas.
    pub fn exec(&self) -> &'a GraphExec {
        &self.entry.exec
    }

    /// What tuning measured.
    ///
    /// # Errors
    ///
    /// Says why there is no report: [`CacheOptions::tune`](super::CacheOptions::tune) is not set, or
    /// the graph could not be tuned.
    pub fn tune_report(&self) -> Result<&'a TuneReport> {
        self.entry.tune_report()
    }
}

impl<K: fmt::Debug, O> fmt::Debug for CacheEntry<'_, K, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheEntry")
            .field("key", self.key())
            .field("bucket", &self.bucket())
            .finish_non_exhaustive()
    }
}

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// The output of the graph for `key` and `batch`, if there is one. Nothing is launched.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> Option<&O>
    where
        K: Borrow<Q>,
    {
        Some(&self.entry(key, batch)?.output)
    }

    /// Warms the step up and captures it, unless it has a graph whose memory is all there, and gives
    /// the graph's output. The warm-ups do run, but the graph is not launched.
    ///
    /// A step can so return its own inputs, for the caller to write before each [`Self::launch`].
    /// If it makes buffers and writes them, this call puts back their first contents, as making
    /// them anew would. So write inputs after it.
    ///
    /// # Errors
    ///
    /// The step fails or cannot be captured. There is no fallback.
    pub fn prepare<Q: Eq + Hash + ToOwned<Owned = K> + ?Sized>(
        &mut self,
        stream: &StreamHandle,
        key: &Q,
        batch: usize,
        mut step: impl FnMut(&mut StreamHandle, &mut Step<'_>) -> Result<O>,
    ) -> Result<&O>
    where
        K: Borrow<Q>,
    {
        refuse_capturing(stream).cannot("prepare a cached step")?;
        self.move_to(stream)?;
        let bucket = self.bucket(batch);
        if let Some(slot) = self.table.find(key, bucket) {
            let checked = self.table.touch(slot).exec.check_memory();
            if !self.drop_if_stale(slot, &checked) {
                checked?;
                self.table.touch(slot).initialize(stream)?;
                return Ok(self.table.output(slot));
            }
        }
        let key = &key.to_owned();
        self.warm_up_fully(stream, key, bucket, &mut step)?;
        let slot = self.capture_unless_failed(stream, key, bucket, &mut step)?;
        Ok(self.table.output(slot))
    }

    /// Launches the graph for `key` and `batch`, and gives its output. It counts as a hit.
    ///
    /// Buffers that the step made hold what you or the last launch left in them.
    ///
    /// # Errors
    ///
    /// There is no such graph, or the stream refuses it. Or the step makes a buffer and writes it,
    /// may read it first, as foreign work may, and [`Self::prepare`] was not called since the
    /// last launch. After [`ErrorKind::MemoryFreed`] the graph is gone, and `prepare` makes another.
    pub fn launch<Q: Eq + Hash + ?Sized>(
        &mut self,
        stream: &StreamHandle,
        key: &Q,
        batch: usize,
    ) -> Result<&O>
    where
        K: Borrow<Q>,
    {
        self.move_to(stream).cannot("launch a cached step")?;
        let slot = self.table.find(key, self.bucket(batch));
        let slot = slot
            .ok_or_else(super::no_entry)
            .cannot("launch a cached step")?;
        let launched = self.table.touch(slot).launch(stream);
        self.drop_if_stale(slot, &launched);
        launched?;
        self.counts.hits += 1;
        Ok(self.table.output(slot))
    }

    /// The graphs, in no particular order.
    pub fn entries(&self) -> impl Iterator<Item = CacheEntry<'_, K, O>> {
        let pairs = self.table.keys().zip(self.table.entries());
        pairs.map(|(key, entry)| CacheEntry { key, entry })
    }

    /// Drops an entry if `outcome` says that its memory is gone. Its step will warm up again, since
    /// a library may have to make anew what it freed.
    #[inline]
    pub(super) fn drop_if_stale(&mut self, slot: usize, outcome: &Result<()>) -> bool {
        let is_stale = matches!(outcome, Err(error) if error.kind() == ErrorKind::MemoryFreed);
        if is_stale && let Some((entry, key)) = self.table.remove(slot) {
            self.note_eviction(key, entry);
        }
        is_stale
    }
}
