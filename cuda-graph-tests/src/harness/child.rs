//! Runs one test in a new process of this same program.

use std::{
    env,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use super::{Case, watch};

const TEST_VARIABLE: &str = "CUDA_GRAPH_ISOLATED_TEST";

/// How long past its own watchdog a child may take to start and to exit.
const GRACE: Duration = Duration::from_secs(10);

/// The parent's side. The child writes to the parent's own output.
pub fn run(case: &Case) -> Result<(), String> {
    let name = case.name;
    let status = wait_for_child(case)
        .map_err(|error| format!("cannot run a process for {name}: {error}"))?
        .ok_or_else(|| format!("{name} hung, and its process was killed"))?;
    match (case.needs.crashes(), status.signal()) {
        (true, Some(_)) => Ok(()),
        (true, None) => Err(format!("{name} should crash, but ended with {status}")),
        (false, _) if status.success() => Ok(()),
        (false, _) => Err(format!("{name} ended with {status}; its output is above")),
    }
}

fn wait_for_child(case: &Case) -> std::io::Result<Option<ExitStatus>> {
    let mut child = Command::new(env::current_exe()?)
        .env(TEST_VARIABLE, case.name)
        .envs(case.needs.variables())
        .stdin(Stdio::null())
        .spawn()?;
    let (start, limit) = (Instant::now(), case.needs.time_limit());
    while start.elapsed() < limit.saturating_add(GRACE) {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait()?;
    Ok(None)
}

/// The test that this process was started for, if it is a child.
pub fn assigned_test() -> Option<String> {
    env::var(TEST_VARIABLE).ok()
}

/// The child's side. Returns whether the test passed.
pub fn serve(case: &Case) -> bool {
    if case.needs.crashes() {
        let no_core_file = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the limit is valid for a read.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_file) };
    }
    watch::run(case)
        .inspect_err(|problem| eprintln!("{problem}"))
        .is_ok()
}
