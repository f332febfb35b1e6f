//! Foreign code that misbehaves.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use cuda_graph::sys::{self, CUstream};
use cuda_graph::{
    BoxError, CaptureMode, Context, Enqueue, EnqueueExt, ErrorKind, FindingKind, Foreign, Result,
    Stream,
};
use cuda_graph_tests::fixture::{assert_refused, capture, without_leaks};

use crate::library::{Rig, rig, run, status, undeclared, writing};

/// Enqueues a closure that launches no kernel.
fn call(
    q: &mut impl Enqueue,
    work: Foreign,
    body: impl FnOnce(CUstream) -> Result<(), BoxError>,
) -> Result<()> {
    // SAFETY: the closures of these tests touch no device memory.
    unsafe { q.foreign(work, body) }.map(drop)
}

/// Breaks the capture, and keeps quiet about it.
fn wait_in_silence(stream: CUstream) -> Result<(), BoxError> {
    // SAFETY: the stream is alive.
    let _ = unsafe { sys::cuStreamSynchronize(stream) };
    Ok(())
}

fn assert_captures_again(it: &Rig, stream: &mut Stream) -> Result<()> {
    let before = stream.read(&it.x)?[0];
    let graph = capture(stream, |q| {
        it.library.add(q, undeclared(), &it.x, 1)?;
        it.library.add(q, writing(&it.x), &it.x, 1)
    })?;
    assert_eq!(run(graph, stream, &it.x)?, before + 2);
    Ok(())
}

fn breaking_the_capture_gives_an_error_with_the_label() -> Result<()> {
    without_leaks(|| {
        let (it, mut stream) = rig()?;
        let mut open = stream.begin_capture(CaptureMode::ThreadLocal)?;
        open.enqueue(it.basic.add(&it.x, 1))?;
        let broken = call(&mut open, Foreign::new("culprit"), wait_in_silence);
        assert_refused(broken, ErrorKind::CaptureBroken, &["culprit"]);
        let later = open.enqueue(it.basic.add(&it.x, 1));
        assert_refused(later, ErrorKind::CaptureBroken, &["culprit"]);
        assert_refused(open.end(), ErrorKind::CaptureBroken, &["culprit"]);
        assert_captures_again(&it, &mut stream)
    })
}

fn breaking_a_body_or_a_capture_apart_spares_the_capture_around_it() -> Result<()> {
    without_leaks(|| {
        let (it, mut stream) = rig()?;
        let graph = capture(&mut stream, |q| {
            let in_body = q.if_then(&it.x, |q| call(q, Foreign::new("inner"), wait_in_silence));
            assert_refused(in_body, ErrorKind::CaptureBroken, &["inner"]);
            let apart = call(q, writing(&it.x), wait_in_silence);
            assert_refused(apart, ErrorKind::CaptureBroken, &["declared"]);
            q.if_then(&it.x, |q| it.library.add(q, undeclared(), &it.x, 6))
        })?;
        assert_eq!(run(graph, &stream, &it.x)?, 7);
        Ok(())
    })
}

fn breaking_the_outer_capture_from_a_body_gives_an_error_with_the_label() -> Result<()> {
    let (it, mut stream) = rig()?;
    let mut open = stream.begin_capture(CaptureMode::ThreadLocal)?;
    let outer = open.as_raw();
    let in_body = open.if_then(&it.x, |q| {
        call(q, Foreign::new("culprit"), |_| wait_in_silence(outer))
    });
    assert_refused(in_body, ErrorKind::CaptureBroken, &["culprit"]);
    assert_refused(open.end(), ErrorKind::CaptureBroken, &["culprit"]);
    assert_captures_again(&it, &mut stream)
}

