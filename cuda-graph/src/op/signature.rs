//! A kernel's parameters and arguments.

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;

use super::Atomic;
use super::packed::Packed;
use crate::resource::{Buffer, Span};

/// The longest tuple that is a [`Signature`].
pub(crate) const MAX_TYPED_ARGS: usize = 24;

/// A `const T*` parameter. The argument is a `&Buffer<T>`, which the kernel only reads.
#[derive(Debug)]
pub struct In<T>(PhantomData<T>);

/// A `T*` parameter. The argument is a `&Buffer<T>`, which the kernel writes.
#[derive(Debug)]
pub struct Out<T>(PhantomData<T>);

/// A `T*` parameter. The argument is a `&Buffer<T>`, which the kernel reads and writes.
#[derive(Debug)]
pub struct InOut<T>(PhantomData<T>);

/// An [`In`], [`Out`], [`InOut`] or [`Atomic`] that may be null. The argument is an `Option<&Buffer<T>>`.
#[derive(Debug)]
pub struct Nullable<P>(PhantomData<P>);

/// The signature of a kernel that is known only at run time. Its arguments are a `Vec<Arg>`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Dynamic;

/// The condition of one branch or loop, set by a kernel of your own.
///
/// As a parameter it is a `cudaGraphConditionalHandle`, for `cudaGraphSetConditional`. It stands
/// for a handle that each graph makes anew, so it works only in recorded work. To have a refresh
/// update in place, make it once, outside the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub(crate) symbol: u64,
    pub(crate) initial: u32,
}

impl Condition {
    /// Stands for the condition of the innermost conditional.
    pub(crate) const ENCLOSING: Self = Self {
        symbol: 0,
        initial: 0,
    };

    /// A condition that has the value `initial` at the start of each launch of the graph.
    pub fn new(initial: u32) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            symbol: NEXT.fetch_add(1, Ordering::Relaxed),
            initial,
        }
    }
}

/// One argument of a [`Dynamic`] kernel.
///
/// ```
/// # use cuda_graph::Arg;
/// # let ctx = cuda_graph::Context::new(0)?;
/// # let (x, y) = (ctx.buffer_zeroed::<f32>(4)?, ctx.buffer_zeroed::<f32>(4)?);
/// let arguments = vec![Arg::value(2.0f32), Arg::read(&x), Arg::write(&y), Arg::value(4u32)];
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Clone)]
pub struct Arg(pub(crate) Value);

#[derive(Clone)]
pub(crate) enum Value {
    Small {
        words: [u64; 2],
        len: u8,
    },
    Large {
        words: Box<[u64]>,
        len: usize,
    },
    Memory {
        span: Span,
        reads: bool,
        writes: bool,
    },
    Condition(Condition),
    Packed(Arc<Packed>),
}

impl Arg {
    /// A pointer to memory that the kernel only reads.
    #[inline]
    pub fn read<T>(buffer: &Buffer<T>) -> Self {
        Self(Value::Memory {
            span: buffer.span.clone(),
            reads: true,
            writes: false,
        })
    }

    /// A pointer to memory that the kernel writes, and may read.
    #[inline]
    pub fn write<T>(buffer: &Buffer<T>) -> Self {
        Self(Value::Memory {
            span: buffer.span.clone(),
            reads: true,
            writes: true,
        })
    }

    #[inline]
    fn overwrite<T>(buffer: &Buffer<T>) -> Self {
        Self(Value::Memory {
            span: buffer.span.clone(),
            reads: false,
            writes: true,
        })
    }

    /// A null pointer.
    pub fn null() -> Self {
        Self::value(0u64)
    }

    /// A value, passed as it is.
    #[inline]
    pub fn value<T: Pod>(value: T) -> Self {
        Self::bytes(bytemuck::bytes_of(&value))
    }

    /// The bytes of a value.
    #[inline]
    pub fn bytes(bytes: &[u8]) -> Self {
        let len = bytes.len();
        let fill =
            |words: &mut [u64]| bytemuck::cast_slice_mut(words)[..len].copy_from_slice(bytes);
        if len <= size_of::<[u64; 2]>() {
            let mut words = [0; 2];
            fill(&mut words);
            return Self(Value::Small {
                words,
                len: len as u8,
            });
        }
        let mut words = vec![0; len.div_ceil(8)].into_boxed_slice();
        fill(&mut words);
        Self(Value::Large { words, len })
    }

    /// The handle of a condition.
    pub fn condition(condition: Condition) -> Self {
        Self(Value::Condition(condition))
    }

    /// The argument for any parameter that a typed signature could have.
    ///
    /// ```
    /// # use cuda_graph::{Arg, Atomic, Mapped, Out};
    /// # let ctx = cuda_graph::Context::new(0)?;
    /// # let (sum, flag) = (ctx.buffer_zeroed::<f32>(1)?, ctx.pinned_zeroed::<u32>(1)?);
    /// let arguments = vec![Arg::of::<Atomic<f32>>(&sum), Arg::of::<Mapped<Out<u32>>>(&flag)];
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    pub fn of<P: Param>(value: P::Arg<'_>) -> Self {
        P::arg(value)
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Value::Small { len, .. } => usize::from(*len),
            Value::Memory { .. } => size_of::<u64>(),
            _ => self.rare_size(),
        }
    }

    #[cold]
    #[inline(never)]
    fn rare_size(&self) -> usize {
        match &self.0 {
            Value::Condition(_) => size_of::<u64>(),
            _ => self.value_bytes().len(),
        }
    }

    /// The bytes of a value. A buffer or a condition has none.
    #[inline]
    pub(crate) fn value_bytes(&self) -> &[u8] {
        match &self.0 {
            Value::Small { words, len } => &bytemuck::cast_slice(words)[..usize::from(*len)],
            Value::Large { words, len } => &bytemuck::cast_slice(words)[..*len],
            Value::Packed(packed) => &packed.bytes,
            _ => &[],
        }
    }

    /// Where the driver finds the value. A condition has none until it is lowered.
    #[inline(always)]
    pub(crate) fn location(&self) -> Result<*const c_void, Condition> {
        // With all cases in one place this would be a jump through a table, which is slower.
        match &self.0 {
            Value::Small { words, .. } => Ok(words.as_ptr().cast()),
            Value::Memory { span, .. } => Ok((&raw const span.address).cast()),
            _ => self.rare_location(),
        }
    }

    #[cold]
    #[inline(never)]
    fn rare_location(&self) -> Result<*const c_void, Condition> {
        match &self.0 {
            Value::Large { words, .. } => Ok(words.as_ptr().cast()),
            Value::Packed(packed) => Ok(packed.bytes.as_ptr().cast()),
            Value::Condition(condition) => Err(*condition),
            _ => self.location(),
        }
    }
}

