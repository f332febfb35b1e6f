//! The memory checkers that the suite can run under.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::probe;
use crate::program::{Outcome, run_to_end};

/// Replaces a checker's default options, to try another tool or to leave out leaks.
const OPTIONS_VARIABLE: &str = "CUDA_GRAPH_CHECKER_OPTIONS";
/// The exit code that we ask a checker to give when it finds an error.
const FOUND_ERRORS: i32 = 86;

/// A tool that watches a program's memory accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checker {
    /// compute-sanitizer's memcheck, for a GPU.
    Sanitizer,
    /// valgrind's memcheck, for the host driver.
    Valgrind,
}

impl Checker {
    fn name(self) -> &'static str {
        match self {
            Self::Sanitizer => "compute-sanitizer",
            Self::Valgrind => "valgrind",
        }
    }

    fn default_options(self) -> &'static str {
        match self {
            // Tests provoke API errors on purpose, and some binaries never call the driver.
            Self::Sanitizer => {
                "--tool memcheck --leak-check full --target-processes all \
                 --report-api-errors no --require-cuda-init no"
            }
            // Without fair scheduling, a thread that spins can starve the one it waits for.
            // Graphviz has leaks of its own.
            Self::Valgrind => {
                "--quiet --leak-check=full --show-leak-kinds=definite \
                 --errors-for-leak-kinds=definite --trace-children=yes --fair-sched=yes \
                 --trace-children-skip=*/dot"
            }
        }
    }

    /// Further options for the program `name`, which go behind [`Self::wrapper`].
    pub(crate) fn options_for(self, name: &str) -> &'static [&'static str] {
        match (self, name) {
            // The tool's own code can fault when many launches of a loop are queued, as `tune`'s are.
            (Self::Sanitizer, "tune") => &["--force-blocking-launches"],
            _ => &[],
        }
    }

    /// The command to put before a program, once the checker is known to work on this machine.
    ///
    /// The running executable must call [`probe::overrun_if_asked`] at its start.
    pub fn wrapper(self, toolkit_root: Option<&Path>) -> Result<Vec<OsString>> {
        let tool = self.find(toolkit_root)?;
        if self == Self::Sanitizer {
            require_report_of_overrun(&tool)?;
        }
        let options = env::var(OPTIONS_VARIABLE).unwrap_or_else(|_| self.default_options().into());
        let mut wrapper = vec![tool.into_os_string()];
        wrapper.extend(options.split_whitespace().map(OsString::from));
        match self {
            Self::Sanitizer => {
                wrapper.extend(["--error-exitcode".into(), FOUND_ERRORS.to_string().into()])
            }
            Self::Valgrind => wrapper.push(format!("--error-exitcode={FOUND_ERRORS}").into()),
        }
        Ok(wrapper)
    }

    fn find(self, toolkit_root: Option<&Path>) -> Result<PathBuf> {
        let roots = ["CUDA_PATH", "CUDA_HOME"]
            .into_iter()
            .filter_map(env::var_os)
            .map(PathBuf::from);
        let roots = roots
            .chain(toolkit_root.map(Path::to_owned))
            .chain(["/usr/local/cuda".into()]);
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .chain(roots.map(|root| root.join("bin")))
            .map(|folder| folder.join(self.name()))
            .find(|tool| tool.is_file())
            .with_context(|| format!("cannot find {}; install it and put it on PATH", self.name()))
    }

    /// What the checker held against a program, if anything.
    pub(crate) fn complaint(self, outcome: &Outcome) -> Option<String> {
        // compute-sanitizer reports some of its own failures in text only.
        let line = outcome
            .output
            .lines()
            .filter_map(|line| Some(line.split_once("========= ")?.1))
            .filter(|_| self == Self::Sanitizer)
            .find(|line| {
                let summary = line.strip_prefix("ERROR SUMMARY: ");
                summary.map_or(line.contains("Error:"), |count| !count.starts_with("0 "))
            });
        let found = (outcome.status.code() == Some(FOUND_ERRORS)).then_some("found errors");
        line.or(found)
            .map(|text| format!("{}: {text}", self.name()))
    }
}

/// On some virtual machines the sanitizer starts but sees nothing, which would pass for clean.
fn require_report_of_overrun(sanitizer: &Path) -> Result<()> {
    let mut command = Command::new("timeout");
    command
        .args(["--kill-after=10", "120"])
        .arg(sanitizer)
        .args(["--tool", "memcheck"]);
    command
        .arg(env::current_exe()?)
        .arg(probe::OVERRUN_ARGUMENT);
    let Outcome { status, output } = run_to_end(&mut command, false)?;
    ensure!(
        output.contains("Invalid __global__ write"),
        "compute-sanitizer does not work on this device: it missed a deliberate out-of-bounds \
         write, so nothing was checked. It ended with {status} and said:\n{output}"
    );
    println!("compute-sanitizer works here: it caught a deliberate out-of-bounds write");
    Ok(())
}
