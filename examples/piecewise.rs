//! A step whose middle cannot be captured, because the host has to see the data: graph, eager, graph.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Buffer, Context, Enqueue, In, InOut, Launch, Op};

#[derive(Clone, PartialEq, Eq, Hash)]
enum Piece {
    Before,
    After,
}

fn main() -> cuda_graph::Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let module = ctx.load_module(include_bytes!("axpy.ptx"))?;
    let kernel = module.kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    // SAFETY: axpy reads and updates four elements, which every buffer here has.
    let axpy = |a, x: &Buffer<f32>, y: &Buffer<f32>| unsafe {
        kernel.call(Launch::linear(4), (a, x, y, 4))
    };

    // What passes between the pieces is in buffers of its own, since they share the cache's scratch.
    let input = ctx.buffer_from(&[3.0, 1.0, 4.0, 2.0])?;
    let (scores, sorted) = (ctx.buffer_zeroed(4)?, ctx.buffer_zeroed(4)?);
    let total = ctx.buffer_zeroed(4)?;
    let mut cache = GraphCache::new(&ctx, CacheOptions::new().fallback(false))?;

    for _ in 0..5 {
        cache.run(&stream, &Piece::Before, 1, |q, _| {
            q.enqueue(axpy(1.0, &input, &scores)).map(drop)
        })?;

        let mut on_host = stream.read(&scores)?;
        on_host.sort_by(f32::total_cmp);
        stream.enqueue(Op::upload(&on_host, &sorted))?;

        cache.run(&stream, &Piece::After, 1, |q, _| {
            q.enqueue(axpy(2.0, &sorted, &total)).map(drop)
        })?;
    }

    let (total, stats) = (stream.read(&total)?, cache.stats());
    println!("{total:?}, with {} of 10 pieces replayed", stats.hits());
    assert_eq!(total, [30.0, 60.0, 90.0, 120.0]);
    assert_eq!((stats.captures(), stats.hits()), (2, 6));
    Ok(())
}
