//! The host op that is handed the contents of pinned memory.
//!
//! Its callback gets copies. Nothing orders two streams, two execs or two branches unless the user
//! does, so a reference into the pinned memory itself could see the device write under it.

use std::sync::Mutex;

use bytemuck::Pod;

use super::pointers::span_of;
use super::{Op, OpKind, Pending, Work};
use crate::error::Error;
use crate::resource::{PinnedBuffer, Span};
use crate::util::lock;

/// Keeps the copies of two callbacks apart, should the driver run them at once.
static COPYING: Mutex<()> = Mutex::new(());

/// The pinned memory that [`Op::host_with`] reads, or that it writes: a `&PinnedBuffer<T>`, or a
/// tuple of up to six of those, or `()`.
pub trait PinnedSlices: sealed::Slices {
    /// A `&[T]` for each buffer.
    type Shared<'a>;
    /// A `&mut [T]` for each buffer.
    type Mutable<'a>;

    #[doc(hidden)]
    fn shared(copies: &Self::Copies) -> Self::Shared<'_>;

    #[doc(hidden)]
    fn mutable(copies: &mut Self::Copies) -> Self::Mutable<'_>;
}

mod sealed {
    use super::Span;

    pub trait Slices {
        type Copies: 'static;
        /// Each buffer's span and length, in the shape of `Self`.
        type Places: Send + Sync + 'static;

        fn places(&self, spans: &mut Vec<Span>) -> Self::Places;

        /// # Safety
        ///
        /// No guard has the memory, and no other thread is in this or in `store`.
        unsafe fn load(places: &Self::Places) -> Self::Copies;

        /// # Safety
        ///
        /// As for `load`.
        unsafe fn store(places: &Self::Places, copies: &Self::Copies);
    }
}

impl<T: Pod> sealed::Slices for &PinnedBuffer<T> {
    type Copies = Vec<T>;
    type Places = (Span, usize);

    fn places(&self, spans: &mut Vec<Span>) -> (Span, usize) {
        spans.push(span_of(*self).clone());
        (span_of(*self).clone(), self.len())
    }

    unsafe fn load((span, len): &(Span, usize)) -> Vec<T> {
        let mut copy = vec![T::zeroed(); *len];
        // SAFETY: the span is live pinned memory of as many bytes as `copy`, in which any are valid.
        unsafe { copy_volatile(host_pointer(span), copy.as_mut_ptr().cast(), span.bytes) };
        copy
    }

    unsafe fn store((span, _): &(Span, usize), copy: &Vec<T>) {
        // SAFETY: as in `load`, which made `copy`.
        unsafe { copy_volatile(copy.as_ptr().cast(), host_pointer(span), span.bytes) };
    }
}

impl<T: Pod> PinnedSlices for &PinnedBuffer<T> {
    type Shared<'a> = &'a [T];
    type Mutable<'a> = &'a mut [T];

    fn shared(copy: &Vec<T>) -> &[T] {
        copy
    }

    fn mutable(copy: &mut Vec<T>) -> &mut [T] {
        copy
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt)*))*) => {$(
        #[allow(unused_variables, unused_unsafe, clippy::unused_unit, reason = "for `()`")]
        impl<$($part: PinnedSlices),*> sealed::Slices for ($($part,)*) {
            type Copies = ($($part::Copies,)*);
            type Places = ($($part::Places,)*);

            fn places(&self, spans: &mut Vec<Span>) -> Self::Places {
                ($(self.$index.places(spans),)*)
            }

            unsafe fn load(places: &Self::Places) -> Self::Copies {
                // SAFETY: the caller's promise.
                unsafe { ($($part::load(&places.$index),)*) }
            }

            unsafe fn store(places: &Self::Places, copies: &Self::Copies) {
                // SAFETY: the caller's promise.
                unsafe { $($part::store(&places.$index, &copies.$index);)* }
            }
        }

        #[allow(unused_variables, clippy::unused_unit, reason = "for `()`")]
        impl<$($part: PinnedSlices),*> PinnedSlices for ($($part,)*) {
            type Shared<'a> = ($($part::Shared<'a>,)*);
            type Mutable<'a> = ($($part::Mutable<'a>,)*);

            fn shared(copies: &Self::Copies) -> Self::Shared<'_> {
                ($($part::shared(&copies.$index),)*)
            }

            fn mutable(copies: &mut Self::Copies) -> Self::Mutable<'_> {
                ($($part::mutable(&mut copies.$index),)*)
            }
        }
    )*};
}

