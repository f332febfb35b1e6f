//! A chain in which each block reads what other blocks of the kernel before it wrote.

use cuda_graph::{Buffer, Enqueue, In, Kernel, Launch, Out, Result, StreamHandle};

use super::{Step, zero};
use crate::rig::Rig;

pub const BLOCK: u32 = 256;

pub struct Shifts {
    shift: Kernel<(Out<f32>, In<f32>, u32)>,
    buffers: [Buffer<f32>; 2],
    launch: Launch,
    length: usize,
}

impl Shifts {
    /// `length` kernels of `grid` blocks, to and fro between two buffers that have `each` floats
    /// for a thread.
    pub fn new(rig: &Rig, grid: u32, each: u32, length: usize) -> Result<Self> {
        let len = grid * BLOCK * each;
        assert!(len.is_power_of_two());
        let buffer = || rig.buffer(len as usize);
        let name = if each == 1 { "shift" } else { "shift_strided" };
        Ok(Self {
            shift: rig.module.kernel(name)?,
            launch: Launch::new(grid, BLOCK),
            buffers: [buffer()?, buffer()?],
            length,
        })
    }

    pub fn large(rig: &Rig) -> Result<Self> {
        Self::new(
            rig,
            rig.size(1 << 24, 1 << 13) / BLOCK,
            1,
            rig.size(100, 10),
        )
    }
}

impl Step for Shifts {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        for index in 0..self.length {
            let (from, to) = (&self.buffers[index % 2], &self.buffers[(index + 1) % 2]);
            let len = to.len();
            // SAFETY: the buffers are apart, and have `len` elements, which is a power of two.
            q.enqueue(unsafe { self.shift.call(self.launch, (to, from, len as u32)) })?;
        }
        Ok(())
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        zero(stream, &self.buffers)
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        stream.read(&self.buffers[self.length % 2])
    }
}
