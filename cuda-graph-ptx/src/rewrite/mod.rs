//! New modules made from a user's kernels. A rewrite is right for every input, or is not made.

pub mod edit;
mod extract;
mod hoisting;
mod kernel;
mod late;
pub mod merge;
mod preamble;
mod specialize;
mod variables;
pub mod wait;

pub use crate::refusal::Refusal;