tuples!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5));

fn host_pointer(span: &Span) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(span.address as usize)
}

/// Copies to or from memory that the device may be using.
///
/// # Safety
///
/// Each side has `bytes` initialized bytes, and the two do not overlap.
unsafe fn copy_volatile(from: *const u8, to: *mut u8, bytes: usize) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(u64);
    let words = bytes / size_of::<Unaligned>();
    let (from_words, to_words) = (from.cast::<Unaligned>(), to.cast::<Unaligned>());
    // SAFETY: the caller's promise, and neither type asks for an alignment.
    unsafe {
        for at in 0..words {
            to_words
                .add(at)
                .write_volatile(from_words.add(at).read_volatile());
        }
        for at in words * size_of::<Unaligned>()..bytes {
            to.add(at).write_volatile(from.add(at).read_volatile());
        }
    }
}

impl Op {
    /// Like [`Self::host`], for a callback that computes on pinned memory. It is handed a `&[T]` for
    /// each buffer of `reads`, and a `&mut [T]` for each of `writes`.
    ///
    /// The slices are copies that are taken just before the call. The mutable ones are written back
    /// when it returns, and not if it panics. So work that is not ordered with this op can make the
    /// numbers wrong, but never changes a slice during the call. [`PinnedBuffer::lock`] waits for
    /// the op, which is refused while the guard lives, or if one of `writes` overlaps another slice.
    ///
    /// ```
    /// # use cuda_graph::{Enqueue, Op};
    /// # let ctx = cuda_graph::Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// let partial = ctx.buffer_from(&[1.0f32, 2.0, 3.0])?;
    /// let (staged, total) = (ctx.pinned_zeroed::<f32>(3)?, ctx.pinned_zeroed::<f32>(1)?);
    /// stream.enqueue(Op::copy(&partial, &staged))?;
    /// stream.enqueue(Op::host_with(&staged, &total, |staged, total| {
    ///     total[0] = staged.iter().sum();
    /// }))?;
    /// assert_eq!(total.lock()?[0], 6.0);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    pub fn host_with<R: PinnedSlices, W: PinnedSlices>(
        reads: R,
        writes: W,
        callback: impl for<'a> Fn(R::Shared<'a>, W::Mutable<'a>) + Send + Sync + 'static,
    ) -> Self {
        let (mut read, mut written) = (Vec::new(), Vec::new());
        let places = (reads.places(&mut read), writes.places(&mut written));
        if let Some(error) = overlap(&read, &written) {
            return Self::new(OpKind::Host, Work::Pending(Pending::Invalid(error)));
        }
        let mut op = Self::host(move || {
            let copying = lock(&COPYING);
            // SAFETY: the op declares the spans, so each run of it has claimed them from any guard.
            let (inputs, mut outputs) = unsafe { (R::load(&places.0), W::load(&places.1)) };
            drop(copying);
            callback(R::shared(&inputs), W::mutable(&mut outputs));
            let _copying = lock(&COPYING);
            // SAFETY: as above.
            unsafe { W::store(&places.1, &outputs) };
        });
        let declared = &mut op.extras_mut().spans;
        declared.extend(read.into_iter().map(|span| (span, false)));
        declared.extend(written.into_iter().map(|span| (span, true)));
        op
    }
}

fn overlap(read: &[Span], written: &[Span]) -> Option<Error> {
    let meet = |a: &Span, b: &Span| a.address.max(b.address) < a.end().min(b.end());
    let (_, span) = written.iter().enumerate().find(|&(index, span)| {
        let mut others = read.iter().chain(&written[..index]);
        others.any(|other| meet(span, other))
    })?;
    Some(Error::invalid(format_args!(
        "a mutable slice of {} overlaps another of the callback's slices; give those elements once, \
         among the mutable ones",
        span.memory
    )))
}
