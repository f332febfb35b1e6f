//! Adds the tasks of a plan to a driver graph, and remembers which node runs which op.

use std::collections::HashMap;
use std::sync::Arc;

use super::conditions::{Handles, Named};
use crate::error::Result;
use crate::op::{Condition, Control, Op, Program};
use crate::optimize::{Planned, Task};
use crate::raw::{Command, GraphRef, Link, RawNode};
use crate::resource::Code;
use crate::util::Attempt;

/// The nodes of one level of a program.
#[derive(Default)]
pub(crate) struct Placed {
    /// For each op, the node that later ops depend on, if it has one.
    pub(crate) nodes: Vec<RawNode>,
    pub(super) nested: HashMap<usize, PlacedNested>,
    /// The handles of the user's conditions, at the top of a graph or a child.
    pub(super) conditions: Named,
}

pub(super) struct PlacedNested {
    pub(super) head: RawNode,
    pub(super) handle: u64,
    pub(super) bodies: Vec<Placed>,
}

/// Adds ops to a driver graph. The context must be current.
pub(crate) struct Lowering<'a> {
    root: GraphRef<'a>,
    code: &'a mut Vec<Arc<Code>>,
    /// How many nodes were added to the root itself.
    pub(crate) root_nodes: usize,
    /// Whether anything at all was added.
    pub(crate) touched: bool,
}

/// Where a level's nodes go.
#[derive(Clone, Copy)]
struct Destination<'a> {
    graph: GraphRef<'a>,
    is_root: bool,
    enclosing: Option<u64>,
}

/// The node that later ops depend on, and those inside the op.
type Added = (RawNode, Option<PlacedNested>);

impl<'a> Lowering<'a> {
    pub(crate) fn new(root: GraphRef<'a>, code: &'a mut Vec<Arc<Code>>) -> Self {
        Self {
            root,
            code,
            root_nodes: 0,
            touched: false,
        }
    }

