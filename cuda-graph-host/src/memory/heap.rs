//! The host memory that stands for device and pinned memory.

use std::ops::Range;
use std::ptr;

use rustc_hash::FxHashMap;

use crate::status::{ILLEGAL_ADDRESS, violation};

/// What new and freed memory holds. As a float or an index it is far from anything plausible.
pub const JUNK: u8 = 0xCB;
const GUARD: [u8; 64] = [0xE7; 64];
const ALIGNMENT: usize = 256;
const MAX_SPARE_BYTES: usize = 16 << 20;
const SLAB_BYTES: usize = 256 << 20;
/// What a GPU rounds a stream-ordered allocation up to.
const PACKED_ALIGNMENT: usize = 512;

#[derive(Default)]
pub struct Heap {
    /// With a memory checker watching, blocks have no guard and are never kept for reuse.
    pub exact: bool,
    /// Freed blocks by size. Handing them out again at once is what exposes a stale pointer.
    spare: FxHashMap<usize, Vec<usize>>,
    spare_bytes: usize,
    /// Where pools' blocks and graphs' blocks are packed. Each range is what has been handed out.
    slabs: [Option<Range<usize>>; 2],
}

impl Heap {
    pub fn take(&mut self, size: usize) -> Option<usize> {
        if let Some(address) = self.spare.get_mut(&size).and_then(Vec::pop) {
            self.spare_bytes -= footprint(size);
            return Some(address);
        }
        let guard = if self.exact { &[][..] } else { &GUARD };
        let mut block = ptr::null_mut();
        // SAFETY: the alignment is a power of two and a multiple of a pointer's size.
        if unsafe { libc::posix_memalign(&mut block, ALIGNMENT, size + guard.len()) } != 0 {
            return None;
        }
        // SAFETY: the block has room for the guard after `size` bytes.
        unsafe {
            block
                .cast::<u8>()
                .add(size)
                .copy_from(guard.as_ptr(), guard.len())
        };
        Some(block.expose_provenance())
    }

    /// A block right behind the last one, with no guard. Its address is never handed out again.
    pub fn take_packed(&mut self, size: usize, for_graph: bool) -> Option<usize> {
        let index = usize::from(for_graph);
        if self.slabs[index].is_none() {
            self.slabs[index] = self.take(SLAB_BYTES).map(|start| start..start);
        }
        let (used, size) = (
            self.slabs[index].as_mut()?,
            size.next_multiple_of(PACKED_ALIGNMENT),
        );
        (used.len() + size <= SLAB_BYTES).then(|| {
            used.end += size;
            used.end - size
        })
    }

    /// # Safety
    /// `address` must have come from `take(size)` or `take_packed`, and must not be used again.
    pub unsafe fn give_back(&mut self, address: usize, size: usize) {
        if self.slabs.iter().flatten().any(|it| it.contains(&address)) {
            // SAFETY: a slab is never freed.
            return unsafe { scramble(address, size) };
        }
        if self.exact {
            // SAFETY: the caller gives up a block from `posix_memalign`.
            return unsafe { libc::free(address as *mut _) };
        }
        // SAFETY: `take` put a guard after the block, which is still allocated.
        let guard = unsafe { ((address + size) as *mut [u8; GUARD.len()]).replace(GUARD) };
        if guard != GUARD {
            let cause =
                format_args!("the {size} bytes at {address:#x} were written past their end");
            violation(ILLEGAL_ADDRESS, cause);
        }
        // SAFETY: the block is still allocated.
        unsafe { scramble(address, size) };
        if self.spare_bytes + footprint(size) > MAX_SPARE_BYTES {
            for spare in self.spare.drain().flat_map(|(_, addresses)| addresses) {
                // SAFETY: spare blocks came from `posix_memalign`, and nothing else has them.
                unsafe { libc::free(spare as *mut _) };
            }
            self.spare_bytes = 0;
        }
        self.spare.entry(size).or_default().push(address);
        self.spare_bytes += footprint(size);
    }
}

fn footprint(size: usize) -> usize {
    size + ALIGNMENT
}

/// # Safety
/// `address` must be a block of at least `size` bytes that is still allocated.
pub unsafe fn scramble(address: usize, size: usize) {
    // SAFETY: the caller vouches for the range.
    unsafe { ptr::write_bytes(address as *mut u8, JUNK, size) };
}
