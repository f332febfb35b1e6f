//! Random programs give the same bits eagerly, merged, specialized and tuned, through random updates.
//!
//! `CUDA_GRAPH_PROGRAMS` says how many are run, and `CUDA_GRAPH_SEED` gives the first one's seed.
//! Later ones count up from it, so processes can share a range.

mod device;
mod program;
mod styles;

use std::collections::BTreeMap;
use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use cuda_graph::{
    EarlyTrigger, ErrorKind, GraphExec, OpId, OptimizeOptions, Result, TuneOptions, Update,
};
use cuda_graph_tests::{cases, host_driver, under_sanitizer};
use fastrand::Rng;

use device::Device;
use program::{Change, Program};

const USUAL_COUNT: u64 = 50;
const UPDATES: usize = 3;
/// One program in this many is tuned, which takes as long as all the others.
const TUNED: u64 = 25;

type Counts = BTreeMap<&'static str, u64>;

struct Subject {
    exec: GraphExec,
    ids: Vec<OpId>,
    options: Option<OptimizeOptions>,
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let wrong = |_| panic!("{name} is {text:?}, which is not a whole number");
    Some(text.parse().unwrap_or_else(wrong))
}

fn programs() -> u64 {
    setting("CUDA_GRAPH_PROGRAMS").unwrap_or(if under_sanitizer() { 3 } else { USUAL_COUNT })
}

/// One plan that merges, and one that specializes.
fn plans(rng: &mut Rng) -> [OptimizeOptions; 2] {
    use EarlyTrigger::*;
    let [merged, special] = [(); 2].map(|()| {
        let trigger = [Auto, Never, BeforeWait, AfterWait][rng.usize(..4)];
        let options = OptimizeOptions::new().early_trigger(trigger);
        match rng.usize(..4) {
            0 => options,
            lanes => options.lanes(lanes),
        }
    });
    let threads = [0, 256, 1024, 1024, 4096][rng.usize(..5)];
    let merged = (merged.merge_in_one_block(threads))
        .merge_side_by_side(threads == 0 || rng.bool())
        .specialize(rng.u8(..4) == 0)
        .late_wait(rng.u8(..4) == 0);
    [merged, special.specialize(true).late_wait(rng.bool())]
}

/// Gives the exec the change to step `at`, in one of the ways that it can be given.
fn update(
    device: &Device,
    program: &Program,
    (at, change): (usize, Change),
    subject: &mut Subject,
    rng: &mut Rng,
) -> Result<&'static str> {
    let (step, Subject { exec, ids, .. }) = (&program.steps[at], subject);
    let update = match rng.u8(..4) {
        _ if change == Change::Switch => exec.set_enabled(ids[at], step.is_enabled)?,
        0 => exec.refresh(|q| device.record(q, program))?,
        1 => match exec.update(&device.capture(program)?.0) {
            Ok(()) => return Ok("updated whole"),
            Err(error) if error.kind() != ErrorKind::UpdateRefused => return Err(error),
            Err(_) => exec.refresh(|q| device.record(q, program))?,
        },
        _ => exec.set(ids[at], device.op(step))?,
    };
    if rng.u8(..8) == 0 {
        *exec = exec.try_clone()?;
    }
    Ok(match update {
        Update::Rebuilt { .. } => "rebuilt",
        _ => "updated in place",
    })
}

fn run(device: &Device, seed: u64, counts: &mut Counts) -> Result<()> {
    let rng = &mut Rng::with_seed(seed);
    let (mut program, is_tuned) = (Program::random(rng), seed % TUNED == TUNED - 1);
    let mut count = |what, happened| *counts.entry(what).or_default() += u64::from(happened);
    let mut subjects = Vec::new();
    for options in plans(rng)
        .map(Some)
        .into_iter()
        .chain(is_tuned.then_some(None))
    {
        let (graph, ids) = device.capture(&program)?;
        let graph = match options {
            Some(options) => graph.optimize_with(options)?,
            None => {
                let limit = TuneOptions::new().time_limit(Duration::from_secs(2));
                let graph = graph.tune_with(&device.stream, limit)?;
                let report = graph.tune_report().unwrap();
                let agree = report.plans().iter().all(|it| it.difference().is_none());
                assert!(agree, "{report}");
                graph
            }
        };
        let exec = graph.instantiate()?;
        subjects.push(Subject { exec, ids, options });
    }
    let [merged, special] = [0, 1].map(|at| subjects[at].exec.report().unwrap());
    count("merged", merged.merged_ops() > 0);
    count("specialized", special.specialized_ops() > 0);
    count("waiting late", special.late_waits() > 0);
    count("tuned", is_tuned);

    for round in 0..=UPDATES {
        // The plain graph may win the tuning, and branches that conflict have no one result there.
        let change = (round > 0).then(|| program.change(rng, !is_tuned));
        let expected = device.eagerly(&program)?;
        for subject in &mut subjects {
            if let Some(change) = change {
                count(update(device, &program, change, subject, rng)?, true);
            }
            assert!(
                device.after(|| subject.exec.launch(&device.stream))? == expected,
                "other bits in round {round}, after {change:?}, with {:?}\n{program:?}\n{:?}",
                subject.options,
                subject.exec.report(),
            );
        }
    }
    Ok(())
}

fn every_plan_gives_the_eager_bits_through_updates() -> Result<()> {
    let (count, first) = (programs(), setting("CUDA_GRAPH_SEED").unwrap_or(0));
    let (device, mut counts, started) = (Device::new()?, Counts::new(), Instant::now());
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        if host_driver::is_present() {
            host_driver::seed(seed);
        }
        let one = AssertUnwindSafe(|| run(&device, seed, &mut counts).unwrap());
        assert!(
            panic::catch_unwind(one).is_ok(),
            "to run this program again: CUDA_GRAPH_SEED={seed} CUDA_GRAPH_PROGRAMS=1"
        );
    }
    let time = started.elapsed();
    println!("{count} programs from seed {first} in {time:.1?}: {counts:?}");
    for what in ["merged", "specialized"]
        .iter()
        .filter(|_| count >= USUAL_COUNT)
    {
        assert!(2 * counts[what] > count, "few programs were {what}");
    }
    Ok(())
}

cases![every_plan_gives_the_eager_bits_through_updates: Capability(8, 0) + Timeout(300 + 3 * programs())];
