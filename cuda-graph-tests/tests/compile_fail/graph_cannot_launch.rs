use cuda_graph::*;

pub fn launch(graph: Graph, stream: &Stream) -> Result<()> {
    graph.launch(stream)
}

pub fn instantiate_twice(graph: Graph) -> Result<[GraphExec; 2]> {
    Ok([graph.instantiate()?, graph.instantiate()?])
}

fn main() {}
