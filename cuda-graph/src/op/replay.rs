//! Follows a recording that should repeat a known program.

use std::mem;
use std::sync::Arc;

use super::{Op, Program};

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

    pub(super) fn is_following(&self) -> bool {
        self.matched.is_some()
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
        let (index, known) = (self.matched?, &self.program);
        let same = |known: &[u32], new: &[u32]| known.iter().eq(new);
        if index < known.len()
            && known.id(index).number == number
            && same(known.order.preds(index), order)
            && same(known.requested.preds(index), requested)
        {
            self.matched = Some(index + 1);
            return Some(index);
        }
        self.diverge(own);
        None
    }

    #[inline]
    pub(super) fn compare(&mut self, index: usize, op: Op) {
        if !self.program.op(index).same(&op) {
            self.changes.push((self.program.id(index).number, op));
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
    fn diverge(&mut self, own: &mut Program) {
        let (known, mut changes) = (&self.program, self.changes.drain(..).peekable());
        for index in 0..self.matched.take().unwrap_or(0) {
            let number = known.id(index).number;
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
