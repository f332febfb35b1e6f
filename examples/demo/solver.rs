//! Conjugate gradients on the device, with the kernels of `solver.cu`.

use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, In, InOut, Launch, LoopLimit, Op, Out, PinnedBuffer,
    Result, Stream,
};

use crate::reference::Problem;

/// A test for the end costs more than a kernel does. Iterations past the end change nothing.
const ITERATIONS_PER_STEP: u32 = 4;
/// The length of the kernels' `state`, and where in it they count iterations.
const STATE_LEN: usize = 5;
const ITERATIONS: usize = 3;

type Reset = (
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
type Next = (InOut<f64>, Out<u32>, f64, u32);

pub struct Solver {
    reset: Op,
    iteration: [Op; 4],
    x: Buffer<f64>,
    state: Buffer<f64>,
    go_on: Buffer<u32>,
    go_on_at_host: PinnedBuffer<u32>,
    limit: LoopLimit,
}

impl Solver {
    pub fn new(ctx: &Context, problem: &Problem) -> Result<Self> {
        let module = ctx.load_module(kernels::SOLVER)?;
        let reset = module.kernel::<Reset>("cg_reset")?;
        let apply = module.kernel::<Apply>("cg_apply")?;
        let advance = module.kernel::<Advance>("cg_step")?;
        let turn = module.kernel::<Turn>("cg_turn")?;
        let next = module.kernel::<Next>("cg_next")?;

        let &Problem {
            side,
            b_dot_b,
            tolerance,
            max_iterations,
            ..
        } = problem;
        let (n, points) = (side * side, Launch::linear(problem.b.len()));
        let vector = || ctx.buffer_zeroed(problem.b.len());
        let (x, r, p, ap) = (vector()?, vector()?, vector()?, vector()?);
        let b = ctx.buffer_from(&problem.b)?;
        let (state, go_on) = (ctx.buffer_zeroed(STATE_LEN)?, ctx.buffer_zeroed(1)?);

        // SAFETY: these are the kernels' signatures. Each vector has `n` elements, the state has
        // five and the flag one, and no index depends on what they hold.
        let (reset, iteration) = unsafe {
            (
                reset
                    .call(points, (&x, &r, &p, &state, &go_on, &b, b_dot_b, n))
                    .label("x = 0, r = p = b"),
                [
                    apply.call(points, (&ap, &p, &state, side)).label("A p"),
                    advance
                        .call(points, (&x, &r, &p, &ap, &state, n))
                        .label("move x and r"),
                    turn.call(points, (&p, &r, &state, n)).label("turn p"),
                    next.call(
                        Launch::new(1, 1),
                        (&state, &go_on, tolerance, max_iterations),
                    )
                    .label("converged?"),
                ],
            )
        };
        Ok(Self {
            reset,
            iteration,
            x,
            state,
            go_on,
            go_on_at_host: ctx.pinned_zeroed(1)?,
            limit: ctx.loop_limit(max_iterations.div_ceil(ITERATIONS_PER_STEP))?,
        })
    }

    /// A few iterations. Every variant runs this function: on a stream, in a capture or in a body.
    pub fn step(&self, q: &mut impl Enqueue) -> Result<()> {
        for op in (0..ITERATIONS_PER_STEP).flat_map(|_| &self.iteration) {
            q.enqueue(op.clone())?;
        }
        Ok(())
    }

    /// Solves with a test for the end on the host, after each call of `step`.
    pub fn loop_on_host(
        &self,
        mut stream: &Stream,
        step: impl Fn(&Stream) -> Result<()>,
    ) -> Result<()> {
        stream.enqueue(self.reset.clone())?;
        loop {
            step(stream)?;
            stream.enqueue(Op::copy(&self.go_on, &self.go_on_at_host))?;
            // The lock waits for the copy.
            if self.go_on_at_host.lock()?[0] == 0 {
                return Ok(());
            }
        }
    }

    /// Solves with the test on the device, so that the host has nothing to wait for.
    pub fn whole_solve(&self, q: &mut impl Enqueue) -> Result<()> {
        q.enqueue(self.reset.clone())?;
        q.while_loop(&self.go_on, &self.limit, |q| self.step(q))?;
        Ok(())
    }

    /// Overwrites the solution, so that no variant passes with that of the one before.
    pub fn spoil(&self, mut stream: &Stream) -> Result<()> {
        stream.enqueue(Op::fill(&self.x, f64::NAN)).map(drop)
    }

    /// Waits for the solution, and the iterations that it took.
    pub fn result(&self, stream: &Stream) -> Result<(Vec<f64>, u32)> {
        Ok((
            stream.read(&self.x)?,
            stream.read(&self.state)?[ITERATIONS] as u32,
        ))
    }
}
