//! Allocation nodes, children, edges, events, and what can be read back.

use std::ffi::CStr;

use cuda_graph_tests::host_driver;

use crate::rig::*;

/// A graph that allocates, never frees, and adds 2 to the word; and the allocation's address.
fn allocating_graph(rig: &Rig) -> (Graph, CUdeviceptr) {
    let mut address = 0;
    let graph = rig.capture(|| {
        ok!(cuMemAllocAsync(&mut address, 256, rig.main));
        rig.launch(Add(1));
        rig.launch(Add(1));
    });
    (graph, address)
}

fn an_allocation_that_is_never_freed_allows_one_launch() {
    let rig = Rig::new();
    let (graph, address) = allocating_graph(&rig);
    let exec = graph.instantiate();
    rig.replay(&exec);
    assert_eq!(cu!(cuGraphLaunch(exec.handle(), rig.main)), INVALID_VALUE);
    ok!(cuMemFreeAsync(address, rig.main));
    assert_eq!(rig.value(), 2);
}

fn auto_free_lets_an_allocating_graph_launch_again() {
    let rig = Rig::new();
    let (graph, address) = allocating_graph(&rig);
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
        .0
        .into();
    let exec = output(|out| cu!(cuGraphInstantiateWithFlags(out, graph.handle(), flags)));
    let exec = cu!(Exec::from_handle(&rig.ctx, exec));
    rig.replay(&exec);
    rig.replay(&exec);
    ok!(cuMemFreeAsync(address, rig.main));
    assert_eq!(rig.value(), 4);
}

fn an_allocating_graph_cannot_be_copied_nested_or_rewired() {
    let rig = Rig::new();
    let (graph, _) = allocating_graph(&rig);
    let (mut from, mut to) = ([null_mut(); 2], [null_mut(); 2]);
    let (handle, data) = (graph.handle(), null_mut());
    ok!(cuGraphGetEdges_v2(
        handle,
        from.as_mut_ptr(),
        to.as_mut_ptr(),
        data,
        &mut 2
    ));
    let removal = cu!(cuGraphRemoveDependencies_v2(
        handle, &from[1], &to[1], data, 1
    ));
    assert_eq!(removal, NOT_SUPPORTED);
    assert_eq!(
        try_add_child(rig.ctx.graph().handle(), &graph),
        NOT_SUPPORTED
    );

    let _exec = graph.instantiate();
    assert_eq!(try_instantiate(&graph), NOT_SUPPORTED);
    assert_eq!(try_clone(&graph), NOT_SUPPORTED);
}

fn a_capture_refuses_to_free_older_memory_and_survives() {
    let rig = Rig::new();
    let address = output(|out| cu!(cuMemAllocAsync(out, 256, rig.main)));
    rig.begin();
    assert_eq!(cu!(cuMemFreeAsync(address, rig.main)), INVALID_VALUE);
    assert_eq!(rig.end(), SUCCESS);
    ok!(cuMemFreeAsync(address, rig.main));
}

fn a_chain_of_child_graphs_runs_in_order() {
    let rig = Rig::new();
    let (parent, child) = (rig.ctx.graph(), rig.chain(&[Multiply(2), Add(1)]));
    let (graph, mut last) = (parent.handle(), Vec::new());
    for _ in 0..20 {
        let (after, count) = (list(&last), last.len());
        let add = |node: &mut _| {
            cu!(cuGraphAddChildGraphNode(
                node,
                graph,
                after,
                count,
                child.handle()
            ))
        };
        last = vec![output(add)];
    }
    assert_eq!(rig.value_after(&parent.instantiate()), (1 << 20) - 1);
}

fn try_edge(graph: &Graph, from: CUgraphNode, to: CUgraphNode, programmatic: bool) -> CUresult {
    let data = CUgraphEdgeData {
        from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
        type_: CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8,
        ..Default::default()
    };
    let data = if programmatic {
        &raw const data
    } else {
        null()
    };
    cu!(cuGraphAddDependencies_v2(
        graph.handle(),
        &from,
        &to,
        data,
        1
    ))
}

fn a_repeated_edge_is_refused_but_a_cycle_only_at_instantiation() {
    let rig = Rig::new();
    let graph = rig.ctx.graph();
    let first = output(|node| cu!(cuGraphAddEmptyNode(node, graph.handle(), null(), 0)));
    let second = output(|node| cu!(cuGraphAddEmptyNode(node, graph.handle(), &first, 1)));
    assert_eq!(try_edge(&graph, second, first, false), SUCCESS);
    assert_eq!(try_edge(&graph, first, second, false), INVALID_VALUE);
    assert_eq!(try_instantiate(&graph), INVALID_VALUE);
}

