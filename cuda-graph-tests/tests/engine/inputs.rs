//! Padded inputs, and the ring that uploads them.

use cuda_graph::engine::{GraphCache, InputRing, PaddedInput};
use cuda_graph::{CaptureMode, Enqueue, ErrorKind, In, InOut, Launch, Op, Result};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{Gate, assert_refused, setup, without_leaks};

use crate::rig::no_warm_up;

fn batch_three_in_bucket_four_sees_each_inputs_own_padding() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let axpy = basic
        .module
        .kernel::<(f32, In<f32>, InOut<f32>, u32)>("axpy")?;
    let mut values = PaddedInput::new(&ctx, &ctx.buffer_zeroed::<f32>(8)?, 2, 0.5)?;
    let mut slots = PaddedInput::new(&ctx, &ctx.buffer_zeroed::<i32>(4)?, 1, -1)?;
    let mut cache = GraphCache::new(&ctx, no_warm_up().buckets([4]))?;
    let mut run = |rows: &[f32], places: &[i32]| {
        let bucket = cache.bucket(places.len());
        values.write(&stream, rows, bucket)?;
        slots.copy_from(&stream, &ctx.buffer_from(places)?, bucket)?;
        let (doubled, seen) = cache.run(&stream, &(), places.len(), |q, step| {
            let (doubled, seen) = (step.scratch(8)?, step.scratch(4)?);
            let arguments = (2.0, &values.rows(bucket)?, &doubled, 8);
            q.enqueue(Op::fill(&doubled, 0.0))?;
            // SAFETY: axpy reads eight elements of the rows and updates eight of `doubled`.
            q.enqueue(unsafe { axpy.call(Launch::linear(8), arguments) })?;
            q.enqueue(Op::copy(&slots.rows(bucket)?, &seen))?;
            Ok((doubled, seen))
        })?;
        Result::<_>::Ok((stream.read(doubled)?, stream.read(seen)?))
    };

    let (doubled, seen) = run(&[f32::NAN; 8], &[4, 5, 6, 7])?;
    assert!(doubled.iter().all(|value| value.is_nan()));
    assert_eq!(seen, [4, 5, 6, 7]);
    let (doubled, seen) = run(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[0, 1, 2])?;
    assert_eq!(doubled, [2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 1.0, 1.0]);
    assert_eq!(seen, [0, 1, 2, -1]);
    assert_eq!(run(&[], &[])?, (vec![1.0; 8], vec![-1; 4]));
    assert_eq!(cache.stats().hits(), 2);
    Ok(())
}

fn the_host_runs_ahead_by_the_slots_and_each_step_sees_its_own_input() -> Result<()> {
    without_leaks(|| {
        let (ctx, mut stream, _) = setup()?;
        let (input, seen) = (ctx.buffer_zeroed(1)?, ctx.buffer_zeroed::<u32>(10)?);
        let mut ring = InputRing::new(&ctx, 3, 4)?;
        // The driver may load code for its first copies, which waits for the device.
        ring.upload(&stream, &input, |slot| slot[0] = 0)?;
        stream.enqueue(Op::copy(&input, &seen.slice(..1)?))?;
        stream.synchronize()?;

        let mut gate = Some(Gate::shut(&stream)?);
        for step in 0..10 {
            if step == 3 {
                assert!(!stream.is_idle()?);
                drop(gate.take());
            }
            ring.upload(&stream, &input, |slot| slot[0] = 100 + step as u32)?;
            stream.enqueue(Op::copy(&input, &seen.slice(step..=step)?))?;
        }
        drop(ring);
        assert_eq!(stream.read(&seen)?, Vec::from_iter(100..110));
        Ok(())
    })
}

fn inputs_that_do_not_fit_are_refused_and_change_nothing() -> Result<()> {
    let (ctx, stream, _) = setup()?;
    let buffer = ctx.buffer_from(&[7u32; 6])?;
    let refused = |outcome: Result<()>, cause| {
        assert_refused(outcome, ErrorKind::InvalidInput, &[cause]);
    };
    refused(PaddedInput::new(&ctx, &buffer, 0, 0).map(drop), "rows of 0");
    refused(PaddedInput::new(&ctx, &buffer, 4, 0).map(drop), "rows of 4");
    let mut input = PaddedInput::new(&ctx, &buffer, 2, 0)?;
    refused(input.write(&stream, &[1; 3], 2), "3 elements");
    refused(input.write(&stream, &[1; 6], 2), "bucket of 2");
    refused(input.write(&stream, &[1; 2], usize::MAX), "that has 3");
    refused(input.copy_from(&stream, &buffer, 1), "bucket of 1");
    refused(InputRing::<u32>::new(&ctx, 0, 1).map(drop), "one slot");
    let mut ring = InputRing::new(&ctx, 1, 5)?;
    refused(ring.upload(&stream, &buffer, |slot| slot.fill(1)), "upload");
    assert_eq!(stream.read(&buffer)?, [7; 6]);
    Ok(())
}

fn an_input_is_not_written_inside_a_capture() -> Result<()> {
    let (ctx, stream, basic) = setup()?;
    let stream = stream.handle();
    let (buffer, other) = (ctx.buffer_zeroed::<u32>(1)?, ctx.buffer_from(&[5])?);
    let mut input = PaddedInput::new(&ctx, &buffer, 1, 0)?;
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    for written in [
        input.write(&stream, &[5], 1),
        input.copy_from(&stream, &other, 1),
    ] {
        assert_refused(written, ErrorKind::Capturing, &["input"]);
    }
    capture.enqueue(basic.add(&buffer, 1))?;
    capture.end()?.instantiate()?.launch(&stream)?;
    assert_eq!(stream.read(&buffer)?, [1]);
    Ok(())
}

cases![
    batch_three_in_bucket_four_sees_each_inputs_own_padding,
    the_host_runs_ahead_by_the_slots_and_each_step_sees_its_own_input,
    inputs_that_do_not_fit_are_refused_and_change_nothing,
    an_input_is_not_written_inside_a_capture,
];
