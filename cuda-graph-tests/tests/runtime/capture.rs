//! Beginning, ending and aborting a capture.

use std::mem;

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    CaptureMode, Enqueue, EnqueueExt, Error, ErrorKind, GraphCapture, Op, Result, Stream,
    current_stream, set_current_stream,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, setup, without_leaks};

use crate::common::{LONG, MODES, Watch, elsewhere, exec_of, until_it_unwinds, unwind};

fn every_mode_records_and_runs_nothing() -> Result<()> {
    assert_eq!(CaptureMode::default(), CaptureMode::ThreadLocal);
    let (ctx, mut stream, basic) = setup()?;
    let handle = stream.handle();
    for mode in MODES {
        let x = ctx.buffer_from(&[1])?;
        assert!(!handle.is_capturing());
        let mut capture = stream.begin_capture(mode)?;
        capture.enqueue(basic.add(&x, 1))?;
        capture.enqueue(basic.mul(&x, 3))?;
        assert!(handle.is_capturing() && elsewhere(|| handle.is_capturing()));
        let exec = capture.end()?.instantiate()?;
        assert!(!handle.is_capturing());
        assert_eq!(stream.read(&x)?, [1]);
        exec.launch(&stream)?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [21]);
    }
    Ok(())
}

fn the_mode_decides_whose_raw_wait_breaks_the_capture() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (other, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    // SAFETY: the stream is alive.
    let raw_wait = || ctx.with_current(|| unsafe { sys::cuStreamSynchronize(other.as_raw()) });
    for (mode, from_here, survives) in [
        (CaptureMode::Global, true, false),
        (CaptureMode::Global, false, false),
        (CaptureMode::ThreadLocal, true, false),
        (CaptureMode::ThreadLocal, false, true),
        (CaptureMode::Relaxed, true, true),
        (CaptureMode::Relaxed, false, true),
    ] {
        let mut capture = stream.begin_capture(mode)?;
        capture.enqueue(basic.add(&x, 1))?;
        // Our own calls relax the thread, and must not leave it so.
        other.synchronize()?;
        let status = if from_here {
            raw_wait()
        } else {
            elsewhere(raw_wait)
        }?;
        assert_eq!(status == CUresult::CUDA_SUCCESS, survives, "{mode:?}");
        if survives {
            capture.end()?.instantiate()?.launch(&stream)?;
        } else {
            assert_refused(
                capture.end(),
                ErrorKind::CaptureBroken,
                &["end the capture"],
            );
        }
    }
    assert_eq!(stream.read(&x)?, [3]);
    Ok(())
}

/// Checks that a capture which `give_up` abandons leaves nothing behind.
fn abandon(give_up: impl Fn(GraphCapture<'_>)) -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let (before, x) = (ctx.stream()?.handle(), ctx.buffer_zeroed(1)?);
        set_current_stream(Some(&before));
        for mode in MODES {
            let (input, watch) = Watch::new(&ctx, &[100])?;
            let mut doomed = stream.begin_capture(mode)?;
            doomed.enqueue(Op::copy(&input, &x))?;
            drop(input);
            give_up(doomed);
            assert!(!stream.is_capturing() && !watch.is_alive());
            assert_eq!(current_stream()?, before);

            stream.enqueue(basic.add(&x, 1))?;
            let next = capture(&mut stream, |q| q.enqueue(basic.add(&x, 10)))?;
            assert_eq!(next.validate().op_count(), 1);
            next.instantiate()?.launch(&stream)?;
        }
        assert_eq!(stream.read(&x)?, [33]);
        set_current_stream(None);
        Ok(())
    })
}

fn abort_leaves_the_stream_as_before() -> Result<()> {
    abandon(|capture| capture.abort())
}

fn an_early_return_leaves_the_stream_as_before() -> Result<()> {
    fn step(mut capture: GraphCapture<'_>) -> Result<()> {
        capture.enqueue(Op::empty())?;
        Err(Error::other("no more input"))?;
        capture.end().map(drop)
    }
    abandon(|capture| assert_refused(step(capture), ErrorKind::Other, &["no more input"]))
}

fn a_panic_leaves_the_stream_as_before() -> Result<()> {
    abandon(|mut capture| {
        until_it_unwinds(move || {
            capture.enqueue(Op::empty())?;
            unwind()
        })
    })
}

fn work_queued_before_a_capture_still_runs_and_is_not_recorded() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    stream.enqueue(basic.slow_add(&x, 2, LONG))?;
    let exec = capture(&mut stream, |q| q.enqueue(basic.mul(&x, 5)))?.instantiate()?;
    exec.launch(&stream)?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [50]);
    Ok(())
}

fn a_second_begin_by_any_route_is_refused() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (handle, x) = (stream.handle(), ctx.buffer_zeroed(1)?);
    // SAFETY: `stream` outlives this, and no other code captures it.
    let mut adopted = unsafe { Stream::from_raw(&ctx, stream.as_raw(), ()) }?;
    let refused = |second: Result<GraphCapture<'_>>| {
        assert_refused(
            second,
            ErrorKind::Capturing,
            &["begin a capture", "is capturing"],
        );
    };
    let graph = capture(&mut stream, |q| {
        for mode in MODES {
            refused(handle.begin_capture(mode));
            refused(current_stream()?.begin_capture(mode));
            refused(adopted.begin_capture(mode));
            elsewhere(|| refused(handle.begin_capture(mode)));
        }
        q.enqueue(basic.add(&x, 4))
    })?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [4]);
    Ok(())
}

