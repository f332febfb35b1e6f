//! `cargo xtask api`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Package;
use xshell::cmd;

use crate::released;
use crate::workspace::{self, Workspace};

/// The format of rustdoc's JSON that our version of `public-api` reads. Update them together.
const JSON_FORMAT: u32 = 57;
const TOOLCHAIN: &str = "1.95";

/// Published only because `cuda-graph` needs it, at an exact version. It promises no API.
const INTERNAL: &str = "cuda-graph-ptx";

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let check = crate::wants_check(arguments)?;
    let sh = &workspace.sh;
    // This needs no rustdoc, so it holds on every toolchain.
    if check {
        released::check(sh)?;
    }
    let mut changed = false;
    for package in workspace.published().filter(|it| it.name != INTERNAL) {
        let json = document(workspace, package)?;
        if !sh
            .read_file(&json)?
            .contains(&format!("\"format_version\":{JSON_FORMAT}"))
        {
            ensure!(
                check,
                "this toolchain's rustdoc has another JSON format; use Rust {TOOLCHAIN}"
            );
            println!("Skipped: the API can be compared only with the rustdoc of Rust {TOOLCHAIN}.");
            return Ok(ExitCode::SUCCESS);
        }
        let current = list(workspace, package, &json)?;
        let snapshot = format!("api/{}.txt", package.name);
        changed |= print_changes(&sh.read_file(&snapshot).unwrap_or_default(), &current);
        if !check {
            sh.write_file(snapshot, current + "\n")?;
        }
    }
    ensure!(
        !(check && changed),
        "the public API changed; if that is meant, run `cargo xtask api`"
    );
    println!("The snapshots in api/ match the public API.");
    Ok(ExitCode::SUCCESS)
}

fn document(workspace: &Workspace, package: &Package) -> Result<PathBuf> {
    let name = package.name.as_str();
    // Without bindgen, the list does not depend on this machine's header.
    let features = package
        .features
        .keys()
        .filter(|name| !["default", "bindgen"].contains(&name.as_str()));
    let features = features.map(|name| format!("--features={name}"));
    // Build scripts watch RUSTC_BOOTSTRAP, so sharing a target folder would rebuild it twice.
    let target_dir = workspace.target_dir().join("api");
    cmd!(
        workspace.sh,
        "cargo rustdoc --quiet --package {name} --lib --no-default-features {features...}"
    )
    .arg("--target-dir")
    .arg(&target_dir)
    .args(["-Zunstable-options", "--output-format=json"])
    .env("RUSTC_BOOTSTRAP", "1")
    .run()?;
    Ok(target_dir.join(format!("doc/{}.json", name.replace('-', "_"))))
}

fn list(workspace: &Workspace, package: &Package, json: &Path) -> Result<String> {
    let sh = &workspace.sh;
    let built = workspace::executables(cmd!(
        sh,
        "cargo build --quiet --package xtask --bin list-api --features api"
    ))?;
    let (_, lister) = built.first().context("cargo did not build list-api")?;
    // Every generated type has the same derives, which would bury the declarations.
    let brief = package.name.ends_with("-sys").then_some("--brief");
    Ok(cmd!(sh, "{lister} {json} {brief...}").read()?)
}

/// Returns whether there were any.
fn print_changes(old: &str, new: &str) -> bool {
    let [old, new] = [old, new].map(|text| text.lines().collect::<BTreeSet<_>>());
    old.difference(&new).for_each(|item| println!("- {item}"));
    new.difference(&old).for_each(|item| println!("+ {item}"));
    old != new
}
