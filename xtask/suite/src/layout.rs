//! The folders of a bundle, which `cargo xtask bundle` writes and `run` reads.

/// Test binaries.
pub const TESTS: &str = "tests";
/// Examples that take no arguments and check their own results.
pub const EXAMPLES: &str = "examples";
/// Examples that need arguments or data, which `run test` leaves out.
pub const TOOLS: &str = "tools";
/// Benchmark binaries.
pub const BENCHES: &str = "benches";
