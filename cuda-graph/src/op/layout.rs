//! The edges that the optimizer chose for a program.

use std::collections::BTreeMap;

use super::{Form, KernelCall, Op, Program};
use crate::plan::ptx::Trigger;
use crate::plan::{self, Cause, Dag};
use crate::raw::RawFunction;
use crate::resource::FullEdgeReason;

/// Replaces a program's recorded order when it is lowered.
pub(crate) struct Layout {
    pub(crate) dag: Dag,
    /// One for each edge, in the order of the ops that they lead to.
    pub(crate) causes: Vec<Cause>,
    pub(crate) links: Vec<Link>,
    /// The layouts of bodies, by the index of their op.
    pub(crate) nested: BTreeMap<usize, Vec<Layout>>,
}

/// How one op takes part in programmatic edges.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    /// Why no edge at either end of the op can be programmatic.
    pub(crate) barred: Option<FullEdgeReason>,
    /// Why no edge into it can be, when one otherwise would.
    pub(crate) unedited: Option<FullEdgeReason>,
    /// Whether a programmatic edge leads into it.
    pub(crate) waits: bool,
    /// How it lets the next kernel start, as long as its grid has at most `trigger_blocks` blocks.
    pub(crate) trigger: Trigger,
    pub(crate) trigger_blocks: u32,
}

impl Link {
    pub(crate) const PLAIN: Self = Self {
        barred: None,
        unedited: None,
        waits: false,
        trigger: Trigger::None,
        trigger_blocks: 0,
    };

    /// Why `op` can have no programmatic edges.
    pub(crate) fn bar(op: &Op) -> Option<FullEdgeReason> {
        match op.kernel().map(|call| &call.launch.geometry) {
            _ if op.form() != Form::Kernel => Some(FullEdgeReason::NotKernel),
            _ if op.is_opaque() => Some(FullEdgeReason::Opaque),
            Some(geometry) if geometry.cooperative || geometry.cluster.is_some() => {
                Some(FullEdgeReason::LaunchAttribute)
            }
            _ => None,
        }
    }

    /// The function to launch: the user's own, or an edited copy.
    #[inline(always)]
    pub(crate) fn function<'a>(
        &self,
        call: &'a KernelCall,
    ) -> Result<&'a RawFunction, FullEdgeReason> {
        match (self.waits, self.trigger) {
            (false, Trigger::None) => Ok(&call.function.entry.raw),
            _ => self.linked_function(call),
        }
    }

    fn linked_function<'a>(&self, call: &'a KernelCall) -> Result<&'a RawFunction, FullEdgeReason> {
        let (own, geometry) = (&call.function.entry.raw, &call.launch.geometry);
        let trigger = if geometry.blocks() <= self.trigger_blocks.into() {
            self.trigger
        } else {
            Trigger::None
        };
        if call.waits || (!self.waits && trigger == Trigger::None) {
            return Ok(own);
        }
        let edited = call.function.edited(trigger).and_then(|entry| {
            // The edit can change how many registers the kernel needs.
            let fits = geometry.threads() <= entry.raw.max_threads.into()
                && entry.allow_shared(geometry.shared).is_ok();
            fits.then_some(&entry.raw).ok_or(FullEdgeReason::EditFailed)
        });
        if self.waits {
            edited
        } else {
            Ok(edited.unwrap_or(own))
        }
    }
}

impl Layout {
    /// Why an edge is not programmatic, or `None` if it is.
    pub(crate) fn full_edge(&self, from: usize, to: usize) -> Option<FullEdgeReason> {
        let (from, to) = (&self.links[from], &self.links[to]);
        to.barred.or(from.barred).or(to.unedited)
    }

    pub(crate) fn body(layout: Option<&Self>, index: usize, body: usize) -> Option<&Self> {
        layout?.nested.get(&index)?.get(body)
    }

    /// Why these edges would be wrong for `program`, which has the shape that they were made for.
    pub(crate) fn misfit(&self, program: &Program) -> Option<String> {
        if !plan::covers(&program.footprints(), &program.requested, &self.dag) {
            return Some("the ranges need other edges".into());
        }
        program
            .ops()
            .zip(&self.links)
            .enumerate()
            .find_map(|(index, (op, link))| {
                let reason = match op.kernel() {
                    Some(call) if link.barred.is_none() => {
                        Link::bar(op).or_else(|| link.function(call).err())
                    }
                    _ => None,
                };
                let inside = || {
                    op.bodies()
                        .iter()
                        .zip(self.nested.get(&index)?)
                        .find_map(|(body, layout)| layout.misfit(body))
                };
                reason
                    .map(|reason| format!("{op} cannot keep its programmatic edges: {reason}"))
                    .or_else(inside)
            })
    }
}
