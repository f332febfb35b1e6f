//! The variant `tuned`, and what it costs to get its plan again with no timing.

use std::time::{Duration, Instant};
use std::{env, fs, process};

use cuda_graph::{EarlyTrigger, Graph, OptimizeOptions, Result, TuneOptions};

use crate::results::{Results, Target::AtMost};
use crate::rig::{Mode, Rig};
use crate::{Outcome, apart};

/// The filter that selects [`judge_cost`].
pub const COMPILE: &str = "compile";
/// If this is set, each tuned graph's reports are printed in full.
const REPORTS: &str = "CUDA_GRAPH_BENCH_REPORTS";
/// Has the options that a process is to optimize with, as they print.
const OPTIONS: &str = "CUDA_GRAPH_BENCH_OPTIONS";

/// The options of the variant `merged`.
pub fn merging() -> OptimizeOptions {
    OptimizeOptions::new()
        .merge_side_by_side(true)
        .merge_in_one_block(1024)
}

pub fn tune(rig: &Rig, name: &str, graph: Graph) -> Result<Graph> {
    let brief = TuneOptions::new().time_limit(Duration::from_millis(300));
    let (options, start) = (rig.size(TuneOptions::new(), brief), Instant::now());
    let graph = graph.tune_with(&rig.stream, options)?;
    let took = start.elapsed();
    let report = graph.tune_report().expect("it was tuned");
    let in_full = env::var_os(REPORTS).is_some();
    if rig.mode == Mode::Measure {
        let plan = winner(&graph).map_or("the plain graph".into(), |it| it.to_string());
        let count = report.plans().len();
        println!("{name}: tuning {count} plans took {took:.2?}, and chose {plan}");
        if in_full {
            println!("{report}");
        }
    }
    if let Some(report) = graph.report().filter(|_| in_full) {
        println!("{name}, tuned: {report}");
    }
    match report.plans().iter().find_map(|plan| plan.difference()) {
        None => Ok(graph),
        Some(place) => Err(cuda_graph::Error::other(format!(
            "{name}: tuning dropped a plan whose results differ in {place}"
        ))),
    }
}

pub fn winner(tuned: &Graph) -> Option<OptimizeOptions> {
    tuned.tune_report()?.winner().options()
}

/// Has two more processes optimize the workload with `options`. The first finds the driver's cache of
/// compiled code empty, and the second finds what the first has left.
pub fn judge_cost(results: &mut Results, name: &'static str, options: OptimizeOptions) -> Outcome {
    let workload = apart::assignment().ok_or("this process has no workload")?;
    let cache = env::temp_dir().join(format!("cuda-graph-bench-cache-{}", process::id()));
    fs::create_dir(&cache)?;
    let (path, options) = (cache.to_string_lossy(), options.to_string());
    let variables = [
        (OPTIONS, &*options),
        ("CUDA_CACHE_PATH", &*path),
        ("CUDA_CACHE_DISABLE", "0"),
    ];
    let cases = [("with an empty cache", 2.0), ("in the next process", 0.2)];
    let outcome = cases.into_iter().try_for_each(|(case, bound)| -> Outcome {
        let mut child = Results::new(results.shown);
        apart::run(&workload, &variables, &mut child)?;
        if let Some((_, cause)) = child.failures.pop() {
            return Err(cause.into());
        }
        let seconds = child
            .verdicts
            .pop()
            .ok_or("its process gave no time")?
            .value;
        let quantity = format!("seconds to optimize as tuned, {case}");
        results.judge(name, &quantity, seconds, AtMost(bound));
        Ok(())
    });
    fs::remove_dir_all(&cache)?;
    outcome
}

/// Whether this process is one of [`judge_cost`]'s.
pub fn is_assigned() -> bool {
    env::var_os(OPTIONS).is_some()
}

/// The work of such a process.
pub fn time_optimizing(results: &mut Results, name: &'static str, graph: Graph) -> Outcome {
    let (options, start) = (parse(&env::var(OPTIONS)?)?, Instant::now());
    let _optimized = graph.optimize_with(options)?;
    results.judge(name, "seconds", start.elapsed().as_secs_f64(), AtMost(0.0));
    Ok(())
}

fn parse(text: &str) -> Outcome<OptimizeOptions> {
    let mut options = OptimizeOptions::new();
    for call in text.split('.').skip(1) {
        let call = call.trim_end_matches(')').split_once('(');
        options = match call.unwrap_or_default() {
            ("lanes", count) => options.lanes(count.parse()?),
            ("programmatic", on) => options.programmatic(on.parse()?),
            ("early_trigger", "EarlyTrigger::Never") => options.early_trigger(EarlyTrigger::Never),
            ("early_trigger", "EarlyTrigger::BeforeWait") => {
                options.early_trigger(EarlyTrigger::BeforeWait)
            }
            ("early_trigger", "EarlyTrigger::AfterWait") => {
                options.early_trigger(EarlyTrigger::AfterWait)
            }
            ("merge_side_by_side", on) => options.merge_side_by_side(on.parse()?),
            ("merge_in_one_block", threads) => options.merge_in_one_block(threads.parse()?),
            ("specialize", on) => options.specialize(on.parse()?),
            ("late_wait", on) => options.late_wait(on.parse()?),
            _ => return Err(format!("cannot read {call:?} in {text}").into()),
        };
    }
    Ok(options)
}
