//! Runs the `generate` example on a tiny random model, against a plain Rust forward pass.

// Compiled in, so that the test also runs on a machine that has only this binary.
#[path = "../../../examples/generate/main.rs"]
#[expect(dead_code, reason = "its `main`")]
mod example;

mod download;
mod errors;
mod output;
mod reference;
mod tiny;

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started. It keeps curl's requests on the loopback interface.
    unsafe { std::env::set_var("no_proxy", "127.0.0.1") };
    cuda_graph_tests::run([output::cases(), errors::cases(), download::cases()])
}
