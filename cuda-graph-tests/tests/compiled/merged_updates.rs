//! Each change to an exec with merged launches, and what it costs.

use cuda_graph::{EnqueueExt, ErrorKind, GraphExec, Launch, Op, Result, UnmergedReason, Update};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture};

use crate::bench::{Bench, enqueue_all, in_one_block, merged, setting_nodes, side_by_side};
use crate::counting::usage;
use crate::rig::{add_with, assert_rebuilt, assert_updated};

fn run(b: &Bench, by: u32) -> Vec<Op> {
    let x = &b.x[0];
    vec![
        b.k.add(x, by),
        b.k.mul(x, by + 1),
        b.k.add(x, by + 2),
        b.k.mul(x, by + 3),
        b.k.add(x, by + 4),
    ]
}

fn changed(exec: &GraphExec) -> Vec<usize> {
    let nodes = exec.nodes().into_iter().enumerate();
    let nodes = nodes.filter(|it| it.1.unmerged_because() == Some(UnmergedReason::Changed));
    nodes.map(|it| it.0).collect()
}

fn new_values_take_one_driver_call_for_each_merged_launch() -> Result<()> {
    let b = Bench::new()?;
    let beside = |by| Vec::from_iter(b.x[..5].iter().map(|x| b.k.add(x, by)));
    let forms: [(&dyn Fn(u32) -> Vec<Op>, _); 2] = [
        (&|by| run(&b, by), in_one_block()),
        (&beside, side_by_side()),
    ];
    for (ops, options) in forms {
        let (mut exec, ids) = b.exec(&ops(2), options)?;
        setting_nodes(1, || {
            for (&id, op) in ids.iter().zip(ops(4)) {
                assert_updated(exec.set(id, op)?, 1);
            }
            b.check(&exec, &ops(4))
        })?;
        setting_nodes(1, || {
            assert_updated(exec.refresh(|q| enqueue_all(q, &ops(6)))?, 1);
            b.check(&exec, &ops(6))
        })?;
        exec.update(&b.graph(&ops(8))?.0)?;
        b.check(&exec, &ops(8))?;
        assert_eq!(merged(exec.report()), [5, 1]);
    }
    Ok(())
}

fn a_queued_launch_keeps_its_values() -> Result<()> {
    let b = Bench::new()?;
    let x = b.ctx.buffer_zeroed(1)?;
    let (graph, ids) = b.graph(&[b.k.mul(&x, 10), b.k.add(&x, 0)])?;
    let mut exec = graph.optimize_with(in_one_block())?.instantiate()?;
    for digit in 1..=4 {
        exec.set(ids[1], b.k.add(&x, digit))?;
        exec.launch(&b.stream)?;
    }
    assert_eq!(b.stream.read(&x)?, [1234]);
    Ok(())
}

fn a_launch_after_set_allocates_nothing() -> Result<()> {
    let b = Bench::new()?;
    let (mut exec, ids) = b.exec(&run(&b, 2), in_one_block())?;
    for by in 3..40 {
        for (&id, op) in ids.iter().zip(run(&b, by)) {
            exec.set(id, op)?;
        }
        let before = usage().allocations;
        exec.launch(&b.stream)?;
        assert_eq!(usage().allocations, before);
    }
    b.check(&exec, &run(&b, 39))
}

fn merged_fills_and_copies_take_new_values_and_ranges() -> Result<()> {
    let b = Bench::new()?;
    let (from, to) = (b.x[0].cast::<u8>()?, b.x[1].cast::<u8>()?);
    let ops = |value: u8, at: usize| -> Result<_> {
        Ok([
            Op::fill(&from.slice(at..at + 50)?, value),
            Op::copy(&from.slice(1..90 - at)?, &to.slice(at..89)?),
            b.op("places", 1, 0),
        ])
    };
    let (mut exec, ids) = b.exec(&ops(1, 0)?, in_one_block())?;
    let new = ops(2, 3)?;
    for (&id, op) in ids.iter().zip(&new) {
        assert_updated(exec.set(id, op.clone())?, 1);
    }
    b.check(&exec, &new)?;
    let new = ops(3, 6)?;
    assert_updated(exec.refresh(|q| enqueue_all(q, &new))?, 1);
    assert_eq!(merged(exec.report()), [3, 1]);
    b.check(&exec, &new)
}

