//! One workload's variants: their bits, their times and what tuning cost.

use std::time::{Duration, Instant};

use candle_core::{DType, Device, Tensor};
use cuda_graph::{CaptureMode, Context, EnqueueExt, Foreign, GraphExec, StreamHandle};
use cuda_graph_candle::Graphed;

use crate::Outcome;
use crate::workloads::{Forward, Model, Workload};

const ROUNDS: usize = 21;
const CALLS: u32 = 16;
const MOST_TUNING: Duration = Duration::from_secs(15);
const MOST_ARENA: f64 = 2.0;

pub struct Measured {
    pub medians: [(&'static str, f64); 3],
    /// Whether the bits were eager candle's, and every target was met.
    pub passed: bool,
}

pub fn measure(workload: &Workload) -> Outcome<Measured> {
    let device = Device::new_cuda(0)?;
    // SAFETY: there is one stream. Eager candle is quicker without an event for each tensor.
    unsafe { device.as_cuda_device()?.disable_event_tracking() };
    let Model { forward, inputs } = (workload.build)(&device)?;
    let expected = [bits(&forward(&inputs[0])?)?, bits(&forward(&inputs[1])?)?];
    if expected[0] == expected[1] || !expected[0].iter().all(|&it| f32::from_bits(it).is_finite()) {
        return Err("the model's outputs are no test: they are constant, or not finite".into());
    }

    let stream = Context::new(0)?.per_thread_stream()?;
    let (plain, plain_output) = capture_plainly(&forward, &inputs[0], &stream)?;
    plain.launch(&stream)?;
    let mut same = bits(&plain_output)? == expected[0];

    let (step, start) = (forward.clone(), Instant::now());
    // SAFETY: the step is candle's own ops, on tensors that it owns.
    let mut tuned = unsafe { Graphed::new(&device, move |[input]| step(input)) }?;
    tuned.call([&inputs[0]])?;
    let tuning = start.elapsed();
    tuned.reports().for_each(|report| println!("{report}"));

    let [eager, graph, fast] = medians(
        &device,
        [
            &mut || Ok(forward(&inputs[0]).map(drop)?),
            &mut || Ok(plain.launch(&stream)?),
            &mut || Ok(tuned.call([&inputs[0]]).map(drop)?),
        ],
    )?;
    for at in [1, 0, 1] {
        same &= bits(&tuned.call([&inputs[at]])?)? == expected[at];
    }
    let lift = tuned.reports().find_map(|report| report.lift());
    let lift = lift.ok_or("the graph was not lifted")?;
    let arena = lift.arena_bytes() as f64 / lift.peak_bytes() as f64;

    let (name, target, gain) = (workload.name, workload.target, graph / fast);
    println!("{name}: eager {eager:.0} µs, graph {graph:.0} µs, tuned {fast:.0} µs");
    let verdicts = [
        (same, "eager candle's bits".into()),
        (
            gain >= target,
            format!("graph ÷ tuned: {gain:.2}, at least {target}"),
        ),
        (
            tuning <= MOST_TUNING,
            format!("first call: {tuning:.1?}, at most {MOST_TUNING:?}"),
        ),
        (
            arena <= MOST_ARENA,
            format!("arena ÷ peak: {arena:.2}, at most {MOST_ARENA}"),
        ),
    ];
    for (met, what) in &verdicts {
        println!("{name}: {:6} {what}", if *met { "met" } else { "MISSED" });
    }
    Ok(Measured {
        medians: [("eager", eager), ("graph", graph), ("tuned", fast)],
        passed: verdicts.iter().all(|(met, _)| *met),
    })
}

/// The step as the driver records it, and the tensor that it writes its output to.
fn capture_plainly(
    forward: &Forward,
    input: &Tensor,
    stream: &StreamHandle,
) -> Outcome<(GraphExec, Tensor)> {
    let _cached_uploads = input
        .device()
        .as_cuda_device()?
        .enable_cuda_graph_htod_cache();
    let output = forward(input)?.zeros_like()?;
    let step = || output.slice_set(&forward(input)?, 0, 0);
    step()?;
    output.zero_set()?;
    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    let work = Foreign::new("candle").keep((forward.clone(), input.clone(), output.clone()));
    // SAFETY: candle launches on this stream, and the work keeps all that it does not allocate.
    unsafe { capture.foreign(work, |_| Ok(step()?)) }?;
    Ok((capture.end()?.instantiate()?, output))
}

/// Microseconds a call with the queue kept full. The variants take turns, so drift hits all alike.
fn medians<const N: usize>(
    device: &Device,
    variants: [&mut dyn FnMut() -> Outcome<()>; N],
) -> Outcome<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..ROUNDS {
        for at in (0..N).map(|turn| (round + turn) % N) {
            // The driver maps a graph's memory again if other work has had it in between.
            variants[at]()?;
            device.synchronize()?;
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| variants[at]())?;
            device.synchronize()?;
            times[at].push(start.elapsed() / CALLS);
        }
    }
    Ok(times.map(|mut times| {
        times.sort_unstable();
        times[ROUNDS / 2].as_secs_f64() * 1e6
    }))
}

fn bits(tensor: &Tensor) -> Outcome<Vec<u32>> {
    let values = tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1()?;
    Ok(values.into_iter().map(f32::to_bits).collect())
}
