//! What the tests of graphs and of the optimizer share.

use cuda_graph::{
    Buffer, Condition, Context, Enqueue, EnqueueExt, Foreign, ForeignOutput, Graph, GraphExec, In,
    InOut, Kernel, Launch, Op, OpId, Out, Result, Stream, Update, sys,
};
use cuda_graph_tests::fixture::{Basic, capture};
use cuda_graph_tests::raw;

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

/// Captures `ops`, one after the other.
pub fn chain(stream: &mut Stream, ops: impl IntoIterator<Item = Op>) -> Result<(Graph, Vec<OpId>)> {
    let mut ids = Vec::new();
    let graph = capture(stream, |q| {
        ops.into_iter()
            .try_for_each(|op| q.enqueue(op).map(|id| ids.push(id)))
    })?;
    Ok((graph, ids))
}

pub fn exec_of(ctx: &Context, op: Op) -> Result<(GraphExec, OpId)> {
    let mut graph = Graph::new(ctx);
    let id = graph.add(op, &[])?;
    Ok((graph.instantiate()?, id))
}

/// Fills `x` as another library would. `work` must keep `x`, and declare it if it declares any range.
pub fn foreign_fill(
    q: &mut dyn Enqueue,
    work: Foreign,
    x: &Buffer<u32>,
    value: u32,
) -> Result<OpId> {
    // SAFETY: the call writes the elements of `x`, which each test has put in `work`.
    let output = unsafe {
        q.foreign(work, |stream| {
            raw::check(sys::cuMemsetD32Async(x.as_raw(), value, x.len(), stream));
            Ok(())
        })
    };
    output.map(|output| ForeignOutput::id(&output))
}

/// The edges by label, as in `a>b b>c`. An op with no label goes by its kind.
pub fn edges(graph: &Graph) -> String {
    let nodes = graph.nodes();
    let name = |id| {
        let node = nodes
            .iter()
            .find(|node| node.id() == id)
            .expect("an edge joins nodes");
        node.label().map_or(node.kind().to_string(), String::from)
    };
    let pairs = graph
        .edges()
        .into_iter()
        .map(|edge| format!("{}>{}", name(edge.source()), name(edge.target())));
    Vec::from_iter(pairs).join(" ")
}
