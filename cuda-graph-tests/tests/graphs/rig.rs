//! What the tests of graphs and of the optimizer share.

use std::fmt;

use cuda_graph::{
    Buffer, Condition, Context, Enqueue, Graph, GraphExec, In, InOut, Kernel, Launch, Op, Out,
    Result, Stream, Update,
};
use cuda_graph_tests::fixture::{Basic, capture};

/// A number on the device that gains a decimal digit with each op, and so shows their order.
pub struct Trace {
    pub word: Buffer<u32>,
    affine: Kernel<(InOut<u32>, [u64; 2])>,
}

impl Trace {
    pub fn new(ctx: &Context, basic: &Basic) -> Result<Self> {
        Ok(Self {
            word: ctx.buffer_zeroed(1)?.label("trace"),
            affine: basic.module.kernel("struct_arg")?,
        })
    }

    pub fn push(&self, digit: u32) -> Op {
        let map = [u64::from(digit) << 32 | 10, 1];
        // SAFETY: the map has a scale of 10, an offset of `digit` and a count of 1.
        unsafe { self.affine.call(Launch::new(1, 1), (&self.word, map)) }
    }

    /// Reads the digits so far, and clears them.
    pub fn take(&self, stream: &Stream) -> Result<u32> {
        let digits = stream.read(&self.word)?[0];
        put(stream, &self.word, 0)?;
        Ok(digits)
    }

    /// The digits of one launch.
    pub fn of(&self, exec: &GraphExec, stream: &Stream) -> Result<u32> {
        exec.launch(stream)?;
        self.take(stream)
    }
}

/// A user's own kernel that sets a condition.
pub struct Decider(Kernel<(Condition, In<u32>, u32)>);

impl Decider {
    pub fn load(ctx: &Context) -> Result<Self> {
        let module = ctx.load_module(kernels::CONDITIONAL)?;
        module.kernel("set_condition_from").map(Self)
    }

    /// `condition = x[0] < bound`.
    pub fn less_than(&self, condition: Condition, x: &Buffer<u32>, bound: u32) -> Op {
        assert!(!x.is_empty());
        // SAFETY: the kernel reads one element.
        unsafe { self.0.call(Launch::new(1, 1), (condition, x, bound)) }
    }
}

/// `out[0]` = the sum of `input`, which passes through dynamic shared memory.
pub fn shared_sum(basic: &Basic, out: &Buffer<u32>, input: &Buffer<u32>) -> Result<Op> {
    assert!(!out.is_empty());
    let kernel = basic
        .module
        .kernel::<(Out<u32>, In<u32>, u32)>("shared_sum")?;
    let len = input.len() as u32;
    let launch = Launch::new(1, 256).shared_memory(4 * len);
    // SAFETY: the kernel reads `input`, stages it in as much shared memory and writes one element.
    Ok(unsafe { kernel.call(launch, (out, input, len)) })
}

/// `x[i] += by`, with a launch of the caller's choice.
pub fn add_with(basic: &Basic, launch: Launch, x: &Buffer<u32>, by: u32) -> Result<Op> {
    let kernel = basic.module.kernel::<(InOut<u32>, u32, u32)>("add_u32")?;
    // SAFETY: with any launch along x, the kernel updates the elements of `x`.
    Ok(unsafe { kernel.call(launch, (x, by, x.len() as u32)) })
}

pub fn put(mut stream: &Stream, buffer: &Buffer<u32>, value: u32) -> Result<()> {
    stream.enqueue(Op::fill(buffer, value)).map(drop)
}

/// `N` buffers of one zero each.
pub fn words<const N: usize>(ctx: &Context) -> [Buffer<u32>; N] {
    std::array::from_fn(|_| ctx.buffer_zeroed(1).expect("room for a word"))
}

/// Launches `exec`, and reads `buffer`.
pub fn launched(exec: &GraphExec, stream: &Stream, buffer: &Buffer<u32>) -> Result<Vec<u32>> {
    exec.launch(stream)?;
    stream.read(buffer)
}

#[track_caller]
pub fn assert_updated(update: Update, count: usize) {
    let in_place = matches!(update, Update::Updated { nodes, .. } if nodes == count);
    assert!(in_place, "expected {count} nodes to be set: {update}");
}

#[track_caller]
pub fn assert_rebuilt(update: Update, because: &str) {
    let rebuilt = matches!(&update, Update::Rebuilt { reason, .. } if reason.contains(because));
    assert!(rebuilt, "expected a rebuild for {because:?}: {update}");
}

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
            None => (self.step)(&mut stream),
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
