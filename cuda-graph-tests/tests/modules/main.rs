//! A module's kernels and variables.

mod attributes;
mod globals;
mod names;
mod ordering;
mod rig;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        globals::cases(),
        ordering::cases(),
        names::cases(),
        attributes::cases(),
    ])
}
