//! No safe call and no drop breaks an open capture, in any mode and from any thread.

use std::sync::Barrier;
use std::thread;

use cuda_graph::sys::{self, CUresult};
use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, ErrorKind, Op, Result, StreamHandle, current_stream,
};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, assert_refused, capture, setup, without_leaks};

use crate::common::{LONG, MODES, elsewhere, exec_of};

/// For each mode, and on the capturing thread and another: calls `prepare`, and in mid-capture gives
/// its result to `disturb`. The graph must then hold its own two ops and no more.
fn survives<T: Send>(
    prepare: impl Fn(&Context, &Basic, &StreamHandle) -> Result<T>,
    disturb: impl Fn(T, &StreamHandle) -> Result<()> + Sync,
) -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, basic) = setup()?;
        let handle = stream.handle();
        for (mode, here) in MODES
            .into_iter()
            .flat_map(|mode| [(mode, true), (mode, false)])
        {
            let (x, prepared) = (ctx.buffer_from(&[1])?, prepare(&ctx, &basic, &handle)?);
            let mut capture = stream.begin_capture(mode)?;
            capture.enqueue(basic.add(&x, 1))?;
            let disturb = || disturb(prepared, &handle);
            if here { disturb() } else { elsewhere(disturb) }?;
            capture.enqueue(basic.mul(&x, 3))?;
            let graph = capture.end()?;
            assert_eq!(graph.validate().op_count(), 2, "{mode:?}, here: {here}");
            graph.instantiate()?.launch(&stream)?;
            assert_eq!(stream.read(&x)?, [6], "{mode:?}, here: {here}");
        }
        Ok(())
    })
}

fn survives_dropping<T: Send>(make: impl Fn(&Context, &Basic) -> Result<T>) -> Result<()> {
    survives(
        |ctx, basic, _| make(ctx, basic),
        |value, stream| {
            drop(value);
            // What a drop only parks is freed by a later call.
            stream.context().stream()?.synchronize()
        },
    )
}

fn survives_calling(call: impl Fn(&Context) -> Result<()> + Sync) -> Result<()> {
    survives(|_, _, _| Ok(()), |(), stream| call(stream.context()))
}

fn it_survives_dropping_buffers() -> Result<()> {
    survives_dropping(|ctx, _| {
        let device = (ctx.buffer_zeroed::<u8>(9)?, ctx.buffer_unpooled::<u8>(9)?);
        Ok((device, ctx.pinned_zeroed::<u8>(9)?))
    })
}

fn it_survives_dropping_a_module() -> Result<()> {
    survives_dropping(|ctx, _| ctx.load_module(kernels::GLOBALS))
}

fn it_survives_dropping_an_event_and_a_busy_stream() -> Result<()> {
    survives_dropping(|ctx, basic| {
        let (mut stream, event) = (ctx.stream()?, ctx.timing_event()?);
        stream.enqueue(basic.slow_add(&ctx.buffer_zeroed(1)?, 1, LONG))?;
        stream.enqueue(Op::record(&event))?;
        Ok((ctx.event()?, event, stream))
    })
}

fn it_survives_dropping_an_exec_in_flight_on_the_capturing_stream() -> Result<()> {
    survives(
        |ctx, basic, stream| {
            let exec = exec_of(ctx, [basic.slow_add(&ctx.buffer_zeroed(1)?, 1, LONG)])?;
            exec.launch(stream).map(|()| exec)
        },
        |exec, _| exec.is_ready().and_then(|_| exec.dispose()),
    )
}

