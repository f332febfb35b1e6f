//! Graphs whose launches are merged or specialized: what they compute, report and cost to change.

mod aliases;
mod bench;
#[allow(dead_code)]
#[path = "../runtime/counting.rs"]
mod counting;
mod fatbins;
mod inspecting;
mod lifetimes;
mod merged_updates;
mod merging;
mod random;
mod reading;
mod reasons;
#[allow(dead_code)]
#[path = "../graphs/rig.rs"]
mod rig;
mod rounding;
mod scale;
mod special_updates;
mod variables;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        merging::cases(),
        reasons::cases(),
        merged_updates::cases(),
        special_updates::cases(),
        lifetimes::cases(),
        inspecting::cases(),
        reading::cases(),
        aliases::cases(),
        variables::cases(),
        fatbins::cases(),
        rounding::cases(),
        scale::cases(),
        random::cases(),
    ])
}
