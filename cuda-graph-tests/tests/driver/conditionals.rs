//! Graphs with conditional nodes.

use std::ffi::c_void;

use cuda_graph_tests::host_driver;

use crate::rig::*;

/// Sets a condition to the word that `value` points at.
const SET_CONDITION_PTX: &str = "
.version 8.3
.target sm_75
.address_size 64

.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

.visible .entry cuda_graph_set_condition(.param .u64 condition, .param .u64 source)
{
    .reg .b64 %handle, %address;
    .reg .b32 %value;
    ld.param.u64 %handle, [condition];
    ld.param.u64 %address, [source];
    ld.u32 %value, [%address];
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
";

/// A condition that is true at the start of each launch.
fn new_condition(rig: &Rig, graph: CUgraph) -> CUgraphConditionalHandle {
    let (ctx, reset) = (rig.ctx.handle(), CU_GRAPH_COND_ASSIGN_DEFAULT);
    output(|handle| cu!(cuGraphConditionalHandleCreate(handle, graph, ctx, 1, reset)))
}

/// Adds an `if` node, and gives its body.
fn add_if_on(
    rig: &Rig,
    graph: CUgraph,
    handle: CUgraphConditionalHandle,
    after: &[CUgraphNode],
) -> CUgraph {
    let mut params = CUgraphNodeParams {
        type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        ..Default::default()
    };
    params.__bindgen_anon_1.conditional.handle = handle;
    params.__bindgen_anon_1.conditional.type_ = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF;
    params.__bindgen_anon_1.conditional.size = 1;
    params.__bindgen_anon_1.conditional.ctx = rig.ctx.handle();
    let (after, count) = (list(after), after.len());
    ok!(cuGraphAddNode_v2(
        &mut null_mut(),
        graph,
        after,
        null(),
        count,
        &mut params
    ));
    cu!(*params.__bindgen_anon_1.conditional.phGraph_out)
}

/// Adds an `if` node that is always taken, and gives its body.
fn add_if(rig: &Rig, graph: CUgraph) -> CUgraph {
    add_if_on(rig, graph, new_condition(rig, graph), &[])
}

fn a_conditional_graph_has_one_exec_at_a_time_and_cannot_be_copied() {
    let rig = Rig::new();
    let graph = rig.ctx.graph();
    let mut body = add_if(&rig, graph.handle());
    ok!(cuStreamBeginCaptureToGraph(
        rig.main,
        body,
        null(),
        null(),
        0,
        LOCAL
    ));
    rig.launch(Add(1));
    ok!(cuStreamEndCapture(rig.main, &mut body));

    let exec = graph.instantiate();
    assert_eq!(try_instantiate(&graph), NOT_SUPPORTED);
    assert_eq!(try_clone(&graph), NOT_SUPPORTED);
    assert_eq!(
        try_add_child(rig.ctx.graph().handle(), &graph),
        NOT_SUPPORTED
    );
    assert_eq!(rig.value_after(&exec), 1);
    drop(exec);
    assert_eq!(try_instantiate(&graph), SUCCESS);
}

fn nested_bodies_take_both_kinds_of_update() {
    let rig = Rig::new();
    let nested = |work| {
        let graph = rig.ctx.graph();
        let inner = add_if(&rig, add_if(&rig, graph.handle()));
        (graph, rig.add_kernel(inner, &[], work))
    };
    let (graph, node) = nested(Add(1));
    let exec = graph.instantiate();
    check(rig.try_set_kernel(&exec, node, Add(9)));
    assert_eq!(rig.value_after(&exec), 9);

    let (next, _) = nested(Add(4));
    check(try_update(&exec, &next).0);
    assert_eq!(rig.value_after(&exec), 13);
    drop(exec);
}

fn a_host_node_in_a_body_is_accepted_and_then_fails_to_instantiate() {
    extern "C" fn nothing(_: *mut c_void) {}

    let rig = Rig::new();
    let graph = rig.ctx.graph();
    let body = add_if(&rig, graph.handle());
    let params = CUDA_HOST_NODE_PARAMS {
        fn_: Some(nothing),
        userData: null_mut(),
    };
    ok!(cuGraphAddHostNode(
        &mut null_mut(),
        body,
        null(),
        0,
        &params
    ));
    assert_eq!(try_instantiate(&graph), INVALID_VALUE);
}

fn hand_written_ptx_can_set_a_condition() {
    let rig = Rig::new();
    let module = rig.ctx.load_module(SET_CONDITION_PTX);
    let set_condition = module.function("cuda_graph_set_condition");
    for (flag, value) in [(0u32, 0), (1, 1)] {
        let (graph, flag) = (rig.ctx.graph(), rig.ctx.memory_from(&[flag]));
        let (handle, address) = (graph.handle(), flag.address());
        let condition = new_condition(&rig, handle);
        let params = [param(&condition), param(&address)];
        let set = raw::kernel_node_params(set_condition, 1, 1, &params);
        let set = output(|node| cu!(cuGraphAddKernelNode_v2(node, handle, null(), 0, &set)));
        rig.add_kernel(add_if_on(&rig, handle, condition, &[set]), &[], Add(1));
        assert_eq!(rig.value_after(&graph.instantiate()), value);
    }
}

fn a_capture_that_breaks_after_adding_a_conditional_leaves_the_stream_usable() {
    let rig = Rig::new();
    rig.begin();
    rig.add_kernel(add_if(&rig, rig.open_capture().0), &[], Add(10));
    rig.break_capture(rig.main);
    assert_eq!(rig.end(), INVALIDATED);
    assert_eq!(rig.value_after(&rig.chain(&[Add(1)]).instantiate()), 1);
}

/// Records a launch on the side stream, whose capture is open, and breaks that capture.
fn spoil_side_capture(rig: &Rig) {
    check(rig.try_launch(rig.side, Add(10)));
    rig.break_capture(rig.side);
    assert_eq!(rig.end_on(rig.side).0, INVALIDATED);
}

/// Breaks a capture into a body, ends the parent's capture, and instantiates the parent.
fn instantiate_with_a_broken_body() -> CUresult {
    let rig = Rig::new();
    let parent = rig.capture(|| {
        let body = add_if(&rig, rig.open_capture().0);
        ok!(cuStreamBeginCaptureToGraph(
            rig.side,
            body,
            null(),
            null(),
            0,
            LOCAL
        ));
        spoil_side_capture(&rig);
    });
    try_instantiate(&parent)
}

fn using_the_parent_of_a_broken_body_kills_the_process() {
    let result = raw::error_name(instantiate_with_a_broken_body());
    panic!("the process lived, and instantiating gave {result}");
}

fn using_the_parent_of_a_broken_body_is_a_violation() {
    assert_eq!(instantiate_with_a_broken_body(), INVALID_VALUE);
    assert!(host_driver::violations() > 0);
}

fn a_body_captured_apart_can_break_and_be_captured_again() {
    let rig = Rig::new();
    let mut child = None;
    let parent = rig.capture(|| {
        let body = add_if(&rig, rig.open_capture().0);
        ok!(cuStreamBeginCapture_v2(rig.side, LOCAL));
        spoil_side_capture(&rig);

        ok!(cuStreamBeginCapture_v2(rig.side, LOCAL));
        check(rig.try_launch(rig.side, Add(1)));
        child = rig.end_on(rig.side).1;
        check(try_add_child(body, child.as_ref().expect("a graph")));
    });
    assert_eq!(rig.value_after(&parent.instantiate()), 1);
}

cases![
    a_conditional_graph_has_one_exec_at_a_time_and_cannot_be_copied,
    nested_bodies_take_both_kinds_of_update,
    a_host_node_in_a_body_is_accepted_and_then_fails_to_instantiate,
    hand_written_ptx_can_set_a_condition,
    a_capture_that_breaks_after_adding_a_conditional_leaves_the_stream_usable,
    using_the_parent_of_a_broken_body_kills_the_process: Gpu + Crashes + NotUnderSanitizer,
    using_the_parent_of_a_broken_body_is_a_violation: HostDriver + Isolated + Violations,
    a_body_captured_apart_can_break_and_be_captured_again,
];
