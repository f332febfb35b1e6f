use cuda_graph::*;

pub fn misuse(exec: &GraphExec, id: OpId) -> Result<Update> {
    exec.set(id, Op::empty())
}

fn main() {}
