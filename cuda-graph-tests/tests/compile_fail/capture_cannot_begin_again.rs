use cuda_graph::*;

pub fn on_the_stream(stream: &mut Stream) -> Result<Graph> {
    let capture = stream.begin_capture(CaptureMode::Global)?;
    stream.begin_capture(CaptureMode::Global)?.abort();
    capture.end()
}

pub fn on_the_capture(mut capture: GraphCapture<'_>) -> Result<Graph> {
    capture.begin_capture(CaptureMode::Global)?.end()
}

fn main() {}
