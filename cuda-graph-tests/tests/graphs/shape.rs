//! Graphs that are not one chain: built op by op, forked, nested and cloned.

use std::collections::BTreeSet;

use cuda_graph::{Enqueue, EnqueueExt, ErrorKind, Graph, Op, Result, current_stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{Trace, chain, edges, launched, put, words};
use crate::ways::all_ways;

fn a_diamond_that_is_built_op_by_op_runs_by_its_edges() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (pair, [out]) = (ctx.buffer_zeroed(2)?, words(&ctx));
    let (left, right) = (pair.slice(..1)?, pair.slice(1..)?);
    let mut graph = Graph::new(&ctx);
    let top = graph.add(Op::fill(&pair, 3).label("top"), &[])?;
    let slow = graph.add(k.slow_add(&left, 4, 2000).label("left"), &[top, top])?;
    let quick = graph.add(k.mul(&right, 10).label("right").after(top), &[])?;
    graph.add(k.sum(&out, &left, &right).label("bottom"), &[quick, slow])?;
    assert_eq!(edges(&graph), "top>left top>right left>bottom right>bottom");
    let exec = graph.instantiate()?;
    for _ in 0..10 {
        put(&stream, &out, 0)?;
        assert_eq!(launched(&exec, &stream, &out)?, [37]);
    }
    Ok(())
}

fn an_empty_op_joins_many_ops_to_many() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (cells, sums) = (ctx.buffer_zeroed(8)?, ctx.buffer_zeroed(8)?);
    let mut graph = Graph::new(&ctx);
    let write = |at: usize| {
        graph.add(
            k.slow_add(&cells.slice(at..=at)?, at as u32, 100 * at as u32),
            &[],
        )
    };
    let writers = (0..8).map(write).collect::<Result<Vec<_>>>()?;
    let meet = graph.add(Op::empty(), &writers)?;
    for at in 0..8 {
        graph.add(
            k.sum(
                &sums.slice(at..=at)?,
                &cells.slice(7 - at..8 - at)?,
                &cells.slice(7..)?,
            ),
            &[meet],
        )?;
    }
    assert_eq!(graph.edges().len(), 16);
    assert_eq!(
        launched(&graph.instantiate()?, &stream, &sums)?,
        [14, 13, 12, 11, 10, 9, 8, 7]
    );
    Ok(())
}

fn a_captured_graph_is_extended() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, flag) = (Trace::new(&ctx, &k)?, ctx.buffer_from(&[1u32])?);
    let (mut graph, ids) = chain(&mut stream, [trace.push(1)])?;
    let second = graph.add(trace.push(2), &ids)?;
    let branch = graph.record(&[second], |q| {
        q.enqueue(trace.push(3))?;
        q.if_then(&flag, |q| q.enqueue(trace.push(4)))
    })?;
    let last = graph.add(trace.push(5), &[branch])?;
    assert!(graph.validate().is_valid());
    let mut exec = graph.instantiate()?;
    assert_eq!(trace.of(&exec, &stream)?, 12345);
    exec.set(ids[0], trace.push(6))?;
    exec.set(last, trace.push(7))?;
    assert_eq!(trace.of(&exec, &stream)?, 62347);
    Ok(())
}

fn a_dependency_of_another_graph_or_body_is_refused() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (flag, [x]) = (ctx.buffer_from(&[1u32])?, words(&ctx));
    let stranger = Graph::new(&ctx).add(Op::empty(), &[])?;
    let (mut graph, mut inner) = (Graph::new(&ctx), stranger);
    graph.record(&[], |q| {
        q.if_then(&flag, |q| q.enqueue(k.add(&x, 1)).map(|id| inner = id))
    })?;
    for id in [stranger, inner] {
        let refused = graph.add(k.add(&x, 100).label("late"), &[id]);
        assert_refused(
            refused,
            ErrorKind::InvalidInput,
            &["late", "another graph or body"],
        );
        let refused = graph.record(&[id], |q| q.enqueue(k.add(&x, 100)));
        assert_refused(refused, ErrorKind::InvalidInput, &["another graph or body"]);
    }
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [1]);
    Ok(())
}

fn what_follows_a_fork_follows_every_branch() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (cells, [out]) = (ctx.buffer_zeroed(3)?, words(&ctx));
    let [a, b, c] = [cells.slice(..1)?, cells.slice(1..2)?, cells.slice(2..)?];
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&cells, 1).label("start"))?;
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(k.slow_add(&a, 100, 2000).label("a")))?;
            fork.branch(|_| Ok(()))?;
            fork.branch(|q| {
                q.fork(|fork| {
                    fork.branch(|q| q.enqueue(k.slow_add(&b, 10, 1000).label("b")))?;
                    fork.branch(|_| current_stream()?.enqueue(k.mul(&c, 5).label("c")))
                })?;
                q.enqueue(k.sum(&b, &b, &c).label("bc"))
            })
        })?;
        q.enqueue(k.sum(&out, &a, &b).label("end")).map(drop)
    };
    let graph = capture(&mut stream, |q| step(q))?;
    assert_eq!(
        edges(&graph),
        "start>a start>b start>c b>bc c>bc a>end bc>end"
    );
    for way in all_ways(&stream, &step)? {
        put(&stream, &out, 0)?;
        way.run()?;
        assert_eq!(stream.read(&out)?, [117], "{way}");
    }
    Ok(())
}

