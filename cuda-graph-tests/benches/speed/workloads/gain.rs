//! What `optimize()` gains over a plain capture, in time a replay.

use cuda_graph::CaptureMode;

use crate::peers::raw::RawBumps;
use crate::results::{Results, Target::AtLeast};
use crate::rig::Rig;
use crate::steps::decode::{Decode, Projections};
use crate::steps::{Step, adam::Adam, bumps::Bumps, shifts::Shifts, solver::Solver};
use crate::timing::{Measure, time, time_briefly};
use crate::variant::{Variant, check};
use crate::{Outcome, baseline};

pub fn chain(rig: &Rig, results: &mut Results) -> Outcome {
    beside_peers(rig, results, "chain", &Bumps::chain(rig)?, 1.35)
}

pub fn wide(rig: &Rig, results: &mut Results) -> Outcome {
    beside_peers(rig, results, "wide", &Bumps::wide(rig)?, 4.8)
}

pub fn adam_small(rig: &Rig, results: &mut Results) -> Outcome {
    alone(rig, results, "adam-small", &Adam::small(rig)?, 5.0)
}

pub fn adam_large(rig: &Rig, results: &mut Results) -> Outcome {
    alone(rig, results, "adam-large", &Adam::large(rig)?, 1.25)
}

pub fn decode(rig: &Rig, results: &mut Results) -> Outcome {
    let step = Decode::new(rig, Projections::Separate)?;
    alone(rig, results, "decode", &step, 1.45)
}

pub fn decode_fused(rig: &Rig, results: &mut Results) -> Outcome {
    let step = Decode::new(rig, Projections::Fused)?;
    alone(rig, results, "decode-fused", &step, 1.08)
}

pub fn large(rig: &Rig, results: &mut Results) -> Outcome {
    alone(rig, results, "large", &Shifts::large(rig)?, 0.98)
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
    compare(rig, results, "solver", &solver, plain, 3.0)?;
    let gain = results.quotient(host_loop, device_loop);
    if let Some(gain) = gain.filter(|_| !baseline::is_assigned()) {
        results.judge("solver-loop", "host loop / device loop", gain, AtLeast(2.6));
    }
    Ok(())
}

fn alone(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    step: &impl Step,
    target: f64,
) -> Outcome {
    let plain = vec![rig.replay((name, "graph"), rig.capture(step)?)?];
    compare(rig, results, name, step, plain, target)
}

fn beside_peers(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    bumps: &Bumps,
    target: f64,
) -> Outcome {
    let plain = vec![
        RawBumps::new(&rig.raw, bumps).replay(name),
        rig.cudarc.replay(name, bumps)?,
        rig.replay((name, "graph"), rig.capture(bumps)?)?,
    ];
    compare(rig, results, name, bumps, plain, target)
}

/// Times `step`, eager and optimized, beside the `plain` variants.
fn compare<'a>(
    rig: &'a Rig,
    results: &mut Results,
    name: &'static str,
    step: &'a impl Step,
    mut plain: Vec<Variant<'a>>,
    target: f64,
) -> Outcome {
    if baseline::is_assigned() {
        plain.retain(|variant| variant.key.1 == "graph");
        return time_briefly(rig, results, &mut plain);
    }
    let optimized = rig.capture(step)?.optimize()?;
    if let Some(report) = optimized.report() {
        println!("{name}: {report}");
    }
    let mut variants = plain;
    variants.push(rig.replay((name, "optimized"), optimized)?);
    // Eager runs slow later replays, so they come last, that of the check too.
    time(rig, results, Measure::Replay, &mut variants)?;
    check(rig, step, &mut variants)?;
    time_briefly(rig, results, &mut [rig.eager(name, step)])?;
    baseline::improve(results)?;
    results.ratio(name, ["graph", "optimized"], AtLeast(target));
    Ok(())
}
