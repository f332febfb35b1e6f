use cuda_graph::*;

pub fn misuse(exec: GraphExec, stream: &Stream) -> Result<()> {
    exec.dispose()?;
    exec.launch(stream)
}

fn main() {}