fn a_fork_may_begin_and_end_a_capture() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let pair = ctx.buffer_zeroed(2)?;
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(k.slow_add(&pair.slice(..1)?, 1, 2000)))?;
            fork.branch(|q| q.enqueue(k.add(&pair.slice(1..)?, 2)))
        })
    })?;
    assert_eq!(graph.edges(), []);
    assert_eq!(launched(&graph.instantiate()?, &stream, &pair)?, [1, 2]);
    Ok(())
}

fn a_fork_that_fails_is_still_joined() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (pair, [a, b, out]) = (ctx.buffer_zeroed::<u32>(2)?, words(&ctx));
    let graph = capture(&mut stream, |q| {
        let failed = q.fork(|fork| {
            fork.branch(|q| q.enqueue(k.slow_add(&a, 1, 2000).label("a")))?;
            fork.branch(|q| {
                q.enqueue(k.add(&b, 2).label("b"))?;
                q.enqueue(Op::copy(&pair, &b))
            })
        });
        assert_refused(failed, ErrorKind::InvalidInput, &["2 elements"]);
        q.enqueue(k.sum(&out, &a, &b).label("end"))
    })?;
    assert_eq!(edges(&graph), "a>end b>end");
    assert_eq!(launched(&graph.instantiate()?, &stream, &out)?, [3]);
    Ok(())
}

fn a_child_keeps_its_own_shape_and_its_place() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (trace, [side]) = (Trace::new(&ctx, &k)?, words(&ctx));
    // It has two roots and two leaves, and the slow one is not the last.
    let mut inner = Graph::new(&ctx);
    let slow = inner.add(k.slow_add(&trace.word, 1, 2000), &[])?;
    inner.add(k.add(&side, 1), &[])?;
    let mut outer = Graph::new(&ctx);
    let first = outer.add(Op::child(&inner), &[])?;
    let nothing = outer.add(Op::child(&Graph::new(&ctx)), &[first])?;
    outer.add(trace.push(5), &[nothing])?;
    inner.add(trace.push(9), &[slow])?;
    drop(inner);
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(trace.push(1))?;
        q.enqueue(Op::child(&outer))?;
        q.enqueue(Op::child(&outer)).map(drop)
    };
    for way in all_ways(&stream, &step)? {
        put(&stream, &side, 0)?;
        way.run()?;
        assert_eq!(
            (trace.take(&stream)?, stream.read(&side)?[0]),
            (265, 2),
            "{way}"
        );
    }
    Ok(())
}

fn clones_go_their_own_ways() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, flag) = (Trace::new(&ctx, &k)?, ctx.buffer_from(&[1u32])?);
    let mut ids = Vec::new();
    // The driver itself would not clone a graph with a conditional.
    let graph = capture(&mut stream, |q| {
        ids.push(q.enqueue(trace.push(1))?);
        q.if_then(&flag, |q| q.enqueue(trace.push(2)))
            .map(|id| ids.push(id))
    })?;
    let mut longer = graph.try_clone()?;
    longer.add(trace.push(3), &ids[1..])?;
    assert_ne!(longer.id(), graph.id());
    let (first, mut longer) = (graph.instantiate()?, longer.instantiate()?);
    let mut second = first.try_clone()?;
    longer.set(ids[0], trace.push(4))?;
    second.set(ids[0], trace.push(5))?;
    for (exec, digits) in [(first, 12), (longer, 423), (second, 52)] {
        assert_eq!(trace.of(&exec, &stream)?, digits);
    }
    Ok(())
}

fn an_id_from_a_clone_does_not_name_an_op_that_its_sibling_gained() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let (mut graph, shared) = chain(&mut stream, [trace.push(1)])?;
    let mut clone = graph.try_clone()?;
    let ours = graph.add(trace.push(2), &shared)?;
    let theirs = clone.add(trace.push(3), &shared)?;
    assert_eq!(BTreeSet::from([shared[0], ours, theirs]).len(), 3);
    for (mut graph, own, other) in [(graph, ours, theirs), (clone, theirs, ours)] {
        let refused = graph.add(trace.push(9), &[other]);
        assert_refused(refused, ErrorKind::InvalidInput, &["another graph"]);
        let last = graph.add(trace.push(4), &[shared[0], own])?;
        assert_eq!(
            Vec::from_iter(graph.nodes().iter().map(|node| node.id())),
            [shared[0], own, last]
        );
        let mut exec = graph.instantiate()?.try_clone()?;
        assert_refused(
            exec.set(other, trace.push(9)),
            ErrorKind::InvalidInput,
            &["not of this exec"],
        );
        exec.set(shared[0], trace.push(5))?;
        exec.set(own, trace.push(6))?;
        assert_eq!(trace.of(&exec, &stream)?, 564);
    }
    Ok(())
}

cases![
    a_diamond_that_is_built_op_by_op_runs_by_its_edges,
    an_empty_op_joins_many_ops_to_many,
    a_captured_graph_is_extended,
    a_dependency_of_another_graph_or_body_is_refused,
    what_follows_a_fork_follows_every_branch,
    a_fork_may_begin_and_end_a_capture,
    a_fork_that_fails_is_still_joined,
    a_child_keeps_its_own_shape_and_its_place,
    clones_go_their_own_ways,
    an_id_from_a_clone_does_not_name_an_op_that_its_sibling_gained,
];
