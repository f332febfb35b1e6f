//! The allocations that each step points into.

use std::ptr;
use std::sync::Arc;

use super::allocations::Allocations;
use super::functions::Functions;
use super::{Lift, LiftReport};
use crate::error::{Error, Result};
use crate::raw::{Endpoint, KernelNode, NodeWork, Transfer};
use crate::resource::Function;

pub(super) const WORD: usize = size_of::<u64>();

/// An address in a step.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    /// Which argument it is in. A copy's are its source and its destination.
    pub(super) argument: usize,
    /// Where it starts in that.
    pub(super) offset: usize,
    pub(super) address: u64,
    /// The allocation that it points into, or just past.
    pub(super) allocation: usize,
    /// Another that ends where it points, and that it may mean as well.
    pub(super) before: Option<usize>,
    pub(super) writes: bool,
}

impl Pointer {
    pub(super) fn allocations(&self) -> impl Iterator<Item = usize> {
        [self.allocation].into_iter().chain(self.before)
    }
}

#[derive(Default)]
pub(super) struct Use {
    pub(super) pointers: Vec<Pointer>,
    pub(super) function: Option<Arc<Function>>,
    pub(super) is_opaque: bool,
    pub(super) is_vouched: bool,
}

impl Use {
    pub(super) fn name(&self) -> String {
        match &self.function {
            Some(function) => format!("kernel `{}`", function.name),
            None if self.is_fill() => "a fill".into(),
            None => "a copy".into(),
        }
    }

    pub(super) fn is_fill(&self) -> bool {
        self.function.is_none() && self.pointers.len() == 1
    }
}

pub(super) struct Reader<'a> {
    pub(super) known: &'a Lift,
    pub(super) functions: Functions<'a>,
    pub(super) allocations: Allocations<'a>,
    pub(super) report: LiftReport,
}

impl Reader<'_> {
    /// Steps must come in order.
    pub(super) fn read(&mut self, step: u32, work: &NodeWork) -> Result<Use> {
        let mut found = Use::default();
        match work {
            NodeWork::Empty => {}
            &NodeWork::Allocate(address, bytes) => self.allocations.allocate(step, address, bytes),
            &NodeWork::Free(address) => self.allocations.free(step, address)?,
            NodeWork::Kernel(node) => found = self.kernel(node)?,
            NodeWork::Copy(copy) => found.pointers = self.copy(copy)?,
            NodeWork::Fill(fill) => {
                let width = fill.width.saturating_mul(fill.elementSize as usize);
                let bytes = extent(width, fill.height, fill.pitch);
                found.pointers = vec![self.block("a fill", 0, fill.dst, bytes, true)?];
            }
        }
        let is_fill = matches!(work, NodeWork::Fill(_));
        for pointer in &found.pointers {
            // What may be only the end of one allocation does not show that the next has data.
            let gives_data = !is_fill && pointer.before.is_none();
            for allocation in pointer.allocations() {
                (self.allocations).note_use(allocation, step, pointer.writes, gives_data);
            }
        }
        Ok(found)
    }

    /// Bytes that must lie in one allocation.
    fn block(
        &mut self,
        what: &str,
        argument: usize,
        address: u64,
        bytes: usize,
        writes: bool,
    ) -> Result<Pointer> {
        let Some(allocation) = self.allocations.holding(address)? else {
            return Err(Error::unsupported(format_args!(
                "{what} uses {address:#x}, which is pageable host memory or has been freed; upload \
                 before the capture, or use pinned memory"
            )));
        };
        if bytes as u64 > self.allocations.all[allocation].end() - address {
            return Err(Error::unsupported(format_args!(
                "{what} of {bytes} bytes at {address:#x} runs past the end of its allocation; if \
                 that is mapped in pieces, give all of it to `Lift::range`"
            )));
        }
        Ok(Pointer {
            argument,
            offset: 0,
            address,
            allocation,
            before: None,
            writes,
        })
    }

    fn copy(&mut self, copy: &Transfer) -> Result<Vec<Pointer>> {
        let bytes = |end: Endpoint| extent(copy.width, copy.rows, end.pitch);
        let from = self.block("a copy", 0, copy.from.address, bytes(copy.from), false)?;
        let to = self.block("a copy", 1, copy.to.address, bytes(copy.to), true)?;
        let is_on_host = |it: Pointer| self.allocations.all[it.allocation].is_on_host();
        if is_on_host(from) && is_on_host(to) {
            return Err(Error::unsupported(
                "it copies from the host to the host; do that outside the capture",
            ));
        }
        let words = if is_on_host(from) {
            bytes(copy.from) / WORD
        } else {
            0
        };
        let source = ptr::with_exposed_provenance::<[u8; WORD]>(from.address as usize);
        for index in 0..words {
            // SAFETY: the driver has just said that these bytes are pinned memory, which by `lift`'s
            // promise is not freed meanwhile. Its owner may write it, so the read is volatile.
            let word = u64::from_ne_bytes(unsafe { source.add(index).read_volatile() });
            if self.allocations.is_own(word) {
                return Err(Error::unsupported(format_args!(
                    "it uploads {word:#x}, the address of an allocation of its own, which then \
                     cannot move; make that allocation before the capture"
                )));
            }
        }
        Ok(vec![from, to])
    }

    /// Each aligned word of the arguments that points into an allocation, or just past one.
    pub(super) fn pointers(&mut self, node: &KernelNode) -> Result<Vec<Pointer>> {
        let (mut pointers, may_be_end) = (Vec::new(), !self.known.no_end_pointers);
        for (argument, (start, bytes)) in node.arguments.iter().enumerate() {
            for offset in (start.wrapping_neg() % WORD..bytes.len()).step_by(WORD) {
                let Some(address) = word_at(bytes, offset) else {
                    break;
                };
                let mut found = self.allocations.holding(address)?;
                if found.is_none() && may_be_end {
                    found = self.allocations.holding(address.wrapping_sub(1))?;
                }
                pointers.extend(found.map(|allocation| Pointer {
                    argument,
                    offset,
                    address,
                    allocation,
                    before: None,
                    writes: false,
                }));
            }
        }
        for index in 0..if may_be_end { pointers.len() } else { 0 } {
            let (
                Pointer {
                    address,
                    allocation,
                    ..
                },
                all,
            ) = (pointers[index], &self.allocations.all);
            let mut given = pointers.iter().map(|it| it.allocation);
            let Some(before) = given.find(|&it| it != allocation && all[it].end() == address)
            else {
                continue;
            };
            match (all[before].is_temporary(), all[allocation].is_temporary()) {
                (true, true) => self.allocations.joined.push([before, allocation]),
                (false, false) => {}
                _ => {
                    return Err(Error::unsupported(format_args!(
                        "{address:#x} is the end of one allocation and the start of another, and \
                         only one of them would move; if no argument is an end, set \
                         `Lift::no_end_pointers`"
                    )));
                }
            }
            pointers[index].before = Some(before);
        }
        Ok(pointers)
    }
}

pub(super) fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes
        .get(offset..)?
        .first_chunk()
        .map(|it| u64::from_ne_bytes(*it))
}

/// From the first byte of some rows to just past their last.
pub(super) fn extent(width: usize, rows: usize, pitch: usize) -> usize {
    pitch
        .saturating_mul(rows.saturating_sub(1))
        .saturating_add(width)
}
