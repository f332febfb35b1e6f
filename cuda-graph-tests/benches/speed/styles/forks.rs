//! Branches that the user has put side by side.

use cuda_graph::{
    Buffer, Enqueue, EnqueueExt, Event, InOut, Kernel, Launch, Op, OptimizeOptions, Result, Stream,
};

use super::row::Row;
use crate::Outcome;
use crate::results::Results;
use crate::rig::Rig;

const KERNELS_A_BRANCH: usize = 4;

/// A kernel that takes as long as it is told to.
pub struct Orbits(Kernel<(InOut<f32>, u32, u32)>);

impl Orbits {
    pub const THREADS: usize = 256;

    pub fn load(rig: &Rig) -> Result<Self> {
        let module = rig.ctx.load_module(kernels::styles::ORBITS)?;
        module.kernel("orbit").map(Self)
    }

    /// Enough for 10 µs or more.
    pub fn slow_steps(blocks: u32) -> u32 {
        (400_000 / blocks).clamp(20, 2000)
    }

    /// Updates the part `slot` of `states`, but declares all of it.
    pub fn op(&self, states: &Buffer<f32>, blocks: u32, slot: u32, steps: u32) -> Op {
        assert!((slot as usize + 1) * blocks as usize * Self::THREADS <= states.len());
        let launch = Launch::new(blocks, Self::THREADS as u32);
        // SAFETY: the buffer has that part.
        unsafe { self.0.call(launch, (states, slot, steps)) }
    }
}

fn repeat(q: &mut dyn Enqueue, op: &Op) -> Result<()> {
    (0..KERNELS_A_BRANCH).try_for_each(|_| q.enqueue(op.clone()).map(drop))
}

fn by_fork(q: &mut dyn Enqueue, branches: &[Op]) -> Result<()> {
    q.fork(|fork| {
        branches
            .iter()
            .try_for_each(|op| fork.branch(|q| repeat(q, op)))
    })
}

/// A stream for each branch, which waits for one event and records another, as in CUDA.
struct Streams {
    forked: Event,
    sides: Vec<(Stream, Event)>,
}

impl Streams {
    fn new(rig: &Rig, count: usize, event: impl Fn() -> Result<Event>) -> Result<Self> {
        let sides = (0..count).map(|_| Ok((rig.ctx.stream()?, event()?)));
        Ok(Self {
            forked: event()?,
            sides: sides.collect::<Result<_>>()?,
        })
    }

    fn fork(&self, q: &mut dyn Enqueue, branches: &[Op]) -> Result<()> {
        q.enqueue(Op::record(&self.forked))?;
        for ((side, joined), op) in self.sides.iter().zip(branches) {
            let mut side = side;
            side.enqueue(Op::wait(&self.forked))?;
            repeat(&mut side, op)?;
            side.enqueue(Op::record(joined))?;
        }
        let mut sides = self.sides.iter();
        sides.try_for_each(|(_, joined)| q.enqueue(Op::wait(joined)).map(drop))
    }
}

pub fn all(rig: &Rig, results: &mut Results) -> Outcome {
    let orbits = Orbits::load(rig)?;
    for width in [4, 12, 32] {
        let events = Streams::new(rig, width, || rig.ctx.event())?;
        let internal = Streams::new(rig, width, || rig.ctx.internal_event())?;
        for &blocks in rig.size(&[1, 32, 512, 16384][..], &[2]) {
            let part = blocks as usize * Orbits::THREADS;
            let states = [rig.ctx.buffer_zeroed::<f32>(width * part)?];
            let own = |steps| -> Result<Vec<Op>> {
                let parts = (0..width).map(|at| states[0].slice(at * part..(at + 1) * part));
                parts
                    .map(|it| Ok(orbits.op(&it?, blocks, 0, steps)))
                    .collect()
            };
            let steps = Orbits::slow_steps(blocks);
            let (slow, quick) = (own(steps)?, own(1)?);
            let shared = (0..width as u32).map(|slot| orbits.op(&states[0], blocks, slot, steps));
            let (shared, edge) = (Vec::from_iter(shared), orbits.op(&states[0], 1, 0, 1));

            type Fork<'a> = &'a dyn Fn(&mut dyn Enqueue) -> Result<()>;
            let forks: [(&str, bool, Fork<'_>); 6] = [
                ("fork", false, &|q| by_fork(q, &slow)),
                ("one-array", true, &|q| by_fork(q, &shared)),
                ("events", false, &|q| events.fork(q, &slow)),
                ("internal", false, &|q| internal.fork(q, &slow)),
                ("quick", false, &|q| by_fork(q, &quick)),
                ("quick-events", false, &|q| events.fork(q, &quick)),
            ];
            // At this size a kernel is slow with one step too.
            let count = if blocks > 512 { 4 } else { forks.len() };
            for (kind, trusted, fork) in forks.into_iter().take(count) {
                let row = Row {
                    family: &format!("forks/{kind}-{width}"),
                    blocks,
                    depth: KERNELS_A_BRANCH + 2,
                    buffers: &states,
                    options: OptimizeOptions::new().trust_forks(trusted),
                };
                row.run(rig, results, |q| {
                    q.enqueue(edge.clone())?;
                    fork(q)?;
                    q.enqueue(edge.clone()).map(drop)
                })?;
            }
        }
    }
    Ok(())
}
