//! Edges, and the data that they carry.

use super::{Graph, Node};
use crate::driver::Driver;
use crate::handle::Handle;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};

/// `CUgraphEdgeData`, comparable. The default is a full edge.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Link {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

const _: () = assert!(size_of::<Link>() == size_of::<crate::types::CUgraphEdgeData>());

impl Link {
    pub const PROGRAMMATIC: Self = Self {
        from_port: 1,
        to_port: 0,
        kind: 1,
        reserved: [0; 5],
    };
    const PORT_LAUNCH_ORDER: u8 = 2;

    pub fn is_programmatic(self) -> bool {
        self.kind == Self::PROGRAMMATIC.kind
    }

    fn is_valid(self) -> bool {
        let ports_fit = match self.from_port {
            0 | Self::PORT_LAUNCH_ORDER => self.kind <= Self::PROGRAMMATIC.kind,
            1 => self.is_programmatic(),
            _ => false,
        };
        ports_fit && self.to_port == 0 && self.reserved == [0; 5]
    }
}

/// An edge, seen from one of its ends: the index of the other end.
#[derive(Clone, Copy, PartialEq)]
pub struct Edge {
    pub node: usize,
    pub link: Link,
}

/// An edge as a caller names it: the node that it comes from.
#[derive(Clone, Copy)]
pub struct Dependency {
    pub node: Handle,
    pub link: Link,
}

impl Node {
    pub fn dependencies(&self, graph: Handle) -> impl Iterator<Item = Dependency> {
        self.incoming.iter().map(move |edge| Dependency {
            node: graph.node(edge.node),
            link: edge.link,
        })
    }
}

impl Graph {
    /// For each slot, whether it is one of `nodes` or comes before one.
    pub fn ancestry(&self, nodes: &[Handle]) -> Vec<bool> {
        let mut found = vec![false; self.nodes.len()];
        let mut frontier: Vec<usize> = nodes.iter().map(|node| node.slot()).collect();
        while let Some(slot) = frontier.pop() {
            if !std::mem::replace(&mut found[slot], true) {
                let edges = self.nodes[slot].iter().flat_map(|node| &node.incoming);
                frontier.extend(edges.map(|edge| edge.node));
            }
        }
        found
    }

    /// Removes a node and its edges.
    pub(super) fn take_node(&mut self, slot: usize) -> Option<Node> {
        let node = self.nodes[slot].take()?;
        node.incoming
            .iter()
            .for_each(|edge| self.disconnect(edge.node, slot));
        node.outgoing
            .iter()
            .for_each(|&to| self.disconnect(slot, to));
        Some(node)
    }

    fn disconnect(&mut self, from: usize, to: usize) {
        if let Some(node) = &mut self.nodes[from] {
            node.outgoing.retain(|&slot| slot != to);
        }
        if let Some(node) = &mut self.nodes[to] {
            node.incoming.retain(|edge| edge.node != from);
        }
    }
}

impl Driver {
    /// Checks that the graph is usable and holds each of these nodes.
    pub fn check_nodes(&self, graph: Handle, dependencies: &[Dependency]) -> Outcome {
        self.graph(graph)?;
        dependencies
            .iter()
            .try_for_each(|dependency| self.node_in(graph, dependency.node).map(drop))
    }

    fn node_in(&self, graph: Handle, handle: Handle) -> Outcome<&Node> {
        let node = self.node(handle)?;
        require(handle.graph() == graph, INVALID_VALUE).map(|()| node)
    }

    pub(super) fn check_link(&self, from: Dependency, into_kernel: bool) -> Outcome {
        if from.link == Link::default() {
            return Ok(());
        }
        let joins_kernels = into_kernel && self.node(from.node)?.kind.is_kernel();
        require(from.link.is_valid() && joins_kernels, INVALID_VALUE)?;
        require(
            !from.link.is_programmatic() || self.settings.capability >= 90,
            NOT_SUPPORTED,
        )
    }

    pub(super) fn connect(&mut self, from: Dependency, to: Handle) -> Outcome {
        self.node_mut(from.node)?.outgoing.push(to.slot());
        self.node_mut(to)?.incoming.push(Edge {
            node: from.node.slot(),
            link: from.link,
        });
        Ok(())
    }

    /// An edge that closes a cycle is accepted, as the real driver's is; instantiation then fails.
    pub fn add_edge(&mut self, graph: Handle, from: Dependency, to: Handle) -> Outcome {
        let (source, sink) = (self.node_in(graph, from.node)?, self.node_in(graph, to)?);
        // Searching the shorter list keeps a wide fork or join linear.
        let exists = if source.outgoing.len() < sink.incoming.len() {
            source.outgoing.contains(&to.slot())
        } else {
            sink.incoming
                .iter()
                .any(|edge| edge.node == from.node.slot())
        };
        require(!exists && from.node != to, INVALID_VALUE)?;
        self.check_link(from, sink.kind.is_kernel())?;
        self.connect(from, to)
    }

    pub fn remove_edge(&mut self, graph: Handle, from: Dependency, to: Handle) -> Outcome {
        require(!self.graph(graph)?.has_memory_nodes, NOT_SUPPORTED)?;
        self.node_in(graph, from.node)?;
        let edge = Edge {
            node: from.node.slot(),
            link: from.link,
        };
        require(
            self.node_in(graph, to)?.incoming.contains(&edge),
            INVALID_VALUE,
        )?;
        self.graphs
            .get_mut(graph)?
            .disconnect(from.node.slot(), to.slot());
        Ok(())
    }
}
