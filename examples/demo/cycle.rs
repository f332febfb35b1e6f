//! A multigrid V-cycle on the device, with the kernels of `multigrid.cu`.

use cuda_graph::{Buffer, Context, Enqueue, In, InOut, Launch, Op, Out, Result};

/// The side of the coarsest grid, and its pairs of sweeps.
pub const COARSEST: u32 = 4;
pub const COARSEST_PAIRS: usize = 4;

type Stencil = (Out<f32>, In<f32>, In<f32>, u32);

pub struct Cycle {
    ops: Vec<Op>,
    /// The solution so far, which each cycle improves.
    pub u: Buffer<f32>,
}

impl Cycle {
    /// `f` has `side` by `side` cells, and `zeros` allocates the other grids.
    ///
    /// # Panics
    ///
    /// If `side` is not a power of two from [`COARSEST`] up, or `f` has another length.
    pub fn new(
        ctx: &Context,
        mut side: u32,
        f: &[f32],
        zeros: impl Fn(usize) -> Result<Buffer<f32>>,
    ) -> Result<Self> {
        assert!(side.is_power_of_two() && side >= COARSEST && f.len() == (side * side) as usize);
        let module = ctx.load_module(kernels::MULTIGRID)?;
        let relax = module.kernel::<Stencil>("mg_relax")?;
        let defect = module.kernel::<Stencil>("mg_defect")?;
        let restrict = module.kernel::<(Out<f32>, Out<f32>, In<f32>, u32)>("mg_restrict")?;
        let prolong = module.kernel::<(InOut<f32>, In<f32>, u32)>("mg_prolong")?;
        let cells = |side: u32| {
            let tile = side.min(16);
            Launch::new([side / tile; 2], [tile; 2])
        };

        let finest = zeros(f.len())?;
        let (mut u, mut f) = (finest.clone(), ctx.buffer_from(f)?);
        // The ops on the way down, and those on the way up for each level.
        let (mut ops, mut ascent) = (Vec::new(), Vec::new());
        loop {
            let (launch, spare) = (cells(side), zeros(u.len())?);
            // SAFETY: the three grids are apart, and have `side` by `side` cells.
            let sweeps = unsafe {
                [
                    relax.call(launch, (&spare, &u, &f, side)),
                    relax.call(launch, (&u, &spare, &f, side)),
                ]
            };
            if side == COARSEST {
                (0..COARSEST_PAIRS).for_each(|_| ops.extend(sweeps.clone()));
                break;
            }
            let (coarse_u, coarse_f) = (zeros(u.len() / 4)?, zeros(u.len() / 4)?);
            ops.extend(sweeps.clone());
            let [there, back] = sweeps;
            // SAFETY: as above, and the coarse grids have half the side.
            unsafe {
                ops.push(defect.call(launch, (&spare, &u, &f, side)));
                ops.push(restrict.call(cells(side / 2), (&coarse_f, &coarse_u, &spare, side / 2)));
                ascent.push([prolong.call(launch, (&u, &coarse_u, side)), there, back]);
            }
            (u, f, side) = (coarse_u, coarse_f, side / 2);
        }
        ops.extend(ascent.into_iter().rev().flatten());
        Ok(Self { ops, u: finest })
    }

    pub fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        let mut ops = self.ops.iter();
        ops.try_for_each(|op| q.enqueue(op.clone()).map(drop))
    }
}