fn new_buffers_are_patched_in_while_the_plan_covers_them() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = [1, 2, 3].map(|to| b.op("places", 0, to));
    let (mut exec, ids) = b.exec(&ops, side_by_side())?;
    ops[2] = b.op("places", 4, 5);
    assert_updated(setting_nodes(1, || exec.set(ids[2], ops[2].clone()))?, 1);
    b.check(&exec, &ops)?;

    ops[2] = b.op("places", 1, 5);
    let refused = exec.update(&b.graph(&ops)?.0);
    assert_refused(
        refused,
        ErrorKind::UpdateRefused,
        &["merged launches do not keep"],
    );
    assert_rebuilt(
        exec.set(ids[2], ops[2].clone())?,
        "merged launches do not keep",
    );
    assert_eq!(merged(exec.report()), [2, 1]);
    b.check(&exec, &ops)
}

fn a_buffer_that_joins_two_runs_rebuilds() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = [(0, 1), (1, 0), (2, 3), (3, 2)].map(|(from, to)| b.op("places", from, to));
    let (mut exec, _) = b.exec(&ops, in_one_block())?;
    ops[3] = b.op("places", 1, 2);
    let update = exec.refresh(|q| enqueue_all(q, &ops))?;
    assert_rebuilt(update, "merged launches do not keep");
    assert_eq!(merged(exec.report()), [4, 1]);
    b.check(&exec, &ops)
}

fn a_read_only_load_of_what_the_launch_now_writes_rebuilds() -> Result<()> {
    let b = Bench::new()?;
    // Both write buffer 1, so their stages are in order whatever the second one reads.
    let mut ops = [b.op("places", 0, 1), b.op("places", 2, 1)];
    let (mut exec, ids) = b.exec(&ops, in_one_block())?;
    let (mut whole, _) = b.exec(&ops, in_one_block())?;
    ops[0] = b.op("places", 1, 2);
    let why = "reads what its merged kernel writes";
    assert_rebuilt(exec.set(ids[0], ops[0].clone())?, why);
    assert_rebuilt(whole.update_or_rebuild(b.graph(&ops)?.0)?, why);
    assert_eq!(merged(exec.report()), [2, 1]);
    b.check(&exec, &ops)?;
    b.check(&whole, &ops)
}

fn a_new_grid_or_kernel_rebuilds_once_and_then_the_op_stays_apart() -> Result<()> {
    let b = Bench::new()?;
    let grid = |blocks| add_with(&b.k, Launch::new(blocks, 32), &b.x[0], 9);
    let (add, mul) = (b.k.add(&b.x[0], 5), b.k.mul(&b.x[0], 5));
    for (news, why) in [
        ([grid(2)?, grid(3)?, mul.clone()], "has another grid"),
        ([mul, grid(3)?, add], "has another kernel"),
    ] {
        for by_refresh in [false, true] {
            let mut ops = run(&b, 2);
            let (mut exec, ids) = b.exec(&ops, in_one_block())?;
            for (turn, new) in news.iter().enumerate() {
                ops[2] = new.clone();
                let update = match by_refresh {
                    true => exec.refresh(|q| enqueue_all(q, &ops))?,
                    false => exec.set(ids[2], new.clone())?,
                };
                match turn {
                    0 => assert_rebuilt(update, why),
                    _ => assert_updated(update, 1),
                }
                assert_eq!((merged(exec.report()), changed(&exec)), ([4, 2], vec![2]));
                b.check(&exec, &ops)?;
            }
        }
    }
    Ok(())
}

fn a_whole_update_with_a_new_grid_is_refused_or_rebuilds() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = run(&b, 2);
    let (mut exec, _) = b.exec(&ops, in_one_block())?;
    ops[2] = add_with(&b.k, Launch::new(2, 32), &b.x[0], 9)?;
    let (new, why) = (b.graph(&ops)?.0, "has another grid");
    assert_refused(exec.update(&new), ErrorKind::UpdateRefused, &[why]);
    b.check(&exec, &run(&b, 2))?;
    assert_rebuilt(exec.update_or_rebuild(new)?, why);
    b.check(&exec, &ops)
}

fn disabling_rebuilds_once_and_then_the_op_stays_apart() -> Result<()> {
    let b = Bench::new()?;
    let ops = run(&b, 2);
    let others = [&ops[..2], &ops[3..]].concat();
    let (mut exec, ids) = b.exec(&ops, in_one_block())?;
    assert_rebuilt(exec.set_enabled(ids[2], false)?, "cannot be merged");
    assert_eq!((merged(exec.report()), changed(&exec)), ([4, 2], vec![2]));
    b.check(&exec, &others)?;
    b.check(&exec.try_clone()?, &others)?;
    assert_updated(exec.set_enabled(ids[2], true)?, 1);
    b.check(&exec, &ops)?;
    assert_updated(exec.set_enabled(ids[2], false)?, 1);
    b.check(&exec, &others)
}

