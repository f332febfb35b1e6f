//! How deep and how large a graph may be, and what may stand inside a loop.

use super::{Op, Program};
use crate::error::{Error, Result};
use crate::raw::Branching;
use crate::resource::Span;

/// Code that goes into bodies recurses. At this depth it fits a stack of 2 MiB in a debug build,
/// with room left for the caller.
const MAX_DEPTH: usize = 256;
/// A graph that holds a child twice doubles with each level, so a few calls could ask for any size.
const MAX_OPS: usize = 1 << 24;
const MAX_CASES: u32 = 1 << 16;

/// Where many ops follow the same ops, each has an edge from up to this many. With more, one op
/// stands between the two sides, or the edges would grow with the square.
pub(crate) const MOST_DIRECT: usize = 64;

/// Refuses bodies and child graphs that lie `depth` inside each other, if that is too deep.
pub(crate) fn check_depth(depth: usize) -> Result<()> {
    match depth {
        ..=MAX_DEPTH => Ok(()),
        _ => Err(Error::invalid(format_args!(
            "bodies and child graphs would be nested {depth} deep, and the limit is {MAX_DEPTH}; \
             put them side by side in one graph"
        ))),
    }
}

#[inline]
pub(crate) fn check_size(ops: usize) -> Result<()> {
    match ops {
        ..=MAX_OPS => Ok(()),
        _ => Err(Error::invalid(format_args!(
            "the graph would have {ops} ops, counting those in bodies and child graphs, and the \
             limit is {MAX_OPS}; split it, or repeat work with `while_loop`"
        ))),
    }
}

pub(crate) fn check_cases(cases: u32) -> Result<()> {
    match cases {
        0 => Err(Error::invalid("cannot enqueue a switch with no cases")),
        1..=MAX_CASES => Ok(()),
        _ => Err(Error::invalid(format_args!(
            "cannot enqueue a switch with {cases} cases: the limit is {MAX_CASES}; put switches \
             inside a switch"
        ))),
    }
}

impl Op {
    /// How many levels of bodies and child graphs the op has.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.nested().map_or(0, |nested| nested.depth)
    }

    /// Counts the op and all inside it.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        1 + self.nested().map_or(0, |nested| nested.size)
    }

    /// The memory of its `LoopLimit`, if the op is a loop.
    fn turn_counter(&self) -> Option<&Span> {
        let control = self.control()?;
        let head = control.head.as_ref();
        let mut counter = None;
        head.filter(|_| matches!(control.branching, Branching::While))?
            .own_spans(|span, writes| counter = counter.or(writes.then_some(span)));
        counter
    }

    /// Refuses `inner` as a part of this op, if both count turns in one place. The inner loop would
    /// reset the count, and the outer one might never end.
    pub(crate) fn check_limit_unshared(&self, inner: &Self) -> Result<()> {
        let Some(counter) = self.turn_counter() else {
            return Ok(());
        };
        match inner.find(|op| op.turn_counter().is_some_and(|it| it.is(counter))) {
            None => Ok(()),
            Some(_) => Err(Error::invalid(
                "a loop inside another has the same `LoopLimit`; give each its own",
            )),
        }
    }
}

impl Program {
    /// Refuses `op` as the op with this number, for what lies around that place.
    pub(crate) fn check_fits_at(&self, number: u32, op: &Op) -> Result<()> {
        let (mut level, mut depth) = (self, 0);
        while let Some((index, Some(body))) = level.step_towards(number) {
            let around = level.op(index);
            around.check_limit_unshared(op)?;
            (level, depth) = (&around.bodies()[body], depth + 1);
        }
        if depth > 0 {
            op.check_fits_body()?;
        }
        check_depth(depth + op.depth())
    }

    /// Like [`Self::size`], but also right once ops have been replaced, which those of a child never
    /// are.
    pub(crate) fn recount(&self) -> usize {
        let sizes = self.ops().map(|op| match op.control() {
            Some(_) => 1 + op.bodies().iter().map(Self::recount).sum::<usize>(),
            None => op.size(),
        });
        sizes.sum()
    }
}
