//! Which temporary of a recording takes the memory of which earlier one.
//!
//! Memory is reused only where every op that used it comes before the place where the new temporary
//! is taken. That is told from the times of those ops, on a clock that counts what happens here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::Recorder;
use super::levels::State;
use crate::error::{Error, Result};
use crate::op::{Op, Program};
use crate::resource::{Memory, Returns, Span, Temporary};
use crate::util::lock;

/// How many free chunks are tried for one temporary. A wide fork leaves many that are of no use.
const MOST_TRIED: usize = 64;

/// A temporary takes no chunk of over this many times its size, which it might keep from a large one.
const MOST_SLACK: usize = 4;

#[derive(Default)]
pub(super) struct Temporaries {
    clock: u64,
    /// For each open fork, the times of its earlier branches.
    forks: Vec<Range<u64>>,
    /// When each open body began.
    bodies: Vec<u64>,
    leases: Vec<Lease>,
    returns: Option<Returns>,
    /// The leases that have ended and whose chunks are free, by size, the latest first.
    free: BTreeSet<(usize, Reverse<usize>)>,
    /// In a refresh, the old program's chunks by size, the oldest last.
    spare: Option<HashMap<usize, Vec<Arc<Memory>>>>,
}

struct Lease {
    chunk: Arc<Memory>,
    taken_at: u64,
    /// The ops of the top level that it was taken behind, if it has `earlier` uses and is not of a body.
    behind: Option<Vec<u32>>,
    /// The uses of the lease that had the chunk before.
    earlier: Option<Uses>,
    own: Option<Uses>,
}

#[derive(Clone)]
struct Uses {
    times: Range<u64>,
    /// The stream, if there was only one.
    side: Option<usize>,
}

impl Temporaries {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub(super) fn open_body(&mut self) {
        let now = self.tick();
        self.bodies.push(now);
    }

    pub(super) fn close_body(&mut self) {
        self.bodies.pop();
    }

    /// Whether the next op of the stream `side` follows all of `uses`.
    fn follows(&self, uses: &Uses, side: usize) -> bool {
        let meets = |it: &Range<u64>| it.start.max(uses.times.start) < it.end.min(uses.times.end);
        uses.side == Some(side) && !self.forks.iter().any(meets)
    }

    /// Takes the smallest free chunk that will do, and gives its last uses.
    fn reuse(&mut self, bytes: usize, side: usize) -> Option<(Arc<Memory>, Option<Uses>)> {
        for number in mem::take(&mut *lock(self.returns.as_ref()?)) {
            self.free
                .insert((self.leases[number].chunk.len(), Reverse(number)));
        }
        let last_uses = |lease: &Lease| lease.own.clone().or_else(|| lease.earlier.clone());
        let will_do = |lease: &Lease| {
            last_uses(lease).is_none_or(|uses| {
                // The next turn of a loop needs what was taken before the loop and used in it.
                let spans = |began: &u64| (lease.taken_at..uses.times.end).contains(began);
                self.follows(&uses, side) && !self.bodies.iter().any(spans)
            })
        };
        let mut large_enough = self
            .free
            .range((bytes, Reverse(usize::MAX))..=(bytes.saturating_mul(MOST_SLACK), Reverse(0)))
            .take(MOST_TRIED);
        let found = *large_enough.find(|it| will_do(&self.leases[it.1.0]))?;
        self.free.remove(&found);
        let lease = &self.leases[found.1.0];
        // A refresh of another exec may have taken it.
        (!lease.chunk.set_leased(true)).then(|| (Arc::clone(&lease.chunk), last_uses(lease)))
    }

    /// A chunk of `old` that no one has, so that a refresh finds the same addresses.
    fn take_spare(&mut self, old: &Program, bytes: usize) -> Option<Arc<Memory>> {
        let spare = self.spare.get_or_insert_with(|| {
            let mut spare = HashMap::<_, Vec<_>>::new();
            for chunk in own_chunks(old).into_values().rev() {
                spare.entry(chunk.len()).or_default().push(chunk);
            }
            spare
        });
        let of_size = spare.get_mut(&bytes)?;
        std::iter::from_fn(|| of_size.pop()).find(|chunk| !chunk.set_leased(true))
    }

