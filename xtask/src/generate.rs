//! `cargo xtask generate`

use std::process::ExitCode;

use anyhow::Result;

use crate::workspace::Workspace;
use crate::{driver, setup};

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    setup::everything(workspace)?;
    driver::is_gpu(workspace)?;
    let generate = workspace.build_target("example", "generate", "release")?;
    suite::hand_over(driver::command(workspace, generate).args(arguments))
}
