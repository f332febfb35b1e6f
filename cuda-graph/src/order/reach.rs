//! Which needs a graph's edges leave unmet.
//!
//! No linear method is known for reachability in every graph, so there are three, cheapest first.
//! A spanning forest settles chains, forks and direct edges in one pass. Vector clocks settle
//! sixteen long paths a pass, which is all that a graph of lanes has. Bit sets settle the rest, 512
//! ops a pass, each pass spanning only the ops that ask about those.

use std::ops::ControlFlow;

use super::dag::Dag;
use super::hazards::{Group, Hazards};

const COLUMNS: usize = 16;
const BITS: usize = COLUMNS * u32::BITS as usize;

/// A set of the ops that a pass follows.
type Row = [u32; COLUMNS];
const NO_OPS: Row = [0; COLUMNS];

/// The predecessors of `op` from `base` on, numbered from `base`.
pub(super) fn preds_from(dag: &Dag, op: usize, base: usize) -> impl Iterator<Item = usize> {
    let latest_first = dag.preds(op).iter().rev();
    latest_first.map_while(move |&pred| (pred as usize).checked_sub(base))
}

/// Reports pairs where the second op needs the first and `dag` has no path between them: each pair
/// at most once, and at least one if there are any. Op 0 of `hazards` is op `base` of `dag`.
pub(super) fn unmet_needs(
    hazards: &Hazards,
    dag: &Dag,
    base: usize,
    mut report: impl FnMut(usize, usize) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let search = Search::new(hazards, dag, base);
    let asked_about = |&op: &usize| search.last_asker[op] != 0;
    let mut open: Vec<usize> = (0..hazards.op_count()).filter(asked_about).collect();

    while open.len() > BITS {
        let followed = search.pass(&open, &mut Paths::default(), &mut report)?;
        open.retain(|op| followed.binary_search(op).is_err());
        if followed.len() < 2 * BITS {
            break;
        }
    }
    for batch in open.chunks(BITS) {
        search.pass(batch, &mut Bits::default(), &mut report)?;
    }
    ControlFlow::Continue(())
}

struct Search<'a> {
    hazards: &'a Hazards,
    dag: &'a Dag,
    base: usize,
    /// The needs that the forest did not settle, by ascending op.
    doubts: Vec<(u32, Group)>,
    /// For each group, the last op with a doubt about any group that holds it, or zero.
    last_asker: Vec<u32>,
}

impl<'a> Search<'a> {
    fn new(hazards: &'a Hazards, dag: &'a Dag, base: usize) -> Self {
        // The ops below all members of a group are the intersection of the members' subtrees.
        let subtrees = subtrees(dag, base, hazards.op_count());
        let below = hazards.fold(subtrees, |a, b| (a.0.max(b.0), a.1.min(b.1)));
        let mut doubts = Vec::new();
        let mut last_asker = vec![0; below.len()];
        for op in 0..hazards.op_count() {
            let is_edge = |group: Group| {
                let preds = dag.preds(base + op);
                hazards.as_union(group).is_none()
                    && preds.binary_search(&(base as u32 + group)).is_ok()
            };
            for &(group, _) in hazards.needs(op) {
                let (start, end) = below[group as usize];
                if !(start..end).contains(&below[op].0) && !is_edge(group) {
                    doubts.push((op as u32, group));
                    last_asker[group as usize] = op as u32;
                }
            }
        }
        for (index, parts) in hazards.unions().iter().enumerate().rev() {
            let asker = last_asker[hazards.op_count() + index];
            for &part in parts {
                last_asker[part as usize] = asker.max(last_asker[part as usize]);
            }
        }
        Self {
            hazards,
            dag,
            base,
            doubts,
            last_asker,
        }
    }

    /// Settles every doubt about those of `candidates` that `code` has room for, and returns them.
    fn pass<C: Code>(
        &self,
        candidates: &[usize],
        code: &mut C,
        report: &mut impl FnMut(usize, usize) -> ControlFlow<()>,
    ) -> ControlFlow<(), Vec<usize>> {
        let hazards = self.hazards;
        let first = candidates[0];
        let askers = candidates.iter().map(|&op| self.last_asker[op] as usize);
        let last = askers.max().unwrap_or(first);
        let mut members = Members {
            hazards,
            first_op: first,
            first_union: hazards.unions_before(first).start,
            marks: Vec::with_capacity(last + 1 - first),
            unions: Vec::new(),
        };
        let mut ancestors: Vec<Row> = Vec::with_capacity(last + 1 - first);
        let mut followed = Vec::new();
        let mut candidates = candidates.iter().peekable();
        let skipped = self
            .doubts
            .partition_point(|&(op, _)| (op as usize) < first);
        let mut doubts = self.doubts[skipped..].iter().peekable();

        for op in first..=last {
            let mut reached = NO_OPS;
            for pred in preds_from(self.dag, self.base + op, self.base + first) {
                join::<C>(&mut reached, &ancestors[pred]);
            }

            for &parts in &hazards.unions()[hazards.unions_before(op)] {
                let mut row = NO_OPS;
                for part in parts {
                    members.add::<C>(part, &mut row);
                }
                members.unions.push(row);
            }
            let mut needed = NO_OPS;
            while let Some(&(_, group)) = doubts.next_if(|doubt| doubt.0 as usize == op) {
                members.add::<C>(group, &mut needed);
            }
            if needed != NO_OPS {
                for missing in code.missing(&needed, &reached) {
                    report(missing, op)?;
                }
            }

            let candidate = candidates.next_if_eq(&&op);
            let mark = candidate.and_then(|_| code.admit(op, &reached));
            if let Some(mark) = mark {
                mark.add::<C>(&mut reached);
                followed.push(op);
            }
            members.marks.push(mark);
            ancestors.push(reached);
        }
        ControlFlow::Continue(followed)
    }
}

