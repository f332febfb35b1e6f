//! Runs one kernel, whose only parameter points to words that start as zeros.

use cuda_graph::{Context, Enqueue, InOut, Launch, Result};

/// The words afterwards.
pub fn run(ptx: &str, kernel: &str, launch: Launch, words: usize) -> Result<Vec<u32>> {
    let ctx = Context::new(0)?;
    let (mut stream, out) = (ctx.stream()?, ctx.buffer_zeroed(words)?);
    let kernel = ctx.load_module(ptx)?.kernel::<(InOut<u32>,)>(kernel)?;
    // SAFETY: a kernel leaves its words only in tests for the host driver, which stops it.
    stream.enqueue(unsafe { kernel.call(launch, (&out,)) })?;
    stream.read(&out)
}

/// Asserts that a kernel gives these words, both optimized and in the debug build.
#[track_caller]
pub fn assert_gives(
    ptx: &str,
    kernel: &str,
    launch: Launch,
    words: impl IntoIterator<Item = u32>,
) -> Result<()> {
    let words = Vec::from_iter(words);
    for (build, ptx) in [("optimized", ptx), ("debug", kernels::DEBUG)] {
        assert_eq!(run(ptx, kernel, launch, words.len())?, words, "{build}");
    }
    Ok(())
}
