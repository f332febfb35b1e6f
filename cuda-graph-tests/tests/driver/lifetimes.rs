//! What outlives what, what waits for what, and what is left after a fault.

use std::{
    ffi::c_void,
    sync::{Mutex, mpsc},
    thread::{self, ThreadId},
    time::Duration,
};

use crate::rig::*;

fn a_graph_writes_to_whoever_now_has_its_freed_buffers_address() {
    let mut rig = Rig::new();
    let old = rig.ctx.zeroed(256);
    rig.word = old.address();
    let exec = rig.chain(&[Add(7)]).instantiate();
    drop(old);

    let candidates: Vec<Memory> = (0..64).map(|_| rig.ctx.zeroed(256)).collect();
    let new = candidates.iter().find(|new| new.address() == rig.word);
    let new = new.expect("the allocator hands the address out again");
    rig.replay(&exec);
    rig.ctx.synchronize();
    assert_eq!(new.read::<u32>()[0], 7);
}

fn an_exec_destroyed_in_flight_returns_at_once_and_completes() {
    let rig = Rig::new();
    let exec = rig.chain(&[Add(1)]).instantiate();
    let gate = cu!(Gate::on(rig.main));
    rig.replay(&exec);
    ok!(cuGraphExecDestroy(exec.into_handle()));
    assert_eq!(cu!(cuStreamQuery(rig.main)), NOT_READY);
    gate.open();
    assert_eq!(rig.value(), 1);
}

fn a_plain_free_waits_for_unrelated_kernels() {
    let rig = Rig::new();
    let unrelated = rig.ctx.zeroed(256);
    rig.launch(SlowAdd(1));
    drop(unrelated);
    assert_eq!(rig.value_now(), 1);
}

fn stream_ordered_memory_does_not_wait_for_other_streams() {
    let rig = Rig::new();
    let allocate = || output(|address| cu!(cuMemAllocAsync(address, 256, rig.side)));
    let first = allocate();
    ok!(cuStreamSynchronize(rig.side));

    let gate = cu!(Gate::on(rig.main));
    ok!(cuMemFreeAsync(first, rig.side));
    let second = allocate();
    ok!(cuStreamSynchronize(rig.side));
    assert_eq!(cu!(cuStreamQuery(rig.main)), NOT_READY);
    gate.open();
    ok!(cuMemFreeAsync(second, rig.side));
}

fn an_exec_waits_for_its_own_launch_on_another_stream() {
    let rig = Rig::new();
    let exec = rig.chain(&[Multiply(3)]).instantiate();
    rig.launch(SlowAdd(1));
    rig.replay(&exec);
    ok!(cuGraphLaunch(exec.handle(), rig.side));
    ok!(cuStreamSynchronize(rig.side));
    assert_eq!(rig.value_now(), 9);
}

fn an_upload_waits_for_the_execs_launch_on_another_stream() {
    let rig = Rig::new();
    let exec = rig.chain(&[SlowAdd(1)]).instantiate();
    rig.replay(&exec);
    ok!(cuGraphUpload(exec.handle(), rig.side));
    ok!(cuStreamSynchronize(rig.side));
    assert_eq!(rig.value_now(), 1);
}

fn a_launch_waits_for_the_execs_upload_on_another_stream() {
    let rig = Rig::new();
    let exec = rig.chain(&[Multiply(3)]).instantiate();
    rig.launch(SlowAdd(1));
    ok!(cuGraphUpload(exec.handle(), rig.main));
    ok!(cuGraphLaunch(exec.handle(), rig.side));
    ok!(cuStreamSynchronize(rig.side));
    assert_eq!(rig.value_now(), 3);
}

fn loading_a_module_waits_for_unrelated_kernels() {
    let rig = Rig::new();
    rig.launch(SlowAdd(1));
    let module = rig.ctx.load_module(kernels::BASIC);
    module.function("no_args");
    assert_eq!(rig.value_now(), 1);
}

fn two_execs_of_one_graph_do_not_wait_for_each_other() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let (held, free) = (graph.instantiate(), graph.instantiate());
    let gate = cu!(Gate::on(rig.main));
    rig.replay(&held);
    ok!(cuGraphLaunch(free.handle(), rig.side));
    ok!(cuStreamSynchronize(rig.side));
    assert_eq!(cu!(cuStreamQuery(rig.main)), NOT_READY);
    gate.open();
    assert_eq!(rig.value(), 2);
}

fn a_thread_with_no_context_can_launch_but_not_allocate() {
    let rig = Rig::new();
    let exec = rig.chain(&[Add(1)]).instantiate();
    let allocation = on_new_thread(|| {
        rig.replay(&exec);
        rig.launch(Add(1));
        ok!(cuStreamSynchronize(rig.main));
        ok!(cuEventRecord(rig.event, rig.main));
        let allocation = cu!(cuMemAlloc_v2(&mut 0, 256));
        ok!(cuGraphExecDestroy(exec.into_handle()));
        allocation
    });
    assert_eq!(allocation, CUresult::CUDA_ERROR_INVALID_CONTEXT);
    assert_eq!(rig.value(), 2);
}

