//! The allocations that foreign kernels point at, noted while a replay check records.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::{fmt, mem};

use crate::error::Result;
use crate::raw::{GraphRef, RawContext, RawNode};
use crate::util::OnDrop;

thread_local! {
    static NOTING: RefCell<Option<Pointees>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Pointees {
    /// By the allocation's id: an address in it, and the first work that took it.
    noted: BTreeMap<u64, (u64, String)>,
    /// The nodes of the open capture that have been looked at.
    seen: HashSet<RawNode>,
    /// What could not be read.
    pub(crate) gaps: Vec<String>,
}

impl Pointees {
    /// Runs `record`, and notes the work of each foreign call in it as soon as that call returns.
    /// By the end of the capture, a freed allocation's address would look like any other number.
    pub(crate) fn collect<R>(record: impl FnOnce() -> R) -> (R, Self) {
        let mut outer = NOTING.replace(Some(Self::default()));
        let _restore = OnDrop(move || NOTING.set(outer.take()));
        let recorded = record();
        (recorded, NOTING.take().unwrap_or_default())
    }

    /// Calls `note` if this thread is collecting.
    pub(crate) fn if_collecting(note: impl FnOnce(&mut Self)) {
        // Nothing collects on a thread that is being torn down.
        let _ = NOTING.try_with(|noting| noting.borrow_mut().as_mut().map(note));
    }

    /// Notes a graph that `work` was captured apart into.
    pub(crate) fn note_apart(&mut self, context: &RawContext, graph: GraphRef<'_>, work: &str) {
        // The nodes of such a graph may be destroyed, and their handles reused.
        let seen = mem::take(&mut self.seen);
        self.note_new(context, Ok(graph), work);
        self.seen = seen;
    }

    /// Notes the kernels that the capture's graph has gained since the last call.
    pub(crate) fn note_new(
        &mut self,
        context: &RawContext,
        graph: Result<GraphRef<'_>>,
        work: impl fmt::Display,
    ) {
        if let Err(error) = graph.and_then(|graph| self.try_note(context, graph, &work)) {
            self.gaps.push(format!(
                "not all pointers of {work} could be checked: {error}"
            ));
        }
    }

    fn try_note(
        &mut self,
        context: &RawContext,
        graph: GraphRef<'_>,
        work: &dyn fmt::Display,
    ) -> Result<()> {
        let _entered = context.enter()?;
        let (census, mut outcome) = (graph.census()?, Ok(()));
        // The graph allocates these anew on each launch.
        let is_graph_memory = |word: u64| {
            let mut allocations = census.unfreed.iter();
            allocations.any(|&(start, bytes)| word.wrapping_sub(start) < bytes as u64)
        };
        for &node in census.kernels.iter().filter(|&&it| self.seen.insert(it)) {
            // SAFETY: the node is a kernel of `graph`, which this thread has to itself.
            let words = unsafe { node.argument_words() }.unwrap_or_else(|error| {
                outcome = Err(error);
                Vec::new()
            });
            for word in words {
                if word != 0
                    && !is_graph_memory(word)
                    && let Some(id) = context.allocation_id(word)?
                {
                    let first = || (word, work.to_string());
                    self.noted.entry(id).or_insert_with(first);
                }
            }
        }
        outcome
    }

    pub(crate) fn len(&self) -> usize {
        self.noted.len()
    }

    /// One message for each noted allocation that is gone.
    pub(crate) fn freed(&self, context: &RawContext) -> Result<Vec<String>> {
        let mut messages = Vec::new();
        for (&id, (address, work)) in &self.noted {
            let fate = match context.allocation_id(*address)? {
                Some(now) if now == id => continue,
                Some(_) => "freed and allocated again",
                None => "freed",
            };
            messages.push(format!(
                "{work} takes the address {address:#x}, whose memory has been {fate}; give its owner to `Foreign::keep`"
            ));
        }
        Ok(messages)
    }
}
