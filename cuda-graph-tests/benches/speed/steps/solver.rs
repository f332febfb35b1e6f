//! A fixed number of conjugate-gradient iterations, with the test for the end after each.

use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, In, InOut, Kernel, Launch, LoopLimit, Op, Out, PinnedBuffer,
    Result, StreamHandle,
};

use super::Step;
use crate::rig::Rig;

const ITERATIONS_A_TURN: u32 = 4;
/// Where the kernels count the iterations in their state.
const ITERATIONS_INDEX: usize = 3;

type Vector = Buffer<f64>;
type Start = (
    Out<f64>,
    Out<f64>,
    Out<f64>,
    Out<f64>,
    Out<u32>,
    In<f64>,
    f64,
    u32,
);
type Apply = (Out<f64>, In<f64>, InOut<f64>, u32);
type Advance = (InOut<f64>, InOut<f64>, In<f64>, In<f64>, InOut<f64>, u32);
type Turn = (InOut<f64>, In<f64>, In<f64>, u32);

pub struct Solver {
    side: u32,
    iterations: u32,
    start: Kernel<Start>,
    apply: Kernel<Apply>,
    advance: Kernel<Advance>,
    turn: Kernel<Turn>,
    next: Kernel<(InOut<f64>, Out<u32>, f64, u32)>,
    b: Vector,
    x: Vector,
    r: Vector,
    p: Vector,
    ap: Vector,
    state: Vector,
    go_on: Buffer<u32>,
    go_on_seen: PinnedBuffer<u32>,
    limit: LoopLimit,
}

impl Solver {
    pub fn new(rig: &Rig) -> Result<Self> {
        let (ctx, (side, iterations)) = (&rig.ctx, rig.size((128, 200), (16, 12)));
        let (module, points) = (ctx.load_module(kernels::SOLVER)?, (side * side) as usize);
        Ok(Self {
            side,
            iterations,
            start: module.kernel("cg_reset")?,
            apply: module.kernel("cg_apply")?,
            advance: module.kernel("cg_step")?,
            turn: module.kernel("cg_turn")?,
            next: module.kernel("cg_next")?,
            b: ctx.buffer_from(&vec![1.0; points])?,
            x: rig.buffer(points)?,
            r: rig.buffer(points)?,
            p: rig.buffer(points)?,
            ap: rig.buffer(points)?,
            state: rig.buffer(5)?,
            go_on: rig.buffer(1)?,
            go_on_seen: ctx.pinned_zeroed(1)?,
            limit: ctx.loop_limit(iterations)?,
        })
    }

    fn start(&self) -> Op {
        let (
            Self {
                x,
                r,
                p,
                state,
                go_on,
                b,
                ..
            },
            points,
        ) = (self, self.side * self.side);
        let args = (x, r, p, state, go_on, b, points.into(), points);
        // SAFETY: each vector has `points` elements, the state five and the flag one.
        unsafe { self.start.call(Launch::linear(x.len()), args) }
    }

    pub fn iteration(&self, q: &mut impl Enqueue) -> Result<()> {
        let Self {
            x,
            r,
            p,
            ap,
            state,
            go_on,
            ..
        } = self;
        let (launch, points) = (Launch::linear(x.len()), self.side * self.side);
        // SAFETY: each vector has `points` elements, the state five and the flag one.
        unsafe {
            q.enqueue(self.apply.call(launch, (ap, p, state, self.side)))?;
            q.enqueue(self.advance.call(launch, (x, r, p, ap, state, points)))?;
            q.enqueue(self.turn.call(launch, (p, r, state, points)))?;
            q.enqueue(
                self.next
                    .call(Launch::new(1, 1), (state, go_on, 0.0, self.iterations)),
            )?;
        }
        Ok(())
    }

    /// Calls `iterate`, and reads the flag back, until the solve has finished.
    pub fn loop_on_host(
        &self,
        mut stream: &StreamHandle,
        mut iterate: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        stream.enqueue(self.start())?;
        for _ in 0..self.iterations {
            iterate()?;
            stream.enqueue(Op::copy(&self.go_on, &self.go_on_seen))?;
            stream.synchronize()?;
            if self.go_on_seen.lock()?[0] == 0 {
                break;
            }
        }
        Ok(())
    }
}

impl Step for Solver {
    /// Blocks add to the dot products in no fixed order.
    const ROUNDING: f32 = 1e-5;

    fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        q.enqueue(self.start())?;
        q.while_loop(&self.go_on, &self.limit, |q| {
            (0..ITERATIONS_A_TURN).try_for_each(|_| self.iteration(q))
        })?;
        Ok(())
    }

    fn run_eagerly(&self, stream: &StreamHandle) -> Result<()> {
        let mut queue = stream;
        self.loop_on_host(stream, || self.iteration(&mut queue))
    }

    fn reset(&self, mut stream: &StreamHandle) -> Result<()> {
        stream.enqueue(Op::fill(&self.x, 0.0))?;
        stream.enqueue(Op::fill(&self.state, 0.0))?;
        Ok(())
    }

    /// The solution, and the number of iterations.
    fn output(&self, stream: &StreamHandle) -> Result<Vec<f32>> {
        let mut output = stream.read(&self.x)?;
        output.push(stream.read(&self.state)?[ITERATIONS_INDEX]);
        Ok(output.into_iter().map(|value| value as f32).collect())
    }
}
