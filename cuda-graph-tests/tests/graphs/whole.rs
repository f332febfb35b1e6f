//! Updates of a whole exec: `update` and `update_or_rebuild`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cuda_graph::{Condition, Enqueue, EnqueueExt, ErrorKind, Graph, Op, Result, Rows};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{Decider, Trace, assert_rebuilt, assert_updated, chain, launched, put, words};

fn every_kind_of_node_takes_its_part_of_an_update() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let heard = Arc::new(AtomicU32::new(0));
    let mut version = |value: u32| -> Result<_> {
        let (out, event, heard) = (
            ctx.buffer_zeroed::<u32>(5)?,
            ctx.event()?,
            Arc::clone(&heard),
        );
        let (inner, _) = chain(&mut stream, [k.add(&out.slice(4..)?, value + 4)])?;
        let ops = [
            Op::wait(&ctx.event()?),
            k.add(&out.slice(..1)?, value),
            Op::fill(&out.slice(1..2)?, value + 1),
            Op::upload(&[value + 2], &out.slice(2..3)?),
            Op::copy(&ctx.buffer_from(&[value + 3])?, &out.slice(3..4)?),
            Op::child(&inner),
            Op::empty(),
            Op::host(move || heard.store(value, Ordering::SeqCst)),
            Op::record(&event),
        ];
        Ok((chain(&mut stream, ops)?.0, out, event))
    };
    let ((old, old_out, _), (new, new_out, done)) = (version(10)?, version(20)?);
    let (id, mut exec) = (old.id(), old.instantiate()?);
    exec.launch(&stream)?;
    exec.update(&new)?;
    drop(new);
    exec.launch(&stream)?;
    done.synchronize()?;
    assert_eq!(heard.load(Ordering::SeqCst), 20);
    assert_eq!(stream.read(&old_out)?, [10, 11, 12, 13, 14]);
    assert_eq!(stream.read(&new_out)?, [20, 21, 22, 23, 24]);
    assert_eq!(exec.id(), id);
    Ok(())
}

fn a_captured_fork_is_updated_from_a_recorded_one() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [a, b, out] = words(&ctx);
    let step = |q: &mut dyn Enqueue, value: u32| {
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(k.add(&a, value)))?;
            fork.branch(|q| q.enqueue(Op::fill(&b, 10 * value)))
        })?;
        q.enqueue(k.sum(&out, &a, &b))
    };
    let mut exec = capture(&mut stream, |q| step(q, 1))?.instantiate()?;
    let mut new = Graph::new(&ctx);
    new.record(&[], |q| step(q, 2))?;
    exec.update(&new)?;
    assert_eq!(launched(&exec, &stream, &out)?, [22]);
    Ok(())
}

fn the_ids_of_both_graphs_hold_after_an_update() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let (old, old_ids) = chain(&mut stream, [1, 2, 3].map(|digit| trace.push(digit)))?;
    let (new, new_ids) = chain(&mut stream, [4, 5, 6].map(|digit| trace.push(digit)))?;
    let mut exec = old.instantiate()?;
    exec.set_enabled(old_ids[1], false)?;
    exec.update(&new)?;
    assert_eq!(trace.of(&exec, &stream)?, 46);
    assert_updated(exec.set(old_ids[0], trace.push(7))?, 1);
    assert_updated(exec.set(new_ids[2], trace.push(8))?, 1);
    exec.set_enabled(new_ids[1], true)?;
    assert_eq!(trace.of(&exec, &stream)?, 758);
    assert_eq!(trace.of(&new.instantiate()?, &stream)?, 456);
    Ok(())
}

fn conditionals_are_updated_whole_and_then_set_inside() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let mut version = |case: u32, max_turns, digit: u32| -> Result<_> {
        let (always, case) = (ctx.buffer_from(&[1u32])?, ctx.buffer_from(&[case])?);
        let (limit, mut inner) = (ctx.loop_limit(max_turns)?, None);
        let graph = capture(&mut stream, |q| {
            q.while_loop(&always, &limit, |q| {
                q.switch(&case, 2, |q, case| {
                    q.enqueue(trace.push(digit + case))
                        .map(|id| inner = Some(id))
                })
            })
        })?;
        Ok((graph, inner.unwrap()))
    };
    let ((old, old_id), (new, new_id)) = (version(0, 2, 1)?, version(1, 3, 3)?);
    let mut exec = old.instantiate()?;
    assert_eq!(trace.of(&exec, &stream)?, 11);
    exec.update(&new)?;
    drop(new);
    assert_eq!(trace.of(&exec, &stream)?, 444);
    assert_updated(exec.set(new_id, trace.push(5))?, 1);
    assert_eq!(trace.of(&exec, &stream)?, 555);
    assert_updated(exec.set(old_id, trace.push(6))?, 1);
    assert_eq!(trace.of(&exec, &stream)?, 666);
    Ok(())
}

