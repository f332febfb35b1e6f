//! The CUDA kernels of cuda-graph's tests, benchmarks and examples, as PTX.
//!
//! Each `cuda/NAME.cu` becomes the constant `NAME`, whose page shows the source with every
//! kernel's signature. To add a file, put it in that folder. nvcc compiles for its default target,
//! and a line such as `// nvcc: -arch=sm_90` adds flags.

include!(concat!(env!("OUT_DIR"), "/cuda.rs"));

/// Kernels in the manner of other authors, for the `styles` benchmarks.
pub mod styles {
    include!(concat!(env!("OUT_DIR"), "/styles.rs"));
    include!(concat!(env!("OUT_DIR"), "/candle.rs"));

    /// The PTX of the module `affine`, `reduce` or `unary` of the `candle-kernels` crate, if
    /// `cargo xtask` had compiled it when this crate was built.
    pub fn candle(module: &str) -> Option<&'static str> {
        let found = TIMED_CANDLE.iter().find(|(name, _)| *name == module);
        found.map(|(_, ptx)| *ptx)
    }

    /// The name and PTX of every module that `cargo xtask` had compiled, which is all but
    /// `quantized`. A program that calls this grows by 5 MB.
    pub fn all_of_candle() -> &'static [(&'static str, &'static str)] {
        CANDLE
    }
}

/// What the `mix` kernel of [`BASIC`] does to `out`.
///
/// ```
/// let (mut one_way, mut other_way) = ([0; 4], [0; 4]);
/// kernels::mix(&mut one_way, &[1, 2], 7);
/// kernels::mix(&mut one_way, &[1, 2], 8);
/// kernels::mix(&mut other_way, &[1, 2], 8);
/// kernels::mix(&mut other_way, &[1, 2], 7);
/// assert_ne!(one_way, other_way);
/// ```
pub fn mix(out: &mut [u32], input: &[u32], salt: u32) {
    let inputs = input.iter().copied().cycle().chain(std::iter::repeat(0));
    for (word, input) in out.iter_mut().zip(inputs) {
        let salted = scramble(word.wrapping_add(salt));
        *word = scramble(salted.wrapping_add(input).wrapping_add(1));
    }
}

fn scramble(value: u32) -> u32 {
    let value = value.wrapping_mul(0x9e37_79b1);
    value ^ (value >> 15)
}
