//! The demo's V-cycle, from 256² cells down to 4².

#[path = "../../../../examples/demo/cycle.rs"]
mod cycle;

use cuda_graph::{Enqueue, Result, StreamHandle};

use super::{Step, zero};
use crate::rig::Rig;
use cycle::Cycle;

pub struct Multigrid(Cycle);

impl Multigrid {
    pub fn new(rig: &Rig) -> Result<Self> {
        let side = rig.size(256, 32);
        let f = Vec::from_iter((0..side * side).map(|cell| 1e-3 * (1 + cell % 7) as f32));
        Cycle::new(&rig.ctx, side, &f, |len| rig.buffer(len)).map(Self)
    }
}

impl Step for Multigrid {
    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        self.0.enqueue(q)
    }

    fn reset(&self, stream: &StreamHandle) -> Result<()> {
        zero(stream, [&self.0.u])
    }

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        stream.read(&self.0.u)
    }
}
