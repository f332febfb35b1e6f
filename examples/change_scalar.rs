//! Three ways to give a graph another scalar for each launch.

use cuda_graph::{Context, Enqueue, Graph, In, InOut, Launch, Op, Result};

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let stream = ctx.stream()?;
    let axpy = ctx
        .load_module(include_bytes!("axpy.ptx"))?
        .kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    let (x, y) = (ctx.buffer_from(&[1.0f32])?, ctx.buffer_zeroed::<f32>(1)?);
    // SAFETY: axpy reads the one element of x, and updates that of y.
    let add_times = |a: f32| unsafe { axpy.call(Launch::new(1, 1), (a, &x, &y, 1)) };

    let mut graph = Graph::new(&ctx);
    let id = graph.add(add_times(1.0), &[])?;
    let mut exec = graph.instantiate()?;

    // 1. Keep it in device memory, and write it before the launch. The exec does not change.
    (&stream).enqueue(Op::fill(&x, 2.0))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&y)?, [2.0]);

    // 2. Set the op that takes it.
    exec.set(id, add_times(10.0))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&y)?, [22.0]);

    // 3. Run the step again, and let the exec find what differs. This needs no ids.
    let update = exec.refresh(|q| q.enqueue(add_times(100.0)).map(drop))?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&y)?, [222.0]);
    assert_eq!(update.to_string(), "updated 1 node");

    // An op can also be turned off.
    exec.set_enabled(id, false)?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&y)?, [222.0]);
    Ok(())
}
