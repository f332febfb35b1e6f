use cuda_graph::*;

pub fn outlive(mut stream: Stream) -> Result<Graph> {
    let capture = stream.begin_capture(CaptureMode::Global)?;
    drop(stream);
    capture.end()
}

pub fn record_after_the_end(mut capture: GraphCapture<'_>) -> Result<OpId> {
    capture.end()?;
    capture.enqueue(Op::empty())
}

fn main() {}
