//! Programs over overlapping slices give the model's bits, however they are run.

use cuda_graph::engine::{CacheOptions, GraphCache};
use cuda_graph::{Enqueue, Graph, Op, OptimizeOptions, Result, Stream};
use cuda_graph_tests::{cases, fixture, host_driver, raw};

use crate::device::Device;
use crate::generate::{Focus, Generator};
use crate::loaded::Kernels;
use crate::model::Model;
use crate::runner::{FEATURES, Log, run_programs, time_limit};
use crate::step::Step;
use crate::vary::Change;

fn eager_captured_optimized_and_refreshed_runs_agree() -> Result<()> {
    let expected = [
        "programmatic edges",
        "parallel lanes",
        "refreshed in place",
        "rebuilt",
        "added to a raw capture",
    ];
    run_programs(program, &[&expected[..], &FEATURES].concat())
}

fn program(kernels: &Kernels, seed: u64, log: &Log) -> Result<()> {
    let mut random = Generator::new(seed, Focus::Races);
    let (mut device, mut start) = (Device::new(kernels)?, Model::default());
    let mut stream = kernels.ctx.stream()?;
    device.take_tally(&mut start, &mut stream)?;
    for _ in 0..random.rng.usize(1..=3) {
        // The longest takes several blocks.
        let len = random.pick(&[8, 40, 40, 100, 700]);
        let words = random.words(len);
        let buffer = kernels.ctx.buffer_from(&words)?;
        device.buffers.push((start.allocate(words, false), buffer));
    }
    let held = device.held();
    let mut steps = random.program(&held, 20);
    let mut trial = Trial {
        device: &device,
        start,
        stream,
        seed,
    };

    log.note(format!("eagerly, over {held:?}"), &steps);
    trial.check(&steps.clone(), 1, |stream| {
        device.enqueue(stream, &mut steps)
    })?;

    log.note("captured", &[]);
    let graph = fixture::capture(&mut trial.stream, |q| device.enqueue(q, &mut steps))?;
    let copy = graph.try_clone()?;
    let plain = graph.instantiate()?;
    trial.check(&steps, 1, |stream| plain.launch(stream))?;

    let options = random.optimize_options();
    log.note(format!("optimized with {options:?}"), &[]);
    let graph = copy.optimize_with(options)?;
    let report = graph.report().expect("an optimized graph has a report");
    if report.programmatic_edges() > 0 {
        log.count("programmatic edges");
    }
    if report.width_after() > report.width_before() {
        log.count("parallel lanes");
    }
    let mut exec = graph.instantiate()?;
    let shuffles = if host_driver::is_present() { 3 } else { 1 };
    trial.check(&steps, shuffles, |stream| exec.launch(stream))?;

    for change in [Change::Values, Change::Ranges] {
        random.vary(&mut steps, change, &held);
        log.note(format!("refreshed with new {change:?}"), &steps);
        let update = exec.refresh(|q| device.enqueue(q, &mut steps))?;
        log.outcome(&update, ["refreshed in place", "rebuilt"]);
        trial.check(&steps, shuffles, |stream| exec.launch(stream))?;
    }

    let (options, way) = (random.rng.bool().then_some(options), random.rng.u8(..3));
    log.note(
        format!("added to a raw capture in way {way}, with {options:?}"),
        &[],
    );
    let exec = match through_a_raw_capture(&device, &mut steps, options, way) {
        // Foreign work on an empty slice is taken to have gone to another stream.
        Err(error) if error.to_string().contains("recorded nothing") => return Ok(()),
        graph => graph?.instantiate()?,
    };
    log.count("added to a raw capture");
    trial.check(&steps, 1, |stream| exec.launch(stream))?;
    drop((exec, trial));
    fixture::await_user_objects()
}

/// The graph that other code gets, if it captures a library that runs `steps`.
fn through_a_raw_capture(
    device: &Device<'_>,
    steps: &mut [Step],
    options: Option<OptimizeOptions>,
    way: u8,
) -> Result<Graph> {
    let (ctx, theirs) = (&device.kernels.ctx, raw::Context::new(0).stream());
    // SAFETY: the view is dropped before the stream, which no other thread has. Their graph keeps
    // all that it uses, and is handed over.
    unsafe {
        let view = Stream::from_raw(ctx, theirs.handle(), ())?;
        let mut add = || match way {
            0 => view.run_or_add_with(options, |q| device.enqueue(q, steps)),
            1 => {
                let plain = CacheOptions::new();
                let mut cache =
                    GraphCache::new(ctx, options.map_or(plain.clone(), |it| plain.optimize(it)))?;
                let added = cache.run_or_add(&view, &(), 1, |q, _| device.enqueue(q, steps));
                added.copied()
            }
            _ => {
                let mut graph = Graph::new(ctx);
                graph.record(&[], |q| device.enqueue(q, steps))?;
                graph.add_to_capture(&view)
            }
        };
        let mut added = Ok(());
        let graph = theirs.capture(|| added = add());
        added?;
        Graph::from_raw(ctx, graph.into_handle(), ())
    }
}

struct Trial<'a> {
    device: &'a Device<'a>,
    start: Model,
    stream: Stream,
    seed: u64,
}

impl Trial<'_> {
    /// Checks `times` over that `run` does to the first contents what `steps` do in the model.
    fn check(
        &mut self,
        steps: &[Step],
        times: u32,
        mut run: impl FnMut(&mut Stream) -> Result<()>,
    ) -> Result<()> {
        let mut expected = self.start.clone();
        expected.run(steps);
        for _ in 0..times {
            if host_driver::is_present() {
                self.seed = self.seed.wrapping_add(1 << 32);
                host_driver::seed(self.seed);
            }
            for (span, buffer) in &self.device.buffers {
                self.stream
                    .enqueue(Op::upload(self.start.words(*span), buffer))?;
            }
            run(&mut self.stream)?;
            for (span, buffer) in &self.device.buffers {
                expected.assert_holds(*span, &self.stream.read(buffer)?);
            }
        }
        Ok(())
    }
}

cases![eager_captured_optimized_and_refreshed_runs_agree: Timeout(time_limit())];
