//! The context's queries, priorities and slots.

use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use cuda_graph::{CaptureMode, Context, Enqueue, Error, ErrorKind, Op, Result, sys};
use cuda_graph_tests::fixture::{assert_refused, setup, without_leaks};
use cuda_graph_tests::{cases, raw};

use crate::common::{current_context, exec_of};

fn the_queries_agree_with_the_driver() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut version, mut memory) = (0, 0);
    // SAFETY: both outputs are valid for a write.
    unsafe {
        raw::check(sys::cuDriverGetVersion(&mut version));
        raw::check(sys::cuDeviceTotalMem_v2(&mut memory, 0));
    }
    let ((major, minor), driver) = (ctx.compute_capability(), ctx.driver_version());
    assert_eq!((major as i32, minor as i32), raw::compute_capability(0));
    assert_eq!(driver.0 * 1000 + driver.1 * 10, version as u32);
    assert_eq!(Context::device_count()?, raw::device_count() as usize);
    assert_eq!(
        (ctx.ordinal(), ctx.name()),
        (0, &*raw::device_name(0).unwrap())
    );
    assert_eq!(ctx.total_memory(), memory);
    assert!((1..=memory).contains(&ctx.free_memory()?) && ctx.multiprocessors() > 0);
    Ok(())
}

fn the_context_is_the_primary_one_that_other_libraries_use() -> Result<()> {
    let ctx = Context::new(0)?;
    let _theirs = raw::Context::new(0);
    assert_eq!(ctx.as_raw(), current_context());
    assert_eq!(Context::new(0)?, ctx);
    Ok(())
}

fn calls_leave_a_thread_with_no_current_context() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    exec_of(&ctx, [basic.add(&x, 1)])?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [1]);
    assert_eq!(ctx.with_current(current_context)?, ctx.as_raw());
    assert!(current_context().is_null());
    Ok(())
}

fn a_stream_has_the_priority_that_it_was_given() -> Result<()> {
    let (ctx, plain, basic) = setup()?;
    let (range, x) = (ctx.priorities()?, ctx.buffer_zeroed(1)?);
    assert_eq!(plain.priority()?, 0);
    for (count, priority) in (1..).zip(range.clone()) {
        let mut stream = ctx.stream_with_priority(priority)?;
        stream.enqueue(basic.add(&x, 1))?;
        assert_eq!((stream.priority()?, stream.read(&x)?[0]), (priority, count));
    }
    for priority in [range.start() - 1, range.end() + 1] {
        let outcome = ctx.stream_with_priority(priority);
        assert_refused(outcome, ErrorKind::InvalidInput, &[&format!("{range:?}")]);
    }
    Ok(())
}

fn a_slot_is_made_once_for_each_type_and_owner() -> Result<()> {
    let ctx = Context::new(0)?;
    let (first, second) = (ctx.stream()?, ctx.stream()?);
    assert_refused(
        ctx.slot::<u32>(|| Err(Error::other("not yet"))),
        ErrorKind::Other,
        &["not yet"],
    );
    assert_eq!(ctx.slot(|| Ok(1u32))?, &1);
    assert_eq!(Context::new(0)?.slot(|| Ok(2u32))?, &1);
    // One slot's value may be made from another's.
    assert_eq!(ctx.slot(|| Ok(u64::from(*ctx.slot(|| Ok(3u8))?) + 1))?, &4);
    assert_eq!(first.slot(|| Ok(5u32))?, &5);
    assert_eq!(second.slot(|| Ok(6u32))?, &6);
    assert_eq!(first.handle().slot(|| Ok(7u32))?, &5);
    Ok(())
}

fn racing_threads_get_one_value_from_a_slot() -> Result<()> {
    let (ctx, all_inside) = (&Context::new(0)?, &Barrier::new(4));
    let race = |mine: i16| {
        ctx.slot(|| {
            all_inside.wait();
            Ok(mine)
        })
    };
    let values = thread::scope(|scope| {
        [1, 2, 3, 4]
            .map(|mine| scope.spawn(move || race(mine)))
            .map(|it| *it.join().unwrap().unwrap())
    });
    assert_eq!(values, [*ctx.slot(|| Ok(0i16))?; 4]);
    Ok(())
}

fn slots_are_made_and_dropped_with_the_context_current_and_after_its_work() -> Result<()> {
    type Log = Arc<Mutex<Vec<(&'static str, usize)>>>;
    struct Library(&'static str, Log);

    impl Drop for Library {
        fn drop(&mut self) {
            self.1
                .lock()
                .unwrap()
                .push((self.0, current_context().addr()));
        }
    }

    without_leaks(|| {
        let (ctx, log) = (Context::new(0)?, Log::default());
        let (mut stream, handle) = (ctx.stream()?, ctx.as_raw().addr());
        let library = |name| {
            assert_eq!(current_context().addr(), handle);
            Ok(Library(name, log.clone()))
        };
        ctx.slot(|| library("context's"))?;
        stream.slot(|| library("stream's"))?;
        let in_work = log.clone();
        stream.enqueue(Op::host(move || {
            in_work.lock().unwrap().push(("work", handle))
        }))?;
        drop((stream, ctx));
        assert_eq!(
            *log.lock().unwrap(),
            ["work", "stream's", "context's"].map(|name| (name, handle))
        );
        Ok(())
    })
}

fn a_device_with_no_pools_allocates_all_the_same() -> Result<()> {
    without_leaks(|| {
        let (ctx, stream, basic) = setup()?;
        let x = ctx.buffer_from(&[1, 2])?;
        exec_of(&ctx, [basic.add(&x, 1)])?.launch(&stream)?;
        assert_eq!(stream.read(&x)?, [2, 3]);
        Ok(())
    })
}

fn a_stream_that_is_dropped_during_a_capture_outlives_its_slots() -> Result<()> {
    /// A library's handle, which uses its stream as it goes.
    struct Handle(usize, mpsc::Sender<sys::CUresult>);
    impl Drop for Handle {
        fn drop(&mut self) {
            // SAFETY: a stream outlives its slots.
            let answer = unsafe { sys::cuStreamSynchronize(self.0 as sys::CUstream) };
            self.1.send(answer).unwrap();
        }
    }
    without_leaks(|| {
        let ctx = Context::new(0)?;
        let (mut stream, other, (tell, answers)) = (ctx.stream()?, ctx.stream()?, mpsc::channel());
        other.slot(|| Ok(Handle(other.as_raw() as usize, tell)))?;
        let capture = stream.begin_capture(CaptureMode::Global)?;
        drop(other);
        ctx.stream()?.synchronize()?;
        assert!(answers.try_recv().is_err());
        drop(capture);
        drop((stream, ctx));
        assert_eq!(answers.try_recv(), Ok(sys::CUresult::CUDA_SUCCESS));
        Ok(())
    })
}

cases![
    the_queries_agree_with_the_driver,
    the_context_is_the_primary_one_that_other_libraries_use,
    calls_leave_a_thread_with_no_current_context,
    a_stream_has_the_priority_that_it_was_given,
    a_slot_is_made_once_for_each_type_and_owner,
    racing_threads_get_one_value_from_a_slot,
    slots_are_made_and_dropped_with_the_context_current_and_after_its_work,
    a_device_with_no_pools_allocates_all_the_same: HostDriver + Env("HOST_DRIVER_POOLS", "0"),
    a_stream_that_is_dropped_during_a_capture_outlives_its_slots,
];
