//! Finds accesses that nothing puts in order, whichever order they happened to run in.

mod footprint;
mod nodes;
mod span;
mod warps;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use footprint::Footprint;
pub use nodes::History;
pub use span::{Log, Span, Strength, Usage, coordinates, describe_thread, stale_load};
pub use warps::BlockLog;

use crate::status::{Outcome, note, violation};
use crate::types::CUresult;

/// What a thread wants done about races in the work that it launches. By default they are faults.
#[derive(Clone, Default)]
pub struct Expectation(pub Option<Arc<AtomicU64>>);

impl Expectation {
    /// Counts a race if races are expected, and tells whether they are.
    pub fn allows(&self, description: impl Display) -> bool {
        if let Some(count) = &self.0 {
            count.fetch_add(1, Ordering::Relaxed);
            note(description);
        }
        self.0.is_some()
    }

    pub fn report(&self, description: impl Display) -> Outcome {
        match self.allows(&description) {
            true => Ok(()),
            false => Err(violation(CUresult::CUDA_ERROR_LAUNCH_FAILED, description)),
        }
    }
}
