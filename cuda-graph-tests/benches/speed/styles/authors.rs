//! Other people's kinds of kernel, each as a step from one buffer to another.

use cuda_graph::{Arg, Buffer, Dims, Dynamic, Launch, Op};
use kernels::styles;

use super::triton;
use crate::Outcome;
use crate::rig::Rig;

/// The most floats of [`Call::w`] that a kernel reads.
pub const WEIGHTS: usize = 4096;

/// One launch, which reads `x` and `w` and writes `y`.
pub struct Call<'a> {
    pub blocks: u32,
    pub x: &'a Buffer<f32>,
    pub w: &'a Buffer<f32>,
    pub y: &'a Buffer<f32>,
}

impl Call<'_> {
    pub fn len(&self) -> u32 {
        self.x.len() as u32
    }

    fn x(&self) -> Arg {
        Arg::read(self.x)
    }

    fn w(&self) -> Arg {
        Arg::read(self.w)
    }

    fn y(&self) -> Arg {
        Arg::write(self.y)
    }
}

pub type Maker = Box<dyn Fn(&Call<'_>) -> Op>;

pub struct Style {
    pub floats_a_block: usize,
    make: Maker,
}

impl Style {
    pub fn new(floats_a_block: usize, make: Maker) -> Self {
        Self {
            floats_a_block,
            make,
        }
    }

    /// As many blocks as `x` needs.
    pub fn op(&self, x: &Buffer<f32>, w: &Buffer<f32>, y: &Buffer<f32>) -> Op {
        assert!(x.len() == y.len() && x.len().is_multiple_of(self.floats_a_block));
        assert!(w.len() == WEIGHTS && x.as_raw() != y.as_raw());
        let blocks = (x.len() / self.floats_a_block) as u32;
        (self.make)(&Call { blocks, x, w, y })
    }
}

/// `arguments` must keep a block of `threads` inside its `floats_a_block` floats of each buffer, or
/// at least inside the buffers.
fn style(
    rig: &Rig,
    (ptx, name): (&str, &str),
    threads: impl Dims + Copy + 'static,
    floats_a_block: usize,
    arguments: fn(&Call<'_>) -> Vec<Arg>,
) -> Outcome<Style> {
    let kernel = rig.ctx.load_module(ptx)?.kernel::<Dynamic>(name)?;
    let make: Maker = Box::new(move |call| {
        // SAFETY: `load` gives each kernel its own arguments and sizes, `Style::op` has checked the
        // buffers' lengths, and those in a struct are declared below.
        let op = unsafe { kernel.call(Launch::new(call.blocks, threads), arguments(call)) };
        op.reads(call.x).reads(call.w).writes(call.y)
    });
    Ok(Style::new(floats_a_block, make))
}

/// `None` if this machine cannot make the kernel.
pub fn load(rig: &Rig, name: &str) -> Outcome<Option<Style>> {
    let style = match name {
        "items" => style(rig, (styles::RESTRICTED, name), 256, 4096, |it| {
            vec![it.x(), it.y()]
        }),
        "row" | "rmsnorm" => style(rig, (styles::RESTRICTED, name), 256, 4096, |it| {
            vec![it.x(), it.w(), it.y(), Arg::value(4096)]
        }),
        "ldg" => style(rig, (styles::STENCIL, "diffuse"), 256, 256, |it| {
            vec![it.x(), it.y(), Arg::value(it.len())]
        }),
        "vectors" => style(rig, (styles::VECTORS, "bias_gelu"), 256, 1024, |it| {
            vec![it.x(), it.w(), it.y(), Arg::value(it.len() / 4)]
        }),
        "tiles" => style(rig, (styles::TILES, "transpose"), [32, 8], 1024, |it| {
            vec![it.x(), it.y(), Arg::value(it.len() / 32)]
        }),
        "half" => style(rig, (styles::HALVES, "silu_and_add"), 256, 512, |it| {
            vec![it.x(), it.w(), it.y(), Arg::value(it.len())]
        }),
        "constant" => style(rig, (styles::CONSTANTS, "fir"), 256, 256, |it| {
            vec![it.x(), it.y(), Arg::value(it.len())]
        }),
        "struct" => style(rig, (styles::STRUCTS, "relax"), 128, 128, |it| {
            let count_and_step = u64::from(it.len()) | u64::from(0.01f32.to_bits()) << 32;
            let [x, w, y] = [it.x, it.w, it.y].map(Buffer::as_raw);
            vec![Arg::value([x, w, y, count_and_step])]
        }),
        "bounds" => style(rig, (styles::BOUNDED, "warp_softmax"), 128, 1024, |it| {
            vec![it.x(), it.y()]
        }),
        "triton-swish" => return triton::load(rig, "swish"),
        "triton-norm" => return triton::load(rig, "layer_norm"),
        _ => return candle(rig, name).transpose(),
    };
    style.map(Some)
}

/// With the launches that candle gives contiguous tensors, and rows of 1,024.
fn candle(rig: &Rig, name: &str) -> Option<Outcome<Style>> {
    fn elementwise(it: &Call<'_>) -> Vec<Arg> {
        let (len, dimensions) = (Arg::value(u64::from(it.len())), Arg::value(1u64));
        vec![len, dimensions, Arg::null(), it.x(), it.y()]
    }
    let module = |module, kernel| Some((styles::candle(module)?, kernel));
    Some(match name {
        "candle-affine" => style(rig, module("affine", "affine_f32")?, 1024, 1024, |it| {
            [elementwise(it), vec![Arg::value(0.99f32); 2]].concat()
        }),
        "candle-tanh" => style(rig, module("unary", "utanh_f32")?, 1024, 1024, elementwise),
        "candle-rmsnorm" => style(rig, module("reduce", "rmsnorm_f32")?, 1024, 1024, |it| {
            let [columns, threads] = [1024, 1024].map(Arg::value);
            vec![
                it.x(),
                it.y(),
                it.w(),
                columns,
                threads,
                Arg::value(1e-5f32),
            ]
        }),
        "candle-softmax" => style(rig, module("reduce", "softmax_f32")?, [1, 32], 1024, |it| {
            vec![it.x(), it.y(), Arg::value(1024)]
        }),
        _ => Err(format!("there is no style {name:?}").into()),
    })
}
