//! Changing an exec: as a whole, or one node at a time.

use std::mem::discriminant;
use std::sync::Arc;

use super::NodeKind;
use super::exec::USE_NODE_PRIORITY;
use super::plan::{Plan, Step, StepKind};
use crate::driver::Driver;
use crate::handle::Handle;
use crate::kernel::Kernel;
use crate::memory::transfer::Fill;
use crate::status::{INVALID_VALUE, Outcome, require};
use crate::types::{CUgraphExecUpdateResult as Reason, CUresult};
use crate::work::Action;

const TOPOLOGY_CHANGED: Reason = Reason::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
const NODE_TYPE_CHANGED: Reason = Reason::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
const PARAMETERS_CHANGED: Reason = Reason::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;

/// Why a whole update was refused. The nodes are the new graph's.
pub struct Mismatch {
    pub code: CUresult,
    pub reason: Reason,
    pub node: Handle,
    pub from_node: Handle,
}

impl Mismatch {
    fn new(reason: Reason, node: Handle) -> Self {
        let code = CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
        Self {
            code,
            reason,
            node,
            from_node: Handle::NULL,
        }
    }
}

impl From<CUresult> for Mismatch {
    fn from(code: CUresult) -> Self {
        Self {
            code,
            ..Self::new(Reason::CU_GRAPH_EXEC_UPDATE_ERROR, Handle::NULL)
        }
    }
}

/// Makes `new` a replacement for `old`, with its node handles and its disabled nodes. Nodes are
/// paired in the order they were added, and their edges in the order they were given.
fn adopt(old: &Plan, new: &mut Plan, flags: u64) -> Result<(), Mismatch> {
    if old.steps.len() != new.steps.len() {
        return Err(Mismatch::new(TOPOLOGY_CHANGED, Handle::NULL));
    }
    let nodes = &new.shape.nodes;
    for (index, (before, after)) in old
        .shape
        .incoming
        .iter()
        .zip(&new.shape.incoming)
        .enumerate()
    {
        if before != after {
            let moved = after
                .iter()
                .zip(before)
                .find(|(after, before)| after != before);
            let from_node = moved.map_or(Handle::NULL, |(edge, _)| nodes[edge.node]);
            return Err(Mismatch {
                from_node,
                ..Mismatch::new(TOPOLOGY_CHANGED, nodes[index])
            });
        }
    }
    for ((before, after), &node) in old.steps.iter().zip(&mut new.steps).zip(nodes) {
        if let Some(reason) = step_change(before, after, flags) {
            return Err(Mismatch::new(reason, node));
        }
        keep_cluster(before, after).map_err(|reason| Mismatch::new(reason, node))?;
        after.enabled = before.enabled;
        for (before, after) in before.inner_plans().iter().zip(after.inner_plans_mut()) {
            adopt(before, Arc::make_mut(after), flags)?;
        }
    }
    new.shape = Arc::clone(&old.shape);
    Ok(())
}

/// A kernel with no cluster size takes that of the one it replaces.
fn keep_cluster(old: &Step, new: &mut Step) -> Result<(), Reason> {
    if let (StepKind::Action(Action::Kernel(old)), StepKind::Action(Action::Kernel(new))) =
        (&old.kind, &mut new.kind)
        && let (Some(cluster), None) = (old.attributes.cluster, new.attributes.cluster)
    {
        if !(0..3).all(|axis| new.geometry.grid[axis].is_multiple_of(cluster[axis])) {
            return Err(PARAMETERS_CHANGED);
        }
        Arc::make_mut(new).attributes.cluster = Some(cluster);
    }
    Ok(())
}

fn step_change(old: &Step, new: &Step, flags: u64) -> Option<Reason> {
    match (&old.kind, &new.kind) {
        (StepKind::Action(old), StepKind::Action(new)) => action_change(old, new, flags),
        (StepKind::Child(_), StepKind::Child(_)) => None,
        (
            StepKind::Conditional {
                branching, bodies, ..
            },
            StepKind::Conditional {
                branching: new_branching,
                bodies: new_bodies,
                ..
            },
        ) => (branching != new_branching || bodies.len() != new_bodies.len())
            .then_some(PARAMETERS_CHANGED),
        _ => Some(NODE_TYPE_CHANGED),
    }
}

/// What stops `new` from replacing `old`, if anything does.
fn action_change(old: &Action, new: &Action, flags: u64) -> Option<Reason> {
    match (old, new) {
        (Action::Kernel(old), Action::Kernel(new)) => {
            if old.function.device != new.function.device {
                return Some(Reason::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE);
            }
            let (old, new) = (old.attributes, new.attributes);
            let reprioritised = flags & USE_NODE_PRIORITY != 0 && old.priority != new.priority;
            (old.cooperative != new.cooperative || reprioritised)
                .then_some(Reason::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED)
        }
        (Action::Copy(old), Action::Copy(new)) => {
            let reshaped = old.extent != new.extent && old.extent.rows.max(new.extent.rows) > 1;
            (old.places() != new.places() || reshaped).then_some(PARAMETERS_CHANGED)
        }
        (Action::Fill(old), Action::Fill(new)) => {
            let layout = |fill: &Fill| {
                (fill.extent.rows > 1).then_some((
                    fill.extent,
                    fill.region.end.pitch,
                    fill.element_bytes,
                ))
            };
            (old.region.place != new.region.place || layout(old) != layout(new))
                .then_some(PARAMETERS_CHANGED)
        }
        _ => (discriminant(old) != discriminant(new)).then_some(NODE_TYPE_CHANGED),
    }
}

