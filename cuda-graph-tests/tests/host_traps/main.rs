//! What the host driver does beyond the real driver's rules: the traps that it sets for bugs, and
//! its controls. Other tests are only as sharp as these are true.

/// Makes a driver call.
macro_rules! cu {
    ($call:expr) => {
        // SAFETY: these tests run only on the host driver, which checks the handles and device
        // addresses that they misuse. Their host pointers are valid.
        unsafe { $call }
    };
}

/// Makes a driver call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        assert_eq!(cu!($call), $crate::rig::SUCCESS)
    };
}

mod absent;
mod controls;
mod graphs;
mod memory;
#[allow(dead_code, unused_imports)]
#[path = "../driver/rig.rs"]
mod rig;
mod scheduling;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        absent::cases(),
        controls::cases(),
        graphs::cases(),
        memory::cases(),
        scheduling::cases(),
    ])
}
