//! CUDA graphs for Rust.

#[allow(dead_code, unused_imports)]
mod plan;
