//! Races between the nodes of raw graphs. The rig's `Add` is atomic, and its `Multiply` is not.

use crate::messages::{assert_names_instruction, assert_no_race, assert_races};
use crate::rig::*;

const UNORDERED: &str = "no edge orders them";

/// A graph of what each function sends to its stream, with no edge between the two.
fn side_by_side(rig: &Rig, first: impl Fn(CUstream), second: impl Fn(CUstream)) -> Graph {
    rig.capture(|| {
        check(rig.try_order(rig.main, rig.side));
        first(rig.main);
        second(rig.side);
        check(rig.try_order(rig.side, rig.main));
    })
}

fn kernel_of(rig: &Rig, work: Work) -> impl Fn(CUstream) {
    move |stream| check(rig.try_launch(stream, work))
}

/// `from` and `to` are offsets into the rig's memory.
fn copy(rig: &Rig, from: u64, to: u64) -> impl Fn(CUstream) {
    move |stream| {
        ok!(cuMemcpyDtoDAsync_v2(
            rig.word + to,
            rig.word + from,
            4,
            stream
        ))
    }
}

fn fill(rig: &Rig, offset: u64, bytes: usize) -> impl Fn(CUstream) {
    move |stream| ok!(cuMemsetD8Async(rig.word + offset, 1, bytes, stream))
}

fn replay(rig: &Rig, graph: &Graph) -> impl FnMut() {
    let exec = graph.instantiate();
    move || _ = rig.value_after(&exec)
}

fn add_child(parent: &Graph, after: &[CUgraphNode], child: &Graph) -> CUgraphNode {
    let (parent, child) = (parent.handle(), child.handle());
    output(|node| {
        cu!(cuGraphAddChildGraphNode(
            node,
            parent,
            list(after),
            after.len(),
            child
        ))
    })
}

/// A slow `Add`, and then these kernels of `hopper.cu`, each behind a programmatic edge.
fn programmatic_chain(rig: &Rig, module: &raw::Module, kernels: &[(&str, u32)]) -> Graph {
    let graph = rig.chain(&[SlowAdd(1)]);
    let (handle, mut last) = (graph.handle(), first_node(&graph));
    let edge = CUgraphEdgeData {
        from_port: 1,
        type_: 1,
        ..Default::default()
    };
    for (name, operand) in kernels {
        let params = [param(&rig.word), param(operand)];
        let params = raw::kernel_node_params(module.function(name), 1, 1, &params);
        let next = output(|node| cu!(cuGraphAddKernelNode_v2(node, handle, null(), 0, &params)));
        ok!(cuGraphAddDependencies_v2(handle, &last, &next, &edge, 1));
        last = next;
    }
    graph
}

fn two_kernels_that_write_one_word_race() {
    let rig = Rig::new();
    let graph = side_by_side(&rig, kernel_of(&rig, Multiply(3)), kernel_of(&rig, Add(1)));
    let words = [
        "`mul_u32` thread 0 of block 0",
        "`atomic_add_u32` thread 0",
        UNORDERED,
    ];
    assert_races(&words, replay(&rig, &graph));
    assert_names_instruction(kernels::BASIC, "atom.global");
}

fn two_atomics_do_not_race() {
    let rig = Rig::new();
    let graph = side_by_side(&rig, kernel_of(&rig, Add(1)), kernel_of(&rig, Add(2)));
    assert_no_race(replay(&rig, &graph));
    assert_eq!(rig.value(), 3 * 16);
}

fn a_kernel_races_with_a_copy_of_what_it_writes() {
    let rig = Rig::new();
    let graph = side_by_side(&rig, kernel_of(&rig, Add(1)), copy(&rig, 0, 8));
    assert_races(
        &["`atomic_add_u32`", "copy reads", UNORDERED],
        replay(&rig, &graph),
    );
}