fn the_kernel_that_sets_a_condition_is_set_after_a_whole_update() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (decider, [count], limit) = (Decider::load(&ctx)?, words(&ctx), ctx.loop_limit(50)?);
    let mut version = |bound| -> Result<_> {
        let (again, mut test) = (Condition::new(1), None);
        let graph = capture(&mut stream, |q| {
            q.enqueue(Op::fill(&count, 0))?;
            q.while_loop(&again, &limit, |q| {
                q.enqueue(k.add(&count, 1))?;
                q.enqueue(decider.less_than(again, &count, bound))
                    .map(|id| test = Some(id))
            })
        })?;
        Ok((graph, again, test.unwrap()))
    };
    let ((old, old_condition, old_id), (new, condition, id)) = (version(2)?, version(4)?);
    let mut exec = old.instantiate()?;
    assert_updated(
        exec.set(old_id, decider.less_than(old_condition, &count, 3))?,
        1,
    );
    assert_eq!(launched(&exec, &stream, &count)?, [3], "set");
    exec.update(&new)?;
    drop(new);
    assert_eq!(launched(&exec, &stream, &count)?, [4], "updated");
    assert_rebuilt(
        exec.set(id, decider.less_than(condition, &count, 6))?,
        "replaced the condition",
    );
    assert_eq!(launched(&exec, &stream, &count)?, [6], "updated, then set");
    Ok(())
}

fn an_update_brings_the_initial_value_of_a_condition() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let mut version = |initial| {
        capture(&mut stream, |q| {
            q.switch(&Condition::new(initial), 2, |q, case| {
                q.enqueue(trace.push(case + 1))
            })
        })
    };
    let (old, new) = (version(0)?, version(1)?);
    let mut exec = old.instantiate()?;
    let update = exec.update_or_rebuild(new)?;
    assert_eq!(trace.of(&exec, &stream)?, 2, "{update}");
    Ok(())
}

fn another_shape_is_refused_with_the_reason_and_the_op() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, [x]) = (Trace::new(&ctx, &k)?, words(&ctx));
    let (first, second) = (
        || trace.push(1).label("first"),
        || trace.push(2).label("second"),
    );
    let mut exec = chain(&mut stream, [first(), second()])?.0.instantiate()?;
    let mut unordered = Graph::new(&ctx);
    unordered.add(first(), &[])?;
    unordered.add(second(), &[])?;
    for (graph, words) in [
        (
            chain(&mut stream, [trace.push(9)])?.0,
            ["2 ops became 1", "second"],
        ),
        (
            chain(
                &mut stream,
                [first(), second(), k.add(&x, 1).label("extra")],
            )?
            .0,
            ["2 ops became 3", "extra"],
        ),
        (
            chain(&mut stream, [trace.push(9), Op::fill(&x, 1)])?.0,
            ["(fill)", "second"],
        ),
        (unordered, ["dependencies", "second"]),
    ] {
        assert_refused(exec.update(&graph), ErrorKind::UpdateRefused, &words);
        assert_eq!(trace.of(&exec, &stream)?, 12);
    }
    Ok(())
}

fn update_or_rebuild_says_which_it_did() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let trace = Trace::new(&ctx, &k)?;
    let (first, first_ids) = chain(&mut stream, [trace.push(1)])?;
    let (id, mut exec) = (first.id(), first.instantiate()?);
    assert_updated(
        exec.update_or_rebuild(chain(&mut stream, [trace.push(2)])?.0)?,
        1,
    );
    let (longer, ids) = chain(&mut stream, [trace.push(3), trace.push(4).label("tail")])?;
    exec.launch(&stream)?;
    assert_rebuilt(exec.update_or_rebuild(longer)?, "\"tail\" is new");
    assert_eq!((trace.of(&exec, &stream)?, exec.id()), (234, id));
    assert_refused(
        exec.set(first_ids[0], trace.push(9)),
        ErrorKind::InvalidInput,
        &["not of this exec"],
    );
    exec.set(ids[1], trace.push(5))?;
    assert_refused(
        exec.update_or_rebuild(Graph::new(&ctx)),
        ErrorKind::InvalidGraph,
        &["no operations"],
    );
    assert_eq!(trace.of(&exec, &stream)?, 35);
    Ok(())
}

