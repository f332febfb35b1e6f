//! The raw driver at its best: the context stays current, and arguments are laid out beforehand.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use cuda_graph_sys as sys;
use cuda_graph_tests::raw::{self, check, param};

use crate::steps::bumps::{BLOCK, Bumps, GRID, LEN};
use crate::variant::{Key, Variant};

pub struct Raw {
    stream: raw::Stream,
    bump: sys::CUfunction,
    _module: raw::Module,
    ctx: raw::Context,
}

impl Raw {
    pub fn new() -> Self {
        let ctx = raw::Context::new(0);
        let module = ctx.load_module(kernels::BENCH);
        Self {
            stream: ctx.stream(),
            bump: module.function("bump"),
            _module: module,
            ctx,
        }
    }

    /// A variant that works on the raw stream.
    pub fn variant<'a>(&'a self, key: Key, mut run: impl FnMut() + 'a) -> Variant<'a> {
        let run = move || {
            run();
            Ok(())
        };
        Variant::new(key, run, || {
            self.stream.synchronize();
            Ok(())
        })
    }
}

/// The launches of a [`Bumps`]. Variants wait for them while the buffers are still borrowed.
pub struct RawBumps<'a> {
    raw: &'a Raw,
    /// For each launch, pointers into `arguments`.
    params: Vec<[*mut c_void; 2]>,
    arguments: Vec<(sys::CUdeviceptr, Cell<u32>)>,
}

impl<'a> RawBumps<'a> {
    pub fn new(raw: &'a Raw, bumps: &'a Bumps) -> Self {
        let arguments = bumps.targets().map(|x| (x.as_raw(), Cell::new(LEN)));
        let arguments: Vec<_> = arguments.collect();
        let params = arguments.iter().map(|(x, len)| [param(x), param(len)]);
        Self {
            raw,
            params: params.collect(),
            arguments,
        }
    }

    /// Has the first `count` launches cover `len` elements.
    pub fn shorten(&self, count: usize, len: u32) {
        for (_, argument) in &self.arguments[..count] {
            argument.set(len.min(LEN));
        }
    }

    pub fn enqueue(&self) {
        let (bump, stream) = (self.raw.bump, self.raw.stream.handle());
        for params in &self.params {
            // SAFETY: `bump` takes a buffer, and a count that is at most its length.
            check(unsafe { raw::launch(bump, GRID, BLOCK, stream, params) });
        }
    }

    pub fn capture(&self) -> raw::Graph {
        self.raw.stream.capture(|| self.enqueue())
    }

    /// `exec` must have been made from these launches.
    pub fn launch(&self, exec: &raw::Exec) {
        // SAFETY: the module and the buffers are borrowed.
        unsafe { exec.launch(&self.raw.stream) };
    }

    pub fn node_params(&self, index: usize) -> sys::CUDA_KERNEL_NODE_PARAMS {
        raw::kernel_node_params(self.raw.bump, GRID, BLOCK, &self.params[index])
    }

    /// The launches as a chain, with their nodes in order.
    pub fn chain(&self) -> (raw::Graph, Vec<sys::CUgraphNode>) {
        let (graph, mut nodes) = (self.raw.ctx.graph(), Vec::new());
        for index in 0..self.params.len() {
            let (after, count) = nodes
                .last()
                .map_or((ptr::null(), 0), |last| (ptr::from_ref(last), 1));
            let params = self.node_params(index);
            // SAFETY: the graph is alive, and `after` points to `count` of its nodes.
            let node = raw::output(|node| unsafe {
                sys::cuGraphAddKernelNode_v2(node, graph.handle(), after, count, &params)
            });
            nodes.push(node);
        }
        (graph, nodes)
    }

    /// A variant that replays a plain capture.
    pub fn replay(self, workload: &'static str) -> Variant<'a> {
        let (raw, exec) = (self.raw, self.capture().instantiate());
        raw.variant((workload, "raw"), move || self.launch(&exec))
    }
}
