//! The `cudarc` feature.

use std::sync::Arc;

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{
    BoxError, Buffer, CaptureMode, Context, CudarcExt, Enqueue, EnqueueExt, ErrorKind, Foreign,
    InOut, InstantiateOptions, Kernel, Launch, Stream,
};
use cuda_graph_tests::fixture::{Basic, assert_refused, capture};
use cudarc::driver::sys::CUresult;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::library::{run, undeclared, writing};

type Outcome<T = ()> = Result<T, BoxError>;

/// A cudarc program's things, and our context and kernels beside them.
struct Program {
    theirs: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    add: CudaFunction,
    /// One word, which holds 1.
    slice: Arc<CudaSlice<u32>>,
    ctx: Context,
    basic: Basic,
}

impl Program {
    fn new(tracks_events: bool) -> Outcome<Self> {
        let theirs = CudaContext::new(0)?;
        if !tracks_events {
            // SAFETY: the tests order their streams themselves.
            unsafe { theirs.disable_event_tracking() };
        }
        let (stream, ctx) = (theirs.new_stream()?, Context::from_cudarc(&theirs)?);
        let module = theirs.load_module(Ptx::from_src(kernels::BASIC))?;
        Ok(Self {
            add: module.load_function("add_u32")?,
            slice: Arc::new(stream.clone_htod(&[1])?),
            basic: Basic::load(&ctx)?,
            theirs,
            stream,
            ctx,
        })
    }

    fn our_stream(&self) -> cuda_graph::Result<Stream> {
        // SAFETY: cudarc begins no capture, and the program outlives what it sends to ours.
        unsafe { Stream::from_cudarc(&self.ctx, &self.stream) }
    }

    fn buffer(&self) -> cuda_graph::Result<Buffer<u32>> {
        Buffer::from_cudarc(&self.ctx, Arc::clone(&self.slice))
    }

    /// `slice[0] += by`.
    fn launch(&self, stream: &Arc<CudaStream>, slice: &CudaSlice<u32>, by: u32) -> Outcome {
        let mut launch = stream.launch_builder(&self.add);
        launch.arg(slice).arg(&by).arg(&1u32);
        // SAFETY: these are the kernel's arguments, and the tests' slices have one word.
        unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }?;
        Ok(())
    }

    fn add(&self, q: &mut impl Enqueue, work: Foreign, by: u32) -> cuda_graph::Result<()> {
        let work = work.keep((Arc::clone(&self.slice), self.add.clone()));
        // SAFETY: the work keeps the slice and the function, and the tests declare the slice.
        unsafe { q.foreign_cudarc(&self.theirs, work, |to| self.launch(to, &self.slice, by)) }
            .map(drop)
    }
}

fn both_crates_work_in_order_on_one_stream_and_one_allocation() -> Outcome {
    let it = Program::new(false)?;
    let (mut stream, x) = (it.our_stream()?, it.buffer()?);
    assert_eq!(x.as_raw(), it.slice.device_ptr(&it.stream).0);
    it.launch(&it.stream, &it.slice, 4)?;
    let graph = capture(&mut stream, |q| {
        q.enqueue(it.basic.mul(&x, 2))?;
        it.add(q, undeclared(), 1)?;
        q.enqueue(it.basic.mul(&x, 3))?;
        it.add(q, writing(&x), 100)
    })?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(it.stream.clone_dtoh(&*it.slice)?, [133]);
    Ok(())
}

fn a_graph_outlives_every_handle_of_cudarcs() -> Outcome {
    let it = Program::new(false)?;
    let (mut stream, x, slice) = (it.our_stream()?, it.buffer()?, Arc::downgrade(&it.slice));
    let graph = capture(&mut stream, |q| it.add(q, writing(&x), 6))?;
    drop(it);
    assert_eq!(run(graph, &stream, &x)?, 7);
    drop(x);
    assert_eq!(slice.strong_count(), 0);
    Ok(())
}

