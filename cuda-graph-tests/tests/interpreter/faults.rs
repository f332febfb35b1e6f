//! Kernels that the host driver stops or refuses, and what it says of them.

use cuda_graph::sys::CUresult;
use cuda_graph::{Launch, Result};
use cuda_graph_tests::cases;
use kernels::MISTAKES;

use crate::launch::{module_with, run};
use crate::messages::{assert_fails, assert_names_instruction, assert_names_mistake, assert_says};

const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
const TIMEOUT: CUresult = CUresult::CUDA_ERROR_LAUNCH_TIMEOUT;

/// Runs a kernel of `mistakes.cu` on 100 words.
#[track_caller]
fn assert_stopped(kernel: &str, launch: Launch, code: CUresult, words: &[&str]) {
    assert_fails(run(MISTAKES, kernel, launch, 100), code, words);
    assert_says(&[&format!("kernel `{kernel}`")]);
}

fn a_store_just_past_an_allocation_is_stopped() {
    let words = ["thread 36 of block 1", "writes 4 bytes", "has 400 bytes"];
    assert_stopped("leave_global", Launch::new(2, 64), ILLEGAL_ADDRESS, &words);
    assert_names_mistake("global", "st.global");
}

fn a_store_just_past_shared_memory_is_stopped() {
    let words = ["thread 32 of block 0", "shared memory, which has 128 bytes"];
    assert_stopped("leave_shared", Launch::new(1, 33), ILLEGAL_ADDRESS, &words);
    assert_names_mistake("shared", "st.shared");
}

fn missing_dynamic_shared_memory_names_its_cure() -> Result<()> {
    let ptx = module_with(
        ".extern .shared .align 4 .b8 tile[];",
        "st.shared.u32 [tile+4], 7; ld.shared.u32 %r0, [tile+4]; st.u32 [%out], %r0;",
    );
    let launch = Launch::new(1, 1);
    assert_eq!(run(&ptx, "k", launch.shared_memory(8), 1)?, [7]);
    let words = ["`extern __shared__` array 0 bytes", "Launch::shared_memory"];
    assert_fails(run(&ptx, "k", launch, 1), ILLEGAL_ADDRESS, &words);
    Ok(())
}

fn a_load_just_past_local_memory_is_stopped() {
    let words = ["thread 8 of block 0", "local memory, which has 32 bytes"];
    assert_stopped("leave_local", Launch::new(1, 9), ILLEGAL_ADDRESS, &words);
    assert_names_mistake("local", "ld.local");
}

fn a_misaligned_store_is_stopped() {
    let code = CUresult::CUDA_ERROR_MISALIGNED_ADDRESS;
    let words = ["thread (0, 1, 0) of block 0", "8 bytes", "misaligned"];
    assert_stopped("misalign", Launch::new(1, [2, 2]), code, &words);
    assert_names_mistake("misaligned", "st.global");
}

fn with_no_line_information_a_fault_has_its_ptx_line() {
    let outcome = run(kernels::LANGUAGE, "recurse", Launch::new(1, 4), 3);
    let words = ["kernel `recurse`", "thread 3 of block 0 at PTX line"];
    assert_fails(outcome, ILLEGAL_ADDRESS, &words);
    assert_names_instruction(kernels::LANGUAGE, "st.global");
}

fn warps_at_different_barriers_are_stopped() {
    let (launch, words) = (Launch::new(1, 64), ["never go on", "thread 0 of block 0"]);
    assert_stopped("wait_at_different_barriers", launch, TIMEOUT, &words);
    assert_names_mistake("barrier", "bar.sync 1");
}

fn lanes_that_wait_for_each_other_in_different_places_are_stopped() {
    let words = ["never go on", "thread 0 of block 0", "thread 16 of block 0"];
    assert_stopped("split_warp_at_barrier", Launch::new(1, 32), TIMEOUT, &words);
    assert_names_mistake("half", "bar.sync");
}

fn a_kernel_past_its_budget_of_steps_is_stopped() {
    let words = ["thread 0 of block 0", "5000 steps", "HOST_DRIVER_STEPS"];
    assert_stopped("count_slowly", Launch::new(1, 1), TIMEOUT, &words);
    assert_names_mistake("loop", "bra");
}

fn a_grid_past_the_budget_is_stopped_though_its_kernel_has_no_loop() {
    let outcome = run(&module_with("", ""), "k", Launch::new(1 << 30, 1), 1);
    assert_fails(outcome, TIMEOUT, &["5000 steps"]);
}

