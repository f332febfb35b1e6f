//! `cargo xtask versions`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use crate::bindings::{self, Source};
use crate::toolkit::{OLDEST_VERSION, version_name};
use crate::workspace::Workspace;

const NEWEST_VERSION: u32 = 13_000;

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    ensure!(arguments.is_empty(), "versions takes no arguments");
    let sh = &workspace.sh;
    let packages = workspace.published_arguments();
    let functions = |version| -> Result<String> {
        Ok(sh.read_file(bindings::generate(workspace, version, &packages)?.join("functions.rs"))?)
    };

    // These declarations are the only way to the driver, so if both headers give the same ones, a
    // program built on the newer uses no symbol that the older lacks.
    let (oldest, newest) = (version_name(OLDEST_VERSION), version_name(NEWEST_VERSION));
    ensure!(
        functions(OLDEST_VERSION)? == functions(NEWEST_VERSION)?,
        "CUDA {oldest} and {newest} declare the listed functions differently"
    );

    let empty = sh.create_dir(workspace.target_dir().join("no-libclang"))?;
    let cargo = bindings::cargo_with_header(workspace, NEWEST_VERSION)?.env("LIBCLANG_PATH", empty);
    match bindings::build(workspace, cargo.arg("--package=cuda-graph-sys"))? {
        Source::CheckedIn(reason) if reason.contains("libclang") => {}
        _ => bail!("a build with a header but no libclang did not say that it fell back"),
    }
    println!(
        "Builds against CUDA {oldest} and {newest} use the same symbols, and libclang is optional."
    );
    Ok(ExitCode::SUCCESS)
}
