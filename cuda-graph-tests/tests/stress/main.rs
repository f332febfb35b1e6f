//! Long runs, with exact counts and level memory.
//!
//! The threads run for `CUDA_GRAPH_STRESS_SECONDS`, by default 2.

#[path = "../runtime/counting.rs"]
mod counting;
mod level;
mod threads;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([threads::cases(), level::cases()])
}
