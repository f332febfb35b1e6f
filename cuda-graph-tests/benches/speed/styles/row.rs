//! One row of `styles`: a step, timed as a plain capture and optimized.

use std::env;

use cuda_graph::{Buffer, CaptureMode, Enqueue, Graph, Launch, Op, OptimizeOptions, Out, Result};
use cuda_graph_tests::host_driver;

use crate::results::Results;
use crate::rig::Rig;
use crate::steps::as_graph;
use crate::timing::{Measure, Rounds};
use crate::variant::Variant;
use crate::{Outcome, tuning};

/// The same graph differs by a few percent from one exec to another, so each variant pools several.
const EXECS: usize = 3;
const ROUNDS: usize = 3;
/// If this is set, every row is also tuned, which takes minutes.
const TUNE_ALL: &str = "CUDA_GRAPH_BENCH_TUNE_STYLES";

pub struct Row<'a> {
    /// Such as `chain/items`.
    pub family: &'a str,
    pub blocks: u32,
    /// How many kernels run one after another.
    pub depth: usize,
    /// All that the step reads and writes. Each run that is checked starts from the same contents.
    pub buffers: &'a [Buffer<f32>],
    pub options: OptimizeOptions,
}

impl Row<'_> {
    pub fn run(
        &self,
        rig: &Rig,
        results: &mut Results,
        step: impl Fn(&mut dyn Enqueue) -> Result<()>,
    ) -> Outcome {
        let name: &'static str = format!("styles/{}/{}", self.family, self.blocks).leak();
        let capture = || -> Result<Graph> {
            let mut capture = rig.stream.begin_capture(CaptureMode::ThreadLocal)?;
            step(&mut capture)?;
            capture.end()
        };
        let mut variants = Vec::new();
        for _ in 0..EXECS {
            let optimized = capture()?.optimize_with(self.options)?;
            variants.push(rig.replay((name, "graph"), capture()?)?);
            variants.push(rig.replay((name, "optimized"), optimized)?);
        }
        if host_driver::is_present() {
            results.skip("styles", "its kernels run only on a GPU");
            return Ok(());
        }

        let plain = self.bits_after(rig, &mut variants[0])?;
        if plain.iter().flatten().all(|&word| word == plain[0][0]) {
            return Err(format!("{name}: its output is all alike, so it checks nothing").into());
        } else if self.bits_after(rig, &mut variants[1])? != plain {
            return Err(format!("{name}: the optimized graph gives other bits").into());
        }
        // Tiny graphs are the hardest to time, and so to tune.
        let is_tiny = self.family.starts_with("three/") && [1, 128].contains(&self.blocks);
        if is_tiny || env::var_os(TUNE_ALL).is_some() {
            let tuned = tuning::tune(rig, name, capture()?.optimize_with(self.options)?)?;
            for _ in 0..EXECS {
                variants.push(rig.replay((name, "tuned"), tuned.try_clone()?)?);
            }
            if self.bits_after(rig, &mut variants[2 * EXECS])? != plain {
                return Err(format!("{name}: the tuned graph gives other bits").into());
            }
        }
        if rig.is_timing() {
            let mut rounds = Rounds::new(Measure::Replay, &mut variants)?;
            (0..ROUNDS).try_for_each(|_| rounds.play().map(drop))?;
            results.add(rounds.figures(ROUNDS));
            results.depths.push((name, self.depth));
        }
        Ok(())
    }

    fn bits_after(&self, rig: &Rig, variant: &mut Variant<'_>) -> Outcome<Vec<Vec<u32>>> {
        let seeds = (0..)
            .zip(self.buffers)
            .map(|(salt, it)| seed(rig, it, salt));
        let seeds = seeds.collect::<Result<Vec<_>>>()?;
        as_graph(&rig.stream, seeds)?;
        variant.batch(2)?;
        let read = |buffer: &Buffer<f32>| Ok(rig.stream.read(&buffer.cast()?)?);
        self.buffers.iter().map(read).collect()
    }
}

fn seed(rig: &Rig, buffer: &Buffer<f32>, salt: u32) -> Result<Op> {
    let kernel = rig
        .module
        .kernel::<(Out<f32>, u32, u32)>("scatter_values")?;
    // SAFETY: the kernel writes the elements of `buffer`.
    Ok(unsafe { kernel.call(Launch::new(1024, 256), (buffer, buffer.len() as u32, salt)) })
}
