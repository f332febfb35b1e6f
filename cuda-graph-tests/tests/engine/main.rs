//! The graph cache and its companions, by value.

mod caps;
mod completion;
mod disturbed;
mod fallback;
mod foreign;
mod inputs;
mod lookup;
mod made;
mod optimized;
mod rig;
mod scratch;
mod spans;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        lookup::cases(),
        caps::cases(),
        fallback::cases(),
        disturbed::cases(),
        foreign::cases(),
        made::cases(),
        optimized::cases(),
        scratch::cases(),
        inputs::cases(),
        completion::cases(),
        spans::cases(),
    ])
}
