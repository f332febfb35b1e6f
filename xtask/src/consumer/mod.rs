//! `cargo xtask consumer`: uses the published crates from outside the checkout, as a user would.

mod page;
mod sources;
mod with_candle;

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, cmd};

use crate::bindings::{self, Source};
use crate::workspace::{self, Workspace};
use crate::{driver, setup, toolkit};

const USAGE: &str = "usage: cargo xtask consumer [--candle] [--keep FILE]";
const EXAMPLES: &str = "examples";
const TUTORIAL: &str = "docs/tutorial.md";
/// The sources of the outside crates.
const FILES: &str = "xtask/consumer";
const CUDARC: [&str; 3] = [
    "cudarc@0.19",
    "--no-default-features",
    "--features=std,driver,nvrtc,dynamic-loading,cuda-13000",
];
const NVRTC: &str = ".toolkit/ptx-tools/nvidia/cu13/lib";

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let (mut candle, mut keep, mut arguments) = (false, None, arguments.iter());
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--candle" => candle = true,
            "--keep" => keep = Some(path::absolute(arguments.next().context(USAGE)?)?),
            _ => bail!(USAGE),
        }
    }
    let keep = |program: PathBuf| {
        let Some(file) = &keep else { return Ok(()) };
        let sh = &workspace.sh;
        sh.create_dir(file.parent().context("--keep needs a file's name")?)?;
        Ok(cmd!(sh, "strip -o {file} {program}").run()?)
    };

    let scratch = workspace.sh.create_temp_dir()?;
    let consumer = Consumer {
        workspace,
        scratch: scratch.path(),
        patches: sources::package_workspace(workspace, scratch.path())?,
        url: sources::commit(&workspace.sh, scratch.path())?,
    };
    if candle {
        consumer.build_candle(keep)?;
        return Ok(ExitCode::SUCCESS);
    }
    // The host driver needs this. The consumers see none of it, but for the tutorial's nvcc.
    let nvcc = setup::everything(workspace)?.nvcc();
    driver::is_gpu(workspace)?;
    consumer.run_quick_start(keep)?;
    let tutorial = consumer.follow_tutorial(&nvcc.context("the toolkit has no nvcc")?)?;
    consumer.run_more_tests(&tutorial)?;
    consumer.resolve_candle()?;
    Ok(ExitCode::SUCCESS)
}

struct Consumer<'a> {
    workspace: &'a Workspace,
    scratch: &'a Path,
    /// The manifest section that puts the unpacked crates in the place of released ones.
    patches: String,
    /// Of a git repository that has the working tree.
    url: String,
}

