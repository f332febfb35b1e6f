//! Other code's work, memory and handles. Closures over the raw driver stand for the libraries.

mod adoption;
mod allocations;
mod breakage;
mod cures;
mod embedding;
mod foreign;
mod handles;
mod library;
mod replay_check;
mod with_cudarc;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        adoption::cases(),
        allocations::cases(),
        breakage::cases(),
        cures::cases(),
        embedding::cases(),
        foreign::cases(),
        handles::cases(),
        replay_check::cases(),
        with_cudarc::cases(),
    ])
}
