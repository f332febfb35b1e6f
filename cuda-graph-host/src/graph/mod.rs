//! Graphs as callers build them: nodes, the graphs inside nodes, and condition handles.

mod edge;
pub mod exec;
pub mod plan;
pub mod update;
pub mod user_object;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::driver::Driver;
use crate::handle::{Handle, MAX_NODES, Object};
use crate::status::{ILLEGAL_STATE, INVALID_VALUE, NOT_SUPPORTED, Outcome, require, violation};
use crate::types::CUresult;
use crate::work::Action;
pub use edge::{Dependency, Edge, Link};
use user_object::UserObject;

const BROKEN_BODY: &str = "a capture into a body of this graph broke; the real driver crashes here";

#[derive(Default)]
pub struct Graph {
    /// By slot; `None` where a node was destroyed.
    nodes: Vec<Option<Node>>,
    /// The child or conditional node that this graph is inside.
    pub owner: Option<Handle>,
    conditions: Vec<Handle>,
    user_objects: Vec<Arc<UserObject>>,
    freed_addresses: FxHashSet<usize>,
    has_memory_nodes: bool,
    has_conditional_nodes: bool,
    has_broken_body: bool,
    last_exec: Handle,
}

impl Object for Graph {
    const KIND: &'static str = "graph";
    const BAD_HANDLE: CUresult = INVALID_VALUE;
}

#[derive(Clone)]
pub struct Node {
    pub kind: NodeKind,
    pub incoming: Vec<Edge>,
    outgoing: Vec<usize>,
}

#[derive(Clone)]
pub enum NodeKind {
    Action(Action),
    Child(Handle),
    /// Callers are given a pointer to `bodies`.
    Conditional {
        condition: Handle,
        branching: Branching,
        bodies: Arc<[Handle]>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Branching {
    If,
    While,
    Switch,
}

pub struct Condition {
    graph: Handle,
    /// The value that each launch starts with; otherwise it is undefined.
    default: Option<u32>,
    used: bool,
}

impl Object for Condition {
    const KIND: &'static str = "condition handle";
    const BAD_HANDLE: CUresult = INVALID_VALUE;
}

impl NodeKind {
    pub fn is_kernel(&self) -> bool {
        matches!(self, Self::Action(Action::Kernel(_)))
    }

    fn inner_graphs(&self) -> &[Handle] {
        match self {
            Self::Action(_) => &[],
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional { bodies, .. } => bodies,
        }
    }
}

impl Graph {
    /// Each node and its slot, in the order they were added.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes
            .iter()
            .enumerate()
            .filter_map(|(slot, node)| Some((slot, node.as_ref()?)))
    }

    /// Whether it can have only one exec at a time, and be neither cloned nor a child.
    fn is_unique(&self) -> bool {
        self.has_memory_nodes || self.has_conditional_nodes
    }
}

fn stale_node(node: Handle) -> CUresult {
    violation(INVALID_VALUE, format_args!("{node} is no live node"))
}

impl Driver {
    pub fn graph(&self, handle: Handle) -> Outcome<&Graph> {
        let graph = self.graphs.get(handle)?;
        if graph.has_broken_body {
            Err(violation(INVALID_VALUE, BROKEN_BODY))
        } else {
            Ok(graph)
        }
    }

    pub fn node(&self, handle: Handle) -> Outcome<&Node> {
        let slot = self.graph(handle.graph())?.nodes.get(handle.slot());
        slot.and_then(Option::as_ref)
            .ok_or_else(|| stale_node(handle))
    }

    pub fn node_mut(&mut self, handle: Handle) -> Outcome<&mut Node> {
        let slot = self
            .graphs
            .get_mut(handle.graph())?
            .nodes
            .get_mut(handle.slot());
        slot.and_then(Option::as_mut)
            .ok_or_else(|| stale_node(handle))
    }

    /// The graph itself, then each graph around it.
    fn enclosing_graphs(&self, graph: Handle) -> impl Iterator<Item = Handle> {
        std::iter::successors(Some(graph), |inner| {
            Some(self.graphs.live.get(inner)?.owner?.graph())
        })
    }

    pub fn add_node(
        &mut self,
        graph: Handle,
        after: &[Dependency],
        kind: NodeKind,
    ) -> Outcome<Handle> {
        self.check_new_node(graph, after, kind.is_kernel())?;
        let parent = self.graphs.get_mut(graph)?;
        match &kind {
            NodeKind::Action(Action::Allocate(_)) => parent.has_memory_nodes = true,
            NodeKind::Action(Action::Free(memory)) => {
                require(parent.freed_addresses.insert(memory.address), INVALID_VALUE)?;
                parent.has_memory_nodes = true;
            }
            NodeKind::Conditional { .. } => parent.has_conditional_nodes = true,
            NodeKind::Action(_) | NodeKind::Child(_) => {}
        }
        let handle = graph.node(parent.nodes.len());
        let inner_graphs = kind.inner_graphs().to_vec();
        parent.nodes.push(Some(Node {
            kind,
            incoming: Vec::new(),
            outgoing: Vec::new(),
        }));
        for inner in inner_graphs {
            self.graphs.get_mut(inner)?.owner = Some(handle);
        }
        after
            .iter()
            .try_for_each(|&dependency| self.connect(dependency, handle))?;
        Ok(handle)
    }

