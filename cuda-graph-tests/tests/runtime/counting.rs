//! The program's allocator, which counts. A driver has an allocator of its own, so it is left out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// What one thread has done with the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub allocations: u64,
    /// The bytes that it allocated, less those that it freed.
    pub bytes: isize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) };
    /// The bytes that the thread has allocated, whether it has freed them again or not.
    pub static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

/// The bytes that all threads have allocated, less those that they have freed.
pub static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

/// The calling thread's usage so far.
pub fn usage() -> Usage {
    USAGE.get()
}

fn count(allocations: u64, bytes: isize) {
    LIVE_BYTES.fetch_add(bytes, Relaxed);
    let before = usage();
    USAGE.set(Usage {
        allocations: before.allocations + allocations,
        bytes: before.bytes + bytes,
    });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and counting neither allocates nor panics.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        count(1, layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
