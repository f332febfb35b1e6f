//! The `styles` kernels, each with a few launches and values, so that generated texts repeat.

use kernels::styles::*;

/// A grid and a block.
pub type Shape = ([u32; 3], [u32; 3]);

pub struct Style {
    pub ptx: &'static str,
    pub name: &'static str,
    /// A letter for each parameter: the `o`utput, the `i`nput, `a`nother input, the `n`umber, a
    /// `1`, a `t`otal that it adds to, a `T`otal that it reads, or a `s`truct of the first four.
    pub parameters: &'static str,
    pub shapes: [Shape; 2],
    /// With either shape, these keep the kernel within 4,096 words of each buffer.
    pub numbers: [u32; 2],
}

const fn style(
    ptx: &'static str,
    name: &'static str,
    parameters: &'static str,
    shapes: [Shape; 2],
    numbers: [u32; 2],
) -> Style {
    Style {
        ptx,
        name,
        parameters,
        shapes,
        numbers,
    }
}

const fn awkward(name: &'static str, shapes: [Shape; 2]) -> Style {
    style(AWKWARD, name, "oin", shapes, [123, 160])
}

const fn rows(threads: u32) -> [Shape; 2] {
    [([1, 1, 1], [threads, 1, 1]), ([2, 1, 1], [threads, 1, 1])]
}

const WHOLE_WARPS: [Shape; 2] = [([3, 1, 1], [64, 1, 1]), ([2, 1, 1], [96, 1, 1])];
const SOLID: [Shape; 2] = [([1, 3, 1], [4, 8, 2]), ([2, 1, 3], [5, 3, 2])];
const FLAT: [Shape; 2] = [([2, 2, 1], [16, 4, 1]), ([5, 1, 1], [11, 3, 1])];
const TILE_ROWS: [Shape; 2] = [([1, 1, 1], [32, 8, 1]), ([2, 1, 1], [32, 8, 1])];

/// These take any bits.
pub static ON_WORDS: [Style; 9] = [
    awkward("awkward_places", SOLID),
    awkward("awkward_block_sum", WHOLE_WARPS),
    awkward("awkward_reverse", FLAT),
    awkward("awkward_warp_rows", WHOLE_WARPS),
    awkward("awkward_leaves_early", WHOLE_WARPS),
    awkward("awkward_calls", SOLID),
    awkward("awkward_variables", FLAT),
    awkward("awkward_loops", FLAT),
    style(HALVES, "silu_and_add", "iaon", rows(64), [100, 250]),
];

/// These have buffers of their own, since most bits would soon turn to NaN and hide a difference.
pub static ON_FLOATS: [Style; 12] = [
    style(ATOMICS, "accumulate", "itn", rows(256), [300, 1024]),
    style(ATOMICS, "normalize", "iTon", rows(64), [100, 300]),
    style(BOUNDED, "warp_softmax", "io", rows(128), [0, 0]),
    style(CONSTANTS, "fir", "ion", WHOLE_WARPS, [150, 192]),
    style(ORBITS, "orbit", "o1n", rows(50), [1, 3]),
    style(RESTRICTED, "items", "io", [rows(256)[0]; 2], [0, 0]),
    style(RESTRICTED, "row", "iaon", rows(256), [100, 300]),
    style(RESTRICTED, "rmsnorm", "iaon", rows(256), [100, 300]),
    style(STENCIL, "diffuse", "ion", WHOLE_WARPS, [150, 192]),
    style(STRUCTS, "relax", "s", rows(64), [50, 128]),
    style(TILES, "transpose", "ion", TILE_ROWS, [64, 96]),
    style(VECTORS, "bias_gelu", "iaon", rows(64), [40, 200]),
];
