//! Libraries that keep a destructor's error for their next call.
//!
//! Memory that foreign work allocates in a capture exists only once the graph has been launched.
//! Until then the driver refuses to free it, which must not fail whatever the user does next.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::util::lock;

pub(crate) trait Library: Send + Sync {
    /// Whether it is keeping an error.
    fn has_error(&self) -> bool;

    /// Forgets its error, if that is the one of a refused free.
    fn forget_refused_free(&self);
}

/// The libraries that share a context with us, by address.
#[derive(Default)]
pub(crate) struct Libraries(Mutex<HashMap<usize, Weak<dyn Library>>>);

impl Libraries {
    #[cfg(feature = "cudarc")]
    pub(crate) fn add(&self, library: &Arc<impl Library + 'static>) {
        let (mut all, address) = (lock(&self.0), Arc::as_ptr(library).addr());
        if !all.contains_key(&address) {
            all.retain(|_, library| library.strong_count() > 0);
            all.insert(address, Arc::downgrade(library) as _);
        }
    }

    /// Runs a user's destructor, and lets no refused free of it outlast it.
    pub(super) fn excuse(&self, destructor: impl FnOnce()) {
        let mut all: Vec<Arc<_>> = lock(&self.0).values().filter_map(Weak::upgrade).collect();
        all.retain(|library| !library.has_error());
        destructor();
        all.iter().for_each(|library| library.forget_refused_free());
    }
}
