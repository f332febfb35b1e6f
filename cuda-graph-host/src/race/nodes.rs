//! Races between the nodes of one graph, during one launch.
//!
//! Each node has two events, its start and its end. A full edge puts a start after an end. Any other
//! edge only puts a start after a start, but a kernel that waits also ends, and makes its later
//! accesses, after the kernels at the other end of its programmatic edges.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::footprint::{Class, Footprint};
use crate::graph::Link;
use crate::graph::plan::Shape;

/// One node's use of some bytes.
#[derive(Clone, Copy)]
struct Use {
    node: u32,
    /// In `History::footprints`.
    footprint: u32,
    class: Class,
}

/// The uses of a range that a later one can race with: since the last plain write, with that write.
#[derive(Clone, Default)]
struct Cell {
    end: u64,
    reads: Vec<Use>,
    atomics: Vec<Use>,
    write: Option<Use>,
}

/// Twice a node's rank, and one more for its end. An event can only follow lower ones.
type Event = u32;

/// How many events a search may visit, and its result not be kept.
const SHORT_SEARCH: usize = 16;

pub struct History {
    shape: Arc<Shape>,

    footprints: Vec<Arc<Footprint>>,
    /// By their first address.
    cells: BTreeMap<u64, Cell>,
    /// Whether a cell refers to the footprint that was checked last.
    is_referred_to: bool,
    has_waited: FxHashSet<usize>,
    /// The end of a node, and an event that was shown to follow it. This keeps a search along each
    /// of many chains short.
    followers: FxHashSet<(Event, Event)>,
}

impl History {
    pub fn new(shape: Arc<Shape>) -> Self {
        Self {
            shape,
            footprints: Vec::new(),
            cells: BTreeMap::new(),
            is_referred_to: false,
            has_waited: FxHashSet::default(),
            followers: FxHashSet::default(),
        }
    }

    /// Adds work that a node has done, and describes a race of that work if it has one. The
    /// footprint must then be given to [`Self::keep`].
    pub fn check(
        &mut self,
        node: usize,
        footprint: &Footprint,
        has_waited: bool,
    ) -> Option<String> {
        if has_waited {
            self.has_waited.insert(node);
        }
        let mut race = None;
        for early in [true, false] {
            // For the end of each node that this must follow, one of the conflicts.
            let mut conflicts = FxHashMap::default();
            for (class, bytes) in footprint.parts.iter().filter(|it| it.0.is_early == early) {
                let own = Use {
                    node: node as u32,
                    footprint: self.footprints.len() as u32,
                    class: *class,
                };
                for range in &bytes.0 {
                    self.is_referred_to |=
                        visit(&mut self.cells, range, own, &mut |address, other| {
                            let end = 2 * self.shape.ranks[other.node as usize] + 1;
                            conflicts.entry(end).or_insert((address, other, *class));
                        });
                }
            }
            let event = 2 * self.shape.ranks[node] + u32::from(!early);
            if let Some(end) = self.first_unordered(event, conflicts.keys().copied().collect()) {
                let (address, other, class) = conflicts[&end];
                let earlier =
                    self.footprints[other.footprint as usize].describe(other.class, address);
                let later = footprint.describe(class, address);
                // A kernel that does not wait may also have run before the one that it follows.
                let is_ahead = |node: usize, class: Class| {
                    let mut edges = self.shape.incoming[node].iter();
                    class.is_early && edges.any(|it| it.link.is_programmatic())
                };
                let why = match is_ahead(node, class) || is_ahead(other.node as usize, other.class)
                {
                    true => {
                        "one is behind a programmatic edge, and has not run `griddepcontrol.wait`"
                    }
                    false => "no edge orders them",
                };
                race.get_or_insert(format!(
                    "two nodes of a graph race: {earlier}, and {later}; {why}"
                ));
            }
        }
        race
    }

