//! Turning ops of an exec off and on.

use cuda_graph::{
    Enqueue, EnqueueExt, ErrorKind, Graph, GraphExec, Launch, Op, OpKind, Result, Stream, Update,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::rig::{
    Trace, add_with, assert_rebuilt, assert_updated, chain, exec_of, launched, put, words,
};

fn ops_inside_a_body_are_set_and_disabled() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (trace, flag, limit) = (
        Trace::new(&ctx, &k)?,
        ctx.buffer_from(&[1u32])?,
        ctx.loop_limit(2)?,
    );
    let ([x, copied], mut ids) = (words(&ctx), Vec::new());
    let graph = capture(&mut stream, |q| {
        q.while_loop(&flag, &limit, |q| {
            ids.push(q.enqueue(trace.push(1))?);
            q.if_then(&flag, |q| {
                ids.extend([
                    q.enqueue(trace.push(2))?,
                    q.enqueue(Op::fill(&x, 1))?,
                    q.enqueue(Op::copy(&flag, &copied))?,
                ]);
                Ok(())
            })
        })
    })?;
    let mut exec = graph.instantiate()?;
    for (&id, op) in ids.iter().zip([
        trace.push(3),
        trace.push(4),
        Op::fill(&x, 8),
        Op::copy(&x, &copied),
    ]) {
        assert_updated(exec.set(id, op)?, 1);
    }
    assert_eq!(
        (trace.of(&exec, &stream)?, stream.read(&copied)?[0]),
        (3434, 8)
    );
    assert_updated(exec.set_enabled(ids[1], false)?, 1);
    assert_eq!(trace.of(&exec, &stream)?, 33);
    assert_updated(exec.set_enabled(ids[1], true)?, 1);
    assert_eq!(trace.of(&exec, &stream)?, 3434);
    Ok(())
}

fn disabled_ops_do_nothing_until_they_are_enabled() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let (seven, [x]) = (ctx.buffer_from(&[7u32])?, words(&ctx));
    for op in [
        k.add(&x, 7),
        Op::copy(&seven, &x),
        Op::fill(&x, 7),
        Op::upload(&[7], &x),
    ] {
        let kind = op.kind();
        let (mut exec, id) = exec_of(&ctx, op)?;
        put(&stream, &x, 0)?;
        assert_eq!(exec.set_enabled(id, true)?, Update::Unchanged);
        for (enabled, value) in [(false, 0), (true, 7)] {
            match (kind, exec.set_enabled(id, enabled)?) {
                (OpKind::Fill, update) => assert_rebuilt(update, "cannot disable a fill"),
                (_, update) => assert_updated(update, 1),
            }
            assert_eq!(launched(&exec, &stream, &x)?, [value], "{kind}");
        }
    }
    Ok(())
}

fn an_op_stays_disabled_through_a_set_a_rebuild_and_a_clone() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [x] = words(&ctx);
    let mut graph = Graph::new(&ctx);
    let slow = graph.add(k.slow_add(&x, 1, 2000), &[])?;
    let middle = graph.add(k.add(&x, 100), &[slow])?;
    let last = graph.add(k.mul(&x, 2), &[middle])?;
    let mut exec = graph.instantiate()?;
    exec.set_enabled(middle, false)?;
    exec.set(middle, k.add(&x, 1000))?;
    assert_eq!(launched(&exec, &stream, &x)?, [2]);
    let urgent = Launch::linear(1).priority(*ctx.priorities()?.start());
    assert_rebuilt(
        exec.set(last, add_with(&k, urgent, &x, 10)?)?,
        "launch attribute",
    );
    assert_eq!(launched(&exec, &stream, &x)?, [13]);
    let mut clone = exec.try_clone()?;
    assert_eq!(launched(&clone, &stream, &x)?, [24]);
    clone.set_enabled(middle, true)?;
    assert_eq!(launched(&clone, &stream, &x)?, [1035]);
    assert_eq!(launched(&exec, &stream, &x)?, [1046]);
    Ok(())
}

