use cuda_graph::*;

fn send_to_another_thread(_: impl Send) {}

pub fn misuse(capture: GraphCapture<'_>) {
    send_to_another_thread(capture);
}

fn main() {}
