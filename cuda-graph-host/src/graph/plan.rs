//! What an exec runs: a checked snapshot of a graph.
//!
//! Queued launches share a plan with their exec, and an update copies it on write, so they keep
//! the parameters that they were launched with.

use std::sync::Arc;

use super::user_object::UserObject;
use super::{Branching, Edge, Link, NodeKind};
use crate::driver::Driver;
use crate::handle::Handle;
use crate::memory::transfer::Place;
use crate::status::INVALID_VALUE;
use crate::types::{CUgraphInstantiateResult as Reason, CUresult};
use crate::work::Action;

/// What a condition holds when it has no default and no kernel has set it.
const UNDEFINED_CONDITION: u32 = 0xCBCB_CBCB;

/// The part of a plan that no update changes.
pub struct Shape {
    /// The node that each step came from, in ascending order.
    pub nodes: Vec<Handle>,
    pub incoming: Vec<Vec<Edge>>,
    pub outgoing: Vec<Vec<Edge>>,
    /// The steps in an order that the edges allow, and each step's place in it.
    pub order: Vec<usize>,
    pub ranks: Vec<u32>,
    /// Whether each step starts only after the one before has ended.
    pub is_serial: bool,
}

impl Shape {
    /// `None` if the edges have a cycle.
    fn new(nodes: Vec<Handle>, incoming: Vec<Vec<Edge>>, outgoing: Vec<Vec<Edge>>) -> Option<Self> {
        let mut unmet: Vec<usize> = incoming.iter().map(Vec::len).collect();
        let mut ready: Vec<usize> = (0..unmet.len()).filter(|&node| unmet[node] == 0).collect();
        let (mut order, mut ranks) = (Vec::new(), vec![0; nodes.len()]);
        while let Some(node) = ready.pop() {
            ranks[node] = order.len() as u32;
            order.push(node);
            for edge in &outgoing[node] {
                unmet[edge.node] -= 1;
                if unmet[edge.node] == 0 {
                    ready.push(edge.node);
                }
            }
        }
        let link = Link::default();
        let is_serial = order.windows(2).all(|pair| {
            incoming[pair[1]].contains(&Edge {
                node: pair[0],
                link,
            })
        });
        (order.len() == nodes.len()).then_some(Self {
            nodes,
            incoming,
            outgoing,
            order,
            ranks,
            is_serial,
        })
    }
}

#[derive(Clone)]
pub struct Plan {
    pub shape: Arc<Shape>,
    pub steps: Vec<Step>,
    /// Each condition handle made on this graph, and its value at the start of a launch.
    pub conditions: Vec<(Handle, u32)>,
    _user_objects: Vec<Arc<UserObject>>,
}

#[derive(Clone)]
pub struct Step {
    pub kind: StepKind,
    pub enabled: bool,
}

#[derive(Clone)]
pub enum StepKind {
    Action(Action),
    Child(Arc<Plan>),
    Conditional {
        condition: Handle,
        branching: Branching,
        bodies: Vec<Arc<Plan>>,
    },
}

impl Plan {
    pub fn has_conditional(&self) -> bool {
        self.steps.iter().any(|step| match &step.kind {
            StepKind::Action(_) => false,
            StepKind::Child(plan) => plan.has_conditional(),
            StepKind::Conditional { .. } => true,
        })
    }
}

impl Step {
    /// Whether it does its work only after the kernel at the other end of this partial edge.
    pub fn awaits(&self, link: Link) -> bool {
        link.is_programmatic()
            && self.enabled
            && matches!(&self.kind, StepKind::Action(Action::Kernel(kernel)) if kernel.function.entry.waits)
    }

    pub fn inner_plans(&self) -> &[Arc<Plan>] {
        match &self.kind {
            StepKind::Action(_) => &[],
            StepKind::Child(plan) => std::slice::from_ref(plan),
            StepKind::Conditional { bodies, .. } => bodies,
        }
    }

    pub fn inner_plans_mut(&mut self) -> &mut [Arc<Plan>] {
        match &mut self.kind {
            StepKind::Action(_) => &mut [],
            StepKind::Child(plan) => std::slice::from_mut(plan),
            StepKind::Conditional { bodies, .. } => bodies,
        }
    }
}

