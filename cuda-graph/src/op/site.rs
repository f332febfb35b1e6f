//! Finds an op's nodes in an exec, and sets them.

use super::command::Handles;
use super::lower::Placed;
use super::{Layout, Link, Op, Program, Work};
use crate::error::{Attempt, Result};
use crate::raw::{Command, Current, RawExec, RawNode};

/// One op's place in an exec.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    placed: &'a Placed,
    layout: Option<&'a Layout>,
    handles: Handles<'a>,
    index: usize,
}

impl<'a> Site<'a> {
    #[inline]
    pub(crate) fn at_top(placed: &'a Placed, layout: Option<&'a Layout>, index: usize) -> Self {
        let handles = Handles {
            named: &placed.conditions,
            enclosing: None,
        };
        Self {
            placed,
            layout,
            handles,
            index,
        }
    }

    /// Finds the op with this number.
    #[inline(always)]
    pub(crate) fn find(
        mut program: &'a Program,
        placed: &'a Placed,
        layout: Option<&'a Layout>,
        number: u32,
    ) -> Option<(Self, &'a Op)> {
        let mut site = Self::at_top(placed, layout, 0);
        loop {
            let body;
            (site.index, body) = program.step_towards(number)?;
            let op = program.op(site.index);
            let Some(body) = body else {
                return Some((site, op));
            };
            (site, program) = (site.enter(op, body)?, &op.bodies()[body]);
        }
    }

    /// The first place in a body of `op`, which stands here.
    fn enter(&self, op: &Op, body: usize) -> Option<Self> {
        let nested = self.placed.nested.get(&self.index)?;
        let placed = nested.bodies.get(body)?;
        let handles = match op.control() {
            Some(_) => Handles {
                enclosing: Some(nested.handle),
                ..self.handles
            },
            None => Handles {
                named: &placed.conditions,
                ..self.handles
            },
        };
        Some(Self {
            placed,
            layout: Layout::body(self.layout, self.index, body),
            handles,
            index: 0,
        })
    }

    pub(crate) fn node(&self) -> RawNode {
        self.placed.nodes[self.index]
    }

    pub(crate) fn is_in_body(&self) -> bool {
        self.handles.enclosing.is_some()
    }

    /// Whether the edges here are sure to suit `new`, as they did `old`.
    pub(crate) fn takes_without_new_edges(&self, old: &Op, new: &Op) -> bool {
        let Some(layout) = self.layout else {
            return true;
        };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        old.touches(&mut before);
        new.touches(&mut after);
        let runs = new
            .kernel()
            .is_none_or(|call| layout.links[self.index].function(call).is_ok());
        new.nested().is_none() && old.is_opaque() == new.is_opaque() && before == after && runs
    }

    /// Whether the op here may have programmatic edges.
    pub(crate) fn is_linked(&self) -> bool {
        self.layout
            .is_some_and(|layout| layout.links[self.index].barred.is_none())
    }

    /// Sets the one node of an op that is not nested.
    ///
    /// # Safety
    ///
    /// As for [`Self::set`].
    #[inline(always)]
    pub(crate) unsafe fn set_own(
        &self,
        exec: &mut RawExec,
        current: &Current,
        new: &Op,
    ) -> Result<()> {
        let link = self
            .layout
            .map_or(&Link::PLAIN, |layout| &layout.links[self.index]);
        // SAFETY: the caller's promise.
        new.with_command(
            link,
            self.handles,
            #[inline(always)]
            |command| unsafe { exec.set(current, self.node(), command) },
        )
    }

    /// Sets the nodes here from `old` to `new`, and counts them.
    ///
    /// # Safety
    ///
    /// `exec` was made from the live graph that this site is of, and `old.obstacle_to_setting(new)`
    /// is `None`. Its context is `current`. `new` has been prepared, and lives until its launches have finished.
    #[inline]
    pub(crate) unsafe fn set(
        &self,
        exec: &mut RawExec,
        current: &Current,
        old: &Op,
        new: &Op,
    ) -> Result<usize> {
        if new.nested().is_none() {
            // SAFETY: the caller's promise.
            return unsafe { self.set_own(exec, current, new) }
                .cannot(format_args!("set {new}"))
                .map(|()| 1);
        }
        let (mut count, nested) = (0, &self.placed.nested[&self.index]);
        fn head(op: &Op) -> Option<&Op> {
            op.control()?.head.as_ref()
        }
        if let Some((_, new)) = head(old).zip(head(new)).filter(|(old, new)| !old.same(new)) {
            let handles = Handles {
                enclosing: Some(nested.handle),
                ..self.handles
            };
            // SAFETY: the caller's promise.
            let set = |command: &Command<'_>| unsafe { exec.set(current, nested.head, command) };
            new.with_command(&Link::PLAIN, handles, set)
                .cannot(format_args!("set {new}"))?;
            count += 1;
        }
        for (body, (old_body, new_body)) in old.bodies().iter().zip(new.bodies()).enumerate() {
            let Some(inside) = self.enter(new, body) else {
                continue;
            };
            for (index, (old, new)) in old_body.ops().zip(new_body.ops()).enumerate() {
                // Equal uploads still differ in the memory that they copy from.
                if !old.same(new)
                    || new
                        .find(|op| {
                            op.kind != super::OpKind::Copy && matches!(op.work, Work::Copy(_))
                        })
                        .is_some()
                {
                    // SAFETY: the caller's promise covers all that is inside.
                    count += unsafe { Self { index, ..inside }.set(exec, current, old, new) }?;
                }
            }
        }
        Ok(count)
    }
}
