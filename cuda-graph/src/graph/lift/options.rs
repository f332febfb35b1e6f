//! What the user knows about other libraries' work.

use std::fmt;
use std::sync::Arc;

use crate::resource::{Buffer, Registered};

type IsConstant = dyn Fn(u64, &[u8]) -> bool + Send + Sync;

/// Which of the memory that a kernel's arguments point into it may write: see [`Lift::vouch`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Writes {
    /// All of it.
    All,
    /// Those of the graph's own allocations that no kernel or copy has touched yet. If it is given
    /// none that is wholly untouched, then all. That fits cuBLAS under a framework that allocates
    /// each op's output, but not a kernel that has a new output and also works in place.
    Fresh,
    /// What these arguments point into. They are counted from 1, as in every message, so the `out`
    /// of `add(a, b, out)` is `vec![3]`. Lifting refuses a number that cannot be a pointer's.
    Arguments(Vec<usize>),
}

/// What [`Graph::lift`](crate::Graph::lift) may assume. All of it is part of that call's promise.
///
/// Clones share their PTX, which is parsed once.
#[derive(Clone, Default)]
#[must_use]
pub struct Lift {
    pub(super) images: Vec<Arc<Registered>>,
    pub(super) vouched: Vec<(String, Writes)>,
    pub(super) ranges: Vec<Listed>,
    pub(super) is_constant: Option<Arc<IsConstant>>,
    pub(super) no_end_pointers: bool,
    pub(super) arena: Option<Buffer<u8>>,
    pub(super) unguarded: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Listed {
    pub(super) address: u64,
    pub(super) bytes: usize,
    pub(super) is_workspace: bool,
}

impl Lift {
    /// Knows nothing, so every kernel is opaque.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives PTX text, or a fatbin that holds some, since the driver cannot tell a function's.
    ///
    /// A kernel gets the PTX that has its name and its layout of parameters, unless two do. Lifting
    /// refuses a cubin, and [warns](crate::LiftReport::warnings) of an image that it cannot read.
    pub fn ptx(mut self, image: impl AsRef<[u8]>) -> Self {
        let image = image.as_ref();
        if !self.images.iter().any(|known| *known.image == *image) {
            self.images.push(Arc::new(Registered::new(image)));
        }
        self
    }

    /// Vouches that kernels with no PTX, whose names match `pattern`, touch only the allocations
    /// that their arguments point into, store no pointer, and write no more than `writes`.
    ///
    /// Names are mangled, and `*` matches any text. Of several matches the last counts, and a
    /// pattern that never does is among the report's [warnings](crate::LiftReport::warnings).
    /// [`ReplayCheck::lift`](crate::ReplayCheck::lift) tests what they write.
    pub fn vouch(mut self, pattern: &str, writes: Writes) -> Self {
        self.vouched.push((pattern.into(), writes));
        self
    }

    /// Lists an allocation of your own allocator, which a pointer into it never leaves. Otherwise
    /// a kernel counts as touching all of the driver's allocation around it. Memory that is mapped
    /// in several pieces must be listed. Ranges may not overlap.
    pub fn range(self, address: u64, bytes: usize) -> Self {
        self.list(address, bytes, false)
    }

    /// Like [`Self::range`], for memory that each vouched-for kernel writes if it points into it.
    pub fn workspace(self, address: u64, bytes: usize) -> Self {
        self.list(address, bytes, true)
    }

    fn list(mut self, address: u64, bytes: usize, is_workspace: bool) -> Self {
        self.ranges.push(Listed {
            address,
            bytes,
            is_workspace,
        });
        self
    }

    /// Tells tables of shapes from small inputs, which look alike. Specialized kernels then have
    /// the tables' numbers in their code.
    ///
    /// `is_constant` gets the address and the bytes of each allocation of at most 512 bytes that is
    /// an argument of a kernel with PTX, and that no lifted op writes. `true` promises that those
    /// bytes never change while the allocation lives, so their upload must have finished.
    pub fn tables(
        mut self,
        is_constant: impl Fn(u64, &[u8]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.is_constant = Some(Arc::new(is_constant));
        self
    }

    /// Promises that no argument points just past the end of an allocation.
    ///
    /// Without this, if a launch is given two allocations that lie back to back, the second's
    /// address may mean the first's end. The two then stay together and count as one there.
    pub fn no_end_pointers(mut self) -> Self {
        self.no_end_pointers = true;
        self
    }

    /// Puts the temporaries in `arena`, if that is large enough and aligned to 256 bytes. Graphs that
    /// never run at once can share one: see [`LiftReport::arena`](crate::LiftReport::arena).
    pub fn arena(mut self, arena: &Buffer<u8>) -> Self {
        self.arena = Some(arena.clone());
        self
    }

    /// Whether each launch first [checks](crate::GraphExec::check_memory) that the graph's memory
    /// has not been freed, as it does by default. That takes a driver call for each allocation.
    pub fn guard(mut self, on: bool) -> Self {
        self.unguarded = !on;
        self
    }

    /// The index of the vouch that counts for this name.
    pub(super) fn vouch_for(&self, name: &str) -> Option<usize> {
        self.vouched.iter().rposition(|it| matches(&it.0, name))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let rest = name.strip_prefix(head).and_then(|it| it.strip_suffix(last));
    let mut parts = middle.split('*');
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl fmt::Debug for Lift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lift")
            .field("images", &self.images.len())
            .field("vouched", &self.vouched)
            .field("ranges", &self.ranges.len())
            .field("guard", &!self.unguarded)
            .finish_non_exhaustive()
    }
}
