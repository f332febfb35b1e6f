//! Compiles modules of the `candle-kernels` crate to PTX, for the `styles` benchmarks and the
//! interpreter's tests.
//!
//! Depending on that crate would compile its quantized kernels too, and again for every profile.

use std::fs;

use anyhow::{Context, Result};
use cargo_metadata::MetadataCommand;
use xshell::cmd;

use crate::toolkit::Toolkit;
use crate::workspace::Workspace;

const MODULES: [&str; 10] = [
    "affine", "binary", "cast", "conv", "fill", "indexing", "reduce", "sort", "ternary", "unary",
];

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
    let file = |module: &str| folder.join(module).with_extension("ptx");
    let missing = Vec::from_iter(MODULES.into_iter().filter(|it| !file(it).exists()));
    if missing.is_empty() {
        return Ok(false);
    }
    eprintln!("Compiling candle's kernels into {}", folder.display());
    let scratch = folder.with_extension("partial");
    let manifest = scratch.join("Cargo.toml");
    sh.write_file(&manifest, MANIFEST)?;

    let packages = MetadataCommand::new().manifest_path(manifest).exec()?;
    let mut packages = packages.packages.into_iter();
    let candle = packages.find(|package| package.name == "candle-kernels");
    let candle = candle.context("cargo did not fetch candle-kernels")?;
    let nvcc = toolkit.nvcc().context("the toolkit has no nvcc")?;
    for module in &missing {
        let source = candle.manifest_path.with_file_name("src");
        let source = source.join(module).with_extension("cu");
        let output = scratch.join(module).with_extension("ptx");
        // These are the flags of its own build script.
        cmd!(
            sh,
            "{nvcc} -ptx -arch=sm_90 -std=c++17 -O3 --expt-relaxed-constexpr {source} -o {output}"
        )
        .quiet()
        .run()?;
    }
    // An interrupted run must not leave half of a module, or of the set.
    sh.create_dir(&folder)?;
    for module in missing {
        fs::rename(scratch.join(module).with_extension("ptx"), file(module))?;
    }
    sh.remove_path(scratch)?;
    Ok(true)
}
