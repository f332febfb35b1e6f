//! Captures a kernel and a copy, and replays them three times.

use cuda_graph::{CaptureMode, Context, Enqueue, In, InOut, Launch, Op};

fn main() -> cuda_graph::Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let module = ctx.load_module(include_bytes!("axpy.ptx"))?; // PTX, cubin or fatbin
    let axpy = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?; // layout checked here

    let x = ctx.buffer_from(&[1.0f32; 1024])?;
    let y = ctx.buffer_zeroed::<f32>(1024)?;
    let head = ctx.buffer_zeroed::<f32>(4)?;

    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    // SAFETY: axpy reads 1024 elements of x, updates 1024 of y and touches nothing else.
    capture.enqueue(unsafe { axpy.call(Launch::linear(1024), (2.0, &x, &y, 1024)) })?;
    capture.enqueue(Op::copy(&y.slice(0..4)?, &head).label("first four"))?; // from, to
    let graph = capture.end()?;
    drop(x); // the graph keeps it

    assert!(graph.validate().is_valid());
    let exec = graph.optimize()?.instantiate()?;
    for _ in 0..3 {
        exec.launch(&stream)?;
    }
    assert_eq!(stream.read(&head)?, [6.0; 4]);
    exec.dispose()
}
