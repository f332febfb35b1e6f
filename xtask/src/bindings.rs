//! `cargo xtask bindings`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::Message;
use xshell::{Cmd, cmd};

use crate::setup;
use crate::toolkit::OLDEST_VERSION;
use crate::workspace::{self, Workspace};

pub const CHECKED_IN: &str = "cuda-graph-sys/src/generated";

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let check = crate::wants_check(arguments)?;
    let sh = &workspace.sh;
    // The oldest header, so that code which compiles with the copy compiles with every header.
    let generated = generate(
        workspace,
        OLDEST_VERSION,
        &["--package=cuda-graph-sys".into()],
    )?;
    for name in ["types.rs", "functions.rs"] {
        let (fresh, copy) = (
            sh.read_file(generated.join(name))?,
            format!("{CHECKED_IN}/{name}"),
        );
        if sh.read_file(&copy).is_ok_and(|text| text == fresh) {
            continue;
        }
        ensure!(!check, "{copy} is stale; run `cargo xtask bindings`");
        sh.write_file(copy, fresh)?;
    }
    println!("The checked-in bindings are fresh.");
    Ok(ExitCode::SUCCESS)
}

/// Builds `packages` against the header of `version`, and returns the folder of bindgen's output.
pub fn generate(workspace: &Workspace, version: u32, packages: &[String]) -> Result<PathBuf> {
    setup::libclang(workspace)?;
    match build(
        workspace,
        cargo_with_header(workspace, version)?.args(packages),
    )? {
        Source::Header(folder) => Ok(folder),
        Source::CheckedIn(reason) => bail!("bindgen did not run: {reason}"),
    }
}

/// Where a build took its declarations from.
pub enum Source {
    Header(PathBuf),
    CheckedIn(String),
}

/// A `cargo build` with a target folder of its own, since another header rebuilds everything.
pub fn cargo_with_header(workspace: &Workspace, version: u32) -> Result<Cmd<'_>> {
    let headers = setup::headers(workspace, version)?;
    let target_dir = workspace.target_dir().join("headers");
    Ok(
        cmd!(workspace.sh, "cargo build --target-dir {target_dir}")
            .env("CUDA_PATH", headers.root()),
    )
}

/// Runs a cargo command that builds `cuda-graph-sys` with the `bindgen` feature.
pub fn build(workspace: &Workspace, cargo: Cmd<'_>) -> Result<Source> {
    let out_dir = workspace::messages(cargo)?
        .into_iter()
        .find_map(|message| match message {
            Message::BuildScriptExecuted(script)
                if script.package_id.repr.contains("cuda-graph-sys") =>
            {
                Some(script.out_dir.into_std_path_buf())
            }
            _ => None,
        });
    let out_dir = out_dir.context("cargo did not run the build script of cuda-graph-sys")?;
    let printed = workspace.sh.read_file(out_dir.with_file_name("output"))?;
    let warning = printed
        .lines()
        .find_map(|line| line.strip_prefix("cargo::warning="));
    Ok(warning.map_or(Source::Header(out_dir), |reason| {
        Source::CheckedIn(reason.to_owned())
    }))
}
