//! `Graph::tune`: what it chooses, what it puts back, and what it refuses.

mod cache;
mod choice;
mod refusals;
mod results;
mod state;

use cuda_graph::{Enqueue, Graph, Op, Result, Stream};
use cuda_graph_tests::fixture::capture;

fn chain(stream: &mut Stream, ops: impl IntoIterator<Item = Op>) -> Result<Graph> {
    capture(stream, |q| {
        ops.into_iter().try_for_each(|op| q.enqueue(op).map(drop))
    })
}

/// A module with one kernel `k`, whose parameter is in `%x` as a global address.
fn ptx(declarations: &str, body: &str) -> String {
    format!(
        ".version 7.0\n.target sm_70\n.address_size 64\n{declarations}\n\
         .visible .entry k(.param .u64 x) {{\n.reg .b64 %x;\n.reg .b32 %v;\n.reg .pred %p;\n\
         ld.param.u64 %x, [x];\ncvta.to.global.u64 %x, %x;\n{body}\nret;\n}}\n"
    )
}

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        state::cases(),
        choice::cases(),
        results::cases(),
        refusals::cases(),
        cache::cases(),
    ])
}
