//! Runs test programs and adds up their results.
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
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub use options::Options;
pub use program::{Kind, Program};
use tally::Tally;

/// Runs every program that `options` selects, through the command `wrapper` if it is not empty.
///
/// A failing program does not stop the rest. With several `jobs`, that many run at once, and each
/// one's output is shown when it ends.
pub fn run(
    programs: &[Program],
    wrapper: &[OsString],
    options: &Options,
    jobs: usize,
) -> Result<ExitCode> {
    let selected = Vec::from_iter(options.select(programs));
    let (next, total) = (AtomicUsize::new(0), Mutex::new(Tally::default()));
    let is_live = jobs.min(selected.len()) <= 1;
    let work = || -> Result<()> {
        while let Some((program, arguments)) = selected.get(next.fetch_add(1, Relaxed)) {
            if is_live {
                println!("\n--- {program}");
            }
            let start = Instant::now();
            let mut command = program.command(wrapper, arguments, options);
            let outcome = program::run_to_end(&mut command, is_live)?;
            let tally = Tally::of(program, &outcome, options.checker.as_ref());
            let mut total = total.lock().unwrap_or_else(PoisonError::into_inner);
            if !is_live {
                print!("\n--- {program}\n{}", outcome.output);
            }
            println!("--- {program}: {tally} in {:.1?}", start.elapsed());
            total.add(tally);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let others = Vec::from_iter((1..jobs).map(|_| scope.spawn(work)));
        let own = work();
        others
            .into_iter()
            .try_for_each(|it| it.join().expect("a job does not panic"))
            .and(own)
    })?;
    let total = total.into_inner().unwrap_or_else(PoisonError::into_inner);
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
