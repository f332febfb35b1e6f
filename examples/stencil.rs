//! A stencil solver.

fn main() {}
