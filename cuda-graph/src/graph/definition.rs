//! `Graph`: work that has been recorded and cannot run yet.

use std::fmt;
use std::sync::{Arc, Mutex};

use cuda_graph_sys::CUgraph;
use uuid::Uuid;

use super::{LiftReport, Recording, Scope, TuneReport};
use crate::error::{Error, Result};
use crate::lower::{Frame, Lowered};
use crate::op::{Captured, ForeignWork, Nested, Op, OpId, OpKind, Pending, Program, Work, limits};
use crate::optimize::{Plan, Planned};
use crate::raw::{self, Owned, Owner, RawGraph, RawNode};
use crate::record::Recorded;
use crate::resource::Context;
use crate::util::{Attempt, OnDrop, lock, unlocked};

/// Tells graphs apart in logs and caches. A graph keeps its id when it is optimized and as an exec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GraphId(Uuid);

impl GraphId {
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4())
    }

    /// The id as a random (version 4) UUID.
    pub fn as_uuid(&self) -> Uuid {
        self.0
    }
}

impl fmt::Display for GraphId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Recorded work. It keeps alive all that it uses, and must be [instantiated](Self::instantiate) to
/// run.
///
/// A graph comes from a [capture](crate::Stream::begin_capture), or is built op by op:
///
/// ```
/// use cuda_graph::{Context, Graph, Op};
///
/// let ctx = Context::new(0)?;
/// let (pair, out) = (ctx.buffer_zeroed::<u32>(2)?, ctx.buffer_zeroed::<u32>(2)?);
/// let mut graph = Graph::new(&ctx);
/// let left = graph.add(Op::fill(&pair.slice(..1)?, 1), &[])?;
/// let right = graph.add(Op::fill(&pair.slice(1..)?, 2), &[])?;
/// graph.add(Op::copy(&pair, &out), &[left, right])?;
///
/// let stream = ctx.stream()?;
/// graph.instantiate()?.launch(&stream)?;
/// assert_eq!(stream.read(&out)?, [1, 2]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct Graph {
    /// The driver's graph, made when first needed. It is the only copy of work recorded in place.
    pub(crate) lowered: Mutex<Option<Lowered>>,
    pub(crate) program: Arc<Program>,
    pub(crate) plan: Plan,
    /// How the plan was chosen, if by timing.
    pub(crate) tuning: Option<Arc<TuneReport>>,
    pub(crate) lifting: Option<Arc<LiftReport>>,
    pub(crate) id: GraphId,
    pub(crate) context: Context,
}

impl Graph {
    /// A graph with no ops.
    #[doc(alias = "cuGraphCreate")]
    pub fn new(context: &Context) -> Self {
        Self::from_program(context, Program::new(context.raw()), None)
    }

    pub(crate) fn from_program(
        context: &Context,
        mut program: Program,
        lowered: Option<Lowered>,
    ) -> Self {
        program.shrink_to_fit();
        Self {
            lowered: Mutex::new(lowered),
            program: Arc::new(program),
            plan: Plan::default(),
            tuning: None,
            lifting: None,
            id: GraphId::new(),
            context: context.clone(),
        }
    }

    /// For a recording that was not compared with a program, and so holds all of its ops.
    pub(crate) fn from_recorded(context: &Context, recorded: Recorded) -> Self {
        match recorded {
            Recorded::Program(program, lowered) => {
                Self::from_program(context, program, lowered.map(|lowered| *lowered))
            }
            Recorded::Changes(_) => Self::new(context),
        }
    }

    /// Takes over a graph that other code built, and destroys it in the end, also on failure. To
    /// borrow one, pass a `cuGraphClone` of it. `owner` lives as long as the graph can run.
    ///
    /// Like all work recorded in place, it can be launched and updated as a whole, but not
    /// optimized, cloned or extended until it is [lifted](Self::lift).
    ///
    /// # Safety
    ///
    /// `graph` is a valid graph of `context` that no one else uses any more. Every launch of it is
    /// sound while `owner` lives.
    pub unsafe fn from_raw(
        context: &Context,
        graph: CUgraph,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let owner: Owner = Owned::new(Box::new(owner), Some(context.raw()));
        if graph.is_null() {
            return Err(Error::invalid("cannot adopt a graph: the handle is null"));
        }
        // SAFETY: the caller's promise.
        let mut graph = unsafe { RawGraph::adopt(context.raw(), graph) };
        let nodes = graph.node_count().cannot("adopt a graph")?;
        let mut program = Program::new(context.raw());
        let mut lowered = Lowered {
            graph,
            placed: Default::default(),
            code: Vec::new(),
            own_nodes: 0,
            frame: Frame::Barred,
        };
        if nodes > 0 {
            let work = ForeignWork {
                captured: Captured::InPlace,
                keep: vec![owner],
                ..ForeignWork::default()
            };
            program.push(
                0,
                Op::new(OpKind::Foreign, Work::Foreign(Arc::new(work)))
                    .opaque()
                    .label("adopted graph"),
                &[],
                &[],
            );
            lowered.placed.nodes.push(RawNode::NONE);
        }
        Ok(Self::from_program(context, program, Some(lowered)))
    }

