//! The runtime under the graphs: capture, launch, ownership, threads and bad input.

mod allocations;
mod arguments;
mod bad_input;
mod callbacks;
mod capture;
mod common;
mod context;
mod counting;
mod current;
mod devices;
mod during_capture;
mod failures;
mod first_use;
mod growth;
mod holding;
mod images;
mod limits;
mod ops;
mod ownership;
mod pinned;
mod queries;
mod release;
mod replay;
mod threads;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        replay::cases(),
        capture::cases(),
        during_capture::cases(),
        arguments::cases(),
        ops::cases(),
        images::cases(),
        bad_input::cases(),
        context::cases(),
        devices::cases(),
        current::cases(),
        threads::cases(),
        pinned::cases(),
        ownership::cases(),
        release::cases(),
        holding::cases(),
        queries::cases(),
        first_use::cases(),
        growth::cases(),
        limits::cases(),
        callbacks::cases(),
        allocations::cases(),
        failures::cases(),
    ])
}
