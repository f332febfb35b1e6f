//! The options, kernels and checks that these tests share.

use std::ffi::CStr;
use std::ptr;

use cuda_graph::{
    Buffer, Context, EarlyTrigger, Enqueue, Graph, GraphExec, In, Launch, Module, Op, OpId,
    OptimizeOptions, OptimizeReport, Out, Result, Stream, sys,
};
use cuda_graph_tests::fixture::{Basic, driver_nodes, setup};
use cuda_graph_tests::{host_driver, raw};

use crate::rig::chain;

/// The length of each of a [`Bench`]'s buffers.
pub const WORDS: usize = 128;

pub fn in_one_block() -> OptimizeOptions {
    OptimizeOptions::new().merge_in_one_block(1024)
}

pub fn side_by_side() -> OptimizeOptions {
    OptimizeOptions::new().merge_side_by_side(true)
}

pub fn specialized() -> OptimizeOptions {
    OptimizeOptions::new().specialize(true)
}

/// The trigger gives a load that comes too early most room to show.
pub fn waiting_late() -> OptimizeOptions {
    let options = OptimizeOptions::new().late_wait(true).lanes(1);
    options.early_trigger(EarlyTrigger::BeforeWait)
}

/// How many ops are merged, and into how many launches.
pub fn merged(report: Option<OptimizeReport>) -> [usize; 2] {
    let report = report.expect("the graph is optimized");
    [report.merged_ops(), report.merged_launches()]
}

pub fn enqueue_all(q: &mut dyn Enqueue, ops: &[Op]) -> Result<()> {
    ops.iter()
        .try_for_each(|op| q.enqueue(op.clone()).map(drop))
}

/// Runs `work`, and on the host driver asserts that it sets this many kernel nodes.
#[track_caller]
pub fn setting_nodes<T>(count: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let name = Some("cuGraphExecKernelNodeSetParams_v2");
    let calls = || host_driver::is_present().then(|| host_driver::call_count(name));
    let (before, value) = (calls(), work()?);
    assert_eq!(calls(), before.map(|it| it + count), "nodes set");
    Ok(value)
}

/// The name and the blocks of each node of the driver's graph, which holds only kernels.
pub fn launches(ctx: &Context, graph: &Graph) -> Result<Vec<(String, u32)>> {
    let nodes = driver_nodes(graph)?;
    // SAFETY: the graph keeps its nodes and their functions.
    let mut all = ctx.with_current(|| unsafe {
        Vec::from_iter(nodes.iter().map(|&node| {
            let params: sys::CUDA_KERNEL_NODE_PARAMS =
                raw::output(|it| sys::cuGraphKernelNodeGetParams_v2(node, it));
            let mut name = ptr::null();
            raw::check(sys::cuFuncGetName(&mut name, params.func));
            let name = CStr::from_ptr(name).to_string_lossy().into_owned();
            (name, params.gridDimX)
        }))
    })?;
    all.sort();
    Ok(all)
}

/// Buffers that can be put back, so that a graph's results can be held against eager ones.
pub struct Bench {
    pub ctx: Context,
    pub stream: Stream,
    pub k: Basic,
    pub awkward: Module,
    /// Slices of `all`.
    pub x: [Buffer<u32>; 8],
    all: Buffer<u32>,
    start: Buffer<u32>,
}

impl Bench {
    pub fn new() -> Result<Self> {
        let (ctx, stream, k) = setup()?;
        let words = (1..=8 * WORDS as u32).map(|it| it.wrapping_mul(0x9e37_79b1) >> 7);
        let words = Vec::from_iter(words);
        let (all, start) = (ctx.buffer_from(&words)?, ctx.buffer_from(&words)?);
        Ok(Self {
            awkward: ctx.load_module(kernels::styles::AWKWARD)?,
            x: std::array::from_fn(|at| all.slice(at * WORDS..(at + 1) * WORDS).unwrap()),
            ctx,
            stream,
            k,
            all,
            start,
        })
    }

    /// The kernel `awkward_NAME` in two blocks, from one buffer to another.
    pub fn op(&self, name: &str, from: usize, to: usize) -> Op {
        self.op_with(name, [from, to], Launch::new(2, 64), WORDS as u32)
    }

    pub fn op_with(&self, name: &str, [from, to]: [usize; 2], launch: Launch, n: u32) -> Op {
        assert!(from != to && n as usize <= WORDS);
        let name = format!("awkward_{name}");
        let kernel = self.awkward.kernel::<(Out<u32>, In<u32>, u32)>(&name);
        // SAFETY: each of these kernels touches at most `n` words of its two buffers.
        unsafe {
            kernel
                .unwrap()
                .call(launch, (&self.x[to], &self.x[from], n))
        }
    }

    pub fn graph(&self, ops: &[Op]) -> Result<(Graph, Vec<OpId>)> {
        chain(&mut self.ctx.stream()?, ops.iter().cloned())
    }

    /// An exec of `ops`, which has been checked against them.
    #[track_caller]
    pub fn exec(&self, ops: &[Op], options: OptimizeOptions) -> Result<(GraphExec, Vec<OpId>)> {
        let (graph, ids) = self.graph(ops)?;
        let exec = graph.optimize_with(options)?.instantiate()?;
        self.check(&exec, ops)?;
        Ok((exec, ids))
    }

    /// Asserts that a launch leaves what `ops` do when they run eagerly.
    #[track_caller]
    pub fn check(&self, exec: &GraphExec, ops: &[Op]) -> Result<()> {
        let expected = self.after(|| enqueue_all(&mut &self.stream, ops))?;
        assert!(expected != self.after(|| Ok(()))?, "nothing was written");
        let found = self.after(|| exec.launch(&self.stream))?;
        let wrong = found.iter().zip(&expected).position(|(a, b)| a != b);
        assert_eq!(wrong, None, "the first wrong word: {:?}", exec.report());
        Ok(())
    }

    fn after(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<u32>> {
        (&self.stream).enqueue(Op::copy(&self.start, &self.all))?;
        work()?;
        self.stream.read(&self.all)
    }
}

/// A module with the kernel `k(x, n)`, whose arguments are in `%x` and `%n`.
pub fn ptx(attributes: &str, body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_70\n.address_size 64\n\
         .visible .entry k(.param .u64 x, .param .u32 n) {attributes} {{\n\
         .reg .b64 %x, %y;\n.reg .b32 %n, %v;\n.reg .f32 %f;\n.reg .pred %p;\n\
         ld.param.u64 %x, [x];\nld.param.u32 %n, [n];\ncvta.to.global.u64 %x, %x;\n\
         {body}\nret;\n}}\n"
    )
}

/// A body for [`ptx`] that adds `n` to `x[0]`.
pub const ADD: &str = "ld.global.u32 %v, [%x];\nadd.u32 %v, %v, %n;\nst.global.u32 [%x], %v;";
