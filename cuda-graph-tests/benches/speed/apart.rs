//! Runs each workload in a process of its own.
//!
//! What a process has done before can slow its replays by a fifth: see `baseline`.

use std::process::{self, Command};
use std::{env, fs};

use crate::Outcome;
use crate::results::{Figure, Results, Target};

/// Has a child's workload, and the file for its results.
const VARIABLES: [&str; 2] = ["CUDA_GRAPH_BENCH_WORKLOAD", "CUDA_GRAPH_BENCH_RESULTS"];
const RECORD: &str = "\x1e";
const FIELD: &str = "\x1f";

/// The workload to run, if this is a child.
pub fn assignment() -> Option<String> {
    env::var(VARIABLES[0]).ok()
}

/// Starts this program again for the workload `name`, and adds what it finds to `results`.
pub fn run(name: &str, variables: &[(&str, &str)], results: &mut Results) -> Outcome {
    let file = env::temp_dir().join(format!("cuda-graph-bench-{}", process::id()));
    let mut child = Command::new(env::current_exe()?);
    child.args(env::args_os().skip(1)).env(VARIABLES[0], name);
    child.envs(variables.iter().copied());
    let status = child.env(VARIABLES[1], &file).status()?;
    let text = fs::read_to_string(&file).map_err(|_| format!("its process ended with {status}"))?;
    fs::remove_file(file)?;
    for record in text.leak().split_terminator(RECORD) {
        match record.split(FIELD).collect::<Vec<_>>()[..] {
            ["figure", workload, variant, times] => {
                let times = times.split(' ').map(str::parse).collect::<Result<_, _>>()?;
                results.add([Figure::of((workload, variant), times)]);
            }
            [side @ ("most" | "least"), workload, quantity, value, bound] => {
                let target = if side == "most" {
                    Target::AtMost
                } else {
                    Target::AtLeast
                };
                results.judge(workload, quantity, value.parse()?, target(bound.parse()?));
            }
            ["depth", workload, depth] => results.depths.push((workload, depth.parse()?)),
            ["skipped", name, reason] => results.skip(name, reason),
            ["note", note] => results.note(note.into()),
            ["failure", name, cause] => results.fail(name, cause.into()),
            _ => return Err(format!("its process wrote {record:?}").into()),
        }
    }
    Ok(())
}

/// Gives a child's results to its parent.
pub fn hand_back(results: &Results) -> Outcome {
    let mut text = String::new();
    let mut write = |fields: &[&str]| text += &(fields.join(FIELD) + RECORD);
    for figure in &results.figures {
        let times: Vec<String> = figure.times.iter().map(f64::to_string).collect();
        write(&["figure", figure.key.0, figure.key.1, &times.join(" ")]);
    }
    for verdict in &results.verdicts {
        let (side, bound) = match verdict.target {
            Target::AtMost(bound) => ("most", bound),
            Target::AtLeast(bound) => ("least", bound),
        };
        let [value, bound] = [verdict.value, bound].map(|number| number.to_string());
        write(&[side, verdict.workload, &verdict.quantity, &value, &bound]);
    }
    for (workload, depth) in &results.depths {
        write(&["depth", workload, &depth.to_string()]);
    }
    for (name, reason) in &results.skipped {
        write(&["skipped", name, reason]);
    }
    results.notes.iter().for_each(|note| write(&["note", note]));
    for (name, cause) in &results.failures {
        write(&["failure", name, cause]);
    }
    Ok(fs::write(
        env::var_os(VARIABLES[1]).ok_or("no file for the results")?,
        text,
    )?)
}
