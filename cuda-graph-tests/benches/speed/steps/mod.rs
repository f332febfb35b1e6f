//! The work that is timed, written as a user would write it: in order, on one stream.

pub mod adam;
pub mod bumps;
pub mod decode;
pub mod shifts;
pub mod solver;

use cuda_graph::{Buffer, Enqueue, Op, Result, StreamHandle};

pub trait Step {
    /// How far two right outputs may differ, as a share of the largest value.
    const ROUNDING: f32 = 0.0;

    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()>;

    /// The same work with no graph.
    fn run_eagerly(&self, mut stream: &StreamHandle) -> Result<()> {
        self.enqueue(&mut stream)
    }

    /// Takes away all that earlier runs have left.
    fn reset(&self, stream: &StreamHandle) -> Result<()>;

    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>>;
}

fn zero<'a>(
    mut stream: &StreamHandle,
    buffers: impl IntoIterator<Item = &'a Buffer<f32>>,
) -> Result<()> {
    for buffer in buffers {
        stream.enqueue(Op::fill(buffer, 0.0))?;
    }
    Ok(())
}

/// The last `len` elements of each buffer, or all of a shorter one, in one read.
fn read_tails<'a>(
    mut stream: &StreamHandle,
    buffers: impl ExactSizeIterator<Item = &'a Buffer<f32>>,
    len: usize,
) -> Result<Vec<f32>> {
    let gathered = stream.context().buffer_zeroed(buffers.len() * len)?;
    for (index, buffer) in buffers.enumerate() {
        let tail = buffer.slice(buffer.len().saturating_sub(len)..)?;
        let place = gathered.slice(index * len..index * len + tail.len())?;
        stream.enqueue(Op::copy(&tail, &place))?;
    }
    stream.read(&gathered)
}
