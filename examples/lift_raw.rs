//! Captures a graph with raw driver calls, as another library would, and makes a tuned exec of it.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use cuda_graph::sys::{self, CUgraph, CUresult};
use cuda_graph::{BoxError, Context, Graph, Lift};

const N: u32 = 1024;

fn main() -> Result<(), BoxError> {
    let ctx = Context::new(0)?;
    let (raw, y) = ctx.with_current(capture)??;

    // SAFETY: the graph is ours, its memory and module outlive its launches, and that is its PTX.
    let graph = unsafe { Graph::from_raw(&ctx, raw, ())?.lift(&Lift::new().ptx(kernels::BASIC)) }?;
    let stream = ctx.stream()?;
    let exec = graph.tune(&stream)?.instantiate()?;
    exec.launch(&stream)?;
    stream.synchronize()?;

    let mut first = 0u32;
    // SAFETY: `y` has a word, and the launch has finished.
    ctx.with_current(|| check(unsafe { sys::cuMemcpyDtoH_v2(param(&raw mut first), y, 4) }))??;
    assert_eq!(first, 55);
    println!("{}", exec.lift_report().ok_or("it was not lifted")?);
    println!("{}", exec.tune_report().ok_or("it was not tuned")?);

    // SAFETY: nothing uses `y` from here on.
    ctx.with_current(|| check(unsafe { sys::cuMemFree_v2(y) }))??;
    Ok(())
}

/// A graph that sums 1 to 10 in a temporary, and the address that it copies the result to.
fn capture() -> Result<(CUgraph, u64), BoxError> {
    let (mut module, mut add, mut stream, mut graph) =
        (null_mut(), null_mut(), null_mut(), null_mut());
    let (ptx, bytes, mut y, mut sum) = (CString::new(kernels::BASIC)?, 4 * N as usize, 0, 0);
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: a context is current, the outputs are valid, and add_u32 updates N words.
    unsafe {
        check(sys::cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
        check(sys::cuModuleGetFunction(
            &mut add,
            module,
            c"add_u32".as_ptr(),
        ))?;
        check(sys::cuMemAlloc_v2(&mut y, bytes))?;
        check(sys::cuStreamCreate(&mut stream, 1))?;
        check(sys::cuStreamBeginCapture_v2(stream, mode))?;
        check(sys::cuMemAllocAsync(&mut sum, bytes, stream))?;
        check(sys::cuMemsetD32Async(sum, 0, N as usize, stream))?;
        for mut by in 1..=10u32 {
            let mut len = N;
            let mut arguments = [param(&raw mut sum), param(&raw mut by), param(&raw mut len)];
            let arguments = arguments.as_mut_ptr();
            check(sys::cuLaunchKernel(
                add,
                4,
                1,
                1,
                256,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut(),
            ))?;
        }
        check(sys::cuMemcpyDtoDAsync_v2(y, sum, bytes, stream))?;
        check(sys::cuMemFreeAsync(sum, stream))?;
        check(sys::cuStreamEndCapture(stream, &mut graph))?;
        check(sys::cuStreamDestroy_v2(stream))?;
    }
    Ok((graph, y))
}

fn param<T>(value: *mut T) -> *mut c_void {
    value.cast()
}

fn check(status: CUresult) -> Result<(), BoxError> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(format!("the driver answered {status:?}").into()),
    }
}
