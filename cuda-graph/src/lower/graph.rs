//! The driver graph of a program.

use std::sync::Arc;

use super::{Frame, Lowering, Placed};
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Op, Program};
use crate::optimize::Planned;
use crate::raw::{ExecFlags, RawExec, RawGraph, RawNode};
use crate::resource::{Code, Context};

/// A driver graph, and where the ops of its program are in it.
pub(crate) struct Lowered {
    pub(crate) graph: RawGraph,
    pub(crate) placed: Placed,
    /// The driver graph names its first kernels for as long as it lives, whatever its exec runs.
    pub(crate) code: Vec<Arc<Code>>,
    /// How many of the nodes at its top are ours. The rest were recorded in place.
    pub(crate) own_nodes: usize,
    pub(crate) frame: Frame,
}

impl Lowered {
    pub(crate) fn new(top: Planned<'_>) -> Result<Self> {
        let context = &top.program.context;
        top.program.check_lowerable()?;
        let _entered = context.enter()?;
        let (mut graph, mut code) = (RawGraph::new(context)?, Vec::new());
        let mut lowering = Lowering::new(graph.edit(), &mut code);
        let (placed, own_nodes) = (lowering.whole(top)?, lowering.root_nodes);
        Ok(Self {
            graph,
            placed,
            code,
            own_nodes,
            frame: Frame::Absent,
        })
    }

    /// How many nodes other code put at its top.
    pub(crate) fn foreign_nodes(&mut self) -> Result<usize> {
        let nodes = self.graph.node_count()?;
        Ok(nodes.saturating_sub(self.own_nodes))
    }

    /// An exec whose drop does not wait for the device.
    pub(crate) fn instantiate(
        &mut self,
        context: &Context,
        program: &Program,
        flags: ExecFlags,
    ) -> Result<RawExec> {
        self.make_exec(Some(context), program, flags)
    }

    /// Makes an exec and destroys it, as is needed before a graph with a conditional can have another.
    pub(crate) fn try_out(&mut self, program: &Program, flags: ExecFlags) -> Result<()> {
        self.make_exec(None, program, flags).map(drop)
    }

    /// With `parks_in`, an exec whose destruction would wait is parked there when it is dropped.
    fn make_exec(
        &mut self,
        parks_in: Option<&Context>,
        program: &Program,
        mut flags: ExecFlags,
    ) -> Result<RawExec> {
        if program.len() == 0 {
            return Err(Error::new(
                ErrorKind::InvalidGraph,
                "the graph has no operations",
            ));
        }
        let mut has_condition = false;
        let mut note = |op: &Op| {
            has_condition |= op.has_condition();
            flags.node_priority |= op.sets_priority();
        };
        program.ops().for_each(|op| op.walk(&mut note));
        let heap = parks_in.filter(|_| has_condition).map(Context::heap);
        heap.map_or(Ok(()), |heap| heap.keep_within_bounds())?;
        let exec = RawExec::new(&mut self.graph, flags);
        let mut exec = exec.map_err(|failure| self.blame(program, failure))?;
        exec.heap = heap.cloned();
        Ok(exec)
    }

    /// Adds the op behind the node that the driver blames.
    pub(crate) fn blame(&self, program: &Program, (error, node): (Error, RawNode)) -> Error {
        match self
            .placed
            .op_of(program, node)
            .filter(|_| node != RawNode::NONE)
        {
            Some(op) => error.note(format_args!("the driver points at {op}")),
            None => error,
        }
    }
}
