//! One value for each type, made on first use.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use super::RECORDING;
use crate::error::Result;
use crate::raw::{Owned, RawContext};
use crate::util::OnDrop;

/// A list that only grows, so its values can be lent out with no lock.
#[derive(Default)]
pub(crate) struct Slots(OnceLock<Box<Slot>>);

struct Slot {
    // Declared first, so dropped first: a later value may have been made from an earlier one.
    next: Slots,
    value: Owned<Box<dyn Any + Send + Sync>>,
}

impl Slots {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    pub(crate) fn get_or_init<T: Send + Sync + 'static>(
        &self,
        context: &Arc<RawContext>,
        init: impl FnOnce() -> Result<T>,
    ) -> Result<&T> {
        let mut place = self;
        while let Some(slot) = place.0.get() {
            match slot.value.downcast_ref() {
                Some(value) => return Ok(value),
                None => place = &slot.next,
            }
        }
        // What a slot holds is made once, so its buffers are not of the step that is being recorded.
        let recording = RECORDING.replace(0);
        let resume = OnDrop(|| RECORDING.set(recording));
        let value = context.enter().and_then(|_entered| init())?;
        drop(resume);
        let mut made = Some(Box::new(Slot {
            next: Self::default(),
            value: Owned::new(Box::new(value), Some(context)),
        }));
        loop {
            let slot = place.0.get_or_init(|| {
                made.take()
                    .expect("the loop ends once our slot is in the list")
            });
            match slot.value.downcast_ref() {
                Some(value) => return Ok(value),
                None => place = &slot.next,
            }
        }
    }
}
