//! Arguments that are bytes with pointers among them, such as structs that hold buffers.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::signature::sealed;
use super::{Arg, Param, Signature, Value};
use crate::error::{Error, Result};
use crate::order::Touch;
use crate::resource::Span;

/// No kernel's parameters are larger.
const MAX_BYTES: usize = 32_764;

/// What a kernel does with the memory behind a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Overwrite,
    Update,
    Accumulate,
}

/// Every argument that says more than a value or a plain pointer can. They share this one form so
/// that the paths of ordinary ops have only one case to pass by.
#[derive(Clone, Default)]
pub(crate) struct Packed {
    pub(super) bytes: Box<[u8]>,
    /// In the order of their fields, no two of which overlap.
    pub(super) pointees: Vec<Pointee>,
    /// Why the op will be refused. Making an argument never fails.
    pub(super) problem: Option<Error>,
}

/// The memory behind one pointer or tensor map.
#[derive(Clone)]
pub(crate) struct Pointee {
    /// Which of the argument's bytes name it.
    pub(crate) field: Range<usize>,
    pub(crate) span: Span,
    pub(super) mode: Mode,
    /// What the kernel touches, if that is not all of the span.
    pub(super) parts: Option<Box<[Touch]>>,
}

impl Pointee {
    pub(super) fn pointer(span: &Span, mode: Mode) -> Self {
        Self {
            field: 0..size_of::<u64>(),
            span: span.clone(),
            mode,
            parts: None,
        }
    }

    pub(crate) fn writes(&self) -> bool {
        self.mode != Mode::Read
    }

    /// Whether nothing of what the span held before is left or used.
    pub(crate) fn overwrites_all(&self) -> bool {
        self.mode == Mode::Overwrite && self.parts.is_none()
    }

    /// Whether it is only written, in whole or in part.
    pub(crate) fn is_output(&self) -> bool {
        self.mode == Mode::Overwrite
    }

    pub(crate) fn is_atomic(&self) -> bool {
        self.mode == Mode::Accumulate
    }

    pub(super) fn is_tensor_map(&self) -> bool {
        self.field.len() > size_of::<u64>()
    }

    pub(super) fn touches(&self, all: &mut Vec<Touch>) {
        let whole = [Touch::new(self.span.address..self.span.end(), false)];
        let parts = self.parts.as_deref().unwrap_or(&whole).iter();
        all.extend(parts.map(|&part| part.used(self.writes(), self.is_atomic())));
    }

    fn is(&self, other: &Self) -> bool {
        self.span.is(&other.span)
            && (&self.field, self.mode, &self.parts) == (&other.field, other.mode, &other.parts)
    }
}

impl Packed {
    /// Whether the two are equal, if they differ in their values at most.
    pub(super) fn has_value_of(&self, other: &Self) -> Option<bool> {
        let is_alike = self.problem.is_none()
            && other.problem.is_none()
            && self.bytes.len() == other.bytes.len()
            && self.pointees.len() == other.pointees.len()
            && (self.pointees.iter().zip(&other.pointees)).all(|(a, b)| a.is(b));
        is_alike.then(|| self.bytes == other.bytes)
    }

    fn of_fields(size: usize, fields: impl Iterator<Item = (usize, Arg)>) -> Result<Self> {
        if size > MAX_BYTES {
            return Err(Error::invalid(format_args!(
                "a struct of {size} bytes, but a kernel takes at most {MAX_BYTES}; pass it in a buffer"
            )));
        }
        let mut fields = Vec::from_iter(fields);
        fields.sort_by_key(|(offset, field)| (*offset, field.size()));
        let (mut bytes, mut pointees, mut end) = (vec![0; size], Vec::new(), 0);
        for (offset, field) in fields {
            let len = field.size();
            if offset < end || len > size.saturating_sub(offset) || offset > size {
                return Err(Error::invalid(format_args!(
                    "a field of {len} bytes at offset {offset} overlaps another or leaves its struct \
                     of {size} bytes; correct the offsets"
                )));
            }
            end = offset + len;
            let field = field.into_packed()?;
            bytes[offset..end].copy_from_slice(&field.bytes);
            pointees.extend(field.pointees.iter().map(|it| Pointee {
                field: offset + it.field.start..offset + it.field.end,
                ..it.clone()
            }));
        }
        Ok(Self {
            bytes: bytes.into(),
            pointees,
            problem: None,
        })
    }
}

