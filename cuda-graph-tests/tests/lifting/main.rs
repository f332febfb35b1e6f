//! Lifting what other libraries recorded, by value.

mod audit;
mod cache;
mod framework;
mod guard;
mod nodes;
mod pointers;
mod random;
mod refusals;
mod results;
mod tables;
mod twice;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        results::cases(),
        nodes::cases(),
        pointers::cases(),
        tables::cases(),
        refusals::cases(),
        guard::cases(),
        audit::cases(),
        cache::cases(),
        twice::cases(),
        random::cases(),
    ])
}
