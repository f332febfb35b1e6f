//! Turns a program into a driver graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command::Handles;
use super::{Condition, Layout, Link, Nested, Op, Program};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::raw::{Command, ExecFlags, GraphRef, RawExec, RawGraph, RawNode};
use crate::resource::Code;

/// A driver graph, and where the ops of its program are in it.
pub(crate) struct Lowered {
    pub(crate) graph: RawGraph,
    pub(crate) placed: Placed,
    /// The driver graph names its first kernels for as long as it lives, whatever its exec runs.
    pub(crate) code: Vec<Arc<Code>>,
    /// How many nodes other code put into it.
    pub(crate) foreign_nodes: usize,
}

/// The nodes of one level of a program.
#[derive(Default)]
pub(crate) struct Placed {
    /// For each op, the node that later ops depend on.
    pub(crate) nodes: Vec<RawNode>,
    pub(super) nested: BTreeMap<usize, PlacedNested>,
    /// The handles of the user's conditions, at the top of a graph or a child.
    pub(super) conditions: Vec<(Condition, u64)>,
}

pub(super) struct PlacedNested {
    pub(super) head: RawNode,
    pub(super) handle: u64,
    pub(super) bodies: Vec<Placed>,
}

/// Adds ops to a driver graph. The context must be current.
pub(super) struct Lowering<'a> {
    root: GraphRef<'a>,
    code: &'a mut Vec<Arc<Code>>,
    /// How many nodes were added to the root itself.
    pub(super) root_nodes: usize,
    /// Whether anything at all was added.
    pub(super) touched: bool,
}

/// Where a level's nodes go.
#[derive(Clone, Copy)]
struct Destination<'a> {
    graph: GraphRef<'a>,
    is_root: bool,
    enclosing: Option<u64>,
}

type Named = Vec<(Condition, u64)>;

impl<'a> Lowering<'a> {
    pub(super) fn new(root: GraphRef<'a>, code: &'a mut Vec<Arc<Code>>) -> Self {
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
    pub(super) fn append(&mut self, placed: &mut Placed, op: &Op, after: &[RawNode]) -> Result<()> {
        let (node, nested) = self.op(self.top(), &mut placed.conditions, op, (None, 0), after)?;
        placed.push(node, nested);
        Ok(())
    }

    /// One node that follows all of `nodes`, at the top level.
    pub(super) fn join_top(&mut self, nodes: &[RawNode]) -> Result<RawNode> {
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
        program: &Program,
        layout: Option<&Layout>,
        entry: &[RawNode],
    ) -> Result<Placed> {
        let dag = layout.map_or(&program.order, |layout| &layout.dag);
        let mut placed = Placed {
            nodes: Vec::with_capacity(program.len()),
            ..Placed::default()
        };
        let (mut full, mut early) = (Vec::new(), Vec::new());
        for (index, op) in program.ops().enumerate() {
            full.clear();
            early.clear();
            for &pred in dag.preds(index) {
                let programmatic =
                    layout.is_some_and(|layout| layout.full_edge(pred as usize, index).is_none());
                if programmatic { &mut early } else { &mut full }.push(placed.nodes[pred as usize]);
            }
            let after = if dag.preds(index).is_empty() {
                entry
            } else {
                &full
            };
            let (node, nested) = self
                .op(to, named, op, (layout, index), after)
                .cannot(format_args!("add {op}"))?;
            for &from in &early {
                // SAFETY: a layout makes an edge programmatic only between kernels, and `op` has
                // been lowered with a function that waits.
                unsafe { to.graph.add_programmatic_edge(from, node) }
                    .cannot(format_args!("add an edge to {op}"))?;
            }
            placed.push(node, nested);
        }
        Ok(placed)
    }

    fn op(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        op: &Op,
        (layout, index): (Option<&Layout>, usize),
        after: &[RawNode],
    ) -> Result<(RawNode, Option<PlacedNested>)> {
        for (condition, _) in op.own_conditions() {
            if named.iter().all(|entry| entry.0 != condition) {
                named.push((condition, self.condition(condition.initial)?));
            }
        }
        if let Some(nested) = op.nested() {
            let layouts = layout.and_then(|layout| layout.nested.get(&index));
            return self
                .nested(to, named, nested, layouts, after)
                .map(|(node, nested)| (node, Some(nested)));
        }
        if let Some(call) = op.kernel()
            && !self
                .code
                .iter()
                .rev()
                .take(8)
                .any(|code| Arc::ptr_eq(code, &call.function.code))
        {
            self.code.push(Arc::clone(&call.function.code));
        }
        let link = layout.map_or(&Link::PLAIN, |layout| &layout.links[index]);
        let handles = Handles {
            named,
            enclosing: to.enclosing,
        };
        op.with_command(link, handles, |command| self.add(to, command, after))
            .map(|node| (node, None))
    }

    fn condition(&mut self, initial: u32) -> Result<u64> {
        // A kernel at any depth may set it, so it belongs to the root.
        let handle = self.root.add_condition(initial)?;
        self.touched = true;
        Ok(handle)
    }

    fn nested(
        &mut self,
        to: Destination<'a>,
        named: &mut Named,
        nested: &Nested,
        layouts: Option<&Vec<Layout>>,
        after: &[RawNode],
    ) -> Result<(RawNode, PlacedNested)> {
        let layout_of = |body: usize| layouts.and_then(|layouts| layouts.get(body));
        let Some(control) = &nested.control else {
            // A child's nodes go straight into its parent: the driver refuses a child graph that
            // holds a conditional.
            let (program, mut own) = (&nested.bodies[0], Named::new());
            let mut body = self.level(to, &mut own, program, layout_of(0), after)?;
            body.conditions = own;
            let sinks = layout_of(0)
                .map_or(&program.order, |layout| &layout.dag)
                .sinks();
            let ends: Vec<RawNode> = sinks
                .iter()
                .map(|&sink| body.nodes[sink as usize])
                .collect();
            let node = if ends.is_empty() {
                self.add(to, &Command::Empty, after)?
            } else {
                self.join(to, &ends)?
            };
            return Ok((
                node,
                PlacedNested {
                    head: RawNode::NONE,
                    handle: 0,
                    bodies: vec![body],
                },
            ));
        };
        let handle = match control.condition {
            Condition::ENCLOSING => self.condition(0)?,
            condition => *Handles {
                named,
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
                (None, 0),
                after,
            )
        });
        let head = head.transpose()?.map(|(node, _)| node);
        let after = head.as_ref().map_or(after, std::slice::from_ref);
        // SAFETY: `after` were added to this graph, and the condition belongs to the root.
        let (node, graphs) = unsafe {
            to.graph
                .add_conditional(control.branching, handle, nested.bodies.len(), after)
        }?;
        self.count(to);
        let mut bodies = Vec::new();
        for (index, (graph, program)) in graphs.into_iter().zip(&nested.bodies).enumerate() {
            let inside = Destination {
                graph,
                is_root: false,
                enclosing,
            };
            bodies.push(self.level(inside, named, program, layout_of(index), &[])?);
        }
        Ok((
            node,
            PlacedNested {
                head: head.unwrap_or(RawNode::NONE),
                handle,
                bodies,
            },
        ))
    }
}

