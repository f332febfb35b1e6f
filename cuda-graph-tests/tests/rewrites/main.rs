//! Generated kernels give the bits that the launches of their originals do.

mod edited;
mod merged;
mod rig;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([edited::cases(), merged::cases()])
}
