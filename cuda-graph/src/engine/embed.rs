//! A cached step inside a caller's capture.

use std::borrow::Borrow;
use std::hash::Hash;

use super::cache::StepFn;
use super::step::{Arena, Taken};
use super::{GraphCache, Phase, Step, invalid};
use crate::util::Attempt;
use crate::{CaptureMode, Enqueue, Result, StreamHandle};

/// Unlike `is_capturing`, this reports a failure of the driver.
fn is_captured(stream: &StreamHandle) -> Result<bool> {
    // SAFETY: the step has no ops, so nothing is added to any capture.
    unsafe { stream.run_or_add(|q| Ok(q.is_recording())) }
}

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// Like [`Self::run`], for a library whose caller may be capturing `stream`, with this crate or
    /// with other code. The step is then called with [`Phase::Capture`], and its work becomes part
    /// of the caller's graph, which keeps alive all that it uses.
    ///
    /// That graph may run at any time, so it gets scratch of its own, and the cache neither keeps
    /// nor counts it. No warm-up can run during a capture: if the step needs one, run it before.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`] and [`Graph::add_to_capture`](crate::Graph::add_to_capture).
    ///
    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`](crate::Graph::add_to_capture).
    pub unsafe fn run_or_add<Q: Eq + Hash + ToOwned<Owned = K> + ?Sized>(
        &mut self,
        stream: &StreamHandle,
        key: &Q,
        batch: usize,
        mut step: impl FnMut(&mut StreamHandle, &mut Step<'_>) -> Result<O>,
    ) -> Result<&O>
    where
        K: Borrow<Q>,
    {
        let bucket = self.bucket(batch);
        let added = if *stream.context() != self.context {
            Err(invalid("the stream belongs to another context"))
        } else if stream.is_recording() {
            self.call_with_own_scratch(stream, bucket, &mut step)
        } else if is_captured(stream)? {
            // SAFETY: the caller's promise.
            unsafe { self.add_to_capture(stream, bucket, &mut step) }
        } else {
            return self.run(stream, key, batch, step);
        };
        let output = added.cannot("add a cached step to a capture")?;
        Ok(self.eager_output.insert(output))
    }

    /// # Safety
    ///
    /// As for [`Graph::add_to_capture`](crate::Graph::add_to_capture).
    unsafe fn add_to_capture(
        &self,
        stream: &StreamHandle,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<O> {
        let own = self.context.stream()?.handle();
        let capture = own.begin_capture(CaptureMode::Relaxed)?;
        let output = self.call_with_own_scratch(&own, bucket, step)?;
        let graph = capture.end()?;
        let initializer = graph.buffer_initializer(&own)?;
        own.synchronize()?;
        let (graph, _) = self.optimize(graph)?;
        super::capture::check_replayable(&graph.validate())?;
        for graph in initializer.iter().chain([&graph]) {
            // SAFETY: the caller's promise.
            unsafe { graph.add_to_capture(stream) }?;
        }
        Ok(output)
    }

    fn call_with_own_scratch(
        &self,
        stream: &StreamHandle,
        bucket: usize,
        step: &mut StepFn<'_, O>,
    ) -> Result<O> {
        let mut call = Step {
            context: &self.context,
            arena: &mut Arena::new(0),
            phase: Phase::Capture,
            bucket,
            taken: Taken::default(),
        };
        crate::with_current_stream(stream, || step(&mut stream.clone(), &mut call))
    }
}