/// Why a graph cannot be instantiated.
pub struct Rejection {
    pub code: CUresult,
    pub reason: Reason,
    pub node: Handle,
}

impl Rejection {
    fn new(reason: Reason, node: Handle) -> Self {
        Self {
            code: INVALID_VALUE,
            reason,
            node,
        }
    }
}

impl From<CUresult> for Rejection {
    fn from(code: CUresult) -> Self {
        Self {
            code,
            reason: Reason::CUDA_GRAPH_INSTANTIATE_ERROR,
            node: Handle::NULL,
        }
    }
}

/// Where a graph sits, which decides what it may hold.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Top,
    Child,
    Body,
}

impl Nesting {
    fn admits(self, action: &Action) -> bool {
        match action {
            Action::Allocate(_) | Action::Free(_) => self == Self::Top,
            Action::Host(_) | Action::Record(_) | Action::Wait(_) => self != Self::Body,
            Action::Copy(copy) => self != Self::Body || !copy.places().contains(&Place::Pageable),
            Action::Empty | Action::Kernel(_) | Action::Fill(_) => true,
        }
    }
}

impl Driver {
    pub fn plan(&self, graph: Handle) -> Result<Plan, Rejection> {
        self.plan_nested(graph, Nesting::Top)
    }

    fn plan_nested(&self, handle: Handle, nesting: Nesting) -> Result<Plan, Rejection> {
        let graph = self.graph(handle)?;
        let mut index_of_slot = vec![0; graph.nodes.len()];
        let mut nodes = Vec::new();
        for (index, (slot, _)) in graph.nodes().enumerate() {
            index_of_slot[slot] = index;
            nodes.push(handle.node(slot));
        }
        let (mut incoming, mut outgoing) =
            (vec![Vec::new(); nodes.len()], vec![Vec::new(); nodes.len()]);
        let mut steps = Vec::new();
        for (index, (slot, node)) in graph.nodes().enumerate() {
            for &Edge { node: from, link } in &node.incoming {
                incoming[index].push(Edge {
                    node: index_of_slot[from],
                    link,
                });
                outgoing[index_of_slot[from]].push(Edge { node: index, link });
            }
            let kind = self.plan_node(handle.node(slot), &node.kind, nesting)?;
            steps.push(Step {
                kind,
                enabled: true,
            });
        }
        let Some(shape) = Shape::new(nodes, incoming, outgoing) else {
            let reason = Reason::CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
            return Err(Rejection::new(reason, Handle::NULL));
        };
        let mut conditions = Vec::new();
        for &handle in &graph.conditions {
            let condition = self.conditions.get(handle)?;
            if !condition.used {
                let reason = Reason::CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED;
                return Err(Rejection::new(reason, Handle::NULL));
            }
            conditions.push((handle, condition.default.unwrap_or(UNDEFINED_CONDITION)));
        }
        let _user_objects = graph.user_objects.clone();
        Ok(Plan {
            shape: Arc::new(shape),
            steps,
            conditions,
            _user_objects,
        })
    }

    fn plan_node(
        &self,
        node: Handle,
        kind: &NodeKind,
        nesting: Nesting,
    ) -> Result<StepKind, Rejection> {
        Ok(match *kind {
            NodeKind::Action(ref action) => {
                if !nesting.admits(action) {
                    let reason = Reason::CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED;
                    return Err(Rejection::new(reason, node));
                }
                if let Action::Kernel(kernel) = action {
                    self.functions.get(kernel.function.handle)?;
                }
                StepKind::Action(action.clone())
            }
            NodeKind::Child(child) => {
                let nesting = if nesting == Nesting::Top {
                    Nesting::Child
                } else {
                    nesting
                };
                StepKind::Child(Arc::new(self.plan_nested(child, nesting)?))
            }
            NodeKind::Conditional {
                condition,
                branching,
                ref bodies,
            } => {
                let plans = bodies
                    .iter()
                    .map(|&body| self.plan_nested(body, Nesting::Body));
                let bodies = plans
                    .map(|plan| plan.map(Arc::new))
                    .collect::<Result<_, _>>()?;
                StepKind::Conditional {
                    condition,
                    branching,
                    bodies,
                }
            }
        })
    }
}
