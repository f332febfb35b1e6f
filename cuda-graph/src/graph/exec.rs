//! `GraphExec`: a graph that can be launched.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use cuda_graph_sys::CUgraphExec;

use super::optimize::Optimized;
use super::{Graph, GraphId};
use crate::error::{Attempt, Error, Rejected, Result};
use crate::op::{Inherited, Layout, Lowered, Program, refuse_diverted};
use crate::raw::{self, ExecFlags, RawExec, RawStream};
use crate::resource::Context;
use crate::stream::StreamHandle;
use crate::timeline::{Claim, Claims, Latest, Timeline};
use crate::util::{lock, span, unlocked};

/// Options for [`Graph::instantiate_with`]. All are off by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct InstantiateOptions {
    pub(super) flags: ExecFlags,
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

/// An instantiated graph, which one call launches whole.
///
/// Any thread may launch it, on any stream of its context. Its launches run one after the other,
/// even on different streams; for overlap, use [`try_clone`](Self::try_clone). Dropping it does not
/// wait: queued launches complete, and keep alive what they use.
///
/// To change it, see [`refresh`](Self::refresh), [`set`](Self::set) and [`update`](Self::update).
pub struct GraphExec {
    pub(super) launches: Mutex<Launches>,
    /// Launches are ordered, so when this one has finished, all have. Whatever the exec stops using
    /// is handed to it, and a launch itself need keep nothing. It is set under `launches`.
    pub(super) last: Latest,
    pub(super) lowered: Lowered,
    pub(super) program: Arc<Program>,
    pub(super) optimized: Option<Optimized>,
    /// What has a say in each launch. Device buffers have none, so a launch does not grow with them.
    pub(super) claims: Claims,
    /// The numbers of the disabled ops.
    pub(super) disabled: BTreeSet<u32>,
    pub(super) flags: ExecFlags,
    /// The recordings whose ids name our ops: the one that we were built from, and the latest.
    pub(super) serials: [u64; 2],
    /// The further ids of the graph that we were built from.
    pub(super) inherited: Inherited,
    /// Whether `lowered` still tells which node runs which op.
    pub(super) nodes_known: bool,
    /// Whether `lowered` still has the handles of the conditions. A whole update brings others.
    pub(super) conditions_known: bool,
    /// Set if a failed update could not be undone, so that the driver's exec is in doubt.
    pub(super) broken: Option<Error>,
    pub(super) id: GraphId,
    pub(super) context: Context,
}

pub(super) struct Launches {
    pub(super) raw: RawExec,
    /// The last launch is of the driver's exec from before a rebuild, which `raw` is not ordered after.
    pub(super) rebuilt: bool,
    /// The indices of the top-level kernels whose new values `raw` has yet to be given.
    pub(super) unsent: Vec<u32>,
    /// Other code has the driver's handle.
    pub(super) exposed: bool,
}

impl Launches {
    #[cold]
    fn submit_behind(
        &mut self,
        last: &Latest,
        timeline: &Arc<Timeline>,
        claims: &[Arc<dyn Claim>],
        work: impl FnOnce(&mut Self, &RawStream) -> Result<()>,
    ) -> Result<u64> {
        let last = last.ticket().event()?;
        timeline.submit(claims, |stream| {
            last.iter().try_for_each(|event| event.hold_back(stream))?;
            work(self, stream)
        })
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
        let made = self.with_lowered(|lowered| lowered.instantiate(&self.program, flags));
        match made.and_then(|raw| Ok((raw, self.take_lowered()?))) {
            Ok((raw, lowered)) => Ok(GraphExec::new(self, raw, lowered, flags)),
            Err(error) => Err(Rejected::new(error.cannot("instantiate the graph"), self)),
        }
    }

    pub(super) fn take_lowered(&mut self) -> Result<Lowered> {
        unlocked(&mut self.lowered)
            .take()
            .map_or_else(|| Lowered::new(&self.program, self.layout()), Ok)
    }
}

impl GraphExec {
    pub(super) fn new(graph: Graph, raw: RawExec, lowered: Lowered, flags: ExecFlags) -> Self {
        let Graph {
            program,
            optimized,
            id,
            context,
            ..
        } = graph;
        Self {
            launches: Mutex::new(Launches {
                raw,
                rebuilt: false,
                unsent: Vec::new(),
                exposed: false,
            }),
            last: Latest::default(),
            lowered,
            claims: program.claims(),
            serials: [program.serial; 2],
            inherited: program.inherited.clone(),
            program,
            optimized,
            disabled: BTreeSet::new(),
            flags,
            nodes_known: true,
            conditions_known: true,
            broken: None,
            id,
            context,
        }
    }