fn a_fill_races_with_a_kernel_or_a_copy_over_one_byte() {
    let rig = Rig::new();
    let graph = side_by_side(&rig, kernel_of(&rig, Multiply(3)), fill(&rig, 3, 8));
    assert_races(&["`mul_u32`", "fill writes"], replay(&rig, &graph));
    let graph = side_by_side(&rig, copy(&rig, 0, 16), fill(&rig, 19, 8));
    assert_races(&["copy writes", "fill writes"], replay(&rig, &graph));
}

fn readers_of_the_same_bytes_and_writers_of_adjacent_ones_do_not_race() {
    let rig = Rig::new();
    let graph = side_by_side(&rig, copy(&rig, 0, 4), copy(&rig, 0, 8));
    assert_no_race(replay(&rig, &graph));
    let graph = side_by_side(&rig, kernel_of(&rig, Multiply(3)), fill(&rig, 4, 8));
    assert_no_race(replay(&rig, &graph));
}

fn nodes_race_inside_a_child_graph() {
    let rig = Rig::new();
    let child = side_by_side(&rig, kernel_of(&rig, Multiply(3)), copy(&rig, 0, 8));
    let graph = rig.ctx.graph();
    add_child(&graph, &[], &child);
    assert_races(&["`mul_u32`", "copy reads"], replay(&rig, &graph));
}

fn child_graphs_race_unless_an_edge_orders_them() {
    let rig = Rig::new();
    let children = [[Add(1), Multiply(3)], [Add(1), Add(1)]].map(|works| rig.chain(&works));
    let (apart, ordered) = (rig.ctx.graph(), rig.ctx.graph());
    add_child(&apart, &[], &children[0]);
    add_child(&apart, &[], &children[1]);
    assert_races(&["`mul_u32`", "`atomic_add_u32`"], replay(&rig, &apart));

    let first = add_child(&ordered, &[], &children[0]);
    add_child(&ordered, &[first], &children[1]);
    // A graph that is one chain is not checked at all.
    add_child(&ordered, &[], &rig.capture(|| fill(&rig, 8, 4)(rig.main)));
    assert_no_race(replay(&rig, &ordered));
}

fn a_read_before_the_wait_races_and_one_after_it_does_not() {
    let rig = Rig::new();
    let module = rig.ctx.load_module(kernels::HOPPER);
    let graph = programmatic_chain(&rig, &module, &[("multiply_after_wait", 3)]);
    assert_no_race(replay(&rig, &graph));
    let graph = programmatic_chain(&rig, &module, &[("read_before_wait", 3)]);
    let words = [
        "`slow_add_u32`",
        "`read_before_wait`",
        "griddepcontrol.wait",
    ];
    assert_races(&words, replay(&rig, &graph));
}

fn a_kernel_that_does_not_wait_breaks_a_programmatic_chain() {
    let rig = Rig::new();
    let module = rig.ctx.load_module(kernels::HOPPER);
    let chain = |waits| {
        programmatic_chain(
            &rig,
            &module,
            &[("wait_if", waits), ("multiply_after_wait", 3)],
        )
    };
    assert_no_race(replay(&rig, &chain(1)));
    assert_races(
        &["`slow_add_u32`", "`multiply_after_wait`"],
        replay(&rig, &chain(0)),
    );
}

cases![
    two_kernels_that_write_one_word_race: HostDriver,
    two_atomics_do_not_race: HostDriver,
    a_kernel_races_with_a_copy_of_what_it_writes: HostDriver,
    a_fill_races_with_a_kernel_or_a_copy_over_one_byte: HostDriver,
    readers_of_the_same_bytes_and_writers_of_adjacent_ones_do_not_race: HostDriver,
    nodes_race_inside_a_child_graph: HostDriver,
    child_graphs_race_unless_an_edge_orders_them: HostDriver,
    a_read_before_the_wait_races_and_one_after_it_does_not: HostDriver,
    a_kernel_that_does_not_wait_breaks_a_programmatic_chain: HostDriver,
];
