//! What most tests of `cuda_graph` begin with.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, Error, ErrorKind, Graph, GraphCapture, In, InOut,
    Kernel, Launch, Module, Op, Out, Result, Stream, sys,
};

use crate::{host_driver, raw};

type Sum = (Out<u32>, In<u32>, In<u32>, u32);

/// The kernels of `basic.cu` that most tests use, as safe functions that make ops.
#[derive(Clone, Debug)]
pub struct Basic {
    /// The module, for the other kernels in it.
    pub module: Module,
    add: Kernel<(InOut<u32>, u32, u32)>,
    mul: Kernel<(InOut<u32>, u32, u32)>,
    sum: Kernel<Sum>,
    slow_add: Kernel<(InOut<u32>, u32, u32)>,
    less_than: Kernel<(Out<u32>, In<u32>, u32)>,
}

impl Basic {
    /// Loads the module.
    pub fn load(ctx: &Context) -> Result<Self> {
        let module = ctx.load_module(kernels::BASIC)?;
        Ok(Self {
            add: module.kernel("add_u32")?,
            mul: module.kernel("mul_u32")?,
            sum: module.kernel("sum_u32")?,
            slow_add: module.kernel("slow_add_u32")?,
            less_than: module.kernel("less_than")?,
            module,
        })
    }

    /// `x[i] += by`.
    pub fn add(&self, x: &Buffer<u32>, by: u32) -> Op {
        // SAFETY: the kernel updates the elements of `x`.
        unsafe {
            self.add
                .call(Launch::linear(x.len()), (x, by, x.len() as u32))
        }
    }

    /// `x[i] *= by`.
    pub fn mul(&self, x: &Buffer<u32>, by: u32) -> Op {
        // SAFETY: the kernel updates the elements of `x`.
        unsafe {
            self.mul
                .call(Launch::linear(x.len()), (x, by, x.len() as u32))
        }
    }

    /// `out[i] = a[i] + b[i]`, as far as all three reach.
    pub fn sum(&self, out: &Buffer<u32>, a: &Buffer<u32>, b: &Buffer<u32>) -> Op {
        let len = out.len().min(a.len()).min(b.len());
        // SAFETY: each buffer has `len` elements.
        unsafe { self.sum.call(Launch::linear(len), (out, a, b, len as u32)) }
    }

    /// `x[0] += by`, with a sleep on a GPU between the read and the write.
    pub fn slow_add(&self, x: &Buffer<u32>, by: u32, micros: u32) -> Op {
        assert!(!x.is_empty());
        // SAFETY: the kernel updates one element.
        unsafe { self.slow_add.call(Launch::new(1, 1), (x, by, micros)) }
    }

    /// `flag[0] = x[0] < bound`.
    pub fn less_than(&self, flag: &Buffer<u32>, x: &Buffer<u32>, bound: u32) -> Op {
        assert!(!flag.is_empty() && !x.is_empty());
        // SAFETY: the kernel touches one element of each.
        unsafe { self.less_than.call(Launch::new(1, 1), (flag, x, bound)) }
    }
}

/// The first device, a stream on it, and the basic kernels.
pub fn setup() -> Result<(Context, Stream, Basic)> {
    let ctx = Context::new(0)?;
    let (stream, basic) = (ctx.stream()?, Basic::load(&ctx)?);
    Ok((ctx, stream, basic))
}

/// The nodes of the driver's own graph.
pub fn driver_nodes(graph: &Graph) -> Result<Vec<sys::CUgraphNode>> {
    let (handle, mut count) = (graph.as_raw()?, 0);
    // SAFETY: the graph is alive, and with no list the call only counts.
    raw::check(unsafe { sys::cuGraphGetNodes(handle, ptr::null_mut(), &mut count) });
    let mut nodes = vec![ptr::null_mut(); count];
    // SAFETY: the list has room for `count` nodes.
    raw::check(unsafe { sys::cuGraphGetNodes(handle, nodes.as_mut_ptr(), &mut count) });
    Ok(nodes)
}

/// The graph of what `step` enqueues.
pub fn capture<R>(
    stream: &mut Stream,
    step: impl FnOnce(&mut GraphCapture<'_>) -> Result<R>,
) -> Result<Graph> {
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    step(&mut capture)?;
    capture.end()
}

/// Asserts that `outcome` is an error of this kind, whose message has all of `words`.
#[track_caller]
pub fn assert_refused<T, E: Into<Error>>(outcome: Result<T, E>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome.map_err(Into::into) else {
        panic!("expected an error of kind {kind:?}, with {words:?}");
    };
    let message = error.to_string();
    assert_eq!(error.kind(), kind, "{message}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}

/// Runs `test`, and on the host driver asserts that it leaves no handle behind.
#[track_caller]
pub fn without_leaks(test: impl FnOnce() -> Result<()>) -> Result<()> {
    let live = || host_driver::is_present().then(|| host_driver::live(None));
    let before = live();
    test()?;
    assert_eq!(live(), before, "driver handles were leaked");
    Ok(())
}

/// On the host driver, waits until dropped graphs of other code have let go of what ours gave them.
/// The driver does that on a thread of its own.
pub fn await_user_objects() -> Result<()> {
    let start = Instant::now();
    while host_driver::is_present() && host_driver::live(Some("user object")) > 0 {
        assert!(start.elapsed() < Duration::from_secs(10), "never released");
        thread::sleep(Duration::from_micros(100));
    }
    Context::new(0)?.trim_memory()
}

/// Holds back a stream's later work until it is dropped.
///
/// Declare it after the context and the streams, so that it opens before they are dropped.
#[derive(Debug)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    /// Enqueues a host callback that waits for the gate to open.
    pub fn shut(mut queue: impl Enqueue) -> Result<Self> {
        let gate = Self(Arc::default());
        let shared = Arc::clone(&gate.0);
        queue.enqueue(Op::host(move || {
            let (open, changed) = &*shared;
            drop(changed.wait_while(open.lock().unwrap(), |open| !*open));
        }))?;
        Ok(gate)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let (open, changed) = &*self.0;
        *open.lock().unwrap() = true;
        changed.notify_all();
    }
}
