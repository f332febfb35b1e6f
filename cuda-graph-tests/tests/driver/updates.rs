//! Changing an exec.

use crate::rig::*;

const REFUSED: CUresult = CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;

fn a_whole_update_takes_new_arguments_or_another_kernel() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let exec = graph.instantiate();
    for (work, value) in [(Add(5), 5), (Multiply(3), 15)] {
        check(try_update(&exec, &rig.chain(&[work])).0);
        assert_eq!(rig.value_after(&exec), value);
    }
}

fn a_whole_update_refuses_another_shape() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let exec = graph.instantiate();
    let reason = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    assert_eq!(
        try_update(&exec, &rig.chain(&[Add(5), Add(5)])),
        (REFUSED, reason)
    );
    assert_eq!(rig.value_after(&exec), 1);
}

fn a_whole_update_refuses_another_node_type_and_changes_no_node() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1), Add(1)]);
    let exec = graph.instantiate();
    let next = rig.capture(|| {
        rig.launch(Add(100));
        ok!(cuMemsetD8Async(rig.word + 64, 0, 4, rig.main));
    });
    let reason = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    assert_eq!(try_update(&exec, &next), (REFUSED, reason));
    assert_eq!(rig.value_after(&exec), 2);
}

fn setting_a_node_needs_the_original_graph_alive() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let (exec, node) = (graph.instantiate(), first_node(&graph));
    drop(graph);
    assert_eq!(rig.try_set_kernel(&exec, node, Add(5)), INVALID_VALUE);
}

fn setting_a_node_takes_the_original_handles_after_a_whole_update() {
    let rig = Rig::new();
    let (original, next) = (rig.chain(&[Add(1)]), rig.chain(&[Add(2)]));
    let exec = original.instantiate();
    check(try_update(&exec, &next).0);
    assert_eq!(
        rig.try_set_kernel(&exec, first_node(&next), Add(7)),
        INVALID_VALUE
    );
    check(rig.try_set_kernel(&exec, first_node(&original), Add(9)));
    assert_eq!(rig.value_after(&exec), 9);
}

fn a_queued_launch_keeps_its_old_parameters() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let exec = graph.instantiate();
    rig.launch(SlowAdd(1));
    rig.replay(&exec);
    check(rig.try_set_kernel(&exec, first_node(&graph), Add(10)));
    assert_eq!(rig.value_after(&exec), 12);
}

fn a_disabled_node_does_not_run() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1), Add(10)]);
    let exec = graph.instantiate();
    ok!(cuGraphNodeSetEnabled(exec.handle(), first_node(&graph), 0));
    assert_eq!(rig.value_after(&exec), 10);
}

fn a_child_graph_can_be_replaced_in_an_exec() {
    let rig = Rig::new();
    let (parent, old, new) = (rig.ctx.graph(), rig.chain(&[Add(1)]), rig.chain(&[Add(5)]));
    check(try_add_child(parent.handle(), &old));
    let (exec, node) = (parent.instantiate(), first_node(&parent));
    ok!(cuGraphExecChildGraphNodeSetParams(
        exec.handle(),
        node,
        new.handle()
    ));
    assert_eq!(rig.value_after(&exec), 5);
}

cases![
    a_whole_update_takes_new_arguments_or_another_kernel,
    a_whole_update_refuses_another_shape,
    a_whole_update_refuses_another_node_type_and_changes_no_node,
    setting_a_node_needs_the_original_graph_alive: Isolated + Violations + NotUnderSanitizer,
    setting_a_node_takes_the_original_handles_after_a_whole_update,
    a_queued_launch_keeps_its_old_parameters,
    a_disabled_node_does_not_run,
    a_child_graph_can_be_replaced_in_an_exec,
];
