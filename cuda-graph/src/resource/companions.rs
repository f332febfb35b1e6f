//! The streams that other libraries are given to record on.
//!
//! A library may keep a workspace for each stream handle. Calls that may overlap therefore need
//! different handles, and calls that come one after another should share one.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::raw::{RawContext, RawStream};
use crate::util::lock;

/// A branch and a priority.
pub(crate) type CompanionKey = (usize, i32);

/// Those of one user's stream and of the graphs captured on it. They only ever capture.
#[derive(Default)]
pub(crate) struct Companions {
    /// There are several only after two were needed at once.
    idle: Mutex<HashMap<CompanionKey, Vec<Arc<RawStream>>>>,
}

/// Has one of them to itself.
pub(crate) struct Companion {
    stream: Arc<RawStream>,
    key: CompanionKey,
    home: Arc<Companions>,
}

impl Companions {
    /// A stream that no other branch is ever given.
    pub(crate) fn lend(
        self: &Arc<Self>,
        context: &Arc<RawContext>,
        branch: usize,
        priority: i32,
    ) -> Result<Companion> {
        let key = (branch, priority);
        let idle = lock(&self.idle).get_mut(&key).and_then(Vec::pop);
        let stream = idle.map_or_else(|| RawStream::new(context, priority).map(Arc::new), Ok)?;
        Ok(Companion {
            stream,
            key,
            home: Arc::clone(self),
        })
    }
}

impl Deref for Companion {
    type Target = RawStream;

    fn deref(&self) -> &RawStream {
        &self.stream
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        let mut idle = lock(&self.home.idle);
        idle.entry(self.key)
            .or_default()
            .push(Arc::clone(&self.stream));
    }
}
