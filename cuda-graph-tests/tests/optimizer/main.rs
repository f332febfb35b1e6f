//! The optimizer and `refresh`: which edges they leave, and what the graph then computes.

mod attributes;
mod barriers;
mod fills;
mod forks;
mod frames;
mod order;
mod programmatic;
mod read_only;
mod reasons;
mod refresh;
#[path = "../graphs/rig.rs"]
mod rig;
mod undeclared;
mod updates;

use cuda_graph::{EarlyTrigger, Graph, Op, OptimizeOptions, Result, Stream};

/// Fixed, so that no test depends on the defaults. The trigger gives a missing wait most room to show.
fn options() -> OptimizeOptions {
    OptimizeOptions::new()
        .lanes(4)
        .early_trigger(EarlyTrigger::BeforeWait)
}

/// Captures `ops` one after the other, and optimizes the graph.
fn optimized(stream: &mut Stream, ops: impl IntoIterator<Item = Op>) -> Result<Graph> {
    Ok(rig::chain(stream, ops)?.0.optimize_with(options())?)
}

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        order::cases(),
        barriers::cases(),
        forks::cases(),
        frames::cases(),
        undeclared::cases(),
        programmatic::cases(),
        read_only::cases(),
        fills::cases(),
        attributes::cases(),
        reasons::cases(),
        updates::cases(),
        refresh::cases(),
    ])
}
