//! Deals the blocks of a stage onto the warps of a real block, and finds the stages that repeat.

use super::checks::{DEFAULT_SHARED_BYTES, MOST_THREADS};

/// Barrier 0 is the real block's.
const BARRIERS: u32 = 15;

/// The most stages in a row that are tried as the body of a loop.
const LONGEST_PERIOD: usize = 16;

/// All that the code of a member depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) body: usize,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) dynamic_shared: u32,
    /// The threads of a block, in whole warps.
    pub(super) width: u32,
    pub(super) blocks: u32,
    /// For one block, with the padding up to the next.
    pub(super) shared_bytes: u32,
    pub(super) shared_alignment: u32,
    /// Whether a block needs a barrier of its own: for its code, or before another takes over its
    /// shared memory.
    pub(super) synchronizes: bool,
}

/// The threads, barriers and shared memory of a real block that one member gets. Each seat runs one
/// of its blocks at a time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Seats {
    pub(super) count: u32,
    pub(super) first_thread: u32,
    pub(super) first_barrier: u32,
    pub(super) first_byte: u32,
    /// Whether it takes over barriers or memory that a member before it may still use.
    pub(super) waits: bool,
}

impl Shape {
    /// How many of its blocks can run at once, in what is left after `used`.
    fn fit(&self, used: Seats) -> u32 {
        let mut fit = ((MOST_THREADS - used.first_thread) / self.width).min(self.blocks);
        if self.synchronizes {
            fit = fit.min(BARRIERS - used.first_barrier);
        }
        let room = DEFAULT_SHARED_BYTES.saturating_sub(used.first_byte);
        fit.min(room.checked_div(self.shared_bytes).unwrap_or(fit))
    }
}

/// Puts each member beside those before it, or else after them.
pub(super) fn deal(stage: &[Shape]) -> Vec<Seats> {
    let (mut all, mut free) = (Vec::new(), Seats::default());
    let mut is_reused = false;
    for shape in stage {
        let count = shape.fit(Seats::default()).max(1);
        free.first_byte = free.first_byte.next_multiple_of(shape.shared_alignment);
        if shape.fit(free) < count {
            is_reused |= free.first_barrier > 0;
            free = Seats::default();
        }
        let waits = shape.synchronizes && std::mem::take(&mut is_reused);
        all.push(Seats { count, waits, ..free });
        free.first_thread += count * shape.width;
        free.first_barrier += if shape.synchronizes { count } else { 0 };
        free.first_byte += count * shape.shared_bytes;
    }
    all
}

/// The length of the period that covers the most of the start of `stages`, and how often it comes.
pub(super) fn repetition(stages: &[Vec<Shape>]) -> (usize, usize) {
    let mut best = (1, 1);
    for period in 1..=LONGEST_PERIOD.min(stages.len() / 2) {
        let pairs = stages.iter().zip(&stages[period..]);
        let times = 1 + pairs.take_while(|(early, late)| early == late).count() / period;
        if times > 1 && times * period > best.0 * best.1 {
            best = (period, times);
        }
    }
    best
}
