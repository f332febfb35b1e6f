//! Tensor maps, through which a kernel copies tiles of a buffer.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::{array, fmt};

use bytemuck::Pod;
use cuda_graph_sys::{
    CUtensorMap, CUtensorMapDataType as DataType, CUtensorMapL2promotion as Promotion,
    CUtensorMapSwizzle as Swizzle,
};

use super::packed::{Packed, Pointee};
use super::signature::sealed;
use super::{Access, Arg, Param};
use crate::error::{Error, Result};
use crate::order::Touch;
use crate::raw::{MAX_RANK, TensorLayout};
use crate::resource::{Buffer, Span};
use crate::util::Attempt;

/// How a [`TensorMap`] sees a buffer. Each list counts elements, and starts with the dimension
/// whose elements are neighbours in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tiling {
    sizes: Vec<usize>,
    tile: Vec<u32>,
    pitches: Option<Vec<usize>>,
    swizzle: u32,
    promotion: u32,
}

impl Tiling {
    /// A tensor of up to five dimensions with no gaps, which is copied in tiles of this size.
    ///
    /// A tile has at most 256 elements a side, and its first side is a multiple of 16 bytes. What
    /// it has outside the tensor loads as zero, and is not stored. But a store writes whole pieces
    /// of 16 bytes, so each row counts as reaching to the end of its last piece.
    pub fn new<const N: usize>(sizes: [usize; N], tile: [u32; N]) -> Self {
        Self {
            sizes: sizes.into(),
            tile: tile.into(),
            pitches: None,
            swizzle: 0,
            promotion: 0,
        }
    }

    /// Sets the length of a step in each dimension but the first. Each is a multiple of 16 bytes.
    pub fn pitches(self, pitches: &[usize]) -> Self {
        Self {
            pitches: Some(pitches.into()),
            ..self
        }
    }

    /// Shuffles a tile in shared memory within spans of 32, 64 or 128 bytes, against bank conflicts.
    /// The tile's first side must fit in one. With 0, the default, it is not shuffled.
    pub fn swizzle(self, bytes: u32) -> Self {
        Self {
            swizzle: bytes,
            ..self
        }
    }

    /// Has the L2 cache fetch 64, 128 or 256 bytes at a time. With 0, the default, it chooses.
    pub fn l2_promotion(self, bytes: u32) -> Self {
        Self {
            promotion: bytes,
            ..self
        }
    }

    /// The driver's rules are checked here, since it would only say that some value is invalid.
    fn layout<T: Pod>(&self) -> Result<TensorLayout> {
        let (Self { sizes, tile, .. }, size) = (self, size_of::<T>() as u64);
        let (element, rank) = (data_type::<T>()?, sizes.len());
        let require = |holds: bool, problem: fmt::Arguments<'_>| match holds {
            true => Ok(()),
            false => Err(Error::invalid(problem)),
        };
        require(
            (1..=MAX_RANK).contains(&rank) && sizes.iter().all(|&it| (1..=1 << 32).contains(&it)),
            format_args!(
                "sizes of {sizes:?}, but there must be 1 to {MAX_RANK}, each from 1 to 2^32"
            ),
        )?;
        let tile_row = u64::from(tile[0]) * size;
        require(
            tile.iter().all(|it| (1..=256).contains(it)) && tile_row.is_multiple_of(16),
            format_args!(
                "a tile of {tile:?}, but each side must be from 1 to 256, and the first a multiple of 16 bytes"
            ),
        )?;
        let dense = sizes[..rank - 1].iter().scan(1usize, |step, &it| {
            *step = step.saturating_mul(it);
            Some(*step)
        });
        let pitches = self.pitches.clone().unwrap_or_else(|| dense.collect());
        let bytes = |elements: usize| (elements as u64).saturating_mul(size);
        let is_step = |&it: &usize| bytes(it).is_multiple_of(16) && bytes(it) < 1 << 40;
        require(
            pitches.len() == rank - 1 && pitches.iter().all(is_step),
            format_args!(
                "pitches of {pitches:?}, but each dimension after the first needs one that is a \
                 multiple of 16 bytes and below 2^40; pad the rows, and give `Tiling::pitches`"
            ),
        )?;
        let swizzle = match self.swizzle {
            0 => Some(Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE),
            span if tile_row > span.into() => None,
            32 => Some(Swizzle::CU_TENSOR_MAP_SWIZZLE_32B),
            64 => Some(Swizzle::CU_TENSOR_MAP_SWIZZLE_64B),
            128 => Some(Swizzle::CU_TENSOR_MAP_SWIZZLE_128B),
            _ => None,
        };
        let swizzle = swizzle.ok_or_else(|| {
            Error::invalid(format_args!(
                "a swizzle of {} bytes, but it must be 32, 64 or 128, and at least the tile's first \
                 side of {tile_row} bytes",
                self.swizzle
            ))
        })?;
        let promotion = match self.promotion {
            0 => Promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            64 => Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
            128 => Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            256 => Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            other => {
                return Err(Error::invalid(format_args!(
                    "an L2 promotion of {other} bytes, but it must be 64, 128 or 256"
                )));
            }
        };
        Ok(TensorLayout {
            element,
            rank,
            sizes: array::from_fn(|at| sizes.get(at).map_or(1, |&it| it as u64)),
            stride_bytes: array::from_fn(|at| pitches.get(at).map_or(0, |&it| bytes(it))),
            tile: array::from_fn(|at| tile.get(at).copied().unwrap_or(1)),
            swizzle,
            promotion,
        })
    }
}

