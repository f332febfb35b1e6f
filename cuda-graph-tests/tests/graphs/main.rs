//! The graph API, by value: shapes, kinds of node, control flow, updates and inspection.

mod attributes;
mod bodies;
mod control;
mod rig;
mod set;
mod whole;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        control::cases(),
        bodies::cases(),
        set::cases(),
        whole::cases(),
        attributes::cases(),
    ])
}
