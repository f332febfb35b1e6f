//! Gives a running exec new weights, with no wait and no new instantiation.

use cuda_graph::{Buffer, CaptureMode, Context, Enqueue, In, InOut, Launch, Result, Update};

const WIDTH: u32 = 256;

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let axpy = ctx
        .load_module(include_bytes!("axpy.ptx"))?
        .kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    let load = |layers: [f32; 3]| -> Result<Vec<_>> {
        layers
            .iter()
            .map(|&value| ctx.buffer_from(&[value; WIDTH as usize]))
            .collect()
    };
    let total = ctx.buffer_zeroed::<f32>(WIDTH as usize)?;
    let forward = |q: &mut dyn Enqueue, weights: &[Buffer<f32>]| {
        for layer in weights {
            // SAFETY: axpy reads `WIDTH` elements of the layer, and updates as many of the total.
            q.enqueue(unsafe { axpy.call(Launch::new(1, WIDTH), (1.0, layer, &total, WIDTH)) })?;
        }
        Ok(())
    };

    let mut weights = load([1.0, 2.0, 3.0])?;
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    forward(&mut capture, &weights)?;
    let mut exec = capture.end()?.optimize()?.instantiate()?;
    exec.launch(&stream)?;

    // That launch may still be queued. It keeps the old weights, which are freed after it.
    weights = load([100.0, 200.0, 300.0])?;
    let update = exec.refresh(|q| forward(q, &weights))?;
    assert!(
        matches!(update, Update::Updated { nodes: 3, .. }),
        "{update}"
    );
    exec.launch(&stream)?;

    assert_eq!(stream.read(&total)?[0], 6.0 + 600.0);
    Ok(())
}
