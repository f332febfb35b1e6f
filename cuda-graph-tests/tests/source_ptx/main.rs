//! Holds `cuda-graph-ptx` against real compilers. It needs no GPU.

mod builds;
mod cubin;
mod editing;
mod generated;
mod images;
mod machine_code;
mod nvrtc;
mod printing;
mod rounding;
mod styles;
#[path = "../../../cuda-graph-sys/build/toolkit.rs"]
mod toolkit;
mod tools;
mod waits;

use std::fmt::Display;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};
use tools::Workbench;

/// Why a test ended early.
#[derive(Clone)]
enum Stop {
    Skipped(String),
    Failed(String),
}

impl<E: Display> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

type Result<T = ()> = std::result::Result<T, Stop>;

fn main() -> ExitCode {
    let trials = [
        waits::trials(),
        styles::trials(),
        printing::trials(),
        images::trials(),
        generated::trials(),
        rounding::trials(),
    ];
    libtest_mimic::run(
        &Arguments::from_args(),
        trials.into_iter().flatten().collect(),
    )
    .exit_code()
}

fn trial(name: &str, test: impl FnOnce(&Workbench) -> Result + Send + 'static) -> Trial {
    let folder = name.to_owned();
    Trial::ignorable_test(name, move || {
        match Workbench::new(&folder).and_then(|bench| test(&bench)) {
            Ok(()) => Ok(Completion::Completed),
            Err(Stop::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
            Err(Stop::Failed(reason)) => Err(reason.into()),
        }
    })
}
