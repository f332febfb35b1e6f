//! The race check against one that tries every pair of ops.

use std::ops::Range;

use cuda_graph::{Buffer, Graph, Op, Result, Rows};
use cuda_graph_tests::fixture::{Basic, setup};
use cuda_graph_tests::{cases, under_sanitizer};
use fastrand::Rng;

/// A range of elements in one of two buffers.
#[derive(Clone)]
struct Touch {
    buffer: usize,
    range: Range<usize>,
    writes: bool,
}

impl Touch {
    /// The bytes that both touch, if one of them writes.
    fn clash(&self, other: &Self) -> Option<Range<usize>> {
        let shared =
            4 * self.range.start.max(other.range.start)..4 * self.range.end.min(other.range.end);
        (self.buffer == other.buffer && (self.writes || other.writes) && !shared.is_empty())
            .then_some(shared)
    }
}

fn clashes(first: &[Touch], second: &[Touch]) -> Vec<Range<usize>> {
    first
        .iter()
        .flat_map(|a| second.iter().filter_map(|b| a.clash(b)))
        .collect()
}

fn random_op(rng: &mut Rng, k: &Basic, buffers: &[Buffer<u32>; 2]) -> Result<(Op, Vec<Touch>)> {
    let (len, written) = (rng.usize(0..=8), rng.usize(..2));
    let mut touch = |buffer: usize, writes| {
        let start = rng.usize(..=buffers[buffer].len() - len);
        Touch {
            buffer,
            range: start..start + len,
            writes,
        }
    };
    let mut touches = vec![
        touch(written, true),
        touch(1 - written, false),
        touch(1 - written, false),
    ];
    touches.truncate(rng.usize(1..=3));
    let slices = touches
        .iter()
        .map(|touch| buffers[touch.buffer].slice(touch.range.clone()));
    let op = match &slices.collect::<Result<Vec<_>>>()?[..] {
        [to, from] => Op::copy(from, to),
        [to, a, b] => k.sum(to, a, b),
        to => Op::fill(&to[0], 1),
    };
    Ok((op, touches))
}

fn the_race_check_agrees_with_brute_force_on_random_graphs() -> Result<()> {
    let (ctx, _, k) = setup()?;
    let buffers = [ctx.buffer_zeroed(96)?, ctx.buffer_zeroed(96)?];
    let (graphs, mut racy) = (if under_sanitizer() { 24 } else { 200 }, 0);
    for seed in 0..graphs {
        let mut rng = Rng::with_seed(seed);
        let (mut graph, len) = (Graph::new(&ctx), rng.usize(2..=u128::BITS as usize));
        let (mut ids, mut touches, mut ancestors) =
            (Vec::new(), Vec::<Vec<Touch>>::new(), Vec::new());
        let mut races = Vec::new();
        for second in 0..len {
            let (op, own) = random_op(&mut rng, &k, &buffers)?;
            let (mut after, mut before) = (Vec::new(), 0u128);
            // Latest first, so that `before` is complete for each op by the time that it comes up.
            for first in (0..second).rev() {
                let needed = before >> first & 1 == 0 && !clashes(&touches[first], &own).is_empty();
                // About one needed edge in a graph is left out.
                if needed && rng.usize(..2 * len) == 0 {
                    races.push((first, second));
                } else if needed || rng.usize(..4 * len) == 0 {
                    after.push(ids[first]);
                    before |= ancestors[first] | 1u128 << first;
                }
            }
            ids.push(graph.add(op, &after)?);
            touches.push(own);
            ancestors.push(before);
        }

        let found = graph.validate();
        assert_eq!(
            found.is_valid(),
            races.is_empty(),
            "seed {seed}, {races:?}: {found}"
        );
        for error in found.errors() {
            let place = |at: usize| ids.iter().position(|&id| id == error.ops()[at]).unwrap();
            let (first, second) = (place(0), place(1));
            assert!(races.contains(&(first, second)), "seed {seed}: {error}");
            assert!(
                clashes(&touches[first], &touches[second]).contains(&error.bytes().unwrap()),
                "seed {seed}: {error}"
            );
        }
        racy += u64::from(!races.is_empty());
    }
    assert!(
        (graphs / 5..graphs * 4 / 5).contains(&racy),
        "{racy} of {graphs} had races"
    );
    Ok(())
}

fn a_race_is_found_among_many_rows() -> Result<()> {
    const ROWS: usize = 60_000;
    let (ctx, ..) = setup()?;
    let (from, to) = (
        ctx.buffer_zeroed::<u8>(4 * ROWS)?,
        ctx.buffer_zeroed(4 * ROWS)?,
    );
    let mut graph = Graph::new(&ctx);
    // The second copy begins on the last row of the first.
    graph.add(
        Op::copy_2d(&from, &to, Rows::new(ROWS, 1).pitches(2, 2)),
        &[],
    )?;
    let last = 2 * (ROWS - 1);
    graph.add(
        Op::copy_2d(&from, &to.slice(last..)?, Rows::new(ROWS, 1).pitches(2, 2)),
        &[],
    )?;
    let validation = graph.validate();
    let bytes: Vec<_> = validation.errors().iter().map(|it| it.bytes()).collect();
    assert_eq!(bytes, [Some(last..last + 1)]);
    Ok(())
}

cases![
    the_race_check_agrees_with_brute_force_on_random_graphs,
    a_race_is_found_among_many_rows,
];
