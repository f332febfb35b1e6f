//! Runs a crate's tests on cuda-graph's host driver, on a machine with no GPU.
//!
//! Adding it as a dev-dependency is enough: no test has to name it. `CUDA_GRAPH_DRIVER=host` or
//! `gpu` forces the choice of driver. The repository's `docs/host-driver.md` tells the rest.

use std::sync::LazyLock;

use libloading::Library;

type ExpectRaces = extern "C" fn(bool) -> u64;

/// The library is kept so that the function stays loaded.
static HOST_DRIVER: LazyLock<Option<(ExpectRaces, Library)>> = LazyLock::new(|| {
    // SAFETY: a CUDA driver may be loaded at any time. Only the host driver has a function of this
    // name, and it has this type.
    unsafe {
        let driver = Library::new("libcuda.so.1").ok()?;
        Some((*driver.get(b"hostDriverExpectRaces").ok()?, driver))
    }
});

/// Whether this process has the host driver in place of NVIDIA's.
///
/// ```
/// let rows = if cuda_graph_testing::is_host_driver() { 100 } else { 1_000_000 };
/// ```
pub fn is_host_driver() -> bool {
    HOST_DRIVER.is_some()
}

/// Runs `work`. A race in what it launches from this thread is counted, and is no fault.
///
/// Returns the number of races that were found, which is 0 on a GPU. They are found as the launches
/// run, so `work` should wait for them. Calls do not nest.
///
/// ```
/// # fn launch_and_synchronize() {}
/// let races = cuda_graph_testing::expecting_races(|| launch_and_synchronize());
/// ```
pub fn expecting_races(work: impl FnOnce()) -> u64 {
    /// Makes races faults again after a panic too.
    struct Expectation;

    impl Drop for Expectation {
        fn drop(&mut self) {
            expect_races(false);
        }
    }

    expect_races(true);
    let _expectation = Expectation;
    work();
    expect_races(false)
}

fn expect_races(expected: bool) -> u64 {
    HOST_DRIVER.as_ref().map_or(0, |(call, _)| call(expected))
}
