//! The work that is timed, written as a user would write it: in order, on one stream.

pub mod adam;
pub mod bumps;
pub mod decode;
pub mod multigrid;
pub mod shifts;
pub mod solver;

use cuda_graph::{Buffer, CaptureMode, Enqueue, Op, Result, StreamHandle};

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

/// Runs `ops` once. Many eager launches would slow the process's replays: see `baseline`.
pub fn as_graph(stream: &StreamHandle, ops: impl IntoIterator<Item = Op>) -> Result<()> {
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    for op in ops {
        capture.enqueue(op)?;
    }
    capture.end()?.instantiate()?.launch(stream)
}

fn zero<'a>(
    stream: &StreamHandle,
    buffers: impl IntoIterator<Item = &'a Buffer<f32>>,
) -> Result<()> {
    as_graph(stream, buffers.into_iter().map(|it| Op::fill(it, 0.0)))
}

/// The last `len` elements of each buffer, or all of a shorter one, in one read.
fn read_tails<'a>(
    stream: &StreamHandle,
    buffers: impl ExactSizeIterator<Item = &'a Buffer<f32>>,
    len: usize,
) -> Result<Vec<f32>> {
    let gathered = stream.context().buffer_zeroed(buffers.len() * len)?;
    let mut copies = Vec::new();
    for (index, buffer) in buffers.enumerate() {
        let tail = buffer.slice(buffer.len().saturating_sub(len)..)?;
        let place = gathered.slice(index * len..index * len + tail.len())?;
        copies.push(Op::copy(&tail, &place));
    }
    as_graph(stream, copies)?;
    stream.read(&gathered)
}
