//! A driver graph's nodes in an order that its edges allow, each with the op that it is part of.

use std::collections::hash_map::{Entry, HashMap};

use crate::error::{Error, ErrorKind, Result};
use crate::lower::Lowered;
use crate::op::{Form, Program};
use crate::order::{Ancestry, Dag};
use crate::raw::{GraphRef, NodeWork, RawNode};

/// Child graphs are read by recursion.
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub(super) struct Steps {
    /// The index of each step's op, which ascend, and its work. Our own nodes count as empty.
    pub(super) all: Vec<(usize, NodeWork)>,
    /// A programmatic edge counts as a full one, which allows less overlap and no other result.
    pub(super) order: Dag,
}

/// One graph's nodes that have been met, each with its step once all before it have theirs.
type Met = HashMap<RawNode, Option<u32>>;

/// Where nodes go.
#[derive(Clone, Copy)]
struct Target {
    op: usize,
    is_foreign: bool,
    /// In a child graph, the step that all of it follows.
    entry: Option<u32>,
    depth: usize,
}

impl Steps {
    pub(super) fn read(program: &Program, lowered: &mut Lowered) -> Result<Self> {
        let _entered = program.context.enter()?;
        let (graph, mut steps, mut met) = (lowered.graph.edit(), Self::default(), Met::new());
        let nodes = graph.nodes()?;
        // An op's nodes are those before its last that no earlier op has.
        for (op, last) in lowered.placed.nodes.iter().enumerate() {
            let target = Target {
                op,
                is_foreign: program.op(op).form() == Form::InPlace,
                entry: None,
                depth: 0,
            };
            let ends = match *last {
                RawNode::NONE if program.len() == 1 => &nodes[..],
                RawNode::NONE => &[],
                _ => std::slice::from_ref(last),
            };
            steps.add_up_to(graph, ends, target, &mut met)?;
        }
        let ancestry = Ancestry::of(&program.order);
        let is_kept = |(from, to): (usize, usize)| {
            let (from, to) = (steps.all[from].0 as u32, steps.all[to].0 as u32);
            from == to
                || program.order.preds(to as usize).contains(&from)
                || ancestry.leads(from, to) == Some(true)
        };
        if met.len() != nodes.len() || !steps.order.edges().all(is_kept) {
            return Err(Error::unsupported(
                "other code added nodes or edges beside the captured stream; have each call join \
                 its work to the stream that it is given",
            ));
        }
        Ok(steps)
    }

    /// Adds `ends`, and all before them that have not been met.
    fn add_up_to(
        &mut self,
        graph: GraphRef<'_>,
        ends: &[RawNode],
        target: Target,
        met: &mut Met,
    ) -> Result<()> {
        // A node comes off twice: to list those before it, and with that list once they are in.
        let mut stack = Vec::from_iter(ends.iter().rev().map(|&node| (node, None)));
        while let Some((node, before)) = stack.pop() {
            let Some(before): Option<Vec<RawNode>> = before else {
                if let Entry::Vacant(place) = met.entry(node) {
                    place.insert(None);
                    // SAFETY: the node was listed by this graph, or added to it.
                    let before = unsafe { graph.dependencies(node) }?;
                    stack.push((node, Some(before.clone())));
                    stack.extend(before.into_iter().rev().map(|node| (node, None)));
                }
                continue;
            };
            let preds: Option<Vec<u32>> = before.iter().map(|it| *met.get(it)?).collect();
            let cycle = || Error::new(ErrorKind::InvalidGraph, "its edges form a cycle");
            let mut preds = preds.ok_or_else(cycle)?;
            preds.extend(target.entry.filter(|_| before.is_empty()));
            let step = self.add(graph, node, preds, target)?;
            met.insert(node, Some(step));
        }
        Ok(())
    }

    /// Gives the step that later ones follow.
    fn add(
        &mut self,
        graph: GraphRef<'_>,
        node: RawNode,
        preds: Vec<u32>,
        target: Target,
    ) -> Result<u32> {
        if !target.is_foreign {
            return Ok(self.push(target.op, NodeWork::Empty, preds));
        }
        // SAFETY: the node is of this graph.
        let Some(child) = unsafe { graph.child(node) }? else {
            // SAFETY: as above, and whoever recorded the work keeps its modules loaded.
            return Ok(self.push(target.op, unsafe { graph.read(node) }?, preds));
        };
        if target.depth == MAX_DEPTH {
            return Err(Error::unsupported(format_args!(
                "its child graphs lie more than {MAX_DEPTH} deep; instantiate the graph as it is"
            )));
        }
        let entry = self.push(target.op, NodeWork::Empty, preds);
        let inside = Target {
            entry: Some(entry),
            depth: target.depth + 1,
            ..target
        };
        self.add_up_to(child, &child.nodes()?, inside, &mut Met::new())?;
        let mut is_last = vec![true; self.all.len() - entry as usize];
        for step in entry as usize + 1..self.all.len() {
            for pred in self.order.preds(step) {
                is_last[(pred - entry) as usize] = false;
            }
        }
        let ends = (entry..).zip(is_last).filter(|it| it.1).map(|it| it.0);
        Ok(self.push(target.op, NodeWork::Empty, ends.collect()))
    }

    fn push(&mut self, op: usize, work: NodeWork, preds: Vec<u32>) -> u32 {
        self.all.push((op, work));
        self.order.push(preds);
        self.all.len() as u32 - 1
    }
}