impl Placed {
    fn push(&mut self, node: RawNode, nested: Option<PlacedNested>) {
        if let Some(nested) = nested {
            self.nested.insert(self.nodes.len(), nested);
        }
        self.nodes.push(node);
    }

    /// Takes back the last op.
    pub(super) fn pop(&mut self) {
        self.nodes.pop();
        self.nested.remove(&self.nodes.len());
    }

    /// Lets our handles stand for the conditions of another graph of the same shape.
    pub(crate) fn rename_conditions(&mut self, other: &Self) {
        self.conditions
            .iter_mut()
            .zip(&other.conditions)
            .for_each(|(ours, theirs)| ours.0 = theirs.0);
        for (ours, theirs) in self.nested.values_mut().zip(other.nested.values()) {
            ours.bodies
                .iter_mut()
                .zip(&theirs.bodies)
                .for_each(|(ours, theirs)| ours.rename_conditions(theirs));
        }
    }

    /// The op that `node` was made for.
    fn op_of<'p>(&self, program: &'p Program, node: RawNode) -> Option<&'p Op> {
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

impl Lowered {
    pub(crate) fn new(program: &Program, layout: Option<&Layout>) -> Result<Self> {
        program.check_lowerable()?;
        let _entered = program.context.enter()?;
        let (mut graph, mut code, mut named) =
            (RawGraph::new(&program.context)?, Vec::new(), Named::new());
        let mut lowering = Lowering::new(graph.edit(), &mut code);
        let mut placed = lowering.level(lowering.top(), &mut named, program, layout, &[])?;
        placed.conditions = named;
        Ok(Self {
            graph,
            placed,
            code,
            foreign_nodes: 0,
        })
    }

    pub(crate) fn instantiate(
        &mut self,
        program: &Program,
        mut flags: ExecFlags,
    ) -> Result<RawExec> {
        if program.len() == 0 {
            return Err(Error::new(
                ErrorKind::InvalidGraph,
                "the graph has no operations",
            ));
        }
        flags.node_priority |= program
            .find(|op| {
                op.kernel()
                    .is_some_and(|call| call.launch.geometry.priority.is_some())
            })
            .is_some();
        RawExec::new(&mut self.graph, flags).map_err(|failure| self.blame(program, failure))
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
