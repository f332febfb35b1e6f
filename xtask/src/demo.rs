//! `cargo xtask demo`

use std::process::ExitCode;

use anyhow::Result;

use crate::workspace::Workspace;
use crate::{driver, setup};

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    setup::everything(workspace)?;
    // The host driver gives no timings, so there the quicker build is the better one.
    let profile = if driver::is_gpu(workspace)? {
        "release"
    } else {
        "dev"
    };
    let demo = workspace.build_target("example", "demo", profile)?;
    suite::hand_over(driver::command(workspace, demo).args(arguments))
}
