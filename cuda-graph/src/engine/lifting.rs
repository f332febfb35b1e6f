//! How a cache lifts its graphs, all into one arena.

use std::borrow::Borrow;
use std::hash::Hash;

use super::table::Entry;
use super::{GraphCache, invalid};
use crate::util::Attempt;
use crate::{Buffer, Error, ErrorKind, Graph, Lift, LiftReport, Node, Result, StreamHandle};

impl<K: Clone + Eq + Hash, O> GraphCache<K, O> {
    /// [Lifts](Graph::lift) each graph that is captured from now on, after a wait for the stream
    /// if it has work to lift.
    ///
    /// The graphs share one arena. One that needs more gets a larger arena, and the others are then
    /// captured again; [`Lift::arena`] sets its first size. A step whose memory the guard finds
    /// freed warms up and is captured again. A graph that cannot be lifted runs as it was captured,
    /// with no guard, and [`Self::lift_report`] tells why.
    ///
    /// # Safety
    ///
    /// As for [`Graph::lift`], for every step that the cache is given. The cache keeps its own runs
    /// apart, but not a launch of an [entry's exec](super::CacheEntry::exec) or of a clone of that.
    pub unsafe fn lift(&mut self, known: Lift) {
        self.lift = Some(known);
    }

    /// What lifting made of the graph of `key` and `batch`.
    ///
    /// # Errors
    ///
    /// Says why there is no report: the cache has no such graph, or it was not lifted.
    pub fn lift_report<Q: Eq + Hash + ?Sized>(&self, key: &Q, batch: usize) -> Result<&LiftReport>
    where
        K: Borrow<Q>,
    {
        let entry = self.entry(key, batch).ok_or_else(super::no_entry)?;
        let unasked =
            || invalid("the graph has no work recorded in place, or `lift` was not called");
        let reason = || entry.unlifted.clone().unwrap_or_else(unasked);
        entry.exec.lift_report().ok_or_else(reason)
    }

    /// Also gives the reason, if the cache lifts and the graph cannot be lifted.
    pub(super) fn lifted(
        &self,
        stream: &StreamHandle,
        graph: Graph,
        arena: Option<&Buffer<u8>>,
    ) -> Result<(Graph, Option<Error>)> {
        let has_work = |_: &&Lift| graph.nodes().iter().any(Node::is_in_place);
        let Some(mut known) = self.lift.as_ref().filter(has_work).cloned() else {
            return Ok((graph, None));
        };
        if let Some(arena) = arena.or(self.temporaries.as_ref()) {
            known = known.arena(arena);
        }
        // The warm-up may still be uploading tables.
        stream.synchronize()?;
        // SAFETY: the caller of `lift` has promised this, and runs of one cache never overlap.
        match unsafe { graph.lift(&known) } {
            Err(plain)
                if plain.error().kind() == ErrorKind::Unsupported && !self.options.record_twice =>
            {
                let reason = plain.error().clone();
                Ok((plain.into_inner(), Some(reason)))
            }
            lifted => Ok((lifted?, None)),
        }
    }

    /// Refuses a step whose `second` recording differs from its `first`, which is lifted by now.
    pub(super) fn check_repeats(
        &self,
        stream: &StreamHandle,
        first: &Graph,
        second: Graph,
    ) -> Result<()> {
        let arena = first.lift_report().and_then(LiftReport::arena);
        let (second, _) = self.lifted(stream, second, arena)?;
        let difference = first.difference(&second);
        match difference.cannot("compare two recordings, as `record_twice` asks")? {
            None => Ok(()),
            Some(difference) => Err(Error::new(
                ErrorKind::InvalidGraph,
                format_args!(
                    "two recordings of it differ, so it cannot be replayed: {difference}; keep what \
                     changes between runs, such as a position, in device memory of a fixed size, and use \
                     `Step::scratch` in place of buffers and temporaries that are taken at each call"
                ),
            )),
        }
    }

    /// Makes the arena of a new entry the cache's, if it is larger. The graphs that use the old one
    /// go, but stay warm.
    pub(super) fn adopt_temporaries(&mut self, new: &Entry<O>) -> Result<()> {
        let arena_of = |entry: &Entry<O>| entry.exec.lift_report()?.arena().cloned();
        if let Some(arena) = arena_of(new).filter(|it| it.len() > self.temporary_bytes()) {
            self.check_fits(
                arena
                    .len()
                    .saturating_add(self.arena.bytes)
                    .saturating_add(new.node_bytes),
            )?;
            self.counts.evictions += self.table.remove_where(|it| arena_of(it).is_some()) as u64;
            self.temporaries = Some(arena);
        }
        Ok(())
    }

    pub(super) fn temporary_bytes(&self) -> usize {
        self.temporaries.as_ref().map_or(0, Buffer::len)
    }
}
