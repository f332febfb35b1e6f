//! Drops that must wait for a better moment.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::callback::contained;
use super::context::RelaxedMode;
use super::{RawContext, in_callback};
use crate::error::Result;
use crate::util::{OnDrop, lock};

static AFTER_CALLBACK: Deferred = Deferred::new();
static AFTER_RECORDINGS: Deferred = Deferred::new();
static OPEN_RECORDINGS: AtomicUsize = AtomicUsize::new(0);

struct Deferred {
    values: Mutex<Vec<Box<dyn Send>>>,
    any: AtomicBool,
}

impl Deferred {
    const fn new() -> Self {
        Self {
            values: Mutex::new(Vec::new()),
            any: AtomicBool::new(false),
        }
    }

    fn push(&self, value: Box<dyn Send>) {
        lock(&self.values).push(value);
        self.any.store(true, Ordering::Release);
    }

    fn clear(&self) {
        if self.any.load(Ordering::Acquire) && !in_callback() {
            self.any.store(false, Ordering::Release);
            let values = mem::take(&mut *lock(&self.values));
            drop(values);
        }
    }
}

/// Keeps `value` until a later call on an ordinary thread.
pub(crate) fn defer(value: Box<dyn Send>) {
    AFTER_CALLBACK.push(value);
}

/// Drops what was deferred. What still cannot go defers itself again.
pub(crate) fn drop_deferred() {
    AFTER_CALLBACK.clear();
    if !OpenRecording::any() {
        AFTER_RECORDINGS.clear();
    }
}

/// Destroys a handle with its context current: now, or later if this is a callback.
pub(super) fn release(
    context: &Arc<RawContext>,
    mut destroy: impl FnMut() -> Result<()> + Send + 'static,
) {
    let mut run = move |context: &RawContext| {
        // Most destroy calls work with no context, but would break a capture unless relaxed.
        let _relaxed = RelaxedMode::enter();
        // A free does need the context, and this is its last chance.
        let _current = context.make_current().or_else(|_| context.make_current());
        // A drop has no one to tell, and after a fault every free fails.
        let _ = destroy();
    };
    if in_callback() {
        let context = Arc::clone(context);
        defer(Box::new(OnDrop(move || run(&context))));
    } else {
        run(context);
    }
}

/// Counts a driver capture as open.
pub(crate) struct OpenRecording(());

impl OpenRecording {
    pub(crate) fn new() -> Self {
        OPEN_RECORDINGS.fetch_add(1, Ordering::SeqCst);
        Self(())
    }

    /// Whether one is open, on any thread.
    pub(crate) fn any() -> bool {
        OPEN_RECORDINGS.load(Ordering::SeqCst) > 0
    }
}

impl Drop for OpenRecording {
    fn drop(&mut self) {
        if OPEN_RECORDINGS.fetch_sub(1, Ordering::SeqCst) == 1 {
            drop_deferred();
        }
    }
}

/// A user's value, whose destructor may call the driver in any way.
///
/// Another library's destructor can wait for the device, or free on a capturing stream, and both
/// break a capture in every mode. So the value outlives all of our open recordings.
pub(crate) struct Owned<T: Send + 'static> {
    value: ManuallyDrop<T>,
    context: Option<Arc<RawContext>>,
}

/// Something that is only kept alive.
pub(crate) type Owner = Owned<Box<dyn Send + Sync>>;

impl<T: Send + 'static> Owned<T> {
    /// `context` will be alive and current when `value` is dropped.
    pub(crate) fn new(value: T, context: Option<&Arc<RawContext>>) -> Self {
        Self {
            value: ManuallyDrop::new(value),
            context: context.cloned(),
        }
    }
}

impl<T: Send + 'static> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + 'static> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the only place that takes the value, and it runs once.
        let value = unsafe { ManuallyDrop::take(&mut self.value) };
        if in_callback() || OpenRecording::any() {
            return AFTER_RECORDINGS.push(Box::new(Self::new(value, self.context.as_ref())));
        }
        let _relaxed = RelaxedMode::enter();
        let _entered = self.context.as_ref().map(|context| context.make_current());
        // This runs in the middle of unrelated calls, which an unwind would leave half done. The
        // panic hook has already reported it.
        let destructor = || drop(contained(|| drop(value)));
        match &self.context {
            Some(context) => context.libraries.excuse(destructor),
            None => destructor(),
        }
    }
}
