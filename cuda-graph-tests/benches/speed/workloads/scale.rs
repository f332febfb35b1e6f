//! Graphs of up to 100,000 nodes, in host time and memory.

use std::cell::RefCell;
use std::time::Instant;

use cuda_graph::{Graph, GraphExec, OptimizeOptions};

use crate::results::{Results, Target::AtMost};
use crate::rig::Rig;
use crate::steps::bumps::Bumps;
use crate::timing::{Measure, Rounds, time};
use crate::tuning::merging;
use crate::variant::{Key, Variant, check};
use crate::{Outcome, heap};

/// Few, since each takes a second or so.
const MERGED_ROUNDS: usize = 3;

fn chains(rig: &Rig, nodes: usize) -> Outcome<Bumps> {
    let (nodes, depth) = rig.size((nodes, 125), (nodes / 500, 5));
    Ok(Bumps::new(rig, nodes / depth, depth)?)
}

fn validate(graph: &Graph) -> Outcome {
    match graph.validate().errors().first() {
        Some(finding) => Err(format!("a sound graph was refused: {finding}").into()),
        None => Ok(()),
    }
}

fn build(rig: &Rig, bumps: &Bumps, options: OptimizeOptions) -> Outcome<GraphExec> {
    let graph = rig.capture(bumps)?;
    validate(&graph)?;
    Ok(graph.optimize_with(options)?.instantiate()?)
}

/// Builds an exec, and destroys it outside the timed part.
fn builder<'a>(
    rig: &'a Rig,
    key: Key,
    bumps: &'a Bumps,
    options: OptimizeOptions,
    built: &'a RefCell<Option<GraphExec>>,
) -> Variant<'a> {
    let run = move || {
        built.replace(Some(build(rig, bumps, options)?));
        Ok(())
    };
    Variant::new(key, run, || {
        built.take();
        Ok(())
    })
}

pub fn scale(rig: &Rig, results: &mut Results) -> Outcome {
    let keys = [("scale-10k", "optimized"), ("scale-100k", "optimized")];
    both_sizes(rig, results, keys, OptimizeOptions::new())
}

pub fn merged(rig: &Rig, results: &mut Results) -> Outcome {
    let keys = [
        ("scale-merged-10k", "merged"),
        ("scale-merged-100k", "merged"),
    ];
    both_sizes(rig, results, keys, merging())?;
    let graph = rig
        .capture(&chains(rig, 100_000)?)?
        .optimize_with(merging())?;
    let start = Instant::now();
    validate(&graph)?;
    if rig.is_timing() {
        let seconds = start.elapsed().as_secs_f64();
        results.judge(
            keys[1].0,
            "all of `validate`, seconds",
            seconds,
            AtMost(1.0),
        );
    }
    Ok(())
}

fn both_sizes(
    rig: &Rig,
    results: &mut Results,
    keys: [Key; 2],
    options: OptimizeOptions,
) -> Outcome {
    let (small, large) = (chains(rig, 10_000)?, chains(rig, 100_000)?);
    // This compiles the edited and the merged kernels, which are no cost of a node's.
    build(rig, &small, options)?;
    for (key, bumps) in [(keys[0], &small), (keys[1], &large)] {
        let (exec, usage) = heap::watch(|| build(rig, bumps, options));
        let exec = exec?;
        check(
            rig,
            bumps,
            &mut [rig.variant(key, || exec.launch(&rig.stream))],
        )?;
        if rig.is_timing() {
            let nodes = bumps.kernels() as f64;
            let (peak, retained) = (usage.peak as f64 / nodes, usage.retained as f64 / nodes);
            results.judge(key.0, "peak bytes a node", peak, AtMost(512.0));
            results.judge(key.0, "retained bytes a node", retained, AtMost(512.0));
        }
    }
    let built = RefCell::default();
    let mut variants = [
        builder(rig, keys[0], &small, options, &built),
        builder(rig, keys[1], &large, options, &built),
    ];
    if options == OptimizeOptions::new() {
        time(rig, results, Measure::LongHost, &mut variants)?;
    } else if rig.is_timing() {
        let mut rounds = Rounds::new(Measure::LongHost, &mut variants)?;
        (0..MERGED_ROUNDS).try_for_each(|_| rounds.play().map(drop))?;
        results.add(rounds.figures(MERGED_ROUNDS));
    }
    if let Some(growth) = results.quotient(keys[1], keys[0]) {
        let quantity = format!("{} / {}", keys[1].0, keys[0].0);
        results.judge(keys[1].0, &quantity, growth, AtMost(13.0));
    }
    Ok(())
}

/// Validates an optimized graph, since in a plain chain every pair is ordered at a glance.
pub fn race_check(rig: &Rig, results: &mut Results) -> Outcome {
    let key = ("race-check", "optimized");
    let original = rig.capture(&chains(rig, 100_000)?)?.optimize()?;
    // A graph keeps its driver graph, so each run takes a copy that has none yet.
    let fresh = RefCell::new(original.try_clone()?);
    let renew = || {
        fresh.replace(original.try_clone()?);
        Ok(())
    };
    let mut variant = Variant::new(key, || validate(&fresh.borrow()), renew);
    if !rig.is_timing() {
        return variant.batch(1).map(drop);
    }
    time(rig, results, Measure::LongHost, &mut [variant])?;
    if let Some(micros) = results.median(key) {
        results.judge(
            key.0,
            "all of `validate`, seconds",
            micros / 1e6,
            AtMost(1.0),
        );
    }
    let start = Instant::now();
    drop(fresh.into_inner().instantiate()?);
    let trial = results.number(start.elapsed().as_secs_f64(), 3);
    results.note(format!(
        "`race-check` includes a trial instantiation; one of those alone took {trial} s"
    ));
    Ok(())
}
