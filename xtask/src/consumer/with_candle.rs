//! An outside crate that depends on `cuda-graph-candle`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Cmd, cmd};

use super::{Consumer, FILES, sources};
use crate::{driver, workspace};

impl Consumer<'_> {
    /// Has cargo choose the dependencies, which needs neither nvcc nor minutes.
    pub(super) fn resolve_candle(&self) -> Result<()> {
        for (way, manifest) in self.candle_manifests()? {
            let cargo = self.candle_cargo(&manifest, "update")?;
            cargo.args(["--quiet", "--workspace"]).run()?;
            println!("cuda-graph-candle resolves from {way}.");
        }
        Ok(())
    }

    /// Builds and runs the program in both ways, and gives `keep` the one from the packages.
    pub(super) fn build_candle(&self, keep: impl Fn(PathBuf) -> Result<()>) -> Result<()> {
        let has_gpu = driver::is_gpu(self.workspace)?;
        let mut keep = Some(keep);
        for (way, manifest) in self.candle_manifests()? {
            let cargo = self.candle_cargo(&manifest, "build")?;
            let target_dir = self.workspace.target_dir();
            let built = workspace::executables(cargo.arg("--target-dir").arg(target_dir))?.pop();
            let (_, program) = built.context("cargo built no program")?;
            if has_gpu {
                self.require_success("cuda-graph-candle", way, &program)?;
            } else {
                println!(
                    "cuda-graph-candle builds from {way}. Skipped its run, which needs a GPU."
                );
            }
            keep.take().map_or(Ok(()), |keep| keep(program))?;
        }
        Ok(())
    }

    fn candle_manifests(&self) -> Result<[(&'static str, String); 2]> {
        let (version, patch) = sources::package_candle(self.workspace, self.scratch)?;
        let manifest = |source: String, sections: &str| {
            format!(
                "[package]\nname = \"with-candle\"\nedition = \"2024\"\n\n[dependencies]\n\
                 candle-core = \"0.11\"\ncuda-graph-candle = {{ {source} }}\n\n{sections}"
            )
        };
        let patches = self.patches.clone() + &patch;
        let packaged = manifest(format!("version = {version:?}"), &patches);
        let from_git = manifest(format!("git = {:?}", self.url), "");
        Ok([("its package", packaged), ("a git URL", from_git)])
    }

    /// It keeps the user's variables, by which candle finds the toolkit.
    fn candle_cargo(&self, manifest: &str, command: &str) -> Result<Cmd<'_>> {
        let (sh, folder) = (&self.workspace.sh, self.scratch.join("with-candle"));
        sh.write_file(folder.join("Cargo.toml"), manifest)?;
        let program = sh.read_file(format!("{FILES}/with_candle.rs"))?;
        sh.write_file(folder.join("src/main.rs"), program)?;
        sh.copy_file("cuda-graph-candle/Cargo.lock", &folder)?;
        Ok(cmd!(sh, "env --chdir {folder} cargo {command}"))
    }
}
