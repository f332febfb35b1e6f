//! PyTorch's graphs, in a process of their own.

use std::process::Command;

use crate::Outcome;
use crate::results::{Figure, Results};

pub const WORKLOADS: [&str; 4] = ["launch", "build", "chain", "wide"];

const SCRIPT: &str = include_str!("pytorch.py");
/// How the script exits where it has no PyTorch, or one that has no GPU.
const UNAVAILABLE: i32 = 77;

pub fn run(workloads: &[&'static str], results: &mut Results) -> Outcome {
    if workloads.is_empty() {
        return Ok(());
    }
    let mut python = Command::new("python3");
    let output = match python.args(["-c", SCRIPT]).args(workloads).output() {
        Ok(output) if output.status.code() != Some(UNAVAILABLE) => output,
        _ => {
            results.note("PyTorch was skipped: `python3` has no `torch` that finds a GPU".into());
            return Ok(());
        }
    };
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        let Some((name, values)) = line.split_once(' ') else {
            continue;
        };
        if name == "version" {
            results.note(format!("PyTorch {values}"));
        } else if let Some(&workload) = workloads.iter().find(|known| **known == name) {
            let times = values.split(' ').map(str::parse);
            let times = times.collect::<Result<_, _>>()?;
            results.add([Figure::of((workload, "pytorch"), times)]);
        }
    }
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}\n{errors}", output.status).into());
    }
    Ok(())
}
