//! Executes PTX.
//!
//! A kernel is decoded once, with the functions that it calls, into the steps of a [`Program`].
//! A step works on all 32 lanes of a warp. This shares the parser with the optimizer, and none of
//! its analyses or rewrites, so that it can be their judge.

mod code;
mod decode;
mod library;
mod real;
mod registers;
mod run;

pub use code::Program;

pub use library::Library;
pub use run::{Device, Launch, Scratch, run};
