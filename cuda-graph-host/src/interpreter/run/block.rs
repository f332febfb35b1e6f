//! Blocks and clusters: whose turn it is, and their barriers.

use super::paths::{State, Warp};
use super::warp::{Running, Stop};
use super::{Launch, Machine, Outcome};
use crate::interpreter::code::{Action, Poll, SHARED_START};
use crate::interpreter::registers::{Mask, WARP_SIZE, members};
use crate::memory::JUNK;
use crate::race::{BlockLog, coordinates, describe_thread};
use crate::types::CUresult;

pub const BARRIERS: usize = 16;

/// Blocks that run together. A launch with no clusters has one in each.
pub struct Cluster {
    blocks: Vec<(Block, Vec<Warp>)>,
    common: Common,
}

/// What the blocks of a cluster share.
#[derive(Default)]
pub struct Common {
    pub place: [u32; 3],
    /// By rank.
    pub shared: Vec<Vec<u8>>,
    pub live_threads: u32,
    /// The threads at the cluster's barrier, and how often it has completed.
    pub arrivals: u32,
    pub phase: u32,
}

pub struct Block {
    pub place: [u32; 3],
    /// Its place, counted along the grid.
    pub index: u64,
    pub rank: usize,
    /// `None` if races between its warps are not looked for.
    pub log: Option<BlockLog>,
    live: Mask,
    barriers: [Barrier; BARRIERS],
}

/// Warps that have come to a barrier.
#[derive(Clone, Copy, Default)]
struct Barrier {
    arrived: Mask,
    /// Those of them that wait for it.
    waiting: Mask,
    /// How many it needs, or `None` for the whole block.
    needed: Option<u32>,
    /// For a reduction, how many threads have come, and in how many the predicate held.
    threads: u32,
    ayes: u32,
    is_past_wait: bool,
}

/// All the live lanes of a warp, at one barrier.
pub struct Arrival {
    pub number: usize,
    pub threads: Option<u32>,
    pub waits: bool,
    pub ayes: u32,
}

impl Cluster {
    pub fn new(launch: &Launch<'_>, index: u64) -> Self {
        let (place, size) = (coordinates(index, launch.clusters()), launch.cluster_size());
        let (count, threads): (u32, u32) = (size.iter().product(), launch.block.iter().product());
        let warps = threads.div_ceil(WARP_SIZE as u32);
        let block = |rank: u32| {
            let within = coordinates(rank.into(), size);
            let place: [u32; 3] =
                std::array::from_fn(|axis| place[axis] * size[axis] + within[axis]);
            let ([x, y, z], [width, height, _]) =
                (place.map(u64::from), launch.grid.map(u64::from));
            let block = Block {
                place,
                index: (z * height + y) * width + x,
                rank: rank as usize,
                log: (launch.checks_races && warps > 1).then(BlockLog::default),
                live: Mask::MAX >> (32 - warps),
                barriers: Default::default(),
            };
            let warp = |index: u32| Warp::new(index, (threads - 32 * index).min(32));
            (block, (0..warps).map(warp).collect())
        };
        let bytes = launch.program.shared_end - SHARED_START + launch.shared_bytes;
        Self {
            blocks: (0..count).map(block).collect(),
            common: Common {
                place,
                shared: vec![vec![JUNK; bytes as usize]; count as usize],
                live_threads: count * threads,
                ..Common::default()
            },
        }
    }

    /// Gives each block a turn, and tells whether all have ended.
    pub fn run(&mut self, machine: &mut Machine<'_>) -> Outcome<bool> {
        for (block, warps) in &mut self.blocks {
            block.run(warps, &mut self.common, machine)?;
        }
        Ok(self.common.live_threads == 0)
    }
}

