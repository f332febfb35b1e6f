//! A graph's nodes and edges, for reading.

use std::fmt;

use crate::exec::GraphExec;
use crate::graph::Graph;
use crate::op::{Form, Op, OpId, OpKind, Program};
use crate::optimize::{FullEdgeReason, Generated, Planned, UnmergedReason};
use crate::order::Cause;

/// One op of a graph: see [`Graph::nodes`].
#[derive(Clone, Copy)]
pub struct Node<'g> {
    pub(super) op: &'g Op,
    pub(super) id: OpId,
    pub(super) parent: Option<OpId>,
    merged_with: Option<OpId>,
    unmerged: Option<UnmergedReason>,
    is_specialized: bool,
    pub(super) waits_late: bool,
}

impl<'g> Node<'g> {
    /// Two ops of one name are told apart by their numbers in `Debug`.
    pub(super) fn names(pair: &[Self; 2]) -> [String; 2] {
        let alike = pair[0].to_string() == pair[1].to_string();
        pair.map(|node| match alike {
            true => format!("{node} (#{})", node.id.number),
            false => node.to_string(),
        })
    }

    /// The op's id. Inside a child graph, it is the id that the op had in that graph.
    pub fn id(&self) -> OpId {
        self.id
    }

    /// What the op does.
    pub fn kind(&self) -> OpKind {
        self.op.kind
    }

    /// The op's label.
    pub fn label(&self) -> Option<&'g str> {
        self.op.label.as_deref()
    }

    /// The name of the kernel, if the op is one.
    pub fn kernel_name(&self) -> Option<&'g str> {
        self.op.kernel_name()
    }

    /// Whether it is foreign work that was recorded in place. Such work may allocate, and its graph
    /// cannot be optimized, cloned or extended.
    pub fn is_in_place(&self) -> bool {
        self.op.form() == Form::InPlace
    }

    /// If the op shares a launch with others, the first of them all, which may be itself.
    pub fn merged_with(&self) -> Option<OpId> {
        self.merged_with
    }

    /// Why the op has a launch of its own, if the options merge launches.
    pub fn unmerged_because(&self) -> Option<UnmergedReason> {
        self.unmerged
    }

    /// Whether it runs a copy of its kernel that has the launch's numbers written into it.
    pub fn is_specialized(&self) -> bool {
        self.is_specialized
    }

    /// The conditional or child graph that the op is directly inside.
    pub fn parent(&self) -> Option<OpId> {
        self.parent
    }
}

/// The label in quotes, or else the kernel's name or the kind.
impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.op, f)
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} {:?}", self.id.number, self.op)
    }
}

/// Why one op follows another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EdgeCause {
    /// They were recorded in that order. In an optimized graph, one of them begins or ends a branch,
    /// or needs the L2 cache to itself.
    Recorded,
    /// The user asked for it.
    Requested,
    /// The second reads what the first writes.
    ReadAfterWrite,
    /// Both write the same bytes.
    WriteAfterWrite,
    /// The second writes what the first reads.
    WriteAfterRead,
    /// One of them is opaque, a host callback or an event.
    Barrier,
    /// They share a lane.
    Lane,
}

impl fmt::Display for EdgeCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Recorded => "recorded",
            Self::Requested => "requested",
            Self::ReadAfterWrite => "read after write",
            Self::WriteAfterWrite => "write after write",
            Self::WriteAfterRead => "write after read",
            Self::Barrier => "barrier",
            Self::Lane => "lane",
        })
    }
}

/// An ordering of two ops: see [`Graph::edges`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    from: OpId,
    to: OpId,
    cause: EdgeCause,
    full: Option<FullEdgeReason>,
    programmatic: bool,
    merged: bool,
}

impl Edge {
    /// The op that comes first.
    pub fn source(&self) -> OpId {
        self.from
    }

    /// The op that follows it.
    pub fn target(&self) -> OpId {
        self.to
    }

    /// Why it follows.
    pub fn cause(&self) -> EdgeCause {
        self.cause
    }

    /// Whether the second op may start up before the first has finished.
    pub fn is_programmatic(&self) -> bool {
        self.programmatic
    }

    /// Whether both ops are in one merged launch, where a barrier orders them.
    pub fn is_merged(&self) -> bool {
        self.merged
    }

    /// Between launches of an optimized graph, why the edge is not programmatic.
    pub fn full_because(&self) -> Option<FullEdgeReason> {
        self.full
    }
}

/// The top of a graph, or one body in it, with the edges that it runs by.
#[derive(Clone, Copy)]
pub(super) struct Level<'g> {
    pub(super) program: &'g Program,
    pub(super) planned: Planned<'g>,
    parent: Option<OpId>,
}

impl<'g> Level<'g> {
    pub(super) fn top(planned: Planned<'g>) -> Self {
        Self {
            program: planned.program,
            planned,
            parent: None,
        }
    }

    /// The ops that the op at `index` directly follows.
    fn preds(self, index: usize) -> impl Iterator<Item = usize> {
        let task = self.planned.task_of(index);
        let preds = task.map_or(&[][..], |task| self.planned.dag().preds(task));
        preds
            .iter()
            .map(move |&pred| self.planned.task(pred as usize).op as usize)
    }

