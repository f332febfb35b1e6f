//! `cargo xtask exec`

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::workspace::Workspace;
use crate::{driver, setup};

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let skipped = usize::from(arguments.first().is_some_and(|first| first == "--"));
    let (program, arguments) = arguments[skipped..]
        .split_first()
        .context("usage: cargo xtask exec -- COMMAND...")?;
    let toolkit = setup::everything(workspace)?;

    // The driver is built first and the variables are set after, since a new CUDA_PATH would make
    // cargo rebuild it.
    let mut path = toolkit.root().join("bin").into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    let mut command = driver::command(workspace, "env");
    for (name, value) in [("CUDA_PATH", toolkit.root().as_os_str()), ("PATH", &path)] {
        command.arg(format!("{name}={}", value.display()));
    }
    suite::hand_over(command.arg(program).args(arguments))
}