    /// Keeps what a later message needs. A loop would leave a footprint for each turn, so one that
    /// no cell refers to is let go of.
    pub fn keep(&mut self, footprint: Arc<Footprint>) {
        if std::mem::take(&mut self.is_referred_to) {
            self.footprints.push(footprint);
        }
    }

    /// One of `ends` that `event` does not follow.
    fn first_unordered(&mut self, event: Event, mut ends: Vec<Event>) -> Option<Event> {
        ends.sort_unstable();
        let (mut seen, mut frontier) = (FxHashSet::default(), BinaryHeap::from([event]));
        seen.insert(event);
        while let Some(end) = ends.pop() {
            let mut is_behind = self.followers.contains(&(end, event));
            while !is_behind && !seen.contains(&end) {
                let Some(latest) = frontier.pop().filter(|&latest| latest > end) else {
                    return Some(end);
                };
                is_behind = self.followers.contains(&(end, latest));
                frontier.extend(self.just_before(latest).filter(|&it| seen.insert(it)));
            }
            // Only a search that has gone some way is worth the memory.
            if seen.len() > SHORT_SEARCH {
                self.followers.insert((end, event));
            }
        }
        None
    }

    fn just_before(&self, event: Event) -> impl Iterator<Item = Event> {
        let (node, is_end) = (self.shape.order[event as usize / 2], event % 2 == 1);
        let has_waited = is_end && self.has_waited.contains(&node);
        let across = self.shape.incoming[node].iter().filter_map(move |edge| {
            let start = 2 * self.shape.ranks[edge.node];
            match is_end {
                true => (has_waited && edge.link.is_programmatic()).then_some(start + 1),
                false => Some(start + u32::from(edge.link == Link::default())),
            }
        });
        across.chain(is_end.then(|| event - 1))
    }
}

/// Records a use of `range`, and calls `conflict` with each of another node that it conflicts with.
/// Tells whether the use told anything new.
fn visit(
    cells: &mut BTreeMap<u64, Cell>,
    range: &Range<u64>,
    own: Use,
    conflict: &mut dyn FnMut(u64, Use),
) -> bool {
    for cut in [range.start, range.end] {
        if let Some((_, cell)) = cells
            .range_mut(..cut)
            .next_back()
            .filter(|it| it.1.end > cut)
        {
            let upper = cell.clone();
            cell.end = cut;
            cells.insert(cut, upper);
        }
    }
    let Class {
        writes, is_atomic, ..
    } = own.class;
    let (mut start, mut is_new) = (range.start, false);
    while start < range.end {
        let next = cells
            .range(start..range.end)
            .next()
            .map_or(range.end, |it| *it.0);
        let cell = cells.entry(start).or_insert(Cell {
            end: next,
            ..Cell::default()
        });
        let reads = cell.reads.iter().take(if writes { usize::MAX } else { 0 });
        let atomics = cell
            .atomics
            .iter()
            .take(if is_atomic { 0 } else { usize::MAX });
        let atomics = atomics.filter(|it| writes || it.class.writes);
        let others = cell
            .write
            .iter()
            .chain(reads)
            .chain(atomics)
            .filter(|it| it.node != own.node);
        others.for_each(|&other| conflict(start, other));
        start = cell.end;
        // A node that has written the bytes already conflicts with every other use of them.
        let has_written = cell.write.is_some_and(|it| it.node == own.node);
        // A loop's turns are all one node, whose uses may be of several classes.
        let is_repeat = |uses: &[Use]| {
            let mut latest = uses.iter().rev().take_while(|it| it.node == own.node);
            latest.any(|it| it.class == own.class)
        };
        if has_written || is_repeat(&cell.reads) || is_repeat(&cell.atomics) {
            continue;
        }
        is_new = true;
        match (is_atomic, writes) {
            (true, _) => cell.atomics.push(own),
            (false, false) => cell.reads.push(own),
            (false, true) => {
                (cell.reads, cell.atomics, cell.write) = (Vec::new(), Vec::new(), Some(own))
            }
        }
    }
    is_new
}
