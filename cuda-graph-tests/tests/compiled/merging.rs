//! Each form of merging, and each place where it works.

use cuda_graph::{Enqueue, EnqueueExt, Launch, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::capture;

use crate::bench::{Bench, enqueue_all, in_one_block, launches, merged, side_by_side};

/// Three dependent launches on two buffers from `first` on.
fn run(b: &Bench, first: usize) -> Vec<Op> {
    vec![
        b.op("places", first, first + 1),
        b.op("block_sum", first + 1, first),
        b.op("calls", first, first + 1),
    ]
}

fn the_defaults_merge_and_specialize_nothing() -> Result<()> {
    let b = Bench::new()?;
    let report = b.graph(&run(&b, 0))?.0.optimize()?.report().unwrap();
    assert_eq!((report.specialized_ops(), report.late_waits()), (0, 0));
    assert_eq!(report.unmerged_ops().count(), 0);
    assert_eq!(merged(Some(report)), [0, 0]);
    Ok(())
}

fn independent_launches_go_side_by_side_under_their_own_name() -> Result<()> {
    let b = Bench::new()?;
    let ops = Vec::from_iter((1..6).map(|to| b.op("places", 0, to)));
    assert_eq!(merged(b.exec(&ops, side_by_side())?.0.report()), [5, 1]);
    let graph = b.graph(&ops)?.0.optimize_with(side_by_side())?;
    let expected = ("merged_awkward_places_x5".into(), 10);
    assert_eq!(launches(&b.ctx, &graph)?, [expected]);
    Ok(())
}

fn two_chains_go_side_by_side_a_level_at_a_time() -> Result<()> {
    let b = Bench::new()?;
    let (exec, _) = b.exec(&[run(&b, 0), run(&b, 2)].concat(), side_by_side())?;
    let report = exec.report().unwrap();
    assert_eq!((report.depth_before(), report.depth_after()), (6, 3));
    assert_eq!(merged(exec.report()), [6, 3]);
    Ok(())
}

fn only_blocks_of_one_size_go_side_by_side() -> Result<()> {
    let b = Bench::new()?;
    let shapes = [
        Launch::new(2, 64),
        Launch::new(4, 32),
        Launch::new([1, 2], [4, 8, 2]),
        Launch::new([2, 1, 2], [16, 2]),
    ];
    let op = |(launch, to)| b.op_with("places", [0, to], launch, 123);
    let ops = Vec::from_iter(shapes.into_iter().zip(1..).map(op));
    assert_eq!(merged(b.exec(&ops, side_by_side())?.0.report()), [4, 2]);
    Ok(())
}

fn a_chain_runs_in_one_block_under_its_members_names() -> Result<()> {
    let b = Bench::new()?;
    let ops = run(&b, 0);
    assert_eq!(merged(b.exec(&ops, in_one_block())?.0.report()), [3, 1]);
    let graph = b.graph(&ops)?.0.optimize_with(in_one_block())?;
    let name = "merged_awkward_places_awkward_block_sum_awkward_calls";
    assert_eq!(launches(&b.ctx, &graph)?, [(name.into(), 1)]);
    Ok(())
}

fn independent_chains_are_the_blocks_of_one_launch() -> Result<()> {
    let b = Bench::new()?;
    let ops = [0, 2, 4, 6].map(|first| run(&b, first)).concat();
    assert_eq!(merged(b.exec(&ops, in_one_block())?.0.report()), [12, 1]);
    let graph = b.graph(&ops)?.0.optimize_with(in_one_block())?;
    assert_eq!(launches(&b.ctx, &graph)?[0].1, 4);
    Ok(())
}

fn a_large_launch_cuts_a_chain_in_two() -> Result<()> {
    let b = Bench::new()?;
    let large = b.op_with("places", [1, 0], Launch::new(9, 128), 128);
    let ops = [run(&b, 0), vec![large], run(&b, 0)].concat();
    let (exec, _) = b.exec(&ops, in_one_block())?;
    assert_eq!(merged(exec.report()), [6, 2]);
    assert_eq!(exec.report().unwrap().depth_after(), 3);
    Ok(())
}

fn fills_and_copies_of_any_alignment_join_a_run() -> Result<()> {
    let b = Bench::new()?;
    let (from, to) = (b.x[0].cast::<u8>()?, b.x[1].cast::<u8>()?);
    let (halves, wide) = (b.x[0].cast::<u16>()?, b.x[2].cast::<u64>()?);
    for len in [1, 2, 3, 4, 7, 16, 61, 128, 401] {
        let mut ops = vec![b.op("places", 1, 0)];
        for (source, target) in [(0, 0), (1, 1), (0, 3), (2, 16), (4, 8), (7, 5)] {
            ops.extend([
                Op::fill(
                    &from.slice(target + 9..target + 9 + len)?,
                    0xa0 + source as u8,
                ),
                Op::fill(&halves.slice(source..source + len.div_ceil(4))?, 0x1234),
                Op::copy(
                    &from.slice(source..source + len)?,
                    &to.slice(target..target + len)?,
                ),
                b.op("places", 1, 0),
            ]);
        }
        ops.extend([
            Op::fill(&wide.slice(1..9)?, 1 << 40 | 7),
            b.op("calls", 2, 0),
        ]);
        let (exec, _) = b.exec(&ops, in_one_block())?;
        assert_eq!(merged(exec.report()), [ops.len(), 1], "{len} bytes");
    }
    Ok(())
}

fn a_loops_body_is_merged() -> Result<()> {
    let b = Bench::new()?;
    let (always, limit) = (b.ctx.buffer_from(&[1u32])?, b.ctx.loop_limit(3)?);
    let ops = [run(&b, 0), vec![b.op("loops", 1, 0)]].concat();
    let graph = capture(&mut b.ctx.stream()?, |q| {
        q.while_loop(&always, &limit, |q| enqueue_all(q, &ops))
    })?;
    let exec = graph.optimize_with(in_one_block())?.instantiate()?;
    assert_eq!(merged(exec.report()), [4, 1]);
    b.check(&exec, &[ops.clone(), ops.clone(), ops].concat())?;
    assert_eq!(limit.turns(&b.stream)?, 3);
    Ok(())
}

fn a_child_is_merged_each_time_that_it_is_used() -> Result<()> {
    let b = Bench::new()?;
    let (child, between) = (Op::child(&b.graph(&run(&b, 0))?.0), b.op("calls", 1, 0));
    let (graph, _) = b.graph(&[child.clone(), between.clone(), child])?;
    let exec = graph.optimize_with(in_one_block())?.instantiate()?;
    assert_eq!(merged(exec.report()), [6, 2]);
    b.check(&exec, &[run(&b, 0), vec![between], run(&b, 0)].concat())
}

fn each_branch_of_a_fork_is_merged_by_itself() -> Result<()> {
    let b = Bench::new()?;
    let (first, last) = (b.op("places", 0, 2), b.k.sum(&b.x[4], &b.x[1], &b.x[3]));
    let graph = capture(&mut b.ctx.stream()?, |q| {
        q.enqueue(first.clone())?;
        q.fork(|fork| {
            fork.branch(|q| enqueue_all(q, &run(&b, 0)))?;
            fork.branch(|q| enqueue_all(q, &run(&b, 2)))
        })?;
        q.enqueue(last.clone())
    })?;
    let options = in_one_block().merge_side_by_side(true);
    let exec = graph.optimize_with(options)?.instantiate()?;
    let report = exec.report().unwrap();
    assert_eq!((report.depth_after(), report.width_after()), (3, 2));
    assert_eq!(merged(exec.report()), [6, 2]);
    let ops = [vec![first], run(&b, 0), run(&b, 2), vec![last]].concat();
    b.check(&exec, &ops)
}

fn an_order_that_was_asked_for_keeps_launches_from_going_side_by_side() -> Result<()> {
    let b = Bench::new()?;
    let graph = capture(&mut b.ctx.stream()?, |q| {
        let first = q.enqueue(b.op("places", 0, 1))?;
        q.enqueue(b.op("places", 0, 2).after(first))
    })?;
    let graph = graph.optimize_with(side_by_side())?;
    assert_eq!((merged(graph.report()), graph.edges().len()), ([0, 0], 1));
    Ok(())
}

cases![
    the_defaults_merge_and_specialize_nothing,
    independent_launches_go_side_by_side_under_their_own_name,
    two_chains_go_side_by_side_a_level_at_a_time,
    only_blocks_of_one_size_go_side_by_side,
    a_chain_runs_in_one_block_under_its_members_names,
    independent_chains_are_the_blocks_of_one_launch,
    a_large_launch_cuts_a_chain_in_two,
    fills_and_copies_of_any_alignment_join_a_run,
    a_loops_body_is_merged,
    a_child_is_merged_each_time_that_it_is_used,
    each_branch_of_a_fork_is_merged_by_itself,
    an_order_that_was_asked_for_keeps_launches_from_going_side_by_side,
];
