//! Races among the threads of one launch. `threads` has the kernels that must raise no alarm.

use cuda_graph::sys::CUresult;
use cuda_graph::{Launch, Result};
use cuda_graph_tests::{cases, host_driver};

use crate::launch::{module_with, run};
use crate::messages::{assert_fails, assert_names_mistake, assert_says};

fn two_warps(kernel: &str) -> Result<Vec<u32>> {
    run(kernels::MISTAKES, kernel, Launch::new(1, 64), 128)
}

#[track_caller]
fn assert_races_with_itself(kernel: &str, why: &str) {
    let races = host_driver::expecting_races(|| drop(two_warps(kernel).unwrap()));
    assert_eq!(races, 1);
    let threads = ["thread 0 of block 0", "thread 32 of block 0"];
    assert_says(&[&format!("kernel `{kernel}` races with itself"), why]);
    assert_says(&threads);
}

fn two_warps_race_in_shared_memory() {
    assert_races_with_itself("swap_shared_with_no_barrier", "no barrier");
    assert_names_mistake("shared store", "st.shared");
    assert_names_mistake("shared load", "ld.shared");
}

fn two_warps_race_in_global_memory() {
    assert_races_with_itself("swap_global_with_no_barrier", "no barrier");
    assert_names_mistake("global store", "st.global");
    assert_names_mistake("global load", "ld.global");
}

fn stores_of_different_values_race() {
    assert_races_with_itself("store_different_values", "no barrier");
    assert_names_mistake("disagree", "st.global");
}

fn stores_to_one_row_race_if_one_lane_disagrees() {
    let body = "and.b32 %r0, %thread, 31; mad.wide.u32 %at, %r0, 4, %out;
        setp.eq.u32 %p, %thread, 37; @%p mov.u32 %r0, 0; st.u32 [%at], %r0;";
    let launch = || drop(run(&module_with("", body), "k", Launch::new(1, 64), 32).unwrap());
    assert_eq!(host_driver::expecting_races(launch), 1);
    assert_says(&["thread 5 of block 0", "thread 37 of block 0"]);
}

fn a_flag_with_no_fence_orders_nothing() {
    assert_races_with_itself("send_with_no_fence", "no barrier");
    assert_names_mistake("unfenced", "st.global");
}

fn a_read_only_load_races_with_a_store_of_its_launch_even_across_a_barrier() {
    assert_races_with_itself("load_own_store_read_only", "`.nc`");
    assert_names_mistake("fresh", "st.global");
}

fn a_race_that_is_not_expected_is_a_fault() {
    let (outcome, code) = (
        two_warps("store_different_values"),
        CUresult::CUDA_ERROR_LAUNCH_FAILED,
    );
    assert_fails(outcome, code, &["races with itself"]);
    assert_eq!(host_driver::violations(), 1);
}

fn the_checks_can_be_turned_off() -> Result<()> {
    let words = two_warps("load_own_store_read_only")?;
    assert_eq!((words[64], words[96]), (32, 0));
    assert_eq!(two_warps("send_with_no_fence")?[2], 42);
    Ok(())
}

cases![
    two_warps_race_in_shared_memory: HostDriver,
    two_warps_race_in_global_memory: HostDriver,
    stores_of_different_values_race: HostDriver,
    stores_to_one_row_race_if_one_lane_disagrees: HostDriver,
    a_flag_with_no_fence_orders_nothing: HostDriver,
    a_read_only_load_races_with_a_store_of_its_launch_even_across_a_barrier: HostDriver,
    a_race_that_is_not_expected_is_a_fault: HostDriver + Isolated + Violations,
    the_checks_can_be_turned_off: HostDriver + Env("HOST_DRIVER_RACES", "0"),
];
