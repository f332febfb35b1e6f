//! cuBLAS, cuSPARSE, NCCL and the CUDA runtime in graphs. These tests need a GPU, and the libraries
//! on the loader's path. They share their calls with two examples.

#[path = "../../../examples/library_timings/cublas.rs"]
mod cublas;
#[path = "../../../examples/library_timings/cusparse.rs"]
mod cusparse;
#[path = "../../../examples/library_timings/gemms.rs"]
mod gemms;
#[path = "../../../examples/library_timings/load.rs"]
mod load;
#[path = "../../../examples/all_reduce/nccl.rs"]
mod nccl;
#[path = "../../../examples/all_reduce/rank.rs"]
mod rank;
#[path = "../../../examples/library_timings/solver.rs"]
mod solver;

mod collectives;
mod mixed;
mod processes;
mod workloads;

use std::process::ExitCode;

use cuda_graph_tests::Need::{Gpu, Timeout, When};
use cuda_graph_tests::Needs;

/// The libraries are large, and the first test to use one may read it from a slow disk.
fn needs(library: &'static str, is_there: fn() -> bool) -> Needs {
    Gpu + When(library, is_there) + Timeout(120)
}

fn needs_cublas() -> Needs {
    needs("cuBLAS", || found(cublas::api::load()))
}

fn found(loaded: Result<(), String>) -> bool {
    loaded.inspect_err(|why| eprintln!("{why}")).is_ok()
}

fn main() -> ExitCode {
    match processes::serve(&collectives::ROLES) {
        None => cuda_graph_tests::run([mixed::cases(), workloads::cases(), collectives::cases()]),
        Some(Ok(())) => ExitCode::SUCCESS,
        Some(Err(error)) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
