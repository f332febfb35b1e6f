//! Arguments, host ops and copies.

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([])
}
