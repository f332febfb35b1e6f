//! The memory of temporaries.
//!
//! A *chunk* is an allocation that holds one temporary after another. The user gets a *lease*: a
//! second `Memory` for the same bytes. Recording an op moves its ranges from the lease to the chunk,
//! so the lease ends with the user's last handle.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::memory::Place;
use super::{Context, Memory, Span};
use crate::error::Result;
use crate::util::lock;

/// The numbers of a recording's leases that have ended.
pub(crate) type Returns = Arc<Mutex<Vec<usize>>>;

pub(crate) enum Temporary {
    Chunk {
        /// Counts the chunks as they are made.
        serial: u64,
        is_leased: AtomicBool,
        /// Whether a second graph has had it, so that no refresh may take it.
        is_shared: AtomicBool,
    },
    Lease {
        chunk: Arc<Memory>,
        number: usize,
        returns: Returns,
    },
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Self::Lease {
            chunk,
            number,
            returns,
        } = self
        {
            chunk.set_leased(false);
            lock(returns).push(*number);
        }
    }
}

impl Span {
    /// This is the only span of its memory.
    fn into_temporary(mut self, temporary: Temporary) -> Self {
        if let Some(memory) = Arc::get_mut(&mut self.memory) {
            (memory.made_in, memory.temporary) = (0, Some(Box::new(temporary)));
        }
        self
    }
}

impl Memory {
    /// A chunk that counts as leased.
    pub(crate) fn chunk(context: &Context, bytes: usize) -> Result<Arc<Self>> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let chunk = Temporary::Chunk {
            serial: NEXT.fetch_add(1, Ordering::Relaxed),
            is_leased: AtomicBool::new(true),
            is_shared: AtomicBool::new(false),
        };
        Ok(context
            .buffer_zeroed::<u8>(bytes)?
            .span
            .into_temporary(chunk)
            .memory)
    }

    /// Sets whether a chunk is leased, and tells whether it was.
    pub(crate) fn set_leased(&self, leased: bool) -> bool {
        match self.temporary.as_deref() {
            Some(Temporary::Chunk { is_leased, .. }) => is_leased.swap(leased, Ordering::AcqRel),
            _ => true,
        }
    }

    /// Notes that a second graph has this, if it is a chunk.
    pub(crate) fn share_chunk(&self) {
        match self.temporary.as_deref() {
            Some(Temporary::Chunk { is_shared, .. }) => is_shared.store(true, Ordering::Relaxed),
            Some(Temporary::Lease { chunk, .. }) => chunk.share_chunk(),
            None => {}
        }
    }

    /// The serial of a chunk that only one graph has had.
    pub(crate) fn unshared_serial(&self) -> Option<u64> {
        match self.temporary.as_deref()? {
            Temporary::Chunk {
                serial, is_shared, ..
            } => (!is_shared.load(Ordering::Relaxed)).then_some(*serial),
            Temporary::Lease { .. } => None,
        }
    }

    /// The first `bytes` of a chunk that the caller has marked as leased.
    pub(crate) fn lease(
        self: &Arc<Self>,
        context: &Context,
        bytes: usize,
        number: usize,
        returns: &Returns,
    ) -> Span {
        let lease = Temporary::Lease {
            chunk: Arc::clone(self),
            number,
            returns: Arc::clone(returns),
        };
        Span::new(
            context.raw(),
            None,
            None,
            self.address,
            bytes,
            Place::Device,
        )
        .into_temporary(lease)
    }

    /// The chunk that this is or is a lease of, after its serial.
    pub(crate) fn as_chunk(self: &Arc<Self>) -> Option<(u64, &Arc<Self>)> {
        match self.temporary.as_deref()? {
            Temporary::Chunk { serial, .. } => Some((*serial, self)),
            Temporary::Lease { chunk, .. } => chunk.as_chunk(),
        }
    }
}
