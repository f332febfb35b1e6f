//! Long runs, with exact counts and level memory.
//!
//! The threads run for `CUDA_GRAPH_STRESS_SECONDS`, by default 2, and the server for at least 4.

#[path = "../runtime/counting.rs"]
mod counting;
mod level;
mod server;
mod threads;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([threads::cases(), level::cases(), server::cases()])
}