fn it_survives_dropping_an_owner_whose_destructor_waits_for_the_device() -> Result<()> {
    struct Library(#[expect(dead_code, reason = "only kept")] Buffer<u32>);

    impl Drop for Library {
        fn drop(&mut self) {
            // SAFETY: the call takes no arguments.
            assert_eq!(unsafe { sys::cuCtxSynchronize() }, CUresult::CUDA_SUCCESS);
        }
    }

    survives_dropping(|ctx, _| {
        let memory = ctx.buffer_zeroed(1)?;
        // SAFETY: the owner holds the allocation.
        unsafe { Buffer::<u32>::from_raw(ctx, memory.as_raw(), 1, Library(memory)) }
    })
}

fn it_survives_allocating_and_using_memory() -> Result<()> {
    survives_calling(|ctx| {
        let (pooled, plain) = (ctx.buffer_from(&[7u32, 8])?, ctx.buffer_unpooled(2)?);
        let (host, mut side) = (ctx.pinned_zeroed(2)?, ctx.stream()?);
        side.enqueue(Op::copy(&pooled, &plain))?;
        side.enqueue(Op::copy(&plain, &host))?;
        assert_eq!(*host.lock()?, [7, 8]);
        Ok(())
    })
}

fn it_survives_querying_and_trimming_the_context() -> Result<()> {
    survives_calling(|ctx| {
        assert_eq!(&Context::new(0)?, ctx);
        assert!(ctx.free_memory()? > 0 && ctx.priorities()?.contains(&0));
        assert_eq!(ctx.graph_memory()?.used(), 0);
        drop((ctx.buffer_unpooled::<u8>(9)?, ctx.pinned_zeroed::<u8>(9)?));
        ctx.trim_memory()
    })
}

fn it_survives_building_launching_and_timing_another_graph() -> Result<()> {
    survives(
        |_, basic, _| Ok(basic.clone()),
        |basic, stream| {
            let ctx = stream.context();
            let (mut side, y, event) = (ctx.stream()?, ctx.buffer_zeroed(1)?, ctx.timing_event()?);
            let graph = capture(&mut side, |q| q.enqueue(basic.add(&y, 5)))?;
            assert!(graph.validate().is_valid());
            let mut exec = graph.instantiate()?;
            exec.upload(&side)?;
            exec.launch(&side)?;
            exec.refresh(|q| q.enqueue(basic.add(&y, 50)).map(drop))?;
            exec.launch(&side)?;
            side.enqueue(Op::record(&event))?;
            assert!(event.elapsed_since(&event)?.is_zero());
            assert!(event.is_complete()? && side.is_idle()? && exec.is_ready()?);
            assert_eq!(side.read(&y)?, [55]);
            Ok(())
        },
    )
}

fn it_survives_waiting_for_earlier_work_of_the_capturing_stream() -> Result<()> {
    survives(
        |ctx, basic, mut stream| {
            let (y, host, event) = (ctx.buffer_zeroed(1)?, ctx.pinned_zeroed(1)?, ctx.event()?);
            stream.enqueue(basic.slow_add(&y, 9, LONG))?;
            stream.enqueue(Op::copy(&y, &host))?;
            stream.enqueue(Op::record(&event))?;
            Ok((host, event))
        },
        |(host, event), _| {
            assert_eq!(*host.lock()?, [9]);
            event.synchronize()
        },
    )
}

fn waits_reads_and_launches_on_the_capturing_stream_are_refused() -> Result<()> {
    survives(
        |ctx, basic, _| {
            let y = ctx.buffer_zeroed(1)?;
            Ok((exec_of(ctx, [basic.add(&y, 1)])?, y))
        },
        |(exec, y), stream| {
            let refused = |outcome, action| {
                assert_refused::<(), cuda_graph::Error>(
                    outcome,
                    ErrorKind::Capturing,
                    &[action, "is capturing"],
                );
            };
            refused(stream.synchronize(), "wait for the stream");
            refused(stream.is_idle().map(drop), "query the stream");
            refused(stream.read(&y).map(drop), "read");
            refused(stream.read(&y.slice(..0)?).map(drop), "read");
            refused(exec.launch(stream), "launch the graph");
            refused(exec.upload(stream), "upload the graph");
            Ok(())
        },
    )
}

fn waiting_on_or_reading_through_the_current_stream_is_refused() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let x = ctx.buffer_zeroed(1)?;
    let graph = capture(&mut stream, |q| {
        assert_refused(
            current_stream()?.synchronize(),
            ErrorKind::Capturing,
            &["end the capture"],
        );
        assert_refused(
            current_stream()?.read(&x),
            ErrorKind::Capturing,
            &["end the capture"],
        );
        q.enqueue(basic.add(&x, 2))
    })?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [2]);
    Ok(())
}

