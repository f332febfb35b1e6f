//! Reuses the argument lists of short-lived ops. Allocating one is half the cost of making an op.

use std::cell::Cell;

use super::{Arg, MAX_TYPED_ARGS, Op, Work};

thread_local! {
    /// An empty list of each capacity that a typed signature can have.
    static SPARE: [Cell<Vec<Arg>>; MAX_TYPED_ARGS + 1] = const { [const { Cell::new(Vec::new()) }; MAX_TYPED_ARGS + 1] };
}

/// An empty list with room for just `len` arguments.
#[inline]
pub(super) fn take(len: usize) -> Vec<Arg> {
    match SPARE.try_with(|spare| spare.get(len).map(Cell::take)) {
        Ok(Some(list)) if list.capacity() == len => list,
        _ => Vec::with_capacity(len),
    }
}

#[inline]
pub(super) fn give(mut list: Vec<Arg>) {
    list.clear();
    let _ = SPARE.try_with(|spare| spare.get(list.capacity()).map(|place| place.set(list)));
}

impl Op {
    /// Drops the op, and leaves its argument list for this thread's next one.
    #[inline]
    pub(crate) fn recycle(self) {
        if let Work::Kernel(call) = self.work {
            give(call.args);
        }
    }
}