impl Block {
    /// Runs until the block has ended, or one of its warps may be waiting for another block.
    fn run(
        &mut self,
        warps: &mut [Warp],
        cluster: &mut Common,
        machine: &mut Machine<'_>,
    ) -> Outcome {
        let mut has_yielded = false;
        while self.live != 0 && !has_yielded {
            let ready = self
                .barriers
                .iter()
                .fold(self.live, |ready, it| ready & !it.waiting);
            if ready == 0 {
                let stuck = &warps[self.live.trailing_zeros() as usize];
                return Err(self.deadlock(stuck, machine.launch));
            }
            for index in members(ready) {
                let warp = &mut warps[index];
                match (Running {
                    machine,
                    cluster,
                    block: self,
                    warp,
                })
                .run()?
                {
                    Stop::Yielded => has_yielded = true,
                    Stop::Stuck => return Err(self.deadlock(&warps[index], machine.launch)),
                    Stop::Arrived(arrival) => {
                        self.arrive(&mut warps[index], &arrival);
                        self.try_release(arrival.number, warps, machine)?;
                    }
                    Stop::Ended => {
                        self.live &= !(1 << index);
                        for number in 0..BARRIERS {
                            if self.barriers[number].arrived != 0 {
                                self.try_release(number, warps, machine)?;
                            }
                        }
                    }
                }
            }
            // Fences and barriers fill it too, even with no access between them.
            if self.log.as_ref().is_some_and(BlockLog::is_full) {
                self.check(machine)?;
            }
        }
        if self.live == 0 {
            self.check(machine)
        } else {
            Ok(())
        }
    }

    fn arrive(&mut self, warp: &mut Warp, arrival: &Arrival) {
        let barrier = &mut self.barriers[arrival.number];
        barrier.arrived |= 1 << warp.index;
        barrier.needed = arrival.threads.map(|it| it.div_ceil(WARP_SIZE as u32));
        barrier.threads += warp.live.count_ones();
        barrier.ayes += arrival.ayes;
        barrier.is_past_wait |= warp.past_wait != 0;
        if let Some(log) = &mut self.log {
            log.arrive(warp.index as usize, arrival.number);
        }
        if arrival.waits {
            barrier.waiting |= 1 << warp.index;
        } else {
            warp.paths.iter_mut().for_each(|path| path.resume());
        }
    }

    fn try_release(
        &mut self,
        number: usize,
        warps: &mut [Warp],
        machine: &mut Machine<'_>,
    ) -> Outcome {
        let barrier = self.barriers[number];
        // Warps that have ended count as having arrived, once only they are missing.
        let has_all = self.live & !barrier.arrived == 0;
        let count = if has_all {
            warps.len() as u32
        } else {
            barrier.arrived.count_ones()
        };
        if count < barrier.needed.unwrap_or(warps.len() as u32) {
            return Ok(());
        }
        self.barriers[number] = Barrier::default();
        let program = machine.launch.program;
        for index in members(barrier.waiting) {
            let warp = &mut warps[index];
            if barrier.is_past_wait {
                warp.past_wait = Mask::MAX;
            }
            for path in &mut warp.paths {
                if let Action::Barrier(at) = &program.steps[path.step as usize].action
                    && let Some((to, poll, _)) = at.reduction
                {
                    let result = match poll {
                        Poll::All => (barrier.ayes == barrier.threads).into(),
                        Poll::Any => (barrier.ayes > 0).into(),
                        Poll::Count => barrier.ayes.into(),
                    };
                    path.frame.registers(&mut warp.rows, program).set(
                        to,
                        path.lanes,
                        &[result; 32],
                    );
                }
                path.resume();
            }
        }
        if barrier.waiting == self.live {
            return self.check(machine);
        }
        if let Some(log) = &mut self.log {
            log.release(number, barrier.waiting);
        }
        Ok(())
    }

    /// Looks for a race among the accesses since the last check, and forgets them.
    pub fn check(&mut self, machine: &mut Machine<'_>) -> Outcome {
        match self.log.as_mut().and_then(BlockLog::check) {
            Some([first, second]) => machine.race(first, second, "no barrier is between them"),
            None => Ok(()),
        }
    }

    fn deadlock(&self, warp: &Warp, launch: &Launch<'_>) -> Box<super::Fault> {
        let waits = warp.paths.iter().take(2).map(|path| {
            let thread = 32 * warp.index + path.lanes.trailing_zeros();
            let thread = describe_thread(thread, self.index, launch.grid, launch.block);
            let place = launch.program.place(path.step);
            match path.state {
                State::AtBarrier => format!("{thread} waits at the barrier at {place}"),
                _ => format!("{thread} waits for other lanes of its warp at {place}"),
            }
        });
        let cause = format!("can never go on: {}", Vec::from_iter(waits).join(", and "));
        launch.fault(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, cause)
    }
}