    /// The number and the chunk of `memory`, if it is a lease of this recording.
    fn lease_of<'a>(&self, memory: &'a Memory) -> Option<(usize, &'a Arc<Memory>)> {
        match memory.temporary.as_deref()? {
            Temporary::Lease {
                chunk,
                number,
                returns,
            } if Arc::ptr_eq(returns, self.returns.as_ref()?) => Some((*number, chunk)),
            _ => None,
        }
    }
}

/// The chunks that a program alone has, by serial. A child graph's stay the child's.
fn own_chunks(program: &Program) -> BTreeMap<u64, Arc<Memory>> {
    let mut chunks = BTreeMap::new();
    program.spans_outside_children(&mut |span| {
        if let Some(serial) = span.memory.unshared_serial() {
            chunks.insert(serial, Arc::clone(&span.memory));
        }
    });
    chunks
}

impl State {
    /// Notes the temporaries that `op` uses, and moves its ranges to their chunks.
    #[inline]
    pub(super) fn use_temporaries(&mut self, op: &mut Op) -> Result<()> {
        match self.temporaries.leases.is_empty() {
            true => Ok(()),
            false => self.note_uses(op),
        }
    }

    fn note_uses(&mut self, op: &mut Op) -> Result<()> {
        let (now, side, mut used) = (self.temporaries.tick(), self.sides.active(), Vec::new());
        op.walk(&mut |op| {
            op.own_spans(|span, _| {
                used.extend(self.temporaries.lease_of(&span.memory).map(|it| it.0))
            });
        });
        for number in used {
            let lease = &self.temporaries.leases[number];
            if lease
                .earlier
                .as_ref()
                .is_some_and(|it| !self.temporaries.follows(it, side))
            {
                // The op is beside those that had the memory, and has to wait for them.
                let behind = lease.behind.as_ref().ok_or_else(|| {
                    Error::invalid(
                        "it uses a temporary that was taken in a body, from another branch or stream; take that before the fork",
                    )
                })?;
                let frontier = &mut self.top.frontier;
                frontier.extend(behind);
                frontier.sort_unstable();
                frontier.dedup();
            }
            let own = &mut self.temporaries.leases[number].own;
            let own = own.get_or_insert(Uses {
                times: now..now,
                side: Some(side),
            });
            (own.times.end, own.side) = (now + 1, own.side.filter(|&it| it == side));
        }
        op.own_spans_mut(|span| {
            if let Some((_, chunk)) = self.temporaries.lease_of(&span.memory) {
                span.memory = Arc::clone(chunk);
            }
        });
        Ok(())
    }
}

impl Recorder {
    /// A temporary of `bytes` bytes, which is not 0.
    pub(crate) fn temporary(&self, bytes: usize) -> Result<Span> {
        let (context, position) = (&self.stream.context, self.position()?);
        let found = {
            let state = &mut *self.state()?;
            let reused = state.temporaries.reuse(bytes, state.sides.active());
            let old = state.replay.as_ref().map(|replay| replay.program());
            reused.or_else(|| Some((state.temporaries.take_spare(old?, bytes)?, None)))
        };
        let (chunk, earlier) = match found {
            Some(found) => found,
            None => (Memory::chunk(context, bytes)?, None),
        };
        let temporaries = &mut self.state()?.temporaries;
        let returns = temporaries.returns.get_or_insert_default();
        let span = chunk.lease(context, bytes, temporaries.leases.len(), returns);
        let lease = Lease {
            chunk,
            taken_at: temporaries.tick(),
            behind: (position.depth == 0 && earlier.is_some()).then_some(position.ops),
            earlier,
            own: None,
        };
        temporaries.leases.push(lease);
        Ok(span)
    }

    pub(crate) fn note_fork(&self) {
        if let Ok(mut state) = self.state() {
            let now = state.temporaries.tick();
            state.temporaries.forks.push(now..now);
        }
    }

    pub(crate) fn note_branch(&self) {
        if let Ok(mut state) = self.state() {
            let now = state.temporaries.tick();
            if let Some(earlier) = state.temporaries.forks.last_mut() {
                earlier.end = now;
            }
        }
    }

    pub(crate) fn note_join(&self) {
        if let Ok(mut state) = self.state() {
            state.temporaries.forks.pop();
        }
    }
}
