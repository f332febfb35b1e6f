//! An Adam step over the 148 tensors of a GPT-2, with one kernel a tensor.

use cuda_graph::{Buffer, Enqueue, In, InOut, Kernel, Launch, Op, Result, StreamHandle};

use super::{Step, as_graph, read_tails, zero};
use crate::rig::Rig;

const BLOCK: u32 = 256;
const MAX_GRID: u32 = 2112;
const LAYERS: usize = 12;

type Signature = (InOut<f32>, In<f32>, InOut<f32>, InOut<f32>, u32);

struct Tensor {
    weights: Buffer<f32>,
    gradients: Buffer<f32>,
    means: Buffer<f32>,
    variances: Buffer<f32>,
}

pub struct Adam {
    adam: Kernel<Signature>,
    tensors: Vec<Tensor>,
}

impl Adam {
    pub fn small(rig: &Rig) -> Result<Self> {
        Self::new(rig, rig.size(128, 8), 1024)
    }

    pub fn large(rig: &Rig) -> Result<Self> {
        Self::new(rig, rig.size(768, 16), rig.size(50257, 2048))
    }

    fn new(rig: &Rig, width: usize, vocabulary: usize) -> Result<Self> {
        // In multiples of the width. Each layer has norm, attention, projection, norm and two
        // dense layers, each as a weight and a bias.
        let outside = [vocabulary, 1024, 1, 1];
        let layer = [
            1,
            1,
            3 * width,
            3,
            width,
            1,
            1,
            1,
            4 * width,
            4,
            4 * width,
            1,
        ];
        let (mut tensors, mut fills) = (Vec::new(), Vec::new());
        for rows in outside.into_iter().chain(layer.repeat(LAYERS)) {
            let buffer = || rig.buffer(rows * width);
            let (gradients, gradient) = (buffer()?, 1e-3 * (tensors.len() + 1) as f32);
            fills.push(Op::fill(&gradients, gradient));
            tensors.push(Tensor {
                weights: buffer()?,
                gradients,
                means: buffer()?,
                variances: buffer()?,
            });
        }
        as_graph(&rig.stream, fills)?;
        let adam = rig.module.kernel("adam")?;
        Ok(Self { adam, tensors })
    }
}

impl Step for Adam {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        for it in &self.tensors {
            let len = it.weights.len() as u32;
            let launch = Launch::new(len.div_ceil(BLOCK).min(MAX_GRID), BLOCK);
            let args = (&it.weights, &it.gradients, &it.means, &it.variances, len);
            // SAFETY: each buffer has `len` elements.
            q.enqueue(unsafe { self.adam.call(launch, args) })?;
        }
        Ok(())
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        let tensors = self.tensors.iter();
        zero(
            stream,
            tensors.flat_map(|it| [&it.weights, &it.means, &it.variances]),
        )
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        read_tails(stream, self.tensors.iter().map(|it| &it.weights), 4096)
    }
}
