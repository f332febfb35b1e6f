//! Handles that other code made.

use std::sync::Mutex;
use std::{ptr, thread};

use cuda_graph::sys::CU_STREAM_PER_THREAD;
use cuda_graph::{
    Buffer, Context, Enqueue, ErrorKind, FindingKind, FullEdgeReason, Graph, InOut, Kernel, Launch,
    Op, Result, Stream,
};
use cuda_graph_tests::fixture::{assert_refused, capture, without_leaks};
use cuda_graph_tests::raw;

use crate::library::{Witness, rig, run, undeclared};

type Update = (InOut<u32>, u32, u32);

fn a_contexts_owner_lasts_as_long_as_anything_made_from_it() -> Result<()> {
    without_leaks(|| {
        let (theirs, (token, witness)) = (raw::Context::new(0), Witness::new());
        // SAFETY: the owner retains the context.
        let ctx = unsafe { Context::from_raw(theirs.handle(), (theirs, token)) }?;
        assert_eq!(ctx, Context::new(0)?);
        let (stream, x) = (ctx.stream()?, ctx.buffer_from(&[4u32])?);
        drop(ctx);
        assert_eq!(stream.read(&x)?, [4]);
        drop(stream);
        assert!(witness.is_alive());
        drop(x);
        assert!(!witness.is_alive());
        Ok(())
    })
}

fn a_context_that_was_first_borrowed_keeps_a_later_owner() -> Result<()> {
    without_leaks(|| {
        let (theirs, (token, witness)) = (raw::Context::new(0), Witness::new());
        // SAFETY: `theirs` retains the context, and outlives the borrow.
        let (borrowed, ctx) = unsafe {
            let borrowed = Context::from_raw(theirs.handle(), ())?;
            (
                borrowed,
                Context::from_raw(theirs.handle(), (theirs, token))?,
            )
        };
        assert!(witness.is_alive());
        drop(borrowed);
        assert_eq!(ctx.stream()?.read(&ctx.buffer_from(&[4u32])?)?, [4]);
        Ok(())
    })
}

fn a_context_that_was_first_borrowed_is_retained_by_a_later_open() -> Result<()> {
    without_leaks(|| {
        let theirs = raw::Context::new(0);
        // SAFETY: `theirs` outlives the borrow.
        let borrowed = unsafe { Context::from_raw(theirs.handle(), ()) }?;
        let ctx = Context::new(0)?;
        drop((borrowed, theirs));
        assert_eq!(ctx.stream()?.read(&ctx.buffer_from(&[4u32])?)?, [4]);
        Ok(())
    })
}

fn an_adopted_stream_orders_our_work_with_its_makers_and_captures() -> Result<()> {
    without_leaks(|| {
        let ((it, _), theirs) = (rig()?, raw::Context::new(0).stream());
        // SAFETY: `theirs` outlives our stream, and the rig outlives the launch.
        let mut stream = unsafe {
            it.library
                .launch(theirs.handle(), (it.x.as_raw(), 1), 4)
                .unwrap();
            Stream::from_raw(&it.ctx, theirs.handle(), ())?
        };
        let graph = capture(&mut stream, |q| q.enqueue(it.basic.mul(&it.x, 3)))?;
        assert_eq!(run(graph, &stream, &it.x)?, 15);
        drop(stream);
        theirs.synchronize();
        Ok(())
    })
}

fn a_stream_that_was_first_borrowed_keeps_a_later_owner() -> Result<()> {
    let ((it, _), theirs) = (rig()?, raw::Context::new(0).stream());
    let (handle, (token, witness)) = (theirs.handle(), Witness::new());
    // SAFETY: the owner keeps the stream, and outlives the borrow.
    let (borrowed, stream) = unsafe {
        let borrowed = Stream::from_raw(&it.ctx, handle, ())?;
        (
            borrowed,
            Stream::from_raw(&it.ctx, handle, (Mutex::new(theirs), token))?,
        )
    };
    assert!(witness.is_alive());
    assert_eq!(borrowed.handle(), stream.handle());
    drop(borrowed);
    assert_eq!(stream.read(&it.x)?, [1]);
    drop(stream);
    it.ctx.trim_memory()?;
    assert!(!witness.is_alive());
    Ok(())
}

fn the_per_thread_stream_captures_and_is_refused_on_other_threads() -> Result<()> {
    let (it, _) = rig()?;
    let mut stream = it.ctx.per_thread_stream()?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(it.basic.mul(&it.x, 2))?;
        it.library.add(q, undeclared(), &it.x, 5)
    })?;
    assert_eq!(run(graph, &stream, &it.x)?, 7);
    let (mut handle, op) = (stream.handle(), Op::fill(&it.x, 0));
    let refused = thread::spawn(move || handle.enqueue(op)).join().unwrap();
    assert_refused(refused, ErrorKind::InvalidInput, &["another thread"]);
    // SAFETY: the handle is always valid.
    let as_plain = unsafe { Stream::from_raw(&it.ctx, CU_STREAM_PER_THREAD, ()) };
    assert_refused(as_plain, ErrorKind::InvalidInput, &["per_thread_stream"]);
    assert_eq!(stream.read(&it.x)?, [7]);
    Ok(())
}

fn adopted_memory_lasts_as_long_as_a_graph_that_uses_it() -> Result<()> {
    let ((it, mut stream), (token, witness)) = (rig()?, Witness::new());
    let memory = raw::Context::new(0).memory_from(&[41u32]);
    // SAFETY: the owner has that word.
    let theirs = unsafe { Buffer::from_raw(&it.ctx, memory.address(), 1, (memory, token)) }?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(it.basic.sum(&it.x, &it.x, &theirs))
    })?;
    drop(theirs);
    assert!(witness.is_alive());
    assert_eq!(run(graph, &stream, &it.x)?, 42);
    assert!(!witness.is_alive());
    Ok(())
}

