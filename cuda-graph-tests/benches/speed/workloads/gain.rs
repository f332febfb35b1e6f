//! What `optimize()` and `tune()` gain over a plain capture, in time a replay.

use cuda_graph::CaptureMode;

use crate::peers::raw::RawBumps;
use crate::results::{Results, Target::AtLeast};
use crate::rig::Rig;
use crate::steps::decode::{Decode, Projections};
use crate::steps::multigrid::Multigrid;
use crate::steps::{Step, adam::Adam, bumps::Bumps, shifts::Shifts, solver::Solver};
use crate::timing::{Measure, time, time_briefly};
use crate::variant::{Variant, check};
use crate::{Outcome, baseline, is_selected, tuning};

/// What no tuned graph may fall below.
const NO_LOSS: f64 = 0.99;

/// The least `graph` ÷ `optimized` and `graph` ÷ `tuned`.
type Targets = [f64; 2];

pub fn chain(rig: &Rig, results: &mut Results) -> Outcome {
    beside_peers(rig, results, "chain", &Bumps::chain(rig)?, [1.35, 5.5])
}

pub fn wide(rig: &Rig, results: &mut Results) -> Outcome {
    beside_peers(rig, results, "wide", &Bumps::wide(rig)?, [4.8, 60.0])
}

pub fn adam_small(rig: &Rig, results: &mut Results) -> Outcome {
    alone(rig, results, "adam-small", &Adam::small(rig)?, [5.0, 9.5])
}

pub fn adam_large(rig: &Rig, results: &mut Results) -> Outcome {
    alone(
        rig,
        results,
        "adam-large",
        &Adam::large(rig)?,
        [1.25, NO_LOSS],
    )
}

pub fn multigrid(rig: &Rig, results: &mut Results) -> Outcome {
    alone(
        rig,
        results,
        "multigrid",
        &Multigrid::new(rig)?,
        [0.97, 1.7],
    )
}

pub fn decode(rig: &Rig, results: &mut Results) -> Outcome {
    let step = Decode::new(rig, Projections::Separate)?;
    alone(rig, results, "decode", &step, [1.45, 1.55])
}

pub fn decode_fused(rig: &Rig, results: &mut Results) -> Outcome {
    let step = Decode::new(rig, Projections::Fused)?;
    alone(rig, results, "decode-fused", &step, [1.08, NO_LOSS])
}

pub fn large(rig: &Rig, results: &mut Results) -> Outcome {
    alone(rig, results, "large", &Shifts::large(rig)?, [0.98, NO_LOSS])
}

pub fn solver(rig: &Rig, results: &mut Results) -> Outcome {
    let (host_loop, device_loop) = (("solver", "graph"), ("solver-loop", "graph"));
    let solver = Solver::new(rig)?;
    let mut capture = rig.stream.begin_capture(CaptureMode::ThreadLocal)?;
    solver.iteration(&mut capture)?;
    let iteration = capture.end()?.instantiate()?;
    let plain = vec![
        rig.variant(host_loop, || {
            solver.loop_on_host(&rig.stream, || iteration.launch(&rig.stream))
        }),
        rig.replay(device_loop, rig.capture(&solver)?)?,
    ];
    compare(rig, results, "solver", &solver, plain, [3.0, NO_LOSS])?;
    let gain = results.quotient(host_loop, device_loop);
    if let Some(gain) = gain.filter(|_| !baseline::is_assigned()) {
        results.judge("solver-loop", "host loop / device loop", gain, AtLeast(2.6));
    }
    if let Some(gain) = results.quotient(device_loop, ("solver", "tuned")) {
        results.judge("solver-loop", "device loop / tuned", gain, AtLeast(NO_LOSS));
    }
    Ok(())
}

fn alone(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    step: &impl Step,
    targets: Targets,
) -> Outcome {
    let plain = vec![rig.replay((name, "graph"), rig.capture(step)?)?];
    compare(rig, results, name, step, plain, targets)
}

fn beside_peers(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    bumps: &Bumps,
    targets: Targets,
) -> Outcome {
    let plain = vec![
        RawBumps::new(&rig.raw, bumps).replay(name),
        rig.cudarc.replay(name, bumps)?,
        rig.replay((name, "graph"), rig.capture(bumps)?)?,
    ];
    compare(rig, results, name, bumps, plain, targets)
}

/// Times `step`, eager, optimized and tuned, beside the `plain` variants.
fn compare<'a>(
    rig: &'a Rig,
    results: &mut Results,
    name: &'static str,
    step: &'a impl Step,
    mut plain: Vec<Variant<'a>>,
    targets: Targets,
) -> Outcome {
    if baseline::is_assigned() {
        plain.retain(|variant| variant.key.1 == "graph");
        return time_briefly(rig, results, &mut plain);
    }
    if tuning::is_assigned() {
        return tuning::time_optimizing(results, name, rig.capture(step)?);
    }
    let optimized = rig.capture(step)?.optimize()?;
    if let Some(report) = optimized.report() {
        println!("{name}: {report}");
    }
    let tuned = tuning::tune(rig, name, rig.capture(step)?)?;
    let chosen = tuning::winner(&tuned);
    let mut variants = plain;
    variants.push(rig.replay((name, "tuned"), tuned)?);
    variants.push(rig.replay((name, "optimized"), optimized)?);
    // Eager runs slow later replays, so they come last, that of the check too.
    time(rig, results, Measure::Replay, &mut variants)?;
    check(rig, step, &mut variants)?;
    time_briefly(rig, results, &mut [rig.eager(name, step)])?;
    baseline::improve(results)?;
    results.ratio(name, ["graph", "optimized"], AtLeast(targets[0]));
    results.ratio(name, ["graph", "tuned"], AtLeast(targets[1]));
    // Each takes two more processes, so it is left to the workloads that are to gain.
    let wants_cost = targets[1] > NO_LOSS && rig.is_timing() && is_selected(tuning::COMPILE);
    match chosen.filter(|_| wants_cost) {
        Some(options) => tuning::judge_cost(results, name, options),
        None => Ok(()),
    }
}
