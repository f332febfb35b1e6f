//! Running programs on a driver. `.cargo/with-driver` makes the choice, as it does for cargo.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;

/// The script to put before a command.
pub fn script(workspace: &Workspace) -> PathBuf {
    workspace.root().join(".cargo/with-driver")
}

/// Whether programs will run on a GPU. If not, this builds the host driver and says so.
pub fn is_gpu(workspace: &Workspace) -> Result<bool> {
    let script = script(workspace);
    let gpu = cmd!(workspace.sh, "{script} printenv CUDA_GRAPH_DRIVER").read()? == "gpu";
    if !gpu {
        eprintln!("Using the host driver, which stands in for a GPU and gives no timings.");
    }
    Ok(gpu)
}

/// Fails, saying why, unless the real driver has a device.
pub fn require_gpu(workspace: &Workspace, command: &str) -> Result<()> {
    let forced = workspace
        .sh
        .var("CUDA_GRAPH_DRIVER")
        .is_ok_and(|driver| driver == "host");
    ensure!(
        !forced,
        "{command} needs a GPU, but CUDA_GRAPH_DRIVER is set to host"
    );
    let device = suite::probe::device_name().with_context(|| format!("{command} needs a GPU"))?;
    println!("device: {device}");
    workspace.sh.set_var("CUDA_GRAPH_DRIVER", "gpu");
    Ok(())
}

/// A command that runs `program` on the chosen driver, in the folder that the user is in.
pub fn command(workspace: &Workspace, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(script(workspace));
    command.arg(program);
    command.envs(
        workspace
            .sh
            .var_os("CUDA_GRAPH_DRIVER")
            .map(|driver| ("CUDA_GRAPH_DRIVER", driver)),
    );
    command
}
