//! What the host driver's interpreter runs, with values that a GPU must give too, and what it finds.

/// Makes a driver call.
macro_rules! cu {
    ($call:expr) => {
        // SAFETY: the handles and pointers are alive, and the kernels stay inside the rig's memory.
        unsafe { $call }
    };
}

/// Makes a driver call that must succeed.
macro_rules! ok {
    ($call:expr) => {
        assert_eq!(cu!($call), $crate::rig::SUCCESS)
    };
}

mod faults;
mod language;
mod launch;
mod messages;
mod node_races;
#[allow(dead_code, unused_imports)]
#[path = "../driver/rig.rs"]
mod rig;
mod threads;
mod warp_races;
mod wrong_plans;

fn main() -> std::process::ExitCode {
    cuda_graph_tests::run([
        threads::cases(),
        language::cases(),
        faults::cases(),
        warp_races::cases(),
        node_races::cases(),
        wrong_plans::cases(),
    ])
}
