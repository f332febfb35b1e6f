//! A stand-in for a tensor framework, which allocates each op's output through cudarc.

use std::sync::Arc;

use cuda_graph::{
    BoxError, CaptureMode, Context, Enqueue, EnqueueExt, Foreign, Graph, Lift, OptimizeOptions,
    Rejected, Result, Stream, Writes,
};
use cudarc::driver::{
    CudaContext, CudaModule, CudaSlice, CudaStream, DevicePtr, DeviceRepr, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;

pub type Outcome<T = ()> = Result<T, BoxError>;
pub type Tensor = CudaSlice<u32>;

/// The tests keep it, and the tensors that a graph uses, until their launches have finished.
pub struct Framework {
    pub ctx: Context,
    /// The same stream as `queue`.
    pub stream: Stream,
    pub queue: Arc<CudaStream>,
    open: Arc<CudaModule>,
    closed: Arc<CudaModule>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    Word(u32),
    Wide(u64),
    Product(Product),
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Product([u64; 4]);

// SAFETY: it is plain data, laid out as the kernel's struct.
unsafe impl DeviceRepr for Product {}

/// Knows the framework's PTX, and nothing of the closed library.
pub fn with_ptx() -> Lift {
    Lift::new().ptx(kernels::TENSORS)
}

pub fn vouched() -> Lift {
    with_ptx().vouch("closed_prod*", Writes::Fresh)
}

/// Every rewrite, on many lanes.
pub fn everything() -> OptimizeOptions {
    let options = OptimizeOptions::new().lanes(8).specialize(true);
    options.late_wait(true)
}

pub fn lift(graph: Graph, known: &Lift) -> Result<Graph, Rejected<Graph>> {
    // SAFETY: the tests register only their kernels' PTX, pass pointers as such, and vouch truly.
    unsafe { graph.lift(known) }
}

impl Framework {
    pub fn new() -> Outcome<Self> {
        let theirs = CudaContext::new(0)?;
        // SAFETY: there is one stream.
        unsafe { theirs.disable_event_tracking() };
        let (queue, ctx) = (theirs.new_stream()?, Context::from_cudarc(&theirs)?);
        Ok(Self {
            // SAFETY: cudarc begins no capture.
            stream: unsafe { Stream::from_cudarc(&ctx, &queue) }?,
            open: theirs.load_module(Ptx::from_src(kernels::TENSORS))?,
            closed: theirs.load_module(Ptx::from_src(kernels::CLOSED))?,
            ctx,
            queue,
        })
    }

    /// Runs or records `step` as one foreign call, with nothing declared.
    pub fn call(&self, q: &mut impl Enqueue, step: impl FnOnce() -> Outcome) -> Result<()> {
        let work = Foreign::new("step").keep((self.open.clone(), self.closed.clone()));
        // SAFETY: the step's work goes to this stream, and the tests keep its tensors or the guard on.
        unsafe { q.foreign(work, |_| step()) }.map(drop)
    }

    pub fn record(&self, step: impl FnOnce() -> Outcome) -> Result<Graph> {
        let stream = self.stream.handle();
        let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
        self.call(&mut capture, step)?;
        capture.end()
    }

    pub fn tensor<T: DeviceRepr>(&self, values: &[T]) -> Outcome<CudaSlice<T>> {
        let tensor = self.queue.clone_htod(values)?;
        self.queue.synchronize()?;
        Ok(tensor)
    }

    pub fn write<T: DeviceRepr>(&self, tensor: &mut CudaSlice<T>, values: &[T]) -> Outcome {
        self.queue.memcpy_htod(values, tensor)?;
        Ok(self.queue.synchronize()?)
    }

    pub fn read(&self, tensor: &Tensor) -> Outcome<Vec<u32>> {
        let values = self.queue.clone_dtoh(tensor)?;
        self.queue.synchronize()?;
        Ok(values)
    }

    pub fn address<T>(&self, tensor: &CudaSlice<T>) -> u64 {
        tensor.device_ptr(&self.queue).0
    }

    pub fn pointer<T>(&self, tensor: &CudaSlice<T>) -> Argument {
        Argument::Wide(self.address(tensor))
    }

    pub fn empty(&self, len: usize) -> Outcome<Tensor> {
        // SAFETY: each op writes all of its output.
        Ok(unsafe { self.queue.alloc(len) }?)
    }

    /// Launches a kernel of either module. The tests give each its own arguments, within bounds.
    pub fn launch(&self, name: &str, threads: usize, arguments: &[Argument]) -> Outcome {
        let module = if name.starts_with("closed") {
            &self.closed
        } else {
            &self.open
        };
        let function = module.load_function(name)?;
        let mut launch = self.queue.launch_builder(&function);
        for argument in arguments {
            match argument {
                Argument::Word(it) => launch.arg(it),
                Argument::Wide(it) => launch.arg(it),
                Argument::Product(it) => launch.arg(it),
            };
        }
        let config = LaunchConfig {
            grid_dim: (threads.div_ceil(64) as u32, 1, 1),
            block_dim: (64, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: as said above.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    /// Allocates an output of `len` words, and launches a kernel with what `arguments` makes of it.
    pub fn op<const N: usize>(
        &self,
        name: &str,
        len: usize,
        arguments: impl FnOnce(Argument, Argument) -> [Argument; N],
    ) -> Outcome<Tensor> {
        let out = self.empty(len)?;
        self.launch(
            name,
            len,
            &arguments(self.pointer(&out), Argument::Word(len as u32)),
        )?;
        Ok(out)
    }

    /// `x * by + 1`.
    pub fn affine(&self, x: &Tensor, by: u32) -> Outcome<Tensor> {
        self.op("affine", x.len(), |out, n| {
            [self.pointer(x), out, Argument::Word(by), n]
        })
    }

    /// `3 * a + b`.
    pub fn combine(&self, a: &Tensor, b: &Tensor) -> Outcome<Tensor> {
        let len = a.len().min(b.len());
        self.op("combine", len, |out, n| {
            [self.pointer(a), self.pointer(b), out, n]
        })
    }

    /// `x = 5 * x + by`, from element `from` on.
    pub fn stir(&self, x: &Tensor, from: usize, by: u32) -> Outcome {
        let (start, len) = (self.address(x) + 4 * from as u64, x.len() - from);
        let arguments = [
            Argument::Wide(start),
            Argument::Word(by),
            Argument::Word(len as u32),
        ];
        self.launch("stir", len, &arguments)
    }

    /// A view of `x` with the two sizes and two strides of `shape`.
    pub fn strided(&self, shape: &CudaSlice<i64>, x: &Tensor) -> Outcome<Tensor> {
        let rank = Argument::Wide(2);
        self.op("strided", x.len(), |out, n| {
            [self.pointer(shape), rank, self.pointer(x), out, n]
        })
    }

    /// Calls `sum_range` or `reverse_range`.
    pub fn over_range(&self, name: &str, x: &Tensor, len: usize) -> Outcome<Tensor> {
        let end = Argument::Wide(self.address(x) + 4 * x.len() as u64);
        self.op(name, len, |out, _| [self.pointer(x), end, out])
    }

    /// `a * b + 7`, by the closed library, whose pointers are in a struct.
    pub fn product(&self, a: &Tensor, b: &Tensor) -> Outcome<Tensor> {
        let out = self.empty(a.len().min(b.len()))?;
        let fields = [
            out.len() as u64,
            self.address(a),
            self.address(b),
            self.address(&out),
        ];
        self.launch(
            "closed_product",
            out.len(),
            &[Argument::Product(Product(fields))],
        )?;
        Ok(out)
    }

    /// `x += 1`, and gives `2 * x`, by the closed library.
    pub fn advance(&self, x: &Tensor) -> Outcome<Tensor> {
        self.op("closed_advance", x.len(), |out, n| {
            [self.pointer(x), out, n]
        })
    }

    /// Copies as much as fits.
    pub fn store(&self, from: &Tensor, to: &Tensor) -> Outcome {
        let bytes = 4 * from.len().min(to.len());
        let (to, from, queue) = (self.address(to), self.address(from), self.queue.cu_stream());
        // SAFETY: both have that many bytes.
        Ok(unsafe { cudarc::driver::result::memcpy_dtod_async(to, from, bytes, queue) }?)
    }

    /// Launches `graph` once, and reads `out`.
    pub fn run(&self, graph: Graph, out: &Tensor) -> Outcome<Vec<u32>> {
        graph.instantiate()?.launch(&self.stream)?;
        self.read(out)
    }
}
