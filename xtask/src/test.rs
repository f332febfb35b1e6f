//! `cargo xtask test` and `cargo xtask gpu-test`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use suite::checker::Checker;
use suite::{Kind, Options, Program};
use xshell::cmd;

use crate::workspace::{self, Workspace};
use crate::{driver, setup};

/// Generous, since the compile-fail tests and the doc tests build while they run.
const TIMEOUT_SECONDS: u32 = 1800;

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Everything,
    /// Leaves out the tests that run cargo or read the sources.
    Driver,
}

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let options = Options::parse(arguments, TIMEOUT_SECONDS)?;
    ensure!(
        options.checker != Some(Checker::Sanitizer),
        "--sanitize is an option of gpu-test"
    );
    if options.checker.is_none() {
        return run_suite(workspace, &options, Scope::Everything);
    }
    workspace.sh.set_var("CUDA_GRAPH_DRIVER", "host");
    run_suite(workspace, &options, Scope::Driver)
}

pub fn run_on_gpu(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let options = Options::parse(arguments, TIMEOUT_SECONDS)?;
    ensure!(
        options.checker != Some(Checker::Valgrind),
        "--valgrind is an option of test"
    );
    driver::require_gpu(workspace, "gpu-test")?;
    run_suite(workspace, &options, Scope::Driver)
}

fn run_suite(workspace: &Workspace, options: &Options, scope: Scope) -> Result<ExitCode> {
    let toolkit = setup::everything(workspace)?;
    let driver = if driver::is_gpu(workspace)? {
        "gpu"
    } else {
        "host"
    };
    let mut wrapper = vec!["env".into(), format!("CUDA_GRAPH_DRIVER={driver}").into()];
    wrapper.push(driver::script(workspace).into());
    if let Some(checker) = options.checker {
        wrapper.extend(checker.wrapper(Some(toolkit.root()))?);
    }

    let features: Vec<String> = workspace
        .packages()
        .flat_map(workspace::test_features)
        .collect();
    let mut programs = build(workspace, &features, scope)?;
    // A checker would watch cargo and rustdoc too.
    if options.checker.is_none() {
        let doc_tests = format!("--workspace --doc {}", features.join(" "));
        programs.push(cargo_test("doc-tests", &doc_tests));
    }
    if scope == Scope::Everything {
        setup::ptx_tools(workspace);
        // A build of its own, since the feature would turn every other test over to it.
        let loading = "--package cuda-graph-sys --no-default-features --features dynamic-loading --test loading";
        programs.push(cargo_test("loading", loading));
    }
    // Each process has a host driver of its own, but all would share a GPU.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let jobs = if driver == "host" { cores.min(4) } else { 1 };
    suite::run(&programs, &wrapper, options, jobs)
}

fn cargo_test(name: &str, selection: &str) -> Program {
    let arguments = format!("test --no-fail-fast {selection} --");
    Program::new(Kind::Cargo, name, "cargo")
        .with_arguments(arguments.split_whitespace().map(String::from).collect())
}

fn build(workspace: &Workspace, features: &[String], scope: Scope) -> Result<Vec<Program>> {
    let mut built = workspace::executables(cmd!(
        workspace.sh,
        "cargo test --workspace --no-run {features...}"
    ))?;
    built.sort_by_key(|(artifact, _)| artifact.target.is_example());

    let mut programs = Vec::new();
    for (artifact, path) in built {
        let target = &artifact.target;
        let kind = if artifact.profile.test {
            Kind::Tests
        } else if workspace::is_self_checking(target) {
            Kind::Example
        } else {
            continue;
        };
        if scope == Scope::Driver && workspace::needs_sources(target) {
            continue;
        }
        let package = workspace
            .packages()
            .find(|package| package.id == artifact.package_id);
        let package = package.context("cargo built a test from outside the workspace")?;
        let folder = package
            .manifest_path
            .parent()
            .context("a manifest is in no folder")?;
        programs.push(Program::new(kind, &target.name, path).in_package(&package.name, folder));
    }
    Ok(programs)
}
