//! From a graph to an exec.

use super::GraphExec;
use crate::error::{Rejected, Result};
use crate::graph::Graph;
use crate::lower::Lowered;
use crate::raw::{self, ExecFlags, RawExec};
use crate::util::{span, unlocked};

/// Options for [`Graph::instantiate_with`]. All are off by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct InstantiateOptions {
    pub(crate) flags: ExecFlags,
}

impl InstantiateOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Before each launch, frees what foreign code allocated in the launch before and did not free.
    /// The memory comes back at the same address. Without this, such a graph launches only once.
    #[doc(alias = "CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH")]
    pub fn auto_free(mut self, on: bool) -> Self {
        self.flags.auto_free = on;
        self
    }

    /// Lets a kernel launch the exec, through [`GraphExec::as_raw`]. The graph may then hold only
    /// kernels, copies and fills.
    #[doc(alias = "CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH")]
    pub fn device_launch(mut self, on: bool) -> Self {
        self.flags.device_launch = on;
        self
    }

    /// Runs kernels at their own priority instead of the launching stream's. This is implied when
    /// any op sets [`Launch::priority`](crate::Launch::priority).
    #[doc(alias = "CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY")]
    pub fn node_priority(mut self, on: bool) -> Self {
        self.flags.node_priority = on;
        self
    }
}

impl Graph {
    /// Makes the graph ready to launch.
    ///
    /// This does not look for races; [`validate`](Self::validate) does.
    ///
    /// # Errors
    ///
    /// The graph has no ops, or the driver refuses it. The error hands the graph back.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn instantiate(self) -> Result<GraphExec, Rejected<Self>> {
        self.instantiate_with(InstantiateOptions::new())
    }

    /// Like [`Self::instantiate`], with options.
    pub fn instantiate_with(
        mut self,
        options: InstantiateOptions,
    ) -> Result<GraphExec, Rejected<Self>> {
        span!("instantiate", graph = %self.id, ops = self.program.len());
        let flags = options.flags;
        match self.make_exec(flags) {
            Ok((raw, lowered)) => Ok(GraphExec::new(self, raw, lowered, flags)),
            Err(error) => Err(Rejected::new(error.cannot("instantiate the graph"), self)),
        }
    }

    fn make_exec(&mut self, flags: ExecFlags) -> Result<(RawExec, Lowered)> {
        raw::refuse_in_callback()?;
        let mut lowered = self.take_lowered()?;
        let made = lowered
            .add_frame(self.planned(), flags)
            .and_then(|()| lowered.instantiate(&self.context, &self.program, flags));
        match made {
            Ok(raw) => Ok((raw, lowered)),
            Err(error) => {
                // One with a frame is of an optimized graph, which can be lowered again.
                *unlocked(&mut self.lowered) = Some(lowered).filter(|it| !it.has_frame());
                Err(error)
            }
        }
    }

    pub(super) fn take_lowered(&mut self) -> Result<Lowered> {
        unlocked(&mut self.lowered)
            .take()
            .map_or_else(|| Lowered::new(self.planned()), Ok)
    }
}
