//! Inspects and profiles a graph, optimizes it, and keeps it right through a refresh.

use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, In, InOut, Launch, Op, OptimizeOptions, Result, Update,
};

const LEN: usize = 1024;

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let axpy = ctx
        .load_module(include_bytes!("axpy.ptx"))?
        .kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    let x = ctx.buffer_from(&[1.0f32; LEN])?;
    let (left, right) = (ctx.buffer_zeroed(LEN)?, ctx.buffer_zeroed(LEN)?);
    // Two chains, written one after the other. The second adds up `source`.
    let step = |q: &mut dyn Enqueue, source: &Buffer<f32>| {
        for (name, from, to) in [("left", &x, &left), ("right", source, &right)] {
            q.enqueue(Op::fill(to, 0.0).label(format!("clear {name}")))?;
            for a in [1.0, 2.0] {
                // SAFETY: axpy reads `LEN` elements of one buffer, and updates as many of another.
                let op = unsafe { axpy.call(Launch::linear(LEN), (a, from, to, LEN as u32)) };
                q.enqueue(op.label(format!("add {a} {name}")))?;
            }
        }
        Ok(())
    };
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    step(&mut capture, &x)?;
    let graph = capture.end()?;

    println!("{graph:#?}");
    assert_eq!((graph.nodes().len(), graph.edges().len()), (6, 5));
    let profile = graph.profile(&stream, 5)?;
    assert_eq!(profile.times().count(), 6);
    // Without a GPU there are no times.
    if !profile.total().is_zero() {
        println!("{profile}");
    }

    // These launches are small enough for each chain to run in one block.
    let options = OptimizeOptions::new().merge_in_one_block(1024);
    let merged = graph
        .try_clone()?
        .optimize_with(options.merge_side_by_side(true))?;
    println!("{}{}", graph.to_dot(), merged.to_dot());
    assert!(merged.report().is_some_and(|it| it.merged_ops() == 6));

    let graph = graph.optimize_with(OptimizeOptions::new().lanes(2))?;
    let report = graph.report().expect("the graph is optimized");
    println!("{report}\n{}", graph.to_dot());
    assert_eq!((report.depth_before(), report.depth_after()), (6, 3));
    let mut exec = graph.instantiate()?;
    exec.launch(&stream)?;
    assert_eq!(stream.read(&right)?, [3.0; LEN]);

    // Now the second chain reads what the first writes, so the exec needs another edge.
    let update = exec.refresh(|q| step(q, &left))?;
    println!("{update}");
    assert!(matches!(update, Update::Rebuilt { .. }));
    assert!(exec.report().is_some_and(|it| it.depth_after() > 3));
    exec.launch(&stream)?;
    assert_eq!(stream.read(&right)?, [9.0; LEN]);
    Ok(())
}
