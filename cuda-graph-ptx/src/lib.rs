//! Reads, analyses, rewrites and prints PTX for the `cuda-graph` crate.
//!
//! The API may change in any release, so depend on an exact version.
//!
//! ```
//! use cuda_graph_ptx::analysis::Analysis;
//! use cuda_graph_ptx::rewrite::wait::{self, Trigger};
//!
//! let text = ".version 7.0 .target sm_75 .entry first() { ret; } .entry second() { ret; }";
//! let analysis = Analysis::new(cuda_graph_ptx::parse(text)?)?;
//!
//! let edited = wait::add_waits(&analysis, ["second"], Trigger::None)?;
//! assert!(edited.contains("griddepcontrol.wait;") && !edited.contains("first"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod analysis;
mod error;
mod flat;
pub mod image;
pub mod ir;
mod lex;
mod parse;
mod print;
mod refusal;
pub mod rewrite;
#[cfg(test)]
mod tests;
mod verify;

pub use error::Error;
pub use parse::parse;
use refusal::Refusal;
pub use verify::verify;
