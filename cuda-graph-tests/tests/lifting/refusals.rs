//! What is handed back, with the reason.

use std::ffi::c_void;

use cuda_graph::{
    Buffer, CaptureMode, Enqueue, ErrorKind, Graph, InstantiateOptions, Lift, Op, sys,
};
use cuda_graph_tests::fixture::assert_refused;
use cuda_graph_tests::{cases, raw};

use crate::framework::{Framework, Outcome, lift, with_ptx};

#[track_caller]
fn refused(graph: Graph, known: &Lift, kind: ErrorKind, words: &[&str]) -> Graph {
    let rejected = lift(graph, known).expect_err("it was lifted");
    assert_refused(Err::<(), _>(rejected.error().clone()), kind, words);
    rejected.into_inner()
}

fn an_output_that_is_still_allocated_is_refused_and_the_graph_still_runs() -> Outcome {
    let it = Framework::new()?;
    let (x, mut out) = (it.tensor(&[1, 2])?, None);
    let graph = it.record(|| it.affine(&x, 3).map(|it| out = Some(it)))?;
    let words = ["8 bytes", "outlive", "copy results"];
    let graph = refused(graph, &with_ptx(), ErrorKind::Unsupported, &words);
    let exec = graph.instantiate_with(InstantiateOptions::new().auto_free(true))?;
    exec.launch(&it.stream)?;
    assert_eq!(it.read(&out.take().unwrap())?, [4, 7]);
    Ok(it.stream.synchronize()?)
}

fn a_copy_of_pageable_memory_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (mut x, values) = (it.tensor(&[0])?, vec![4]);
    let graph = it.record(|| Ok(it.queue.memcpy_htod(&values, &mut x)?))?;
    let graph = refused(
        graph,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["pageable", "pinned"],
    );
    assert_eq!(it.run(graph, &x)?, [4]);
    Ok(())
}

fn the_address_of_a_temporary_in_host_data_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (x, out, host) = (
        it.tensor(&[1])?,
        it.tensor(&[0])?,
        it.ctx.pinned_zeroed::<u64>(1)?,
    );
    let graph = it.record(|| {
        let (data, table) = (it.affine(&x, 5)?, it.empty(2)?);
        host.lock()?[0] = it.address(&data);
        let (to, from, on) = (
            it.address(&table),
            host.as_raw().cast(),
            it.queue.cu_stream().cast(),
        );
        // SAFETY: both have eight bytes.
        raw::check(unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, 8, on) });
        it.store(
            &it.op("follow_pointer", 1, |out, n| [it.pointer(&table), out, n])?,
            &out,
        )
    })?;
    let graph = refused(
        graph,
        &with_ptx(),
        ErrorKind::Unsupported,
        &["uploads", "cannot move"],
    );
    assert_eq!(it.run(graph, &out)?, [6]);
    Ok(())
}

fn a_temporary_that_one_of_our_ops_uses_is_refused() -> Outcome {
    let it = Framework::new()?;
    let (out, stream, mut carried) = (it.tensor(&[0])?, it.stream.handle(), None);
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    it.call(&mut capture, || it.empty(1).map(|it| carried = Some(it)))?;
    let address = it.address(carried.as_ref().unwrap());
    // SAFETY: the op that uses it runs between its allocation and its free.
    let view = unsafe { Buffer::<u32>::from_raw(&it.ctx, address, 1, ()) }?;
    capture.enqueue(Op::fill(&view, 9).label("ours"))?;
    it.call(&mut capture, || it.store(&carried.take().unwrap(), &out))?;
    let graph = refused(
        capture.end()?,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["\"ours\""],
    );
    assert_eq!(it.run(graph, &out)?, [9]);
    Ok(())
}

fn a_host_callback_is_refused() -> Outcome {
    extern "C" fn nothing(_: *mut c_void) {}
    let it = Framework::new()?;
    let graph = it.record(|| {
        let on = it.queue.cu_stream().cast();
        // SAFETY: the callback does nothing.
        raw::check(unsafe { sys::cuLaunchHostFunc(on, Some(nothing), std::ptr::null_mut()) });
        Ok(())
    })?;
    refused(
        graph,
        &Lift::new(),
        ErrorKind::Unsupported,
        &["host callback", "opaque"],
    );
    Ok(())
}

fn bad_images_and_ranges_are_refused() -> Outcome {
    let it = Framework::new()?;
    let x = it.tensor(&[1, 1])?;
    let (mut graph, at) = (it.record(|| it.stir(&x, 0, 1))?, it.address(&x));
    for (known, word) in [
        (with_ptx().ptx("not PTX"), "image 2"),
        (with_ptx().ptx([]), "empty"),
        (with_ptx().range(at, 8).workspace(at + 4, 4), "overlaps"),
        (with_ptx().range(at, usize::MAX), "too large"),
    ] {
        graph = refused(graph, &known, ErrorKind::InvalidInput, &[word]);
    }
    assert_eq!(it.run(lift(graph, &with_ptx())?, &x)?, [6, 6]);
    Ok(())
}

cases![
    an_output_that_is_still_allocated_is_refused_and_the_graph_still_runs,
    a_copy_of_pageable_memory_is_refused,
    the_address_of_a_temporary_in_host_data_is_refused,
    a_temporary_that_one_of_our_ops_uses_is_refused,
    a_host_callback_is_refused,
    bad_images_and_ranges_are_refused,
];
