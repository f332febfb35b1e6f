//! `--sweep`: replay times over the optimizer's options, from which its defaults are chosen.

use cuda_graph::{EarlyTrigger, OptimizeOptions};

use crate::report::{header, row};
use crate::results::Target::{AtLeast, AtMost};
use crate::results::{Figure, Results};
use crate::rig::Rig;
use crate::steps::decode::{Decode, Projections};
use crate::steps::multigrid::Multigrid;
use crate::steps::shifts::{BLOCK, Shifts};
use crate::steps::{Step, adam::Adam, bumps::Bumps, solver::Solver};
use crate::timing::{Measure, Rounds};
use crate::variant::{Variant, compare};
use crate::workloads::{Workload, workload};
use crate::{Outcome, tuning};

const ROUNDS: usize = 5;
const LANES: &[usize] = &[1, 2, 4, 8, 12, 16, 32];
/// How many execs of the tuned graph, and of the best cell, are averaged.
const EXECS: usize = 6;
/// For work that is one chain whatever the lanes.
const ONE_LANE: &[usize] = &[1];

/// `None` is no programmatic edges, and so nothing to trigger.
type Edges = (&'static str, Option<EarlyTrigger>);
const EDGES: [Edges; 5] = [
    ("full edges", None),
    ("Never", Some(EarlyTrigger::Never)),
    ("BeforeWait", Some(EarlyTrigger::BeforeWait)),
    ("AfterWait", Some(EarlyTrigger::AfterWait)),
    ("Auto", Some(EarlyTrigger::Auto)),
];

/// Merging side by side, merging in one block, specializing and the late wait.
type Rewrites = (bool, u32, bool, bool);
const REWRITES: &[Rewrites] = &[
    (true, 1024, false, false),
    (false, 0, true, true),
    (false, 0, true, false),
    (false, 0, false, true),
    (true, 0, false, false),
    (true, 0, true, true),
    (true, 256, false, false),
    (false, 1024, false, false),
    (true, 1024, false, true),
    (true, 1024, true, true),
    (true, 4096, false, false),
];
/// For slow work, whose launches are too large for one block.
const FEW_REWRITES: &[Rewrites] = REWRITES.split_at(3).0;

pub const ALL: &[Workload] = &[
    workload(&["chain"], |rig, results| {
        table(
            rig,
            results,
            "chain",
            &Bumps::chain(rig)?,
            ONE_LANE,
            REWRITES,
        )
    }),
    workload(&["wide"], |rig, results| {
        table(rig, results, "wide", &Bumps::wide(rig)?, LANES, REWRITES)
    }),
    workload(&["adam-small"], |rig, results| {
        table(
            rig,
            results,
            "adam-small",
            &Adam::small(rig)?,
            LANES,
            REWRITES,
        )
    }),
    workload(&["adam-large"], |rig, results| {
        table(
            rig,
            results,
            "adam-large",
            &Adam::large(rig)?,
            LANES,
            FEW_REWRITES,
        )
    }),
    workload(&["multigrid"], |rig, results| {
        table(
            rig,
            results,
            "multigrid",
            &Multigrid::new(rig)?,
            ONE_LANE,
            REWRITES,
        )
    }),
    workload(&["decode"], |rig, results| {
        let step = Decode::new(rig, Projections::Separate)?;
        table(rig, results, "decode", &step, LANES, REWRITES)
    }),
    workload(&["decode-fused"], |rig, results| {
        let step = Decode::new(rig, Projections::Fused)?;
        table(rig, results, "decode-fused", &step, LANES, REWRITES)
    }),
    workload(&["large"], |rig, results| {
        table(
            rig,
            results,
            "large",
            &Shifts::large(rig)?,
            ONE_LANE,
            FEW_REWRITES,
        )
    }),
    workload(&["solver"], |rig, results| {
        table(
            rig,
            results,
            "solver",
            &Solver::new(rig)?,
            &[1, 8],
            REWRITES,
        )
    }),
    workload(&["shift"], shifts),
];

fn table(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    step: &impl Step,
    lanes: &[usize],
    rewrites: &[Rewrites],
) -> Outcome {
    print_header(rig, name, &["Lanes"], &EDGES);
    let (mut gains, mut cells) = (Vec::new(), Vec::new());
    for &lanes in rig.size(lanes, &lanes[..lanes.len().min(2)]) {
        let row = Row::of_lanes(lanes, &[lanes]).print(rig, results, name, step)?;
        gains.extend(row.last().map(|auto| auto.gain));
        cells.extend(row);
    }
    judge(results, name, gains);

    let base = best(&cells).unwrap_or_default();
    let labels = ["Side by side", "In one block", "Specialized", "Late wait"];
    print_header(rig, name, &labels, &EDGES[1..]);
    for &(side_by_side, threads, specialize, late) in rig.size(rewrites, &rewrites[..2]) {
        let row = Row {
            options: (base.merge_side_by_side(side_by_side))
                .merge_in_one_block(threads)
                .specialize(specialize)
                .late_wait(late),
            edges: &EDGES[1..],
            labels: &[
                side_by_side.into(),
                threads as usize,
                specialize.into(),
                late.into(),
            ],
        };
        cells.extend(row.print(rig, results, name, step)?);
    }
    judge_tuned(rig, results, name, step, best(&cells).unwrap_or_default())
}

fn best(cells: &[Cell]) -> Option<OptimizeOptions> {
    let best = cells.iter().max_by(|a, b| a.gain.total_cmp(&b.gain));
    best.map(|cell| cell.options)
}

/// Times the best cell again beside the tuned graph, since the best of many figures is a lucky one.
fn judge_tuned(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    step: &impl Step,
    best: OptimizeOptions,
) -> Outcome {
    let mut plain = rig.replay((name, "graph"), rig.capture(step)?)?;
    let cell = rig.capture(step)?.optimize_with(best)?;
    let tuned = tuning::tune(rig, name, rig.capture(step)?)?;
    // Two execs of one plan that takes a few microseconds can differ by more than the target allows.
    let mut variants = Vec::new();
    for _ in 0..rig.size(EXECS, 1) {
        variants.push(rig.replay((name, "best cell"), cell.try_clone()?)?);
        variants.push(rig.replay((name, "tuned"), tuned.try_clone()?)?);
    }
    compare(rig, step, &mut plain, &mut variants[..2])?;
    let figures = time(rig, &mut variants, ROUNDS)?;
    let total = |first: usize| -> f64 {
        figures
            .iter()
            .skip(first)
            .step_by(2)
            .map(|it| it.median)
            .sum()
    };
    if !figures.is_empty() {
        let ratio = total(1) / total(0);
        results.judge(name, "tuned / the best cell", ratio, AtMost(1.03));
        if results.shown {
            results.note(format!("The best cell of `{name}` is `{best}`"));
        }
    }
    Ok(())
}

/// No figures, if the rig only checks.
fn time(rig: &Rig, variants: &mut [Variant<'_>], count: usize) -> Outcome<Vec<Figure>> {
    if !rig.is_timing() {
        return Ok(Vec::new());
    }
    let (mut rounds, count) = (Rounds::new(Measure::Replay, variants)?, rig.size(count, 1));
    (0..count).try_for_each(|_| rounds.play().map(drop))?;
    Ok(rounds.figures(count))
}

/// Chains of each grid with more and more bytes a kernel. The trigger also acts differently on a
/// long chain of small kernels.
fn shifts(rig: &Rig, results: &mut Results) -> Outcome {
    print_header(rig, "shift", &["Kernels", "Blocks", "KiB a kernel"], &EDGES);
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
                let row = Row::of_lanes(1, &labels).print(rig, results, "shift", &step)?;
                gains.extend(row.last().map(|auto| auto.gain));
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

fn print_header(rig: &Rig, name: &str, labels: &[&str], edges: &[Edges]) {
    if rig.is_timing() {
        let mut columns = [labels, &["plain"]].concat();
        columns.extend(edges.iter().map(|it| it.0));
        println!("\n`{name}`: µs a replay, and the gain over a plain capture");
        println!("{}", header(&[], &columns));
    }
}

struct Cell {
    options: OptimizeOptions,
    gain: f64,
}

/// `options` with each of `edges`.
struct Row<'a> {
    options: OptimizeOptions,
    edges: &'a [Edges],
    labels: &'a [usize],
}

impl<'a> Row<'a> {
    fn of_lanes(lanes: usize, labels: &'a [usize]) -> Self {
        Self {
            options: OptimizeOptions::new().lanes(lanes),
            edges: &EDGES,
            labels,
        }
    }

    /// Gives the cells, if they were timed. The last has the default trigger.
    fn print(
        &self,
        rig: &Rig,
        results: &Results,
        name: &'static str,
        step: &impl Step,
    ) -> Outcome<Vec<Cell>> {
        let options = |&(_, trigger): &Edges| {
            let options = self.options.programmatic(trigger.is_some());
            options.early_trigger(trigger.unwrap_or_default())
        };
        let mut variants = vec![rig.replay((name, "graph"), rig.capture(step)?)?];
        for edges in self.edges {
            let graph = rig.capture(step)?.optimize_with(options(edges))?;
            variants.push(rig.replay((name, edges.0), graph)?);
        }
        // An eager run would slow the plain replays.
        let (plain, optimized) = variants.split_at_mut(1);
        compare(rig, step, &mut plain[0], optimized)
            .map_err(|error| format!("row {:?}: {error}", self.labels))?;
        let figures = time(rig, &mut variants, ROUNDS)?;
        let Some((plain, figures)) = figures.split_first() else {
            return Ok(Vec::new());
        };
        let mut texts: Vec<String> = self.labels.iter().map(usize::to_string).collect();
        texts.push(results.micros(plain.median));
        let mut cells = Vec::new();
        for (figure, options) in figures.iter().zip(self.edges.iter().map(options)) {
            let (time, gain) = (results.micros(figure.median), plain.median / figure.median);
            texts.push(format!("{time} {}×", results.number(gain, 2)));
            cells.push(Cell { options, gain });
        }
        println!("{}", row(texts));
        Ok(cells)
    }
}
