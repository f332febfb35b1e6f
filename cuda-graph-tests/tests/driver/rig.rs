//! What every test starts from: two streams, a word of device memory, and kernels that change it.

pub use std::ptr::{null, null_mut};
use std::{
    ffi::c_void,
    panic,
    sync::{Mutex, OnceLock},
    thread,
};

pub use cuda_graph_sys::*;
pub use cuda_graph_tests::{
    cases,
    raw::{self, Context, Event, Exec, Gate, Graph, Memory, Stream, check, output, param},
};

pub const SUCCESS: CUresult = CUresult::CUDA_SUCCESS;
pub const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;
pub const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
pub const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
pub const NOT_READY: CUresult = CUresult::CUDA_ERROR_NOT_READY;
pub const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;
pub const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;

pub const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub const LOCAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
pub const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

pub const LEGACY_STREAM: CUstream = null_mut();

/// A kernel launch that changes the word.
#[derive(Clone, Copy)]
pub enum Work {
    Add(u32),
    Multiply(u32),
    /// Takes a GPU some 20 ms, so that later work which did not wait would get in first.
    SlowAdd(u32),
}
pub use Work::*;

pub struct Rig {
    pub ctx: Context,
    pub main: CUstream,
    pub side: CUstream,
    pub event: CUevent,
    /// The first word of 256 zeroed bytes.
    pub word: CUdeviceptr,
    kernels: [CUfunction; 3],
    memory: Memory,
    _handles: ([Stream; 2], Event),
}

impl Rig {
    pub fn new() -> Self {
        let ctx = Context::new(0);
        let (streams, memory) = ([ctx.stream(), ctx.stream()], ctx.zeroed(256));
        let event = ctx.event(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Self {
            main: streams[0].handle(),
            side: streams[1].handle(),
            event: event.handle(),
            word: memory.address(),
            kernels: ["atomic_add_u32", "mul_u32", "slow_add_u32"].map(|name| kernel(&ctx, name)),
            memory,
            _handles: (streams, event),
            ctx,
        }
    }

    /// The word, once all work has finished.
    #[track_caller]
    pub fn value(&self) -> u32 {
        self.ctx.synchronize();
        self.value_now()
    }

    #[track_caller]
    pub fn value_now(&self) -> u32 {
        self.memory.read()[0]
    }

    /// Lends `work`, on one thread, as a node's parameters.
    pub fn with_params<T>(&self, work: Work, take: impl FnOnce(CUDA_KERNEL_NODE_PARAMS) -> T) -> T {
        let [add, multiply, slow_add] = self.kernels;
        let (function, operands) = match work {
            Add(by) => (add, vec![by]),
            Multiply(by) => (multiply, vec![by, 1]),
            SlowAdd(by) => (slow_add, vec![by, 20_000]),
        };
        let mut params: Vec<*mut c_void> = vec![param(&self.word)];
        params.extend(operands.iter().map(param));
        take(raw::kernel_node_params(function, 1, 1, &params))
    }

    pub fn try_launch(&self, stream: CUstream, work: Work) -> CUresult {
        self.try_launch_sized(stream, work, 1, 1)
    }

    pub fn try_launch_sized(&self, on: CUstream, work: Work, grid: u32, block: u32) -> CUresult {
        self.with_params(work, |node| {
            let (f, params, extra) = (node.func, node.kernelParams, null_mut());
            cu!(cuLaunchKernel(
                f, grid, 1, 1, block, 1, 1, 0, on, params, extra
            ))
        })
    }

    /// Launches on the main stream.
    #[track_caller]
    pub fn launch(&self, work: Work) {
        check(self.try_launch(self.main, work));
    }

    /// Launches an exec on the main stream.
    #[track_caller]
    pub fn replay(&self, exec: &Exec) {
        ok!(cuGraphLaunch(exec.handle(), self.main));
    }

    /// Launches an exec on the main stream, and gives the word afterwards.
    #[track_caller]
    pub fn value_after(&self, exec: &Exec) -> u32 {
        self.replay(exec);
        self.value()
    }

    /// Begins a thread-local capture of the main stream.
    #[track_caller]
    pub fn begin(&self) {
        ok!(cuStreamBeginCapture_v2(self.main, LOCAL));
    }

    /// Ends a stream's capture, and gives the result and the graph, if there is one.
    pub fn end_on(&self, stream: CUstream) -> (CUresult, Option<Graph>) {
        let mut graph = null_mut();
        let result = cu!(cuStreamEndCapture(stream, &mut graph));
        let owner = (!graph.is_null()).then(|| cu!(Graph::from_handle(&self.ctx, graph)));
        (result, owner)
    }

    /// Ends the main stream's capture, and discards the graph.
    pub fn end(&self) -> CUresult {
        self.end_on(self.main).0
    }

    #[track_caller]
    pub fn capture(&self, record: impl FnOnce()) -> Graph {
        self.begin();
        record();
        let (result, graph) = self.end_on(self.main);
        check(result);
        graph.expect("a graph")
    }

    #[track_caller]
    pub fn chain(&self, works: &[Work]) -> Graph {
        self.capture(|| works.iter().for_each(|work| self.launch(*work)))
    }

    /// Breaks a stream's open capture.
    #[track_caller]
    pub fn break_capture(&self, stream: CUstream) {
        assert_eq!(cu!(cuStreamSynchronize(stream)), UNSUPPORTED);
    }

    /// Makes `waiter` wait for what `source` has been sent so far.
    pub fn try_order(&self, source: CUstream, waiter: CUstream) -> CUresult {
        ok!(cuEventRecord(self.event, source));
        cu!(cuStreamWaitEvent(waiter, self.event, 0))
    }

    /// The graph of the main stream's open capture, and the nodes that the next one will follow.
    pub fn open_capture(&self) -> (CUgraph, Vec<CUgraphNode>) {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut graph, mut last, mut count) = (null_mut(), null(), 0);
        ok!(cuStreamGetCaptureInfo_v3(
            self.main,
            &mut status,
            null_mut(),
            &mut graph,
            &mut last,
            null_mut(),
            &mut count
        ));
        (graph, (0..count).map(|i| cu!(*last.add(i))).collect())
    }