/// Hangs each op under its latest predecessor, and numbers the forest in preorder. An op's subtree
/// is then a range of numbers that starts with its own.
pub(super) fn subtrees(dag: &Dag, base: usize, count: usize) -> Vec<(u32, u32)> {
    let parent = |op| preds_from(dag, base + op, base).next();
    let mut sizes = vec![1; count];
    for op in (0..count).rev() {
        if let Some(parent) = parent(op) {
            sizes[parent] += sizes[op];
        }
    }
    // A range starts as the op alone, and grows as its children take their places.
    let mut ranges: Vec<(u32, u32)> = Vec::with_capacity(count);
    let mut roots_end = 0;
    for (op, size) in sizes.into_iter().enumerate() {
        let end = parent(op).map_or(&mut roots_end, |parent| &mut ranges[parent].1);
        let start = std::mem::replace(end, *end + size);
        ranges.push((start, start + 1));
    }
    ranges
}

/// The followed ops in each group, during one pass.
struct Members<'a> {
    hazards: &'a Hazards,
    first_op: usize,
    first_union: usize,
    marks: Vec<Option<Mark>>,
    unions: Vec<Row>,
}

impl Members<'_> {
    fn add<C: Code>(&self, group: Group, row: &mut Row) {
        if let Some(union) = self.hazards.as_union(group) {
            if let Some(index) = union.checked_sub(self.first_union) {
                join::<C>(row, &self.unions[index]);
            }
        } else if let Some(index) = (group as usize).checked_sub(self.first_op)
            && let Some(mark) = self.marks[index]
        {
            mark.add::<C>(row);
        }
    }
}

/// One op as an entry of a row.
#[derive(Clone, Copy)]
struct Mark {
    column: u8,
    value: u32,
}

impl Mark {
    fn add<C: Code>(self, row: &mut Row) {
        let entry = &mut row[usize::from(self.column)];
        *entry = C::join(*entry, self.value);
    }
}

fn join<C: Code>(row: &mut Row, other: &Row) {
    for (entry, &other) in row.iter_mut().zip(other) {
        *entry = C::join(*entry, other);
    }
}

/// A way to write sets of ops as rows.
trait Code {
    fn join(left: u32, right: u32) -> u32;

    /// Starts to follow `op`, whose ancestors are `reached`, if there is room.
    fn admit(&mut self, op: usize, reached: &Row) -> Option<Mark>;

    /// Ops in `needed` but not in `reached`: at least one, if there are any.
    fn missing(&self, needed: &Row, reached: &Row) -> impl Iterator<Item = usize>;
}

/// Each column follows a path, and holds one more than the set's latest op on it.
#[derive(Default)]
struct Paths {
    tails: Row,
}

impl Code for Paths {
    fn join(left: u32, right: u32) -> u32 {
        left.max(right)
    }

    fn admit(&mut self, op: usize, reached: &Row) -> Option<Mark> {
        let extensible = (0..COLUMNS).filter(|&column| reached[column] == self.tails[column]);
        let column = extensible.max_by_key(|&column| self.tails[column])?;
        self.tails[column] = op as u32 + 1;
        Some(Mark {
            column: column as u8,
            value: self.tails[column],
        })
    }

    fn missing(&self, needed: &Row, reached: &Row) -> impl Iterator<Item = usize> {
        let behind = needed.iter().zip(reached).filter(|(need, got)| need > got);
        behind.map(|(&need, _)| need as usize - 1)
    }
}

/// Each bit follows one op.
#[derive(Default)]
struct Bits {
    ops: Vec<usize>,
}

impl Code for Bits {
    fn join(left: u32, right: u32) -> u32 {
        left | right
    }

    fn admit(&mut self, op: usize, _reached: &Row) -> Option<Mark> {
        let bit = self.ops.len();
        (bit < BITS).then(|| {
            self.ops.push(op);
            Mark {
                column: (bit / 32) as u8,
                value: 1 << (bit % 32),
            }
        })
    }

    fn missing(&self, needed: &Row, reached: &Row) -> impl Iterator<Item = usize> {
        let words = needed.iter().zip(reached).map(|(need, got)| need & !got);
        let lacking = words.enumerate().filter(|&(_, word)| word != 0);
        lacking.flat_map(move |(column, word)| {
            let bits = (0..32).filter(move |bit| word >> bit & 1 == 1);
            bits.map(move |bit| self.ops[column * 32 + bit])
        })
    }
}
