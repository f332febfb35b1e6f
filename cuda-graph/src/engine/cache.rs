//! The graph cache, and its choice between a launch, a capture and an eager run.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use super::capture::GraphMemoryShare;
use super::history::History;
use super::step::{Arena, Scratch, Taken};
use super::table::{Entry, Table};
use super::{CacheOptions, CacheStats, Phase, Step, invalid, refuse_capturing};
use crate::util::{Attempt, span};
use crate::{
    Buffer, Context, Enqueue, Error, ErrorKind, Event, Graph, Lift, Op, OptimizeReport, Result,
    StreamHandle, TuneReport,
};

/// A step as the cache calls it.
pub(super) type StepFn<'a, O> = dyn FnMut(&mut StreamHandle, &mut Step<'_>) -> Result<O> + 'a;

/// Keeps a graph of a step for each key and batch bucket.
///
/// The first run of each is eager, the second is captured, and later ones launch that graph
/// without calling the step. So the key `K` must tell apart whatever changes the step's ops: shapes,
/// buffers and scalars. Values that change at each run belong in device memory: see
/// [`PaddedInput`](super::PaddedInput). If the step makes a buffer at each call and writes it, each
/// run first [puts back](Graph::buffer_initializer) the contents that it was made with.
///
/// What the step returns, `O`, is dropped with its graph, even while launches are queued. Another
/// library's memory is kept for those by [`Foreign`](crate::Foreign).
///
/// ```
/// use cuda_graph::engine::{CacheOptions, GraphCache, PaddedInput};
/// use cuda_graph::{Context, Enqueue, Op};
///
/// let ctx = Context::new(0)?;
/// let stream = ctx.stream()?;
/// let mut cache = GraphCache::new(&ctx, CacheOptions::new().buckets([1, 2, 4]))?;
/// let mut tokens = PaddedInput::new(&ctx, &ctx.buffer_zeroed::<i32>(4)?, 1, -1)?;
///
/// for first in 0..5 {
///     tokens.write(&stream, &[first, 8, 9], cache.bucket(3))?;
///     let output = cache.run(&stream, &"decode", 3, |q, step| {
///         let output = step.scratch::<i32>(step.bucket())?;
///         q.enqueue(Op::copy(&tokens.rows(step.bucket())?, &output))?;
///         Ok(output)
///     })?;
///     assert_eq!(stream.read(output)?, [first, 8, 9, -1]);
/// }
/// assert_eq!((cache.stats().captures(), cache.stats().hits()), (1, 3));
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct GraphCache<K, O = ()> {
    pub(super) table: Table<K, O>,
    pub(super) history: History<K>,
    pub(super) arena: Arena,
    pub(super) lift: Option<Lift>,
    /// The arena of the lifted graphs.
    pub(super) temporaries: Option<Buffer<u8>>,
    pub(super) graph_memory: GraphMemoryShare,
    pub(super) options: CacheOptions,
    /// Only the counts of events are kept up to date.
    pub(super) counts: CacheStats,
    /// What the latest eager run returned, so that every run can return a reference.
    pub(super) eager_output: Option<O>,
    /// The stream of the latest run.
    stream: Option<StreamHandle>,
    /// Follows the runs from before `clear` let go of their stream.
    handover: Event,
    pub(super) context: Context,
}

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// An empty cache.
    ///
    /// # Errors
    ///
    /// The options leave no room for a graph.
    pub fn new(context: &Context, options: CacheOptions) -> Result<Self> {
        let make = || {
            options.check()?;
            // Otherwise bad options would show only as a fallback of every step.
            if let Some(optimize) = options.optimize {
                Graph::new(context).optimize_with(optimize)?;
            }
            Ok(Self {
                table: Table::new(),
                history: History::new(options.max_graphs),
                arena: Arena::new(options.scratch_bytes),
                lift: None,
                temporaries: None,
                graph_memory: GraphMemoryShare::new(context)?,
                options,
                counts: CacheStats::default(),
                eager_output: None,
                stream: None,
                handover: context.event()?,
                context: context.clone(),
            })
        };
        make().cannot("make a graph cache")
    }

    /// The batch size that a step sees for `batch`, and so the number of rows to pad inputs to.
    #[inline]
    pub fn bucket(&self, batch: usize) -> usize {
        self.options.bucket(batch)
    }

    /// Queues the work of `step` on `stream` exactly once, and gives the step's output. Work that
    /// has no batches passes 1. The output borrows the cache. A clone of it shares the graph's
    /// buffers, which the next run overwrites, so copy out what you want to keep.
    ///
    /// On a hit this only launches, which allocates nothing. Otherwise `step` is called with a
    /// handle of `stream`, which is also the [current stream](crate::current_stream), and must send
    /// all its work there. It is called again if its capture fails, if its scratch arena is resized,
    /// or if it makes a buffer that it writes, and either may read that first or had no warm-up. Only
    /// one of its recordings runs.
    ///
    /// Runs of one cache never overlap: see [`Self::move_to`].
    ///
    /// # Errors
    ///
    /// The step fails eagerly, it cannot be captured and [fallback](CacheOptions::fallback) is off,
    /// or the stream refuses the work. The next run tries again.
    #[inline]
    pub fn run<Q: Eq + Hash + ToOwned<Owned = K> + ?Sized>(
        &mut self,
        stream: &StreamHandle,
        key: &Q,
        batch: usize,
        mut step: impl FnMut(&mut StreamHandle, &mut Step<'_>) -> Result<O>,
    ) -> Result<&O>
    where
        K: Borrow<Q>,
    {
        self.move_to(stream).cannot("run a cached step")?;
        let bucket = self.bucket(batch);
        if let Some(slot) = self.table.find(key, bucket) {
            let launched = self.table.touch(slot).run(stream);
            if !self.drop_if_stale(slot, &launched) {
                launched?;
                self.counts.hits += 1;
                return Ok(self.table.output(slot));
            }
        }
        self.miss(stream, &key.to_owned(), bucket, &mut step)
    }

    #[cold]
    fn miss(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<&O> {
        span!("cache_miss", bucket);
        refuse_capturing(stream).cannot("run a cached step")?;
        self.eager_output = None;
        if self.needs_warm_up(key, bucket) {
            let output = self.warm_up(stream, key, bucket, step)?;
            return Ok(self.eager_output.insert(output));
        }
        let captured = self.capture_unless_failed(stream, key, bucket, step);
        if let Some(output) = self.eager_output.take() {
            // Its first recording has run as a warm-up. If the second failed, the next run tries again.
            return match captured {
                Err(error) if is_about_earlier_work(&error) => Err(error),
                _ => Ok(self.eager_output.insert(output)),
            };
        }
        let reason = match captured {
            Ok(slot) => {
                self.table.touch(slot).run(stream)?;
                return Ok(self.table.output(slot));
            }
            Err(error) => self.accept_failure(error)?,
        };
        span!("cache_fallback", %reason);
        // A step that also fails eagerly says nothing about its capture, so no reason is kept.
        let (output, _) = self.call(stream, Phase::Fallback, bucket, step)?;
        self.history.touch(key, bucket).failure = Some(reason);
        self.counts.fallbacks += 1;
        Ok(self.eager_output.insert(output))
    }

    /// Gets the graphs for `batches` ready, so that their first runs are hits.
    ///
    /// The warm-ups do run, so give the step inputs that do no harm. The graphs are not launched.
    /// The largest bucket goes first, which sizes the scratch arena once. A later key that needs
    /// more drops the graphs that use it, so begin with the hungriest, or set
    /// [`scratch_bytes`](CacheOptions::scratch_bytes).
    ///
    /// # Errors
    ///
    /// As for [`Self::run`]. With fallback on, a failed capture only leaves its
    /// [reason](Self::fallback_reason).
    pub fn precapture<Q: ToOwned<Owned = K> + ?Sized>(
        &mut self,
        stream: &StreamHandle,
        key: &Q,
        batches: impl IntoIterator<Item = usize>,
        mut step: impl FnMut(&mut StreamHandle, &mut Step<'_>) -> Result<O>,
    ) -> Result<()> {
        span!("cache_precapture");
        refuse_capturing(stream).cannot("precapture")?;
        self.move_to(stream)?;
        let mut buckets: Vec<_> = batches.into_iter().map(|it| self.bucket(it)).collect();
        buckets.sort_unstable_by(|a, b| b.cmp(a));
        buckets.dedup();
        let is_cached = |&&bucket: &&usize| self.options.check_bucket(bucket).is_ok();
        let (count, cap) = (
            buckets.iter().filter(is_cached).count(),
            self.options.max_graphs,
        );
        let key = &key.to_owned();
        if count > cap {
            let message = format_args!("cannot precapture {count} buckets: `max_graphs` is {cap}");
            return Err(invalid(message));
        }
        for &bucket in &buckets {
            self.warm_up_fully(stream, key, bucket, &mut step)?;
        }
        for bucket in buckets {
            if !self.contains(key, bucket)
                && let Err(error) = self.capture_unless_failed(stream, key, bucket, &mut step)
            {
                self.history.touch(key, bucket).failure = Some(self.accept_failure(error)?);
            }
        }
        Ok(())
    }

    /// Makes later work on `stream` wait for the cache's runs so far, which share its scratch.
    ///
    /// A run does this by itself. Call it first if you write inputs on a new stream while the last
    /// run may still be reading them. The cache keeps a handle of its latest stream.
    ///
    /// # Errors
    ///
    /// `stream` is of another context or another thread, or one of the two streams is capturing.
    /// After [`Self::clear`], the earlier stream no longer matters.
    #[inline]
    pub fn move_to(&mut self, stream: &StreamHandle) -> Result<()> {
        if self.stream.as_ref() == Some(stream) {
            return Ok(());
        }
        self.hand_over(stream)
            .cannot("move the cache to this stream")
    }

    #[cold]
    fn hand_over(&mut self, mut stream: &StreamHandle) -> Result<()> {
        if *stream.context() != self.context {
            return Err(invalid("it belongs to another context"));
        }
        refuse_capturing(stream)?;
        match &self.stream {
            Some(earlier) => refuse_capturing(earlier)
                .and_then(|()| stream.follow(earlier))
                .cannot("follow the stream of its last run")?,
            None => stream.enqueue(Op::wait(&self.handover)).map(drop)?,
        }
        self.stream = Some(stream.clone());
        Ok(())
    }

    /// Whether `key` and `batch` have a graph. This does not run a lifted graph's guard.
    pub fn contains<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> bool
    where
        K: Borrow<Q>,
    {
        self.table.find(key, self.bucket(batch)).is_some()
    }

    /// Why `key` and `batch` run eagerly. The capture is not tried again until the key is
    /// [invalidated](Self::invalidate), or has gone unused for thousands of misses. Only one that
    /// broke, which another thread can cause, is first tried three more times.
    pub fn fallback_reason<Q: ToOwned<Owned = K> + ?Sized>(
        &self,
        key: &Q,
        batch: usize,
    ) -> Option<&Error> {
        self.history
            .get(&key.to_owned(), self.bucket(batch))?
            .failure
            .as_ref()
    }

    /// What the optimizer did to the graph of `key` and `batch`.
    ///
    /// # Errors
    ///
    /// Says why there is no report: the cache has no such graph, [`CacheOptions::optimize`] is not
    /// set, or the graph runs as it was captured, since it could not be optimized or tuning found
    /// that the fastest.
    pub fn report<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> Result<OptimizeReport>
    where
        K: Borrow<Q>,
    {
        let entry = self.entry(key, batch).ok_or_else(super::no_entry)?;
        let unasked = || match entry.exec.tune_report() {
            Some(_) => invalid("no plan beat the graph as it was captured; see `tune_report`"),
            None => invalid("the graph is not optimized; set `CacheOptions::optimize`"),
        };
        let reason = || entry.unoptimized.clone().unwrap_or_else(unasked);
        entry.exec.report().ok_or_else(reason)
    }

    /// What tuning measured for the graph of `key` and `batch`.
    ///
    /// # Errors
    ///
    /// Says why there is no report: the cache has no such graph, [`CacheOptions::tune`] is not set,
    /// or the graph could not be tuned.
    pub fn tune_report<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> Result<&TuneReport>
    where
        K: Borrow<Q>,
    {
        let entry = self.entry(key, batch).ok_or_else(super::no_entry)?;
        entry.tune_report()
    }

    pub(super) fn entry<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> Option<&Entry<O>>
    where
        K: Borrow<Q>,
    {
        self.table.entry(self.table.find(key, self.bucket(batch))?)
    }

    /// Forgets `key` in every bucket, as is needed when its step comes to use other buffers, and
    /// counts the graphs dropped. Queued launches still complete.
    ///
    /// This compares `key` with every key that the cache knows: those of its graphs, and those of
    /// recent steps that have none. To forget many keys, [`Self::clear`] may be quicker.
    pub fn invalidate<Q: Eq + ?Sized>(&mut self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.history.forget_where(|known| known.borrow() == key);
        self.table.remove_key(key)
    }

    /// Forgets every key, and lets go of the arenas and the stream. Queued launches still
    /// complete, and the counts go on.
    pub fn clear(&mut self) {
        self.history.forget_where(|_| true);
        self.table = Table::new();
        self.arena = Arena::new(self.options.scratch_bytes);
        (self.temporaries, self.eager_output) = (None, None);
        // This is the way out when the stream cannot be followed, so a refusal is no error.
        if let Some(mut earlier) = self.stream.take().filter(|it| refuse_capturing(it).is_ok()) {
            let _ = earlier.enqueue(Op::record(&self.handover));
        }
    }

    /// The counts so far, and what the cache holds.
    pub fn stats(&self) -> CacheStats {
        CacheStats {
            graphs: self.table.len(),
            bytes: self.bytes_with(None),
            scratch_bytes: self.arena.bytes,
            temporary_bytes: self
                .table
                .entries()
                .map(|it| it.temporary_bytes)
                .sum::<usize>()
                + self.temporary_bytes(),
            ..self.counts
        }
    }

    fn needs_warm_up(&mut self, key: &K, bucket: usize) -> bool {
        self.options.check_bucket(bucket).is_ok()
            && self.history.touch(key, bucket).warm_ups < self.options.warm_ups
    }

    /// Runs the warm-ups that a step with no graph still needs.
    pub(super) fn warm_up_fully(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<()> {
        // The count is ours, since a key that is unequal to itself never gets warm.
        for _ in 0..self.options.warm_ups {
            if self.contains(key, bucket) || !self.needs_warm_up(key, bucket) {
                break;
            }
            self.warm_up(stream, key, bucket, step)?;
        }
        Ok(())
    }

    fn warm_up(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<O> {
        span!("cache_warm_up", bucket);
        let (output, Taken { scratch, .. }) = self.call(stream, Phase::WarmUp, bucket, step)?;
        self.history.touch(key, bucket).warm_ups += 1;
        self.counts.warm_ups += 1;
        // Scratch above the cap is for the capture to report.
        if scratch > self.arena.bytes && scratch <= self.options.max_bytes {
            self.resize_arena(scratch);
        }
        Ok(output)
    }

    pub(super) fn capture_unless_failed(
        &mut self,
        stream: &StreamHandle,
        key: &K,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<usize> {
        self.history.touch(key, bucket).begin_attempt()?;
        self.capture(stream, key, bucket, step)
            .cannot("capture the step")
    }

    /// Gives back the error of a capture as the reason for a fallback, if there can be one.
    fn accept_failure(&self, error: Error) -> Result<Error> {
        match self.options.fallback && !is_about_earlier_work(&error) {
            true => Ok(error),
            false => Err(error),
        }
    }

    /// Calls the step, and gives its output and the bytes that it asked for.
    pub(super) fn call(
        &mut self,
        stream: &StreamHandle,
        phase: Phase,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<(O, Taken)> {
        let mut call = Step {
            context: &self.context,
            scratch: Scratch::Shared(&mut self.arena),
            phase,
            bucket,
            taken: Taken::default(),
        };
        let output = crate::with_current_stream(stream, || step(&mut stream.clone(), &mut call))?;
        Ok((output, call.taken))
    }
}

/// The caller must hear of these, even if the step can run.
fn is_about_earlier_work(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ContextLost | ErrorKind::CallbackPanicked
    )
}

impl<K: Clone + Eq + Hash, O> fmt::Debug for GraphCache<K, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphCache")
            .field("options", &self.options)
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