    pub fn add_kernel(&self, graph: CUgraph, after: &[CUgraphNode], work: Work) -> CUgraphNode {
        let (after, count) = (list(after), after.len());
        self.with_params(work, |params| {
            output(|node| cu!(cuGraphAddKernelNode_v2(node, graph, after, count, &params)))
        })
    }

    pub fn try_set_kernel(&self, exec: &Exec, node: CUgraphNode, work: Work) -> CUresult {
        self.with_params(work, |params| {
            cu!(cuGraphExecKernelNodeSetParams_v2(
                exec.handle(),
                node,
                &params
            ))
        })
    }

    /// Runs `call` on another thread, in the same context.
    pub fn elsewhere<T: Send>(&self, call: impl FnOnce() -> T) -> T {
        on_new_thread(|| {
            self.ctx.make_current();
            call()
        })
    }
}

/// A kernel of `kernels::BASIC`, which is compiled once for all tests.
pub fn kernel(ctx: &Context, name: &str) -> CUfunction {
    static MODULE: OnceLock<Mutex<raw::Module>> = OnceLock::new();
    let module = MODULE.get_or_init(|| Mutex::new(ctx.load_module(kernels::BASIC)));
    module.lock().unwrap().function(name)
}

/// Runs `call` on a thread with no current context, and waits for it.
pub fn on_new_thread<T: Send>(call: impl FnOnce() -> T) -> T {
    struct Lent<F>(F);
    // SAFETY: the closures hold driver handles, which any thread may use, and their lender waits.
    unsafe impl<F> Send for Lent<F> {}

    let lent = Lent(call);
    let outcome = thread::scope(|scope| {
        let call = move || {
            let whole = lent;
            whole.0()
        };
        scope.spawn(call).join()
    });
    outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// The driver's form of a list, which is null when empty.
pub fn list<T>(items: &[T]) -> *const T {
    if items.is_empty() {
        null()
    } else {
        items.as_ptr()
    }
}

/// The numbers of nodes and of edges.
pub fn shape(graph: CUgraph) -> (usize, usize) {
    let (from, to, data) = (null_mut(), null_mut(), null_mut());
    (
        output(|count| cu!(cuGraphGetNodes(graph, null_mut(), count))),
        output(|count| cu!(cuGraphGetEdges_v2(graph, from, to, data, count))),
    )
}

pub fn first_node(graph: &Graph) -> CUgraphNode {
    output(|node| cu!(cuGraphGetNodes(graph.handle(), node, &mut 1)))
}

/// The result of instantiating; an exec is destroyed at once.
pub fn try_instantiate(graph: &Graph) -> CUresult {
    let mut exec = null_mut();
    let result = cu!(cuGraphInstantiateWithFlags(&mut exec, graph.handle(), 0));
    if result == SUCCESS {
        ok!(cuGraphExecDestroy(exec));
    }
    result
}

pub fn try_clone(graph: &Graph) -> CUresult {
    cu!(cuGraphClone(&mut null_mut(), graph.handle()))
}

pub fn try_add_child(parent: CUgraph, child: &Graph) -> CUresult {
    cu!(cuGraphAddChildGraphNode(
        &mut null_mut(),
        parent,
        null(),
        0,
        child.handle()
    ))
}

/// The result of a whole update, and the driver's reason.
pub fn try_update(exec: &Exec, graph: &Graph) -> (CUresult, CUgraphExecUpdateResult) {
    let mut info = CUgraphExecUpdateResultInfo::default();
    let result = cu!(cuGraphExecUpdate_v2(
        exec.handle(),
        graph.handle(),
        &mut info
    ));
    (result, info.result)
}
