//! Turning an exec's ops off and on.
//!
//! The driver does that in place, but gets two cases wrong: the ops after a disabled fill no longer
//! wait for those before it, and a disabled cooperative kernel faults. An empty node stands in for
//! such an op, which takes a rebuild.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{GraphExec, Update};
use crate::error::{Error, ErrorKind, Result};
use crate::op::OpKind::{Copy, Fill, Kernel, Upload};
use crate::op::{Form, Op, OpId, Program};
use crate::util::{Attempt, unlocked};

fn needs_stand_in(op: &Op) -> bool {
    let cooperative = op.kernel().is_some_and(|it| it.launch.geometry.cooperative);
    op.form() == Form::Fill || (op.form() == Form::Kernel && cooperative)
}

/// `program` as it is lowered while the ops with these numbers are disabled.
pub(super) fn with_stand_ins<'p>(
    program: &'p Program,
    disabled: &BTreeSet<u32>,
) -> Cow<'p, Program> {
    let mut program = Cow::Borrowed(program);
    for &number in disabled {
        if program.get(number).is_some_and(needs_stand_in)
            && let Some(op) = program.to_mut().get_mut(number)
        {
            *op = Op::empty();
        }
    }
    program
}

impl GraphExec {
    /// Turns a kernel, a copy, a fill or an upload off, or on again. A disabled op does nothing, but
    /// still orders the ops around it.
    ///
    /// In an optimized exec, the first disabling of a kernel or a merged op rebuilds the exec, to take
    /// its programmatic edges and its place in a merged launch away for good.
    /// A fill or a cooperative kernel takes a rebuild each time that
    /// it is turned off or on, or that it or a conditional around it is changed while it is off.
    ///
    /// A [`refresh`](Self::refresh) or a rebuild that changes the shape turns all ops on again.
    ///
    /// # Errors
    ///
    /// `id` is of another graph or kind of op, or a rebuild is needed but work was recorded in
    /// place. The exec then runs as before.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, id: OpId, enabled: bool) -> Result<Update> {
        let site = self.site(id).cannot("enable or disable an op")?;
        let op = site.op();
        let action = format!("{} {op}", if enabled { "enable" } else { "disable" });
        if !matches!(op.kind, Kernel | Copy | Fill | Upload) {
            return Err(Error::new(
                ErrorKind::UpdateRefused,
                "only kernels, copies, fills and uploads can be",
            )
            .cannot(action));
        }
        let (node, linked, has_work) = (site.node(), site.is_linked(), op.form().can_be_disabled());
        let (stand_in, merged) = (needs_stand_in(op), site.is_merged());
        let note = |exec: &mut Self, enabled| {
            if enabled {
                exec.disabled.remove(&id.number)
            } else {
                exec.disabled.insert(id.number)
            }
        };
        if !note(self, enabled) {
            return Ok(Update::Unchanged);
        }
        let outcome = if stand_in {
            self.rebuild("the driver cannot disable a fill or a cooperative kernel".into())
        } else if merged {
            self.rebuild("a disabled op cannot be merged".into())
        } else if linked {
            self.rebuild("a disabled kernel cannot have programmatic edges".into())
        } else if has_work {
            // SAFETY: the node is of `self.lowered`, which the exec was made from.
            unsafe { unlocked(&mut self.launches).raw.set_enabled(node, enabled) }
                .map(|()| Update::Updated { nodes: 1 })
        } else {
            Ok(Update::Unchanged)
        };
        outcome
            .inspect_err(|_| _ = note(self, !enabled))
            .cannot(action)
    }

    /// The disabled op with no node of its own that is, or is inside, the op with this number.
    pub(super) fn stand_in_within(&self, number: u32) -> Option<&Op> {
        // A conditional's ops have the numbers just before its own.
        let mut first = number;
        let mut level = self
            .graph
            .program
            .get(number)
            .filter(|op| op.control().is_some());
        while let Some(body) = level.and_then(|op| op.bodies().iter().find(|it| it.len() > 0)) {
            first = body.number(0);
            level = Some(body.op(0)).filter(|op| op.control().is_some());
        }
        let disabled = self.disabled.range(first..=number);
        disabled
            .filter_map(|&number| self.graph.program.get(number))
            .find(|op| needs_stand_in(op))
    }
}
