//! From a graph to its launches.

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    CaptureMode, Context, Enqueue, Error, ErrorKind, FindingKind, Graph, In, InOut,
    InstantiateOptions, Launch, LazyExec, Op, Result,
};
use cuda_graph_tests::fixture::{assert_refused, capture, setup, without_leaks};
use cuda_graph_tests::{cases, host_driver, raw};

use crate::common::{chain, exec_of};

fn a_captured_kernel_and_copy_replay_after_their_input_is_dropped() -> Result<()> {
    without_leaks(|| {
        let ctx = Context::new(0)?;
        let mut stream = ctx.stream()?;
        let module = ctx.load_module(include_bytes!("../../../examples/axpy.ptx"))?;
        let axpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
        let (x, y) = (ctx.buffer_from(&[1.5; 700])?, ctx.buffer_zeroed(700)?);
        let tail = ctx.buffer_zeroed(2)?;

        let graph = capture(&mut stream, |q| {
            // SAFETY: both buffers have 700 elements.
            q.enqueue(unsafe { axpy.call(Launch::linear(700), (2.0, &x, &y, 700)) })?;
            q.enqueue(Op::copy(&y.slice(698..)?, &tail))
        })?;
        drop(x);
        assert!(graph.validate().is_valid());
        let exec = graph.optimize()?.instantiate()?;
        (0..3).try_for_each(|_| exec.launch(&stream))?;
        assert_eq!(stream.read(&tail)?, [9.0; 2]);
        exec.dispose()
    })
}

fn one_step_runs_eagerly_and_captured_through_dyn_enqueue() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_from(&[1])?;
    let step = |q: &mut dyn Enqueue| -> Result<bool> {
        q.enqueue(basic.mul(&x, 3))?;
        q.enqueue(basic.add(&x, 1))?;
        Ok(q.is_recording())
    };
    assert!(!step(&mut stream)?);
    assert!(!step(&mut &stream)?);
    assert!(!step(&mut stream.handle())?);
    assert_eq!(stream.read(&x)?, [40]);
    let graph = capture(&mut stream, |q| step(q).map(|recording| assert!(recording)))?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [121]);
    Ok(())
}

fn an_exec_launches_on_any_stream_of_its_context() -> Result<()> {
    let (ctx, mut home, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let exec = capture(&mut home, |q| q.enqueue(basic.add(&x, 1)))?.instantiate()?;
    let (other, per_thread) = (Context::new(0)?.stream()?, ctx.per_thread_stream()?);
    for (round, stream) in (1..).zip([&home, &other, &per_thread, &home]) {
        (0..10).try_for_each(|_| exec.launch(stream))?;
        assert_eq!(stream.read(&x)?, [10 * round]);
    }
    Ok(())
}

fn upload_runs_nothing() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_from(&[5])?;
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    exec.upload(&stream)?;
    assert_eq!(stream.read(&x)?, [5]);
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [6]);
    Ok(())
}

fn dispose_reports_the_drivers_error_and_leaks_nothing() -> Result<()> {
    without_leaks(|| {
        let exec = exec_of(&Context::new(0)?, [Op::empty()])?;
        host_driver::fail_call("cuGraphExecDestroy", CUresult::CUDA_ERROR_UNKNOWN);
        let words = ["dispose", "cuGraphExecDestroy", "CUDA_ERROR_UNKNOWN"];
        assert_refused(exec.dispose(), ErrorKind::Driver, &words);
        Ok(())
    })
}

fn a_graph_keeps_its_own_id_through_every_state() -> Result<()> {
    let ctx = Context::new(0)?;
    let graph = chain(&ctx, [Op::fill(&ctx.buffer_zeroed(1)?, 1u32)])?;
    let (id, clone) = (graph.id(), graph.try_clone()?);
    assert_eq!(id.as_uuid().get_version_num(), 4);
    assert_eq!(id.to_string(), id.as_uuid().to_string());
    assert_eq!(graph.optimize()?.instantiate()?.id(), id);

    let clone_id = clone.id();
    assert_ne!(clone_id, id);
    let lazy = LazyExec::new(clone);
    assert_eq!([lazy.id(), lazy.exec()?.id()], [clone_id; 2]);
    Ok(())
}

fn validate_counts_the_operations_and_runs_none() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, y) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed(1)?);
    let graph = capture(&mut stream, |q| {
        q.enqueue(Op::fill(&x, 4))?;
        q.enqueue(basic.add(&x, 1))?;
        q.enqueue(Op::copy(&x, &y))
    })?;
    let found = graph.validate();
    assert_eq!((found.is_valid(), found.op_count()), (true, 3));
    assert_eq!((found.errors(), found.warnings()), (&[][..], &[][..]));
    assert_eq!(stream.read(&y)?, [0]);
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&y)?, [5]);
    Ok(())
}

fn a_graph_with_no_operations_is_invalid_and_is_handed_back() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let graph = capture(&mut stream, |_| Ok(()))?;
    let (id, found) = (graph.id(), graph.validate());
    assert_eq!((found.is_valid(), found.op_count()), (false, 0));
    assert_eq!(found.errors()[0].kind(), FindingKind::Empty);

    let rejected = graph.instantiate().unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::InvalidGraph);
    let (mut graph, x) = (rejected.into_inner(), ctx.buffer_zeroed(1)?);
    assert_eq!(graph.id(), id);
    graph.add(basic.add(&x, 2), &[])?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

