//! Runs one step in each of the ways that lower it differently.

use std::fmt;

use cuda_graph::{
    Buffer, Enqueue, Graph, GraphExec, LoopLimit, Op, Result, Stream, with_current_stream,
};
use cuda_graph_tests::fixture::capture;

use crate::rig::put;

type Step<'a> = &'a dyn Fn(&mut dyn Enqueue) -> Result<()>;

/// One way to run a step.
pub struct Way<'a> {
    name: &'static str,
    stream: &'a Stream,
    step: Step<'a>,
    exec: Option<GraphExec>,
}

impl Way<'_> {
    pub fn run(&self) -> Result<()> {
        let mut stream = self.stream;
        match &self.exec {
            Some(exec) => exec.launch(stream),
            None => with_current_stream(self.stream, || (self.step)(&mut stream)),
        }
        .inspect_err(|_| eprintln!("the step was {self}"))
    }
}

impl fmt::Display for Way<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The step as each kind of graph.
pub fn graph_ways<'a>(stream: &'a Stream, step: Step<'a>) -> Result<Vec<Way<'a>>> {
    let ctx = stream.context();
    let captured = capture(&mut ctx.stream()?, |q| step(q))?;
    let (mut built, mut parent) = (Graph::new(ctx), Graph::new(ctx));
    built.record(&[], |q| step(q))?;
    parent.add(Op::child(&captured), &[])?;
    let optimized = captured.try_clone()?.optimize()?;
    let graphs = [
        ("captured", captured),
        ("built", built),
        ("a child", parent),
        ("optimized", optimized),
    ];
    let way = |(name, graph): (_, Graph)| {
        let exec = graph
            .instantiate()
            .inspect_err(|_| eprintln!("the step was {name}"))?;
        Ok(Way {
            name,
            stream,
            step,
            exec: Some(exec),
        })
    };
    graphs.into_iter().map(way).collect()
}

/// The step as each kind of graph, and run eagerly.
pub fn all_ways<'a>(stream: &'a Stream, step: Step<'a>) -> Result<Vec<Way<'a>>> {
    let mut ways = graph_ways(stream, step)?;
    ways.push(Way {
        name: "eager",
        stream,
        step,
        exec: None,
    });
    Ok(ways)
}

/// Runs a loop that adds one to `count` in each turn, and checks its turns and whether it hit `limit`.
pub fn check_loop(
    stream: &Stream,
    step: Step<'_>,
    count: &Buffer<u32>,
    limit: &LoopLimit,
    (turns, hit): (u32, bool),
) -> Result<()> {
    for way in all_ways(stream, step)? {
        // The second run shows that the limit counts afresh.
        for _ in 0..2 {
            put(stream, count, 0)?;
            way.run()?;
            let seen = (
                stream.read(count)?[0],
                limit.turns(stream)?,
                limit.was_hit(stream)?,
            );
            assert_eq!(seen, (turns, turns, hit), "{way}, with {limit:?}");
        }
    }
    Ok(())
}
