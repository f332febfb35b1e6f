//! The crate's checks. One that lacks a GPU or its weights is reported as ignored, with the reason.

mod decoder;
mod memory;
mod pretrained;
mod refusals;
mod support;
mod wrapper;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use candle_core::Device;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A check, by what it needs.
#[derive(Clone, Copy)]
enum Check {
    Cpu(fn(&Device) -> Outcome),
    Gpu(fn(&Device) -> Outcome),
    /// Also needs the folder that this environment variable names.
    Weights(&'static str, fn(&Device, &Path) -> Outcome),
}

type Checks = &'static [(&'static str, Check)];

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Some checks count on which address the device's allocator gives next.
    arguments.test_threads = Some(1);
    let groups = [
        ("wrapper", wrapper::CHECKS),
        ("refusals", refusals::CHECKS),
        ("memory", memory::CHECKS),
        ("decoder", decoder::CHECKS),
        ("pretrained", pretrained::CHECKS),
    ];
    let trials = groups.into_iter().flat_map(|(group, checks)| {
        checks.iter().map(move |&(name, check)| {
            Trial::ignorable_test(format!("{group}::{name}"), move || run(check))
        })
    });
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}

fn run(check: Check) -> Result<Completion, Failed> {
    let skip = |reason: String| Ok(Completion::ignored_with(reason));
    match (check, Device::new_cuda(0)) {
        (Check::Cpu(check), _) => check(&Device::Cpu)?,
        (_, Err(error)) => return skip(format!("needs a GPU: {error}")),
        (Check::Gpu(check), Ok(device)) => check(&device)?,
        (Check::Weights(variable, check), Ok(device)) => match env::var_os(variable) {
            Some(folder) => check(&device, folder.as_ref())?,
            None => return skip(format!("needs the model's folder in {variable}")),
        },
    }
    Ok(Completion::Completed)
}
