//! Builds one diamond op by op and by a fork, nests it, and has the race check find a missing edge.

use std::sync::mpsc;

use cuda_graph::{CaptureMode, Context, Enqueue, EnqueueExt, FindingKind, Graph, Op, Result, Rows};

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let matrix = ctx.buffer_zeroed::<u32>(4)?.label("matrix");
    let column = ctx.buffer_zeroed::<u32>(2)?;
    let top = Op::fill(&matrix.slice(..2)?, 1).label("top row");
    let bottom = Op::upload(&[2, 3], &matrix.slice(2..)?).label("bottom row");
    let gather = Op::copy_2d(&matrix, &column, Rows::new(2, 1).pitches(2, 1)).label("gather");

    // Op by op: each one names those that it follows.
    let mut built = Graph::new(&ctx);
    let rows = [
        built.add(top.clone(), &[])?,
        built.add(bottom.clone(), &[])?,
    ];
    let mut forgetful = built.try_clone()?;
    built.add(gather.clone(), &rows)?;
    assert!(built.validate().is_valid());

    forgetful.add(gather.clone(), &rows[..1])?;
    let found = forgetful.validate();
    println!("{found}");
    assert_eq!(found.errors()[0].kind(), FindingKind::Race);

    // In a capture: a fork is joined when its closure returns.
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    capture.fork(|fork| {
        fork.branch(|q| q.enqueue(top))?;
        fork.branch(|q| q.enqueue(bottom))
    })?;
    capture.enqueue(gather)?;
    let captured = capture.end()?;

    // Either can be a child of a graph that then tells the host, and another stream.
    let (other, done) = (ctx.stream()?, ctx.event()?);
    for diamond in [built, captured] {
        let (tell, told) = mpsc::channel();
        let mut parent = Graph::new(&ctx);
        parent.record(&[], |q| {
            q.enqueue(Op::fill(&matrix, 0))?;
            q.enqueue(Op::child(&diamond))?;
            q.enqueue(Op::host(move || _ = tell.send("gathered")))?;
            q.enqueue(Op::record(&done))
        })?;
        parent.instantiate()?.launch(&stream)?;
        (&other).enqueue(Op::wait(&done))?;
        assert_eq!(other.read(&column)?, [1, 2]);
        assert_eq!(told.try_recv(), Ok("gathered"));
    }
    Ok(())
}
