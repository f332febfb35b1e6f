//! Fails each driver call of each scenario in turn, on the host driver.
//!
//! The call that meets the failure gives an error that names it and changes nothing, or absorbs it
//! and gives the right result. Nothing panics or leaks, and the stream goes on working.

mod compiled;
mod engine;
mod graphs;
mod lifting;
mod modules;
mod ops;
mod pieces;
mod resources;
mod sweep;
mod trial;
mod tuning;
mod updates;

fn main() -> std::process::ExitCode {
    let outcome = cuda_graph_tests::run([
        resources::cases(),
        modules::cases(),
        ops::cases(),
        graphs::cases(),
        updates::cases(),
        compiled::cases(),
        tuning::cases(),
        lifting::cases(),
        engine::cases(),
    ]);
    sweep::print_total();
    outcome
}