    fn top(&self) -> Destination<'a> {
        Destination {
            graph: self.root,
            is_root: true,
            enclosing: None,
        }
    }

    /// Adds the next op of the top level. On failure `placed` keeps its nodes.
    pub(crate) fn append(&mut self, placed: &mut Placed, op: &Op, after: &[RawNode]) -> Result<()> {
        let (to, named) = (self.top(), &mut placed.conditions);
        let bodies = Vec::from_iter(op.bodies().iter().map(Planned::as_recorded));
        let (node, nested) = self.op(to, named, op, Task::plain(0), &bodies, after)?;
        placed
            .nested
            .extend(nested.map(|nested| (placed.nodes.len(), nested)));
        placed.nodes.push(node);
        Ok(())
    }

    /// Adds a kernel that is no op of the program, with no edges.
    pub(super) fn loose(&mut self, kernel: &Op) -> Result<RawNode> {
        self.plain(self.top(), &Named::default(), kernel, Task::plain(0), &[])
    }

    /// Adds a whole program to an empty graph.
    pub(super) fn whole(&mut self, top: Planned<'_>) -> Result<Placed> {
        self.with_own_conditions(self.top(), top, &[])
    }

    /// Adds a whole program after `entry`, and gives the node that follows all of it.
    pub(crate) fn behind(&mut self, top: Planned<'_>, entry: &[RawNode]) -> Result<RawNode> {
        self.child(self.top(), top, entry).map(|(node, _)| node)
    }

    fn with_own_conditions(
        &mut self,
        to: Destination<'a>,
        level: Planned<'_>,
        entry: &[RawNode],
    ) -> Result<Placed> {
        let mut conditions = Named::default();
        let placed = self.level(to, &mut conditions, level, entry)?;
        Ok(Placed {
            conditions,
            ..placed
        })
    }

    /// One node that follows all of `nodes`, at the top level.
    pub(crate) fn join_top(&mut self, nodes: &[RawNode]) -> Result<RawNode> {
        self.join(self.top(), nodes)
    }

    fn join(&mut self, to: Destination<'a>, nodes: &[RawNode]) -> Result<RawNode> {
        match nodes {
            &[node] => Ok(node),
            _ => self.add(to, &Command::Empty, nodes),
        }
    }

    fn add(
        &mut self,
        to: Destination<'a>,
        command: &Command<'_>,
        after: &[RawNode],
    ) -> Result<RawNode> {
        // SAFETY: `after` were added to this graph. Ops are checked before they are lowered, and
        // whoever launches the graph keeps its program until the launch has finished.
        let node = unsafe { to.graph.add(command, after) }?;
        self.count(to);
        // SAFETY: the node has just been made from this command.
        unsafe { to.graph.set_attributes(node, command) }?;
        Ok(node)
    }

    fn count(&mut self, to: Destination<'a>) {
        self.touched = true;
        self.root_nodes += usize::from(to.is_root);
    }

    fn level(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        level: Planned<'_>,
        entry: &[RawNode],
    ) -> Result<Placed> {
        let mut placed = Placed {
            nodes: vec![RawNode::NONE; level.program.len()],
            ..Placed::default()
        };
        let (mut full, mut early) = (Vec::new(), Vec::new());
        for (index, task) in level.tasks().enumerate() {
            let (op, at, preds) = (level.work(task), task.op as usize, level.dag().preds(index));
            full.clear();
            early.clear();
            for pred in preds.iter().map(|&pred| pred as usize) {
                let node = placed.nodes[level.task(pred).op as usize];
                match level.is_programmatic(pred, index) {
                    true => early.push(node),
                    false => full.push(node),
                }
            }
            let after = if preds.is_empty() { entry } else { &full };
            let bodies = Vec::from_iter(level.bodies(at));
            let added = match task.is_generated() {
                true => self.generated(to, named, level, task, after),
                false => self.op(to, named, &op, task, &bodies, after),
            };
            let (node, nested) = added.cannot(format_args!("add {op}"))?;
            for &from in &early {
                // SAFETY: a plan makes an edge programmatic only between kernels, and `op` has been
                // lowered with a function that waits.
                unsafe { to.graph.add_edge(from, node, Link::Programmatic) }
                    .cannot(format_args!("add an edge to {op}"))?;
            }
            placed.nodes[at] = node;
            for member in level.merge(task).iter().flat_map(|it| &it.members) {
                placed.nodes[member.op as usize] = node;
            }
            placed.nested.extend(nested.map(|nested| (at, nested)));
        }
        Ok(placed)
    }

    fn op(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        op: &Op,
        task: Task,
        bodies: &[Planned<'_>],
        after: &[RawNode],
    ) -> Result<Added> {
        // This recurses, so it leaves all that needs much stack to others.
        self.name_conditions(named, op)?;
        match (op.nested(), op.control()) {
            (None, _) => self
                .plain(to, named, op, task, after)
                .map(|node| (node, None)),
            (Some(_), None) => self.child(to, bodies[0], after),
            (Some(_), Some(control)) => self.conditional(to, named, control, bodies, after),
        }
    }

    fn name_conditions(&mut self, named: &mut Named, op: &Op) -> Result<()> {
        for (condition, _) in op.own_conditions() {
            if named.get(condition).is_none() {
                named.add(condition, self.condition(condition.initial)?);
            }
        }
        Ok(())
    }

    fn plain(
        &mut self,
        to: Destination<'a>,
        named: &Named,
        op: &Op,
        task: Task,
        after: &[RawNode],
    ) -> Result<RawNode> {
        self.keep_code(op);
        op.share_attributes(task)?;
        let handles = Handles {
            named: Some(named),
            enclosing: to.enclosing,
        };
        op.with_command(task, &handles, |command| self.add(to, command, after))
    }

    /// The plan keeps a generated kernel loaded.
    fn generated(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        level: Planned<'_>,
        task: Task,
        after: &[RawNode],
    ) -> Result<Added> {
        let op = level.program.op(task.op as usize);
        self.name_conditions(named, op)?;
        self.keep_code(op);
        let handles = Handles {
            named: Some(named),
            enclosing: to.enclosing,
        };
        let node =
            level.with_generated(task, handles, &mut |command| self.add(to, command, after))?;
        Ok((node, None))
    }

    fn keep_code(&mut self, op: &Op) {
        let mut latest = self.code.iter().rev().take(8);
        if let Some(call) = op.kernel()
            && !latest.any(|code| Arc::ptr_eq(code, &call.function.code))
        {
            self.code.push(Arc::clone(&call.function.code));
        }
    }

    fn condition(&mut self, initial: u32) -> Result<u64> {
        // A kernel at any depth may set it, so it belongs to the root.
        let handle = self.root.add_condition(initial)?;
        self.touched = true;
        Ok(handle)
    }

    /// A child's nodes go straight into its parent: the driver refuses a child graph that holds a
    /// conditional.
    fn child(
        &mut self,
        to: Destination<'a>,
        level: Planned<'_>,
        after: &[RawNode],
    ) -> Result<Added> {
        let body = self.with_own_conditions(to, level, after)?;
        self.end_child(to, level, body, after)
    }

    fn end_child(
        &mut self,
        to: Destination<'a>,
        level: Planned<'_>,
        body: Placed,
        after: &[RawNode],
    ) -> Result<Added> {
        let sinks = level
            .dag()
            .sinks()
            .into_iter()
            .map(|sink| level.task(sink as usize));
        let ends = Vec::from_iter(sinks.map(|task| body.nodes[task.op as usize]));
        let node = if ends.is_empty() {
            self.add(to, &Command::Empty, after)?
        } else {
            self.join(to, &ends)?
        };
        let nested = PlacedNested {
            head: RawNode::NONE,
            handle: 0,
            bodies: vec![body],
        };
        Ok((node, Some(nested)))
    }

    fn conditional(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        control: &Control,
        levels: &[Planned<'_>],
        after: &[RawNode],
    ) -> Result<Added> {
        let (node, mut nested, graphs) =
            self.empty_conditional(to, named, control, levels.len(), after)?;
        for (graph, &level) in graphs.into_iter().zip(levels) {
            let inside = Destination {
                graph,
                is_root: false,
                enclosing: Some(nested.handle),
            };
            nested.bodies.push(self.level(inside, named, level, &[])?);
        }
        Ok((node, Some(nested)))
    }

    /// Adds a conditional and its head, and gives the graphs for its bodies.
    fn empty_conditional(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        control: &Control,
        bodies: usize,
        after: &[RawNode],
    ) -> Result<(RawNode, PlacedNested, Vec<GraphRef<'a>>)> {
        let handle = match control.condition {
            Condition::ENCLOSING => self.condition(0)?,
            condition => *Handles {
                named: Some(named),
                enclosing: None,
            }
            .get(condition)?,
        };
        let enclosing = Some(handle);
        let head = control.head.as_ref().map(|head| {
            self.op(
                Destination { enclosing, ..to },
                named,
                head,
                Task::plain(0),
                &[],
                after,
            )
        });
        let head = head.transpose()?.map(|(node, _)| node);
        let after = head.as_ref().map_or(after, std::slice::from_ref);
        // SAFETY: `after` were added to this graph, and the condition belongs to the root.
        let (node, graphs) = unsafe {
            to.graph
                .add_conditional(control.branching, handle, bodies, after)
        }?;
        self.count(to);
        let nested = PlacedNested {
            head: head.unwrap_or(RawNode::NONE),
            handle,
            bodies: Vec::new(),
        };
        Ok((node, nested, graphs))
    }
}

impl Placed {
    /// Takes back the last op.
    pub(crate) fn pop(&mut self) {
        self.nodes.pop();
        self.nested.remove(&self.nodes.len());
    }

    /// Lets our handles stand for the conditions of another graph of the same shape.
    pub(crate) fn rename_conditions(&mut self, other: &Self) {
        self.conditions.rename(&other.conditions);
        for (index, ours) in &mut self.nested {
            let Some(theirs) = other.nested.get(index) else {
                continue;
            };
            ours.bodies
                .iter_mut()
                .zip(&theirs.bodies)
                .for_each(|(ours, theirs)| ours.rename_conditions(theirs));
        }
    }

    /// The op that `node` was made for.
    pub(super) fn op_of<'p>(&self, program: &'p Program, node: RawNode) -> Option<&'p Op> {
        let inside = self.nested.iter().find_map(|(&index, nested)| {
            nested
                .bodies
                .iter()
                .zip(program.op(index).bodies())
                .find_map(|(placed, body)| placed.op_of(body, node))
        });
        inside.or_else(|| {
            self.nodes
                .iter()
                .position(|&placed| placed == node)
                .map(|index| program.op(index))
        })
    }
}
