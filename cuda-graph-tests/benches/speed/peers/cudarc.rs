//! cudarc, with the same PTX and the same buffers, and with its event tracking off.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaStream, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::Outcome;
use crate::steps::bumps::{BLOCK, Bumps, GRID, LEN};
use crate::variant::Variant;

pub struct Cudarc {
    stream: Arc<CudaStream>,
    bump: CudaFunction,
}

impl Cudarc {
    pub fn new() -> Outcome<Self> {
        let ctx = CudaContext::new(0)?;
        // SAFETY: cudarc owns no memory here, and has one stream.
        unsafe { ctx.disable_event_tracking() };
        let module = ctx.load_module(Ptx::from_src(kernels::BENCH))?;
        Ok(Self {
            stream: ctx.new_stream()?,
            bump: module.load_function("bump")?,
        })
    }

    /// A variant that works on cudarc's stream.
    pub fn variant<'a>(
        &'a self,
        workload: &'static str,
        run: impl FnMut() -> Outcome + 'a,
    ) -> Variant<'a> {
        Variant::new((workload, "cudarc"), run, || {
            Ok(self.stream.synchronize()?)
        })
    }

    pub fn enqueue(&self, bumps: &Bumps) -> Outcome {
        let config = LaunchConfig {
            grid_dim: (GRID, 1, 1),
            block_dim: (BLOCK, 1, 1),
            shared_mem_bytes: 0,
        };
        for buffer in bumps.targets() {
            let (address, len) = (buffer.as_raw(), LEN);
            let mut launch = self.stream.launch_builder(&self.bump);
            // SAFETY: `bump` takes a buffer and its length. Variants wait while it is borrowed.
            unsafe { launch.arg(&address).arg(&len).launch(config) }?;
        }
        Ok(())
    }

    pub fn capture(&self, bumps: &Bumps) -> Outcome<CudaGraph> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        self.stream.begin_capture(mode)?;
        let enqueued = self.enqueue(bumps);
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0));
        enqueued?;
        Ok(graph?.ok_or("cudarc captured nothing")?)
    }

    /// A variant that replays a plain capture.
    pub fn replay<'a>(&'a self, workload: &'static str, bumps: &'a Bumps) -> Outcome<Variant<'a>> {
        let graph = self.capture(bumps)?;
        Ok(self.variant(workload, move || Ok(graph.launch()?)))
    }
}
