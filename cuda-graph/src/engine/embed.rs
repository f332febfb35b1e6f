//! A cached step inside a caller's capture.

use std::borrow::Borrow;
use std::hash::Hash;

use super::step::{OwnScratch, Scratch, Taken};
use super::{GraphCache, Phase, Step, invalid};
use crate::util::Attempt;
use crate::{Enqueue, Result, StreamHandle};

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// Like [`Self::run`], for a library whose caller may be capturing `stream`, with this crate or
    /// with other code. The step is then called with [`Phase::Capture`], and its work becomes part
    /// of the caller's graph, which keeps alive all that it uses.
    ///
    /// That graph may run at any time, so it gets scratch of its own, and the cache neither keeps
    /// nor counts it. No warm-up can run during a capture: if the step needs one, run it before.
    /// In a capture of this crate, a buffer that the step makes is made once, as for any op there.
    ///
    /// # Errors
    ///
    /// As for [`Self::run`] and [`StreamHandle::run_or_add`].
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
        let add = || {
            let mut scratch = OwnScratch::new(stream);
            let mut call = Step {
                context: &self.context,
                scratch: Scratch::Own(&mut scratch),
                phase: Phase::Capture,
                bucket,
                taken: Taken::default(),
            };
            let output =
                crate::with_current_stream(stream, || step(&mut stream.clone(), &mut call))?;
            scratch.hand_over().map(|()| output)
        };
        let added = match *stream.context() == self.context {
            // SAFETY: the caller's promise.
            true => unsafe {
                stream.run_or_add_with(self.options.optimize, |q| {
                    q.is_recording().then(add).transpose()
                })
            },
            false => Err(invalid("the stream belongs to another context")),
        };
        match added.cannot("add a cached step to a capture")? {
            Some(output) => Ok(self.eager_output.insert(output)),
            None => self.run(stream, key, batch, step),
        }
    }
}