    /// Queues one run of the graph on `stream`. Once warm, this allocates nothing.
    ///
    /// # Errors
    ///
    /// The stream is capturing or of another context, the host has locked pinned memory that the
    /// graph uses, the driver does not take values that were [set](Self::set), or the context is lost.
    #[doc(alias = "cuGraphLaunch")]
    pub fn launch(&self, stream: &StreamHandle) -> Result<()> {
        self.submit(stream, self.claims.as_slice(), |launches, stream| {
            // SAFETY: the program keeps alive all that the nodes name. Whatever leaves it, by an
            // update or by our drop, goes to the ticket of the last launch.
            unsafe { launches.raw.launch(stream) }?;
            launches.rebuilt = false;
            Ok(())
        })
        .cannot("launch the graph")
    }

    /// Does the set-up of the first launch now, on `stream`, without running anything.
    #[doc(alias = "cuGraphUpload")]
    pub fn upload(&self, stream: &StreamHandle) -> Result<()> {
        self.submit(stream, &[], |launches, stream| launches.raw.upload(stream))
            .cannot("upload the graph")
    }

    #[inline(always)]
    fn submit(
        &self,
        stream: &StreamHandle,
        claims: &[Arc<dyn Claim>],
        work: impl FnOnce(&mut Launches, &RawStream) -> Result<()>,
    ) -> Result<()> {
        raw::refuse_in_callback()?;
        refuse_diverted(&stream.0)?;
        self.context.check_owns("stream", stream.context().raw())?;
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let timeline = &stream.0.timeline;
        let mut launches = lock(&self.launches);
        if !launches.unsent.is_empty() {
            self.send_values(&mut launches)?;
        }
        let number = if launches.rebuilt && !self.last.is_on(timeline) {
            launches.submit_behind(&self.last, timeline, claims, work)
        } else {
            timeline.submit(claims, |stream| work(&mut launches, stream))
        }?;
        self.last.set(timeline, number);
        drop(launches);
        stream.0.after_submission(number);
        Ok(())
    }

    /// Whether every launch so far has finished. This does not wait, even for another thread's launch.
    ///
    /// From the first call on, each launch also records an event. For a launch before that, the
    /// answer includes the work that its stream was given between the launch and the first call.
    pub fn is_ready(&self) -> Result<bool> {
        raw::refuse_in_callback()?;
        self.last.is_done().cannot("query the exec")
    }

    /// A second exec of the same ops, as they are now, which can run at the same time as this one.
    ///
    /// It has the same id and the same buffers, so give it others before letting the two overlap.
    ///
    /// # Errors
    ///
    /// Work was recorded in place.
    pub fn try_clone(&self) -> Result<Self> {
        let graph = self.graph_of(Arc::clone(&self.program), self.optimized.clone());
        let mut exec = self
            .build(graph, self.disabled.clone())
            .cannot("clone the exec")?;
        (exec.serials, exec.inherited) = (self.serials, self.inherited.clone());
        Ok(exec)
    }

    /// The id of the graph that this exec was made from.
    pub fn id(&self) -> GraphId {
        self.id
    }

    /// The exec's context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The driver's handle, valid until the exec is rebuilt or dropped.
    ///
    /// A launch through it keeps nothing alive, and passes no pinned memory's lock.
    ///
    /// # Errors
    ///
    /// The driver does not take values that were [set](Self::set) since the last launch.
    pub fn as_raw(&self) -> Result<CUgraphExec> {
        raw::refuse_in_callback()?;
        let mut launches = lock(&self.launches);
        if !launches.unsent.is_empty() {
            self.send_values(&mut launches)?;
        }
        launches.exposed = true;
        Ok(launches.raw.handle())
    }

    /// Drops the exec, and reports the driver's errors, which a plain drop cannot.
    #[doc(alias = "cuGraphExecDestroy")]
    pub fn dispose(mut self) -> Result<()> {
        let exec = unlocked(&mut self.launches).raw.destroy();
        exec.and(self.lowered.graph.destroy())
            .cannot("dispose of the exec")
    }

    pub(super) fn layout(&self) -> Option<&Layout> {
        self.optimized.as_ref().map(|optimized| &*optimized.layout)
    }

    /// Keeps `value` until the launches so far have finished.
    pub(super) fn retire(&mut self, value: impl Send + 'static) {
        self.last.hold(value);
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        self.retire(Arc::clone(&self.program));
    }
}

impl fmt::Debug for GraphExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GraphExec");
        fields
            .field("id", &format_args!("{}", self.id))
            .field("ops", &self.program.len());
        fields
            .field("optimized", &self.optimized.is_some())
            .finish_non_exhaustive()
    }
}
