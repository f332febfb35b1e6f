//! Heat in a plate: `__constant__` parameters, a struct of buffers, boundary kernels in a fork, and
//! two buffers in turn. The kernels are in `kernels/cuda/heat.cu`.

use std::time::{Duration, Instant};

use cuda_graph::{
    Buffer, CaptureMode, Context, Enqueue, EnqueueExt, GraphExec, In, InOut, Kernel, Launch, Op,
    Out, Region, Result, Stream, Strided, Struct,
};

/// The `Physics` of the source: the conductivity, and the temperatures of the top and the bottom.
type Physics = [f32; 3];

/// The `Plate` of the source.
type Plate = Struct<(In<f32>, In<f32>, In<f32>, Strided<Out<f32>>, u32)>;

struct Solver {
    flow: Kernel<(In<f32>, Out<f32>, u32, u32)>,
    advance: Kernel<(Plate,)>,
    hold_ends: Kernel<(Strided<Out<f32>>, u32)>,
    insulate_sides: Kernel<(Strided<InOut<f32>>, u32)>,
    physics: Buffer<Physics>,
    side: usize,
    heat: [Buffer<f32>; 2],
    flows: [Buffer<f32>; 2],
}

impl Solver {
    fn new(ctx: &Context, side: usize) -> Result<Self> {
        assert!((3..1 << 15).contains(&side));
        let module = ctx.load_module(kernels::HEAT)?;
        let cells = || ctx.buffer_zeroed(side * side);
        Ok(Self {
            flow: module.kernel("heat_flow")?,
            advance: module.kernel("heat_advance")?,
            hold_ends: module.kernel("heat_hold_ends")?,
            insulate_sides: module.kernel("heat_insulate_sides")?,
            physics: module.global("physics")?,
            side,
            heat: [cells()?, cells()?],
            flows: [cells()?, cells()?],
        })
    }

    /// Enqueues `count` steps, which is even, so that the result is where the start was.
    fn steps(&self, q: &mut dyn Enqueue, count: usize) -> Result<()> {
        (0..count).try_for_each(|at| self.step(q, &self.heat[at % 2], &self.heat[1 - at % 2]))
    }

    fn step(&self, q: &mut dyn Enqueue, heat: &Buffer<f32>, next: &Buffer<f32>) -> Result<()> {
        let (side, last, [across, down]) = (self.side, self.side - 1, &self.flows);
        let (n, cells, edge) = (
            side as u32,
            Launch::linear(side * side),
            Launch::linear(side),
        );
        for (flow, step) in [(across, 1), (down, n)] {
            // SAFETY: both buffers have `side` rows of `side` cells, and the kernel stays in those.
            q.enqueue(unsafe { self.flow.call(cells, (heat, flow, n, step)) })?;
        }
        let interior = Region::new(side, 1..last, 1..last);
        let plate = (heat, across, down, (next, &interior), n);
        // SAFETY: as above, and of `next` the kernel writes only the interior.
        q.enqueue(unsafe { self.advance.call(cells, (plate,)) })?;

        // Both kernels write `next`. Their regions show that they do not race.
        let ends = Region::new(side, 0..1, 0..side).and(last..side, 0..side);
        let sides = Region::new(side, 1..last, 0..2).and(1..last, last - 1..side);
        // SAFETY: the kernel writes the first and the last row.
        let hold = unsafe { self.hold_ends.call(edge, ((next, &ends), n)) };
        // SAFETY: between those rows, the kernel touches the two outer columns of each side.
        let insulate = unsafe { self.insulate_sides.call(edge, ((next, &sides), n)) };
        q.fork(|fork| {
            fork.branch(|q| q.enqueue(hold))?;
            fork.branch(|q| q.enqueue(insulate)).map(drop)
        })
    }
}

/// The same steps on the CPU.
fn reference(mut heat: Vec<f32>, side: usize, physics: Physics, steps: usize) -> Vec<f32> {
    let [conductivity, top, bottom] = physics;
    for _ in 0..steps {
        let mut next = vec![top; heat.len()];
        next[side * (side - 1)..].fill(bottom);
        for row in (side..side * (side - 1)).step_by(side) {
            for at in row + 1..row + side - 1 {
                let around = heat[at - 1] + heat[at + 1] + heat[at - side] + heat[at + side];
                next[at] = heat[at] + conductivity * (around - 4.0 * heat[at]);
            }
            (next[row], next[row + side - 1]) = (next[row + 1], next[row + side - 2]);
        }
        heat = next;
    }
    heat
}

/// The time of one launch, from the quickest of several batches.
fn replay_time(exec: &GraphExec, stream: &Stream) -> Result<Duration> {
    const LAUNCHES: u32 = 20;
    (0..10).try_fold(Duration::MAX, |best, _| {
        let start = Instant::now();
        (0..LAUNCHES).try_for_each(|_| exec.launch(stream))?;
        stream.synchronize()?;
        Ok(best.min(start.elapsed() / LAUNCHES))
    })
}

fn main() -> Result<()> {
    let ctx = Context::new(0)?;
    let mut stream = ctx.stream()?;
    let on_gpu = !ctx.name().contains("host driver");
    let (side, steps) = if on_gpu { (192, 50) } else { (12, 6) };
    let solver = Solver::new(&ctx, side)?;

    let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    solver.steps(&mut capture, steps)?;
    let graph = capture.end()?;
    let found = graph.validate();
    assert!(found.is_valid() && found.warnings().is_empty(), "{found}");
    let optimized = graph.try_clone()?.optimize()?;
    println!(
        "{found}\n{}",
        optimized.report().expect("the graph is optimized")
    );
    let (plain, optimized) = (graph.instantiate()?, optimized.instantiate()?);

    // The kernels read the parameters when they run, so one exec serves for all.
    let start = Vec::from_iter((0..side * side).map(|at| (at * 7 % 31) as f32));
    for physics in [[0.2, 100.0, 0.0], [0.05, -10.0, 40.0]] {
        let expected = reference(start.clone(), side, physics, steps);
        stream.enqueue(Op::upload(&[physics], &solver.physics))?;
        for exec in [&plain, &optimized] {
            stream.enqueue(Op::upload(&start, &solver.heat[0]))?;
            exec.launch(&stream)?;
            for (found, expected) in stream.read(&solver.heat[0])?.iter().zip(&expected) {
                assert!((found - expected).abs() < 0.01, "{found}, not {expected}");
            }
        }
    }
    println!("{steps} steps on {side} by {side} cells agree with the CPU");

    if on_gpu {
        let (before, after) = (
            replay_time(&plain, &stream)?,
            replay_time(&optimized, &stream)?,
        );
        let ratio = before.as_secs_f64() / after.as_secs_f64();
        println!("plain {before:.1?}, optimized {after:.1?}: {ratio:.2} times as fast");
    }
    Ok(())
}