fn data_type<T: Pod>() -> Result<DataType> {
    let is = |other: TypeId| TypeId::of::<T>() == other;
    Ok(match size_of::<T>() {
        1 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 if is(TypeId::of::<f32>()) => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        4 if is(TypeId::of::<i32>()) => DataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
        4 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        8 if is(TypeId::of::<f64>()) => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        8 if is(TypeId::of::<i64>()) => DataType::CU_TENSOR_MAP_DATA_TYPE_INT64,
        8 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        size => {
            return Err(Error::invalid(format_args!(
                "{} has {size} bytes, but an element must have 1, 2, 4 or 8; cast the buffer",
                type_name::<T>()
            )));
        }
    })
}

/// A `CUtensorMap`: a buffer's description for the tensor memory accelerator (TMA) of compute
/// capability 9.0 and later. It keeps the buffer alive. A kernel takes it as a [`Tiled`].
///
/// ```
/// # use cuda_graph::{Context, In, Kernel, Out, Tiled, Tiling};
/// # let ctx = Context::new(0)?;
/// # if ctx.compute_capability().0 < 9 { return Ok(()); }
/// // void blur(const __grid_constant__ CUtensorMap image, float* out)
/// type Blur = Kernel<(Tiled<In<f32>>, Out<f32>)>;
///
/// let image = ctx.buffer_zeroed::<f32>(640 * 480)?;
/// let map = image.tensor_map(&Tiling::new([640, 480], [32, 8]))?;
/// # Ok::<(), cuda_graph::Error>(())
/// ```
pub struct TensorMap<T> {
    words: [u64; 16],
    span: Span,
    /// What it covers, if that has gaps.
    parts: Option<Box<[Touch]>>,
    _element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// Describes the tensor that starts at this buffer's first element, which is aligned to 16 bytes.
    ///
    /// Elements other than `i32`, `i64`, `f32` and `f64` are described as unsigned integers of their
    /// size, which matters only to a bulk copy that reduces.
    ///
    /// # Errors
    ///
    /// The tensor leaves the buffer, `tiling` breaks one of its rules, or the device is too old.
    #[doc(alias = "cuTensorMapEncodeTiled", alias = "TMA")]
    pub fn tensor_map(&self, tiling: &Tiling) -> Result<TensorMap<T>> {
        let Span {
            memory, address, ..
        } = &self.span;
        let describe = || {
            let (major, minor) = memory.context.device.capability;
            if major < 9 {
                return Err(Error::unsupported(format_args!(
                    "that needs compute capability 9.0, but this device has {major}.{minor}"
                )));
            } else if !address.is_multiple_of(16) {
                return Err(Error::invalid(
                    "the slice does not start at a multiple of 16 bytes; start it at one that is",
                ));
            }
            let layout = tiling.layout::<T>()?;
            let (bytes, parts) = self.coverage(&layout)?;
            Ok(TensorMap {
                words: memory.context.tensor_map(*address, &layout)?,
                span: Span {
                    bytes,
                    ..self.span.clone()
                },
                parts,
                _element: PhantomData,
            })
        };
        describe().cannot(format_args!("make a tensor map of {memory}"))
    }

    /// How many bytes the tensor reaches over, and its outermost slabs unless it has no gaps.
    fn coverage(&self, layout: &TensorLayout) -> Result<(usize, Option<Box<[Touch]>>)> {
        let row = u128::from(layout.sizes[0]) * size_of::<T>() as u128;
        let mut extent = row.next_multiple_of(16);
        let (mut slabs, mut is_dense) = ((1, extent, extent), extent == row);
        for (&size, &stride) in layout.sizes[1..].iter().zip(&layout.stride_bytes) {
            if size > 1 {
                is_dense &= u128::from(stride) == extent;
                slabs = (size, extent, stride.into());
                extent += u128::from(size - 1) * u128::from(stride);
            }
        }
        if extent > self.span.bytes as u128 {
            return Err(Error::invalid(format_args!(
                "the tensor needs {} elements, but the slice has {}; correct the sizes or the pitches, \
                 or pad the last row to a multiple of 16 bytes",
                extent / size_of::<T>() as u128,
                self.len()
            )));
        }
        let (count, shape) = match slabs {
            (count, width, pitch) if width < pitch => (count, [width as u64, pitch as u64]),
            _ => (1, [extent as u64; 2]),
        };
        let parts = || Touch::any_rows(self.span.address, count, shape, false).collect();
        Ok((extent as usize, (!is_dense).then(parts)))
    }
}

impl<T> Clone for TensorMap<T> {
    fn clone(&self) -> Self {
        Self {
            span: self.span.clone(),
            parts: self.parts.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for TensorMap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorMap<{}>({})", type_name::<T>(), self.span.memory)
    }
}

/// A `const __grid_constant__ CUtensorMap` parameter. `A` is the kernel's [`Access`] to the tensor,
/// as in `Tiled<In<f32>>`, and the argument is a `&TensorMap<T>`.
///
/// In a [`Struct`](crate::Struct) it is aligned as the toolkit's `cuda.h` says.
#[derive(Debug)]
pub struct Tiled<A>(PhantomData<A>);

impl<A: Access> sealed::Param for Tiled<A> {}

impl<A: Access> Param for Tiled<A> {
    type Arg<'a> = &'a TensorMap<A::Element>;
    const SIZE: usize = size_of::<CUtensorMap>();
    const ALIGN: usize = align_of::<CUtensorMap>();

    fn arg(map: Self::Arg<'_>) -> Arg {
        let tensor = Pointee {
            field: 0..Self::SIZE,
            span: map.span.clone(),
            mode: A::MODE,
            parts: map.parts.clone(),
        };
        Arg::packed(Ok(Packed {
            bytes: bytemuck::bytes_of(&map.words).into(),
            pointees: vec![tensor],
            problem: None,
        }))
    }
}
