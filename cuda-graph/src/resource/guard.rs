//! The guard against a launch whose memory other code has freed.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};
use crate::raw::RawContext;
use crate::timeline::{Claim, Timeline};

/// The allocations that a graph uses and cannot keep alive.
pub(crate) struct Guard {
    pub(crate) context: Arc<RawContext>,
    pub(crate) watched: Vec<Watched>,
}

pub(crate) struct Watched {
    pub(crate) address: u64,
    /// The driver's, which it never gives to another allocation.
    pub(crate) id: u64,
    /// The first op that uses it.
    pub(crate) user: String,
}

impl Guard {
    pub(crate) fn check(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        for Watched { address, id, user } in &self.watched {
            let fate = match RawContext::id_at(*address)? {
                Some(now) if now == *id => continue,
                Some(_) => "freed and allocated again",
                None => "freed",
            };
            let message = format_args!(
                "{user} uses the memory at {address:#x}, which has been {fate}; capture the step again"
            );
            return Err(Error::new(ErrorKind::MemoryFreed, message));
        }
        Ok(())
    }
}

impl Claim for Guard {
    fn claim(&self, _: &Arc<Timeline>, _: u64) -> Result<()> {
        self.check()
    }
}
