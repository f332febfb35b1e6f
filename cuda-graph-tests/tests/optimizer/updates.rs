//! An optimized exec stays right when its ops change.

use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, ErrorKind, GraphExec, Launch, Op, OpId, Result, Stream, Update,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup};

use crate::reasons::{add_two, without_ptx};
use crate::rig::{add_with, assert_rebuilt, assert_updated, chain, launched, put, words};
use crate::{optimized, options};

fn exec_with_ids(
    stream: &mut Stream,
    ops: impl IntoIterator<Item = Op>,
) -> Result<(GraphExec, Vec<OpId>)> {
    let (graph, ids) = chain(stream, ops)?;
    Ok((graph.optimize_with(options())?.instantiate()?, ids))
}

/// Launches from `x = 0` often enough for a missing edge or wait to show.
#[track_caller]
pub fn assert_always(
    exec: &GraphExec,
    stream: &Stream,
    x: &Buffer<u32>,
    expected: u32,
) -> Result<()> {
    for _ in 0..12 {
        put(stream, x, 0)?;
        assert_eq!(launched(exec, stream, x)?[0], expected);
    }
    Ok(())
}

fn a_new_value_kernel_or_grid_still_waits() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let (mut exec, ids) = exec_with_ids(
        &mut stream,
        [k.slow_add(&x, 1, 500), k.mul(&x, 10), k.mul(&x, 2)],
    )?;
    assert_updated(exec.set(ids[1], k.mul(&x, 20))?, 1);
    assert_always(&exec, &stream, &x, 40)?;
    assert_updated(exec.set(ids[1], k.add(&x, 3))?, 1);
    assert_always(&exec, &stream, &x, 8)?;
    assert_updated(
        exec.set(ids[1], add_with(&k, Launch::new(4096, 64), &x, 5)?)?,
        1,
    );
    assert_updated(exec.set(ids[0], k.slow_add(&x, 2, 500))?, 1);
    assert_always(&exec.try_clone()?, &stream, &x, 14)?;
    assert_always(&exec, &stream, &x, 14)
}

fn new_ranges_are_set_in_place_only_if_the_edges_cover_them() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y, z] = words(&ctx);
    let (mut exec, ids) = exec_with_ids(&mut stream, [k.slow_add(&x, 1, 500), k.mul(&y, 10)])?;
    assert_updated(exec.set(ids[1], k.mul(&z, 10))?, 1);
    assert_rebuilt(exec.set(ids[1], k.mul(&x, 10))?, "other edges");
    assert_always(&exec, &stream, &x, 10)?;
    assert_updated(exec.set(ids[1], k.mul(&y, 10))?, 1);
    assert_always(&exec, &stream, &x, 1)
}

fn an_op_that_becomes_opaque_gets_its_place_back() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let (mut exec, ids) = exec_with_ids(&mut stream, [k.add(&x, 1), k.add(&y, 1)])?;
    assert_rebuilt(exec.set(ids[1], k.add(&y, 2).opaque())?, "other edges");
    assert_always(&exec, &stream, &y, 2)
}

fn a_kernel_that_cannot_wait_takes_the_programmatic_edge_away() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let unedited = add_two(&without_ptx(&ctx)?, Launch::new(1, 1), &x).label("binary");
    let ops = |second| [k.slow_add(&x, 1, 500), second, k.mul(&x, 10)];
    let (mut exec, ids) = exec_with_ids(&mut stream, ops(k.add(&x, 1)))?;
    let refused = exec.update(&chain(&mut stream, ops(unedited.clone()))?.0);
    assert_refused(
        refused,
        ErrorKind::UpdateRefused,
        &["binary", "without its PTX"],
    );
    assert_always(&exec, &stream, &x, 20)?;
    assert_rebuilt(exec.set(ids[1], unedited.clone())?, "without its PTX");
    assert_always(&exec, &stream, &x, 30)?;
    // Nothing leads into the first kernel, so it need not wait.
    assert_updated(exec.set(ids[0], unedited)?, 1);
    assert_always(&exec, &stream, &x, 40)
}

fn a_whole_update_takes_a_plain_or_an_optimized_graph() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y] = words(&ctx);
    let ops = |by| {
        [
            k.slow_add(&x, by, 500),
            k.add(&y, 1),
            k.mul(&x, 10),
            k.sum(&x, &x, &x),
        ]
    };
    for mut exec in [
        optimized(&mut stream, ops(1))?.instantiate()?,
        chain(&mut stream, ops(1))?.0.instantiate()?,
    ] {
        exec.update(&chain(&mut stream, ops(2))?.0)?;
        assert_always(&exec, &stream, &x, 40)?;
        exec.update(
            &chain(&mut stream, ops(3))?
                .0
                .optimize_with(options().lanes(1))?,
        )?;
        assert_always(&exec, &stream, &x, 60)?;
    }
    Ok(())
}

fn a_whole_update_that_needs_other_edges_is_refused_or_optimized_afresh() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x, y, z] = words(&ctx);
    let ops = |second| [k.slow_add(&x, 1, 500), k.mul(second, 10), k.mul(&z, 2)];
    let mut exec = optimized(&mut stream, ops(&y))?.instantiate()?;
    let (overlapping, ids) = chain(&mut stream, ops(&x))?;
    assert_refused(
        exec.update(&overlapping),
        ErrorKind::UpdateRefused,
        &["other edges"],
    );
    assert_always(&exec, &stream, &x, 1)?;
    assert_rebuilt(exec.update_or_rebuild(overlapping)?, "other edges");
    assert_always(&exec, &stream, &x, 10)?;
    // In recorded order, this would need no other edges.
    assert_rebuilt(exec.set(ids[2], k.mul(&x, 2))?, "other edges");
    assert_always(&exec, &stream, &x, 20)
}

