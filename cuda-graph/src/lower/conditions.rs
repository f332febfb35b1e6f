//! The driver's handles for conditions.

use std::collections::HashMap;

use crate::error::{Error, Result};
use crate::op::Condition;

/// The handles of the user's conditions, in one graph or child.
#[derive(Default)]
pub(super) struct Named {
    /// In the order of their first uses.
    handles: Vec<u64>,
    /// The index of the handle for each [`Condition::symbol`].
    places: HashMap<u64, usize>,
}

impl Named {
    pub(super) fn get(&self, condition: Condition) -> Option<&u64> {
        self.handles.get(*self.places.get(&condition.symbol)?)
    }

    pub(super) fn add(&mut self, condition: Condition, handle: u64) {
        self.places.insert(condition.symbol, self.handles.len());
        self.handles.push(handle);
    }

    /// Lets the handles stand for the conditions of `other`, in the same order.
    pub(super) fn rename(&mut self, other: &Self) {
        self.places.clone_from(&other.places);
        self.places.retain(|_, place| *place < self.handles.len());
    }
}

/// The handles that an op's conditions stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Handles<'a> {
    pub(super) named: Option<&'a Named>,
    pub(super) enclosing: Option<u64>,
}

impl Handles<'_> {
    pub(super) fn get(&self, condition: Condition) -> Result<&u64> {
        let handle = if condition == Condition::ENCLOSING {
            self.enclosing.as_ref()
        } else {
            self.named.and_then(|named| named.get(condition))
        };
        handle.ok_or_else(|| Error::invalid("its `Condition` belongs to no branch or loop here; a condition works only inside one graph"))
    }
}
