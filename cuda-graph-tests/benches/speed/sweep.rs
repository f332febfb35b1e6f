//! `--sweep`: replay times over the optimizer's options, from which its defaults are chosen.

use cuda_graph::{EarlyTrigger, OptimizeOptions};

use crate::Outcome;
use crate::report::{header, row};
use crate::results::{Results, Target::AtLeast};
use crate::rig::Rig;
use crate::steps::decode::{Decode, Projections};
use crate::steps::shifts::{BLOCK, Shifts};
use crate::steps::{Step, adam::Adam, bumps::Bumps, solver::Solver};
use crate::timing::{Measure, Rounds};
use crate::variant::compare;
use crate::workloads::{Workload, workload};

const ROUNDS: usize = 5;
const LANES: &[usize] = &[1, 2, 4, 8, 12, 16, 32];
/// For work that is one chain whatever the lanes.
const ONE_LANE: &[usize] = &[1];
/// `None` is no programmatic edges, and so nothing to trigger.
const EDGES: [(&str, Option<EarlyTrigger>); 5] = [
    ("full edges", None),
    ("Never", Some(EarlyTrigger::Never)),
    ("BeforeWait", Some(EarlyTrigger::BeforeWait)),
    ("AfterWait", Some(EarlyTrigger::AfterWait)),
    ("Auto", Some(EarlyTrigger::Auto)),
];

pub const ALL: &[Workload] = &[
    workload(&["chain"], |rig, results| {
        table(rig, results, "chain", &Bumps::chain(rig)?, ONE_LANE)
    }),
    workload(&["wide"], |rig, results| {
        table(rig, results, "wide", &Bumps::wide(rig)?, LANES)
    }),
    workload(&["adam-small"], |rig, results| {
        table(rig, results, "adam-small", &Adam::small(rig)?, LANES)
    }),
    workload(&["adam-large"], |rig, results| {
        table(rig, results, "adam-large", &Adam::large(rig)?, LANES)
    }),
    workload(&["decode"], |rig, results| {
        let step = Decode::new(rig, Projections::Separate)?;
        table(rig, results, "decode", &step, LANES)
    }),
    workload(&["decode-fused"], |rig, results| {
        let step = Decode::new(rig, Projections::Fused)?;
        table(rig, results, "decode-fused", &step, LANES)
    }),
    workload(&["large"], |rig, results| {
        table(rig, results, "large", &Shifts::large(rig)?, ONE_LANE)
    }),
    workload(&["solver"], |rig, results| {
        table(rig, results, "solver", &Solver::new(rig)?, &[1, 8])
    }),
    workload(&["shift"], shifts),
];

fn table(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    step: &impl Step,
    lanes: &[usize],
) -> Outcome {
    print_header(rig, name, &["Lanes"]);
    let mut gains = Vec::new();
    for &lanes in lanes {
        gains.extend(print_row(rig, results, name, step, lanes, &[lanes])?);
    }
    judge(results, name, gains);
    Ok(())
}

/// Chains of each grid with more and more bytes a kernel. The trigger also acts differently on a
/// long chain of small kernels.
fn shifts(rig: &Rig, results: &mut Results) -> Outcome {
    print_header(rig, "shift", &["Kernels", "Blocks", "KiB a kernel"]);
    let short: &[u32] = rig.size(&[1, 4, 16, 64, 128, 256, 512, 1024, 2048, 4096], &[1, 4]);
    let long: &[u32] = rig.size(&[4, 16, 64, 128, 512], &[2]);
    let chains = [
        (rig.size(100, 4), short, [1, 4, 16].as_slice()),
        (rig.size(1000, 10), long, &[1, 4]),
    ];
    let mut gains = Vec::new();
    for (length, grids, floats_a_thread) in chains {
        for &grid in grids {
            for &each in floats_a_thread {
                let step = Shifts::new(rig, grid, each, length)?;
                // One buffer is read and the other written.
                let bytes = 2 * (grid * BLOCK * each) as usize * size_of::<f32>();
                let labels = [length, grid as usize, bytes >> 10];
                gains.extend(print_row(rig, results, "shift", &step, 1, &labels)?);
            }
        }
    }
    judge(results, "shift", gains);
    Ok(())
}

fn judge(results: &mut Results, name: &'static str, gains: Vec<f64>) {
    if let Some(least) = gains.into_iter().reduce(f64::min) {
        results.judge(name, "graph / Auto, the least", least, AtLeast(0.97));
    }
}

fn print_header(rig: &Rig, name: &str, labels: &[&str]) {
    if rig.is_timing() {
        let columns = [labels, &["plain"], &EDGES.map(|(name, _)| name)].concat();
        println!("\n`{name}`: µs a replay, and the gain over a plain capture");
        println!("{}", header(&[], &columns));
    }
}

/// Gives the gain with the default trigger, if the row was timed.
fn print_row(
    rig: &Rig,
    results: &Results,
    name: &'static str,
    step: &impl Step,
    lanes: usize,
    labels: &[usize],
) -> Outcome<Option<f64>> {
    let mut variants = vec![rig.replay((name, "graph"), rig.capture(step)?)?];
    for (edges, trigger) in EDGES {
        let options = OptimizeOptions::new()
            .lanes(lanes)
            .programmatic(trigger.is_some())
            .early_trigger(trigger.unwrap_or_default());
        let graph = rig.capture(step)?.optimize_with(options)?;
        variants.push(rig.replay((name, edges), graph)?);
    }
    // An eager run would slow the plain replays.
    let (plain, optimized) = variants.split_at_mut(1);
    compare(rig, step, &mut plain[0], optimized)
        .map_err(|error| format!("row {labels:?}: {error}"))?;
    if !rig.is_timing() {
        return Ok(None);
    }
    let mut rounds = Rounds::new(Measure::Replay, &mut variants)?;
    for _ in 0..ROUNDS {
        rounds.play()?;
    }
    let figures = rounds.figures(ROUNDS);
    let plain = figures[0].median;
    let mut cells: Vec<String> = labels.iter().map(usize::to_string).collect();
    cells.push(results.micros(plain));
    cells.extend(figures[1..].iter().map(|figure| {
        let gain = results.number(plain / figure.median, 2);
        format!("{} {gain}×", results.micros(figure.median))
    }));
    println!("{}", row(cells));
    Ok(figures.last().map(|auto| plain / auto.median))
}
