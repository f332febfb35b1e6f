//! Allocations of every kind, and the checks on addresses.
//!
//! An allocation has three lives. It is *claimed* from the call that allocates it to the call that
//! frees it. It is *mapped*, and so usable by work, from when the allocation runs to when the free
//! does. Its address is *reserved* while a claim, queued work or a graph refers to it.

mod heap;
pub mod pool;
pub mod transfer;

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use crate::device::{MEMORY_BYTES, Settings};
use crate::driver::{Driver, Session};
use crate::handle::Handle;
use crate::status::{INVALID_VALUE, Outcome, require, violation};
use crate::types::CUresult;
use heap::Heap;
pub use heap::JUNK;

const OUT_OF_MEMORY: CUresult = CUresult::CUDA_ERROR_OUT_OF_MEMORY;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Pinned,
    /// From this pool; null for the device's default one.
    Pool(Handle),
    Graph,
    /// A variable, which its module owns.
    Variable,
}

/// Keeps an allocation's address from being reused.
pub struct Reservation {
    pub address: usize,
    pub size: usize,
    pub device: usize,
    dropped: Sender<usize>,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // The receiver is part of the driver, which is never dropped.
        let _ = self.dropped.send(self.address);
    }
}

pub struct Allocation {
    pub address: usize,
    pub size: usize,
    pub device: usize,
    pub kind: Kind,
    pub id: u64,
    mapped: bool,
    claim: Option<Arc<Reservation>>,
    reservation: Weak<Reservation>,
}

impl Allocation {
    pub fn is_claimed(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether a call may name it. A graph's memory has its address before any launch.
    fn is_known(&self) -> bool {
        self.is_claimed() || self.kind == Kind::Graph
    }

    pub fn holds(&self, address: usize, length: usize) -> bool {
        (address - self.address)
            .checked_add(length)
            .is_some_and(|end| end <= self.size)
    }
}

/// Bytes claimed now, and the most that have been since a trim and ever.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub used: usize,
    pub reserved: usize,
    pub peak: usize,
}

impl Usage {
    fn add(&mut self, size: usize) {
        self.used += size;
        self.reserved = self.reserved.max(self.used);
        self.peak = self.peak.max(self.used);
    }

    pub fn trim_to(&mut self, keep: usize) {
        self.reserved = self.reserved.min(keep).max(self.used);
    }
}

pub struct Memory {
    /// Claimed bytes of each device, and the part of them that graphs allocated.
    pub device_bytes: Vec<usize>,
    pub graph_usage: Vec<Usage>,
    pub pool_usage: BTreeMap<Handle, Usage>,
    allocations: BTreeMap<usize, Allocation>,
    heap: Heap,
    packed: bool,
    last_id: u64,
    dropped: (Sender<usize>, Receiver<usize>),
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            device_bytes: Vec::new(),
            graph_usage: Vec::new(),
            pool_usage: BTreeMap::new(),
            allocations: BTreeMap::new(),
            heap: Heap::default(),
            packed: false,
            last_id: 0,
            dropped: channel(),
        }
    }
}

impl Memory {
    pub fn configure(&mut self, settings: &Settings) {
        self.device_bytes = vec![0; settings.devices];
        self.graph_usage = vec![Usage::default(); settings.devices];
        self.packed = settings.packed;
        self.heap.exact = settings.sanitizer;
    }

    pub fn free_bytes(&self, device: usize) -> usize {
        MEMORY_BYTES.saturating_sub(self.device_bytes[device])
    }

    pub fn reserve(&mut self, size: usize, device: usize, kind: Kind) -> Outcome<Arc<Reservation>> {
        require(size > 0, INVALID_VALUE)?;
        let room = if kind == Kind::Pinned {
            MEMORY_BYTES
        } else {
            self.free_bytes(device)
        };
        require(size <= room, OUT_OF_MEMORY)?;
        self.collect();
        let address = match kind {
            Kind::Pool(_) | Kind::Graph if self.packed => {
                self.heap.take_packed(size, kind == Kind::Graph)
            }
            _ => self.heap.take(size),
        };
        let address = address.ok_or(OUT_OF_MEMORY)?;
        let owner = Arc::new(Reservation {
            address,
            size,
            device,
            dropped: self.dropped.0.clone(),
        });
        self.last_id += 1;
        let (id, reservation) = (self.last_id, Arc::downgrade(&owner));
        let allocation = Allocation {
            address,
            size,
            device,
            kind,
            id,
            mapped: false,
            claim: None,
            reservation,
        };
        self.allocations.insert(address, allocation);
        Ok(owner)
    }

    pub fn claim(&mut self, reservation: &Arc<Reservation>) {
        let Some(allocation) = self.allocations.get_mut(&reservation.address) else {
            return;
        };
        if allocation.claim.replace(Arc::clone(reservation)).is_some() {
            return;
        }
        let Allocation {
            size, device, kind, ..
        } = *allocation;
        if kind != Kind::Pinned {
            self.device_bytes[device] += size;
        }
        if let Some(usage) = self.usage(kind, device) {
            usage.add(size);
        }
    }

    pub fn release(&mut self, address: usize) -> Option<Arc<Reservation>> {
        let allocation = self.allocations.get_mut(&address)?;
        let claim = allocation.claim.take()?;
        let Allocation {
            size, device, kind, ..
        } = *allocation;
        if kind != Kind::Pinned {
            self.device_bytes[device] -= size;
        }
        if let Some(usage) = self.usage(kind, device) {
            usage.used -= size;
        }
        Some(claim)
    }

