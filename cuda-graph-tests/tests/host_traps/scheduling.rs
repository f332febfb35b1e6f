//! When queued work runs.

use std::{ffi::c_void, sync::mpsc, time::Duration};

use cuda_graph_tests::host_driver::pending;

use crate::rig::*;

fn a_wait_runs_only_the_work_that_it_needs() {
    let rig = Rig::new();
    check(rig.try_launch(rig.side, Add(1)));
    check(rig.try_order(rig.side, rig.main));
    check(rig.try_launch(rig.side, Add(100)));
    rig.launch(Multiply(3));
    assert_eq!(rig.value_now(), 0);

    ok!(cuStreamSynchronize(rig.main));
    assert_eq!((rig.value_now(), pending()), (3, 1));
}

fn the_third_query_runs_the_work() {
    let rig = Rig::new();
    rig.launch(Add(1));
    let answers = [(); 3].map(|()| cu!(cuStreamQuery(rig.main)));
    assert_eq!(answers, [NOT_READY, NOT_READY, SUCCESS]);
    assert_eq!(rig.value_now(), 1);
}

fn a_queue_stays_bounded_with_no_wait() {
    let rig = Rig::new();
    let exec = rig.chain(&[Add(1)]).instantiate();
    (0..5000).for_each(|_| rig.replay(&exec));
    assert_eq!((pending(), rig.value_now()), (1024, 5000 - 1024));
}

fn a_host_function_runs_though_no_call_waits_for_it() {
    unsafe extern "C" fn signal(sender: *mut c_void) {
        let _ = cu!(Box::from_raw(sender.cast::<mpsc::Sender<()>>())).send(());
    }
    let rig = Rig::new();
    let (sender, receiver) = mpsc::channel::<()>();
    rig.launch(Add(1));
    ok!(cuLaunchHostFunc(
        rig.main,
        Some(signal),
        Box::into_raw(Box::new(sender)).cast()
    ));
    rig.launch(Add(100));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(20)), Ok(()));
    assert_eq!(rig.value_now(), 1);
}

fn an_event_in_a_graph_completes_before_the_nodes_after_it() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        rig.launch(Add(1));
        ok!(cuEventRecordWithFlags(rig.event, rig.main, 1));
        rig.launch(Add(100));
    });
    rig.replay(&graph.instantiate());
    ok!(cuEventSynchronize(rig.event));
    assert_eq!(rig.value_now(), 1);
    assert_eq!(rig.value(), 101);
}

fn a_wait_node_waits_for_the_record_before_its_launch() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        ok!(cuStreamWaitEvent(rig.main, rig.event, 1));
        rig.launch(Multiply(3));
    });
    let exec = graph.instantiate();
    check(rig.try_launch(rig.side, Add(1)));
    ok!(cuEventRecord(rig.event, rig.side));
    rig.replay(&exec);
    check(rig.try_launch(rig.side, Add(100)));
    ok!(cuEventRecord(rig.event, rig.side));
    ok!(cuStreamSynchronize(rig.main));
    assert_eq!(rig.value_now(), 3);
}

cases![
    a_wait_runs_only_the_work_that_it_needs: HostDriver,
    the_third_query_runs_the_work: HostDriver,
    a_queue_stays_bounded_with_no_wait: HostDriver,
    a_host_function_runs_though_no_call_waits_for_it: HostDriver,
    an_event_in_a_graph_completes_before_the_nodes_after_it: HostDriver,
    a_wait_node_waits_for_the_record_before_its_launch: HostDriver,
];
