//! The machine fails: no device, no memory, a kernel's fault.

use std::sync::{Arc, Barrier};
use std::thread;

use cuda_graph::sys::CUresult;
use cuda_graph::{CaptureMode, Context, Enqueue, ErrorKind, Launch, Op, Result, current_stream};
use cuda_graph_tests::fixture::{assert_refused, setup};
use cuda_graph_tests::{cases, host_driver};

use crate::common::{chain, exec_of};

fn running_out_of_memory_says_what_to_do_and_spares_a_capture() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let mut capture = stream.begin_capture(CaptureMode::Global)?;
    for allocate in [Context::buffer_zeroed::<u8>, Context::buffer_unpooled] {
        let outcome = allocate(&ctx, 2 * ctx.total_memory());
        assert_refused(
            outcome,
            ErrorKind::OutOfMemory,
            &["CUDA_ERROR_OUT_OF_MEMORY", "ask for less"],
        );
    }
    let x = ctx.buffer_zeroed(1)?;
    capture.enqueue(basic.add(&x, 1))?;
    capture.end()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

fn a_device_past_the_last_is_refused() -> Result<()> {
    let count = Context::device_count()?;
    for ordinal in [count, 1 << 32, usize::MAX] {
        assert_refused(
            Context::new(ordinal),
            ErrorKind::Unavailable,
            &[&format!("the driver sees {count}")],
        );
    }
    Ok(())
}

fn a_machine_with_no_device_says_what_to_check() -> Result<()> {
    assert_eq!(Context::device_count()?, 0);
    assert_refused(
        Context::new(0),
        ErrorKind::Unavailable,
        &["CUDA_VISIBLE_DEVICES"],
    );
    assert_refused(current_stream(), ErrorKind::Unavailable, &["nvidia-smi"]);
    Ok(())
}

fn an_old_driver_is_refused_with_both_versions() {
    assert_refused(
        Context::new(0),
        ErrorKind::Unavailable,
        &["12.4", "12.8", "update"],
    );
}

fn an_unknown_error_code_is_reported_with_its_call_and_op() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (x, y) = (ctx.buffer_from(&[3u32])?, ctx.buffer_zeroed(1)?);
    host_driver::fail_call("cuMemcpyDtoDAsync_v2", CUresult(31_337));
    let error = stream.enqueue(Op::copy(&x, &y).label("save")).unwrap_err();
    assert_eq!(error.driver_code(), Some(31_337));
    assert_refused(
        Err::<(), _>(error),
        ErrorKind::Driver,
        &["\"save\"", "cuMemcpyDtoDAsync", "31337"],
    );
    stream.enqueue(Op::copy(&x, &y))?;
    assert_eq!(stream.read(&y)?, [3]);
    Ok(())
}

fn after_a_kernels_fault_errors_say_that_the_context_is_lost_and_drops_finish() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (other, event) = (ctx.stream()?, ctx.event()?);
    let (x, host) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?);
    let parked = (
        ctx.buffer_unpooled::<u8>(9)?,
        ctx.load_module(kernels::GLOBALS)?,
    );
    // SAFETY: the kernel touches nothing.
    let trap = unsafe {
        basic
            .module
            .kernel::<()>("trap_now")?
            .call(Launch::new(1, 1), ())
    };
    let exec = exec_of(&ctx, [trap, Op::copy(&x, &host), Op::record(&event)])?;
    let unused = chain(&ctx, [basic.add(&x, 1)])?;
    exec.launch(&stream)?;

    for outcome in [
        stream.synchronize(),
        stream.enqueue(basic.add(&x, 1)).map(drop),
        stream.is_idle().map(drop),
        other.read(&x).map(drop),
        exec.launch(&other),
        exec.is_ready().map(drop),
        host.lock().map(drop),
        event.synchronize(),
        ctx.buffer_zeroed::<u8>(1).map(drop),
    ] {
        assert_refused(
            outcome,
            ErrorKind::ContextLost,
            &["the context is lost", "compute-sanitizer"],
        );
    }
    drop((
        parked, unused, exec, x, host, event, basic, other, stream, ctx,
    ));
    if host_driver::is_present() {
        assert_eq!(host_driver::live(None), 0);
    }
    Ok(())
}

fn a_callback_that_is_running_outlives_a_fault_on_another_stream() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (mut faulty, meeting) = (ctx.stream()?, Arc::new(Barrier::new(2)));
    // SAFETY: the kernel touches nothing.
    let trap = unsafe {
        let kernel = basic.module.kernel::<()>("trap_now")?;
        kernel.call(Launch::new(1, 1), ())
    };
    let (held, watch) = (Arc::clone(&meeting), Arc::downgrade(&meeting));
    stream.enqueue(Op::host(move || {
        held.wait();
        held.wait();
    }))?;
    let waiter = stream.handle();
    let waiter = thread::spawn(move || waiter.synchronize());
    meeting.wait();
    faulty.enqueue(trap)?;
    assert_refused(faulty.synchronize(), ErrorKind::ContextLost, &[]);
    assert_refused(stream.is_idle(), ErrorKind::ContextLost, &[]);
    let owners = watch.strong_count();
    meeting.wait();
    drop(waiter.join());
    assert_eq!(owners, 2);
    Ok(())
}

cases![
    running_out_of_memory_says_what_to_do_and_spares_a_capture: NotUnderSanitizer,
    a_device_past_the_last_is_refused,
    a_machine_with_no_device_says_what_to_check:
        Env("HOST_DRIVER_DEVICES", "0") + Env("CUDA_VISIBLE_DEVICES", "") + NotUnderSanitizer,
    an_old_driver_is_refused_with_both_versions: HostDriver + Env("HOST_DRIVER_VERSION", "12040"),
    an_unknown_error_code_is_reported_with_its_call_and_op: HostDriver,
    after_a_kernels_fault_errors_say_that_the_context_is_lost_and_drops_finish:
        Isolated + NotUnderSanitizer,
    a_callback_that_is_running_outlives_a_fault_on_another_stream: HostDriver + Isolated,
];
