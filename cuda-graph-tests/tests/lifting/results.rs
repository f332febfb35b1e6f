//! A lifted graph is a graph like any other.

use std::time::Duration;

use cuda_graph::{
    Buffer, CaptureMode, Enqueue, EnqueueExt, Foreign, Graph, Lift, Op, OpKind, TuneOptions,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::Basic;

use crate::framework::{Framework, Outcome, Tensor, everything, lift, vouched, with_ptx};

/// `out = 3 * (2x + 1) + ((3x + 1) * x + 7)`, in two branches.
fn diamond(it: &Framework, x: &Tensor, out: &Tensor) -> Outcome {
    let (left, right) = (it.affine(x, 2)?, it.product(&it.affine(x, 3)?, x)?);
    it.store(&it.combine(&left, &right)?, out)
}

fn lifted_diamond(known: &Lift) -> Outcome<(Framework, [Tensor; 2], Graph)> {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1, 2, 3])?, it.tensor(&[0; 3])?);
    let graph = lift(it.record(|| diamond(&it, &x, &out))?, known)?;
    Ok((it, [x, out], graph))
}

const DIAMOND: [u32; 3] = [20, 36, 58];

fn it_validates_clones_profiles_and_draws() -> Outcome {
    let (it, [_x, mut out], graph) = lifted_diamond(&vouched())?;
    let validation = graph.validate();
    assert!(
        validation.is_valid() && validation.warnings().is_empty(),
        "{validation}"
    );
    let names = Vec::from_iter(
        graph
            .nodes()
            .iter()
            .map(|it| it.kernel_name().unwrap_or("copy")),
    );
    assert_eq!(
        names,
        ["affine", "affine", "closed_product", "combine", "copy"]
    );
    assert!(graph.to_dot().contains("closed_product"));
    assert_eq!(graph.profile(&it.stream, 1)?.times().count(), 5);
    assert_eq!(graph.lift_report().unwrap().vouched(), ["closed_product"]);
    let clone = graph.try_clone()?;
    drop(graph);
    it.write(&mut out, &[0; 3])?;
    assert_eq!(it.run(clone, &out)?, DIAMOND);
    Ok(())
}

fn branches_that_share_nothing_run_side_by_side() -> Outcome {
    let (it, [mut x, out], graph) = lifted_diamond(&vouched())?;
    let exec = graph.optimize_with(everything())?.instantiate()?;
    let report = exec.report().unwrap();
    assert_eq!((report.depth_before(), report.depth_after()), (5, 4));
    exec.launch(&it.stream)?;
    assert_eq!(it.read(&out)?, DIAMOND);
    it.write(&mut x, &[0, 1, 2])?;
    exec.launch(&it.stream)?;
    assert_eq!(it.read(&out)?, [10, 20, 36]);
    Ok(())
}

fn a_vouched_for_graph_is_tuned_and_keeps_its_state() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1, 2, 3])?, it.tensor(&[0; 3])?);
    let graph = it.record(|| diamond(&it, &x, &out).and_then(|()| it.stir(&x, 0, 0)))?;
    let options = TuneOptions::new().time_limit(Duration::from_secs(1));
    let graph = lift(graph, &vouched())?.tune_with(&it.stream, options)?;
    assert_eq!(it.read(&x)?, [1, 2, 3]);
    assert_eq!(it.run(graph, &out)?, DIAMOND);
    assert_eq!(it.read(&x)?, [5, 10, 15]);
    Ok(())
}

fn lifted_launches_merge() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[1, 2])?, it.tensor(&[0; 2])?);
    let graph = it.record(|| it.store(&it.affine(&it.affine(&it.affine(&x, 2)?, 2)?, 2)?, &out))?;
    let options = everything()
        .merge_side_by_side(true)
        .merge_in_one_block(1024);
    let graph = lift(graph, &with_ptx())?.optimize_with(options)?;
    assert!(graph.report().unwrap().merged_ops() >= 3);
    assert_eq!(it.run(graph, &out)?, [15, 23]);
    Ok(())
}

fn with_nothing_known_every_kernel_keeps_its_place() -> Outcome {
    let (it, [_x, out], graph) = lifted_diamond(&Lift::new())?;
    let opaque = graph.lift_report().unwrap().opaque();
    assert_eq!(opaque.len(), 3);
    assert!(opaque[1].contains("`closed_product`") && opaque[1].contains("Lift::vouch"));
    let graph = graph.optimize_with(everything())?;
    assert_eq!(graph.report().unwrap().depth_after(), 5);
    assert_eq!(it.run(graph, &out)?, DIAMOND);
    Ok(())
}

fn a_name_with_two_candidates_is_left_alone() -> Outcome {
    let other = format!("{}\n// another build\n", kernels::TENSORS);
    let (it, [_x, out], graph) = lifted_diamond(&vouched().ptx(kernels::TENSORS).ptx(other))?;
    let opaque = graph.lift_report().unwrap().opaque();
    assert!(opaque[0].contains("`affine`: 2 images"), "{opaque:?}");
    assert_eq!(it.run(graph, &out)?, DIAMOND);
    Ok(())
}

