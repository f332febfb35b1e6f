//! The closure of a host op, and where its panic goes.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::error::{Error, ErrorKind, Result};
use crate::raw::{HostFunction, Owned};
use crate::timeline::{Claim, Failure, Timeline};
use crate::util::lock;

/// The live callbacks, by number.
static CALLBACKS: LazyLock<Mutex<HashMap<usize, Weak<Callback>>>> = LazyLock::new(Mutex::default);

pub(crate) struct Callback {
    number: usize,
    body: Owned<Box<dyn Fn() + Send + Sync>>,
    pub(crate) label: Mutex<Option<String>>,
    /// Where a panic goes: to the stream that ran the callback last.
    failure: Mutex<Option<Arc<Failure>>>,
}

impl Callback {
    pub(crate) fn new(body: Box<dyn Fn() + Send + Sync>) -> Arc<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let callback = Arc::new(Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            body: Owned::new(body, None),
            label: Mutex::default(),
            failure: Mutex::default(),
        });
        lock(&CALLBACKS).insert(callback.number, Arc::downgrade(&callback));
        callback
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        lock(&CALLBACKS).remove(&self.number);
    }
}

impl HostFunction for Callback {
    fn number(&self) -> usize {
        self.number
    }

    fn find(number: usize) -> Option<Arc<Self>> {
        lock(&CALLBACKS).get(&number)?.upgrade()
    }

    fn run(&self) {
        (self.body)();
    }

    fn panicked(&self, message: String) {
        let name = lock(&self.label)
            .as_ref()
            .map_or("a host callback".into(), |label| {
                format!("host callback {label:?}")
            });
        let message = format_args!(
            "{name} panicked: {message}; the context is still usable, and later work has run"
        );
        if let Some(failure) = &*lock(&self.failure) {
            failure.report(Error::new(ErrorKind::CallbackPanicked, message));
        }
    }
}

impl Claim for Callback {
    fn claim(&self, timeline: &Arc<Timeline>, _: u64) -> Result<()> {
        *lock(&self.failure) = Some(Arc::clone(timeline.failure()));
        Ok(())
    }
}
