//! Users go on seeing their own ops, and which of them share a launch.

use cuda_graph::{EdgeCause, Graph, Launch, OpId, Result};
use cuda_graph_tests::cases;

use crate::bench::{Bench, in_one_block};
use crate::rig::edges;

/// Two ops that merge, and then one that is too large.
fn graph(b: &Bench) -> Result<(Graph, Vec<OpId>)> {
    let large = b.op_with("places", [2, 3], Launch::new(9, 128), 128);
    let (graph, ids) = b.graph(&[
        b.op("places", 0, 1).label("a"),
        b.op("calls", 1, 2).label("b"),
        large.label("c"),
    ])?;
    Ok((graph.optimize_with(in_one_block())?, ids))
}

fn nodes_and_edges_stay_by_op() -> Result<()> {
    let b = Bench::new()?;
    let (graph, ids) = graph(&b)?;
    let nodes = graph.nodes().into_iter();
    assert_eq!(
        Vec::from_iter(nodes.map(|it| (it.id(), it.kernel_name().unwrap(), it.merged_with()))),
        [
            (ids[0], "awkward_places", Some(ids[0])),
            (ids[1], "awkward_calls", Some(ids[0])),
            (ids[2], "awkward_places", None),
        ]
    );
    assert_eq!(edges(&graph), "b>c a>b");
    let all = graph.edges();
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (it.is_merged(), it.is_programmatic()))),
        [(false, true), (true, false)]
    );
    assert!(all.iter().all(|it| it.cause() == EdgeCause::ReadAfterWrite));
    let text = graph.report().unwrap().to_string();
    let start =
        "depth 3 -> 2, width 1 -> 1, 1 of 1 edges programmatic\n2 ops merged into 1 launch\n";
    assert!(text.starts_with(start), "{text}");
    assert!(graph.validate().is_valid());
    Ok(())
}

fn dot_draws_a_box_around_each_merged_launch() -> Result<()> {
    let dot = graph(&Bench::new()?)?.0.to_dot();
    let boxes = Vec::from_iter(dot.lines().filter(|it| it.contains("one launch")));
    assert!(
        matches!(boxes[..], [it] if it.ends_with(" n0_0; n0_1; }")),
        "{dot}"
    );
    assert_eq!(dot.matches(" -> n0_").count(), 2, "{dot}");
    Ok(())
}

fn merged_ops_that_conflict_in_several_ranges_have_one_edge() -> Result<()> {
    let b = Bench::new()?;
    let ops = [
        b.op("places", 0, 1).label("a"),
        b.op("calls", 1, 0).label("b"),
    ];
    let graph = b.graph(&ops)?.0.optimize_with(in_one_block())?;
    assert_eq!(edges(&graph), "a>b");
    assert_eq!(graph.to_dot().matches(" -> n0_").count(), 1);
    Ok(())
}

fn an_exec_shows_the_plan_that_it_has_now() -> Result<()> {
    let b = Bench::new()?;
    let (graph, ids) = graph(&b)?;
    let shown = (graph.edges(), graph.to_dot());
    let mut exec = graph.instantiate()?;
    assert_eq!((exec.edges(), exec.to_dot()), shown);
    exec.set_enabled(ids[1], false)?;
    assert!(exec.nodes().iter().all(|it| it.merged_with().is_none()));
    let all = exec.edges();
    assert_eq!(
        Vec::from_iter(
            all.iter()
                .map(|it| (it.source(), it.target(), it.is_merged()))
        ),
        [(ids[0], ids[1], false), (ids[1], ids[2], false)]
    );
    assert!(!exec.to_dot().contains("one launch"));
    Ok(())
}

fn a_profile_times_each_op_and_marks_the_merged_ones() -> Result<()> {
    let b = Bench::new()?;
    let (graph, ids) = graph(&b)?;
    let profile = graph.profile(&b.stream, 3)?;
    assert_eq!(Vec::from_iter(profile.times().map(|it| it.0.id())), ids);
    let table = profile.to_string();
    let marks = table.lines().map(|it| it.ends_with("(merged launch 0)"));
    assert_eq!(Vec::from_iter(marks), [false, true, true, false, false]);
    assert_eq!(profile.to_dot().matches("one launch").count(), 1);
    Ok(())
}

cases![
    nodes_and_edges_stay_by_op: Capability(9, 0),
    dot_draws_a_box_around_each_merged_launch,
    merged_ops_that_conflict_in_several_ranges_have_one_edge,
    an_exec_shows_the_plan_that_it_has_now,
    a_profile_times_each_op_and_marks_the_merged_ones,
];
