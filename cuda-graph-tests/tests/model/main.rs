//! Random programs, run through the crate and through a plain Rust model, which must agree.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_GRAPH_PROGRAMS` | How many programs each test runs. |
//! | `CUDA_GRAPH_SEED` | The first program's seed. Later ones count up from it. |
//! | `CUDA_GRAPH_STEPWISE` | If set, a lifecycle program is checked after each action and each launch. |

mod arguments;
mod device;
mod generate;
mod lifecycle;
mod loaded;
mod model;
mod ordering;
mod recording;
mod runner;
mod step;
mod updates;
mod vary;
mod world;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([lifecycle::cases(), ordering::cases(), recording::cases()])
}
