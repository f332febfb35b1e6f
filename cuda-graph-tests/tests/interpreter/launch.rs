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

/// A module whose kernel `k` has this body, which finds its words at `%out`, its thread in
/// `%thread` and its block in `%block`.
pub fn module_with(functions: &str, body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_90\n.address_size 64
        {functions}
        .entry k(.param .u64 out) {{
            .reg .b64 %out, %at; .reg .b32 %thread, %block, %r<4>; .reg .pred %p;
            ld.param.u64 %out, [out]; mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x;
            {body}
        }}"
    )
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
