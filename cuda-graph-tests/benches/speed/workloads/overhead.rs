//! What the safe API costs over the raw driver, in host time.

use std::sync::Mutex;
use std::thread;

use cuda_graph::{Graph, GraphExec, Result};

use crate::Outcome;
use crate::peers::raw::RawBumps;
use crate::results::{Results, Target::AtMost};
use crate::rig::Rig;
use crate::steps::{
    Step,
    bumps::{Bumps, LEN},
};
use crate::timing::{Measure, time};
use crate::variant::check;

pub fn launch(rig: &Rig, results: &mut Results) -> Outcome {
    replay(rig, results, "launch", 1, 32)?;
    results.ratio("launch", ["graph", "raw"], AtMost(1.03));
    results.ratio("launch", ["graph", "cudarc"], AtMost(1.02));
    Ok(())
}

pub fn launch_many(rig: &Rig, results: &mut Results) -> Outcome {
    replay(rig, results, "launch-many", rig.size(1000, 20), 1)?;
    results.ratio("launch-many", ["graph", "raw"], AtMost(1.1));
    Ok(())
}

/// Lanes are to cost the host little more than a chain does.
pub fn launch_wide(rig: &Rig, results: &mut Results) -> Outcome {
    let (name, bumps) = ("launch-wide", Bumps::wide(rig)?);
    let mut variants = [
        rig.replay((name, "graph"), rig.capture(&bumps)?)?,
        rig.replay((name, "optimized"), rig.capture(&bumps)?.optimize()?)?,
    ];
    check(rig, &bumps, &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["optimized", "graph"], AtMost(2.0));
    Ok(())
}

/// Four threads launch on one stream: as they come, and each launch behind one `Mutex`.
pub fn launch_shared(rig: &Rig, results: &mut Results) -> Outcome {
    const THREADS: usize = 4;
    let (name, launches) = ("launch-shared", rig.size(200, 5));
    let (bumps, stream) = (Bumps::new(rig, 1, THREADS * launches)?, &rig.stream);
    let exec = |buffer| -> Result<GraphExec> {
        let mut graph = Graph::new(&rig.ctx);
        graph.add(bumps.op(buffer, LEN), &[])?;
        Ok(graph.instantiate()?)
    };
    let execs = bumps.targets().take(THREADS).map(exec);
    let execs = execs.collect::<Result<Vec<_>>>()?;
    let run = |mutex: Option<&Mutex<()>>| {
        let launch = |exec: &GraphExec| {
            let _guard = mutex.map(Mutex::lock);
            exec.launch(stream)
        };
        thread::scope(|scope| {
            let spawn = |exec| scope.spawn(move || (0..launches).try_for_each(|_| launch(exec)));
            let threads: Vec<_> = execs.iter().map(spawn).collect();
            threads.into_iter().try_for_each(|it| it.join().unwrap())
        })
    };
    let mutex = Mutex::new(());
    let mut variants = [
        rig.variant((name, "mutex"), || run(Some(&mutex))),
        rig.variant((name, "graph"), || run(None)),
    ];
    check(rig, &bumps, &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["graph", "mutex"], AtMost(1.0));
    Ok(())
}

fn replay(
    rig: &Rig,
    results: &mut Results,
    name: &'static str,
    buffers: usize,
    batch: u32,
) -> Outcome {
    let bumps = Bumps::new(rig, buffers, 1)?;
    // The same calls differ by several percent from one stream and exec to another.
    let others = (1..rig.size(5, 2)).map(|_| Rig::new(rig.mode));
    let others = others.collect::<Outcome<Vec<_>>>()?;
    let mut variants = Vec::new();
    for rig in others.iter().chain([rig]) {
        variants.extend([
            RawBumps::new(&rig.raw, &bumps).replay(name),
            rig.cudarc.replay(name, &bumps)?,
            rig.replay((name, "graph"), rig.capture(&bumps)?)?,
        ]);
    }
    check(rig, &bumps, &mut variants)?;
    time(rig, results, Measure::Host { batch }, &mut variants)
}

pub fn enqueue(rig: &Rig, results: &mut Results) -> Outcome {
    let (name, bumps) = ("enqueue", Bumps::new(rig, 1, 100)?);
    let raw = RawBumps::new(&rig.raw, &bumps);
    let mut variants = [
        rig.raw.variant((name, "raw"), || raw.enqueue()),
        rig.cudarc.variant(name, || rig.cudarc.enqueue(&bumps)),
        rig.variant((name, "graph"), || bumps.run_eagerly(&rig.stream)),
    ];
    check(rig, &bumps, &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["graph", "raw"], AtMost(1.1));
    Ok(())
}

pub fn build(rig: &Rig, results: &mut Results) -> Outcome {
    let (name, bumps) = ("build", Bumps::new(rig, 1, rig.size(400, 40))?);
    let raw = RawBumps::new(&rig.raw, &bumps);
    let mut variants = [
        rig.raw.variant((name, "raw"), || {
            let graph = raw.capture();
            raw.launch(&graph.instantiate());
        }),
        rig.cudarc
            .variant(name, || Ok(rig.cudarc.capture(&bumps)?.launch()?)),
        rig.variant((name, "graph"), || {
            rig.capture(&bumps)?.instantiate()?.launch(&rig.stream)
        }),
    ];
    check(rig, &bumps, &mut variants)?;
    time(rig, results, Measure::Host { batch: 1 }, &mut variants)?;
    results.ratio(name, ["graph", "raw"], AtMost(1.15));
    Ok(())
}
