//! CUDA graphs for Rust.
