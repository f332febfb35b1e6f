//! `GraphExec`: a graph that can be launched.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use cuda_graph_sys::{CUgraphExec, CUresult};

use super::source::Source;
use crate::error::{Error, Result};
use crate::graph::{Graph, GraphId, LiftReport};
use crate::lower::Lowered;
use crate::op::Inherited;
use crate::order::Territory;
use crate::raw::{self, ExecFlags, RawExec, RawStream};
use crate::record::stack::refuse_diverted;
use crate::resource::Context;
use crate::stream::StreamHandle;
use crate::timeline::{Claim, Claims, Latest, Timeline};
use crate::util::{Attempt, lock, unlocked};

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
    pub(super) lowered: Source,
    /// What has a say in each launch. Device buffers have none, so a launch does not grow with them.
    pub(super) claims: Claims,
    /// The numbers of the disabled ops.
    pub(super) disabled: BTreeSet<u32>,
    pub(super) flags: ExecFlags,
    pub(super) ids: Ids,
    pub(super) state: State,
    /// The ranges of an optimized exec's top level, once an update has changed any.
    pub(super) territory: Option<Territory>,
    /// The ops as they are now, and their plan. Its own driver graph is never made.
    pub(crate) graph: Graph,
}

/// Which [`OpId`](crate::OpId)s hold.
#[derive(Clone)]
pub(super) struct Ids {
    /// The recordings whose ids name our ops: the one that we were built from, and the latest.
    pub(super) serials: [u64; 2],
    /// The further ids of the graph that we were built from.
    pub(super) inherited: Inherited,
}

/// What updates have left in doubt.
pub(super) struct State {
    /// Whether `lowered` still tells which node runs which op.
    pub(super) nodes_known: bool,
    /// Whether `lowered` still has the handles of the conditions. A whole update brings others.
    pub(super) conditions_known: bool,
    /// Set if a failed update could not be undone, so that the driver's exec is in doubt.
    pub(super) broken: Option<Error>,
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

impl GraphExec {
    pub(super) fn new(graph: Graph, raw: RawExec, lowered: Lowered, flags: ExecFlags) -> Self {
        let program = &graph.program;
        Self {
            launches: Mutex::new(Launches {
                raw,
                rebuilt: false,
                unsent: Vec::new(),
                exposed: false,
            }),
            last: Latest::default(),
            lowered: Source::new(lowered),
            claims: program.claims(),
            disabled: BTreeSet::new(),
            flags,
            ids: Ids {
                serials: [program.serial; 2],
                inherited: program.inherited.clone(),
            },
            state: State {
                nodes_known: true,
                conditions_known: true,
                broken: None,
            },
            territory: None,
            graph,
        }
    }

    /// Queues one run of the graph on `stream`. Once warm, this allocates nothing.
    ///
    /// # Errors
    ///
    /// The stream is capturing or of another context, the host has locked pinned memory that the
    /// graph uses, a lifted graph's [memory is gone](Self::check_memory), the driver does not take
    /// values that were [set](Self::set), or the context is lost.
    #[doc(alias = "cuGraphLaunch")]
    pub fn launch(&self, stream: &StreamHandle) -> Result<()> {
        self.submit(stream, self.claims.as_slice(), |launches, stream| {
            // SAFETY: the program keeps alive all that the nodes name. Whatever leaves it, by an
            // update or by our drop, goes to the ticket of the last launch.
            unsafe { launches.raw.launch(stream) }?;
            launches.rebuilt = false;
            Ok(())
        })
        .map_err(|error| self.explain_launch(error))
    }

    /// The driver gives no reason when an allocation of the last launch is in the way.
    #[cold]
    fn explain_launch(&self, error: Error) -> Error {
        let error = error.cannot("launch the graph");
        let may_allocate = self.graph.program.find(|op| op.foreign().is_some());
        let is_invalid = error.driver_code() == Some(CUresult::CUDA_ERROR_INVALID_VALUE.0);
        match is_invalid && may_allocate.is_some() && !self.flags.auto_free {
            true => error.note(
                "if its foreign work allocates memory that the last launch left unfreed, free \
                 that first, or instantiate with `InstantiateOptions::auto_free`",
            ),
            false => error,
        }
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
        self.graph
            .context
            .check_owns("stream", stream.context().raw())?;
        if let Some(error) = &self.state.broken {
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
        let exec = self.build(self.graph.twin(), self.disabled.clone());
        let mut exec = exec.cannot("clone the exec")?;
        self.graph.program.share_temporaries();
        exec.ids = self.ids.clone();
        Ok(exec)
    }

    /// Checks that the memory of [lifted](Graph::lift) ops is still the same allocations, as each
    /// launch does unless the [guard](crate::Lift::guard) is off.
    ///
    /// It sees only memory that has gone back to the driver: not what a library's own allocator
    /// recycles, nor what an opaque kernel reaches through a stored pointer.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::MemoryFreed`](crate::ErrorKind::MemoryFreed), with the name of the first user.
    pub fn check_memory(&self) -> Result<()> {
        raw::refuse_in_callback()?;
        self.graph.program.check_memory()
    }

    /// Like [`Graph::lift_report`].
    pub fn lift_report(&self) -> Option<&LiftReport> {
        self.graph.lift_report()
    }

    /// The id of the graph that this exec was made from.
    pub fn id(&self) -> GraphId {
        self.graph.id
    }

    /// The exec's context.
    pub fn context(&self) -> &Context {
        &self.graph.context
    }

    /// The driver's handle, valid until the exec is rebuilt or dropped.
    ///
    /// A launch through it keeps nothing alive, and passes no pinned memory's lock.
    ///
    /// An exec with a [frame](Graph::optimize) is first instantiated again without one, so that it has
    /// the shape of [`Graph::as_raw`]. All its launches then go without, until it is rebuilt.
    ///
    /// # Errors
    ///
    /// The driver does not instantiate it again, or does not take values that were [set](Self::set)
    /// since the last launch.
    pub fn as_raw(&self) -> Result<CUgraphExec> {
        raw::refuse_in_callback()?;
        let mut launches = lock(&self.launches);
        if self.lowered.has_frame() {
            self.unframe(&mut launches)
                .cannot("give out the exec's handle")?;
        }
        if !launches.unsent.is_empty() {
            self.send_values(&mut launches)?;
        }
        launches.exposed = true;
        Ok(launches.raw.handle())
    }

    /// Drops the exec, and reports the driver's errors, which a plain drop cannot. If it has a branch
    /// or a loop, this waits for all kernels that are running.
    #[doc(alias = "cuGraphExecDestroy")]
    pub fn dispose(mut self) -> Result<()> {
        let exec = unlocked(&mut self.launches).raw.destroy();
        exec.and(self.lowered.graph.destroy())
            .cannot("dispose of the exec")
    }

    /// Keeps `value` until the launches so far have finished.
    pub(super) fn retire(&mut self, value: impl Send + 'static) {
        self.last.hold(value);
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        self.retire((Arc::clone(&self.graph.program), self.graph.plan.clone()));
    }
}

impl fmt::Debug for GraphExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GraphExec");
        fields
            .field("id", &format_args!("{}", self.graph.id))
            .field("ops", &self.graph.program.len());
        fields
            .field("optimized", &self.graph.plan.is_optimized())
            .finish_non_exhaustive()
    }
}
