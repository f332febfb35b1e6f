//! `cargo xtask consumer`: builds the quick start as a crate outside the checkout, as a user would,
//! and runs that crate's own tests on the host driver.

use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, cmd};

use crate::bindings::{self, Source};
use crate::workspace::{self, Workspace};
use crate::{driver, setup, toolkit};

const EXAMPLES: &str = "examples";
/// The outside crate's tests.
const TESTS: &str = "xtask/consumer";
const CUDARC: &str = r#"version = "0.19", default-features = false, features = ["std", "driver", "nvrtc", "dynamic-loading", "cuda-13000"]"#;
const NVRTC: &str = ".toolkit/ptx-tools/nvidia/cu13/lib";
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    let keep = match arguments {
        [] => None,
        [flag, file] if flag == "--keep" => Some(path::absolute(file)?),
        _ => bail!("usage: cargo xtask consumer [--keep FILE]"),
    };
    // Only the host driver needs this. The consumer is kept from seeing any of it.
    setup::everything(workspace)?;
    driver::is_gpu(workspace)?;
    let scratch = workspace.sh.create_temp_dir()?;
    let consumer = Consumer {
        workspace,
        scratch: scratch.path(),
    };

    let version = &workspace.package("cuda-graph")?.version;
    let patches = consumer.unpack_packages()?;
    let program = consumer.build(&format!("version = \"{version}\""), &patches)?;
    consumer.require_fallback()?;
    consumer.require_success("the packaged crates", &program)?;
    if let Some(file) = keep {
        workspace
            .sh
            .create_dir(file.parent().context("--keep needs a file's name")?)?;
        cmd!(workspace.sh, "strip -o {file} {program}").run()?;
    }

    let loading = format!(
        "version = \"{version}\", default-features = false, features = [\"dynamic-loading\"]"
    );
    let program = consumer.build(&loading, &patches)?;
    consumer.require_success("dynamic-loading", &program)?;
    require_advice_without_driver(&program)?;

    let repository = consumer.commit_sources()?;
    let git = format!("git = {:?}", format!("file://{}", repository.display()));
    let testing =
        format!("[dev-dependencies]\ncuda-graph-testing = {{ {git} }}\ncudarc = {{ {CUDARC} }}\n");
    let program = consumer.build(&git, &testing)?;
    consumer.require_success("a git URL", &program)?;
    consumer.run_own_tests()?;
    Ok(ExitCode::SUCCESS)
}

struct Consumer<'a> {
    workspace: &'a Workspace,
    scratch: &'a Path,
}