fn cudarcs_function_gains_programmatic_edges() -> Outcome {
    let it = Program::new(false)?;
    let (mut stream, x) = (it.our_stream()?, it.buffer()?);
    // SAFETY: the function came from that PTX, in this context, and it updates the one word.
    let op = unsafe {
        Kernel::<(InOut<u32>, u32, u32)>::from_cudarc(&it.ctx, &it.add, Some(kernels::BASIC))?
            .call(Launch::new(1, 1), (&x, 10, 1))
    };
    drop(it);
    let graph = capture(&mut stream, |q| {
        (0..3).try_for_each(|_| q.enqueue(op.clone()).map(drop))
    })?;
    let graph = graph.optimize()?;
    assert_eq!(graph.report().unwrap().programmatic_edges(), 2);
    assert_eq!(run(graph, &stream, &x)?, 31);
    Ok(())
}

fn event_tracking_is_refused_before_it_can_break_a_capture() -> Outcome {
    let it = Program::new(true)?;
    let advice = ["disable_event_tracking"];
    assert_refused(it.our_stream(), ErrorKind::Unsupported, &advice);
    let (mut stream, x) = (it.ctx.stream()?, it.buffer()?);
    let graph = capture(&mut stream, |q| {
        assert_refused(
            it.add(q, undeclared(), 100),
            ErrorKind::Unsupported,
            &advice,
        );
        // SAFETY: cudarc has no work queued. The slice keeps the events that it was made with.
        unsafe { it.theirs.disable_event_tracking() };
        it.add(q, undeclared(), 1)?;
        it.add(q, writing(&x), 10)
    })?;
    assert_eq!(run(graph, &stream, &x)?, 12);
    Ok(it.theirs.check_err()?)
}

fn adopting_a_slice_waits_for_a_tracked_write_on_another_stream() -> Outcome {
    let it = Program::new(true)?;
    let (mut slice, other) = (it.stream.alloc_zeros::<u32>(1)?, it.theirs.new_stream()?);
    other.memcpy_dtod(&*it.slice, &mut slice)?;
    let buffer = Buffer::from_cudarc(&it.ctx, slice)?;
    assert_eq!(it.ctx.stream()?.read(&buffer)?, [1]);
    Ok(())
}

fn a_slice_that_cudarc_allocates_in_a_capture_holds_each_launchs_result() -> Outcome {
    let it = Program::new(false)?;
    let (mut stream, x) = (it.our_stream()?, it.buffer()?);
    let mut open = stream.begin_capture(CaptureMode::ThreadLocal)?;
    open.enqueue(it.basic.mul(&x, 2))?;
    // SAFETY: the captured stream is cudarc's own, and the program outlives the launches.
    let output = unsafe {
        open.foreign(Foreign::new("forward"), |_| {
            let output = it.slice.try_clone()?;
            it.launch(&it.stream, &output, 100).map(|()| output)
        })
    }?;
    assert_refused(it.buffer(), ErrorKind::Capturing, &["adopt a cudarc slice"]);
    let exec = open
        .end()?
        .instantiate_with(InstantiateOptions::new().auto_free(true))?;
    for expected in [102, 104, 108] {
        exec.launch(&stream)?;
        assert_eq!(it.stream.clone_dtoh(&*output)?, [expected]);
    }
    stream.synchronize()?;
    drop((exec, output));
    it.stream.synchronize()?;
    Ok(())
}

fn dropping_a_slice_that_no_launch_has_allocated_fails_no_later_call() -> Outcome {
    let it = Program::new(false)?;
    let stream = it.our_stream()?;
    let forward = |q: &mut dyn Enqueue| {
        // SAFETY: the stream is cudarc's own, and the program outlives the work.
        unsafe { q.foreign(Foreign::new("forward"), |_| Ok(it.slice.try_clone()?)) }
    };
    let handle = stream.handle();
    let mut open = handle.begin_capture(CaptureMode::ThreadLocal)?;
    drop((forward(&mut open)?, open.end()?));
    assert_eq!(it.stream.clone_dtoh(&*it.slice)?, [1]);

    let auto_free = InstantiateOptions::new().auto_free(true);
    let options = CacheOptions::new().instantiate(auto_free).fallback(false);
    let mut cache = GraphCache::new(&it.ctx, options)?;
    cache.precapture(&stream, &(), [1], |q, _| forward(q))?;
    cache.clear();
    stream.synchronize()?;
    assert_eq!(it.stream.clone_dtoh(&*it.slice)?, [1]);
    Ok(())
}

