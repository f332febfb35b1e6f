//! Follows a recording that should repeat a known program.

use std::mem;
use std::sync::Arc;

use crate::op::{Change, Op, Program};

/// While the shape matches, only the ops that differ are kept, which is what makes refresh cheap.
pub(super) struct Replay {
    program: Arc<Program>,
    /// How many ops have matched in shape, or `None` once one has not.
    matched: Option<usize>,
    changes: Vec<(u32, Op)>,
}

impl Replay {
    pub(super) fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            matched: Some(0),
            changes: Vec::new(),
        }
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    /// How many ops have come so far, if all of them had the known shape.
    pub(super) fn matched(&self) -> Option<usize> {
        self.matched
    }

    /// The index of the next known op, if `op` is that kernel call again, in the same place.
    #[inline]
    pub(super) fn skip(
        &mut self,
        number: u32,
        order: &[u32],
        op: &Op,
        priority: i32,
    ) -> Option<usize> {
        let index = self.matched?;
        let repeated = self.is_next(index, number, order, &[])
            && op.earlier().is_empty()
            && op.kernel().is_some()
            && self.is_same(index, op, priority);
        repeated.then(|| {
            self.matched = Some(index + 1);
            index
        })
    }

    #[inline(always)]
    fn is_same(&self, index: usize, op: &Op, priority: i32) -> bool {
        let known = self.program.op(index);
        i32::from(known.stream_priority) == priority && matches!(known.change_to(op), Change::Same)
    }

    #[inline(always)]
    fn is_next(&self, index: usize, number: u32, order: &[u32], requested: &[u32]) -> bool {
        let same = |known: &[u32], new: &[u32]| match (known, new) {
            ([], []) => true,
            ([known], [new]) => known == new,
            _ => known == new,
        };
        index < self.program.len()
            && self.program.number(index) == number
            && same(self.program.order.preds(index), order)
            && same(self.program.requested.preds(index), requested)
    }

    /// The index of the known op with this number and these edges, if it is the next one.
    ///
    /// If not, the recording has left the known program, and all of it so far is put into `own`.
    #[inline]
    pub(super) fn follow(
        &mut self,
        number: u32,
        order: &[u32],
        requested: &[u32],
        own: &mut Program,
    ) -> Option<usize> {
        let index = self.matched?;
        if self.is_next(index, number, order, requested) {
            self.matched = Some(index + 1);
            return Some(index);
        }
        self.diverge(own);
        None
    }

    #[inline]
    pub(super) fn compare(&mut self, index: usize, op: Op) {
        if !self.is_same(index, &op, op.stream_priority.into()) {
            self.changes.push((self.program.number(index), op));
        }
    }

    /// The changes if the whole shape matched. Otherwise `own` holds the recording.
    pub(super) fn finish(&mut self, own: &mut Program) -> Option<Vec<(u32, Op)>> {
        if self.matched == Some(self.program.len()) {
            return Some(mem::take(&mut self.changes));
        }
        self.diverge(own);
        None
    }

    #[cold]
    pub(super) fn diverge(&mut self, own: &mut Program) {
        let (known, mut changes) = (&self.program, self.changes.drain(..).peekable());
        for index in 0..self.matched.take().unwrap_or(0) {
            let number = known.number(index);
            let op = changes
                .next_if(|change| change.0 == number)
                .map_or_else(|| known.op(index).clone(), |change| change.1);
            own.push(
                number,
                op,
                known.order.preds(index),
                known.requested.preds(index),
            );
        }
    }
}
