//! The lock that gives one thread at a time the right to add to a stream.

use std::hint;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::util::{lock, try_lock};

/// A few launches long. A stream that gets no submission in this time is free, or is held up.
const PAUSE: Duration = Duration::from_micros(8);
/// How many pauses a thread lets another go on submitting, before it competes for the turn.
const PATIENCE: u32 = 40;

/// The right to add to the stream.
pub(super) type Turn<'a> = MutexGuard<'a, ()>;

/// Waking a thread, or moving the driver's state to another core, costs more than a launch. A plain
/// mutex does one or the other at almost every launch, so this lets a thread finish its burst.
#[derive(Default)]
pub(super) struct Turns {
    turn: Mutex<()>,
    /// Is held by the one waiting thread that watches. The others sleep here, where no submission
    /// has to wake them.
    watch: Mutex<()>,
}

impl Turns {
    pub(super) fn try_take(&self) -> Option<Turn<'_>> {
        try_lock(&self.turn)
    }

    /// `submitted` counts the stream's submissions.
    #[inline(always)]
    pub(super) fn take(&self, submitted: &AtomicU64) -> Turn<'_> {
        self.try_take().unwrap_or_else(|| self.wait(submitted))
    }

    #[cold]
    fn wait(&self, submitted: &AtomicU64) -> Turn<'_> {
        let _watching = lock(&self.watch);
        let start = Instant::now();
        for pauses in 1..=PATIENCE {
            let before = submitted.load(Ordering::Relaxed);
            while start.elapsed() < PAUSE * pauses {
                hint::spin_loop();
            }
            if submitted.load(Ordering::Relaxed) == before {
                break;
            }
        }
        lock(&self.turn)
    }
}