impl fmt::Debug for Arg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Small { .. } | Value::Large { .. } | Value::Packed(_) => {
                write!(f, "Bytes({:02x?})", self.value_bytes())
            }
            Value::Memory { span, writes, .. } => {
                write!(
                    f,
                    "{}({:#x}..{:#x})",
                    if *writes { "Write" } else { "Read" },
                    span.address,
                    span.end()
                )
            }
            Value::Condition(condition) => condition.fmt(f),
        }
    }
}

pub(super) mod sealed {
    pub trait Param {}
    pub trait Signature {}

    pub trait Tuple {
        /// The size and the alignment of each.
        const FIELDS: &'static [(usize, usize)];
    }

    pub trait Access {
        const MODE: crate::op::packed::Mode;
    }
}

/// A kernel parameter: any [`Pod`] value, [`In`], [`Out`], [`InOut`], [`Atomic`], [`Nullable`],
/// [`Strided`](crate::Strided), [`Mapped`](crate::Mapped), [`Tiled`](crate::Tiled),
/// [`Struct`](crate::Struct) or [`Condition`].
pub trait Param: sealed::Param {
    /// What the caller passes.
    type Arg<'a>;

    #[doc(hidden)]
    const SIZE: usize = size_of::<u64>();

    #[doc(hidden)]
    const ALIGN: usize = align_of::<u64>();

    #[doc(hidden)]
    fn arg(value: Self::Arg<'_>) -> Arg;
}

impl<T: Pod> sealed::Param for T {}

impl<T: Pod> Param for T {
    type Arg<'a> = T;
    const SIZE: usize = size_of::<T>();
    const ALIGN: usize = align_of::<T>();

    fn arg(value: T) -> Arg {
        Arg::value(value)
    }
}

impl sealed::Param for Condition {}

impl Param for Condition {
    type Arg<'a> = Self;

    fn arg(value: Self) -> Arg {
        Arg::condition(value)
    }
}

macro_rules! pointer_params {
    ($($marker:ident => $make:ident),*) => {$(
        impl<T: Pod> sealed::Param for $marker<T> {}

        impl<T: Pod> Param for $marker<T> {
            type Arg<'a> = &'a Buffer<T>;

            fn arg(buffer: &Buffer<T>) -> Arg {
                Arg::$make(buffer)
            }
        }

        impl<T: Pod> sealed::Param for Nullable<$marker<T>> {}

        impl<T: Pod> Param for Nullable<$marker<T>> {
            type Arg<'a> = Option<&'a Buffer<T>>;

            fn arg(buffer: Option<&Buffer<T>>) -> Arg {
                buffer.map_or_else(Arg::null, Arg::$make)
            }
        }
    )*};
}

pointer_params!(In => read, Out => overwrite, InOut => write, Atomic => accumulate);

/// A kernel's parameters: a tuple of up to 24 [`Param`]s, or [`Dynamic`].
pub trait Signature: sealed::Signature {
    /// What the caller passes.
    type Args<'a>;

    #[doc(hidden)]
    const SIZES: Option<&'static [usize]>;

    #[doc(hidden)]
    fn args(values: Self::Args<'_>) -> Vec<Arg>;
}

impl sealed::Signature for Dynamic {}

impl Signature for Dynamic {
    type Args<'a> = Vec<Arg>;
    const SIZES: Option<&'static [usize]> = None;

    fn args(values: Vec<Arg>) -> Vec<Arg> {
        values
    }
}

macro_rules! tuple_signatures {
    (@one $($param:ident $value:ident)*) => {
        impl<$($param: Param),*> sealed::Signature for ($($param,)*) {}

        impl<$($param: Param),*> sealed::Tuple for ($($param,)*) {
            const FIELDS: &'static [(usize, usize)] = &[$(($param::SIZE, $param::ALIGN)),*];
        }

        impl<$($param: Param),*> Signature for ($($param,)*) {
            type Args<'a> = ($($param::Arg<'a>,)*);
            const SIZES: Option<&'static [usize]> = Some(&[$($param::SIZE),*]);

            #[inline]
            fn args(($($value,)*): Self::Args<'_>) -> Vec<Arg> {
                vec![$($param::arg($value)),*]
            }
        }
    };
    () => {
        tuple_signatures!(@one);
    };
    ($param:ident $value:ident $($rest:ident)*) => {
        tuple_signatures!(@one $param $value $($rest)*);
        tuple_signatures!($($rest)*);
    };
}

tuple_signatures!(A a B b C c D d E e F f G g H h I i J j K k L l M m N n O o P p Q q R r S s T t U u V v W w X x);
