use cuda_graph::*;

fn send_to_another_thread(_: impl Send) {}

pub fn give(stream: PerThreadStream) {
    send_to_another_thread(stream);
}

pub fn lend(stream: &PerThreadStream) {
    send_to_another_thread(stream);
}

fn main() {}