    fn check_new_node(&self, graph: Handle, after: &[Dependency], is_kernel: bool) -> Outcome {
        require(
            self.graph(graph)?.nodes.len() < MAX_NODES,
            CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        )?;
        self.check_nodes(graph, after)?;
        let mut seen = FxHashSet::default();
        require(
            after.len() < 2 || after.iter().all(|from| seen.insert(from.node)),
            INVALID_VALUE,
        )?;
        after
            .iter()
            .try_for_each(|&dependency| self.check_link(dependency, is_kernel))
    }

    /// Adds a copy of `child`.
    pub fn add_child(
        &mut self,
        graph: Handle,
        after: &[Dependency],
        child: Handle,
    ) -> Outcome<Handle> {
        self.check_new_node(graph, after, false)?;
        let copy = self.clone_graph(child)?;
        self.add_node(graph, after, NodeKind::Child(copy))
    }

    pub fn create_condition(&mut self, graph: Handle, default: Option<u32>) -> Outcome<Handle> {
        self.graph(graph)?;
        let condition = self.conditions.insert(Condition {
            graph,
            default,
            used: false,
        });
        self.graphs.get_mut(graph)?.conditions.push(condition);
        Ok(condition)
    }

    /// Returns the node and its bodies.
    pub fn add_conditional(
        &mut self,
        graph: Handle,
        after: &[Dependency],
        condition: Handle,
        branching: Branching,
        body_count: u32,
    ) -> Outcome<(Handle, Arc<[Handle]>)> {
        self.check_new_node(graph, after, false)?;
        let most = match branching {
            Branching::If => 2,
            Branching::While => 1,
            Branching::Switch => MAX_NODES as u32,
        };
        require((1..=most).contains(&body_count), INVALID_VALUE)?;
        let state = self.conditions.get(condition)?;
        let in_scope = self
            .enclosing_graphs(graph)
            .any(|outer| outer == state.graph);
        require(in_scope && !state.used, INVALID_VALUE)?;
        self.conditions.get_mut(condition)?.used = true;
        let bodies: Arc<[_]> = (0..body_count)
            .map(|_| self.graphs.insert(Graph::default()))
            .collect();
        let kind = NodeKind::Conditional {
            condition,
            branching,
            bodies: Arc::clone(&bodies),
        };
        Ok((self.add_node(graph, after, kind)?, bodies))
    }

    pub fn clone_graph(&mut self, original: Handle) -> Outcome<Handle> {
        self.check_clonable(original)?;
        let original = self.graph(original)?;
        let (mut nodes, user_objects) = (original.nodes.clone(), original.user_objects.clone());
        let handle = Handle::fresh();
        for (slot, node) in nodes.iter_mut().enumerate() {
            if let Some(Node {
                kind: NodeKind::Child(child),
                ..
            }) = node
            {
                *child = self.clone_graph(*child)?;
                self.graphs.get_mut(*child)?.owner = Some(handle.node(slot));
            }
        }
        self.graphs.live.insert(
            handle,
            Graph {
                nodes,
                user_objects,
                ..Graph::default()
            },
        );
        Ok(handle)
    }

    fn check_clonable(&self, handle: Handle) -> Outcome {
        let graph = self.graph(handle)?;
        require(!graph.is_unique(), NOT_SUPPORTED)?;
        let mut children = graph.nodes().flat_map(|(_, node)| node.kind.inner_graphs());
        children.try_for_each(|&child| self.check_clonable(child))
    }

    fn check_not_capturing(&self, graph: Handle) -> Outcome {
        require(
            self.captures.values().all(|capture| capture.graph != graph),
            ILLEGAL_STATE,
        )
    }

    pub fn destroy_node(&mut self, handle: Handle) -> Outcome {
        self.node(handle)?;
        self.check_not_capturing(handle.graph())?;
        let graph = self.graphs.get_mut(handle.graph())?;
        require(!graph.has_memory_nodes, NOT_SUPPORTED)?;
        let node = graph.take_node(handle.slot()).ok_or(INVALID_VALUE)?;
        if let NodeKind::Conditional { condition, .. } = node.kind {
            self.conditions.get_mut(condition)?.used = false;
        }
        node.kind
            .inner_graphs()
            .iter()
            .for_each(|&inner| self.remove_graph(inner));
        Ok(())
    }

    pub fn destroy_graph(&mut self, handle: Handle) -> Outcome {
        if self.graphs.get(handle)?.owner.is_some() {
            return Err(violation(
                INVALID_VALUE,
                format_args!("graph {handle} belongs to a node"),
            ));
        }
        self.check_not_capturing(handle)?;
        let verdict = self.graph(handle).map(drop);
        self.remove_graph(handle);
        verdict
    }

    /// Destroys the graph of a failed capture. The real driver does so even to a body, and
    /// leaves the graphs around it pointing to freed memory.
    pub fn discard_captured_graph(&mut self, handle: Handle) {
        for outer in self.enclosing_graphs(handle).skip(1).collect::<Vec<_>>() {
            self.graphs
                .live
                .entry(outer)
                .and_modify(|outer| outer.has_broken_body = true);
        }
        self.remove_graph(handle);
    }

    fn remove_graph(&mut self, handle: Handle) {
        let mut doomed = vec![handle];
        while let Some(handle) = doomed.pop() {
            let Some(graph) = self.graphs.live.remove(&handle) else {
                continue;
            };
            doomed.extend(graph.nodes().flat_map(|(_, node)| node.kind.inner_graphs()));
            for condition in &graph.conditions {
                self.conditions.live.remove(condition);
            }
        }
    }
}
