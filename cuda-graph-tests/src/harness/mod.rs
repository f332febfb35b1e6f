//! Decides where each test runs, and reports as libtest does.

mod case;
mod child;
mod need;
mod watch;

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::OnceLock,
    thread,
};

pub use case::{Case, Verdict};
use libtest_mimic::{Arguments, Completion, Failed, Trial};
pub use need::{Need, Needs, under_sanitizer};

use crate::{host_driver, raw};

/// The `main` of a test program, given each module's `cases()`.
pub fn run(modules: impl IntoIterator<Item = Vec<Case>>) -> ExitCode {
    let mut cases = modules.into_iter().flatten();
    let passed = if let Some(name) = child::assigned_test() {
        let case = cases.find(|case| case.name == name);
        child::serve(&case.expect("the parent names one of its own tests"))
    } else {
        let mut arguments = Arguments::from_args();
        arguments.test_threads = Some(1);
        let trials = cases.map(|case| Trial::ignorable_test(case.name, move || run_case(&case)));
        !libtest_mimic::run(&arguments, trials.collect()).has_failed()
    };

    let code = if passed { 0 } else { 101 };
    if watch::has_hung() {
        let _ = io::stdout().flush();
        // SAFETY: this only ends the process. The driver's exit handlers could wait for ever.
        unsafe { libc::_exit(code.into()) }
    }
    ExitCode::from(code)
}

fn run_case(case: &Case) -> Result<Completion, Failed> {
    if let Some(reason) = case.needs.unmet() {
        return Ok(Completion::ignored_with(reason));
    }
    if case.needs.own_process() || watch::is_spoilt() {
        child::run(case)?;
    } else {
        keep_gpu_context()?;
        watch::run(case)?;
    }
    Ok(Completion::Completed)
}

/// Making a context takes a GPU far longer than most tests do. The host driver's is left to the
/// tests, which count its handles.
fn keep_gpu_context() -> Result<(), &'static str> {
    static KEPT: OnceLock<Option<raw::Context>> = OnceLock::new();
    if host_driver::is_present() {
        return Ok(());
    }
    let kept = KEPT.get_or_init(|| thread::spawn(|| raw::Context::new(0)).join().ok());
    kept.as_ref().map(drop).ok_or("no usable CUDA device")
}
