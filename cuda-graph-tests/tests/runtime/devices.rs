//! Two devices in one process.

use cuda_graph::{Context, Enqueue, ErrorKind, Op, Result, current_stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Basic, assert_refused, capture, setup, without_leaks};

use crate::common::{LONG, chain, current_context, elsewhere, exec_of};

fn each_device_works_whichever_context_is_current() -> Result<()> {
    without_leaks(|| {
        let contexts = [Context::new(0)?, Context::new(1)?];
        assert_ne!(contexts[0], contexts[1]);
        let work = |ctx: &Context| -> Result<()> {
            let (before, mut stream, basic) = (current_context(), ctx.stream()?, Basic::load(ctx)?);
            let (x, host) = (
                ctx.buffer_unpooled(1)?,
                ctx.pinned_from(&[ctx.ordinal() as u32])?,
            );
            stream.enqueue(Op::copy(&host, &x))?;
            stream.enqueue(basic.add(&x, 1))?;
            let mut exec = capture(&mut stream, |q| q.enqueue(basic.mul(&x, 2)))?.instantiate()?;
            exec.launch(&stream)?;
            exec.refresh(|q| q.enqueue(basic.mul(&x, 5)).map(drop))?;
            exec.launch(&stream)?;
            assert_eq!(stream.read(&x)?, [[10, 20][ctx.ordinal()]]);
            drop((exec, x, host, stream, basic));
            ctx.trim_memory()?;
            assert_eq!(current_context(), before);
            Ok(())
        };
        for ctx in &contexts {
            elsewhere(|| work(ctx))?;
            for current in &contexts {
                current.with_current(|| work(ctx))??;
            }
        }
        Ok(())
    })
}

fn a_resource_of_another_device_is_refused() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (far, x) = (Context::new(1)?, ctx.buffer_zeroed(1)?);
    let (far_stream, far_x) = (far.stream()?, far.buffer_zeroed(1)?);
    let refused = |outcome: Result<()>, what| {
        assert_refused(
            outcome,
            ErrorKind::InvalidInput,
            &[what, "another context", "device 1"],
        );
    };
    let ops = [
        (basic.add(&far_x, 1), "buffer"),
        (Op::copy(&far_x, &x), "buffer"),
        (Op::copy(&x, &far.pinned_zeroed(1)?), "buffer"),
        (Op::fill(&far_x, 1), "buffer"),
        (Op::upload(&[1], &far_x), "buffer"),
        (Op::empty().reads(&far_x), "buffer"),
        (Basic::load(&far)?.add(&x, 1), "kernel"),
        (Op::record(&far.event()?), "event"),
        (Op::child(&chain(&far, [Op::empty()])?), "graph"),
    ];
    let step = |q: &mut dyn Enqueue| {
        for (op, what) in &ops {
            refused(q.enqueue(op.clone()).map(drop), *what);
        }
        q.enqueue(basic.add(&x, 1))
    };
    step(&mut stream)?;
    let exec = capture(&mut stream, |q| step(q))?.instantiate()?;
    refused(exec.launch(&far_stream), "stream");
    refused(exec.upload(&far_stream), "stream");
    refused(stream.read(&far_x).map(drop), "buffer");
    exec.launch(&stream)?;
    assert_eq!((stream.read(&x)?[0], far_stream.read(&far_x)?[0]), (2, 0));
    Ok(())
}

fn a_stream_waits_for_an_event_of_another_device() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let (mut far_stream, done) = (Context::new(1)?.stream()?, ctx.event()?);
    let ops = [
        basic.slow_add(&ctx.buffer_zeroed(1)?, 1, LONG),
        Op::record(&done),
    ];
    exec_of(&ctx, ops)?.launch(&stream)?;
    far_stream.enqueue(Op::wait(&done))?;
    far_stream.synchronize()?;
    assert!(done.is_complete()?);
    Ok(())
}

fn the_default_stream_is_on_the_device_that_is_current() -> Result<()> {
    let far = Context::new(1)?;
    assert_eq!(
        elsewhere(|| far.with_current(current_stream))??.context(),
        &far
    );
    assert_eq!(current_stream()?.context().ordinal(), 0);
    Ok(())
}

cases![
    each_device_works_whichever_context_is_current: TwoDevices,
    a_resource_of_another_device_is_refused: TwoDevices,
    a_stream_waits_for_an_event_of_another_device: TwoDevices,
    the_default_stream_is_on_the_device_that_is_current: TwoDevices,
];
