//! An outside crate's tests that use cudarc alone.

use std::sync::Mutex;

use cudarc::driver::sys::{
    CUevent_flags, CUfunc_cache, CUgraphInstantiate_flags, CUstreamCaptureMode,
};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{Ptx, compile_ptx};

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

const THREE_THREADS: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (3, 1, 1),
    shared_mem_bytes: 0,
};

/// Waiting for the context would break another test's capture, as on a GPU.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[test]
fn streams_copies_and_events_keep_their_order() -> Result {
    let _turn = ONE_AT_A_TIME.lock();
    let ctx = CudaContext::new(0)?;
    ctx.set_blocking_synchronize()?;
    let (first, second) = (ctx.default_stream(), ctx.new_stream()?);
    let module = ctx.load_module(Ptx::from_file("tests/bump.ptx"))?;
    let bump = module.load_function("bump")?;
    bump.set_function_cache_config(CUfunc_cache::CU_FUNC_CACHE_PREFER_L1)?;
    assert!(bump.occupancy_max_active_blocks_per_multiprocessor(32, 0, None)? > 0);

    let timed = Some(CUevent_flags::CU_EVENT_DEFAULT);
    let start = first.record_event(timed)?;
    let (mut x, mut y) = (first.clone_htod(&[0u32, 1, 2])?, second.alloc_zeros(3)?);
    let mut launch = first.launch_builder(&bump);
    // SAFETY: the kernel takes these arguments, and updates one element for each thread.
    unsafe { launch.arg(&mut x).arg(&1u32).launch(THREE_THREADS) }?;
    let end = first.record_event(timed)?;
    second.wait(&end)?;
    second.memcpy_dtod(&x, &mut y)?;
    let mut launch = second.launch_builder(&bump);
    // SAFETY: as above.
    unsafe {
        launch
            .arg(&mut y)
            .arg(&2u32)
            .launch_cooperative(THREE_THREADS)
    }?;

    assert_eq!(second.clone_dtoh(&y)?, [5, 14, 23]);
    assert_eq!(first.clone_dtoh(&x)?, [1, 4, 7]);
    assert!(start.elapsed_ms(&end)? >= 0.0);
    Ok(ctx.synchronize()?)
}

#[test]
fn a_captured_graph_replays() -> Result {
    let _turn = ONE_AT_A_TIME.lock();
    let ctx = CudaContext::new(0)?;
    // SAFETY: there is one stream. A capture may not wait for events from before it began.
    unsafe { ctx.disable_event_tracking() };
    let stream = ctx.new_stream()?;
    let module = ctx.load_module(Ptx::from_src(include_str!("bump.ptx")))?;
    let (bump, mut x) = (
        module.load_function("bump")?,
        stream.clone_htod(&[0u32, 1, 2])?,
    );

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let mut launch = stream.launch_builder(&bump);
    // SAFETY: the kernel takes these arguments, and updates one element for each thread.
    unsafe { launch.arg(&mut x).arg(&1u32).launch(THREE_THREADS) }?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("no graph")?;
    graph.launch()?;
    graph.launch()?;
    assert_eq!(stream.clone_dtoh(&x)?, [4, 13, 22]);
    Ok(())
}

#[test]
fn a_kernel_from_nvrtc_runs() -> Result {
    let _turn = ONE_AT_A_TIME.lock();
    let source =
        r#"extern "C" __global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }"#;
    let ctx = CudaContext::new(0)?;
    let root = ctx
        .load_module(compile_ptx(source)?)?
        .load_function("root")?;
    let stream = ctx.default_stream();
    let mut x = stream.clone_htod(&[1.0f32, 4.0, 6.25])?;
    // SAFETY: the kernel takes this argument, and updates one element for each thread.
    unsafe {
        stream
            .launch_builder(&root)
            .arg(&mut x)
            .launch(THREE_THREADS)
    }?;
    assert_eq!(stream.clone_dtoh(&x)?, [1.0, 2.0, 2.5]);
    Ok(())
}
