//! Buffers, copies, fills, uploads and events.

use std::fmt::Debug;
use std::time::Duration;

use cuda_graph::{Context, Enqueue, ErrorKind, Op, Pod, Result, Stream};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, setup};

use crate::common::{LONG, assert_gives, exec_of};

fn recycled_memory_is_zeroed_again() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    for _ in 0..3 {
        for buffer in [ctx.buffer_zeroed::<u8>(99)?, ctx.buffer_unpooled(99)?] {
            assert_eq!(stream.read(&buffer)?, [0; 99]);
            stream.enqueue(Op::fill(&buffer, 0xff))?;
        }
        let host = ctx.pinned_zeroed::<u8>(99)?;
        assert_eq!(*host.lock()?, [0; 99]);
        host.lock()?.fill(0xff);
    }
    Ok(())
}

fn slices_and_casts_share_their_buffers_memory() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let all = ctx.buffer_from(&[0, 1, 2, 3, 4, 5])?;
    let (middle, bytes) = (all.slice(1..=4)?, all.cast::<u8>()?);
    assert_eq!((middle.len(), bytes.len()), (4, 24));
    let ops = [
        basic.add(&middle.slice(2..)?, 10),
        Op::copy(&middle.slice(3..)?, &all.slice(..1)?),
        Op::upload(&[7, 8], &middle.slice(..2)?),
        Op::fill(&bytes.slice(21..22)?, 1),
    ];
    assert_gives(&mut stream, &ops, &all, &[14, 7, 8, 13, 14, 0x105])
}

fn a_fill_takes_elements_of_any_size() -> Result<()> {
    fn check<T: Pod + PartialEq + Debug>(stream: &mut Stream, value: T) -> Result<()> {
        let (all, zero) = (stream.context().buffer_zeroed(5)?, T::zeroed());
        let fill = Op::fill(&all.slice(1..4)?, value);
        assert_gives(stream, &[fill], &all, &[zero, value, value, value, zero])
    }
    let stream = &mut Context::new(0)?.stream()?;
    check(stream, 0xabu8)?;
    check(stream, 0xabcdu16)?;
    check(stream, -1.5f32)?;
    check(stream, 0.1f64)?;
    check(stream, u64::MAX)?;
    check(stream, [1u8, 2, 3])?;
    check(stream, [1u8, 2, 3, 4])?;
    check(stream, [1u32, 2, 3, 4])?;
    check(stream, [1u64, 2, 3, 4, 5, 6, 7, 8, 9])
}

fn a_read_of_many_megabytes_is_whole() -> Result<()> {
    let ctx = Context::new(0)?;
    let values: Vec<u64> = (0..(1 << 20) + 77).collect();
    let read = ctx.stream()?.read(&ctx.buffer_from(&values)?)?;
    assert!(read == values);
    Ok(())
}

fn work_on_empty_buffers_and_slices_does_nothing() -> Result<()> {
    let (ctx, mut stream, basic) = setup()?;
    let (x, host) = (ctx.buffer_from(&[1, 2])?, ctx.pinned_zeroed::<u32>(0)?);
    for empty in [
        ctx.buffer_zeroed(0)?,
        ctx.buffer_from(&[])?,
        ctx.buffer_unpooled(0)?,
        x.slice(2..)?,
    ] {
        let ops = [
            basic.add(&empty, 1),
            Op::fill(&empty, 9),
            Op::upload(&[], &empty),
            Op::copy(&empty, &x.slice(1..1)?),
            Op::copy(&empty, &host),
            Op::copy(&host, &empty),
        ];
        assert_gives(&mut stream, &ops, &x, &[1, 2])?;
        assert!(empty.is_empty() && stream.read(&empty)?.is_empty() && host.lock()?.is_empty());
    }
    let units = ctx.buffer_from(&[(); 3])?;
    let ops = [Op::fill(&units, ()), Op::upload(&[(); 3], &units)];
    assert_gives(&mut stream, &ops, &units, &[(); 3])
}

fn an_event_orders_two_streams() -> Result<()> {
    let (ctx, mut producer, basic) = setup()?;
    let (mut consumer, x, done) = (ctx.stream()?, ctx.buffer_zeroed(1)?, ctx.event()?);
    producer.enqueue(basic.slow_add(&x, 2, LONG))?;
    producer.enqueue(Op::record(&done))?;
    consumer.enqueue(Op::wait(&done))?;
    consumer.enqueue(basic.mul(&x, 10))?;
    assert_eq!(consumer.read(&x)?, [20]);

    exec_of(&ctx, [basic.slow_add(&x, 3, LONG), Op::record(&done)])?.launch(&producer)?;
    exec_of(&ctx, [Op::wait(&done), basic.mul(&x, 10)])?.launch(&consumer)?;
    assert_eq!(consumer.read(&x)?, [230]);
    Ok(())
}

fn an_event_and_its_stream_tell_whether_work_has_finished() -> Result<()> {
    let ctx = Context::new(0)?;
    let (mut stream, event) = (ctx.stream()?, ctx.event()?);
    assert!(event.is_complete()? && stream.is_idle()?);
    let gate = Gate::shut(&stream)?;
    stream.enqueue(Op::record(&event))?;
    assert!(!event.is_complete()? && !stream.is_idle()?);
    drop(gate);
    event.synchronize()?;
    assert!(event.is_complete()? && stream.is_idle()?);
    Ok(())
}

fn timing_events_measure_the_work_between_them() -> Result<()> {
    let (ctx, mut stream, _) = setup()?;
    let (start, end) = (ctx.timing_event()?, ctx.timing_event()?);
    let nap = Duration::from_millis(20);
    let ops = [
        Op::record(&start),
        Op::host(move || std::thread::sleep(nap)),
        Op::record(&end),
    ];
    let check = || -> Result<()> {
        let elapsed = end.elapsed_since(&start)?;
        assert!((nap / 2..nap * 500).contains(&elapsed), "{elapsed:?}");
        assert!(start.elapsed_since(&end)?.is_zero());
        Ok(())
    };
    exec_of(&ctx, ops.clone())?.launch(&stream)?;
    check()?;
    ops.into_iter()
        .try_for_each(|op| stream.enqueue(op).map(drop))?;
    check()
}

fn timing_needs_two_recorded_timing_events() -> Result<()> {
    let ctx = Context::new(0)?;
    let (timed, plain, unused) = (ctx.timing_event()?, ctx.event()?, ctx.timing_event()?);
    let mut stream = ctx.stream()?;
    stream.enqueue(Op::record(&timed))?;
    stream.enqueue(Op::record(&plain))?;
    assert_refused(
        plain.elapsed_since(&timed),
        ErrorKind::InvalidInput,
        &["timing_event"],
    );
    let error = unused.elapsed_since(&timed).unwrap_err();
    assert!(
        error.to_string().contains("must have been recorded"),
        "{error}"
    );
    Ok(())
}

cases![
    recycled_memory_is_zeroed_again,
    slices_and_casts_share_their_buffers_memory,
    a_fill_takes_elements_of_any_size,
    a_read_of_many_megabytes_is_whole,
    work_on_empty_buffers_and_slices_does_nothing,
    an_event_orders_two_streams,
    an_event_and_its_stream_tell_whether_work_has_finished,
    timing_events_measure_the_work_between_them: Gpu,
    timing_needs_two_recorded_timing_events,
];
