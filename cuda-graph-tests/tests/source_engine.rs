//! Builds the `engine` layer outside its crate, where the compiler allows it only the public API.

#![allow(
    dead_code,
    unused_imports,
    unexpected_cfgs,
    reason = "this is part of another crate"
)]

use cuda_graph::*;

#[path = "../../cuda-graph/src/engine/mod.rs"]
mod engine;
#[path = "../../cuda-graph/src/util.rs"]
mod util;

#[test]
fn a_cache_works_on_the_public_api_alone() -> Result<()> {
    let ctx = Context::new(0)?;
    let (stream, x) = (ctx.stream()?, ctx.buffer_zeroed::<u32>(1)?);
    let mut cache = engine::GraphCache::new(&ctx, engine::CacheOptions::new())?;
    for _ in 0..3 {
        cache.run(&stream, &(), 1, |q, _| q.enqueue(Op::fill(&x, 7)))?;
    }
    assert_eq!((cache.stats().hits(), stream.read(&x)?), (1, vec![7]));
    Ok(())
}
