//! The allocations that a graph's pointers lead into, as its steps are read in order.

use std::collections::BTreeMap;

use super::options::{Lift, Listed};
use crate::error::{Error, Result};
use crate::raw::{KnownMemory, RawContext};

/// The driver's allocations are aligned at least so, and libraries choose kernels by that.
pub(super) const ALIGNMENT: usize = 256;

/// Smaller and larger numbers are no addresses, and are not looked up.
const ADDRESSES: std::ops::Range<u64> = 1 << 20..1 << 60;

pub(super) struct Allocation {
    pub(super) address: u64,
    pub(super) bytes: usize,
    pub(super) life: Life,
    /// The steps that point into it, in order.
    pub(super) users: Vec<u32>,
    pub(super) is_written: bool,
    /// Whether a kernel or a copy surely points into it.
    pub(super) has_data: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Life {
    /// The graph's own, with the steps that allocate and free it.
    Temporary(u32, u32),
    /// From before the graph.
    Older {
        /// The driver's, for the allocation around it.
        id: u64,
        /// An address in that one.
        inside: u64,
        on_host: bool,
        is_workspace: bool,
    },
}

impl Allocation {
    pub(super) fn end(&self) -> u64 {
        self.address + self.bytes as u64
    }

    pub(super) fn is_temporary(&self) -> bool {
        matches!(self.life, Life::Temporary(..))
    }

    pub(super) fn is_on_host(&self) -> bool {
        matches!(self.life, Life::Older { on_host: true, .. })
    }
}

/// Indices into a list of ranges, by their addresses.
type ByAddress = BTreeMap<u64, usize>;

pub(super) struct Allocations<'a> {
    pub(super) all: Vec<Allocation>,
    /// Pairs of temporaries that must stay back to back.
    pub(super) joined: Vec<[usize; 2]>,
    pub(super) peak_bytes: usize,
    live_bytes: usize,
    live: ByAddress,
    older: ByAddress,
    /// Each range that the user listed, with its place in `all` once it has one.
    ranges: Vec<(Listed, Option<usize>)>,
    listed: ByAddress,
    /// The bounds of all that the graph ever allocates, in order and with no overlap.
    own: Vec<(u64, u64)>,
    context: &'a RawContext,
}

impl<'a> Allocations<'a> {
    /// `own` has the bounds of each of the graph's allocations.
    pub(super) fn new(
        context: &'a RawContext,
        known: &Lift,
        mut own: Vec<(u64, u64)>,
    ) -> Result<Self> {
        own.sort_unstable();
        own.dedup_by(|next, last| {
            let overlaps = next.0 < last.1;
            if overlaps {
                last.1 = last.1.max(next.1);
            }
            overlaps
        });
        Ok(Self {
            all: Vec::new(),
            joined: Vec::new(),
            peak_bytes: 0,
            live_bytes: 0,
            live: ByAddress::new(),
            older: ByAddress::new(),
            ranges: known.ranges.iter().map(|&it| (it, None)).collect(),
            listed: index_ranges(&known.ranges)?,
            own,
            context,
        })
    }

    fn add(&mut self, address: u64, bytes: usize, life: Life) -> usize {
        self.all.push(Allocation {
            address,
            bytes,
            life,
            users: Vec::new(),
            is_written: false,
            has_data: false,
        });
        self.all.len() - 1
    }

    pub(super) fn allocate(&mut self, step: u32, address: u64, bytes: usize) {
        let index = self.add(address, bytes, Life::Temporary(step, u32::MAX));
        self.live.insert(address, index);
        self.live_bytes += bytes.next_multiple_of(ALIGNMENT);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
    }

    pub(super) fn free(&mut self, step: u32, address: u64) -> Result<()> {
        let Some(index) = self.live.remove(&address) else {
            return Err(Error::unsupported(format_args!(
                "it frees the memory at {address:#x}, which another graph allocated; free that \
                 outside the capture"
            )));
        };
        let freed = &mut self.all[index];
        self.live_bytes -= freed.bytes.next_multiple_of(ALIGNMENT);
        if let Life::Temporary(_, end) = &mut freed.life {
            *end = step;
        }
        Ok(())
    }

    /// Refuses a graph that ends with an allocation that others may go on using.
    pub(super) fn check_all_freed(&self) -> Result<()> {
        match self.live.first_key_value() {
            None => Ok(()),
            Some((address, &index)) => Err(Error::unsupported(format_args!(
                "the {} bytes that it allocates at {address:#x} outlive it, so they cannot move; \
                 copy results to memory from before the capture, and free the rest inside it",
                self.all[index].bytes
            ))),
        }
    }

    /// Whether any of these bytes is in one of the graph's own allocations, at any time.
    pub(super) fn meets_own(&self, start: u64, end: u64) -> bool {
        let next = self.own.get(self.own.partition_point(|it| it.1 <= start));
        next.is_some_and(|it| it.0 < end)
    }

    pub(super) fn is_own(&self, address: u64) -> bool {
        self.meets_own(address, address.saturating_add(1))
    }

    /// The allocation that holds `address` at this step.
    pub(super) fn holding(&mut self, address: u64) -> Result<Option<usize>> {
        let nearest = |map: &ByAddress| map.range(..=address).next_back().map(|it| *it.1);
        let within = |map| nearest(map).filter(|&it| address < self.all[it].end());
        if !ADDRESSES.contains(&address) {
            return Ok(None);
        } else if self.is_own(address) {
            return Ok(within(&self.live));
        }
        let holds = |it: Listed| address - it.address < it.bytes as u64;
        let listed = nearest(&self.listed).filter(|&it| holds(self.ranges[it].0));
        if let Some(known) = listed.map_or_else(|| within(&self.older), |it| self.ranges[it].1) {
            return Ok(Some(known));
        }
        // What the driver has reserved around the graph's own allocations is not older memory.
        let is_older = |it: &KnownMemory| !self.meets_own(it.address, it.address + it.bytes as u64);
        let Some(memory) = self.context.memory_at(address)?.filter(is_older) else {
            return Ok(None);
        };
        let range = listed.map(|it| self.ranges[it].0);
        let life = Life::Older {
            id: memory.id,
            inside: address,
            on_host: memory.on_host,
            is_workspace: range.is_some_and(|it| it.is_workspace),
        };
        let (start, bytes) =
            range.map_or((memory.address, memory.bytes), |it| (it.address, it.bytes));
        let index = self.add(start, bytes, life);
        match listed {
            Some(listed) => self.ranges[listed].1 = Some(index),
            None => _ = self.older.insert(start, index),
        }
        Ok(Some(index))
    }

    pub(super) fn note_use(&mut self, index: usize, step: u32, writes: bool, gives_data: bool) {
        let used = &mut self.all[index];
        if used.users.last() != Some(&step) {
            used.users.push(step);
        }
        used.is_written |= writes;
        used.has_data |= gives_data;
    }
}

fn index_ranges(ranges: &[Listed]) -> Result<ByAddress> {
    let refuse = |address: u64| {
        Err(Error::invalid(format_args!(
            "the range that is listed at {address:#x} overlaps another, or is too large; list each \
             allocation once"
        )))
    };
    let (mut listed, mut end) = (ByAddress::new(), 0);
    for (index, range) in ranges.iter().enumerate().filter(|it| it.1.bytes > 0) {
        if listed.insert(range.address, index).is_some() {
            return refuse(range.address);
        }
    }
    for (&address, &index) in &listed {
        let next = address.saturating_add(ranges[index].bytes as u64);
        if address < end || next > ADDRESSES.end {
            return refuse(address);
        }
        end = next;
    }
    Ok(listed)
}
