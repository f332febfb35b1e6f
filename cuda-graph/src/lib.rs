//! CUDA graphs for Rust: record GPU work once, and replay it with one launch.
//!
//! - **Misuse does not compile.** Work goes [`Stream`] → [`GraphCapture`] → [`Graph`] →
//!   [`GraphExec`], and nothing that a graph uses can be freed under it.
//! - **A launch costs what the raw driver's does.** On an H200 it takes 1.02× the host time. An eager
//!   kernel and building a graph take about 1.1×, and setting a node's arguments about 1.3×.
//! - **Faster replay than a plain capture.** Each [`Op`] knows what it reads and writes, so
//!   [`Graph::optimize`] can run independent work side by side, and start kernels early.
//!
//! ```
//! use cuda_graph::{CaptureMode, Context, Enqueue, In, InOut, Launch};
//!
//! # let ptx = include_str!("axpy.ptx");
//! let ctx = Context::new(0)?;
//! let mut stream = ctx.stream()?;
//! let axpy = ctx.load_module(ptx)?.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
//! let x = ctx.buffer_from(&[1.0f32; 1024])?;
//! let y = ctx.buffer_zeroed::<f32>(1024)?;
//!
//! let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
//! // SAFETY: axpy reads 1024 elements of x, updates 1024 of y and touches nothing else.
//! capture.enqueue(unsafe { axpy.call(Launch::linear(1024), (2.0, &x, &y, 1024)) })?;
//! let exec = capture.end()?.optimize()?.instantiate()?;
//! drop(x); // the exec keeps it
//!
//! for _ in 0..3 {
//!     exec.launch(&stream)?;
//! }
//! assert_eq!(stream.read(&y)?[0], 6.0);
//! # Ok::<(), cuda_graph::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | allocate, and load kernels | [`Context`], [`Buffer`], [`PinnedBuffer`], [`Kernel`] |
//! | pass structs, parts of grids, host memory and tensor maps | [`Struct`], [`Strided`], [`Atomic`], [`Mapped`], [`Tiled`] |
//! | set a `__constant__` or `__device__` variable | [`Module::global`] |
//! | write a step that runs eagerly, captured or refreshed | [`Op`], [`Enqueue`], [`current_stream`] |
//! | fork, branch and loop on the device, and take temporaries | [`EnqueueExt`] |
//! | change arguments between launches | [`GraphExec::refresh`], [`GraphExec::set`], [`GraphExec::update`] |
//! | find the fastest plan by timing several | [`Graph::tune`] |
//! | find races, and see or time a graph | [`Graph::validate`], [`Graph::to_dot`], [`Graph::profile`] |
//! | record cuBLAS or another library | [`Foreign`] |
//! | optimize what other libraries recorded | [`Graph::lift`], [`Lift`] |
//! | cache a graph for each shape, pad batches, and `await` | [`engine`] |
//! | test that a graph gives what its step gives eagerly | [`ReplayCheck`] |
//!
//! Work on different streams is ordered only by [`Event`]s, as in CUDA.
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `bindgen` (default) | Generates the driver's declarations from the installed `cuda.h`, in place of the checked-in copy. |
//! | `compressed-fatbin` | Lets the optimizer use the PTX in compressed fatbins. |
//! | `cudarc` | `from_cudarc` for contexts, streams, buffers and kernels, and `CudarcExt` for its launches. |
//! | `dynamic-loading` | Loads the driver at run time. Where there is none, [`Context::new`] gives an error. |
//! | `tracing` | Spans for capture, instantiation, updates and cache decisions. |

#![warn(missing_docs, missing_debug_implementations)]

// Bottom up: each module imports only from those above it.
mod error;
mod util;

mod raw;

mod order;

mod timeline;

mod resource;

mod op;

mod optimize;

mod lower;

mod record;

mod stream;

mod graph;

mod exec;

mod inspect;

mod embedding;

pub mod engine;

mod awaiting;

#[cfg(feature = "cudarc")]
mod cudarc;

/// Plain data, which buffers hold and kernels take by value.
pub use bytemuck::Pod;
/// What [`Pod`] needs: a value whose bytes are all zero is valid.
pub use bytemuck::Zeroable;
/// The raw driver, whose handles the `as_raw` and `from_raw` methods give and take.
pub use cuda_graph_sys as sys;

#[cfg(feature = "cudarc")]
pub use cudarc::CudarcExt;
pub use error::{BoxError, Error, ErrorKind, Rejected, Result};
pub use exec::{GraphExec, InstantiateOptions, LazyExec, TuneOptions, Update};
pub use graph::{
    CaptureMode, EnqueueExt, Foreign, ForeignOutput, Fork, Graph, GraphCapture, GraphId, Lift,
    LiftReport, LoopLimit, Predicate, Scope, TriedPlan, TuneReport, Writes,
};
pub use inspect::{
    Difference, Edge, EdgeCause, Finding, FindingKind, Node, OptimizeReport, Profile, ReplayCheck,
    ReplayReport, Validation,
};
pub use op::{
    Access, Arg, Atomic, Condition, Dims, Dynamic, In, InOut, Kernel, Launch, Mapped, Nullable, Op,
    OpId, OpKind, Out, Param, PinnedSlices, Planes, Region, Rows, Signature, Strided, Struct,
    TensorMap, Tiled, Tiling,
};
pub use optimize::{EarlyTrigger, FullEdgeReason, OptimizeOptions, UnmergedReason};
pub use record::Enqueue;
pub use resource::{
    Buffer, Context, Event, GraphMemory, KernelAttributes, Module, PinnedBuffer, PinnedGuard,
    Storage,
};
pub use stream::{
    PerThreadStream, Stream, StreamHandle, current_stream, set_current_stream, with_current_stream,
};