impl Arg {
    /// A struct of `size` bytes, passed by value, with each field at its offset and zeros between.
    ///
    /// This is [`Struct`] for a layout that is known only at run time, or is not the usual one. The
    /// op is refused if fields overlap or leave the struct, or if one is a condition.
    ///
    /// ```
    /// # use cuda_graph::Arg;
    /// # let x = cuda_graph::Context::new(0)?.buffer_zeroed::<f32>(4)?;
    /// // struct View { float* data; unsigned len; };
    /// let view = Arg::fields(16, [(0, Arg::write(&x)), (8, Arg::value(4u32))]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    pub fn fields(size: usize, fields: impl IntoIterator<Item = (usize, Self)>) -> Self {
        Self::packed(Packed::of_fields(size, fields.into_iter()))
    }

    pub(super) fn packed(packed: Result<Packed>) -> Self {
        Self(Value::Packed(Arc::new(packed.unwrap_or_else(|error| {
            Packed {
                problem: Some(error),
                ..Packed::default()
            }
        }))))
    }

    /// The address of `pointee`.
    pub(super) fn pointing_at(pointee: Pointee) -> Self {
        Self::packed(Ok(Packed {
            bytes: pointee.span.address.to_le_bytes().into(),
            pointees: vec![pointee],
            problem: None,
        }))
    }

    fn into_packed(self) -> Result<Arc<Packed>> {
        match self.0 {
            Value::Packed(packed) => packed.problem.clone().map_or(Ok(packed), Err),
            Value::Memory {
                span,
                reads,
                writes,
            } => {
                let mode = match (reads, writes) {
                    (_, false) => Mode::Read,
                    (false, true) => Mode::Overwrite,
                    (true, true) => Mode::Update,
                };
                Self::pointing_at(Pointee::pointer(&span, mode)).into_packed()
            }
            Value::Condition(_) => Err(Error::invalid(
                "a struct cannot hold a `Condition`; pass that as an argument of its own",
            )),
            Value::Small { .. } | Value::Large { .. } => Ok(Arc::new(Packed {
                bytes: self.value_bytes().into(),
                ..Packed::default()
            })),
        }
    }

    /// What the pointers in a packed argument lead to.
    #[inline]
    pub(crate) fn pointees(&self) -> &[Pointee] {
        match &self.0 {
            Value::Packed(packed) => &packed.pointees,
            _ => &[],
        }
    }

    /// The memory that the argument is known to point at with the word at `offset`.
    pub(crate) fn span_at(&self, offset: usize) -> Option<&Span> {
        if let Value::Memory { span, .. } = &self.0 {
            return Some(span);
        }
        let all = self.pointees();
        let found = all.binary_search_by_key(&offset, |it| it.field.start);
        Some(&all[found.ok()?].span)
    }

    /// Whatever in its value could be an address that is not known to be one. A packed struct can
    /// have a pointer at any offset.
    #[inline]
    pub(super) fn loose_words(&self) -> impl Iterator<Item = u64> {
        const WORD: usize = size_of::<u64>();
        let is_known = |at: usize| {
            let all = self.pointees();
            let next = all.get(all.partition_point(|it| it.field.end <= at));
            next.is_some_and(|it| it.field.start < at + WORD)
        };
        let words = self.value_bytes().windows(WORD).enumerate();
        words
            .filter(move |(at, _)| !is_known(*at))
            .map(|(_, word)| bytemuck::pod_read_unaligned(word))
    }
}

/// A struct that holds buffers, passed by value. `F` is a tuple of its fields, each a [`Param`], and
/// the argument is a tuple of theirs.
///
/// The fields are laid out as C does, each aligned like its Rust type. Each buffer is kept alive,
/// and counts as read or written as its field says. A field may be another `Struct`.
///
/// CUDA aligns its vector types, such as `float2`, `float4` and `half2`, more than Rust does an array.
/// The size may agree all the same, so give such a field a type with `#[repr(C, align(N))]`.
///
/// ```
/// use cuda_graph::{Context, Enqueue, In, InOut, Launch, Struct};
///
/// // struct Vectors { const float* x; float* y; unsigned n; };
/// type Vectors = Struct<(In<f32>, InOut<f32>, u32)>;
///
/// # let ptx = ".version 7.0\n.target sm_70\n.address_size 64\n\
/// #     .visible .entry add(.param .align 8 .b8 v[24]) { ret; }";
/// let ctx = Context::new(0)?;
/// let add = ctx.load_module(ptx)?.kernel::<(Vectors,)>("add")?;
/// let (x, y) = (ctx.buffer_from(&[1.0f32; 64])?, ctx.buffer_zeroed::<f32>(64)?);
/// // SAFETY: the kernel reads 64 elements of x, updates 64 of y and touches nothing else.
/// ctx.stream()?.enqueue(unsafe { add.call(Launch::linear(64), ((&x, &y, 64),)) })?;
/// # Ok::<(), cuda_graph::Error>(())
/// ```
///
/// A struct with no pointers can be any [`Pod`](crate::Pod) type instead:
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Physics {
///     step: f32,
///     viscosity: f32,
/// }
///
/// // SAFETY: it has only numbers, so any bytes are valid, and it has no padding.
/// unsafe impl cuda_graph::Zeroable for Physics {}
/// unsafe impl cuda_graph::Pod for Physics {}
///
/// type Advance = cuda_graph::Kernel<(Physics, cuda_graph::InOut<f32>)>;
/// # let _ = cuda_graph::Arg::value(Physics { step: 0.1, viscosity: 2.0 });
/// ```
#[derive(Debug)]
pub struct Struct<F>(PhantomData<F>);

/// The size and the alignment of a C struct whose fields have these.
const fn layout(fields: &[(usize, usize)]) -> (usize, usize) {
    let (mut end, mut most, mut index) = (0usize, 1, 0);
    while index < fields.len() {
        let (size, align) = fields[index];
        end = end.next_multiple_of(align) + size;
        most = if align > most { align } else { most };
        index += 1;
    }
    (end.next_multiple_of(most), most)
}

impl<F: Signature + sealed::Tuple> sealed::Param for Struct<F> {}

impl<F: Signature + sealed::Tuple> Param for Struct<F> {
    type Arg<'a> = F::Args<'a>;
    const SIZE: usize = layout(F::FIELDS).0;
    const ALIGN: usize = layout(F::FIELDS).1;

    fn arg(values: F::Args<'_>) -> Arg {
        let offsets = F::FIELDS.iter().scan(0usize, |end, &(size, align)| {
            let offset = end.next_multiple_of(align);
            *end = offset + size;
            Some(offset)
        });
        Arg::fields(Self::SIZE, offsets.zip(F::args(values)))
    }
}
