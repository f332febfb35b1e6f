//! Injected failures, counters and settings.

use std::thread;

use cuda_graph_tests::host_driver::{self, last_injected, live, violations};

use crate::rig::*;

const INJECTED: CUresult = CUresult::CUDA_ERROR_UNKNOWN;

fn an_injected_failure_hits_one_call_of_one_thread_and_has_no_effect() {
    let rig = Rig::new();
    host_driver::fail_after(1, INJECTED);
    assert_eq!(
        rig.elsewhere(|| [Add(1000); 2].map(|work| rig.try_launch(rig.main, work))),
        [SUCCESS; 2]
    );
    ok!(cuCtxSetCurrent(rig.ctx.handle()));
    assert_eq!(last_injected(), None);

    let answers = [1, 10, 100].map(|by| rig.try_launch(rig.main, Add(by)));
    assert_eq!(answers, [SUCCESS, INJECTED, SUCCESS]);
    assert_eq!(last_injected().as_deref(), Some("cuLaunchKernel"));
    assert_eq!(host_driver::call_count(Some("cuLaunchKernel")), 3);
    assert_eq!(rig.value(), 2101);
}

fn a_failed_destroy_or_end_of_capture_leaks_nothing() {
    let rig = Rig::new();
    let before = live(None);
    let stream = rig.ctx.stream().into_handle();
    rig.begin();
    assert_eq!(live(None), before + 2);

    host_driver::fail_call("cuStreamDestroy_v2", INJECTED);
    rig.launch(Add(1));
    assert_eq!(cu!(cuStreamDestroy_v2(stream)), INJECTED);
    host_driver::fail_after(0, INJECTED);
    assert_eq!(rig.end(), INJECTED);
    assert_eq!(live(None), before);
    assert_eq!(rig.value_after(&rig.chain(&[Add(2)]).instantiate()), 2);
}

fn a_reset_does_not_hide_a_leak() {
    Context::new(0).stream().into_handle();
    assert_eq!([Some("context"), Some("stream"), None].map(live), [0, 1, 1]);
}

fn a_primary_context_cannot_be_destroyed() {
    let rig = Rig::new();
    assert_eq!(
        cu!(cuCtxDestroy_v2(rig.ctx.handle())),
        CUresult::CUDA_ERROR_INVALID_CONTEXT
    );
    assert_eq!(rig.value_after(&rig.chain(&[Add(2)]).instantiate()), 2);
}

fn a_destroyed_handle_is_refused_and_counted() {
    let rig = Rig::new();
    let (stale, before) = (rig.ctx.stream().handle(), violations());
    let _newer = rig.ctx.stream();
    assert_eq!(
        rig.try_launch(stale, Add(1)),
        CUresult::CUDA_ERROR_INVALID_HANDLE
    );
    assert_eq!(violations(), before + 1);
}

fn two_threads_inside_one_exec_are_a_violation() {
    let rig = Rig::new();
    let (exec, before) = (rig.chain(&[Add(1)]).instantiate(), violations());
    // A full stream behind a gate holds the other thread inside its launch.
    let gate = cu!(Gate::on(rig.side));
    (1..1024).for_each(|_| check(rig.try_launch(rig.side, Add(0))));
    let handles = (exec.handle() as usize, rig.side as usize);
    let other = thread::spawn(move || cu!(cuGraphLaunch(handles.0 as _, handles.1 as _)));
    while host_driver::pending() <= 1024 {
        thread::yield_now();
    }
    rig.replay(&exec);
    gate.open();
    assert_eq!(other.join().unwrap(), SUCCESS);
    assert_eq!((violations(), rig.value()), (before + 1, 2));
}

fn an_unsupported_instruction_fails_only_the_launch_that_reaches_it() {
    let rig = Rig::new();
    let module = rig.ctx.load_module(
        ".version 8.0\n.target sm_75\n.entry odd() { .reg .b32 %r; .reg .pred %p;
        mov.u32 %r, %tid.x; setp.ne.u32 %p, %r, 0; @%p vadd.u32.u32.u32 %r, %r, %r; }",
    );
    let odd = module.function("odd");
    assert_eq!(cu!(cuFuncLoad(odd)), NOT_SUPPORTED);
    let outcomes = [1, 2].map(|threads| {
        ok!(raw::launch(odd, 1, threads, rig.main, &[]));
        cu!(cuStreamSynchronize(rig.main))
    });
    assert_eq!(outcomes, [SUCCESS, NOT_SUPPORTED]);
}

fn a_kernel_does_not_launch_on_another_devices_stream() {
    let rig = Rig::new();
    let stream = Context::new(1).stream();
    assert_eq!(
        rig.try_launch(stream.handle(), Add(1)),
        CUresult::CUDA_ERROR_INVALID_HANDLE
    );
    rig.ctx.make_current();
}

fn there_can_be_no_device() {
    assert_eq!(cu!(cuInit(0)), CUresult::CUDA_ERROR_NO_DEVICE);
}

fn there_can_be_no_pools() {
    let rig = Rig::new();
    assert_eq!(cu!(cuMemAllocAsync(&mut 0, 4, rig.main)), NOT_SUPPORTED);
}

fn ptx_from_a_later_nvcc_loads_unless_a_version_is_set() {
    let ptx = c".version 9.3\n.target sm_75\n".as_ptr().cast();
    let (_ctx, mut module) = (Context::new(0), null_mut());
    ok!(cuModuleLoadData(&mut module, ptx));
    ok!(cuModuleUnload(module));
}

fn an_older_driver_refuses_newer_ptx_with_a_log() {
    let _ctx = Context::new(0);
    let mut log = [0u8; 256];
    let mut options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values = [log.as_mut_ptr().cast(), log.len() as *mut _];
    let ptx = c".version 9.0\n.target sm_75\n".as_ptr().cast();
    let answer = cu!(cuModuleLoadDataEx(
        &mut null_mut(),
        ptx,
        2,
        options.as_mut_ptr(),
        values.as_mut_ptr()
    ));
    assert_eq!(answer, CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    assert!(log[..values[1].addr()].ends_with(b"current version is '8.7'"));
}

cases![
    an_injected_failure_hits_one_call_of_one_thread_and_has_no_effect: HostDriver,
    a_failed_destroy_or_end_of_capture_leaks_nothing: HostDriver,
    a_reset_does_not_hide_a_leak: HostDriver + Isolated,
    a_primary_context_cannot_be_destroyed: HostDriver,
    a_destroyed_handle_is_refused_and_counted: HostDriver + Violations,
    two_threads_inside_one_exec_are_a_violation: HostDriver + Violations,
    an_unsupported_instruction_fails_only_the_launch_that_reaches_it: HostDriver + Isolated + Violations,
    a_kernel_does_not_launch_on_another_devices_stream: HostDriver + TwoDevices,
    there_can_be_no_device: HostDriver + Env("HOST_DRIVER_DEVICES", "0"),
    there_can_be_no_pools: HostDriver + Env("HOST_DRIVER_POOLS", "0"),
    ptx_from_a_later_nvcc_loads_unless_a_version_is_set: HostDriver,
    an_older_driver_refuses_newer_ptx_with_a_log: HostDriver + Env("HOST_DRIVER_VERSION", "12080"),
];