fn calls_that_need_more_local_memory_than_a_gpu_has_are_stopped() {
    let function = ".func deep() { .local .b8 bytes[200000]; call deep; }";
    let outcome = run(
        &module_with(function, "call deep;"),
        "k",
        Launch::new(1, 1),
        1,
    );
    let code = CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR;
    // The budget would be spent long before 1,024 calls.
    assert_fails(outcome, code, &["overflows its stack"]);
}

fn a_higher_budget_lets_the_same_kernel_end() -> Result<()> {
    assert_eq!(
        run(MISTAKES, "count_slowly", Launch::new(1, 1), 1)?,
        [20_000]
    );
    Ok(())
}

fn a_trap_names_its_thread() {
    let code = CUresult::CUDA_ERROR_LAUNCH_FAILED;
    let words = ["thread 37 of block 0", "trapped"];
    assert_stopped("trap_in_one_thread", Launch::new(1, 64), code, &words);
    assert_names_mistake("trap", "trap");
}

fn a_failed_assertion_gives_its_condition() {
    let code = CUresult::CUDA_ERROR_ASSERT;
    let words = ["thread 5 of block 0", "`assert(threadIdx.x < 5)`"];
    assert_stopped("assert_small", Launch::new(1, 8), code, &words);
    assert_names_mistake("assert", "call");
}

/// Only a second thread reaches the instruction.
fn assert_unsupported(instruction: &str) -> Result<()> {
    let ptx = format!(
        ".version 7.8\n.target sm_80\n.address_size 64
        .entry exotic(.param .u64 out) {{
            .reg .b64 %d<4>; .reg .b32 %r<4>; .reg .pred %first;
            ld.param.u64 %d0, [out]; st.u32 [%d0], 7;
            mov.u32 %r0, %tid.x; setp.eq.u32 %first, %r0, 0; @%first ret;
            {instruction};
        }}"
    );
    assert_eq!(run(&ptx, "exotic", Launch::new(1, 1), 1)?, [7]);
    let name = instruction.split(' ').next().unwrap();
    assert_fails(
        run(&ptx, "exotic", Launch::new(1, 2), 1),
        CUresult::CUDA_ERROR_NOT_SUPPORTED,
        &["kernel `exotic`", "thread 1 of block 0", name, "PTX line 8"],
    );
    Ok(())
}

fn a_tensor_core_instruction_is_named_once_it_is_reached() -> Result<()> {
    assert_unsupported(
        "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d0, %d1}, {%d2}, {%d3}, {%d0, %d1}",
    )
}

fn a_texture_fetch_is_named_once_it_is_reached() -> Result<()> {
    assert_unsupported("tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r0}]")
}

cases![
    a_store_just_past_an_allocation_is_stopped: HostDriver + Isolated + Violations,
    a_store_just_past_shared_memory_is_stopped: HostDriver + Isolated + Violations,
    missing_dynamic_shared_memory_names_its_cure: HostDriver + Isolated + Violations,
    a_load_just_past_local_memory_is_stopped: HostDriver + Isolated + Violations,
    a_misaligned_store_is_stopped: HostDriver + Isolated + Violations,
    with_no_line_information_a_fault_has_its_ptx_line: HostDriver + Isolated + Violations,
    warps_at_different_barriers_are_stopped: HostDriver + Isolated + Violations,
    lanes_that_wait_for_each_other_in_different_places_are_stopped:
        HostDriver + Isolated + Violations,
    a_kernel_past_its_budget_of_steps_is_stopped:
        HostDriver + Env("HOST_DRIVER_STEPS", "5000") + Violations,
    a_grid_past_the_budget_is_stopped_though_its_kernel_has_no_loop:
        HostDriver + Env("HOST_DRIVER_STEPS", "5000") + Violations,
    calls_that_need_more_local_memory_than_a_gpu_has_are_stopped:
        HostDriver + Env("HOST_DRIVER_STEPS", "20") + Violations,
    a_higher_budget_lets_the_same_kernel_end: HostDriver + Env("HOST_DRIVER_STEPS", "500000"),
    a_trap_names_its_thread: HostDriver + Isolated,
    a_failed_assertion_gives_its_condition: HostDriver + Isolated,
    a_tensor_core_instruction_is_named_once_it_is_reached: HostDriver + Isolated + Violations,
    a_texture_fetch_is_named_once_it_is_reached: HostDriver + Isolated + Violations,
];
