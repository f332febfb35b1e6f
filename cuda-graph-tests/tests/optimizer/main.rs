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

use std::ptr;

use cuda_graph::{EarlyTrigger, Graph, Op, OptimizeOptions, Result, Stream, sys};
use cuda_graph_tests::raw;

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

/// The nodes of the driver's own graph.
fn driver_nodes(graph: &Graph) -> Result<Vec<sys::CUgraphNode>> {
    let (handle, mut count) = (graph.as_raw()?, 0);
    // SAFETY: the graph is alive, and with no list the call only counts.
    raw::check(unsafe { sys::cuGraphGetNodes(handle, ptr::null_mut(), &mut count) });
    let mut nodes = vec![ptr::null_mut(); count];
    // SAFETY: the list has room for `count` nodes.
    raw::check(unsafe { sys::cuGraphGetNodes(handle, nodes.as_mut_ptr(), &mut count) });
    Ok(nodes)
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
