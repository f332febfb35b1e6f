//! Compiles every `cuda/*.cu` and `styles/*.cu` to PTX.

mod ptx;
mod source;
#[path = "../../cuda-graph-sys/build/toolkit.rs"]
mod toolkit;

use std::{env, path::PathBuf, process::ExitCode};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    println!("cargo::rerun-if-changed=cuda");
    println!("cargo::rerun-if-changed=styles");

    toolkit::rerun_if_choice_changes();
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let nvcc = toolkit::find().and_then(|toolkit| toolkit.nvcc()).ok_or(
        "the kernels need nvcc, and no CUDA toolkit with it was found: \
         set CUDA_PATH, or run `cargo xtask test` once, which installs one",
    )?;

    ptx::compile_all(&nvcc, "cuda", &out_dir)?;
    ptx::compile_all(&nvcc, "styles", &out_dir)?;
    ptx::list_candle(&out_dir)
}