fn a_disabled_kernel_still_orders_its_chain() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let ops = |by| [k.slow_add(&x, by, 500), k.add(&x, 100), k.mul(&x, 10)];
    let (mut exec, ids) = exec_with_ids(&mut stream, ops(1))?;
    assert_rebuilt(exec.set_enabled(ids[1], false)?, "programmatic");
    assert_always(&exec, &stream, &x, 10)?;
    assert_updated(exec.set_enabled(ids[1], true)?, 1);
    assert_always(&exec, &stream, &x, 1010)?;
    assert_updated(exec.set_enabled(ids[1], false)?, 1);
    exec.update(&chain(&mut stream, ops(2))?.0)?;
    assert_always(&exec.try_clone()?, &stream, &x, 20)?;
    assert_always(&exec, &stream, &x, 20)
}

fn ops_of_an_optimized_body_are_set_and_disabled() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, y], always, limit) = (words(&ctx), ctx.buffer_from(&[1u32])?, ctx.loop_limit(2)?);
    let mut ids = Vec::new();
    let graph = capture(&mut stream, |q| {
        q.while_loop(&always, &limit, |q| {
            for op in [k.slow_add(&x, 1, 300), k.add(&x, 1), k.mul(&y, 10)] {
                ids.push(q.enqueue(op)?);
            }
            Ok(())
        })?;
        q.enqueue(k.mul(&x, 2))
    })?;
    let mut exec = graph.optimize_with(options())?.instantiate()?;
    assert_updated(exec.set(ids[1], k.add(&x, 2))?, 1);
    assert_always(&exec, &stream, &x, 12)?;
    assert_rebuilt(exec.set(ids[2], k.mul(&x, 10))?, "other edges");
    assert_always(&exec, &stream, &x, 660)?;
    assert_rebuilt(exec.set_enabled(ids[1], false)?, "programmatic");
    assert_always(&exec, &stream, &x, 220)
}

fn a_new_range_inside_a_body_orders_its_conditional() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let ([x, y], always, mut inner) = (words(&ctx), ctx.buffer_from(&[1u32])?, None);
    let graph = capture(&mut stream, |q| {
        q.enqueue(k.slow_add(&x, 1, 500))?;
        q.if_then(&always, |q| {
            q.enqueue(k.mul(&y, 10)).map(|id| inner = Some(id))
        })
    })?;
    let mut exec = graph.optimize_with(options())?.instantiate()?;
    assert_rebuilt(exec.set(inner.unwrap(), k.mul(&x, 10))?, "other edges");
    assert_always(&exec, &stream, &x, 10)
}

fn switching_between_two_kernels_rebuilds_at_most_twice() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let ops = [
        k.slow_add(&x, 1, 100),
        k.add(&x, 2),
        k.add(&x, 4),
        k.mul(&x, 10),
    ];
    let (mut exec, ids) = exec_with_ids(&mut stream, ops)?;
    let mut rebuilds = 0;
    for turn in 0..20 {
        let (on, off) = (1 + turn % 2, 2 - turn % 2);
        for (id, enabled) in [(ids[on], true), (ids[off], false)] {
            rebuilds += usize::from(matches!(
                exec.set_enabled(id, enabled)?,
                Update::Rebuilt { .. }
            ));
        }
        assert_always(&exec, &stream, &x, [30, 50][turn % 2])?;
    }
    assert!(rebuilds <= 2, "{rebuilds} rebuilds");
    Ok(())
}

fn a_kernel_that_is_looked_up_again_is_set_in_place() -> Result<()> {
    let (ctx, mut stream, k) = setup()?;
    let [x] = words(&ctx);
    let step = |q: &mut dyn Enqueue, by| {
        q.enqueue(k.slow_add(&x, 1, 100))?;
        q.enqueue(add_with(&k, Launch::new(1, 1), &x, by)?)
    };
    let mut exec = capture(&mut stream, |q| step(q, 1))?
        .optimize_with(options())?
        .instantiate()?;
    assert_updated(exec.refresh(|q| step(q, 5))?, 1);
    assert_always(&exec.try_clone()?, &stream, &x, 6)
}

cases![
    a_kernel_that_is_looked_up_again_is_set_in_place,
    switching_between_two_kernels_rebuilds_at_most_twice,
    a_new_value_kernel_or_grid_still_waits,
    new_ranges_are_set_in_place_only_if_the_edges_cover_them,
    an_op_that_becomes_opaque_gets_its_place_back,
    a_kernel_that_cannot_wait_takes_the_programmatic_edge_away: Capability(9, 0),
    a_whole_update_takes_a_plain_or_an_optimized_graph,
    a_whole_update_that_needs_other_edges_is_refused_or_optimized_afresh,
    a_disabled_kernel_still_orders_its_chain: Capability(9, 0),
    ops_of_an_optimized_body_are_set_and_disabled: Capability(9, 0),
    a_new_range_inside_a_body_orders_its_conditional,
];
