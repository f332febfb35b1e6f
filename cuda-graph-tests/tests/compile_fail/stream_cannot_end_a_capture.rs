use cuda_graph::*;

pub fn misuse(stream: Stream) -> Result<Graph> {
    stream.end()
}

fn main() {}
