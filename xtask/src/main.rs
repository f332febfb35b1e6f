//! The project's commands. Each has a file of its own.

mod api;
mod bench;
mod bindings;
mod bundle;
mod candle;
mod consumer;
mod demo;
mod driver;
mod exec;
mod features;
mod generate;
mod released;
mod setup;
mod test;
#[path = "../../cuda-graph-sys/build/toolkit.rs"]
mod toolkit;
mod versions;
mod workspace;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::workspace::Workspace;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  demo [--size N]                   solve a Poisson problem eagerly and as a graph
  test [--valgrind] [FILTER...]     run every test that this machine can run
  gpu-test [--sanitize] [FILTER...] run the suite on the real driver
  bench [--csv FILE] [FILTER...]    run the benchmarks on a GPU
  generate [ARGS]                   generate text with the language-model example
  bundle DIR [--only NAME...]       prebuild tests, benches and examples for a machine with no Rust
  exec -- COMMAND...                run a command with the toolkit and a driver
  bindings [--check]                regenerate the checked-in bindings
  versions                          build against the CUDA 12.8 and 13.0 headers
  features                          check each feature alone and all together
  api [--check]                     update the snapshots of the public API, or check them
  consumer [--candle] [--keep FILE] use the packages and the tutorial from outside the checkout

CUDA_GRAPH_DRIVER=host or gpu forces a driver.";

fn main() -> ExitCode {
    dispatch().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn dispatch() -> Result<ExitCode> {
    if suite::probe::overrun_if_asked()? {
        return Ok(ExitCode::SUCCESS);
    }
    let arguments: Vec<String> = env::args().skip(1).collect();
    let Some((command, rest)) = arguments.split_first() else {
        bail!("expected a command\n{USAGE}")
    };
    let run = match command.as_str() {
        "api" => api::run,
        "bench" => bench::run,
        "bindings" => bindings::run,
        "bundle" => bundle::run,
        "consumer" => consumer::run,
        "demo" => demo::run,
        "exec" => exec::run,
        "features" => features::run,
        "generate" => generate::run,
        "gpu-test" => test::run_on_gpu,
        "test" => test::run,
        "versions" => versions::run,
        "help" | "--help" | "-h" => {
            println!("{USAGE}");
            return Ok(ExitCode::SUCCESS);
        }
        other => bail!("unknown command {other:?}\n{USAGE}"),
    };
    run(&Workspace::load()?, rest)
}

/// Reads the arguments of a command whose only option is `--check`.
fn wants_check(arguments: &[String]) -> Result<bool> {
    match arguments {
        [] => Ok(false),
        [flag] if flag == "--check" => Ok(true),
        _ => bail!("expected --check or nothing, but got {arguments:?}"),
    }
}
