//! An allocation, and ranges of it.

use std::cell::Cell;
use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, Mutex, Once, OnceLock};

use super::pinned::Gate;
use super::{Context, Temporary};
use crate::error::{Error, Result};
use crate::raw::{Block, BlockKind, Owner, RawContext};

thread_local! {
    /// The serial of this thread's newest open recording, or 0.
    pub(crate) static RECORDING: Cell<u64> = const { Cell::new(0) };
}

/// Memory that a copy can read or write: a [`Buffer`](crate::Buffer) or a
/// [`PinnedBuffer`](crate::PinnedBuffer).
pub trait Storage<T>: Sealed {}

pub trait Sealed {
    fn span(&self) -> &Span;
}

pub(crate) struct Memory {
    block: Option<Block>,
    _owner: Option<Owner>,
    pub(crate) context: Arc<RawContext>,
    pub(crate) address: u64,
    bytes: usize,
    /// Done once other code has an address in it.
    pub(super) exposed: Once,
    pub(crate) label: OnceLock<String>,
    /// Its bytes, if the user has promised that they never change.
    pub(crate) table: OnceLock<Box<[u8]>>,
    pub(super) place: Place,
    /// The serial of the recording during which we made and filled it, or 0.
    pub(crate) made_in: u64,
    /// Set if it is a temporary, or holds one after another.
    pub(crate) temporary: Option<Box<Temporary>>,
    /// Whether it is a module's variable that kernels may read through the constant cache.
    pub(crate) may_be_constant: bool,
}

pub(super) enum Place {
    Device,
    /// Pinned memory that only one op or one read ever sees.
    Staging,
    /// Pinned memory that the user can lock.
    Pinned(Mutex<Gate>),
    /// Pinned memory of other code, which we never touch on the host.
    Foreign,
}

impl Memory {
    pub(crate) fn end(&self) -> u64 {
        self.address + self.bytes as u64
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes
    }

    pub(crate) fn was_zeroed(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.was_zeroed)
    }

    pub(crate) fn is_on_host(&self) -> bool {
        !matches!(self.place, Place::Device)
    }

    pub(crate) fn is_staging(&self) -> bool {
        matches!(self.place, Place::Staging)
    }

    pub(crate) fn is_guarded(&self) -> bool {
        matches!(self.place, Place::Pinned(_))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label.get() {
            Some(label) => write!(f, "buffer {label:?}"),
            None if self.temporary.is_some() => write!(f, "the temporary at {:#x}", self.address),
            None => write!(f, "the buffer at {:#x}", self.address),
        }
    }
}

/// A range of bytes, which keeps its allocation alive.
#[derive(Clone)]
#[expect(
    missing_debug_implementations,
    reason = "public only for a sealed trait"
)]
pub struct Span {
    pub(crate) memory: Arc<Memory>,
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

impl Span {
    pub(super) fn whole(
        context: &Context,
        block: Option<Block>,
        bytes: usize,
        place: Place,
    ) -> Self {
        let address = block.as_ref().map_or(0, |block| block.address);
        Self::new(context.raw(), block, None, address, bytes, place)
    }

    pub(super) fn adopted(context: &Context, owner: Owner, address: u64, bytes: usize) -> Self {
        let (raw, owner) = (context.raw(), Some(owner));
        let span = Self::new(raw, None, owner, address, bytes, Place::Device);
        span.memory.expose();
        span
    }

    /// Memory that a lifted op uses. Its own ops declare it, so it is not listed as exposed.
    pub(crate) fn borrowed(
        context: &Context,
        owner: Owner,
        address: u64,
        bytes: usize,
        on_host: bool,
    ) -> Self {
        let place = if on_host {
            Place::Foreign
        } else {
            Place::Device
        };
        Self::new(context.raw(), None, Some(owner), address, bytes, place)
    }

    /// A variable of the module that `owner` keeps loaded.
    pub(super) fn variable(
        context: &Arc<RawContext>,
        owner: Owner,
        range: std::ops::Range<u64>,
        may_be_constant: bool,
    ) -> Self {
        let (address, bytes) = (range.start, (range.end - range.start) as usize);
        let mut span = Self::new(context, None, Some(owner), address, bytes, Place::Device);
        if let Some(memory) = Arc::get_mut(&mut span.memory) {
            memory.may_be_constant = may_be_constant;
        }
        span
    }

