//! `cargo xtask features`

use std::process::ExitCode;

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    ensure!(arguments.is_empty(), "features takes no arguments");
    for package in workspace.published() {
        let name = package.name.as_str();
        let features = package
            .features
            .keys()
            .map(String::as_str)
            .filter(|name| *name != "default");
        let features: Vec<&str> = features.collect();
        let all = features.join(",");
        let together = (features.len() > 1).then_some(all.as_str());
        for choice in [""].into_iter().chain(features).chain(together) {
            cmd!(
                workspace.sh,
                "cargo clippy --quiet --package {name} --no-default-features --features={choice} -- -D warnings"
            )
            .run()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