fn a_host_node_may_not_free_memory() {
    static ANSWER: Mutex<Option<CUresult>> = Mutex::new(None);
    unsafe extern "C" fn free(address: *mut c_void) {
        *ANSWER.lock().unwrap() = Some(cu!(cuMemFree_v2(address.addr() as CUdeviceptr)));
    }

    let rig = Rig::new();
    let memory = rig.ctx.zeroed(256);
    let address = std::ptr::without_provenance_mut(memory.address() as usize);
    let graph = rig.capture(|| ok!(cuLaunchHostFunc(rig.main, Some(free), address)));
    rig.value_after(&graph.instantiate());
    assert_eq!(
        *ANSWER.lock().unwrap(),
        Some(CUresult::CUDA_ERROR_NOT_PERMITTED)
    );
}

fn a_user_object_outlives_the_launch_and_dies_on_a_driver_thread() {
    unsafe extern "C" fn destroy(sender: *mut c_void) {
        let sender = cu!(Box::from_raw(sender.cast::<mpsc::Sender<ThreadId>>()));
        let _ = sender.send(thread::current().id());
    }

    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let (sender, destroyed) = mpsc::channel::<ThreadId>();
    let sender = Box::into_raw(Box::new(sender)).cast();
    let no_sync = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
    let object = output(|out| cu!(cuUserObjectCreate(out, sender, Some(destroy), 1, no_sync)));
    let moved = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
    ok!(cuGraphRetainUserObject(graph.handle(), object, 1, moved));
    let exec = graph.instantiate();

    let gate = cu!(Gate::on(rig.main));
    rig.replay(&exec);
    drop((graph, exec));
    assert_eq!(destroyed.try_recv(), Err(mpsc::TryRecvError::Empty));
    gate.open();
    ok!(cuStreamSynchronize(rig.main));
    let destroyer = destroyed.recv_timeout(Duration::from_secs(10));
    assert_ne!(
        destroyer.expect("the destructor runs"),
        thread::current().id()
    );
}

fn after_a_trap_only_graphs_and_execs_can_be_destroyed() {
    let rig = Rig::new();
    let trap = kernel(&rig.ctx, "trap_now");
    let graph = rig.capture(|| {
        let none = null_mut();
        ok!(cuLaunchKernel(
            trap, 1, 1, 1, 1, 1, 1, 0, rig.main, none, none
        ));
    });
    let exec = graph.instantiate();
    rig.replay(&exec);

    let failed = CUresult::CUDA_ERROR_LAUNCH_FAILED;
    assert_eq!(cu!(cuStreamSynchronize(rig.main)), failed);
    assert_eq!(cu!(cuGraphLaunch(exec.handle(), rig.side)), failed);
    assert_eq!(cu!(cuEventRecord(rig.event, rig.side)), failed);
    ok!(cuGraphExecDestroy(exec.into_handle()));
    ok!(cuGraphDestroy(graph.into_handle()));
    assert_eq!(cu!(cuMemFree_v2(rig.word)), failed);
    // Dropping the rig would free the word again.
    std::mem::forget(rig);
}

fn a_forked_child_has_no_driver() {
    let rig = Rig::new();
    let mut status = 0;
    // SAFETY: the child makes two driver calls and exits without unwinding. It allocates, which
    // the C library's own fork handlers allow for.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let answers = [rig.try_launch(rig.main, Add(1)), cuInit(0)];
            let [launch, init] = answers.map(|code| code != CUresult::CUDA_ERROR_NOT_INITIALIZED);
            libc::_exit(i32::from(launch) + 2 * i32::from(init));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "256 is set for the launch, 512 for cuInit");
}

// A sanitizer may wait for each launch, which a shut gate would never let end.
cases![
    a_graph_writes_to_whoever_now_has_its_freed_buffers_address:
        Isolated + NotUnderSanitizer,
    an_exec_destroyed_in_flight_returns_at_once_and_completes: NotUnderSanitizer,
    a_plain_free_waits_for_unrelated_kernels,
    stream_ordered_memory_does_not_wait_for_other_streams: NotUnderSanitizer,
    an_exec_waits_for_its_own_launch_on_another_stream,
    an_upload_waits_for_the_execs_launch_on_another_stream,
    a_launch_waits_for_the_execs_upload_on_another_stream,
    loading_a_module_waits_for_unrelated_kernels,
    two_execs_of_one_graph_do_not_wait_for_each_other: NotUnderSanitizer,
    a_thread_with_no_context_can_launch_but_not_allocate,
    a_host_node_may_not_free_memory,
    a_user_object_outlives_the_launch_and_dies_on_a_driver_thread: NotUnderSanitizer,
    after_a_trap_only_graphs_and_execs_can_be_destroyed: Isolated + NotUnderSanitizer,
    a_forked_child_has_no_driver: Isolated + NotUnderSanitizer,
];
