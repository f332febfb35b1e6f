//! The edges that replace the recorded order.

use cuda_graph::{Buffer, Condition, EdgeCause, Enqueue, EnqueueExt, ErrorKind, Graph, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{Decider, chain, edges, launched, put, words};
use crate::{optimized, options};

fn causes(graph: &Graph) -> Vec<EdgeCause> {
    graph.edges().iter().map(|edge| edge.cause()).collect()
}

fn independent_chains_come_apart() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [a, b, out] = words(&ctx);
    let ops = [
        k.slow_add(&a, 1, 1000).label("a1"),
        k.mul(&a, 10).label("a2"),
        k.add(&b, 2).label("b1"),
        k.mul(&b, 3).label("b2"),
        k.sum(&out, &a, &b).label("sum"),
    ];
    let (graph, _) = chain(&mut stream, ops)?;
    assert_eq!(graph.report(), None);
    let (id, graph) = (graph.id(), graph.optimize_with(options())?);
    assert_eq!(
        (edges(&graph), graph.id()),
        ("a1>a2 b1>b2 a2>sum b2>sum".into(), id)
    );
    let report = graph.report().unwrap();
    assert_eq!([report.depth_before(), report.depth_after()], [5, 3]);
    assert_eq!([report.width_before(), report.width_after()], [1, 2]);
    assert!(graph.validate().is_valid());
    let exec = graph.instantiate()?;
    assert_eq!(launched(&exec, &stream, &out)?, [16]);
    assert_eq!(launched(&exec, &stream, &out)?, [134]);
    Ok(())
}

fn each_hazard_keeps_its_edge_and_readers_need_none() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (x, [y, z]) = (ctx.buffer_zeroed::<u32>(3)?, words(&ctx));
    let read = |at: usize, to| Ok::<_, cuda_graph::Error>(Op::copy(&x.slice(at..=at)?, to));
    let write = || x.slice(..2).map(|two| Op::fill(&two, 1));
    for (ops, expected) in [
        ([write()?, read(1, &y)?], Some(EdgeCause::ReadAfterWrite)),
        ([read(1, &y)?, write()?], Some(EdgeCause::WriteAfterRead)),
        (
            [write()?, Op::fill(&x.slice(1..)?, 2)],
            Some(EdgeCause::WriteAfterWrite),
        ),
        (
            [write()?, Op::fill(&y, 2).reads(&x)],
            Some(EdgeCause::ReadAfterWrite),
        ),
        (
            [Op::fill(&x.cast::<u8>()?.slice(7..9)?, 1), read(2, &y)?],
            Some(EdgeCause::ReadAfterWrite),
        ),
        ([read(1, &y)?, read(1, &z)?], None),
        ([write()?, read(2, &y)?], None),
    ] {
        assert_eq!(causes(&optimized(&mut stream, ops)?), expected.as_slice());
    }
    Ok(())
}

fn a_buffer_is_reused_only_once_its_readers_have_finished() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [scratch, first, second] = words(&ctx);
    // SAFETY: `scratch` owns the memory.
    let alias = unsafe { Buffer::from_raw(&ctx, scratch.as_raw(), 1, scratch.clone()) }?;
    for reused in [&scratch, &alias] {
        let ops = [
            Op::fill(&scratch, 1),
            Op::fill(&first, 0),
            k.slow_add(&first, 10, 1000),
            k.sum(&first, &first, &scratch),
            Op::fill(reused, 200),
            Op::copy(&scratch, &second),
        ];
        let exec = optimized(&mut stream, ops)?.instantiate()?;
        for _ in 0..10 {
            assert_eq!(
                (
                    launched(&exec, &stream, &first)?[0],
                    stream.read(&second)?[0]
                ),
                (11, 200)
            );
        }
    }
    Ok(())
}

fn orderings_that_the_user_asked_for_stay() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [a, b, c] = words(&ctx);
    let [a, b, c] = [
        k.add(&a, 1).label("a"),
        k.add(&b, 1).label("b"),
        k.add(&c, 1).label("c"),
    ];
    let captured = capture(&mut stream, |q| {
        let first = q.enqueue(a.clone())?;
        q.enqueue(b.clone())?;
        q.enqueue(c.clone().after(first))
    })?;
    let mut built = Graph::new(&ctx);
    let first = built.add(a, &[])?;
    built.add(b, &[])?;
    built.add(c, &[first])?;
    for graph in [captured, built] {
        let graph = graph.optimize_with(options())?;
        assert_eq!(
            (edges(&graph), causes(&graph)),
            ("a>c".into(), vec![EdgeCause::Requested])
        );
    }
    Ok(())
}

fn racing_branches_get_their_recorded_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let graph = capture(&mut stream, |q| {
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(k.slow_add(&x, 1, 1000)))?;
            fork.branch(|q| q.enqueue(k.mul(&x, 7)))
        })
    })?;
    assert!(!graph.validate().is_valid());
    let graph = graph.optimize_with(options())?;
    assert!(graph.validate().is_valid());
    assert_eq!(launched(&graph.instantiate()?, &stream, &x)?, [7]);
    Ok(())
}

