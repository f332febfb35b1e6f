//! `cargo xtask bench`

use std::process::ExitCode;

use anyhow::Result;

use crate::workspace::Workspace;
use crate::{driver, setup};

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    driver::require_gpu(workspace, "bench")?;
    setup::everything(workspace)?;
    let speed = workspace.build_target("bench", "speed", "release")?;
    suite::hand_over(
        driver::command(workspace, speed)
            .arg("--bench")
            .args(arguments),
    )
}
