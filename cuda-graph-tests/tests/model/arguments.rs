//! Kernels whose arguments are more than pointers and values: how they are chosen, what they mean,
//! and their ops.

use cuda_graph::{
    Arg, Atomic, Buffer, Context, Dynamic, In, InOut, Kernel, Launch, Mapped, Op, Out, Region,
    Result, Strided, Struct, Tiled, Tiling,
};
use cuda_graph_tests::host_driver;

use crate::device::Device;
use crate::generate::{Generator, without};
use crate::model::Model;
use crate::step::Span;

/// The words of the module's variable.
pub const TALLY: usize = 24;

/// What a kernel does to the words of `to`, with a number `by`.
#[derive(Clone, Copy, Debug)]
pub enum Special {
    /// Takes a struct with both spans, either of which may be pinned.
    Blend { from: Span },
    /// Touches only the first `width` words of each `pitch`.
    Columns { width: usize, pitch: usize },
    /// Adds atomically. Only its like takes its place, so it may share words with other branches.
    Count,
    /// Takes both spans as tensor maps.
    Tiles { from: Span },
    /// Names the module's variable, which is `to`, and takes no pointer.
    Tally,
}

impl Special {
    pub fn source(self) -> Span {
        match self {
            Self::Blend { from } | Self::Tiles { from } => from,
            _ => Span::default(),
        }
    }

    pub fn apply(self, model: &mut Model, to: Span, by: u32) {
        let input = model.words(self.source()).to_vec();
        for (at, word) in model.words(to).iter_mut().enumerate() {
            *word = match self {
                Self::Blend { .. } => word.wrapping_mul(by).wrapping_add(input[at] << 1),
                Self::Columns { width, pitch } if at % pitch >= width => *word,
                Self::Columns { .. } | Self::Tally => word.wrapping_mul(3).wrapping_add(by),
                Self::Count => word.wrapping_add(by),
                Self::Tiles { .. } => input[at].wrapping_mul(by).wrapping_add(1),
            };
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Blend { from } if from.pinned => "mapped memory",
            Self::Blend { .. } => "structs",
            Self::Columns { .. } => "regions",
            Self::Count => "atomics",
            Self::Tiles { .. } => "tensor maps",
            Self::Tally => "variables",
        }
    }
}

impl Generator {
    /// A kernel other than [`Special::Count`], and what it writes, if `spans` allow the one chosen.
    pub fn special(&mut self, spans: &[Span]) -> Option<(Special, Span)> {
        let pair = |random: &mut Self, [first, second]: [bool; 2]| {
            let to = random.span(spans, first);
            (to, random.span(&without(spans, to), second))
        };
        let (special, to) = match self.rng.u32(..5) {
            0 | 1 => {
                let has_pinned = spans.iter().any(|span| span.pinned);
                let pinned = [(); 2].map(|()| has_pinned && self.rng.bool());
                let (to, from) = pair(self, pinned);
                let (to, from) = (to.first(from.len), from.first(to.len));
                (Special::Blend { from }, to)
            }
            2 => {
                let (to, pitch) = (self.span(spans, false), self.rng.usize(2..6));
                let width = self.rng.usize(1..pitch);
                (
                    Special::Columns { width, pitch },
                    to.first(to.len / pitch * pitch),
                )
            }
            3 => {
                let (to, from) = pair(self, [false; 2]);
                let [to, from] =
                    [to, from].map(|it| it.within(it.start.next_multiple_of(4)..usize::MAX));
                let len = to.len.min(from.len) / 4 * 4;
                let from = from.first(len);
                (Special::Tiles { from }, to.first(len))
            }
            _ => {
                let is_tally = |span: &&Span| span.memory == 0 && span.len == TALLY;
                (Special::Tally, *spans.iter().find(is_tally)?)
            }
        };
        (to.len > 0).then_some((special, to))
    }
}

type Blend = Struct<(u8, InOut<u32>, u32, Struct<(In<u32>, u16)>, u32)>;
type Columns = (Strided<InOut<u32>>, u32, u32, u32, u32, u32);
type Tiles = (Tiled<In<u32>>, Tiled<Out<u32>>, u32);

pub struct Specials {
    blend: Kernel<Dynamic>,
    typed_blend: Kernel<(Blend,)>,
    /// For `count`: as the driver advises, and in one cluster of 16 if the device has room.
    count_launches: [Launch; 2],
    columns: Kernel<Columns>,
    count: Kernel<(Atomic<u32>, u32, u32)>,
    /// Only where the device has tensor maps.
    tiles: Option<Kernel<Tiles>>,
    affine: Kernel<(In<u32>, Out<u32>, u32, u32)>,
    stir_tally: Kernel<(u32,)>,
    pub tally: Buffer<u32>,
}