fn a_closures_error_comes_back_whole_and_half_its_work_never_runs() -> Result<()> {
    let (it, mut stream) = rig()?;
    for (work, in_place) in [(undeclared(), true), (writing(&it.x), false)] {
        let mut open = stream.begin_capture(CaptureMode::ThreadLocal)?;
        open.enqueue(it.basic.add(&it.x, 1))?;
        // SAFETY: the launch writes `x`, and the rig outlives it.
        let failed = unsafe {
            open.foreign(work, |raw| {
                it.library.launch(raw, (it.x.as_raw(), 1), 100)?;
                Err::<(), _>(io::Error::from(io::ErrorKind::Deadlock).into())
            })
        };
        let error = failed.unwrap_err();
        let cause = error
            .get_ref()
            .and_then(|it| it.downcast_ref::<io::Error>());
        assert_eq!(cause.map(io::Error::kind), Some(io::ErrorKind::Deadlock));
        match open.end() {
            ended if in_place => assert_refused(ended, ErrorKind::CaptureBroken, &["undeclared"]),
            ended => assert_eq!(run(ended?, &stream, &it.x)?, 2),
        }
    }
    Ok(())
}

fn a_panic_in_a_closure_leaves_the_stream_usable() -> Result<()> {
    without_leaks(|| {
        let (it, mut stream) = rig()?;
        let panic = |_| std::panic::resume_unwind(Box::new(()));
        let eagerly = || call(&mut stream, undeclared(), panic);
        assert!(catch_unwind(AssertUnwindSafe(eagerly)).is_err());
        for (work, survives) in [(undeclared(), false), (writing(&it.x), true)] {
            let mut open = stream.begin_capture(CaptureMode::ThreadLocal)?;
            assert!(catch_unwind(AssertUnwindSafe(|| call(&mut open, work, panic))).is_err());
            assert_eq!(open.end().is_ok(), survives);
            assert_captures_again(&it, &mut stream)?;
        }
        Ok(())
    })
}

fn ignoring_the_given_stream_is_warned_of() -> Result<()> {
    let (it, mut stream) = rig()?;
    let other = it.ctx.stream()?;
    for (work, label) in [
        (undeclared(), "\"undeclared\""),
        (writing(&it.x), "\"declared\""),
    ] {
        let word = (it.x.as_raw(), 1);
        // SAFETY: the rig outlives the wait below.
        let graph = capture(&mut stream, |q| unsafe {
            q.foreign(work, |_| it.library.launch(other.as_raw(), word, 10))
        })?;
        let escaped = other.read(&it.x)?[0];
        let validation = graph.validate();
        let [warning] = validation.warnings() else {
            panic!("{validation}");
        };
        assert_eq!(warning.kind(), FindingKind::NothingRecorded);
        assert!(warning.to_string().starts_with(label), "{warning}");
        assert_eq!(run(graph, &stream, &it.x)?, escaped);
    }
    assert_eq!(stream.read(&it.x)?, [21]);
    Ok(())
}

fn a_host_function_is_refused_in_a_body() -> Result<()> {
    extern "C" fn nothing(_: *mut c_void) {}
    let (it, mut stream) = rig()?;
    // SAFETY: the function ignores its argument.
    let host = |raw| status(unsafe { sys::cuLaunchHostFunc(raw, Some(nothing), ptr::null_mut()) });
    let refused = stream.if_then(&it.x, |q| call(q, undeclared(), host));
    assert_refused(
        refused,
        ErrorKind::InvalidInput,
        &["undeclared", "host callback"],
    );
    assert_captures_again(&it, &mut stream)
}

fn a_range_of_another_device_is_refused_before_the_closure_runs() -> Result<()> {
    let (it, mut stream) = rig()?;
    let far = Context::new(1)?.buffer_from(&[0])?;
    let refused = call(&mut stream, writing(&far), |_| unreachable!());
    assert_refused(
        refused,
        ErrorKind::InvalidInput,
        &["declared", "another context"],
    );
    assert_captures_again(&it, &mut stream)
}

cuda_graph_tests::cases![
    breaking_the_capture_gives_an_error_with_the_label,
    breaking_a_body_or_a_capture_apart_spares_the_capture_around_it,
    breaking_the_outer_capture_from_a_body_gives_an_error_with_the_label,
    a_closures_error_comes_back_whole_and_half_its_work_never_runs,
    a_panic_in_a_closure_leaves_the_stream_usable,
    ignoring_the_given_stream_is_warned_of,
    a_host_function_is_refused_in_a_body,
    a_range_of_another_device_is_refused_before_the_closure_runs: TwoDevices,
];
