//! Work that is recorded on one stream.

use cuda_graph::{Buffer, In, InOut, Launch, Op, OptimizeOptions, Out, Result};
use kernels::styles;

use super::authors::{self, Style, WEIGHTS};
use super::forks::Orbits;
use super::row::Row;
use crate::Outcome;
use crate::results::Results;
use crate::rig::Rig;

const BLOCKS: &[u32] = &[1, 4, 32, 128, 512, 2048, 16384];

fn grids(rig: &Rig) -> impl Iterator<Item = u32> {
    rig.size(BLOCKS, &BLOCKS[..2]).iter().copied()
}

/// Chains of large kernels are shorter, to save time.
fn chain_length(blocks: u32) -> usize {
    if blocks > 2048 { 10 } else { 40 }
}

/// The weights, and then `count` buffers of `len` floats.
fn buffers(rig: &Rig, count: usize, len: usize) -> Result<Vec<Buffer<f32>>> {
    let lens = [WEIGHTS].into_iter().chain([len].repeat(count));
    lens.map(|len| rig.ctx.buffer_zeroed(len)).collect()
}

fn require(rig: &Rig, name: &str) -> Outcome<Style> {
    Ok(authors::load(rig, name)?.ok_or("the style is missing")?)
}

fn in_order(
    rig: &Rig,
    results: &mut Results,
    (family, blocks): (&str, u32),
    buffers: &[Buffer<f32>],
    ops: &[Op],
) -> Outcome {
    let row = Row {
        family,
        blocks,
        depth: ops.len(),
        buffers,
        options: OptimizeOptions::new(),
    };
    row.run(rig, results, |q| {
        ops.iter()
            .try_for_each(|op| q.enqueue(op.clone()).map(drop))
    })
}

/// `length` launches, to and fro between the two buffers of `pair`.
fn to_and_fro(style: &Style, w: &Buffer<f32>, pair: &[Buffer<f32>], length: usize) -> Vec<Op> {
    let launch = |index: usize| style.op(&pair[index % 2], w, &pair[1 - index % 2]);
    (0..length).map(launch).collect()
}

pub fn chains(rig: &Rig, results: &mut Results, names: &[&str]) -> Outcome {
    for &name in names {
        let Some(style) = authors::load(rig, name)? else {
            results.skip(name, "this machine could not compile the kernel");
            continue;
        };
        for blocks in grids(rig) {
            let all = buffers(rig, 2, blocks as usize * style.floats_a_block)?;
            let ops = to_and_fro(&style, &all[0], &all[1..], chain_length(blocks));
            in_order(rig, results, (&format!("chain/{name}"), blocks), &all, &ops)?;
        }
    }
    Ok(())
}

/// Sums with atomics: on top of each other, and with a fill of the accumulator before each.
pub fn reductions(rig: &Rig, results: &mut Results) -> Outcome {
    let module = rig.ctx.load_module(styles::ATOMICS)?;
    let accumulate = module.kernel::<(In<f32>, InOut<u64>, u32)>("accumulate")?;
    let normalize = module.kernel::<(In<f32>, In<u64>, Out<f32>, u32)>("normalize")?;
    for blocks in grids(rig) {
        let (launch, len) = (Launch::new(blocks, 256), blocks * 1024);
        let all = buffers(rig, 2, len as usize)?;
        let (totals, length) = (all[0].cast::<u64>()?, chain_length(blocks));
        // SAFETY: the kernels touch `len` floats of each buffer, and one total.
        let turn = |index: usize, total: &Buffer<u64>| unsafe {
            let (x, y) = (&all[1 + index % 2], &all[2 - index % 2]);
            [
                Op::fill(total, 0),
                accumulate.call(launch, (x, total, len)),
                normalize.call(launch, (x, total, y, len)),
            ]
        };
        let totals = (0..length).map(|index| totals.slice(index..=index));
        let totals = totals.collect::<Result<Vec<_>>>()?;
        let sums = (0..length).map(|_| turn(0, &totals[0])[1].clone());
        let reused = (0..length / 2).flat_map(|index| turn(index, &totals[0]));
        let fresh = (0..length / 2).flat_map(|index| turn(index, &totals[index]));
        for (family, ops) in [
            ("chain/atomics", Vec::from_iter(sums)),
            ("fills/one-total", reused.collect()),
            ("fills/many-totals", fresh.collect()),
            ("three/fill-first", turn(0, &totals[0]).into()),
        ] {
            in_order(rig, results, (family, blocks), &all, &ops)?;
        }
    }
    Ok(())
}

/// Every way for three kernels to depend on each other.
pub fn three_nodes(rig: &Rig, results: &mut Results) -> Outcome {
    let style = require(rig, "vectors")?;
    for blocks in grids(rig) {
        let all = buffers(rig, 4, blocks as usize * style.floats_a_block)?;
        let op = |from: usize, to: usize| style.op(&all[from], &all[0], &all[to]);
        for (family, ops) in [
            ("three/chain", [op(1, 2), op(2, 3), op(3, 4)]),
            ("three/apart", [op(1, 2), op(1, 3), op(1, 4)]),
            ("three/split", [op(1, 2), op(2, 3), op(2, 4)]),
            ("three/join", [op(1, 2), op(1, 3), op(2, 1)]),
            ("three/pair", [op(1, 2), op(2, 3), op(1, 4)]),
        ] {
            in_order(rig, results, (family, blocks), &all, &ops)?;
        }
    }
    Ok(())
}

/// Work that tempts the optimizer: chains that each fit the L2 cache only while they take turns,
/// and slow kernels whose blocks could be placed badly by starting behind a quick one.
pub fn mixed(rig: &Rig, results: &mut Results) -> Outcome {
    let (style, orbits) = (require(rig, "vectors")?, Orbits::load(rig)?);
    for blocks in grids(rig) {
        let all = buffers(rig, 8, blocks as usize * style.floats_a_block)?;
        let chains = all[1..].chunks(2);
        let ops = Vec::from_iter(chains.flat_map(|pair| to_and_fro(&style, &all[0], pair, 10)));
        in_order(rig, results, ("mixed/four-chains", blocks), &all, &ops)?;

        let states = all[1].slice(..blocks as usize * Orbits::THREADS)?;
        let slow = orbits.op(&states, blocks, 0, Orbits::slow_steps(blocks));
        let quick = orbits.op(&states.slice(..Orbits::THREADS)?, 1, 0, 1);
        for (family, turn) in [
            ("chain/slow", [slow.clone(), slow.clone()]),
            ("mixed/slow-quick", [slow, quick]),
        ] {
            let ops = Vec::from_iter(turn.iter().cycle().take(20).cloned());
            in_order(rig, results, (family, blocks), &all[1..2], &ops)?;
        }
    }
    Ok(())
}
