//! The earlier ops that each op must follow, in near-linear space.
//!
//! A thousand readers of a buffer that a thousand ops wrote in slices make a million conflicting
//! pairs. So an op here needs a few *groups* of ops, and groups share their parts. Every member of
//! a needed group does conflict with the op, and every conflict follows from a chain of needs.

use std::ops::Range;

use super::dag::{Dag, narrow};
use super::footprints::{Footprints, Touch};

/// Why one op follows another. Where several reasons hold, the one listed first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// The later op reads what the earlier one writes.
    WriteRead,
    /// Both write the same bytes.
    WriteWrite,
    /// The later op overwrites what the earlier one reads.
    ReadWrite,
    /// The user asked for the edge.
    Requested,
    /// One of the two keeps its place against everything.
    Barrier,
    /// They were recorded in that order, which stays for the sake of a fork or of speed.
    Recorded,
    /// The two are independent, but share a lane.
    Lane,
}

/// A set of ops. Below the number of ops it is that one op; from there on it indexes the unions.
pub(super) type Group = u32;

const EMPTY: Group = Group::MAX;
/// Marks a cached group that must be worked out again.
const STALE: Group = Group::MAX - 1;

/// What each op of a run must follow. Ops are numbered from the start of the run.
pub(super) struct Hazards {
    needs: Vec<(Group, Cause)>,
    need_ends: Vec<u32>,
    unions: Vec<[Group; 2]>,
    union_ends: Vec<u32>,
}

impl Hazards {
    /// Finds the conflicts and requested edges within `run`. `ops` must be [flat](Footprints::flat).
    /// Barrier flags play no part.
    pub(super) fn find(ops: &Footprints, requested: &Dag, run: Range<usize>) -> Self {
        let (spans, cell_count) = split_into_cells(ops.touches_of(run.clone()));
        let has_atomics = ops.touches_of(run.clone()).iter().any(|it| it.is_atomic);
        let layer = |span: &Span, layer: u32| span.shifted(layer * narrow(cell_count));
        let mut tracker = Tracker {
            nodes: vec![Node::UNTOUCHED; if has_atomics { 6 } else { 2 } * cell_count],
            op_count: run.len(),
            needs: Vec::with_capacity(run.len()),
            unions: Vec::new(),
        };
        let mut need_ends = Vec::with_capacity(run.len());
        let mut union_ends = Vec::with_capacity(run.len());
        let mut spans = spans.as_slice();
        let base = narrow(run.start);
        for op in run {
            let touches = ops.touches(op);
            let (own, rest) = spans.split_at(touches.len());
            spans = rest;
            let contested = || touches.iter().zip(own).filter(|(_, span)| span.matters());

            // Neither a read nor an atomic stands for the others of its kind, as a write does. So
            // both count as reads, and each kind also has a layer of cells where the other finds it.
            let overwrites = |touch: &Touch| touch.writes && !touch.is_atomic;
            let is_layered = |touch: &Touch| has_atomics && !overwrites(touch);

            // All questions come before any record, so that an op never needs itself.
            for (touch, span) in contested() {
                tracker.ask(span.tree, span.cells, overwrites(touch));
                if is_layered(touch) {
                    let others = layer(span, 1 + u32::from(!touch.is_atomic));
                    tracker.ask(others.tree, others.cells, true);
                }
            }
            let asked_for = requested.preds(op).iter();
            let within = asked_for.filter_map(|pred| pred.checked_sub(base));
            tracker
                .needs
                .extend(within.map(|pred| (pred, Cause::Requested)));
            need_ends.push(narrow(tracker.needs.len()));
            union_ends.push(narrow(tracker.unions.len()));
            for (touch, span) in contested() {
                tracker.record(span.tree, span.cells, overwrites(touch), narrow(op) - base);
                if is_layered(touch) {
                    let own = layer(span, 1 + u32::from(touch.is_atomic));
                    tracker.record(own.tree, own.cells, false, narrow(op) - base);
                }
            }
        }
        Self {
            needs: tracker.needs,
            need_ends,
            unions: tracker.unions,
            union_ends,
        }
    }