fn launches_on_two_streams_stay_in_order_across_a_rebuild() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (other, [x]) = (ctx.stream()?, words(&ctx));
    let mut exec = chain(&mut stream, [k.slow_add(&x, 1, 20_000)])?
        .0
        .instantiate()?;
    let (longer, _) = chain(&mut stream, [k.mul(&x, 10), k.add(&x, 2)])?;
    exec.launch(&stream)?;
    assert_rebuilt(exec.update_or_rebuild(longer)?, "became 2");
    assert_eq!(launched(&exec, &other, &x)?, [12]);
    Ok(())
}

fn copies_change_their_memory_and_their_rows_in_a_whole_update() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (pooled, unpooled) = (ctx.buffer_from(&[1u32, 2, 3, 4])?, ctx.buffer_unpooled(2)?);
    let (pinned, out) = (ctx.pinned_from(&[6u32, 7])?, ctx.buffer_zeroed(2)?);
    put(&stream, &unpooled, 5)?;
    let column = |pitch| Op::copy_2d(&pooled, &out, Rows::new(2, 1).pitches(pitch, 1));
    let mut exec = chain(&mut stream, [Op::copy(&pooled.slice(..2)?, &out)])?
        .0
        .instantiate()?;
    for (op, expected) in [
        (Op::copy(&unpooled, &out), [5, 5]),
        (Op::copy(&pinned, &out), [6, 7]),
        (column(2), [1, 3]),
        (column(3), [1, 4]),
    ] {
        let update = exec.update_or_rebuild(chain(&mut stream, [op])?.0)?;
        assert_eq!(launched(&exec, &stream, &out)?, expected, "{update}");
    }
    Ok(())
}

fn a_graph_whose_ids_mean_other_ops_is_refused() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let ([x, y], mut first) = (words(&ctx), None);
    let graph = capture(&mut stream, |q| {
        let failed = q.if_then(&x, |q| {
            q.enqueue(Op::fill(&x, 9))?;
            q.enqueue(Op::upload(&[1, 2, 3], &x))
        });
        assert!(failed.is_err());
        first = Some(q.enqueue(Op::fill(&x, 1))?);
        q.enqueue(Op::fill(&y, 2))
    })?;
    let mut exec = graph.instantiate()?;
    let (clean, _) = chain(&mut stream, [Op::fill(&x, 3), Op::fill(&y, 4)])?;
    assert_refused(
        exec.update(&clean),
        ErrorKind::UpdateRefused,
        &["another id"],
    );
    exec.set_enabled(first.unwrap(), false)?;
    assert_eq!(
        (launched(&exec, &stream, &x)?[0], stream.read(&y)?[0]),
        (0, 2)
    );
    Ok(())
}

fn a_plain_exec_does_not_take_a_graph_that_needs_its_optimized_edges() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let [x, y] = words(&ctx);
    let two_fills = |second| -> Result<Graph> {
        let mut graph = Graph::new(&ctx);
        graph.add(Op::fill(&x, 1), &[])?;
        graph.add(Op::fill(second, 2), &[])?;
        Ok(graph)
    };
    let (mut exec, ordered) = (two_fills(&y)?.instantiate()?, two_fills(&x)?.optimize()?);
    assert_rebuilt(exec.update_or_rebuild(ordered)?, "optimized edges");
    for _ in 0..20 {
        assert_eq!(launched(&exec, &stream, &x)?, [2]);
    }
    Ok(())
}

cases![
    every_kind_of_node_takes_its_part_of_an_update,
    a_captured_fork_is_updated_from_a_recorded_one,
    the_ids_of_both_graphs_hold_after_an_update,
    conditionals_are_updated_whole_and_then_set_inside,
    the_kernel_that_sets_a_condition_is_set_after_a_whole_update,
    an_update_brings_the_initial_value_of_a_condition,
    another_shape_is_refused_with_the_reason_and_the_op,
    update_or_rebuild_says_which_it_did,
    launches_on_two_streams_stay_in_order_across_a_rebuild,
    copies_change_their_memory_and_their_rows_in_a_whole_update,
    a_graph_whose_ids_mean_other_ops_is_refused,
    a_plain_exec_does_not_take_a_graph_that_needs_its_optimized_edges,
];
