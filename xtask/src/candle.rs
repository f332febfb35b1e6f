//! Compiles modules of the `candle-kernels` crate to PTX, for the `styles` benchmarks.
//!
//! Depending on that crate would compile all of its kernels, which takes minutes.

use std::fs;

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;
use xshell::cmd;

use crate::toolkit::Toolkit;
use crate::workspace::Workspace;

const MODULES: [&str; 3] = ["affine", "reduce", "unary"];

/// Only there to make cargo fetch the source.
const MANIFEST: &str = r#"
[package]
name = "fetch"
edition = "2024"

[lib]
path = "Cargo.toml"

[dependencies]
candle-kernels = "=0.11.1"

[workspace]
"#;

/// Fills `.toolkit/candle-ptx`, and tells whether it had to.
pub fn compile(workspace: &Workspace, toolkit: &Toolkit) -> Result<bool> {
    let (sh, folder) = (&workspace.sh, workspace.root().join(".toolkit/candle-ptx"));
    if folder.exists() {
        return Ok(false);
    }
    eprintln!("Compiling candle's kernels into {}", folder.display());
    let scratch = folder.with_extension("partial");
    let (manifest, compiled) = (scratch.join("Cargo.toml"), scratch.join("ptx"));
    sh.write_file(&manifest, MANIFEST)?;
    sh.create_dir(&compiled)?;

    let packages = MetadataCommand::new().manifest_path(manifest).exec()?;
    let mut packages = packages.packages.into_iter();
    let candle = packages.find(|package| package.name == "candle-kernels");
    let candle = candle.context("cargo did not fetch candle-kernels")?;
    let nvcc = toolkit.nvcc().context("the toolkit has no nvcc")?;
    for module in MODULES {
        let source = candle.manifest_path.with_file_name("src");
        let source = source.join(module).with_extension("cu");
        let output = compiled.join(module).with_extension("ptx");
        // These are the flags of its own build script.
        cmd!(
            sh,
            "{nvcc} -ptx -arch=sm_90 -std=c++17 -O3 --expt-relaxed-constexpr {source} -o {output}"
        )
        .quiet()
        .run()?;
    }
    // An interrupted run must not pass for a finished one.
    fs::rename(compiled, folder)?;
    sh.remove_path(scratch)?;
    Ok(true)
}
