//! An outside crate's program that runs a few of candle's ops as a graph.

use candle_core::{Device, Result, Tensor};
use cuda_graph_candle::Graphed;

fn main() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let weights = Tensor::new(&[[1f32, 2.], [3., -4.]], &device)?;
    // SAFETY: the step is candle's own ops, on tensors that it owns.
    let mut layer = unsafe { Graphed::new(&device, move |[x]| x.matmul(&weights)?.relu()) }?;
    for (x, expected) in [
        ([1f32, 0.], [1f32, 2.]),
        ([0., 1.], [3., 0.]),
        ([5., 1.], [8., 6.]),
    ] {
        let output = layer.call([&Tensor::new(&[x], &device)?])?;
        assert_eq!(output.to_vec2::<f32>()?, [expected]);
    }
    assert_eq!(layer.stats().captures(), 1);
    println!("Three calls of one graph gave the right values.");
    Ok(())
}
