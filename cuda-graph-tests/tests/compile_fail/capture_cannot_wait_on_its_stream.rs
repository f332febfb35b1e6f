use cuda_graph::*;

pub fn wait(stream: &mut Stream) -> Result<Graph> {
    let capture = stream.begin_capture(CaptureMode::Global)?;
    stream.synchronize()?;
    capture.end()
}

// The borrow lasts until the capture is dropped, and not just to its last use.
pub fn read(stream: &mut Stream, x: &Buffer<u32>) -> Result<Vec<u32>> {
    let _capture = stream.begin_capture(CaptureMode::Global)?;
    stream.read(x)
}

pub fn wait_on_the_capture(capture: GraphCapture<'_>) -> Result<()> {
    capture.synchronize()
}

fn main() {}