fn another_threads_op_on_the_capturing_stream_is_refused() -> Result<()> {
    survives(
        |ctx, basic, _| Ok(basic.add(&ctx.buffer_zeroed(1)?, 1).label("intruder")),
        |op, mut stream| {
            let outcome = elsewhere(|| stream.enqueue(op));
            assert_refused(outcome, ErrorKind::Capturing, &["\"intruder\""]);
            Ok(())
        },
    )
}

fn what_is_first_made_during_a_capture_adds_no_hidden_node() -> Result<()> {
    for mode in MODES {
        let ctx = Context::new(0)?;
        let mut stream = ctx.stream()?;
        let mut capture = stream.begin_capture(mode)?;
        let (basic, x) = (Basic::load(&ctx)?, ctx.buffer_from(&[5])?);
        let (y, wide) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed::<u64>(1)?);
        capture.enqueue(basic.sum(&y, &y, &x))?;
        // No memset writes this, so it loads a kernel of the crate's own.
        capture.enqueue(Op::fill(&wide, 1 << 40 | 3))?;
        let graph = capture.end()?;
        let mut nodes = 0;
        // SAFETY: the graph is alive, and `nodes` is valid for a write.
        let status =
            unsafe { sys::cuGraphGetNodes(graph.as_raw()?, std::ptr::null_mut(), &mut nodes) };
        assert_eq!((status, nodes), (CUresult::CUDA_SUCCESS, 2));
        let exec = graph.instantiate()?;
        exec.launch(&stream)?;
        exec.launch(&stream)?;
        assert_eq!(
            (stream.read(&y)?[0], stream.read(&wide)?[0]),
            (10, 1 << 40 | 3)
        );
    }
    Ok(())
}

fn other_threads_work_beside_a_global_capture() -> Result<()> {
    const ROUNDS: u32 = 20;
    let (ctx, mut stream, basic) = setup()?;
    let (x, start) = (ctx.buffer_zeroed(1)?, Barrier::new(5));
    let work = |seed: u32| {
        start.wait();
        let mut side = ctx.stream()?;
        for round in 0..ROUNDS {
            let (from, to) = (ctx.buffer_from(&[seed + round])?, ctx.buffer_zeroed(1)?);
            side.enqueue(Op::copy(&from, &to))?;
            exec_of(&ctx, [basic.mul(&to, 2)])?.launch(&side)?;
            assert_eq!(side.read(&to)?, [2 * (seed + round)]);
        }
        Ok(())
    };
    let mut capture = stream.begin_capture(CaptureMode::Global)?;
    thread::scope(|scope| -> Result<()> {
        let workers = [100, 200, 300, 400].map(|seed| scope.spawn(move || work(seed)));
        start.wait();
        for _ in 0..ROUNDS {
            capture.enqueue(basic.add(&x, 1))?;
            thread::yield_now();
        }
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap())
    })?;
    capture.end()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&x)?, [ROUNDS]);
    Ok(())
}

cases![
    it_survives_dropping_buffers,
    it_survives_dropping_a_module,
    it_survives_dropping_an_event_and_a_busy_stream,
    it_survives_dropping_an_exec_in_flight_on_the_capturing_stream,
    it_survives_dropping_an_owner_whose_destructor_waits_for_the_device,
    it_survives_allocating_and_using_memory,
    it_survives_querying_and_trimming_the_context,
    it_survives_building_launching_and_timing_another_graph,
    it_survives_waiting_for_earlier_work_of_the_capturing_stream,
    waits_reads_and_launches_on_the_capturing_stream_are_refused,
    waiting_on_or_reading_through_the_current_stream_is_refused,
    another_threads_op_on_the_capturing_stream_is_refused,
    what_is_first_made_during_a_capture_adds_no_hidden_node,
    other_threads_work_beside_a_global_capture,
];
