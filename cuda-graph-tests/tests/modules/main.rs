//! A module's kernels and variables.

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([])
}