fn two_adoptions_of_one_pointer_are_seen_to_overlap() -> Result<()> {
    let (it, _) = rig()?;
    // SAFETY: the owner has that word.
    let alias = unsafe { Buffer::<u32>::from_raw(&it.ctx, it.x.as_raw(), 1, it.x.clone()) }?;
    let mut graph = Graph::new(&it.ctx);
    graph.add(Op::fill(&it.x, 1), &[])?;
    graph.add(Op::fill(&alias, 2), &[])?;
    assert_eq!(graph.validate().errors()[0].kind(), FindingKind::Race);
    Ok(())
}

fn an_adopted_graph_launches_updates_and_keeps_its_owner() -> Result<()> {
    without_leaks(|| {
        let ((it, stream), theirs) = (rig()?, raw::Context::new(0).stream());
        let adopt = |by| {
            let (word, (token, witness)) = ((it.x.as_raw(), 1), Witness::new());
            // SAFETY: the rig outlives the launches, and we hand the graph over.
            unsafe {
                let graph =
                    theirs.capture(|| it.library.launch(theirs.handle(), word, by).unwrap());
                Graph::from_raw(&it.ctx, graph.into_handle(), token).map(|it| (it, witness))
            }
        };
        let (graph, witness) = adopt(10)?;
        assert_refused(
            graph.try_clone(),
            ErrorKind::Unsupported,
            &["adopted graph"],
        );
        let mut exec = graph.instantiate()?;
        exec.launch(&stream)?;
        assert!(witness.is_alive());
        exec.update(&adopt(100)?.0)?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&it.x)?, [111]);
        assert!(!witness.is_alive());
        Ok(())
    })
}

fn an_adopted_function_gains_programmatic_edges_with_its_ptx() -> Result<()> {
    let (it, mut stream) = rig()?;
    for (ptx, full_because) in [
        (Some(kernels::BASIC), None),
        (None, Some(FullEdgeReason::NoPtx)),
    ] {
        let module = raw::Context::new(0).load_module(kernels::BASIC);
        let function = module.function("mul_u32");
        // SAFETY: the owner keeps the function, which came from that PTX.
        let mul =
            unsafe { Kernel::<Update>::from_raw(&it.ctx, function, ptx, Mutex::new(module)) }?;
        assert_eq!(mul.name(), "mul_u32");
        stream.enqueue(Op::fill(&it.x, 1))?;
        let graph = capture(&mut stream, |q| {
            q.enqueue(it.basic.slow_add(&it.x, 4, 200))?;
            // SAFETY: the kernel updates the one word.
            q.enqueue(unsafe { mul.call(Launch::new(1, 1), (&it.x, 3, 1)) })
        })?;
        drop(mul);
        let graph = graph.optimize()?;
        assert_eq!(graph.edges()[0].full_because(), full_because);
        assert_eq!(run(graph, &stream, &it.x)?, 15);
    }
    Ok(())
}

fn null_misaligned_and_misdescribed_handles_are_refused() -> Result<()> {
    let ((it, _), kind) = (rig()?, ErrorKind::InvalidInput);
    let add = it.basic.module.kernel::<Update>("add_u32")?;
    // SAFETY: each handle is valid or is refused, and no result is used.
    unsafe {
        let (ctx, odd) = (&it.ctx, it.x.as_raw() + 1);
        assert_refused(Context::from_raw(ptr::null_mut(), ()), kind, &["null"]);
        assert_refused(Graph::from_raw(ctx, ptr::null_mut(), ()), kind, &["null"]);
        assert_refused(Buffer::<u32>::from_raw(ctx, 0, 1, ()), kind, &["null"]);
        assert_refused(Buffer::<u16>::from_raw(ctx, odd, 1, ()), kind, &["aligned"]);
        assert_refused(
            Kernel::<Update>::from_raw(ctx, ptr::null_mut(), None, ()),
            kind,
            &["null"],
        );
        let too_few = Kernel::<(InOut<u32>,)>::from_raw(ctx, add.as_raw(), None, ());
        assert_refused(too_few, kind, &["takes 3 arguments"]);
    }
    Ok(())
}

fn a_stream_of_another_device_is_refused() -> Result<()> {
    let (ctx, far) = (Context::new(0)?, Context::new(1)?.stream()?);
    // SAFETY: the stream outlives the call.
    let refused = unsafe { Stream::from_raw(&ctx, far.as_raw(), ()) };
    assert_refused(refused, ErrorKind::InvalidInput, &["another context"]);
    Ok(())
}

cuda_graph_tests::cases![
    a_contexts_owner_lasts_as_long_as_anything_made_from_it,
    a_context_that_was_first_borrowed_keeps_a_later_owner,
    a_context_that_was_first_borrowed_is_retained_by_a_later_open,
    an_adopted_stream_orders_our_work_with_its_makers_and_captures,
    a_stream_that_was_first_borrowed_keeps_a_later_owner,
    the_per_thread_stream_captures_and_is_refused_on_other_threads,
    adopted_memory_lasts_as_long_as_a_graph_that_uses_it,
    two_adoptions_of_one_pointer_are_seen_to_overlap,
    an_adopted_graph_launches_updates_and_keeps_its_owner,
    an_adopted_function_gains_programmatic_edges_with_its_ptx: Capability(9, 0),
    null_misaligned_and_misdescribed_handles_are_refused,
    a_stream_of_another_device_is_refused: TwoDevices,
];
