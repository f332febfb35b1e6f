//! Handles and the tables that hold their objects.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use crate::status::{INVALID_HANDLE, Outcome, violation};
use crate::types::CUresult;

/// The low bits of a node's handle are its slot, and the rest is its graph's handle.
const SLOT_BITS: u32 = 24;
pub const MAX_NODES: usize = (1 << SLOT_BITS) - 1;

/// Any of the API's opaque pointers. Values are never reused, so a stale one is always noticed.
#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed) << SLOT_BITS)
    }

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    pub fn pointer<T>(self) -> *mut T {
        std::ptr::without_provenance_mut(self.0)
    }

    /// The handle of this graph's node in `slot`.
    pub fn node(self, slot: usize) -> Self {
        Self(self.0 + slot + 1)
    }

    /// The graph of this node. A graph or an exec gives itself.
    pub fn graph(self) -> Self {
        Self(self.0 & !MAX_NODES)
    }

    /// The slot of this node; out of range for any other handle.
    pub fn slot(self) -> usize {
        (self.0 & MAX_NODES).wrapping_sub(1)
    }
}

impl<T> From<*mut T> for Handle {
    fn from(pointer: *mut T) -> Self {
        Self(pointer.addr())
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// Something that a caller holds by handle.
pub trait Object {
    const KIND: &'static str;
    /// What the real driver answers, when it survives, to a bad handle of this kind.
    const BAD_HANDLE: CUresult = INVALID_HANDLE;
}

/// The live objects of one kind. `get`, `get_mut` and `remove` count a stale handle as a
/// violation; `live` is for look-ups that may miss.
pub struct Table<T> {
    pub live: FxHashMap<Handle, T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            live: FxHashMap::default(),
        }
    }
}

impl<T: Object> Table<T> {
    pub fn insert(&mut self, object: T) -> Handle {
        let handle = Handle::fresh();
        self.live.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: Handle) -> Outcome<&T> {
        self.live.get(&handle).ok_or_else(|| Self::stale(handle))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Outcome<&mut T> {
        self.live
            .get_mut(&handle)
            .ok_or_else(|| Self::stale(handle))
    }

    pub fn remove(&mut self, handle: Handle) -> Outcome<T> {
        self.live.remove(&handle).ok_or_else(|| Self::stale(handle))
    }

    pub fn count(&self, counted: impl Fn(&T) -> bool) -> usize {
        self.live.values().filter(|object| counted(object)).count()
    }

    fn stale(handle: Handle) -> CUresult {
        if handle.is_null() {
            return T::BAD_HANDLE;
        }
        violation(
            T::BAD_HANDLE,
            format_args!("{handle} is no live {}", T::KIND),
        )
    }
}