fn the_op_that_ends_a_loops_turn_cannot_be_changed() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, limit, [x]) = (ctx.buffer_from(&[1u32])?, ctx.loop_limit(3)?, words(&ctx));
    let graph = capture(&mut stream, |q| {
        q.while_loop(&flag, &limit, |q| q.enqueue(k.add(&x, 1)))
    })?;
    let nodes = graph.nodes();
    let in_body = nodes.iter().filter(|node| node.parent().is_some());
    let last = in_body.map(|node| node.id()).next_back().unwrap();
    let mut exec = graph.instantiate()?;
    for outcome in [exec.set_enabled(last, false), exec.set(last, k.add(&x, 9))] {
        assert_refused(outcome, ErrorKind::UpdateRefused, &["each turn"]);
    }
    assert_eq!(launched(&exec, &stream, &x)?, [3]);
    Ok(())
}

fn a_refresh_that_puts_another_kind_in_a_disabled_place_enables_it() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [x] = words(&ctx);
    let (mut exec, id) = exec_of(&ctx, k.add(&x, 1))?;
    exec.set_enabled(id, false)?;
    exec.refresh(|q| q.enqueue(k.add(&x, 2)).map(drop))?;
    assert_eq!(launched(&exec, &stream, &x)?, [0]);
    exec.refresh(|q| q.enqueue(Op::fill(&x, 7)).map(drop))?;
    assert_eq!(launched(&exec, &stream, &x)?, [7]);
    Ok(())
}

fn the_ops_around_a_disabled_fill_stay_in_order() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let ops = |value| [k.slow_add(&x, 1, 200), Op::fill(&y, value), k.mul(&x, 10)];
    let (graph, ids) = chain(&mut stream, ops(7))?;
    let mut exec = graph.instantiate()?;
    let check = |exec: &GraphExec, stream: &Stream, filled| -> Result<()> {
        put(stream, &x, 0)?;
        put(stream, &y, 0)?;
        assert_eq!(
            (launched(exec, stream, &x)?[0], stream.read(&y)?[0]),
            (10, filled)
        );
        Ok(())
    };
    check(&exec, &stream, 7)?;
    exec.set_enabled(ids[1], false)?;
    check(&exec, &stream, 0)?;
    exec.set(ids[1], Op::fill(&y, 8))?;
    check(&exec, &stream, 0)?;
    exec.update(&chain(&mut stream, ops(9))?.0)?;
    check(&exec.try_clone()?, &stream, 0)?;
    check(&exec, &stream, 0)?;
    exec.set_enabled(ids[1], true)?;
    check(&exec, &stream, 9)
}

fn a_disabled_cooperative_kernel_does_not_fault() -> Result<()> {
    let (ctx, stream, k) = setup()?;
    let [x] = words(&ctx);
    let add = |by| add_with(&k, Launch::new(1, 1).cooperative(), &x, by);
    let (mut exec, id) = exec_of(&ctx, add(1)?)?;
    exec.set_enabled(id, false)?;
    exec.set(id, add(2)?)?;
    assert_eq!(launched(&exec, &stream, &x)?, [0]);
    exec.set_enabled(id, true)?;
    assert_eq!(launched(&exec, &stream, &x)?, [2]);
    Ok(())
}

fn a_refresh_leaves_a_disabled_fill_in_a_body_off() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let (flag, [x], fill) = (
        ctx.buffer_from(&[1u32])?,
        words(&ctx),
        std::cell::Cell::new(None),
    );
    let step = |q: &mut dyn Enqueue, value| {
        q.if_then(&flag, |q| {
            q.if_then(&flag, |q| {
                q.enqueue(Op::fill(&x, value)).map(|id| fill.set(Some(id)))
            })?;
            q.enqueue(k.add(&x, value))
        })
    };
    let mut exec = capture(&mut stream, |q| step(q, 1))?.instantiate()?;
    exec.set_enabled(fill.get().unwrap(), false)?;
    assert_rebuilt(exec.refresh(|q| step(q, 5).map(drop))?, "is disabled");
    assert_eq!(launched(&exec, &stream, &x)?, [5]);
    Ok(())
}

cases![
    ops_inside_a_body_are_set_and_disabled,
    disabled_ops_do_nothing_until_they_are_enabled,
    an_op_stays_disabled_through_a_set_a_rebuild_and_a_clone,
    the_op_that_ends_a_loops_turn_cannot_be_changed,
    a_refresh_that_puts_another_kind_in_a_disabled_place_enables_it,
    the_ops_around_a_disabled_fill_stay_in_order,
    a_disabled_cooperative_kernel_does_not_fault,
    a_refresh_leaves_a_disabled_fill_in_a_body_off,
];
