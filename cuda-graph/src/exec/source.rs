//! The driver graph that an exec was made from.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use crate::lower::Lowered;

/// It can be replaced once through a shared reference, by one that has no frame.
pub(super) struct Source {
    first: Lowered,
    unframed: OnceLock<Box<Lowered>>,
}

impl Source {
    pub(super) fn new(first: Lowered) -> Self {
        let unframed = OnceLock::new();
        Self { first, unframed }
    }

    /// Only under the exec's lock, and only while [`Lowered::has_frame`].
    pub(super) fn replace(&self, unframed: Lowered) {
        self.unframed.get_or_init(|| Box::new(unframed));
    }
}

impl Deref for Source {
    type Target = Lowered;

    #[inline]
    fn deref(&self) -> &Lowered {
        self.unframed.get().map_or(&self.first, |it| it)
    }
}

impl DerefMut for Source {
    fn deref_mut(&mut self) -> &mut Lowered {
        self.unframed.get_mut().map_or(&mut self.first, |it| it)
    }
}
