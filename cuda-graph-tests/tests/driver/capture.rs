//! Beginning, ending, forking and breaking a capture.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::rig::*;

fn beginning_twice_and_ending_twice_are_illegal() {
    let rig = Rig::new();
    rig.begin();
    assert_eq!(cu!(cuStreamBeginCapture_v2(rig.main, LOCAL)), ILLEGAL_STATE);
    assert_eq!(rig.end(), SUCCESS);
    assert_eq!(rig.end(), ILLEGAL_STATE);
}

fn the_legacy_stream_cannot_be_captured() {
    let _rig = Rig::new();
    assert_eq!(
        cu!(cuStreamBeginCapture_v2(LEGACY_STREAM, LOCAL)),
        UNSUPPORTED
    );
}

fn one_thread_can_capture_two_streams() {
    let rig = Rig::new();
    rig.begin();
    ok!(cuStreamBeginCapture_v2(rig.side, LOCAL));
    assert_eq!([rig.end(), rig.end_on(rig.side).0], [SUCCESS; 2]);
}

fn the_per_thread_handle_is_another_stream_on_each_thread() {
    let mut rig = Rig::new();
    rig.main = CU_STREAM_PER_THREAD;
    let graph = rig.capture(|| {
        rig.launch(Add(1));
        rig.elsewhere(|| rig.launch(Add(10)));
    });
    assert_eq!(shape(graph.handle()), (1, 0));
    assert_eq!(rig.value(), 10);
}

fn ending_from_another_thread_loses_a_thread_local_capture() {
    let rig = Rig::new();
    rig.begin();
    rig.launch(Add(10));
    let wrong_thread = CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    assert_eq!(rig.elsewhere(|| rig.end()), wrong_thread);
    assert_eq!(rig.end(), ILLEGAL_STATE);
    rig.launch(Add(1));
    assert_eq!(rig.value(), 1);
}

fn another_thread_may_end_a_relaxed_capture() {
    let rig = Rig::new();
    ok!(cuStreamBeginCapture_v2(rig.main, RELAXED));
    rig.launch(Add(1));
    assert_eq!(rig.elsewhere(|| rig.end()), SUCCESS);
}

fn another_threads_launch_is_silently_recorded() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        rig.launch(Add(1));
        rig.elsewhere(|| rig.launch(Add(1)));
    });
    assert_eq!(shape(graph.handle()), (2, 1));
    assert_eq!(rig.value(), 0);
}

fn a_launch_on_the_legacy_stream_runs_unrecorded() {
    let rig = Rig::new();
    let graph = rig.capture(|| check(rig.try_launch(LEGACY_STREAM, Add(1))));
    assert_eq!(shape(graph.handle()), (0, 0));
    assert_eq!(rig.value(), 1);
}

fn the_legacy_stream_breaks_the_capture_of_a_blocking_stream() {
    let mut rig = Rig::new();
    rig.main = output(|stream| cu!(cuStreamCreate(stream, 0)));
    rig.begin();
    rig.launch(Add(1));
    let implicit = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    assert_eq!(rig.try_launch(LEGACY_STREAM, Add(1)), implicit);
    assert_eq!(rig.end(), INVALIDATED);
    ok!(cuStreamDestroy_v2(rig.main));
}

fn an_empty_capture_instantiates_and_launches() {
    let rig = Rig::new();
    let graph = rig.chain(&[]);
    assert_eq!(shape(graph.handle()), (0, 0));
    assert_eq!(rig.value_after(&graph.instantiate()), 0);
}

fn zero_bytes_add_no_node_and_cannot_be_allocated() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        ok!(cuMemcpyDtoDAsync_v2(rig.word, rig.word + 64, 0, rig.main));
        ok!(cuMemsetD8Async(rig.word, 0, 0, rig.main));
    });
    assert_eq!(shape(graph.handle()), (0, 0));
    assert_eq!(cu!(cuMemAlloc_v2(&mut 0, 0)), INVALID_VALUE);
}

fn a_copy_from_pageable_memory_reads_it_at_each_launch() {
    static SOURCE: AtomicU32 = AtomicU32::new(1);
    let (rig, from) = (Rig::new(), SOURCE.as_ptr().cast());
    let graph = rig.capture(|| ok!(cuMemcpyHtoDAsync_v2(rig.word, from, 4, rig.main)));
    let exec = graph.instantiate();
    for value in [2, 3] {
        SOURCE.store(value, SeqCst);
        assert_eq!(rig.value_after(&exec), value);
    }
}

fn a_fork_and_a_join_make_a_diamond() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        rig.launch(Add(1));
        check(rig.try_order(rig.main, rig.side));
        check(rig.try_launch(rig.side, Add(2)));
        rig.launch(Add(4));
        check(rig.try_order(rig.side, rig.main));
        rig.launch(Multiply(3));
    });
    assert_eq!(shape(graph.handle()), (4, 4));
    assert_eq!(rig.value_after(&graph.instantiate()), 21);
}

fn an_event_recorded_in_a_capture_is_useless_afterwards() {
    let rig = Rig::new();
    let _graph = rig.capture(|| {
        rig.launch(Add(1));
        check(rig.try_order(rig.main, rig.side));
        check(rig.try_launch(rig.side, Add(1)));
        check(rig.try_order(rig.side, rig.main));
    });
    assert_eq!(cu!(cuEventQuery(rig.event)), INVALID_VALUE);
    assert_eq!(cu!(cuEventSynchronize(rig.event)), INVALID_VALUE);
    assert_eq!(
        cu!(cuStreamWaitEvent(rig.side, rig.event, 0)),
        INVALID_VALUE
    );
}