fn a_programmatic_edge_joins_only_kernels_and_is_read_only_with_its_data() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let (handle, source) = (graph.handle(), first_node(&graph));
    let fill = CUDA_MEMSET_NODE_PARAMS {
        dst: rig.word,
        elementSize: 4,
        width: 1,
        height: 1,
        ..Default::default()
    };
    let ctx = rig.ctx.handle();
    let fill = output(|node| cu!(cuGraphAddMemsetNode(node, handle, null(), 0, &fill, ctx)));
    assert_eq!(try_edge(&graph, source, fill, true), INVALID_VALUE);
    check(try_edge(
        &graph,
        source,
        rig.add_kernel(handle, &[], Add(1)),
        true,
    ));

    let (mut from, mut to) = ([null_mut(); 4], [null_mut(); 4]);
    let (from, to) = (from.as_mut_ptr(), to.as_mut_ptr());
    let without_data = cu!(cuGraphGetEdges_v2(handle, from, to, null_mut(), &mut 4));
    assert_eq!(without_data, CUresult::CUDA_ERROR_LOSSY_QUERY);
}

fn a_programmatic_edge_does_not_weaken_a_full_edge_into_the_same_kernel() {
    let rig = Rig::new();
    let graph = rig.chain(&[SlowAdd(1)]);
    let slow = first_node(&graph);
    let quick = rig.add_kernel(graph.handle(), &[], Add(0));
    let last = rig.add_kernel(graph.handle(), &[slow], Multiply(3));
    check(try_edge(&graph, quick, last, true));
    // The quick kernel races with both others, but adds nothing.
    cuda_graph_tests::host_driver::expecting_races(|| {
        assert_eq!(rig.value_after(&graph.instantiate()), 3)
    });
}

fn external_event_records_in_a_graph_can_be_timed() {
    let rig = Rig::new();
    let events = [(); 2].map(|()| rig.ctx.event(CUevent_flags::CU_EVENT_DEFAULT));
    let [start, end] = events.each_ref().map(Event::handle);
    let external = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
    let graph = rig.capture(|| {
        ok!(cuEventRecordWithFlags(start, rig.main, external));
        rig.launch(SlowAdd(1));
        ok!(cuEventRecordWithFlags(end, rig.main, external));
    });
    assert_eq!(shape(graph.handle()), (3, 2));
    let exec = graph.instantiate();
    assert_eq!(rig.value_after(&exec), 1);
    let millis: f32 = output(|millis| cu!(cuEventElapsedTime_v2(millis, start, end)));
    assert!(millis > 0.0 || host_driver::is_present(), "{millis} ms");
}

fn a_captured_launch_can_be_read_back() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(3)]);
    let node: CUDA_KERNEL_NODE_PARAMS =
        output(|params| cu!(cuGraphKernelNodeGetParams_v2(first_node(&graph), params)));
    let name = output(|name| cu!(cuFuncGetName(name, node.func)));
    assert_eq!(cu!(CStr::from_ptr(name)), c"atomic_add_u32");
    assert_eq!(
        cu!(node
            .kernelParams
            .add(1)
            .read()
            .cast::<u32>()
            .read_unaligned()),
        3
    );
}

fn a_kernel_tells_the_offset_and_size_of_each_parameter() {
    let axpy = kernel(&Context::new(0), "axpy");
    let layout = [0, 1, 2, 3].map(|index| {
        let mut offset = 0;
        let size = output(|size| cu!(cuFuncGetParamInfo(axpy, index, &mut offset, size)));
        (offset, size)
    });
    assert_eq!(layout, [(0, 4), (8, 8), (16, 8), (24, 4)]);
    assert_eq!(
        cu!(cuFuncGetParamInfo(axpy, 4, &mut 0, &mut 0)),
        INVALID_VALUE
    );
}

fn an_absent_kernel_and_a_text_that_is_no_module_are_refused() {
    let module = Context::new(0).load_module(kernels::GLOBALS);
    let absent = cu!(cuModuleGetFunction(
        &mut null_mut(),
        module.handle(),
        c"absent".as_ptr()
    ));
    assert_eq!(absent, CUresult::CUDA_ERROR_NOT_FOUND);
    let unnamed = cu!(cuModuleGetFunction(
        &mut null_mut(),
        module.handle(),
        c"".as_ptr()
    ));
    assert_eq!(unnamed, INVALID_VALUE);
    let loaded = cu!(cuModuleLoadData(
        &mut null_mut(),
        c"not a module".as_ptr().cast()
    ));
    assert_eq!(loaded, CUresult::CUDA_ERROR_INVALID_IMAGE);
}

cases![
    an_allocation_that_is_never_freed_allows_one_launch,
    auto_free_lets_an_allocating_graph_launch_again,
    an_allocating_graph_cannot_be_copied_nested_or_rewired,
    a_capture_refuses_to_free_older_memory_and_survives,
    a_chain_of_child_graphs_runs_in_order,
    a_repeated_edge_is_refused_but_a_cycle_only_at_instantiation,
    a_programmatic_edge_joins_only_kernels_and_is_read_only_with_its_data: Capability(9, 0),
    a_programmatic_edge_does_not_weaken_a_full_edge_into_the_same_kernel:
        Capability(9, 0),
    external_event_records_in_a_graph_can_be_timed,
    a_captured_launch_can_be_read_back,
    a_kernel_tells_the_offset_and_size_of_each_parameter,
    an_absent_kernel_and_a_text_that_is_no_module_are_refused,
];