fn validate_gives_the_reason_of_a_driver_that_will_not_instantiate() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let graph = chain(&ctx, [basic.add(&x, 1), Op::host(|| {})])?;
    // A graph that a kernel launches cannot call the host.
    let options = InstantiateOptions::new().device_launch(true);
    // The host driver does not know that rule, so it is told to refuse.
    let arm = || {
        if host_driver::is_present() {
            host_driver::fail_call(
                "cuGraphInstantiateWithParams",
                CUresult::CUDA_ERROR_NOT_SUPPORTED,
            );
        }
    };
    arm();
    let found = graph.validate_with(options);
    assert_eq!(found.errors().len(), 1, "{found}");
    assert_eq!(found.errors()[0].kind(), FindingKind::Refused);
    assert!(found.to_string().contains("CUDA_ERROR_"), "{found}");

    arm();
    let graph = graph.instantiate_with(options).unwrap_err().into_inner();
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

fn the_raw_handles_work_in_the_drivers_own_calls() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (x, event) = (ctx.buffer_zeroed(2)?, ctx.event()?);
    let host = ctx.pinned_zeroed::<u32>(1)?;
    let kernel = basic.module.kernel::<(InOut<u32>, u32, u32)>("add_u32")?;
    let graph = chain(&ctx, [basic.add(&x, 1), basic.mul(&x, 7)])?;
    let (mut nodes, mut owner, mut module) = (0, std::ptr::null_mut(), std::ptr::null_mut());
    let (raw_graph, raw_stream) = (graph.as_raw()?, stream.as_raw());
    // SAFETY: the handles are alive, and the outputs are valid for a write.
    ctx.with_current(|| unsafe {
        raw::check(sys::cuGraphGetNodes(
            raw_graph,
            std::ptr::null_mut(),
            &mut nodes,
        ));
        raw::check(sys::cuStreamGetCtx(raw_stream, &mut owner));
        raw::check(sys::cuFuncGetModule(&mut module, kernel.as_raw()));
    })?;
    assert_eq!((nodes, owner), (2, ctx.as_raw()));
    assert_eq!(module, basic.module.as_raw());

    let (exec, second) = (graph.instantiate()?, x.slice(1..)?.as_raw());
    assert_eq!(second, x.as_raw() + 4);
    let raw_exec = exec.as_raw()?;
    // SAFETY: everything outlives the wait below, and no guard has `host` until then.
    ctx.with_current(|| unsafe {
        raw::check(sys::cuGraphLaunch(raw_exec, raw_stream));
        raw::check(sys::cuMemcpyDtoHAsync_v2(
            host.as_raw().cast(),
            second,
            4,
            raw_stream,
        ));
        raw::check(sys::cuEventRecord(event.as_raw(), raw_stream));
    })?;
    event.synchronize()?;
    assert_eq!(*host.lock()?, [7]);
    Ok(())
}

fn work_sent_to_a_capturing_streams_raw_handle_is_part_of_the_graph() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_from(&[1])?;
    let add = basic.module.kernel::<(InOut<u32>, u32, u32)>("add_u32")?;
    let raw_add = |stream, by: u32| {
        let address = x.as_raw();
        let params = [raw::param(&address), raw::param(&by), raw::param(&1u32)];
        // SAFETY: these are the kernel's parameters, and `x` and the module outlive all launches.
        ctx.with_current(|| raw::check(unsafe { raw::launch(add.as_raw(), 1, 1, stream, &params) }))
    };
    // The handle is taken before the capture, as a library that is set up once has it.
    let early = stream.as_raw();
    let mut capture = stream.begin_capture(CaptureMode::default())?;
    raw_add(early, 1)?;
    capture.enqueue(basic.mul(&x, 10))?;
    raw_add(capture.as_raw(), 2)?;
    capture.enqueue(basic.mul(&x, 10))?;
    raw_add(early, 3)?;
    let graph = capture.end()?;

    assert_eq!(stream.read(&x)?, [1]);
    let found = graph.validate();
    assert_eq!((found.is_valid(), found.op_count()), (true, 5), "{found}");
    assert_eq!(
        found.warnings()[0].kind(),
        FindingKind::UncheckedForeignWork
    );
    assert_refused(graph.try_clone(), ErrorKind::Unsupported, &["in place"]);
    let exec = graph.instantiate()?;
    for expected in [223, 22_423] {
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [expected]);
    }
    Ok(())
}

fn errors_cross_threads_and_keep_the_callers_own() {
    fn boxed(error: Error) -> Box<dyn std::error::Error + Send + Sync + 'static> {
        error.into()
    }
    let error = Error::other(std::fmt::Error);
    assert_eq!(error.kind(), ErrorKind::Other);
    assert!(error.get_ref().unwrap().is::<std::fmt::Error>());
    assert_eq!(boxed(error).to_string(), std::fmt::Error.to_string());
}

fn a_graph_that_is_never_instantiated_leaks_nothing() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let x = ctx.buffer_zeroed(1)?;
        drop(capture(&mut stream, |q| q.enqueue(basic.add(&x, 1)))?);
        drop(LazyExec::new(Graph::new(&ctx)));
        assert_eq!(stream.read(&x)?, [0]);
        Ok(())
    })
}

cases![
    a_captured_kernel_and_copy_replay_after_their_input_is_dropped,
    one_step_runs_eagerly_and_captured_through_dyn_enqueue,
    an_exec_launches_on_any_stream_of_its_context,
    upload_runs_nothing,
    dispose_reports_the_drivers_error_and_leaks_nothing: HostDriver,
    a_graph_keeps_its_own_id_through_every_state,
    validate_counts_the_operations_and_runs_none,
    a_graph_with_no_operations_is_invalid_and_is_handed_back,
    validate_gives_the_reason_of_a_driver_that_will_not_instantiate: NotUnderSanitizer,
    the_raw_handles_work_in_the_drivers_own_calls,
    work_sent_to_a_capturing_streams_raw_handle_is_part_of_the_graph,
    errors_cross_threads_and_keep_the_callers_own,
    a_graph_that_is_never_instantiated_leaks_nothing,
];
