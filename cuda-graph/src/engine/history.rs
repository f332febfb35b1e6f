//! What a cache remembers about steps that have no graph.

use std::collections::HashMap;
use std::hash::Hash;

use crate::{Error, Result};

/// For each further try of a capture that broke, the eager runs before it. Another thread may have
/// been the cause, and may be at it for a while.
const PAUSES: [u32; 3] = [1, 4, 16];

/// How far a step has come on its way to a graph.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) warm_ups: u32,
    /// Why it cannot be captured.
    pub(super) failure: Option<Error>,
    /// How many of its captures have broken.
    breaks: usize,
    /// The eager runs that are left before `failure` is put to the test again, if it will be.
    pause: Option<u32>,
    last_used: u64,
}

impl Progress {
    /// Gives the reason not to try a capture, if there is one.
    pub(super) fn begin_attempt(&mut self) -> Result<()> {
        if self.pause == Some(0) {
            self.failure = None;
        }
        self.pause = self.pause.and_then(|runs| runs.checked_sub(1));
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn note_break(&mut self) {
        self.pause = PAUSES.get(self.breaks).copied();
        self.breaks = self.breaks.saturating_add(1);
    }
}

/// The progress of recent steps. It is apart from the graphs, so that shapes which are seen once
/// push no graph out.
pub(super) struct History<K> {
    steps: HashMap<(K, usize), Progress>,
    /// A step is remembered for at least this many lookups, and at most twice as many.
    span: u64,
    clock: u64,
}

impl<K: Clone + Eq + Hash> History<K> {
    pub(super) fn new(max_graphs: usize) -> Self {
        Self {
            steps: HashMap::new(),
            span: (max_graphs as u64).saturating_mul(8).clamp(4096, 1 << 20),
            clock: 0,
        }
    }

    pub(super) fn get(&self, key: &K, bucket: usize) -> Option<&Progress> {
        self.steps.get(&(key.clone(), bucket))
    }

    pub(super) fn touch(&mut self, key: &K, bucket: usize) -> &mut Progress {
        self.clock += 1;
        if self.clock.is_multiple_of(self.span) {
            let oldest = self.clock - self.span;
            self.steps.retain(|_, step| step.last_used >= oldest);
        }
        let progress = self.steps.entry((key.clone(), bucket)).or_default();
        progress.last_used = self.clock;
        progress
    }

    pub(super) fn forget(&mut self, key: K, bucket: usize) {
        self.steps.remove(&(key, bucket));
    }

    pub(super) fn forget_where(&mut self, test: impl Fn(&K) -> bool) {
        self.steps.retain(|(key, _), _| !test(key));
    }
}
