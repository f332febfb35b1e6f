//! Finds an op's nodes in an exec, and sets them.

use std::collections::HashSet;

use super::Placed;
use super::conditions::Handles;
use crate::error::Result;
use crate::op::{Change, Nested, Op, OpKind, Work};
use crate::optimize::{Planned, Task};
use crate::raw::{Command, Current, RawExec, RawNode};
use crate::util::Attempt;

/// One op's place in an exec.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) level: Planned<'a>,
    pub(crate) index: usize,
    placed: &'a Placed,
    handles: Handles<'a>,
}

impl<'a> Site<'a> {
    #[inline]
    pub(crate) fn at_top(top: Planned<'a>, placed: &'a Placed, index: usize) -> Self {
        let handles = Handles {
            named: Some(&placed.conditions),
            enclosing: None,
        };
        Self {
            level: top,
            index,
            placed,
            handles,
        }
    }

    /// Finds the op with this number.
    #[inline(always)]
    pub(crate) fn find(top: Planned<'a>, placed: &'a Placed, number: u32) -> Option<Self> {
        let mut site = Self::at_top(top, placed, 0);
        loop {
            let body;
            (site.index, body) = site.level.program.step_towards(number)?;
            match body {
                Some(body) => site = site.enter(body)?,
                None => return Some(site),
            }
        }
    }

    /// The first place in a body of the op here.
    fn enter(&self, body: usize) -> Option<Self> {
        let nested = self.placed.nested.get(&self.index)?;
        let placed = nested.bodies.get(body)?;
        let handles = match self.op().control() {
            Some(_) => Handles {
                enclosing: Some(nested.handle),
                ..self.handles
            },
            None => Handles {
                named: Some(&placed.conditions),
                ..self.handles
            },
        };
        Some(Self {
            level: self.level.body(self.index, body),
            index: 0,
            placed,
            handles,
        })
    }

    #[inline]
    pub(crate) fn op(&self) -> &'a Op {
        self.level.program.op(self.index)
    }

    #[inline]
    fn task(&self) -> Option<Task> {
        let task = self.level.task_of(self.index)?;
        Some(self.level.task(task))
    }

    pub(crate) fn node(&self) -> RawNode {
        self.placed.nodes[self.index]
    }

    pub(crate) fn is_in_body(&self) -> bool {
        self.handles.enclosing.is_some()
    }

    /// Whether the op here shares its node with others.
    pub(crate) fn is_merged(&self) -> bool {
        self.task()
            .is_some_and(|task| self.level.merge(task).is_some())
    }

    /// Whether the op here may have programmatic edges.
    pub(crate) fn is_linked(&self) -> bool {
        self.task().is_some_and(|task| task.is_linked())
    }

    /// Sets the node of a kernel call.
    ///
    /// # Safety
    ///
    /// As for [`Self::set`].
    #[inline(always)]
    pub(crate) unsafe fn set_kernel(&self, exec: &mut RawExec, current: &Current) -> Result<()> {
        // SAFETY: the caller's promise.
        self.task().map_or(Ok(()), |task| unsafe {
            self.set_to(exec, current, task, self.op())
        })
    }

    /// # Safety
    ///
    /// As for [`Self::set`], and `work` is what `task`, the task here, gives the driver.
    #[inline(always)]
    unsafe fn set_to(
        &self,
        exec: &mut RawExec,
        current: &Current,
        task: Task,
        work: &Op,
    ) -> Result<()> {
        let set = if task.is_generated() {
            let mut set = |command: &Command<'_>| {
                // SAFETY: the caller's promise.

                unsafe { exec.set(current, self.node(), command) }.map(|()| self.node())
            };
            self.level
                .with_generated(task, self.handles, &mut set)
                .map(drop)
        } else {
            work.with_command(
                task,
                &self.handles,
                #[inline(always)]
                // SAFETY: the caller's promise.
                |command| unsafe { exec.set(current, self.node(), command) },
            )
        };
        set.cannot(format_args!("set {}", self.op()))
    }

    /// Sets the nodes here, which ran `old`, to the program's op, and counts them. `merged` has
    /// the nodes of merged ops that have been set already, to the values of all their ops.
    ///
    /// # Safety
    ///
    /// `exec` was made from the live graph that this site is of, and its context is `current`. The
    /// driver can set each node to its new op, which the plan suits, and which lives until its
    /// launches have finished.
    #[inline]
    pub(crate) unsafe fn set(
        &self,
        exec: &mut RawExec,
        current: &Current,
        old: &Op,
        merged: &mut HashSet<RawNode>,
    ) -> Result<usize> {
        if let Some(was) = old.nested() {
            // SAFETY: the caller's promise.
            return unsafe { self.set_nested(exec, current, was, merged) };
        }
        let Some(task) = self.task() else {
            return Ok(0);
        };
        if !task.is_generated() {
            self.op().share_attributes(task)?;
        } else if self.is_merged() && !merged.insert(self.node()) {
            return Ok(0);
        }
        // SAFETY: the caller's promise.
        unsafe { self.set_to(exec, current, task, &self.level.work(task)) }.map(|()| 1)
    }

    /// Sets the kernel that decides the conditional here, if it has changed.
    ///
    /// # Safety
    ///
    /// As for [`Self::set`].
    unsafe fn set_head(
        &self,
        exec: &mut RawExec,
        current: &Current,
        was: &Nested,
    ) -> Result<usize> {
        let heads = was.head().zip(self.op().nested().and_then(Nested::head));
        let Some((_, new)) = heads.filter(|(old, new)| old.change_to(new) != Change::Same) else {
            return Ok(0);
        };
        let nested = &self.placed.nested[&self.index];
        let handles = Handles {
            enclosing: Some(nested.handle),
            ..self.handles
        };
        // SAFETY: the caller's promise.
        let set = |command: &Command<'_>| unsafe { exec.set(current, nested.head, command) };
        let set = new.with_command(Task::plain(0), &handles, set);
        set.map(|()| 1).cannot(format_args!("set {new}"))
    }

    /// This recurses, so it leaves all that needs much stack to others.
    ///
    /// # Safety
    ///
    /// As for [`Self::set`].
    unsafe fn set_nested(
        &self,
        exec: &mut RawExec,
        current: &Current,
        was: &Nested,
        merged: &mut HashSet<RawNode>,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        let mut count = unsafe { self.set_head(exec, current, was) }?;
        for (body, old_body) in was.bodies.iter().enumerate() {
            let Some(inside) = self.enter(body) else {
                continue;
            };
            for (index, old) in old_body.ops().enumerate() {
                let site = Self { index, ..inside };
                // SAFETY: the caller's promise covers all that is inside.
                count += unsafe {
                    match old.nested() {
                        Some(was) => site.set_nested(exec, current, was, merged),
                        None if site.differs_from(old) => site.set(exec, current, old, merged),
                        None => Ok(0),
                    }
                }?;
            }
        }
        Ok(count)
    }

    fn differs_from(&self, old: &Op) -> bool {
        // Equal uploads still differ in the memory that they copy from.
        let uploads = old.kind != OpKind::Copy && matches!(old.work, Work::Copy(_));
        uploads || old.change_to(self.op()) != Change::Same
    }
}