    fn usage(&mut self, kind: Kind, device: usize) -> Option<&mut Usage> {
        match kind {
            Kind::Graph => Some(&mut self.graph_usage[device]),
            Kind::Pool(pool) => self.pool_usage.get_mut(&pool),
            Kind::Plain | Kind::Pinned | Kind::Variable => None,
        }
    }

    pub fn map(&mut self, reservation: &Reservation) {
        if let Some(allocation) = self.allocations.get_mut(&reservation.address) {
            allocation.mapped = true;
            // SAFETY: a block stays allocated while it is in the table.
            unsafe { heap::scramble(allocation.address, allocation.size) };
        }
    }

    pub fn unmap(&mut self, reservation: &Reservation) {
        if let Some(allocation) = self.allocations.get_mut(&reservation.address) {
            allocation.mapped = false;
        }
    }

    pub fn free_now(&mut self, address: usize) {
        if let Some(reservation) = self.release(address) {
            self.unmap(&reservation);
        }
        self.collect();
    }

    /// Gives back the blocks that nothing refers to any more.
    pub fn collect(&mut self) {
        for address in self.dropped.1.try_iter() {
            if let Some(allocation) = self.allocations.remove(&address) {
                // SAFETY: `reserve` took this block, and every use of it goes through the table.
                unsafe { self.heap.give_back(address, allocation.size) };
            }
        }
    }

    pub fn reset(&mut self, device: usize) {
        let owned = self
            .allocations
            .values()
            .filter(|allocation| allocation.device == device);
        for address in owned
            .map(|allocation| allocation.address)
            .collect::<Vec<_>>()
        {
            self.free_now(address);
        }
        self.graph_usage[device] = Usage::default();
    }

    pub fn count(&self, counted: impl Fn(Kind) -> bool) -> usize {
        self.allocations
            .values()
            .filter(|found| found.is_claimed() && counted(found.kind))
            .count()
    }

    /// The allocation that holds `length` bytes at `address`, in any of its lives.
    pub fn find(&self, address: usize, length: usize) -> Option<&Allocation> {
        let (_, allocation) = self.allocations.range(..=address).next_back()?;
        allocation.holds(address, length).then_some(allocation)
    }

    /// The allocation that holds `address`, or that it is just past the end of.
    pub fn near(&self, address: usize) -> Option<&Allocation> {
        let (_, allocation) = self.allocations.range(..=address).next_back()?;
        (address - allocation.address < allocation.size + 4096).then_some(allocation)
    }

    /// As [`Self::find`], for an address that a call names.
    pub fn known(&self, address: usize, length: usize) -> Outcome<&Allocation> {
        self.find(address, length)
            .filter(|found| found.is_known())
            .ok_or(INVALID_VALUE)
    }

    /// As [`Self::find`], for an address that running work touches.
    pub fn mapped(&self, address: usize, length: usize) -> Option<&Allocation> {
        self.find(address, length).filter(|found| found.mapped)
    }

    /// The allocation that a call wants to free.
    pub fn claimed(&self, address: usize, pinned: bool) -> Outcome<&Allocation> {
        let found = self.allocations.get(&address);
        found
            .filter(|found| found.is_claimed() && pinned == (found.kind == Kind::Pinned))
            .filter(|found| found.kind != Kind::Variable)
            .ok_or_else(|| {
                violation(
                    INVALID_VALUE,
                    format_args!("{address:#x} is no live allocation"),
                )
            })
    }

    /// The memory that a graph's free node may name.
    pub fn graph_reservation(&self, address: usize) -> Outcome<Arc<Reservation>> {
        let found = self
            .allocations
            .get(&address)
            .filter(|found| found.kind == Kind::Graph);
        found
            .and_then(|found| found.reservation.upgrade())
            .ok_or(INVALID_VALUE)
    }
}

impl Driver {
    /// In a lost context a free gives the fault, whatever its address. The memory goes all the
    /// same, so that a test can tell a caller that tried from one that forgot.
    fn free_if_lost(&mut self, device: usize, address: usize) -> Outcome {
        self.check_fault(device)
            .inspect_err(|_| self.memory.free_now(address))
    }

    pub fn allocate(&mut self, size: usize, kind: Kind) -> Outcome<usize> {
        let device = self.working_device()?;
        self.check_unsafe_during_capture()?;
        let reservation = self.memory.reserve(size, device, kind)?;
        self.memory.claim(&reservation);
        self.memory.map(&reservation);
        Ok(reservation.address)
    }
}

impl Session {
    pub fn free(&mut self, address: usize, pinned: bool) -> Outcome {
        let current = self.current_device()?;
        self.free_if_lost(current, address)?;
        self.check_unsafe_during_capture()?;
        if address == 0 {
            return Ok(());
        }
        let Allocation { device, kind, .. } = *self.memory.claimed(address, pinned)?;
        if !pinned {
            self.require_current(device)?;
        }
        // The real driver does not wait before it frees stream-ordered memory.
        if matches!(kind, Kind::Plain | Kind::Pinned) {
            self.drain(device);
            self.memory.claimed(address, pinned)?;
        }
        self.memory.free_now(address);
        self.check_fault(device)
    }
}