fn an_error_that_cudarc_already_keeps_outlasts_our_drops() -> Outcome {
    let it = Program::new(false)?;
    let (buffer, error) = (
        it.buffer()?,
        DriverError(CUresult::CUDA_ERROR_INVALID_VALUE),
    );
    it.theirs.record_err::<()>(Err(error));
    drop(buffer);
    assert_eq!(it.theirs.check_err(), Err(error));
    Ok(())
}

fn cudarcs_default_stream_launches_graphs_but_cannot_capture() -> Outcome {
    let it = Program::new(false)?;
    let (default, x) = (it.theirs.default_stream(), it.buffer()?);
    // SAFETY: the default stream cannot be captured.
    let mut legacy = unsafe { Stream::from_cudarc(&it.ctx, &default) }?;
    let refused = legacy.begin_capture(CaptureMode::ThreadLocal).map(drop);
    assert_refused(refused, ErrorKind::Unsupported, &["legacy stream"]);
    let graph = capture(&mut it.ctx.stream()?, |q| it.add(q, writing(&x), 8))?;
    graph.instantiate()?.launch(&legacy)?;
    assert_eq!(default.clone_dtoh(&*it.slice)?, [9]);
    Ok(())
}

fn cudarcs_per_thread_stream_is_ours() -> Outcome {
    let it = Program::new(false)?;
    let (theirs, mut ours) = (it.theirs.per_thread_stream(), it.ctx.per_thread_stream()?);
    let slice = Arc::new(theirs.clone_htod(&[5u32])?);
    let x = Buffer::from_cudarc(&it.ctx, Arc::clone(&slice))?;
    // SAFETY: the captured stream is the one that cudarc launches on, and all outlives the launch.
    let graph = capture(&mut ours, |q| unsafe {
        q.foreign(undeclared(), |_| it.launch(&theirs, &slice, 10))
    })?;
    assert_eq!(ours.read(&x)?, [5]);
    assert_eq!(run(graph, &ours, &x)?, 15);
    Ok(())
}

fn cudarcs_things_of_another_device_are_refused() -> Outcome {
    let it = Program {
        ctx: Context::new(1)?,
        ..Program::new(false)?
    };
    let (kind, words) = (ErrorKind::InvalidInput, ["another context, on device 0"]);
    assert_refused(it.our_stream(), kind, &words);
    assert_refused(it.buffer(), kind, &words);
    assert_refused(it.add(&mut it.ctx.stream()?, undeclared(), 1), kind, &words);
    Ok(())
}

/// The build script has joined the code of `docs/interop.md`.
fn the_steps_of_the_guide_give_their_values() -> Outcome {
    include!(concat!(env!("OUT_DIR"), "/interop_guide.rs"))
}

cuda_graph_tests::cases![
    the_steps_of_the_guide_give_their_values,
    both_crates_work_in_order_on_one_stream_and_one_allocation,
    a_graph_outlives_every_handle_of_cudarcs,
    cudarcs_function_gains_programmatic_edges: Capability(9, 0),
    event_tracking_is_refused_before_it_can_break_a_capture,
    adopting_a_slice_waits_for_a_tracked_write_on_another_stream,
    a_slice_that_cudarc_allocates_in_a_capture_holds_each_launchs_result,
    // The driver refuses cudarc's free.
    dropping_a_slice_that_no_launch_has_allocated_fails_no_later_call: Violations + NotUnderSanitizer,
    an_error_that_cudarc_already_keeps_outlasts_our_drops,
    cudarcs_default_stream_launches_graphs_but_cannot_capture,
    cudarcs_per_thread_stream_is_ours,
    cudarcs_things_of_another_device_are_refused: TwoDevices,
];
