//! Each reason for an op to keep a launch of its own. `merged_updates` has `Changed`.

use cuda_graph::{
    Enqueue, EnqueueExt, FullEdgeReason, InOut, Kernel, Launch, Op, Result, UnmergedReason,
    UnmergedReason::*, sys,
};
use cuda_graph_tests::fixture::capture;
use cuda_graph_tests::{cases, host_driver};

use crate::bench::{ADD, Bench, WORDS, enqueue_all, in_one_block, merged, ptx, side_by_side};
use crate::rig::add_with;

/// Puts an op that turns buffer 0 into 0 or 1 between two pairs that merge.
#[track_caller]
fn check(reason: UnmergedReason, middle: impl FnOnce(&Bench) -> Result<Op>) -> Result<()> {
    let b = Bench::new()?;
    let pair = vec![b.op("places", 0, 1), b.op("calls", 1, 0)];
    let ops = [pair.clone(), vec![middle(&b)?], pair].concat();
    let (exec, _) = b.exec(&ops, in_one_block())?;
    let reasons = Vec::from_iter(exec.nodes().iter().map(|it| it.unmerged_because()));
    assert_eq!(reasons, [None, None, Some(reason), None, None]);
    let report = exec.report().unwrap();
    assert_eq!(Vec::from_iter(report.unmerged_ops()), [(reason, 1)]);
    let line = format!("1 not merged, because {reason}");
    assert!(report.to_string().contains(&line), "{report}");
    assert_eq!(merged(Some(report)), [4, 2]);
    Ok(())
}

fn call(b: &Bench, kernel: &Kernel<(InOut<u32>, u32)>) -> Op {
    // SAFETY: each of these kernels touches at most two words of its buffer.
    unsafe { kernel.call(Launch::new(1, 1), (&b.x[0], 2)) }
}

fn written(b: &Bench, attributes: &str, body: &str) -> Result<Op> {
    let module = b.ctx.load_module(ptx(attributes, body))?;
    Ok(call(b, &module.kernel("k")?))
}

fn launches_that_do_not_suit_stay_apart() -> Result<()> {
    check(NotKernel, |b| Ok(Op::upload(&[7; WORDS], &b.x[0])))?;
    check(TooLarge, |b| {
        add_with(&b.k, Launch::new(5, 256), &b.x[0], 1)
    })?;
    check(Opaque, |b| Ok(b.k.add(&b.x[0], 1).opaque()))?;
    let launch = Launch::new(1, 32);
    for launch in [launch.cooperative(), launch.priority(-1)] {
        check(LaunchAttribute, |b| add_with(&b.k, launch, &b.x[0], 1))?;
    }
    Ok(())
}

fn kernels_that_do_not_suit_stay_apart() -> Result<()> {
    check(NoPtx, |b| {
        let owner = b.ctx.load_module(ptx("", ADD))?;
        let owner = owner.kernel::<(InOut<u32>, u32)>("k")?;
        // SAFETY: the owner keeps the function.
        let adopted = unsafe { Kernel::from_raw(&b.ctx, owner.as_raw(), None, owner) }?;
        Ok(call(b, &adopted))
    })?;
    let poll = "st.global.u32 [%x], %n;\nagain:\nld.volatile.global.u32 %v, [%x];\n\
                setp.eq.u32 %p, %v, 0;\n@%p bra again;";
    check(Polls, |b| written(b, "", poll))?;
    check(EarlyExit, |b| Ok(b.op("leaves_early", 0, 1)))?;
    let product = "cvt.rn.f32.u32 %f, %n;\nmul.f32 %f, %f, %f;\nsetp.eq.u32 %p, %n, 0;\n\
                   @%p bra done;\nadd.f32 %f, %f, 0f3f800000;\ndone:\nst.global.f32 [%x], %f;";
    check(Rounding, |b| written(b, ".maxntid 32, 1, 1", product))?;
    let mask = "activemask.b32 %v;\nst.global.u32 [%x], %v;";
    check(Unsuitable, |b| written(b, "", mask))
}

fn a_fill_is_not_called_large_where_only_side_by_side_is_on() -> Result<()> {
    let b = Bench::new()?;
    let fill = Op::fill(&b.x[0].slice(..1)?, 1);
    let report = b.exec(&[fill], side_by_side())?.0.report().unwrap();
    assert_eq!(Vec::from_iter(report.unmerged_ops()), [(TurnedOff, 1)]);
    assert!(report.to_string().contains("`merge_in_one_block`"));
    Ok(())
}

