//! Device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_graph_sys::CUdeviceptr;

use super::memory::{Place, Sealed, bytes_of};
use super::{Context, Memory, Span, Storage};
use crate::error::{Error, Result};
use crate::raw::{self, BlockKind, Owned};
use crate::util::Attempt;

/// Elements of `T` in device memory: a whole allocation, or a slice of one.
///
/// A clone or a slice shares the memory. It is freed once every buffer, op, graph and queued launch
/// that uses it is gone.
///
/// ```
/// # let ctx = cuda_graph::Context::new(0)?;
/// # let stream = ctx.stream()?;
/// let all = ctx.buffer_from(&[1u32, 2, 3, 4])?.label("counts");
/// let tail = all.slice(2..)?;
/// drop(all);
/// assert_eq!(stream.read(&tail)?, [3, 4]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) span: Span,
    len: usize,
    _element: PhantomData<fn() -> T>,
}

impl Context {
    /// Allocates `len` zeroed elements, ready for any stream. This is allowed during a capture, but
    /// happens once and not at each launch.
    #[doc(alias = "cuMemAllocFromPoolAsync", alias = "cuMemAllocAsync")]
    pub fn buffer_zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.buffer(BlockKind::Pooled, len, None)
    }

    /// Allocates a copy of `values`, ready for any stream. This is allowed during a capture, but
    /// happens once and not at each launch.
    pub fn buffer_from<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.buffer(BlockKind::Pooled, values.len(), Some(values))
    }

    /// Like [`Self::buffer_zeroed`], but outside any pool, as NCCL and inter-process sharing need.
    ///
    /// Freeing such memory waits for the device, so it is put off until no stream is busy.
    #[doc(alias = "cuMemAlloc")]
    pub fn buffer_unpooled<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.buffer(BlockKind::Plain, len, None)
    }

    fn buffer<T: Pod>(
        &self,
        kind: BlockKind,
        len: usize,
        values: Option<&[T]>,
    ) -> Result<Buffer<T>> {
        let allocate = || {
            raw::refuse_in_callback()?;
            let bytes = bytes_of::<T>(len)?;
            self.collect_if_due();
            let block = (bytes > 0).then(|| {
                self.allocate(kind, bytes)?
                    .initialize(values.map(bytemuck::cast_slice))
            });
            Ok(Buffer::new(
                Span::whole(self, block.transpose()?, bytes, Place::Device),
                len,
            ))
        };
        allocate().cannot(format_args!(
            "allocate {len} elements of {}",
            std::any::type_name::<T>()
        ))
    }
}

impl Buffer<u8> {
    /// All of an allocation. If that is pinned, only a copy may use the result.
    pub(crate) fn whole(memory: Arc<Memory>) -> Self {
        let (address, bytes) = (memory.address, (memory.end() - memory.address) as usize);
        Self::new(
            Span {
                memory,
                address,
                bytes,
            },
            bytes,
        )
    }
}

impl<T> Buffer<T> {
    pub(crate) fn new(span: Span, len: usize) -> Self {
        Self {
            span,
            len,
            _element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements. Work on an empty buffer does nothing.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Some of the elements, sharing this buffer's memory.
    ///
    /// # Errors
    ///
    /// The range is reversed or reaches past the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.span
            .slice::<T>(self.len, range)
            .map(|(span, len)| Self::new(span, len))
    }

    /// Names the allocation, for errors and race reports. The first label stays.
    #[must_use]
    pub fn label(self, label: impl Into<String>) -> Self {
        self.span.set_label(label.into());
        self
    }

    /// The address of the first element, valid while the memory lives.
    ///
    /// If you pass it to a kernel, say in a struct, declare that with [`Op::reads`](crate::Op::reads)
    /// or [`Op::writes`](crate::Op::writes), which also keeps the memory alive.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.span.memory.expose();
        self.span.address
    }
}

impl<T: Pod> Buffer<T> {
    /// The same bytes as elements of `U`.
    ///
    /// # Errors
    ///
    /// The address is not aligned for `U`, or the bytes are not a whole number of them.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let (Span { address, bytes, .. }, size, align) =
            (&self.span, size_of::<U>(), align_of::<U>());
        if size == 0 || !bytes.is_multiple_of(size) || !address.is_multiple_of(align as u64) {
            return Err(Error::invalid(format_args!(
                "cannot cast {bytes} bytes at {address:#x} to {}, which has size {size} and alignment {align}",
                std::any::type_name::<U>(),
            )));
        }
        Ok(Buffer::new(self.span.clone(), bytes / size))
    }

    /// Uses device memory that other code allocated. `owner` is dropped once no buffer, graph or
    /// queued work needs the memory.
    ///
    /// # Safety
    ///
    /// `len` elements at `address` are device memory that `context` can read and write, and are
    /// ready for use. They stay so until `owner` is dropped or, if `owner` does not keep them,
    /// until all work that uses them has finished and no graph that uses them is launched again.
    pub unsafe fn from_raw(
        context: &Context,
        address: CUdeviceptr,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let owner: raw::Owner = Owned::new(Box::new(owner), Some(context.raw()));
        let bytes = bytes_of::<T>(len).cannot("adopt a buffer")?;
        let fits = address
            .checked_add(bytes as u64)
            .is_some_and(|end| end <= i64::MAX as u64);
        if !fits || (address == 0 && bytes > 0) || !address.is_multiple_of(align_of::<T>() as u64) {
            let message = format_args!(
                "cannot adopt a buffer: {address:#x} is null, out of range or not aligned for its elements"
            );
            return Err(Error::invalid(message));
        }
        Ok(Self::new(
            Span::adopted(context, owner, address, bytes),
            len,
        ))
    }
}

impl<T> Storage<T> for Buffer<T> {}

impl<T> Sealed for Buffer<T> {
    fn span(&self) -> &Span {
        &self.span
    }
}

impl<T> Clone for Buffer<T> {
    /// Another handle to the same memory. Nothing is copied.
    fn clone(&self) -> Self {
        Self::new(self.span.clone(), self.len)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span.debug::<T>(f, "Buffer", self.len)
    }
}