fn no_more_ops_stand_side_by_side_than_there_are_lanes() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let cells = ctx.buffer_zeroed(192)?;
    let ops = (0..192).map(|at| Ok(k.add(&cells.slice(at..=at)?, at as u32)));
    let (graph, _) = chain(&mut stream, ops.collect::<Result<Vec<_>>>()?)?;
    for lanes in [1, 3, 64] {
        let graph = graph.try_clone()?.optimize_with(options().lanes(lanes))?;
        let report = graph.report().unwrap();
        assert_eq!(
            (report.width_after(), report.depth_after()),
            (lanes, 192 / lanes)
        );
        assert_eq!(causes(&graph), vec![EdgeCause::Lane; 192 - lanes]);
        put(&stream, &cells, 0)?;
        assert_eq!(
            launched(&graph.instantiate()?, &stream, &cells)?,
            Vec::from_iter(0..192)
        );
    }
    for lanes in [0, 65] {
        let refused = graph.try_clone()?.optimize_with(options().lanes(lanes));
        assert_refused(
            refused,
            ErrorKind::InvalidInput,
            &[&format!("{lanes} lanes"), "1 to 64"],
        );
    }
    Ok(())
}

fn thousands_of_slices_of_one_buffer_need_few_edges() -> Result<()> {
    const HALF: usize = 2000;
    let (ctx, stream, k) = setup()?;
    let (cells, sums) = (ctx.buffer_zeroed(HALF)?, ctx.buffer_zeroed(HALF)?);
    let mut graph = Graph::new(&ctx);
    // Each of the second half reads what each of the first half writes.
    graph.record(&[], |q| {
        (0..HALF).try_for_each(|at| {
            q.enqueue(k.add(&cells.slice(at..=at)?, at as u32))
                .map(drop)
        })?;
        (0..HALF).try_for_each(|at| {
            let sum = k.sum(
                &sums.slice(at..=at)?,
                &cells.slice(HALF - 1 - at..)?,
                &cells.slice(HALF - 1..)?,
            );
            q.enqueue(sum.reads(&cells)).map(drop)
        })
    })?;
    let graph = graph.optimize_with(options())?;
    assert!(
        graph.edges().len() < 3 * HALF,
        "{} edges",
        graph.edges().len()
    );
    let expected = Vec::from_iter((0..HALF).map(|at| (2 * (HALF - 1) - at) as u32));
    assert!(launched(&graph.instantiate()?, &stream, &sums)? == expected);
    Ok(())
}

fn bodies_and_children_are_optimized_too() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([a, b, c, out], always, limit) =
        (words(&ctx), ctx.buffer_from(&[1u32])?, ctx.loop_limit(3)?);
    let (child, _) = chain(
        &mut stream,
        [k.mul(&a, 2).label("a2"), k.mul(&b, 3).label("b2")],
    )?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.add(&c, 1000).label("c"))?;
        q.while_loop(&always, &limit, |q| {
            q.enqueue(k.slow_add(&a, 1, 500).label("a1"))?;
            q.enqueue(k.add(&b, 1).label("b1"))?;
            q.enqueue(Op::child(&child).label("child"))?;
            q.enqueue(k.sum(&out, &a, &b).label("sum"))
        })?;
        q.enqueue(k.sum(&out, &out, &c).label("end"))
    })?;
    let graph = graph.optimize_with(options())?;
    assert_eq!(edges(&graph), "c>end while>end a1>child b1>child child>sum");
    assert_eq!(
        launched(&graph.instantiate()?, &stream, &out)?,
        [14 + 39 + 1000]
    );
    Ok(())
}

fn a_conditional_follows_whatever_decides_it() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (decider, condition, [x, flag, out]) =
        (Decider::load(&ctx)?, Condition::new(0), words(&ctx));
    let graph = capture(&mut stream, |q| {
        q.enqueue(decider.less_than(condition, &x, 1).label("decide"))?;
        q.if_then(&condition, |q| q.enqueue(k.slow_add(&flag, 1, 1000)))?;
        q.switch(&flag, 2, |q, case| q.enqueue(k.add(&out, 10 + case)))?;
        q.enqueue(Op::fill(&flag, 0).label("clear"))
    })?;
    let graph = graph.optimize_with(options())?;
    assert_eq!(edges(&graph), "decide>if if>switch switch>clear");
    assert_eq!(launched(&graph.instantiate()?, &stream, &out)?, [11]);
    Ok(())
}

fn optimizing_again_starts_from_the_recorded_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [a, b] = words(&ctx);
    let (graph, ids) = chain(
        &mut stream,
        [k.add(&a, 1).label("a"), k.add(&b, 2).label("b")],
    )?;
    let mut graph = graph
        .optimize_with(options().lanes(1))?
        .optimize_with(options())?;
    assert_eq!(edges(&graph), "");
    graph.add(k.sum(&a, &a, &b).label("sum"), &ids[1..])?;
    assert_eq!((edges(&graph), graph.report()), ("a>b b>sum".into(), None));
    assert_eq!(launched(&graph.instantiate()?, &stream, &a)?, [3]);
    Ok(())
}

cases![
    independent_chains_come_apart,
    each_hazard_keeps_its_edge_and_readers_need_none,
    a_buffer_is_reused_only_once_its_readers_have_finished,
    orderings_that_the_user_asked_for_stay,
    racing_branches_get_their_recorded_order,
    no_more_ops_stand_side_by_side_than_there_are_lanes,
    thousands_of_slices_of_one_buffer_need_few_edges: NotUnderSanitizer,
    bodies_and_children_are_optimized_too,
    a_conditional_follows_whatever_decides_it,
    optimizing_again_starts_from_the_recorded_order,
];