fn ptx_with_other_parameters_is_not_taken() -> Outcome {
    let other = ".version 7.0 .target sm_75 .entry affine(.param .u64 p) { ret; }";
    let (_it, _tensors, graph) = lifted_diamond(&Lift::new().ptx(other))?;
    assert!(graph.lift_report().unwrap().opaque()[0].contains("`affine`: no PTX"));
    let (_it, _tensors, graph) = lifted_diamond(&vouched().ptx(other))?;
    assert_eq!(graph.lift_report().unwrap().opaque(), [""; 0]);
    Ok(())
}

fn a_chain_reuses_its_temporaries() -> Outcome {
    let it = Framework::new()?;
    let (x, out) = (it.tensor(&[0; 256])?, it.tensor(&[0; 256])?);
    let graph = it.record(|| {
        let mut last = it.affine(&x, 1)?;
        for _ in 1..20 {
            last = it.affine(&last, 1)?;
        }
        it.store(&last, &out)
    })?;
    let graph = lift(graph, &with_ptx().no_end_pointers())?;
    let report = graph.lift_report().unwrap();
    assert_eq!(
        (report.ops(), report.peak_bytes(), report.arena_bytes()),
        (21, 2048, 2048)
    );
    assert_eq!(it.run(graph.optimize_with(everything())?, &out)?, [20; 256]);
    Ok(())
}

fn our_own_ops_keep_their_ids_and_places_among_lifted_calls() -> Outcome {
    let it = Framework::new()?;
    let (basic, x) = (Basic::load(&it.ctx)?, it.ctx.buffer_from(&[1u32])?);
    // SAFETY: `x` has one word, and outlives the view, which is leaked and so never frees it.
    let view = unsafe { it.queue.upgrade_device_ptr::<u32>(x.as_raw(), 1) };
    let view = std::mem::ManuallyDrop::new(view);
    let (stream, mut carried) = (it.stream.handle(), None);
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    let first = capture.enqueue(basic.add(&x, 1))?;
    it.call(&mut capture, || {
        it.affine(&view, 10).map(|it| carried = Some(it))
    })?;
    capture.enqueue(basic.mul(&x, 2))?;
    it.call(&mut capture, || {
        it.store(&it.combine(&carried.take().unwrap(), &view)?, &view)
    })?;
    let last = capture.enqueue(basic.add(&x, 1000))?;
    let graph = capture.end()?;
    let ids = Vec::from_iter(graph.nodes().iter().map(|it| it.id()));

    let graph = lift(graph, &with_ptx())?.optimize_with(everything())?;
    let nodes = graph.nodes();
    let top = Vec::from_iter(nodes.iter().filter(|it| it.parent().is_none()));
    assert_eq!(Vec::from_iter(top.iter().map(|it| it.id())), ids);
    assert_eq!(
        (top[1].kind(), top[1].label()),
        (OpKind::Child, Some("step"))
    );
    let mut exec = graph.instantiate()?;
    exec.launch(&it.stream)?;
    assert_eq!(it.stream.read(&x)?, [3 * 21 + 4 + 1000]);
    exec.set(first, basic.mul(&x, 0))?;
    exec.set(last, basic.add(&x, 5))?;
    exec.launch(&it.stream)?;
    assert_eq!(it.stream.read(&x)?, [8]);
    std::mem::ManuallyDrop::into_inner(view).leak();
    Ok(())
}

fn a_graph_with_nothing_in_place_comes_back_as_it_is() -> Outcome {
    let it = Framework::new()?;
    let x: Buffer<u32> = it.ctx.buffer_zeroed(1)?;
    let mut graph = Graph::new(&it.ctx);
    let id = graph.add(Op::fill(&x, 3), &[])?;
    // SAFETY: the closure launches nothing.
    graph.record(&[id], |q| unsafe {
        q.foreign(Foreign::new("none"), |_| Ok(()))
    })?;
    let graph = lift(graph, &Lift::new())?;
    assert!(graph.lift_report().is_none());
    graph.instantiate()?.launch(&it.stream)?;
    assert_eq!(it.stream.read(&x)?, [3]);
    Ok(())
}

cases![
    it_validates_clones_profiles_and_draws,
    branches_that_share_nothing_run_side_by_side,
    a_vouched_for_graph_is_tuned_and_keeps_its_state,
    lifted_launches_merge,
    with_nothing_known_every_kernel_keeps_its_place,
    a_name_with_two_candidates_is_left_alone,
    ptx_with_other_parameters_is_not_taken,
    a_chain_reuses_its_temporaries,
    our_own_ops_keep_their_ids_and_places_among_lifted_calls,
    a_graph_with_nothing_in_place_comes_back_as_it_is,
];