impl Specials {
    pub fn load(ctx: &Context) -> Result<Self> {
        let module = ctx.load_module(kernels::ARGUMENTS)?;
        let tiles = || match host_driver::is_present() {
            true => module.kernel("scale_tiles_by_hand"),
            false => ctx.load_module(kernels::TMA)?.kernel("scale_tiles"),
        };
        let (count, columns) = (module.kernel("count")?, module.kernel("stir_rectangle")?);
        columns.set_carveout(Some(50))?;
        let threads = count.suggested_block_size(0)?;
        let advised = Launch::new(count.occupancy(threads, 0)?, threads);
        let mut clustered = Launch::new(16, 32);
        if ctx.compute_capability() == (9, 0) {
            count.allow_large_clusters()?;
            clustered = clustered.cluster(16);
        }
        Ok(Self {
            blend: module.kernel("blend")?,
            typed_blend: module.kernel("blend")?,
            count_launches: [advised, clustered],
            columns,
            count,
            tiles: (ctx.compute_capability().0 >= 9).then(tiles).transpose()?,
            affine: ctx.load_module(kernels::TENSORS)?.kernel("affine")?,
            stir_tally: module.kernel("stir_tally")?,
            tally: module.global("tally")?,
        })
    }

    pub fn op(&self, device: &Device<'_>, special: Special, to: Span, by: u32) -> Result<Op> {
        let (launch, len) = (Launch::linear(to.len), to.len as u32);
        Ok(match special {
            Special::Blend { from } if !from.pinned && !to.pinned && to.len.is_multiple_of(2) => {
                let blend = (1, &device.buffer(to)?, by, (&device.buffer(from)?, 1), len);
                // SAFETY: the kernel updates `len` words of one, and reads as many of the other.
                unsafe { self.typed_blend.call(launch, (blend,)) }
            }
            Special::Blend { from } => {
                let out = match to.pinned {
                    true => Arg::of::<Mapped<InOut<u32>>>(&device.pinned(to)?),
                    false => Arg::write(&device.buffer(to)?),
                };
                let data = match from.pinned {
                    true => Arg::of::<Mapped<In<u32>>>(&device.pinned(from)?),
                    false => Arg::read(&device.buffer(from)?),
                };
                let numbers = [(0, 1), (16, by), (32, 1), (40, len)];
                let numbers = numbers.map(|(offset, number)| (offset, Arg::value(number)));
                let blend = Arg::fields(48, numbers.into_iter().chain([(8, out), (24, data)]));
                // SAFETY: the kernel updates `len` words of one, and reads as many of the other.
                unsafe { self.blend.call(launch, vec![blend]) }
            }
            Special::Columns { width, pitch } => {
                let rows = to.len / pitch;
                let grid = (&device.buffer(to)?, &Region::new(pitch, 0..rows, 0..width));
                let args = (grid, 0, pitch as u32, rows as u32, width as u32, by);
                // SAFETY: the kernel updates the region.
                unsafe { self.columns.call(launch, args) }
            }
            Special::Count => {
                let launch = match to.len % 8 {
                    3 => self.count_launches[0],
                    5 => self.count_launches[1],
                    _ => launch,
                };
                // SAFETY: the kernel adds to `len` words atomically.
                unsafe { self.count.call(launch, (&device.buffer(to)?, by, len)) }
            }
            Special::Tiles { from } => {
                let (from, out) = (device.buffer(from)?, device.buffer(to)?);
                let Some(kernel) = &self.tiles else {
                    // SAFETY: the kernel reads `len` words of one, and writes as many of the other.
                    return Ok(unsafe { self.affine.call(launch, (&from, &out, by, len)) });
                };
                let tiling = Tiling::new([to.len, 1], [32, 8]);
                let args = (&from.tensor_map(&tiling)?, &out.tensor_map(&tiling)?, by);
                // SAFETY: each block copies one tile, which the maps keep within their tensors.
                unsafe { kernel.call(Launch::new(len.div_ceil(32), [32, 8]), args) }
            }
            // SAFETY: the kernel updates its module's variable, which has been taken as a buffer.
            Special::Tally => unsafe { self.stir_tally.call(launch, (by,)) },
        })
    }
}