    pub(super) fn op_count(&self) -> usize {
        self.need_ends.len()
    }

    pub(super) fn needs(&self, op: usize) -> &[(Group, Cause)] {
        &self.needs[entries(&self.need_ends, op)]
    }

    /// The two parts of each union. Parts come before the unions that hold them.
    pub(super) fn unions(&self) -> &[[Group; 2]] {
        &self.unions
    }

    /// The unions that hold only ops before `op`, and were not listed for an earlier op. What `op`
    /// needs is among the unions listed so far.
    pub(super) fn unions_before(&self, op: usize) -> Range<usize> {
        entries(&self.union_ends, op)
    }

    /// The index into [`Self::unions`] of a group that is more than a single op.
    pub(super) fn as_union(&self, group: Group) -> Option<usize> {
        (group as usize).checked_sub(self.op_count())
    }

    /// Extends a value for each op to a value for each group.
    pub(super) fn fold<T: Copy>(&self, mut values: Vec<T>, join: impl Fn(T, T) -> T) -> Vec<T> {
        values.reserve_exact(self.unions.len());
        for &[left, right] in &self.unions {
            values.push(join(values[left as usize], values[right as usize]));
        }
        values
    }
}

fn entries(ends: &[u32], op: usize) -> Range<usize> {
    op.checked_sub(1).map_or(0, |last| ends[last] as usize)..ends[op] as usize
}

/// A run of cells, a cell being the bytes between two neighbouring ends of touches.
#[derive(Clone, Copy, Default)]
struct Cells {
    start: u32,
    end: u32,
}

impl Cells {
    fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    fn halves(self) -> Option<[Self; 2]> {
        let Self { start, end } = self;
        let middle = start.midpoint(end);
        (middle > start).then_some([Self { start, end: middle }, Self { start: middle, end }])
    }

    fn halves_meeting(self, other: Self) -> impl Iterator<Item = Self> {
        let halves = self.halves().into_iter().flatten();
        halves.filter(move |half| half.start < other.end && other.start < half.end)
    }

    /// Leaves take the even slots, and an inner node takes the odd slot between its halves.
    fn slot(self) -> usize {
        match self.halves() {
            Some([left, _]) => 2 * left.end as usize - 1,
            None => 2 * self.start as usize,
        }
    }
}

/// Where a touch lies. Each cluster of overlapping touches has a tree of its own, so a buffer that
/// is only used whole costs one node, however many other buffers there are.
#[derive(Clone, Copy, Default)]
struct Span {
    tree: Cells,
    cells: Cells,
}

impl Span {
    fn shifted(&self, by: u32) -> Self {
        let [tree, cells] = [self.tree, self.cells].map(|it| Cells {
            start: it.start + by,
            end: it.end + by,
        });
        Self { tree, cells }
    }

    fn matters(&self) -> bool {
        self.cells.start < self.cells.end
    }
}

/// Gives each touch its span, and counts the cells. Touches that cannot conflict get no cells.
fn split_into_cells(touches: &[Touch]) -> (Vec<Span>, usize) {
    let mut sorted: Vec<(u64, usize)> = touches.iter().map(|touch| touch.start).zip(0..).collect();
    sorted.sort_unstable_by_key(|&(start, _)| start);

    let mut spans = vec![Span::default(); touches.len()];
    let mut cell_count = 0;
    let mut bounds = Vec::new();
    let mut rest = sorted.as_slice();
    while let Some(&(_, first)) = rest.first() {
        let (mut size, mut end, mut written) = (0, touches[first].end, false);
        while let Some(&(_, index)) = rest.get(size).filter(|(start, _)| *start < end) {
            end = end.max(touches[index].end);
            written |= touches[index].writes;
            size += 1;
        }
        let cluster;
        (cluster, rest) = rest.split_at(size);
        if !written || size == 1 {
            continue;
        }

        bounds.clear();
        for &(start, index) in cluster {
            let ends = [start, touches[index].end];
            if !bounds.ends_with(&ends) {
                bounds.extend(ends);
            }
        }
        bounds.sort_unstable();
        bounds.dedup();
        let cell = |address| narrow(cell_count + bounds.partition_point(|&bound| bound < address));
        let cells = |start, end| Cells {
            start: cell(start),
            end: cell(end),
        };
        let tree = cells(touches[first].start, end);
        for &(start, index) in cluster {
            let cells = cells(start, touches[index].end);
            spans[index] = Span { tree, cells };
        }
        cell_count = tree.end as usize;
    }
    (spans, cell_count)
}

