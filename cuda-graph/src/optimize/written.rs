//! The bytes that some ops may write, for asking whether a load can see them change.

use std::ops::Range;

use crate::order::Touch;

/// A set of bytes, as ranges in order that do not overlap.
pub(super) struct Written(Vec<Range<u64>>);

impl Written {
    /// Rows count with their gaps.
    pub(super) fn new<'t>(touches: impl Iterator<Item = &'t Touch>) -> Self {
        let mut bounds =
            Vec::from_iter(touches.filter(|it| it.writes).map(|it| (it.start, it.end)));
        bounds.sort_unstable();
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (start, end) in bounds {
            match ranges.last_mut().filter(|last| start <= last.end) {
                Some(last) => last.end = last.end.max(end),
                None => ranges.push(start..end),
            }
        }
        Self(ranges)
    }

    pub(super) fn meets(&self, touches: &[Touch]) -> bool {
        touches.iter().any(|touch| {
            let next = self
                .0
                .get(self.0.partition_point(|it| it.end <= touch.start));
            next.is_some_and(|it| it.start < touch.end)
        })
    }
}