fn a_stream_refuses_work_while_its_handle_captures() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (handle, x) = (stream.handle(), ctx.buffer_zeroed(1)?);
    let mut capture = handle.begin_capture(CaptureMode::default())?;
    capture.enqueue(basic.add(&x, 1))?;
    assert_refused(
        stream.enqueue(basic.add(&x, 10)),
        ErrorKind::Capturing,
        &["add_u32"],
    );
    capture.end()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    Ok(())
}

fn a_fork_is_joined_with_no_call_to_do_so() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let [a, b, sum] = [(); 3].map(|()| ctx.buffer_zeroed(1).unwrap());
    let graph = capture(&mut stream, |q| {
        let both = |q: &mut GraphCapture<'_>| {
            q.fork(|fork| {
                fork.branch(|q| q.enqueue(basic.slow_add(&a, 1, LONG)))?;
                fork.branch(|q| q.enqueue(basic.add(&b, 10)))
            })
        };
        both(q)?;
        q.enqueue(basic.sum(&sum, &a, &b))?;
        both(q)
    })?;
    assert!(graph.validate().is_valid());
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(
        [stream.read(&a)?, stream.read(&b)?, stream.read(&sum)?],
        [[2], [20], [11]]
    );
    Ok(())
}

fn the_per_thread_stream_captures_and_refuses_other_threads() -> Result<()> {
    let (ctx, _, basic) = setup()?;
    let (mut mine, x) = (ctx.per_thread_stream()?, ctx.buffer_zeroed(1)?);
    let exec = capture(&mut mine, |q| q.enqueue(basic.add(&x, 1)))?.instantiate()?;
    exec.launch(&mine)?;
    let handle = mine.handle();
    elsewhere(|| {
        assert_refused(
            exec.launch(&handle),
            ErrorKind::InvalidInput,
            &["another thread"],
        );
        let theirs = ctx.per_thread_stream()?;
        assert_ne!(theirs.handle(), handle);
        exec.launch(&theirs)?;
        theirs.synchronize()
    })?;
    assert_eq!(mine.read(&x)?, [2]);
    Ok(())
}

fn a_forgotten_capture_leaves_a_stream_that_refuses_work() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (other, x) = (ctx.stream()?, ctx.buffer_zeroed(1)?);
    let exec = exec_of(&ctx, [basic.add(&x, 1)])?;
    let mut capture = stream.begin_capture(CaptureMode::Global)?;
    capture.enqueue(basic.add(&x, 100))?;
    mem::forget(capture);

    assert!(stream.is_capturing());
    assert_refused(stream.enqueue(basic.add(&x, 10)), ErrorKind::Capturing, &[]);
    assert_refused(stream.synchronize(), ErrorKind::Capturing, &[]);
    assert_refused(exec.launch(&stream), ErrorKind::Capturing, &[]);
    assert_refused(
        stream.begin_capture(CaptureMode::Global),
        ErrorKind::Capturing,
        &[],
    );
    drop(stream);
    exec.launch(&other)?;
    assert_eq!(other.read(&x)?, [1]);
    Ok(())
}

fn raw_work_follows_our_ops_or_else_the_capture_fails() -> Result<()> {
    for on_this_thread in [true, false] {
        let (ctx, stream, k) = setup()?;
        let (x, handle) = (ctx.buffer_zeroed::<u32>(1)?, stream.handle());
        let mut capture = handle.begin_capture(CaptureMode::ThreadLocal)?;
        capture.enqueue(k.slow_add(&x, 1, 100))?;
        let raw = match on_this_thread {
            true => handle.as_raw().expose_provenance(),
            false => std::thread::scope(|s| {
                s.spawn(|| handle.as_raw().expose_provenance())
                    .join()
                    .unwrap()
            }),
        };
        let raw = std::ptr::with_exposed_provenance_mut(raw);
        // SAFETY: x has one element, and outlives the read below.
        let fill = || unsafe { cuda_graph::sys::cuMemsetD32Async(x.as_raw(), 7, 1, raw) };
        cuda_graph_tests::raw::check(ctx.with_current(fill)?);
        if on_this_thread {
            capture.end()?.instantiate()?.launch(&stream)?;
            assert_eq!(stream.read(&x)?, [7]);
        } else {
            assert_refused(capture.end(), ErrorKind::CaptureBroken, &["another thread"]);
        }
    }
    Ok(())
}

cases![
    every_mode_records_and_runs_nothing,
    the_mode_decides_whose_raw_wait_breaks_the_capture: NotUnderSanitizer,
    abort_leaves_the_stream_as_before,
    an_early_return_leaves_the_stream_as_before,
    a_panic_leaves_the_stream_as_before,
    work_queued_before_a_capture_still_runs_and_is_not_recorded,
    a_second_begin_by_any_route_is_refused,
    a_stream_refuses_work_while_its_handle_captures,
    a_fork_is_joined_with_no_call_to_do_so,
    the_per_thread_stream_captures_and_refuses_other_threads,
    a_forgotten_capture_leaves_a_stream_that_refuses_work: Isolated + NotUnderSanitizer,
    raw_work_follows_our_ops_or_else_the_capture_fails,
];
