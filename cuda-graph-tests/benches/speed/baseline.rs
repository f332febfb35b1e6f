//! The fastest plain replay of a workload.
//!
//! Eager launches can slow every later replay of their process, which would flatter the optimizer.
//! So `graph` is also timed in a process that launches nothing else, on memory from outside the
//! pool, and the better time counts.

use std::env;

use crate::results::Results;
use crate::{Outcome, apart};

const VARIABLE: &str = "CUDA_GRAPH_BENCH_BASELINE";

/// Whether this process is to time only `graph`.
pub fn is_assigned() -> bool {
    env::var_os(VARIABLE).is_some()
}

/// Runs this process's workload again in such a process, and keeps any figure that is better.
pub fn improve(results: &mut Results) -> Outcome {
    let name = apart::assignment().ok_or("this process has no workload")?;
    let mut alone = Results::new(results.shown);
    apart::run(&name, &[(VARIABLE, "1")], &mut alone)?;
    if let Some((_, cause)) = alone.failures.pop() {
        return Err(cause.into());
    }
    for figure in alone.figures {
        let own = results.figures.iter_mut().find(|it| it.key == figure.key);
        if let Some(own) = own.filter(|own| figure.median < own.median) {
            *own = figure;
        }
    }
    Ok(())
}