impl Driver {
    /// Changes nothing if it fails.
    pub fn update_exec(&mut self, handle: Handle, graph: Handle) -> Result<(), Mismatch> {
        self.check_fault(self.execs.get(handle)?.device)?;
        self.graph(graph)?;
        let mut plan = self.plan(graph).map_err(|rejection| {
            Mismatch::new(
                Reason::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED,
                rejection.node,
            )
        })?;
        let exec = self.execs.get_mut(handle)?;
        adopt(&exec.plan, &mut plan, exec.flags)?;
        exec.plan = Arc::new(plan);
        exec.summary = None;
        Ok(())
    }

    /// The exec's own copy of the step that came from `node`.
    fn step_mut(&mut self, exec: Handle, node: Handle) -> Outcome<&mut Step> {
        let (device, source) = self
            .execs
            .get(exec)
            .map(|exec| (exec.device, exec.source))?;
        self.check_fault(device)?;
        self.node(node)?;
        // From the node outwards: each enclosing node, and which of its graphs leads back in.
        let (mut path, mut inner) = (Vec::new(), node.graph());
        while inner != source {
            let owner = self.graph(inner)?.owner.ok_or(INVALID_VALUE)?;
            let graphs = self.node(owner)?.kind.inner_graphs();
            path.push((
                owner,
                graphs
                    .iter()
                    .position(|&graph| graph == inner)
                    .ok_or(INVALID_VALUE)?,
            ));
            inner = owner.graph();
        }
        fn find(plan: &mut Arc<Plan>, node: Handle) -> Outcome<&mut Step> {
            let index = plan
                .shape
                .nodes
                .binary_search(&node)
                .map_err(|_| INVALID_VALUE)?;
            Ok(&mut Arc::make_mut(plan).steps[index])
        }
        let mut plan = &mut self.execs.get_mut(exec)?.plan;
        for (owner, position) in path.into_iter().rev() {
            plan = &mut find(plan, owner)?.inner_plans_mut()[position];
        }
        find(plan, node)
    }

    /// Replaces a node's action by the one that `make` derives from it.
    pub fn set_action(
        &mut self,
        exec: Handle,
        node: Handle,
        make: impl FnOnce(&mut Driver, &Action) -> Outcome<Action>,
    ) -> Outcome {
        let StepKind::Action(old) = self.step_mut(exec, node)?.kind.clone() else {
            return Err(INVALID_VALUE);
        };
        let new = make(self, &old)?;
        require(action_change(&old, &new, 0).is_none(), INVALID_VALUE)?;
        match &new {
            Action::Copy(copy) => require(copy.extent.rows == 1, INVALID_VALUE)?,
            Action::Kernel(_) | Action::Fill(_) | Action::Host(_) => {}
            _ => self.execs.get_mut(exec)?.summary = None,
        }
        self.step_mut(exec, node)?.kind = StepKind::Action(new);
        Ok(())
    }

    pub fn set_child(&mut self, exec: Handle, node: Handle, child: Handle) -> Outcome {
        require(!self.graph(child)?.is_unique(), INVALID_VALUE)?;
        let mut new = self.plan(child).map_err(|rejection| rejection.code)?;
        let flags = self.execs.get(exec)?.flags;
        let StepKind::Child(old) = &mut self.step_mut(exec, node)?.kind else {
            return Err(INVALID_VALUE);
        };
        adopt(old, &mut new, flags).map_err(|_| INVALID_VALUE)?;
        *old = Arc::new(new);
        self.execs.get_mut(exec)?.summary = None;
        Ok(())
    }

    pub fn set_enabled(&mut self, exec: Handle, node: Handle, enabled: bool) -> Outcome {
        let step = self.step_mut(exec, node)?;
        let StepKind::Action(Action::Kernel(_) | Action::Copy(_) | Action::Fill(_)) = step.kind
        else {
            return Err(INVALID_VALUE);
        };
        let misbehaves = match &step.kind {
            StepKind::Action(Action::Kernel(kernel)) => kernel.attributes.cooperative,
            StepKind::Action(action) => matches!(action, Action::Fill(_)),
            _ => false,
        };
        if misbehaves && !enabled {
            let cause = "on a GPU a disabled fill loses its order, and a disabled cooperative kernel faults";
            crate::status::violation(CUresult::CUDA_SUCCESS, cause);
        }
        step.enabled = enabled;
        Ok(())
    }

    /// Changes a kernel node of a graph, which affects no exec.
    pub fn edit_kernel_node(
        &mut self,
        node: Handle,
        edit: impl FnOnce(&mut Kernel) -> Outcome,
    ) -> Outcome {
        let capability = self.settings.capability;
        let NodeKind::Action(Action::Kernel(kernel)) = &mut self.node_mut(node)?.kind else {
            return Err(INVALID_VALUE);
        };
        let mut edited = Kernel::clone(kernel);
        edit(&mut edited)?;
        *kernel = edited.checked(capability)?;
        Ok(())
    }
}