    pub(super) fn node(self, index: usize) -> Node<'g> {
        let op = self.program.op(index);
        let task = self
            .planned
            .task_of(index)
            .map(|task| self.planned.task(task));
        let merged = task.filter(|&task| self.planned.merge(task).is_some());
        let special = match (
            task.and_then(|task| self.planned.generated(task)),
            op.kernel(),
        ) {
            (Some(Generated::Special(special)), Some(call)) => {
                special.entry_for(call).and(Some(special))
            }
            _ => None,
        };
        Node {
            op,
            id: self.program.id(index),
            parent: self.parent,
            merged_with: merged.map(|task| self.program.id(task.op as usize)),
            unmerged: task.and_then(|task| task.unmerged),
            is_specialized: special.is_some_and(|it| it.is_specialized()),
            waits_late: special.is_some_and(|it| it.waits_late()),
        }
    }

    pub(super) fn bodies(self, index: usize) -> impl Iterator<Item = Self> {
        let parent = Some(self.program.id(index));
        self.planned.bodies(index).map(move |body| Self {
            parent,
            ..Self::top(body)
        })
    }

    /// This level, and all inside it.
    pub(super) fn all(self) -> Vec<Self> {
        let (mut levels, mut next) = (vec![self], 0);
        while let Some(&level) = levels.get(next) {
            levels.extend((0..level.program.len()).flat_map(|index| level.bodies(index)));
            next += 1;
        }
        levels
    }

    /// The edges, each with the indices of its two ops.
    pub(super) fn edges(self) -> impl Iterator<Item = (usize, usize, Edge)> {
        let Self {
            program, planned, ..
        } = self;
        let edge = move |from: usize, to: usize, cause: Option<Cause>| {
            let is_requested = || {
                program
                    .requested
                    .preds(to)
                    .binary_search(&(from as u32))
                    .is_ok()
            };
            let cause = match cause {
                None if is_requested() => EdgeCause::Requested,
                None | Some(Cause::Recorded) => EdgeCause::Recorded,
                Some(Cause::Requested) => EdgeCause::Requested,
                Some(Cause::WriteRead) => EdgeCause::ReadAfterWrite,
                Some(Cause::WriteWrite) => EdgeCause::WriteAfterWrite,
                Some(Cause::ReadWrite) => EdgeCause::WriteAfterRead,
                Some(Cause::Barrier) => EdgeCause::Barrier,
                Some(Cause::Lane) => EdgeCause::Lane,
            };
            Edge {
                from: program.id(from),
                to: program.id(to),
                cause,
                full: None,
                programmatic: false,
                merged: true,
            }
        };
        let between = planned.dag().edges().enumerate().map(move |(at, tasks)| {
            let [from, to] = [tasks.0, tasks.1].map(|task| planned.task(task));
            let last = planned.merge(from).and_then(|it| it.members.last());
            let (from, to) = (last.map_or(from.op, |it| it.op) as usize, to.op as usize);
            let edge = Edge {
                full: planned.full_edge(tasks.0, tasks.1),
                programmatic: planned.is_programmatic(tasks.0, tasks.1),
                merged: false,
                ..edge(from, to, planned.cause(at))
            };
            (from, to, edge)
        });
        let inner = planned.merges().flat_map(|merge| &merge.inner);
        between.chain(inner.map(move |&(from, to, cause)| {
            (
                from as usize,
                to as usize,
                edge(from as usize, to as usize, Some(cause)),
            )
        }))
    }

    fn collect_nodes(self, nodes: &mut Vec<Node<'g>>) {
        for index in 0..self.program.len() {
            nodes.push(self.node(index));
            self.bodies(index)
                .for_each(|body| body.collect_nodes(nodes));
        }
    }
}

impl Graph {
    /// Every op in recorded order, each conditional or child graph followed by the ops inside it.
    ///
    /// The body of a loop ends in a kernel of ours that counts the turn.
    #[doc(alias = "cuGraphGetNodes")]
    pub fn nodes(&self) -> Vec<Node<'_>> {
        let mut nodes = Vec::new();
        self.top().collect_nodes(&mut nodes);
        nodes
    }

    /// Every edge that the graph runs by, those inside bodies too.
    ///
    /// In an optimized graph, the records and waits that only forked and joined streams have none:
    /// the ops around them follow each other directly. An edge into or out of a merged launch names
    /// one of its ops, and holds for all of them.
    #[doc(alias = "cuGraphGetEdges")]
    pub fn edges(&self) -> Vec<Edge> {
        self.top()
            .all()
            .into_iter()
            .flat_map(Level::edges)
            .map(|(.., edge)| edge)
            .collect()
    }

    pub(super) fn top(&self) -> Level<'_> {
        Level::top(self.planned())
    }
}

impl GraphExec {
    /// Like [`Graph::nodes`], for the ops as they are now.
    pub fn nodes(&self) -> Vec<Node<'_>> {
        self.graph.nodes()
    }

    /// Like [`Graph::edges`], for the edges that the exec runs by now.
    pub fn edges(&self) -> Vec<Edge> {
        self.graph.edges()
    }
}

/// One line for each op, with the ops that it follows.
impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Graph");
        fields
            .field("id", &format_args!("{}", self.id))
            .field("optimized", &self.plan.is_optimized());
        fields.field("ops", &self.top()).finish()
    }
}

impl fmt::Debug for Level<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = f.debug_list();
        for index in 0..self.program.len() {
            let after = self
                .preds(index)
                .map(|pred| format!("#{}", self.program.number(pred)));
            let after = after.collect::<Vec<_>>().join(", ");
            let line = format!(
                "{:?}{}{after}",
                self.node(index),
                if after.is_empty() { "" } else { " after " }
            );
            list.entry(&format_args!("{line}"))
                .entries(self.bodies(index));
        }
        list.finish()
    }
}