    /// Adds an op that runs after the ops `after`, and in any order with the rest.
    ///
    /// These edges survive [`optimize`](Self::optimize). Adding to an optimized graph undoes that.
    ///
    /// # Errors
    ///
    /// The op is refused, an id is not of this graph's top level, or work was recorded in place.
    #[doc(alias = "cuGraphAddNode", alias = "cuGraphAddKernelNode")]
    pub fn add(&mut self, mut op: Op, after: &[OpId]) -> Result<OpId> {
        let checked = op
            .prepare(&self.context)
            .and_then(|()| limits::check_size(self.program.size() + op.size()))
            .and_then(|()| self.open_after(after.iter().chain(op.earlier())));
        let after = checked.cannot(format_args!("add {op}"))?;
        let program = Arc::make_mut(&mut self.program);
        op.inherit_priority(program.priority);
        program.push(program.next_number(), op, &after, &after);
        Ok(program.id(program.len() - 1))
    }

    /// Adds all that `step` enqueues, in order, after the ops `after`. This is how a graph that is
    /// built op by op gets forks, control flow and foreign work.
    ///
    /// If `after` has more than 64 ops, the step follows them by way of an empty op, labelled "join".
    ///
    /// # Errors
    ///
    /// As for [`Self::add`]. If `step` fails, what it had enqueued stays in the graph.
    pub fn record<R>(
        &mut self,
        after: &[OpId],
        step: impl FnOnce(&mut Scope<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut floor = self.open_after(after).cannot("extend the graph")?;
        if floor.len() > limits::MOST_DIRECT {
            self.add(Op::join(), after).cannot("extend the graph")?;
            floor = vec![self.program.len() as u32 - 1];
        }
        let program = Arc::make_mut(&mut self.program);
        let recording =
            Recording::extending(&self.context, program, floor).cannot("extend the graph")?;
        let _put_back = OnDrop(|| {
            if let Ok(Recorded::Program(recorded, _)) = recording.recorder().finish() {
                *program = recorded;
            }
        });
        let outcome = step(&mut recording.scope());
        let whole = recording
            .recorder()
            .check_whole()
            .cannot("extend the graph");
        outcome.and_then(|value| whole.map(|()| value))
    }

    /// Readies the graph for more ops, and finds the indices of `after`.
    fn open_after<'a>(&mut self, after: impl IntoIterator<Item = &'a OpId>) -> Result<Vec<u32>> {
        let program = &self.program;
        let mut indices = after
            .into_iter()
            .map(|&id| program.resolve(id, program.serial))
            .collect::<Result<Vec<_>>>()?;
        indices.sort_unstable();
        indices.dedup();
        program.check_lowerable()?;
        (*unlocked(&mut self.lowered), self.plan) = (None, Plan::default());
        self.tuning = None;
        if Arc::get_mut(&mut self.program).is_none() {
            Arc::make_mut(&mut self.program).part_from_copies();
        }
        Ok(indices)
    }

    /// Another graph of the same ops, with an id of its own. This graph's [`OpId`]s hold for it.
    ///
    /// # Errors
    ///
    /// Work was recorded in place.
    #[doc(alias = "cuGraphClone")]
    pub fn try_clone(&self) -> Result<Self> {
        self.program.check_lowerable().cannot("clone the graph")?;
        self.program.share_temporaries();
        Ok(Self {
            id: GraphId::new(),
            ..self.twin()
        })
    }

    /// The same graph, with no driver graph yet.
    pub(crate) fn twin(&self) -> Self {
        Self {
            lowered: Mutex::new(None),
            program: Arc::clone(&self.program),
            plan: self.plan.clone(),
            tuning: self.tuning.clone(),
            lifting: self.lifting.clone(),
            id: self.id,
            context: self.context.clone(),
        }
    }

    /// The graph's id.
    pub fn id(&self) -> GraphId {
        self.id
    }

    /// The graph's context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The driver's graph, which is made now if there is none yet. It is for reading, and is valid
    /// until this graph is changed, optimized or dropped.
    ///
    /// An optimized graph whose handle was taken is instantiated with no [frame](Self::optimize).
    pub fn as_raw(&self) -> Result<CUgraph> {
        let expose = |lowered: &mut Lowered| {
            lowered.frame = Frame::Barred;
            Ok(lowered.graph.handle())
        };
        self.with_lowered(expose).cannot("lower the graph")
    }

    #[inline]
    pub(crate) fn planned(&self) -> Planned<'_> {
        self.plan.of(&self.program)
    }

    pub(crate) fn with_lowered<R>(
        &self,
        visit: impl FnOnce(&mut Lowered) -> Result<R>,
    ) -> Result<R> {
        raw::refuse_in_callback()?;
        match &mut *lock(&self.lowered) {
            Some(lowered) => visit(lowered),
            none => visit(none.insert(Lowered::new(self.planned())?)),
        }
    }
}

impl Op {
    /// Runs all of `graph`, as it is now, in its recorded order, as one op.
    ///
    /// It replays as fast as its ops would on their own, and the optimizer reaches into it. A graph
    /// with work recorded in place is refused when the op is enqueued. So is one that would make
    /// child graphs and bodies lie more than 256 deep.
    #[doc(alias = "cuGraphAddChildGraphNode")]
    pub fn child(graph: &Graph) -> Self {
        graph.program.share_temporaries();
        let nested = graph.program.check_lowerable().and_then(|()| {
            let nested = Nested::new(None, vec![Program::clone(&graph.program)]);
            let op = Self::new(OpKind::Child, Work::Nested(nested));
            limits::check_depth(op.depth()).map(|()| op)
        });
        nested.unwrap_or_else(|error| {
            Self::new(OpKind::Child, Work::Pending(Pending::Invalid(error)))
        })
    }
}