    /// The bytes of a constant table, if this is all of one.
    pub(crate) fn table(&self) -> Option<&[u8]> {
        let table = self.memory.table.get()?;
        (table.len() == self.bytes).then_some(table)
    }

    pub(super) fn new(
        context: &Arc<RawContext>,
        block: Option<Block>,
        owner: Option<Owner>,
        address: u64,
        bytes: usize,
        place: Place,
    ) -> Self {
        let context = Arc::clone(context);
        let is_filled = block.is_some() && matches!(place, Place::Device | Place::Pinned(_));
        let memory = Memory {
            made_in: if is_filled { RECORDING.get() } else { 0 },
            temporary: None,
            may_be_constant: false,
            block,
            _owner: owner,
            context,
            address,
            bytes,
            exposed: Once::new(),
            label: OnceLock::new(),
            table: OnceLock::new(),
            place,
        };
        Self {
            memory: Arc::new(memory),
            address,
            bytes,
        }
    }

    /// Pinned memory that holds `contents`, or else is not initialized.
    pub(crate) fn staging(
        context: &Context,
        bytes: usize,
        contents: Option<&[u8]>,
    ) -> Result<Self> {
        // Large uploads would otherwise pile up between two rounds of housekeeping.
        if bytes >= 1 << 20 {
            context.collect_if_due();
        }
        let span = Self::whole(
            context,
            Some(context.allocate(BlockKind::Pinned, bytes.max(1))?),
            bytes,
            Place::Staging,
        );
        if let Some(contents) = contents {
            // SAFETY: the block is new, so nothing else uses it, and the copy stays inside both.
            unsafe {
                span.host_pointer()
                    .copy_from_nonoverlapping(contents.as_ptr(), contents.len().min(bytes))
            };
        }
        Ok(span)
    }

    pub(super) fn host_pointer(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address as usize)
    }

    /// # Safety
    ///
    /// This is initialized staging memory, which the device does not write while the result lives.
    pub(crate) unsafe fn staged(&self) -> &[u8] {
        // SAFETY: the caller's promise. The span keeps the memory alive.
        unsafe { std::slice::from_raw_parts(self.host_pointer(), self.bytes) }
    }

    pub(crate) fn end(&self) -> u64 {
        self.address + self.bytes as u64
    }

    /// Whether both are the same bytes, kept alive by the same owner.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.address == other.address
            && self.bytes == other.bytes
            && Arc::ptr_eq(&self.memory, &other.memory)
    }

    /// Elements `range` of `len` elements of `T`, and their count.
    #[inline]
    pub(crate) fn slice<T>(
        &self,
        len: usize,
        range: impl RangeBounds<usize>,
    ) -> Result<(Self, usize)> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => len as u128,
        };
        if start > end || end > len as u128 {
            let message = format_args!(
                "cannot slice {}: {start}..{end} is out of range for {len} elements",
                self.memory
            );
            return Err(Error::invalid(message));
        }
        let count = (end - start) as usize;
        let address = self.address + (start as usize * size_of::<T>()) as u64;
        Ok((
            Self {
                memory: Arc::clone(&self.memory),
                address,
                bytes: count * size_of::<T>(),
            },
            count,
        ))
    }

    pub(super) fn set_label(&self, label: String) {
        // The first label stays, as the public methods say.
        let _ = self.memory.label.set(label);
    }

    pub(super) fn debug<T>(
        &self,
        f: &mut fmt::Formatter<'_>,
        name: &str,
        len: usize,
    ) -> fmt::Result {
        let mut fields = f.debug_struct(&format!("{name}<{}>", std::any::type_name::<T>()));
        if let Some(label) = self.memory.label.get() {
            fields.field("label", label);
        }
        fields
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &len)
            .finish()
    }
}

/// The size of `len` elements of `T`.
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    let bytes = len
        .checked_mul(size_of::<T>())
        .filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or_else(|| {
        Error::invalid(format_args!(
            "{len} elements of {} bytes overflow a size",
            size_of::<T>()
        ))
    })
}
