//! What all workloads share.

use cuda_graph::{
    Buffer, CaptureMode, Context, Graph, GraphExec, Module, Pod, Result, StreamHandle,
};

use crate::peers::{cudarc::Cudarc, raw::Raw};
use crate::steps::Step;
use crate::variant::{Key, Variant};
use crate::{Outcome, baseline};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Only checks the outputs, at reduced sizes.
    Check,
    /// Also runs all the code that times and reports, but shows no figure.
    Rehearse,
    Measure,
}

pub struct Rig {
    pub ctx: Context,
    pub stream: StreamHandle,
    /// The kernels of `bench.cu`.
    pub module: Module,
    pub raw: Raw,
    pub cudarc: Cudarc,
    pub mode: Mode,
}

impl Rig {
    pub fn new(mode: Mode) -> Outcome<Self> {
        let ctx = Context::new(0)?;
        Ok(Self {
            stream: ctx.stream()?.handle(),
            module: ctx.load_module(kernels::BENCH)?,
            raw: Raw::new(),
            cudarc: Cudarc::new()?,
            mode,
            ctx,
        })
    }

    pub fn describe(&self) -> String {
        let (major, minor) = self.ctx.driver_version();
        let build = if cfg!(debug_assertions) {
            ", DEBUG BUILD"
        } else {
            ""
        };
        format!("{}, CUDA {major}.{minor}{build}", self.ctx.name())
    }

    pub fn size<T>(&self, full: T, reduced: T) -> T {
        match self.mode {
            Mode::Measure => full,
            Mode::Check | Mode::Rehearse => reduced,
        }
    }

    /// A buffer of zeros for a step.
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        match baseline::is_assigned() {
            true => self.ctx.buffer_unpooled(len),
            false => self.ctx.buffer_zeroed(len),
        }
    }

    pub fn is_timing(&self) -> bool {
        self.mode != Mode::Check
    }

    pub fn capture(&self, step: &impl Step) -> Result<Graph> {
        let mut capture = self.stream.begin_capture(CaptureMode::ThreadLocal)?;
        step.enqueue(&mut capture)?;
        capture.end()
    }

    /// A variant that works on our stream.
    pub fn variant<'a>(
        &'a self,
        key: Key,
        mut run: impl FnMut() -> Result<()> + 'a,
    ) -> Variant<'a> {
        Variant::new(key, move || Ok(run()?), || Ok(self.stream.synchronize()?))
    }

    pub fn eager<'a>(&'a self, workload: &'static str, step: &'a impl Step) -> Variant<'a> {
        self.variant((workload, "eager"), || step.run_eagerly(&self.stream))
    }

    /// A variant that launches `graph`.
    pub fn replay(&self, key: Key, graph: Graph) -> Result<Variant<'_>> {
        let exec: GraphExec = graph.instantiate()?;
        Ok(self.variant(key, move || exec.launch(&self.stream)))
    }
}
