//! The harness of cuda-graph's test suite, which runs unchanged on a GPU and on the host driver.
//!
//! # Writing a test
//!
//! A test is a plain function that returns `()` or a `Result`. List it in the [`cases!`] at the
//! bottom of its module, with what it [needs](Need); one left out is reported as dead code.
//!
//! ```no_run
//! // tests/memory/main.rs
//! mod buffers {
//!     use cuda_graph_tests::{cases, host_driver, raw::Context};
//!
//!     fn new_memory_reads_as_zero() {
//!         assert_eq!(Context::new(0).zeroed(8).read::<u32>(), [0, 0]);
//!     }
//!
//!     fn dropped_memory_is_freed() {
//!         let ctx = Context::new(0);
//!         let before = host_driver::live_bytes();
//!         drop(ctx.zeroed(8));
//!         assert_eq!(host_driver::live_bytes(), before);
//!     }
//!
//!     cases![new_memory_reads_as_zero, dropped_memory_is_freed: HostDriver + Isolated];
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     cuda_graph_tests::run([buffers::cases()])
//! }
//! ```
//!
//! Each folder of `tests/` is a program, and needs a `[[test]]` entry with `harness = false` in
//! `Cargo.toml`. It takes libtest's arguments: a filter, `--exact`, `--skip` and `--list`.
//!
//! # How tests run
//!
//! - One at a time, each on a new thread of one process. On a GPU the harness keeps the first
//!   device's primary context alive between tests; it makes no context current.
//! - A test whose needs are not met is reported as ignored, with the reason.
//! - Work that a test leaves queued is waited for, and its faults count against that test.
//! - On the host driver, a test fails if the driver saw a violation during it.
//! - A test that hangs fails after its time limit. After a hang, or a failure that may have left
//!   the driver in a bad state, each later test gets a process of its own.
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_GRAPH_SANITIZER=1` | Skips [`Need::NotUnderSanitizer`] tests, and gives the rest ten times as long. |
//! | `CUDA_GRAPH_TEST_TIMEOUT` | Seconds for a test with no [`Need::Timeout`]: by default 30 on a GPU and 120 on the host driver. |

pub mod fixture;
mod harness;
pub mod host_driver;
pub mod raw;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

pub use harness::{Case, Need, Needs, Verdict, run, under_sanitizer};
