//! Kernels that start before the one ahead of them has finished.

use std::ptr;

use cuda_graph::{EarlyTrigger, Enqueue, EnqueueExt, Graph, Op, Result, sys};
use cuda_graph_tests::fixture::{capture, setup};
use cuda_graph_tests::{cases, host_driver, raw};

use crate::rig::{Trace, chain, launched, put, shared_sum, words};
use crate::{optimized, options};

/// How many edges of the driver's own graph are programmatic.
pub fn in_the_driver(graph: &Graph) -> Result<usize> {
    let (handle, mut count) = (graph.as_raw()?, graph.edges().len());
    let (mut from, mut to) = (vec![ptr::null_mut(); count], vec![ptr::null_mut(); count]);
    let mut data = vec![sys::CUgraphEdgeData::default(); count];
    // SAFETY: the graph is alive, and each array has room for `count` edges.
    raw::check(unsafe {
        sys::cuGraphGetEdges_v2(
            handle,
            from.as_mut_ptr(),
            to.as_mut_ptr(),
            data.as_mut_ptr(),
            &mut count,
        )
    });
    let programmatic = sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8;
    Ok(data[..count]
        .iter()
        .filter(|edge| edge.type_ == programmatic)
        .count())
}

fn unchanged_kernels_keep_their_order_with_every_trigger() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let slow = |by| k.slow_add(&trace.word, by, 300);
    let (graph, _) = chain(
        &mut stream,
        [
            slow(1),
            trace.push(0),
            slow(2),
            slow(1),
            trace.push(4),
            trace.push(5),
        ],
    )?;
    assert_eq!(in_the_driver(&graph)?, 0);
    for trigger in [
        EarlyTrigger::Auto,
        EarlyTrigger::Never,
        EarlyTrigger::BeforeWait,
        EarlyTrigger::AfterWait,
    ] {
        let graph = graph
            .try_clone()?
            .optimize_with(options().early_trigger(trigger))?;
        assert_eq!(
            (
                graph.report().unwrap().programmatic_edges(),
                in_the_driver(&graph)?
            ),
            (5, 5)
        );
        let exec = graph.instantiate()?;
        for _ in 0..10 {
            assert_eq!(trace.of(&exec, &stream)?, 1345, "{trigger:?}");
        }
    }
    Ok(())
}

fn a_kernel_waits_for_all_of_its_edges_of_either_kind() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (cells, [late, out]) = (ctx.buffer_zeroed(3)?, words(&ctx));
    let ops = [
        k.slow_add(&cells.slice(..1)?, 1, 2000),
        k.slow_add(&cells.slice(1..2)?, 10, 500),
        k.slow_add(&late, 100, 1000),
        Op::copy(&late, &cells.slice(2..)?),
        shared_sum(&k, &out, &cells)?,
    ];
    let graph = optimized(&mut stream, ops)?;
    assert_eq!((graph.edges().len(), in_the_driver(&graph)?), (4, 2));
    let exec = graph.instantiate()?;
    for round in 1..=10 {
        assert_eq!(launched(&exec, &stream, &out)?, [111 * round]);
    }
    Ok(())
}

fn what_follows_a_chain_waits_for_its_first_kernel_too() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [slow, quick, out] = words(&ctx);
    // On one lane, only the kernels between them order the first op and the last.
    let ops = [
        k.slow_add(&slow, 1, 2000),
        k.add(&quick, 1),
        k.add(&quick, 1),
        Op::copy(&slow, &out),
    ];
    let graph = chain(&mut stream, ops)?
        .0
        .optimize_with(options().lanes(1))?;
    assert_eq!((graph.edges().len(), in_the_driver(&graph)?), (3, 2));
    let exec = graph.instantiate()?;
    for round in 1..=10 {
        assert_eq!(launched(&exec, &stream, &out)?, [round]);
    }
    Ok(())
}

fn a_loop_body_has_programmatic_edges_and_its_turns_stay_apart() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, go_on], limit) = (words(&ctx), ctx.loop_limit(9)?);
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.less_than(&go_on, &x, 1000))?;
        q.while_loop(&go_on, &limit, |q| {
            q.enqueue(k.mul(&x, 10))?;
            q.enqueue(k.slow_add(&x, 1, 300))?;
            q.enqueue(k.less_than(&go_on, &x, 1000))
        })
    })?;
    let graph = graph.optimize_with(options())?;
    assert_eq!(graph.report().unwrap().programmatic_edges(), 3);
    let exec = graph.instantiate()?;
    for _ in 0..5 {
        put(&stream, &x, 0)?;
        assert_eq!(
            (launched(&exec, &stream, &x)?[0], limit.turns(&stream)?),
            (1111, 4)
        );
    }
    Ok(())
}

fn a_module_is_edited_when_first_needed_and_only_once() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, [other]) = (Trace::new(&ctx, &k)?, words(&ctx));
    let loads = || host_driver::call_count(Some("cuModuleLoadDataEx"));
    let before = loads();
    optimized(&mut stream, [trace.push(1), k.add(&other, 1)])?.instantiate()?;
    assert_eq!(loads(), before);
    let mut ordered = || {
        optimized(
            &mut stream,
            [trace.push(1), k.add(&trace.word, 1), trace.push(3)],
        )
    };
    let first = ordered()?.instantiate()?;
    let edited = loads();
    ordered()?.instantiate()?;
    assert!(
        edited > before && loads() == edited,
        "{before}, {edited}, {}",
        loads()
    );
    drop(k);
    assert_eq!(trace.of(&first, &stream)?, 23);
    Ok(())
}

fn the_report_and_dot_tell_the_same() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y, zero] = words(&ctx);
    let ops = [
        Op::copy(&zero, &x).label("clear"),
        k.add(&x, 1).label("add"),
        k.add(&y, 1),
        k.sum(&y, &x, &y),
        Op::copy(&y, &x),
    ];
    let graph = optimized(&mut stream, ops)?;
    let report = graph.report().unwrap().to_string();
    assert_eq!(
        report,
        "depth 5 -> 4, width 1 -> 2, 2 of 4 edges programmatic\n\
         2 full, because one end is not a kernel; the first: \"clear\" to \"add\""
    );
    let dot = graph.to_dot();
    let edges = || {
        dot.lines()
            .filter(|line| line.trim_start().starts_with("n0_") && line.contains(" -> "))
    };
    assert!(
        report
            .lines()
            .all(|line| dot.contains(&line.replace('"', "\\\""))),
        "{dot}"
    );
    assert_eq!(
        edges().filter(|edge| edge.contains("penwidth")).count(),
        2,
        "{dot}"
    );
    assert_eq!(
        edges().filter(|edge| edge.contains("not a kernel")).count(),
        2,
        "{dot}"
    );
    Ok(())
}

cases![
    unchanged_kernels_keep_their_order_with_every_trigger: Capability(9, 0),
    a_kernel_waits_for_all_of_its_edges_of_either_kind: Capability(9, 0),
    what_follows_a_chain_waits_for_its_first_kernel_too: Capability(9, 0),
    a_loop_body_has_programmatic_edges_and_its_turns_stay_apart: Capability(9, 0),
    a_module_is_edited_when_first_needed_and_only_once: HostDriver,
    the_report_and_dot_tell_the_same: Capability(9, 0),
];
