//! A wrapped step gives what the step would.

use std::thread;
use std::time::Duration;

use candle_core::{DType, Device, Tensor};
use cuda_graph_candle::{Graphed, GraphedOptions};

use crate::support::{assert_fails, distance, noise, print_reports, values, wrap};
use crate::{Check::Gpu, Checks, Outcome};

pub const CHECKS: Checks = &[
    ("each_shape_has_a_graph", Gpu(each_shape_has_a_graph)),
    ("small_i64_input_changes", Gpu(small_i64_input_changes)),
    ("outputs_are_kept", Gpu(outputs_are_kept)),
    ("outputs_are_reused", Gpu(outputs_are_reused)),
    ("state_advances_once", Gpu(state_advances_once)),
    ("views_and_scalars_pass", Gpu(views_and_scalars_pass)),
    ("moves_between_threads", Gpu(moves_between_threads)),
    ("device_has_its_own_stream", Gpu(device_has_its_own_stream)),
];

fn each_shape_has_a_graph(device: &Device) -> Outcome {
    let (weight, bias) = (noise(0, (32, 16), device)?, noise(1, 16, device)?);
    let eager = move |[x]: [&Tensor; 1]| x.matmul(&weight)?.broadcast_add(&bias)?.tanh();
    let mut step = wrap(device, eager.clone())?;
    for (seed, rows) in [8, 1, 8, 1, 8, 1].into_iter().enumerate() {
        let x = noise(seed, (rows, 32), device)?;
        assert_eq!(values(&step.call([&x])?)?, values(&eager([&x])?)?);
    }
    print_reports(&step);
    assert_eq!((step.stats().captures(), step.stats().graphs()), (2, 2));
    for report in step.reports() {
        assert_eq!(report.lift().map(|it| it.opaque()), Some(&[][..]));
        report.tune()?;
    }
    Ok(())
}

/// The first input has the bytes of the table of sizes and strides that its own step uses.
fn small_i64_input_changes(device: &Device) -> Outcome {
    let table = Tensor::new(&[10f32, 11.0, 12.0, 13.0], device)?;
    let mut step = wrap(device, move |[at]| {
        Ok([table.index_select(at, 0)?, (at + at)?])
    })?;
    for at in [[2i64, 1], [2, 1], [0, 3], [3, 3]] {
        let [picked, doubled] = step.call([&Tensor::new(&at, device)?])?;
        assert_eq!(values(&picked)?, at.map(|it| 10.0 + it as f32));
        assert_eq!(doubled.to_vec1::<i64>()?, at.map(|it| 2 * it));
    }
    print_reports(&step);
    assert_eq!(step.stats().captures(), 1);

    // So does this tensor, which is no input, and is changed in place between calls.
    let at = Tensor::new(&[2i64, 1], device)?;
    let shared = at.clone();
    let mut step = wrap(device, move |[x]| x.index_select(&shared, 0))?;
    let x = Tensor::new(&[10f32, 11.0, 12.0, 13.0], device)?;
    assert_eq!(values(&step.call([&x])?)?, [12.0, 11.0]);
    at.slice_set(&Tensor::new(&[0i64, 3], device)?, 0, 0)?;
    assert_eq!(values(&step.call([&x])?)?, [10.0, 13.0]);
    Ok(())
}

/// What three outputs hold after all three calls.
fn three_outputs(device: &Device, options: GraphedOptions) -> Outcome<Vec<f32>> {
    // SAFETY: the step is one op of candle's.
    let mut step = unsafe { Graphed::with_options(device, options, |[x]| x * 2.0) }?;
    let mut outputs = Vec::new();
    for x in [1f32, 2.0, 3.0] {
        outputs.push(step.call([&Tensor::new(&[x], device)?])?);
    }
    drop(step);
    Ok(values(&Tensor::cat(&outputs, 0)?)?)
}

fn outputs_are_kept(device: &Device) -> Outcome {
    assert_eq!(
        three_outputs(device, GraphedOptions::new())?,
        [2.0, 4.0, 6.0]
    );
    Ok(())
}

fn outputs_are_reused(device: &Device) -> Outcome {
    let options = GraphedOptions::new().tuning_time(Duration::ZERO);
    assert_eq!(
        three_outputs(device, options.reuse_outputs(true))?,
        [6.0; 3]
    );
    Ok(())
}

fn state_advances_once(device: &Device) -> Outcome {
    let total = Tensor::zeros(1, DType::F32, device)?;
    let mut step = wrap(device, move |[x]| {
        total.slice_set(&(&total + x)?, 0, 0)?;
        Ok(total.clone())
    })?;
    let one = Tensor::new(&[1f32], device)?;
    for expected in [1.0, 2.0, 3.0] {
        assert_eq!(values(&step.call([&one])?)?, [expected]);
    }
    Ok(())
}

fn views_and_scalars_pass(device: &Device) -> Outcome {
    let eager = |[x]: [&Tensor; 1]| Ok(vec![x.clone(), x.t()?, x.max_all()?, x.narrow(0, 1, 0)?]);
    let mut step = wrap(device, eager)?;
    for seed in 0..3 {
        let x = noise(seed, (4, 5), device)?.narrow(1, 1, 3)?.t()?;
        let (actual, expected) = (step.call([&x])?, eager([&x])?);
        for at in 0..3 {
            assert_eq!(distance(&actual[at], &expected[at])?, 0.0);
        }
        assert_eq!(actual[3].dims(), [0, 4]);
    }
    Ok(())
}

/// The step's constant is freed when the thread that uploaded it ends.
fn moves_between_threads(device: &Device) -> Outcome {
    let mut step = wrap(device, |[x]| x + Tensor::new(&[100f32], x.device())?)?;
    let mut call = |x: f32| values(&step.call([&Tensor::new(&[x], device)?])?);
    for x in [1.0, 2.0, 3.0] {
        let there = thread::scope(|scope| scope.spawn(|| call(x)).join());
        assert_eq!(there.expect("the call should not panic")?, [100.0 + x]);
        assert_eq!(call(-x)?, [100.0 - x]);
    }
    assert_eq!(step.stats().captures(), 2);
    Ok(())
}

fn device_has_its_own_stream(_: &Device) -> Outcome {
    let device = Device::new_cuda_with_stream(0)?;
    assert_fails(wrap(&device, |[x]| x.sqr()), "disable_event_tracking");
    // SAFETY: this device has one stream.
    unsafe { device.as_cuda_device()?.disable_event_tracking() };
    let mut step = wrap(&device, |[x]| x.sqr())?;
    for x in [2f32, 3.0, 4.0] {
        assert_eq!(
            values(&step.call([&Tensor::new(&[x], &device)?])?)?,
            [x * x]
        );
    }
    Ok(())
}
