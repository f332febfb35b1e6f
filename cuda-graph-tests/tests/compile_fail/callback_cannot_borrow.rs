use cuda_graph::*;

pub fn misuse(name: String) -> Op {
    Op::host(|| println!("{name}"))
}

fn main() {}
