//! Conjugate gradients from cuSPARSE and cuBLAS calls, with every changing scalar on the device.

use cuda_graph::{
    Buffer, Context, Enqueue, EnqueueExt, Error, In, InOut, Kernel, Launch, LoopLimit, Op, Out,
    Result, StreamHandle,
};

use crate::cublas::{Blas, Scalar};
use crate::cusparse::{Matrix, Product};

const TOLERANCE: f64 = 1e-9;
const MAX_ITERATIONS: u32 = 2000;

type StepLength = (Out<f64>, Out<f64>, In<f64>, In<f64>);
type TurnWeight = (Out<f64>, InOut<f64>, Out<u32>, In<f64>, f64);

/// Solves a Poisson problem whose answer is known.
pub struct Solver {
    answer: Vec<f64>,
    blas: Blas,
    /// From the direction `p` to `A p`.
    product: Product,
    step_length: Kernel<StepLength>,
    turn_weight: Kernel<TurnWeight>,
    b: Buffer<f64>,
    x: Buffer<f64>,
    r: Buffer<f64>,
    r_dot_r: Scalar,
    /// Each dot product, until a kernel has divided it.
    dot: Scalar,
    alpha: Scalar,
    minus_alpha: Scalar,
    beta: Scalar,
    one: Scalar,
    go_on: Buffer<u32>,
    limit: LoopLimit,
}

impl Solver {
    /// A problem on a grid of `side` by `side` points.
    pub fn new(ctx: &Context, side: u8) -> Result<Self> {
        let (matrix, module) = (Matrix::laplacian(side), ctx.load_module(kernels::SCALARS)?);
        let answer: Vec<_> = (0..matrix.rows()).map(|i| (i % 17) as f64 - 8.0).collect();
        Ok(Self {
            blas: Blas::new(ctx)?,
            product: Product::new(ctx, &matrix)?,
            step_length: module.kernel("cg_step_length")?,
            turn_weight: module.kernel("cg_turn_weight")?,
            b: ctx.buffer_from(&matrix.times(&answer))?,
            x: ctx.buffer_zeroed(answer.len())?,
            r: ctx.buffer_zeroed(answer.len())?,
            r_dot_r: Scalar::new(ctx, 0.0)?,
            dot: Scalar::new(ctx, 0.0)?,
            alpha: Scalar::new(ctx, 0.0)?,
            minus_alpha: Scalar::new(ctx, 0.0)?,
            beta: Scalar::new(ctx, 0.0)?,
            one: Scalar::new(ctx, 1.0)?,
            go_on: ctx.buffer_zeroed(1)?,
            limit: ctx.loop_limit(MAX_ITERATIONS)?,
            answer,
        })
    }

    fn reset(&self, q: &mut impl Enqueue) -> Result<()> {
        q.enqueue(Op::fill(&self.x, 0.0))?;
        q.enqueue(Op::copy(&self.b, &self.r))?;
        q.enqueue(Op::copy(&self.b, &self.product.x))?;
        q.enqueue(Op::fill(&self.go_on, 1))?;
        self.blas.dot(q, [&self.r, &self.r], &self.r_dot_r)
    }

    /// One iteration.
    pub fn iterate(&self, q: &mut impl Enqueue) -> Result<()> {
        let (blas, r, p, ap) = (&self.blas, &self.r, &self.product.x, &self.product.y);
        let (r_dot_r, dot) = (self.r_dot_r.buffer(), self.dot.buffer());
        self.product.enqueue(q)?;
        blas.dot(q, [p, ap], &self.dot)?;
        let args = (self.alpha.buffer(), self.minus_alpha.buffer(), r_dot_r, dot);
        // SAFETY: the kernel touches one element of each buffer.
        q.enqueue(unsafe { self.step_length.call(Launch::new(1, 1), args) })?;
        blas.axpy(q, &self.alpha, [p, &self.x])?;
        blas.axpy(q, &self.minus_alpha, [ap, r])?;
        blas.dot(q, [r, r], &self.dot)?;
        let args = (self.beta.buffer(), r_dot_r, &self.go_on, dot, TOLERANCE);
        // SAFETY: as above.
        q.enqueue(unsafe { self.turn_weight.call(Launch::new(1, 1), args) })?;
        blas.scale(q, &self.beta, p)?;
        blas.axpy(q, &self.one, [r, p])
    }

    /// The whole solve, with the loop on the device.
    pub fn device_loop(&self, q: &mut impl Enqueue) -> Result<()> {
        self.reset(q)?;
        q.while_loop(&self.go_on, &self.limit, |q| self.iterate(q))?;
        Ok(())
    }

    /// Waits for the last device loop, and counts its iterations.
    pub fn device_iterations(&self, stream: &StreamHandle) -> Result<u32> {
        self.limit.turns(stream)
    }

    /// The whole solve, with the host looking at a flag after each call of `iterate`.
    pub fn host_loop(
        &self,
        mut stream: &StreamHandle,
        mut iterate: impl FnMut() -> Result<()>,
    ) -> Result<u32> {
        self.reset(&mut stream)?;
        for iterations in 1..=MAX_ITERATIONS {
            iterate()?;
            if stream.read(&self.go_on)? == [0] {
                return Ok(iterations);
            }
        }
        Err(Error::other("the solve did not converge"))
    }

    /// Compares the solution with the known answer, and then wipes it.
    pub fn check(&self, mut stream: &StreamHandle) -> Result<()> {
        for (i, (found, answer)) in stream.read(&self.x)?.iter().zip(&self.answer).enumerate() {
            if !(-1e-5..1e-5).contains(&(found - answer)) {
                return Err(Error::other(format!("x[{i}] is {found}, not {answer}")));
            }
        }
        stream.enqueue(Op::fill(&self.x, f64::NAN))?;
        stream.synchronize()
    }
}