fn the_report_blames_a_debug_build() -> Result<()> {
    let debug = |body: &str| {
        let text = ptx("", body).replace("sm_70", "sm_70, debug");
        // The assembler asks a debug build for its line information.
        let text = text.replace("ld.param.u64", ".loc 1 1 1\nld.param.u64");
        let text = text.replace(".visible", ".global .u32 count;\n.visible");
        text + ".file 1 \"k.cu\"\n.section .debug_abbrev { }\n.section .debug_info { }\n"
    };
    let b = Bench::new()?;
    let counts = format!("red.global.add.u32 [count], 1;\n{ADD}");
    for (body, full_edges) in [(ADD, 0), (&*counts, 1)] {
        let op = call(&b, &b.ctx.load_module(debug(body))?.kernel("k")?);
        let options = in_one_block().specialize(true);
        let report = b.exec(&[op.clone(), op], options)?.0.report().unwrap();
        assert_eq!(Vec::from_iter(report.unmerged_ops()), [(DebugBuild, 2)]);
        let full = report.full_edges();
        let blamed = full.filter(|it| it.0 == FullEdgeReason::DebugBuild);
        assert_eq!(blamed.count(), full_edges, "{report}");
        let line = "1 kernel not specialized, because the kernel was compiled for debugging";
        assert!(report.to_string().contains(line), "{report}");
    }
    Ok(())
}

fn an_op_with_no_neighbour_is_alone() -> Result<()> {
    let b = Bench::new()?;
    let report = b.exec(&[b.op("places", 0, 1)], in_one_block())?.0.report();
    assert_eq!(Vec::from_iter(report.unwrap().unmerged_ops()), [(Alone, 1)]);
    Ok(())
}

fn branches_that_conflict_are_not_merged() -> Result<()> {
    let b = Bench::new()?;
    let pair = vec![b.op("places", 0, 1), b.op("calls", 1, 0)];
    let graph = capture(&mut b.ctx.stream()?, |q| {
        q.fork(|fork| (0..2).try_for_each(|_| fork.branch(|q| enqueue_all(q, &pair))))
    })?;
    let exec = graph.optimize_with(in_one_block())?.instantiate()?;
    let reasons = Vec::from_iter(exec.report().unwrap().unmerged_ops());
    assert_eq!(reasons, [(RacingBranches, 4)]);
    b.check(&exec, &[pair.clone(), pair].concat())
}

fn a_plan_has_at_most_64_kinds_of_merged_kernel() -> Result<()> {
    let b = Bench::new()?;
    let mut ops = Vec::new();
    for threads in (1..=66).chain([1]) {
        let add = add_with(&b.k, Launch::new(1, threads), &b.x[0], threads)?;
        ops.extend([add.clone(), add, b.k.mul(&b.x[0], 3).opaque()]);
    }
    let report = b.exec(&ops, in_one_block())?.0.report().unwrap();
    let reasons = Vec::from_iter(report.unmerged_ops());
    assert_eq!(reasons, [(Opaque, 67), (TooManyKinds, 4)]);
    assert_eq!(merged(Some(report)), [130, 65]);
    Ok(())
}

fn a_merged_kernel_that_does_not_compile_falls_back_with_its_log() -> Result<()> {
    let b = Bench::new()?;
    let ops = [b.op("places", 0, 1), b.op("calls", 1, 0)];
    let graph = capture(&mut b.ctx.stream()?, |q| {
        ops.iter()
            .try_for_each(|op| q.enqueue(op.clone()).map(drop))
    })?;
    let again = graph.try_clone()?;
    host_driver::fail_call("cuModuleLoadDataEx", sys::CUresult::CUDA_ERROR_INVALID_PTX);
    let exec = graph.optimize_with(in_one_block())?.instantiate()?;
    let report = exec.report().unwrap();
    assert_eq!(Vec::from_iter(report.unmerged_ops()), [(EditFailed, 2)]);
    assert_eq!(report.programmatic_edges(), 1);
    for words in ["2 launches from `awkward_places` on", "INVALID_PTX"] {
        assert!(report.to_string().contains(words), "{report}");
    }
    // The failure is not remembered.
    assert_eq!(
        merged(again.optimize_with(in_one_block())?.report()),
        [2, 1]
    );
    b.check(&exec, &ops)
}

cases![
    launches_that_do_not_suit_stay_apart,
    kernels_that_do_not_suit_stay_apart,
    a_fill_is_not_called_large_where_only_side_by_side_is_on,
    the_report_blames_a_debug_build: HostDriver,
    an_op_with_no_neighbour_is_alone,
    branches_that_conflict_are_not_merged,
    a_plan_has_at_most_64_kinds_of_merged_kernel,
    a_merged_kernel_that_does_not_compile_falls_back_with_its_log: HostDriver,
];
