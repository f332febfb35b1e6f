//! How the driver behaves, through `cuda-graph-sys` alone. The same tests pass on a GPU and on the
//! host driver, which holds the one to the other. `docs/driver.md` has the rules in words.

/// Calls the driver, and gives its result.
macro_rules! cu {
    ($call:expr) => {
        // SAFETY: tests pass live handles and valid pointers. The few that break a rule, to see
        // the driver's answer, run in a process of their own.
        unsafe { $call }
    };
}

/// Calls the driver, which must succeed.
macro_rules! ok {
    ($call:expr) => {
        cuda_graph_tests::raw::check(cu!($call))
    };
}

mod attributes;
mod capture;
mod conditionals;
mod during_capture;
mod lifetimes;
mod nodes;
mod rig;
mod test_kernels;
mod updates;
mod variables;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        capture::cases(),
        during_capture::cases(),
        lifetimes::cases(),
        updates::cases(),
        nodes::cases(),
        attributes::cases(),
        variables::cases(),
        conditionals::cases(),
        test_kernels::cases(),
    ])
}
