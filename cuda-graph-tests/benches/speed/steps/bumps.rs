//! Independent chains of the smallest useful kernel.

use std::iter;

use cuda_graph::{Buffer, Enqueue, InOut, Kernel, Launch, Op, Result, StreamHandle};

use super::{Step, read_tails, zero};
use crate::rig::Rig;

pub const GRID: u32 = 4;
pub const BLOCK: u32 = 256;
/// The length of each buffer.
pub const LEN: u32 = GRID * BLOCK;

pub struct Bumps {
    bump: Kernel<(InOut<f32>, u32)>,
    buffers: Vec<Buffer<f32>>,
    depth: usize,
}

impl Bumps {
    /// `depth` kernels on each of `buffers` buffers.
    pub fn new(rig: &Rig, buffers: usize, depth: usize) -> Result<Self> {
        let buffers = (0..buffers).map(|_| rig.buffer(LEN as usize));
        Ok(Self {
            bump: rig.module.kernel("bump")?,
            buffers: buffers.collect::<Result<_>>()?,
            depth,
        })
    }

    pub fn chain(rig: &Rig) -> Result<Self> {
        Self::new(rig, 1, rig.size(1000, 20))
    }

    pub fn wide(rig: &Rig) -> Result<Self> {
        Self::new(rig, rig.size(64, 20), 4)
    }

    pub fn kernels(&self) -> usize {
        self.buffers.len() * self.depth
    }

    /// Each kernel's buffer, in order.
    pub fn targets(&self) -> impl Iterator<Item = &Buffer<f32>> {
        let chains = self.buffers.iter();
        chains.flat_map(|buffer| iter::repeat_n(buffer, self.depth))
    }

    /// Adds one to the first `len` elements.
    #[inline]
    pub fn op(&self, buffer: &Buffer<f32>, len: u32) -> Op {
        let len = len.min(buffer.len() as u32);
        // SAFETY: the kernel updates `len` elements, which the buffer has.
        unsafe { self.bump.call(Launch::new(GRID, BLOCK), (buffer, len)) }
    }
}

impl Step for Bumps {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        for buffer in self.targets() {
            q.enqueue(self.op(buffer, LEN))?;
        }
        Ok(())
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        zero(stream, &self.buffers)
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        read_tails(stream, self.buffers.iter(), LEN as usize)
    }
}