const READERS: usize = 0;
const WRITERS: usize = 1;

/// A node of a segment tree over cells. Both fields are indexed by `READERS` and `WRITERS`.
#[derive(Clone, Copy)]
struct Node {
    /// The ops that touched all of the node's cells.
    whole: [Group; 2],
    /// Those, and the ops recorded anywhere below. Worked out only when asked for.
    any: [Group; 2],
}

impl Node {
    const UNTOUCHED: Self = Self {
        whole: [EMPTY; 2],
        any: [EMPTY; 2],
    };
}

struct Tracker {
    nodes: Vec<Node>,
    op_count: usize,
    needs: Vec<(Group, Cause)>,
    unions: Vec<[Group; 2]>,
}

impl Tracker {
    /// Adds a need for the recorded ops under `node` that conflict with a touch of `cells`.
    fn ask(&mut self, node: Cells, cells: Cells, writes: bool) {
        let conflicts: &[_] = if writes {
            &[(WRITERS, Cause::WriteWrite), (READERS, Cause::ReadWrite)]
        } else {
            &[(WRITERS, Cause::WriteRead)]
        };
        let covered = cells.contains(node);
        for &(role, cause) in conflicts {
            let group = if covered {
                self.any(node, role)
            } else {
                self.nodes[node.slot()].whole[role]
            };
            if group != EMPTY {
                self.needs.push((group, cause));
            }
        }
        if !covered {
            for half in node.halves_meeting(cells) {
                self.ask(half, cells, writes);
            }
        }
    }

    fn record(&mut self, node: Cells, cells: Cells, writes: bool, op: Group) {
        let (slot, role) = (node.slot(), if writes { WRITERS } else { READERS });
        if cells.contains(node) {
            if writes {
                // The writer follows all who were here, so it stands for them from now on.
                self.clear(node);
            }
            self.nodes[slot].whole[role] = self.union(self.nodes[slot].whole[role], op);
        } else {
            for half in node.halves_meeting(cells) {
                self.record(half, cells, writes, op);
            }
        }
        self.nodes[slot].any[role] = STALE;
    }

    fn any(&mut self, node: Cells, role: usize) -> Group {
        let slot = node.slot();
        if self.nodes[slot].any[role] == STALE {
            let mut group = self.nodes[slot].whole[role];
            for half in node.halves().into_iter().flatten() {
                let below = self.any(half, role);
                group = self.union(group, below);
            }
            self.nodes[slot].any[role] = group;
        }
        self.nodes[slot].any[role]
    }

    fn clear(&mut self, node: Cells) {
        let old = std::mem::replace(&mut self.nodes[node.slot()], Node::UNTOUCHED);
        if old.any != [EMPTY; 2] {
            for half in node.halves().into_iter().flatten() {
                self.clear(half);
            }
        }
    }

    fn union(&mut self, left: Group, right: Group) -> Group {
        if left == EMPTY || left == right {
            right
        } else if right == EMPTY {
            left
        } else {
            self.unions.push([left, right]);
            narrow(self.op_count + self.unions.len() - 1)
        }
    }
}
