//! The order in which a graph's nodes run.

use std::collections::BTreeSet;

use cuda_graph_tests::host_driver;

use crate::rig::*;

/// Waits, and then multiplies one word.
const WAITING_MULTIPLY: &str = ".version 7.8\n.target sm_90\n.address_size 64
.visible .entry mul_u32(.param .u64 x, .param .u32 by, .param .u32 n) {
    .reg .b64 %x; .reg .b32 %by, %word;
    ld.param.u64 %x, [x]; ld.param.u32 %by, [by];
    griddepcontrol.wait;
    ld.u32 %word, [%x]; mul.lo.u32 %word, %word, %by; st.u32 [%x], %word;
}";

/// What each of many launches makes of a zero.
fn results(rig: &Rig, exec: &Exec) -> Vec<u32> {
    let one_launch = |_| {
        ok!(cuMemsetD32Async(rig.word, 0, 1, rig.main));
        rig.value_after(exec)
    };
    let mut results = Vec::new();
    let races = host_driver::expecting_races(|| results.extend((0..200).map(one_launch)));
    let vary = results.iter().any(|&result| result != results[0]);
    assert_eq!(races, if vary { 200 } else { 0 });
    results
}

fn outcomes(rig: &Rig, exec: &Exec) -> BTreeSet<u32> {
    results(rig, exec).into_iter().collect()
}

fn add_programmatic_edge(graph: &Graph, from: CUgraphNode, to: CUgraphNode) {
    let data = CUgraphEdgeData {
        from_port: 1,
        type_: 1,
        ..Default::default()
    };
    ok!(cuGraphAddDependencies_v2(
        graph.handle(),
        &from,
        &to,
        &data,
        1
    ));
}

fn unordered_nodes_run_in_an_order_that_the_seed_decides() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    rig.add_kernel(graph.handle(), &[], Multiply(3));
    let exec = graph.instantiate();
    let [first, again, other] = [7, 7, 8].map(|seed| {
        host_driver::seed(seed);
        results(&rig, &exec)
    });
    assert_eq!(first, again);
    assert_ne!(first, other);
    assert_eq!(outcomes(&rig, &exec), [1, 3].into());
}

fn a_programmatic_edge_does_not_order_a_kernel_that_does_not_wait() {
    let rig = Rig::new();
    let graph = rig.chain(&[Add(1)]);
    let second = rig.add_kernel(graph.handle(), &[], Multiply(3));
    add_programmatic_edge(&graph, first_node(&graph), second);
    assert_eq!(outcomes(&rig, &graph.instantiate()), [1, 3].into());
}

fn a_chain_of_waiting_kernels_is_ordered_until_one_is_disabled() {
    let rig = Rig::new();
    let module = rig.ctx.load_module(WAITING_MULTIPLY);
    let graph = rig.chain(&[Add(1)]);
    let [middle, last] = [2, 3].map(|by| {
        rig.with_params(Multiply(by), |mut params| {
            params.func = module.function("mul_u32");
            output(|node| {
                cu!(cuGraphAddKernelNode_v2(
                    node,
                    graph.handle(),
                    null(),
                    0,
                    &params
                ))
            })
        })
    });
    add_programmatic_edge(&graph, first_node(&graph), middle);
    add_programmatic_edge(&graph, middle, last);
    let exec = graph.instantiate();
    assert_eq!(outcomes(&rig, &exec), [6].into());

    ok!(cuGraphNodeSetEnabled(exec.handle(), middle, 0));
    assert_eq!(outcomes(&rig, &exec), [1, 3].into());
}

/// A graph of one conditional node, the node's handle, and its bodies.
fn conditional(
    rig: &Rig,
    type_: CUgraphConditionalNodeType,
    size: u32,
    default: u32,
) -> (Graph, CUgraphConditionalHandle, Vec<CUgraph>) {
    let (graph, ctx) = (rig.ctx.graph(), rig.ctx.handle());
    let handle = output(|out| {
        cu!(cuGraphConditionalHandleCreate(
            out,
            graph.handle(),
            ctx,
            default,
            1
        ))
    });
    let mut node = CUgraphNodeParams {
        type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        ..Default::default()
    };
    node.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
        handle,
        type_,
        size,
        ctx,
        phGraph_out: null_mut(),
    };
    ok!(cuGraphAddNode_v2(
        &mut null_mut(),
        graph.handle(),
        null(),
        null(),
        0,
        &mut node
    ));
    let bodies = cu!(std::slice::from_raw_parts(
        node.__bindgen_anon_1.conditional.phGraph_out,
        size as usize
    ));
    (graph, handle, bodies.to_vec())
}

fn a_branch_runs_the_body_that_its_value_selects() {
    let rig = Rig::new();
    let taken = |type_, size, value| {
        let (graph, _, bodies) = conditional(&rig, type_, size, value);
        for (body, mark) in bodies.into_iter().zip([1, 10, 100]) {
            rig.add_kernel(body, &[], Add(mark));
        }
        let before = rig.value();
        rig.value_after(&graph.instantiate()) - before
    };
    let if_else =
        [0, 1, 5].map(|value| taken(CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF, 2, value));
    let switch = [0, 2, 3].map(|value| {
        taken(
            CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_SWITCH,
            3,
            value,
        )
    });
    assert_eq!((if_else, switch), ([10, 1, 1], [1, 100, 0]));
}

fn a_loop_runs_until_its_condition_is_cleared_and_starts_afresh_at_each_launch() {
    let rig = Rig::new();
    let (module, count) = (rig.ctx.load_module(kernels::CONDITIONAL), rig.ctx.zeroed(4));
    let (graph, handle, bodies) = conditional(
        &rig,
        CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
        1,
        1,
    );
    let (counter, one, bound) = (count.address(), 1u32, 10u32);
    let mut last = rig.add_kernel(bodies[0], &[], Add(1));
    for (function, params) in [
        (
            kernel(&rig.ctx, "atomic_add_u32"),
            vec![param(&counter), param(&one)],
        ),
        (
            module.function("set_condition_from"),
            vec![param(&handle), param(&counter), param(&bound)],
        ),
    ] {
        let params = raw::kernel_node_params(function, 1, 1, &params);
        last = output(|node| cu!(cuGraphAddKernelNode_v2(node, bodies[0], &last, 1, &params)));
    }
    let exec = graph.instantiate();
    let totals = [5, 2].map(|turns| {
        ok!(cuMemsetD32Async(counter, bound - turns, 1, rig.main));
        rig.value_after(&exec)
    });
    assert_eq!(totals, [5, 7]);
}

fn a_graph_of_a_hundred_thousand_nodes_runs_and_updates() {
    let rig = Rig::new();
    let exec = rig.chain(&vec![Add(1); 100_000]).instantiate();
    rig.replay(&exec);
    check(try_update(&exec, &rig.chain(&vec![Add(2); 100_000])).0);
    assert_eq!(rig.value_after(&exec), 300_000);
}

cases![
    unordered_nodes_run_in_an_order_that_the_seed_decides: HostDriver,
    a_programmatic_edge_does_not_order_a_kernel_that_does_not_wait: HostDriver,
    a_chain_of_waiting_kernels_is_ordered_until_one_is_disabled: HostDriver,
    a_branch_runs_the_body_that_its_value_selects: HostDriver,
    a_loop_runs_until_its_condition_is_cleared_and_starts_afresh_at_each_launch: HostDriver,
    a_graph_of_a_hundred_thousand_nodes_runs_and_updates: HostDriver + NotUnderSanitizer,
];