fn a_fork_that_is_never_joined_fails_the_capture() {
    let rig = Rig::new();
    rig.begin();
    check(rig.try_order(rig.main, rig.side));
    check(rig.try_launch(rig.side, Add(10)));
    assert_eq!(rig.end(), CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    check(rig.try_launch(rig.side, Add(1)));
    assert_eq!(rig.value(), 1);
}

fn ending_on_the_fork_breaks_the_capture() {
    let rig = Rig::new();
    rig.begin();
    check(rig.try_order(rig.main, rig.side));
    let unmatched = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    assert_eq!(rig.end_on(rig.side).0, unmatched);
    assert_eq!(rig.end(), INVALIDATED);
}

fn a_wait_across_two_captures_breaks_both() {
    let rig = Rig::new();
    rig.begin();
    ok!(cuStreamBeginCapture_v2(rig.side, LOCAL));
    rig.launch(Add(1));
    let merge = CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE;
    assert_eq!(rig.try_order(rig.main, rig.side), merge);
    assert_eq!([rig.end(), rig.end_on(rig.side).0], [INVALIDATED; 2]);
}

fn a_broken_capture_gives_no_graph_and_frees_the_stream() {
    let rig = Rig::new();
    rig.begin();
    rig.break_capture(rig.main);
    assert_eq!(rig.try_launch(rig.main, Add(10)), INVALIDATED);
    let (result, graph) = rig.end_on(rig.main);
    assert_eq!((result, graph.is_some()), (INVALIDATED, false));
    assert_eq!(rig.value_after(&rig.chain(&[Add(1)]).instantiate()), 1);
}

fn a_broken_capture_keeps_its_graph_until_it_ends() {
    let rig = Rig::new();
    rig.begin();
    rig.launch(Add(1));
    let (graph, _) = rig.open_capture();
    assert_eq!(rig.elsewhere(|| cu!(cuCtxSynchronize())), UNSUPPORTED);
    assert_eq!(shape(graph), (1, 0));
    rig.add_kernel(graph, &[], Add(1));
    assert_eq!(rig.end(), INVALIDATED);
}

fn a_broken_capture_destroys_the_graph_that_it_was_given() {
    let rig = Rig::new();
    let graph = rig.ctx.graph().into_handle();
    ok!(cuStreamBeginCaptureToGraph(
        rig.main,
        graph,
        null(),
        null(),
        0,
        LOCAL
    ));
    rig.launch(Add(1));
    rig.break_capture(rig.main);
    assert_eq!(rig.end(), INVALIDATED);
    assert_eq!(cu!(cuGraphDestroy(graph)), INVALID_VALUE);
}

fn destroying_a_capturing_stream_ends_its_restrictions() {
    let mut rig = Rig::new();
    rig.main = rig.ctx.stream().into_handle();
    rig.begin();
    rig.launch(Add(1));
    ok!(cuStreamDestroy_v2(rig.main));
    let mut address = 0;
    assert_eq!(cu!(cuMemAlloc_v2(&mut address, 256)), SUCCESS);
    ok!(cuMemFree_v2(address));
}

fn a_refused_node_leaves_an_open_capture_whole() {
    let rig = Rig::new();
    let graph = rig.capture(|| {
        rig.launch(Add(1));
        let (graph, last) = rig.open_capture();
        let refused = rig.with_params(Add(100), |mut params| {
            params.blockDimX = 2048;
            cu!(cuGraphAddKernelNode_v2(
                &mut null_mut(),
                graph,
                last.as_ptr(),
                1,
                &params
            ))
        });
        assert_eq!(refused, INVALID_VALUE);

        let mut node = rig.add_kernel(graph, &last, Add(10));
        let set = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        ok!(cuStreamUpdateCaptureDependencies_v2(
            rig.main,
            &mut node,
            null(),
            1,
            set
        ));
        rig.launch(Multiply(3));
    });
    assert_eq!(shape(graph.handle()), (3, 2));
    assert_eq!(rig.value_after(&graph.instantiate()), 33);
}

cases![
    beginning_twice_and_ending_twice_are_illegal,
    the_legacy_stream_cannot_be_captured,
    one_thread_can_capture_two_streams,
    the_per_thread_handle_is_another_stream_on_each_thread,
    ending_from_another_thread_loses_a_thread_local_capture,
    another_thread_may_end_a_relaxed_capture,
    another_threads_launch_is_silently_recorded,
    a_launch_on_the_legacy_stream_runs_unrecorded,
    the_legacy_stream_breaks_the_capture_of_a_blocking_stream,
    an_empty_capture_instantiates_and_launches,
    zero_bytes_add_no_node_and_cannot_be_allocated,
    a_copy_from_pageable_memory_reads_it_at_each_launch,
    a_fork_and_a_join_make_a_diamond,
    an_event_recorded_in_a_capture_is_useless_afterwards,
    a_fork_that_is_never_joined_fails_the_capture,
    ending_on_the_fork_breaks_the_capture,
    a_wait_across_two_captures_breaks_both,
    a_broken_capture_gives_no_graph_and_frees_the_stream,
    a_broken_capture_keeps_its_graph_until_it_ends,
    a_broken_capture_destroys_the_graph_that_it_was_given: Isolated + Violations + NotUnderSanitizer,
    destroying_a_capturing_stream_ends_its_restrictions: Isolated,
    a_refused_node_leaves_an_open_capture_whole,
];
