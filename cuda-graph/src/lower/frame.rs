//! Gives a driver graph the frame that its plan asks for.
//!
//! Other code never sees one. It is added only on the way to an exec, and not to a graph whose
//! handle has been given out.

use super::{Lowered, Lowering};
use crate::error::Result;
use crate::optimize::Planned;
use crate::raw::{ExecFlags, Link};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Frame {
    Absent,
    /// Other code has the graph's handle, and may have those of its nodes.
    Barred,
    /// Also if adding it failed part of the way.
    Added,
}

impl Lowered {
    pub(crate) fn has_frame(&self) -> bool {
        self.frame == Frame::Added
    }

    /// Adds the frame, if the plan has one and an exec with these flags can take it.
    pub(crate) fn add_frame(&mut self, top: Planned<'_>, flags: ExecFlags) -> Result<()> {
        let is_allowed =
            self.frame == Frame::Absent && !flags.device_launch && !flags.node_priority;
        let Some(kernel) = top.frame().filter(|_| is_allowed) else {
            return Ok(());
        };
        let _entered = top.program.context.enter()?;
        self.frame = Frame::Added;
        // Each node, and whether its edge may be programmatic.
        let ends = |tasks: Vec<u32>| {
            let tasks = tasks.into_iter().map(|task| top.task(task as usize));
            Vec::from_iter(tasks.map(|it| (self.placed.nodes[it.op as usize], it.is_linked())))
        };
        let (firsts, lasts) = (ends(top.dag().sources()), ends(top.dag().sinks()));
        let mut edges = Vec::new();
        let mut lowering = Lowering::new(self.graph.edit(), &mut self.code);
        if firsts.len() > 1 {
            let head = lowering.loose(kernel)?;
            edges.extend(firsts.into_iter().map(|(node, early)| (head, node, early)));
        }
        if lasts.len() > 1 {
            let tail = lowering.loose(kernel)?;
            edges.extend(lasts.into_iter().map(|(node, early)| (node, tail, early)));
        }
        let graph = self.graph.edit();
        edges.into_iter().try_for_each(|(from, to, early)| {
            let link = if early { Link::OnceBegun } else { Link::Full };
            // SAFETY: a linked task is a kernel. The head leaves nothing to wait for, and the tail waits.
            unsafe { graph.add_edge(from, to, link) }
        })
    }
}
