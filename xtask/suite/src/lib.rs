//! Runs test programs one after another and adds up their results.
//!
//! `cargo xtask test` and a bundle's `run` share this, so a result means the same in both.

pub mod checker;
pub mod layout;
mod options;
pub mod probe;
mod program;
mod tally;

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use options::Options;
pub use program::{Kind, Program};
use tally::Tally;

/// Runs every program that `options` selects, through the command `wrapper` if it is not empty.
///
/// A failing program does not stop the rest.
pub fn run(programs: &[Program], wrapper: &[OsString], options: &Options) -> Result<ExitCode> {
    let mut total = Tally::default();
    for (program, arguments) in options.select(programs) {
        println!("\n--- {program}");
        let start = Instant::now();
        let mut command = program.command(wrapper, &arguments, options);
        let outcome = program::run_to_end(&mut command, true)?;
        let tally = Tally::of(program, &outcome, options.checker.as_ref());
        println!("--- {program}: {tally} in {:.1?}", start.elapsed());
        total.add(tally);
    }
    ensure!(!total.is_empty(), "no test or example matches");

    println!();
    for name in &total.failed {
        println!("FAILED {name}");
    }
    println!("{total}");
    Ok(if total.failed.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Runs one program on this terminal, and returns its exit code for `main` to pass on.
pub fn hand_over(command: &mut Command) -> Result<ExitCode> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    let code = status
        .code()
        .with_context(|| format!("{command:?} ended with {status}"))?;
    Ok(ExitCode::from(code as u8))
}
