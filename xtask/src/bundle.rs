//! `cargo xtask bundle`

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, path};

use anyhow::{Context, Result, bail};
use cargo_metadata::Target;
use suite::layout;
use xshell::cmd;

use crate::setup;
use crate::workspace::{self, TESTS_PACKAGE, Workspace};

const USAGE: &str = "usage: cargo xtask bundle DIR [--only NAME...]";
const MIB: f64 = 1024.0 * 1024.0;

/// The benchmarks, and the examples that print times.
const TIMED: [&str; 4] = ["speed", "demo", "generate", "library_timings"];
const FOLDERS: [&str; 4] = [
    layout::TESTS,
    layout::EXAMPLES,
    layout::TOOLS,
    layout::BENCHES,
];

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let (bundle, only) = match arguments {
        [folder] if !folder.starts_with('-') => (folder, &[][..]),
        [folder, flag, names @ ..] if flag == "--only" && !names.is_empty() => (folder, names),
        _ => bail!(USAGE),
    };
    let bundle = path::absolute(bundle)?;
    let only: Vec<&str> = only
        .iter()
        .map(String::as_str)
        .filter(|name| *name != "--only")
        .collect();
    let targets = select(workspace, &only)?;
    require_replaceable(&bundle)?;
    setup::everything(workspace)?;
    let files = build(workspace, &targets)?;

    let sh = &workspace.sh;
    for folder in FOLDERS {
        sh.remove_path(bundle.join(folder))?;
        sh.create_dir(bundle.join(folder))?;
    }
    let mut total = 0.0;
    for (name, source) in files {
        let copy = bundle.join(&name);
        cmd!(sh, "strip -o {copy} {source}").quiet().run()?;
        let size = fs::metadata(copy)?.len() as f64 / MIB;
        println!("{size:6.1} MiB  {}", name.display());
        total += size;
    }
    println!("{total:6.1} MiB  in {}", bundle.display());
    Ok(ExitCode::SUCCESS)
}

/// Cargo's word for the target's kind and its folder in a bundle, if it belongs in one.
fn place(target: &Target) -> Option<(&'static str, &'static str)> {
    if workspace::is_self_checking(target) {
        Some(("example", layout::EXAMPLES))
    } else if target.is_example() {
        Some(("example", layout::TOOLS))
    } else if target.is_bench() {
        Some(("bench", layout::BENCHES))
    } else {
        (target.is_test() && !workspace::needs_sources(target)).then_some(("test", layout::TESTS))
    }
}

/// The targets that `only` names, each by its own name or its folder's. All, if it names none.
fn select<'w>(workspace: &'w Workspace, only: &[&str]) -> Result<Vec<&'w Target>> {
    let targets = &workspace.package(TESTS_PACKAGE)?.targets;
    let mut targets: Vec<&Target> = targets
        .iter()
        .filter(|target| place(target).is_some())
        .collect();
    let is_called = |target: &Target, name: &str| {
        target.name == name || place(target).is_some_and(|(_, folder)| folder == name)
    };
    if let Some(name) = only
        .iter()
        .find(|name| !targets.iter().any(|target| is_called(target, name)))
    {
        let known: Vec<&str> = targets.iter().map(|target| target.name.as_str()).collect();
        bail!("nothing is called {name:?}; choose from {known:?} or {FOLDERS:?}");
    }
    targets.retain(|target| only.is_empty() || only.iter().any(|name| is_called(target, name)));
    Ok(targets)
}

/// The arguments that make cargo build `targets`.
fn selection(workspace: &Workspace, targets: &[&Target]) -> Result<Vec<String>> {
    let package = workspace.package(TESTS_PACKAGE)?;
    let mut selection: Vec<String> = workspace::test_features(package).collect();
    for target in targets {
        selection.extend(place(target).map(|(kind, _)| format!("--{kind}={}", target.name)));
        let features = target.required_features.iter();
        selection.extend(features.map(|name| format!("--features={name}")));
    }
    Ok(selection)
}

/// Returns each program's path in the bundle and where cargo put it.
fn build(workspace: &Workspace, targets: &[&Target]) -> Result<Vec<(PathBuf, PathBuf)>> {
    let sh = &workspace.sh;
    // What nothing times is built for size.
    let small = [TESTS_PACKAGE, "cuda-graph"]
        .into_iter()
        .flat_map(|package| {
            ["opt-level='z'", "codegen-units=1"]
                .map(|setting| format!("--config=profile.release.package.{package}.{setting}"))
        });
    let is_timed = |target: &&Target| TIMED.contains(&target.name.as_str());
    let (timed, others): (Vec<&Target>, _) =
        targets.iter().partition(|it| is_timed(it) && !it.is_test());
    let mut built = Vec::new();
    for (group, profile) in [(timed, Vec::new()), (others, small.collect())] {
        if !group.is_empty() {
            let selection = selection(workspace, &group)?;
            built.extend(workspace::executables(cmd!(
                sh,
                "cargo build --release {profile...} --package {TESTS_PACKAGE} {selection...}"
            ))?);
        }
    }

    // `run` only starts other programs, so it is not worth an optimized build.
    let (_, run) = workspace::executables(cmd!(sh, "cargo build --package suite --bin run"))?
        .pop()
        .context("cargo did not build `run`")?;
    let placed = built.into_iter().filter_map(|(artifact, path)| {
        let (_, folder) = place(&artifact.target)?;
        Some((Path::new(folder).join(&artifact.target.name), path))
    });
    Ok([("run".into(), run)].into_iter().chain(placed).collect())
}

/// Bundling deletes the old programs, which must not happen to a folder of someone's sources.
fn require_replaceable(bundle: &Path) -> Result<()> {
    let is_bundle = bundle.join("run").is_file() && !bundle.join("Cargo.toml").exists();
    if let Some(folder) = FOLDERS
        .iter()
        .find(|folder| !is_bundle && bundle.join(folder).exists())
    {
        bail!(
            "{} is not a bundle, and its folder {folder:?} would be replaced",
            bundle.display()
        );
    }
    Ok(())
}
