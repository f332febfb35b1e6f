//! Times stock candle models eagerly, as a plain capture and through the wrapper.
//!
//! `cargo bench -- [--csv FILE] [--rehearse] [WORKLOAD…]`. With `CUDA_CACHE_DISABLE=1`, the first
//! call's time is that with the driver's cache empty. `--rehearse` only runs each model once.

mod measure;
mod workloads;

use std::fmt::Write;
use std::process::ExitCode;
use std::{env, fs};

use candle_core::Device;
use workloads::{WORKLOADS, Workload};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Outcome<ExitCode> {
    let (mut arguments, mut chosen) = (env::args().skip(1), Vec::new());
    let (mut csv_path, mut rehearse) = (None, false);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--bench" => {}
            "--rehearse" => rehearse = true,
            "--csv" => csv_path = Some(arguments.next().ok_or("--csv needs a file")?),
            name => chosen.push(find(name)?),
        }
    }
    if chosen.is_empty() {
        chosen.extend(&WORKLOADS);
    }
    if rehearse {
        for workload in chosen {
            let model = (workload.build)(&Device::new_cuda(0)?)?;
            println!(
                "{}: {:?}",
                workload.name,
                (model.forward)(&model.inputs[0])?
            );
        }
        return Ok(ExitCode::SUCCESS);
    }

    let (mut csv, mut passed) = (String::from("workload,variant,median_us\n"), true);
    for workload in chosen {
        match measure::measure(workload) {
            Ok(measured) => {
                passed &= measured.passed;
                for (variant, median) in measured.medians {
                    writeln!(csv, "{},{variant},{median:.1}", workload.name)?;
                }
            }
            Err(error) => {
                eprintln!("{}: {error}", workload.name);
                passed = false;
            }
        }
    }
    if let Some(path) = csv_path {
        fs::write(&path, csv).map_err(|error| format!("cannot write {path}: {error}"))?;
    }
    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn find(name: &str) -> Result<&'static Workload, String> {
    let found = WORKLOADS.iter().find(|it| it.name == name);
    found.ok_or_else(|| format!("{name} is none of {:?}", WORKLOADS.map(|it| it.name)))
}
