//! Each thread's current stream.

use std::cell::RefCell;
use std::thread;

use cuda_graph::sys::{self, CUstream_flags};
use cuda_graph::{
    CaptureMode, Context, Enqueue, Op, Result, current_stream, set_current_stream,
    with_current_stream,
};
use cuda_graph_tests::fixture::{capture, setup, without_leaks};
use cuda_graph_tests::{cases, raw};

use crate::common::{elsewhere, until_it_unwinds, unwind};

fn the_default_is_one_non_blocking_stream_for_each_thread() -> Result<()> {
    let (ctx, _, basic) = setup()?;
    let (mut mine, x, mut flags) = (current_stream()?, ctx.buffer_zeroed(1)?, 0);
    assert_eq!(current_stream()?, mine);
    assert_ne!(elsewhere(current_stream)?, mine);
    // SAFETY: the stream is alive, and `flags` is valid for a write.
    raw::check(ctx.with_current(|| unsafe { sys::cuStreamGetFlags(mine.as_raw(), &mut flags) })?);
    assert_eq!(flags, CUstream_flags::CU_STREAM_NON_BLOCKING.0);
    mine.enqueue(basic.add(&x, 3))?;
    assert_eq!(current_stream()?.read(&x)?, [3]);
    Ok(())
}

fn setting_it_returns_the_one_before_and_affects_one_thread() -> Result<()> {
    let ctx = Context::new(0)?;
    let (first, second) = (ctx.stream()?.handle(), ctx.stream()?.handle());
    assert_eq!(set_current_stream(Some(&first)), None);
    assert_eq!(set_current_stream(Some(&second)), Some(first));
    assert_eq!(current_stream()?, second);
    assert_ne!(elsewhere(current_stream)?, second);
    assert_eq!(set_current_stream(None), Some(second.clone()));
    assert_ne!(current_stream()?, second);
    Ok(())
}

fn scopes_nest_and_end_on_a_panic_too() -> Result<()> {
    let (ctx, base) = (Context::new(0)?, current_stream()?);
    let (outer, inner) = (ctx.stream()?.handle(), ctx.stream()?.handle());
    until_it_unwinds(|| {
        with_current_stream(&outer, || {
            assert_eq!(with_current_stream(&inner, current_stream)?, inner);
            assert_eq!(current_stream()?, outer);
            set_current_stream(Some(&inner));
            assert_eq!(current_stream()?, inner);
            unwind()
        })
    });
    assert_eq!(current_stream()?, base);
    Ok(())
}

fn code_deep_in_a_capture_records_through_it() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (side, x, y) = (ctx.stream()?, ctx.buffer_from(&[1])?, ctx.buffer_zeroed(1)?);
    let deep = |op| current_stream()?.enqueue(op);
    let graph = capture(&mut stream, |q| {
        assert!(current_stream()?.is_capturing() && current_stream()?.is_recording());
        deep(basic.add(&x, 1))?;
        q.enqueue(basic.mul(&x, 10))?;
        // A scope inside the capture runs its work at once.
        with_current_stream(&side, || deep(basic.add(&y, 7)))?;
        deep(basic.add(&x, 3))
    })?;
    assert!(!current_stream()?.is_capturing());
    graph.instantiate()?.launch(&stream)?;
    assert_eq!((stream.read(&x)?[0], side.read(&y)?[0]), (23, 7));
    Ok(())
}

fn captures_may_end_in_any_order() -> Result<()> {
    let (ctx, base) = (Context::new(0)?, current_stream()?);
    let streams = [(); 3].map(|()| ctx.stream().unwrap().handle());
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let mut open = streams
            .each_ref()
            .map(|it| Some(it.begin_capture(CaptureMode::default()).unwrap()));
        let mut recorded = [0; 3];
        for ending in order {
            let newest = open.iter().rposition(Option::is_some).unwrap();
            assert_eq!(current_stream()?, streams[newest], "{order:?}");
            current_stream()?.enqueue(Op::empty())?;
            recorded[newest] += 1;
            match open[ending].take().unwrap() {
                capture if ending == 1 => capture.abort(),
                capture => assert_eq!(capture.end()?.validate().op_count(), recorded[ending]),
            }
        }
        assert_eq!(current_stream()?, base, "{order:?}");
    }
    Ok(())
}

fn a_capture_may_outlive_the_scope_that_it_began_in_or_end_in_another() -> Result<()> {
    let (ctx, base) = (Context::new(0)?, current_stream()?);
    let (scoped, capturing) = (ctx.stream()?.handle(), ctx.stream()?.handle());
    let capture = with_current_stream(&scoped, || capturing.begin_capture(CaptureMode::default()))?;
    assert_eq!(current_stream()?, capturing);
    let after_abort = with_current_stream(&scoped, || {
        capture.abort();
        current_stream()
    });
    assert_eq!((after_abort?, current_stream()?), (scoped, base));
    Ok(())
}

fn a_thread_that_exits_finishes_its_work_and_leaks_nothing() -> Result<()> {
    /// Uses the current stream from a thread-local's destructor, before or after ours has run.
    struct AtExit;

    impl Drop for AtExit {
        fn drop(&mut self) {
            match current_stream() {
                Ok(stream) => stream.synchronize().unwrap(),
                Err(error) => assert!(error.to_string().contains("the thread is exiting")),
            }
        }
    }

    thread_local!(static AT_EXIT: RefCell<Option<AtExit>> = const { RefCell::new(None) });

    without_leaks(|| {
        let ctx = Context::new(0)?;
        let host = ctx.pinned_zeroed(1)?;
        let copy = Op::copy(&ctx.buffer_from(&[8u32])?, &host);
        let thread = thread::spawn(move || {
            AT_EXIT.set(Some(AtExit));
            current_stream()?.enqueue(copy)
        });
        thread.join().unwrap()?;
        assert_eq!(*host.lock()?, [8]);
        Ok(())
    })
}

cases![
    the_default_is_one_non_blocking_stream_for_each_thread,
    setting_it_returns_the_one_before_and_affects_one_thread,
    scopes_nest_and_end_on_a_panic_too,
    code_deep_in_a_capture_records_through_it,
    captures_may_end_in_any_order,
    a_capture_may_outlive_the_scope_that_it_began_in_or_end_in_another,
    a_thread_that_exits_finishes_its_work_and_leaks_nothing,
];
