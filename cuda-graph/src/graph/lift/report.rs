//! What lifting found.

use std::fmt;

use super::compare::Fingerprint;
use crate::resource::Buffer;

/// What [`Graph::lift`](crate::Graph::lift) made of a graph. `Display` lists all of it.
#[derive(Clone, Debug, Default)]
pub struct LiftReport {
    pub(super) ops: Vec<Fingerprint>,
    /// The indices of the graph's top-level ops that lifting made, in order.
    pub(super) made: Vec<usize>,
    pub(super) opaque: Vec<String>,
    pub(super) vouched: Vec<String>,
    pub(super) warnings: Vec<String>,
    pub(super) tables: usize,
    pub(super) arena: Option<Buffer<u8>>,
    pub(super) arena_bytes: usize,
    pub(super) peak_bytes: usize,
}

impl LiftReport {
    /// How many kernels, copies and fills became ops.
    pub fn ops(&self) -> usize {
        self.ops.len()
    }

    /// For each kernel that is opaque, its name, the reason and the cure. Its launches keep their
    /// places, and [`tune`](crate::Graph::tune) cannot undo them.
    pub fn opaque(&self) -> &[String] {
        &self.opaque
    }

    /// The names of the kernels that were taken on the user's [word](crate::Lift::vouch).
    pub fn vouched(&self) -> &[String] {
        &self.vouched
    }

    /// What may be a mistake, but did not stop lifting: an image that cannot be read, a vouch that
    /// counted for no kernel, or a vouched-for kernel's argument that looks like a stale pointer.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many allocations are [constant tables](crate::Lift::tables).
    pub fn tables(&self) -> usize {
        self.tables
    }

    /// Where the temporaries are, if there are any. It may be larger than this graph needs.
    pub fn arena(&self) -> Option<&Buffer<u8>> {
        self.arena.as_ref()
    }

    /// The bytes that the graph uses of its arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// The most bytes of temporaries that were live at once in recorded order, each rounded up to
    /// 256. The arena is larger where sharing bytes would keep ops from running side by side.
    pub fn peak_bytes(&self) -> usize {
        self.peak_bytes
    }
}

impl fmt::Display for LiftReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ops: {}; constant tables: {}; arena: {} bytes, for a live peak of {}",
            self.ops(),
            self.tables,
            self.arena_bytes,
            self.peak_bytes
        )?;
        for name in &self.vouched {
            write!(f, "\nvouched for: `{name}`")?;
        }
        for why in &self.opaque {
            write!(f, "\nopaque: {why}")?;
        }
        (self.warnings.iter()).try_for_each(|it| write!(f, "\nwarning: {it}"))
    }
}

/// Adds `entry` to one of a report's lists, unless it is there.
pub(super) fn note(list: &mut Vec<String>, entry: impl fmt::Display) {
    let entry = entry.to_string();
    if !list.contains(&entry) {
        list.push(entry);
    }
}
