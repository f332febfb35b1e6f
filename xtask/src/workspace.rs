//! What cargo knows about the workspace, and building through it.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand, Package, Target};
use xshell::{Cmd, Shell, cmd};

/// The package that holds the suite, the benchmarks and the examples.
pub const TESTS_PACKAGE: &str = "cuda-graph-tests";

/// Features that add tests or the code under test, and need nothing installed at build time.
const TEST_FEATURES: [&str; 4] = ["cudarc", "generate", "libraries", "tracing"];

pub struct Workspace {
    /// A shell in the workspace's root.
    pub sh: Shell,
    metadata: Metadata,
}

impl Workspace {
    pub fn load() -> Result<Self> {
        let metadata = MetadataCommand::new().no_deps().exec()?;
        let sh = Shell::new()?;
        sh.change_dir(&metadata.workspace_root);
        Ok(Self { sh, metadata })
    }

    pub fn root(&self) -> &Path {
        self.metadata.workspace_root.as_std_path()
    }

    pub fn target_dir(&self) -> &Path {
        self.metadata.target_directory.as_std_path()
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.metadata.packages.iter()
    }

    pub fn package(&self, name: &str) -> Result<&Package> {
        let package = self.packages().find(|package| package.name == name);
        package.with_context(|| format!("the workspace has no package {name}"))
    }

    pub fn published(&self) -> impl Iterator<Item = &Package> {
        self.packages().filter(|package| package.publish.is_none())
    }

    /// `--package` arguments for the published crates.
    pub fn published_arguments(&self) -> Vec<String> {
        self.published()
            .map(|package| format!("--package={}", package.name))
            .collect()
    }

    /// Builds one target of the tests package, with the features that it requires.
    pub fn build_target(&self, kind: &str, name: &str, profile: &str) -> Result<PathBuf> {
        let targets = &self.package(TESTS_PACKAGE)?.targets;
        let target = targets.iter().find(|target| target.name == name);
        let target = target.with_context(|| format!("{TESTS_PACKAGE} has no {kind} {name}"))?;
        let features = target.required_features.join(",");
        let built = executables(cmd!(
            self.sh,
            "cargo build --package {TESTS_PACKAGE} --{kind} {name} --profile {profile} --features {features}"
        ))?;
        let executable = built
            .into_iter()
            .find(|(artifact, _)| artifact.target.name == name);
        Ok(executable
            .with_context(|| format!("cargo built no {name}"))?
            .1)
    }
}

/// `--features` arguments that turn on all of a package's tests.
pub fn test_features(package: &Package) -> impl Iterator<Item = String> {
    let present = TEST_FEATURES
        .into_iter()
        .filter(|name| package.features.contains_key(*name));
    present.map(|name| format!("--features={}/{name}", package.name))
}

/// Whether a test runs cargo or reads the source tree, and so has nothing to do with a driver.
pub fn needs_sources(target: &Target) -> bool {
    target.name == "compile_fail" || target.name.starts_with("source_")
}

/// Whether a target is an example that takes no arguments and checks its own results.
pub fn is_self_checking(target: &Target) -> bool {
    target.is_example() && target.required_features.is_empty()
}

/// Runs a cargo command, and returns the programs that it built, sorted by name.
pub fn executables(cargo: Cmd<'_>) -> Result<Vec<(Artifact, PathBuf)>> {
    let mut built: Vec<(Artifact, PathBuf)> = messages(cargo)?
        .into_iter()
        .filter_map(|message| match message {
            Message::CompilerArtifact(artifact) => {
                let path = artifact.executable.clone()?;
                Some((artifact, path.into()))
            }
            _ => None,
        })
        .collect();
    built.sort_by(|(a, _), (b, _)| a.target.name.cmp(&b.target.name));
    Ok(built)
}

/// Runs a cargo command with its progress and errors shown, and returns what it reports.
pub fn messages(cargo: Cmd<'_>) -> Result<Vec<Message>> {
    let shown = cargo.to_string();
    eprintln!("$ {shown}");
    let mut command = Command::from(cargo.arg("--message-format=json-render-diagnostics"));
    let mut child = command
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start cargo")?;
    let stdout = BufReader::new(child.stdout.take().context("cargo has no output")?);
    let messages = Message::parse_stream(stdout).collect::<Result<_, _>>()?;
    ensure!(child.wait()?.success(), "`{shown}` failed");
    Ok(messages)
}
