use cuda_graph::*;

pub fn into_the_stream(stream: &mut Stream, exec: &GraphExec) -> Result<Graph> {
    let capture = stream.begin_capture(CaptureMode::Global)?;
    exec.launch(stream)?;
    capture.end()
}

pub fn into_the_capture(capture: GraphCapture<'_>, exec: &GraphExec) -> Result<()> {
    exec.launch(&capture)
}

fn main() {}
