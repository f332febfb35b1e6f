//! Eight small matrix products that do not depend on each other.

use cuda_graph::{Buffer, Context, Enqueue, Error, Op, Result, StreamHandle};

use crate::cublas::Blas;

pub const COUNT: usize = 8;

/// One product of small whole numbers, which is exact in any order of summing.
pub struct Gemm {
    pub a: Buffer<f32>,
    pub b: Buffer<f32>,
    pub c: Buffer<f32>,
    /// `a b`, worked out on the host.
    pub product: Vec<f32>,
}

impl Gemm {
    pub fn new(ctx: &Context, side: usize, seed: u64) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut matrix = || Vec::from_iter((0..side * side).map(|_| f32::from(random.i8(-3..4))));
        let (a, b) = (matrix(), matrix());
        let entry = |at: usize| {
            let (row, column) = (at % side, at / side);
            (0..side)
                .map(|k| a[k * side + row] * b[column * side + k])
                .sum()
        };
        Ok(Self {
            product: (0..side * side).map(entry).collect(),
            a: ctx.buffer_from(&a)?,
            b: ctx.buffer_from(&b)?,
            c: ctx.buffer_zeroed(side * side)?,
        })
    }
}

/// Whether the products have a workspace each, or one between them.
#[derive(Clone, Copy, PartialEq)]
pub enum Workspaces {
    Separate,
    Shared,
}

pub struct Gemms(Vec<(Gemm, Blas)>);

impl Gemms {
    pub fn new(ctx: &Context, side: usize, workspaces: Workspaces) -> Result<Self> {
        let (mut gemms, mut blas) = (Vec::new(), Blas::new(ctx)?);
        for seed in 0..COUNT as u64 {
            if workspaces == Workspaces::Separate && seed > 0 {
                blas = Blas::new(ctx)?;
            }
            gemms.push((Gemm::new(ctx, side, seed)?, blas.clone()));
        }
        Ok(Self(gemms))
    }

    pub fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        let mut gemms = self.0.iter();
        gemms.try_for_each(|(it, blas)| blas.gemm(q, 1.0, [&it.a, &it.b, &it.c]))
    }

    /// Compares each result with the host's, and then wipes it.
    pub fn check(&self, mut stream: &StreamHandle) -> Result<()> {
        for (index, (gemm, _)) in self.0.iter().enumerate() {
            let found = stream.read(&gemm.c)?;
            if let Some(at) = (0..found.len()).find(|&at| found[at] != gemm.product[at]) {
                return Err(Error::other(format!(
                    "element {at} of product {index} is {}, not {}",
                    found[at], gemm.product[at]
                )));
            }
            stream.enqueue(Op::fill(&gemm.c, 0.5))?;
        }
        stream.synchronize()
    }
}