impl Consumer<'_> {
    /// Returns the manifest section that puts the unpacked crates in the place of released ones.
    fn unpack_packages(&self) -> Result<String> {
        let (sh, scratch) = (&self.workspace.sh, self.scratch);
        let packages = self.workspace.published_arguments();
        // Building the consumer is the verification.
        cmd!(
            sh,
            "cargo package --quiet --allow-dirty --no-verify {packages...}"
        )
        .run()?;

        let mut patches = String::from("[patch.crates-io]\n");
        for package in self.workspace.published() {
            let name = format!("{}-{}", package.name, package.version);
            let archive = self
                .workspace
                .target_dir()
                .join(format!("package/{name}.crate"));
            cmd!(
                sh,
                "tar --extract --touch --file {archive} --directory {scratch}"
            )
            .quiet()
            .run()?;
            let folder = scratch.join(&name);
            for licence in LICENCES {
                let packaged = sh.read_file(folder.join(licence)).ok();
                ensure!(
                    packaged == Some(sh.read_file(licence)?),
                    "{name} lacks the project's {licence}"
                );
            }
            patches += &format!("{} = {{ path = {folder:?} }}\n", package.name);
        }
        Ok(patches)
    }

    /// Makes a repository of the working tree, so that uncommitted changes are tested too.
    fn commit_sources(&self) -> Result<PathBuf> {
        let sh = &self.workspace.sh;
        let (root, repository) = (self.workspace.root(), self.scratch.join("cuda-graph.git"));
        cmd!(sh, "git init --quiet --bare {repository}")
            .quiet()
            .run()?;
        let git = || cmd!(sh, "git --git-dir {repository} --work-tree {root}").quiet();
        git().args(["add", "--all"]).run()?;
        let author = [
            "-c",
            "user.name=xtask",
            "-c",
            "user.email=xtask@example.invalid",
        ];
        git()
            .args(author)
            .args(["commit", "--quiet", "--no-gpg-sign", "--message=Snapshot"])
            .run()?;
        Ok(repository)
    }

    fn build(&self, dependency: &str, sections: &str) -> Result<PathBuf> {
        let sh = &self.workspace.sh;
        let folder = self.scratch.join("consumer");
        let manifest = format!(
            "[package]\nname = \"consumer\"\nedition = \"2024\"\n\n\
             [dependencies]\ncuda-graph = {{ {dependency} }}\n\n{sections}"
        );
        sh.write_file(folder.join("Cargo.toml"), manifest)?;
        let sources = sh.create_dir(folder.join("src"))?;
        sh.copy_file(
            format!("{EXAMPLES}/quick_start.rs"),
            sources.join("main.rs"),
        )?;
        sh.copy_file(format!("{EXAMPLES}/axpy.ptx"), sources)?;
        // Another project's new release should not fail this one's checks.
        sh.copy_file("Cargo.lock", folder)?;
        let built = workspace::executables(self.cargo("build")?)?.pop();
        Ok(built.context("cargo built no program")?.1)
    }

    /// A cargo that has none of this workspace's settings, no toolkit of ours and no libclang.
    fn cargo(&self, command: &str) -> Result<Cmd<'_>> {
        let sh = &self.workspace.sh;
        let folder = self.scratch.join("consumer");
        let target_dir = self.workspace.target_dir().join("consumer");
        let cargo = cmd!(
            sh,
            "env --chdir {folder} cargo {command} --target-dir {target_dir}"
        )
        .env(
            "LIBCLANG_PATH",
            sh.create_dir(target_dir.join("no-libclang"))?,
        );
        Ok(toolkit::VARIABLES.iter().fold(cargo, Cmd::env_remove))
    }

    fn require_fallback(&self) -> Result<()> {
        match bindings::build(self.workspace, self.cargo("build")?)? {
            Source::CheckedIn(_) => Ok(()),
            Source::Header(_) => {
                bail!("the consumer found a toolkit and libclang, which it must do without")
            }
        }
    }

    /// Nothing but the dev-dependency puts a driver on the loader's path.
    fn run_own_tests(&self) -> Result<()> {
        let sh = &self.workspace.sh;
        let tests = sh.create_dir(self.scratch.join("consumer/tests"))?;
        for file in sh.read_dir(TESTS)? {
            sh.copy_file(file, &tests)?;
        }
        let nvrtc = self.workspace.root().join(NVRTC);
        let cargo_test = || {
            let cargo = self.cargo("test")?.env("LD_LIBRARY_PATH", &nvrtc);
            // Optimizing the driver would take longer than all the rest of this command.
            let cargo = cargo.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
            anyhow::Ok(match suite::probe::device_name() {
                Ok(_) => cargo.env("CUDA_GRAPH_DRIVER", "host"),
                Err(_) => cargo.env_remove("CUDA_GRAPH_DRIVER"),
            })
        };
        let mut passing = cargo_test()?.arg("--quiet");
        if !nvrtc.exists() {
            println!("Skipped the test of NVRTC, which `cargo xtask test` installs.");
            passing = passing.args(["--", "--skip=nvrtc"]);
        }
        passing.run()?;

        let racing = cargo_test()?.args(["--test=own_kernel", "--", "--ignored"]);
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

    fn require_success(&self, way: &str, program: &Path) -> Result<()> {
        let status = driver::command(self.workspace, program).status()?;
        ensure!(
            status.success(),
            "the quick start, built with {way}, ended with {status}"
        );
        println!("The quick start runs with {way}.");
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
