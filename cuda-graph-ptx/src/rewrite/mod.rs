//! New modules made from a user's kernels. A rewrite is right for every input, or is not made.

mod extract;
mod hoisting;
mod preamble;
pub mod wait;