fn a_merged_fill_or_copy_can_be_disabled() -> Result<()> {
    let b = Bench::new()?;
    for op in [
        Op::fill(&b.x[0].slice(5..9)?, 7),
        Op::copy(&b.x[1], &b.x[0]),
    ] {
        let mut ops = run(&b, 2);
        ops.insert(2, op);
        let (mut exec, ids) = b.exec(&ops, in_one_block())?;
        assert_eq!(merged(exec.report()), [6, 1]);
        exec.set_enabled(ids[2], false)?;
        b.check(&exec, &run(&b, 2))?;
        exec.set_enabled(ids[2], true)?;
        b.check(&exec, &ops)?;
    }
    Ok(())
}

fn a_clone_has_the_values_of_now_and_changes_by_itself() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = run(&b, 2);
    let (mut exec, ids) = b.exec(&ops, in_one_block())?;
    ops[0] = b.k.add(&b.x[0], 77);
    exec.set(ids[0], ops[0].clone())?;
    let mut clone = exec.try_clone()?;
    b.check(&clone, &ops)?;
    clone.refresh(|q| enqueue_all(q, &run(&b, 4)))?;
    b.check(&exec, &ops)?;
    drop(exec);
    assert_eq!(merged(clone.report()), [5, 1]);
    b.check(&clone, &run(&b, 4))
}

fn another_shape_is_merged_again() -> Result<()> {
    let b = Bench::new()?;
    let (mut exec, _) = b.exec(&run(&b, 2), in_one_block())?;
    let ops = &run(&b, 4)[..3];
    let update = exec.refresh(|q| enqueue_all(q, ops))?;
    assert!(matches!(update, Update::Rebuilt { .. }), "{update}");
    assert_eq!(merged(exec.report()), [3, 1]);
    b.check(&exec, ops)
}

fn a_merged_body_takes_new_values_and_a_new_length() -> Result<()> {
    let b = Bench::new()?;
    let (always, limit) = (b.ctx.buffer_from(&[1u32])?, b.ctx.loop_limit(2)?);
    let graph = capture(&mut b.ctx.stream()?, |q| {
        q.while_loop(&always, &limit, |q| enqueue_all(q, &run(&b, 2)))
    })?;
    let mut exec = graph.optimize_with(in_one_block())?.instantiate()?;
    let mut refresh = |ops: &[Op]| -> Result<_> {
        let update = exec.refresh(|q| q.while_loop(&always, &limit, |q| enqueue_all(q, ops)))?;
        b.check(&exec, &[ops, ops].concat())?;
        Ok((update, merged(exec.report())))
    };
    let (update, counts) = setting_nodes(1, || refresh(&run(&b, 4)))?;
    assert_updated(update, 1);
    assert_eq!(counts, [5, 1]);
    // The ops move up by one, and so none has the kernel that its place had.
    assert_eq!(refresh(&run(&b, 4)[1..])?.1, [4, 1]);
    Ok(())
}

fn a_merged_child_takes_new_values() -> Result<()> {
    let b = Bench::new()?;
    let child = |by| b.graph(&run(&b, by)).map(|it| Op::child(&it.0));
    let (graph, ids) = b.graph(&[child(2)?])?;
    let mut exec = graph.optimize_with(in_one_block())?.instantiate()?;
    let new = child(4)?;
    assert_updated(setting_nodes(1, || exec.set(ids[0], new))?, 1);
    b.check(&exec, &run(&b, 4))
}

cases![
    new_values_take_one_driver_call_for_each_merged_launch,
    a_queued_launch_keeps_its_values,
    a_launch_after_set_allocates_nothing,
    merged_fills_and_copies_take_new_values_and_ranges,
    new_buffers_are_patched_in_while_the_plan_covers_them,
    a_buffer_that_joins_two_runs_rebuilds,
    a_read_only_load_of_what_the_launch_now_writes_rebuilds,
    a_new_grid_or_kernel_rebuilds_once_and_then_the_op_stays_apart,
    a_whole_update_with_a_new_grid_is_refused_or_rebuilds,
    disabling_rebuilds_once_and_then_the_op_stays_apart,
    a_merged_fill_or_copy_can_be_disabled,
    a_clone_has_the_values_of_now_and_changes_by_itself,
    another_shape_is_merged_again,
    a_merged_body_takes_new_values_and_a_new_length,
    a_merged_child_takes_new_values,
];
