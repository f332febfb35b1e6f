//! Programs to plan, and the brute force that the plans are held against.

mod check;
mod groups;
mod outline;
mod placing;
mod schedule;
mod strides;
mod territory;

use fastrand::Rng;

use super::{Dag, Footprints, Touch};

fn read(start: u64, size: u64) -> Touch {
    Touch::new(start..start + size, false)
}

fn write(start: u64, size: u64) -> Touch {
    Touch {
        writes: true,
        ..read(start, size)
    }
}

fn program<T: IntoIterator<Item = Touch>>(ops: impl IntoIterator<Item = T>) -> Footprints {
    let mut footprints = Footprints::default();
    for touches in ops {
        footprints.push(touches, false);
    }
    footprints
}

fn graph<P: IntoIterator<Item = u32>>(ops: impl IntoIterator<Item = P>) -> Dag {
    let mut dag = Dag::default();
    for preds in ops {
        dag.push(preds);
    }
    dag
}

fn without_edge(dag: &Dag, (from, to): (usize, usize)) -> Dag {
    graph((0..dag.len()).map(|op| {
        let preds = dag.preds(op).iter().copied();
        preds.filter(move |&pred| (pred as usize, op) != (from, to))
    }))
}

/// Ops on overlapping slices, some of them empty, and a few requested edges.
fn random_program(rng: &mut Rng, count: usize) -> (Footprints, Dag) {
    let space = rng.u64(1..=count as u64 * 8 + 1);
    let longest = [2, 6, space][rng.usize(..3)];
    let (write_odds, barrier_odds) = (rng.u8(1..6), [0, 0, 12][rng.usize(..3)]);
    let (mut ops, mut requested) = (Footprints::default(), Dag::default());
    for op in 0..count as u32 {
        let barrier = rng.u8(..) < barrier_odds;
        let touches = (0..rng.usize(..4)).map(|_| Touch {
            writes: rng.u8(..write_odds) == 0,
            ..read(rng.u64(..space), rng.u64(..=longest))
        });
        ops.push(touches, barrier);
        requested.push((op > 0 && rng.u8(..10) == 0).then(|| rng.u32(..op)));
    }
    (ops, requested)
}

/// The full transitive closure of a graph.
struct Closure(Vec<Vec<u64>>);

impl Closure {
    fn of(dag: &Dag) -> Self {
        let mut rows = vec![vec![0; dag.len().div_ceil(64)]; dag.len()];
        for (from, to) in dag.edges() {
            let (earlier, later) = rows.split_at_mut(to);
            for (ours, theirs) in later[0].iter_mut().zip(&earlier[from]) {
                *ours |= theirs;
            }
            later[0][from / 64] |= 1 << (from % 64);
        }
        Self(rows)
    }

    fn orders(&self, first: usize, second: usize) -> bool {
        self.0[second][first / 64] >> (first % 64) & 1 == 1
    }

    fn unordered(&self) -> impl Iterator<Item = (usize, usize)> {
        let pairs = (0..self.0.len()).flat_map(|second| (0..second).map(move |op| (op, second)));
        pairs.filter(|&(first, second)| !self.orders(first, second))
    }
}

/// Whether a touch of each op overlap, with `kinds` accepting which of the two write.
fn overlap(
    ops: &Footprints,
    (first, second): (usize, usize),
    kinds: impl Fn(bool, bool) -> bool,
) -> bool {
    ops.touches(first).iter().any(|a| {
        let mut later = ops.touches(second).iter();
        later.any(|b| a.start < b.end && b.start < a.end && kinds(a.writes, b.writes))
    })
}

fn conflict(ops: &Footprints, pair: (usize, usize)) -> bool {
    overlap(ops, pair, |first, second| first || second)
}

fn must_order(ops: &Footprints, requested: &Dag, (first, second): (usize, usize)) -> bool {
    conflict(ops, (first, second))
        || requested.preds(second).contains(&(first as u32))
        || ops.is_barrier(first)
        || ops.is_barrier(second)
}

/// Programs whose conflicting pairs, or naive bookkeeping, grow with the square of `count`.
fn dense_programs(count: u64) -> [(&'static str, Footprints); 5] {
    let half = count / 2;
    let one_touch = |touch: &dyn Fn(u64) -> Touch| program((0..count).map(|op| [touch(op)]));
    let whole = read(0, count);
    let mut barriers = Footprints::default();
    for op in 0..count {
        barriers.push([write(op % 999, 1)], op % 50 == 0);
    }
    [
        (
            "slices written, then read whole",
            one_touch(&|op| if op < half { write(op, 1) } else { whole }),
        ),
        (
            "read whole, then slices written",
            one_touch(&|op| if op < half { whole } else { write(op, 1) }),
        ),
        (
            "a growing prefix",
            one_touch(&|op| [write(op, 1), read(0, op)][op as usize % 2]),
        ),
        (
            "a stencil",
            program((0..count).map(|op| {
                let (cell, from) = (op % 1000, op / 1000 % 2 * 2000);
                [read(from + cell, 3), write(2001 - from + cell, 1)]
            })),
        ),
        ("many barriers", barriers),
    ]
}

#[test]
fn a_dag_sorts_its_edges_and_knows_its_shape() {
    let dag = graph([vec![], vec![0], vec![0, 0], vec![2, 0, 1, 2], vec![0]]);
    assert_eq!(dag.preds(3), [0, 1, 2]);
    assert_eq!((dag.len(), dag.edge_count()), (5, 6));
    assert_eq!((dag.depth(), dag.width()), (3, 3));
    assert_eq!(dag.sinks(), [3, 4]);
    let empty = Dag::default();
    assert_eq!(
        (empty.depth(), empty.width(), empty.sinks()),
        (0, 0, vec![])
    );
}