impl Consumer<'_> {
    fn run_quick_start(&self, keep: impl Fn(PathBuf) -> Result<()>) -> Result<()> {
        let program = self.build_quick_start("")?;
        self.require_fallback()?;
        self.require_success("The quick start", "the packaged crates", &program)?;
        keep(program)?;

        let program = self
            .build_quick_start(r#", default-features = false, features = ["dynamic-loading"]"#)?;
        self.require_success("The quick start", "dynamic-loading", &program)?;
        require_advice_without_driver(&program)
    }

    fn build_quick_start(&self, options: &str) -> Result<PathBuf> {
        let (sh, folder) = (&self.workspace.sh, self.scratch.join("consumer"));
        let version = &self.workspace.package("cuda-graph")?.version;
        let manifest = format!(
            "[package]\nname = \"consumer\"\nedition = \"2024\"\n\n\
             [dependencies]\ncuda-graph = {{ version = \"{version}\"{options} }}\n\n{}",
            self.patches
        );
        sh.write_file(folder.join("Cargo.toml"), manifest)?;
        let sources = sh.create_dir(folder.join("src"))?;
        sh.copy_file(
            format!("{EXAMPLES}/quick_start.rs"),
            sources.join("main.rs"),
        )?;
        sh.copy_file(format!("{EXAMPLES}/axpy.ptx"), sources)?;
        // Another project's new release should not fail this one's checks.
        sh.copy_file("Cargo.lock", &folder)?;
        let built = workspace::executables(self.cargo(&folder, "build"))?.pop();
        Ok(built.context("cargo built no program")?.1)
    }

    /// Takes away this workspace's settings, our toolkit, libclang and any driver of ours.
    fn outside<'c>(&self, command: Cmd<'c>) -> Cmd<'c> {
        let command = toolkit::VARIABLES.iter().fold(command, Cmd::env_remove);
        let command = match suite::probe::device_name() {
            Ok(_) => command.env("CUDA_GRAPH_DRIVER", "host"),
            Err(_) => command.env_remove("CUDA_GRAPH_DRIVER"),
        };
        let target_dir = self.workspace.target_dir().join("consumer");
        command
            // This folder has none, and keeps its path from run to run, so nothing is rebuilt.
            .env("LIBCLANG_PATH", self.workspace.root().join(FILES))
            .env("CARGO_TARGET_DIR", target_dir)
            // Optimizing the host driver would take longer than all the rest of this command.
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
    }

    fn cargo(&self, folder: &Path, command: &str) -> Cmd<'_> {
        let sh = &self.workspace.sh;
        self.outside(cmd!(sh, "env --chdir {folder} cargo {command}"))
    }

    fn require_fallback(&self) -> Result<()> {
        let cargo = self.cargo(&self.scratch.join("consumer"), "build");
        match bindings::build(self.workspace, cargo)? {
            Source::CheckedIn(_) => Ok(()),
            Source::Header(_) => {
                bail!("the consumer found a toolkit and libclang, which it must do without")
            }
        }
    }

    /// Returns the folder of its crate. Every later command has `nvcc` on its path too.
    fn follow_tutorial(&self, nvcc: &Path) -> Result<PathBuf> {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let tools = nvcc.parent().map(Path::to_owned).into_iter();
        let path = env::join_paths(tools.chain(env::split_paths(&inherited)))?;
        self.workspace.sh.set_var("PATH", path);
        let folder = page::follow(&self.workspace.sh, TUTORIAL, self.scratch, |shell| {
            self.outside(shell).env("URL", &self.url)
        })?;
        println!("The tutorial works with a git URL.");
        Ok(folder)
    }

    /// Adds tests of races and of cudarc to the tutorial's crate, whose host driver is built.
    fn run_more_tests(&self, folder: &Path) -> Result<()> {
        let sh = &self.workspace.sh;
        for name in ["bump.ptx", "own_kernel.rs", "with_cudarc.rs"] {
            sh.copy_file(format!("{FILES}/{name}"), folder.join("tests"))?;
        }
        let add = self.cargo(folder, "add").args(["--quiet", "--dev"]);
        add.args(CUDARC).run()?;
        let nvrtc = self.workspace.root().join(NVRTC);
        let cargo_test = || self.cargo(folder, "test").env("LD_LIBRARY_PATH", &nvrtc);
        let mut passing = cargo_test().arg("--quiet");
        if !nvrtc.exists() {
            println!("Skipped the test of NVRTC, which `cargo xtask test` installs.");
            passing = passing.args(["--", "--skip=nvrtc"]);
        }
        passing.run()?;

        let racing = cargo_test().args(["--test=own_kernel", "--", "--ignored"]);
        let output = racing.ignore_status().output()?;
        let message = String::from_utf8_lossy(&output.stderr);
        ensure!(
            !output.status.success() && message.contains("graph race: in kernel `bump`"),
            "the test with a race ended with {}, and did not explain it: {message}",
            output.status,
        );
        println!("An outside crate's kernels run on the host driver, and its race fails a test.");
        Ok(())
    }

    fn require_success(&self, what: &str, way: &str, program: &Path) -> Result<()> {
        let status = driver::command(self.workspace, program).status()?;
        ensure!(
            status.success(),
            "{what}, built with {way}, ended with {status}"
        );
        println!("{what} runs with {way}.");
        Ok(())
    }
}

fn require_advice_without_driver(program: &Path) -> Result<()> {
    if suite::probe::device_name().is_ok() {
        println!("Skipped the run with no driver: this machine has one.");
        return Ok(());
    }
    let output = Command::new(program).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(1) && message.contains("install NVIDIA's driver"),
        "with no driver, the quick start ended with {} and gave no advice: {message}",
        output.status,
    );
    print!("With no driver it says: {message}");
    Ok(())
}
