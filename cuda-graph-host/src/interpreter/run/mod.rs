//! Runs one launch.
//!
//! A warp runs until it ends, reaches a barrier or seems to be waiting for another thread. A block
//! runs until all of its warps have ended or are waiting so. Only then is another block started
//! beside it, so most launches need the registers of one warp and the shared memory of one block.

mod block;
mod builtin;
mod call;
mod memory;
mod paths;
mod special;
mod warp;

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;

use super::code::Program;
use super::registers::Aligned;
use crate::device::{MAX_BLOCKS_PER_MULTIPROCESSOR, MULTIPROCESSORS};
use crate::race::{Log, Span};
use crate::types::CUresult;
use block::Cluster;

/// What a launch can reach outside itself.
pub trait Device {
    /// The live allocation that holds an address, or what the address is instead.
    fn allocation(&self, address: u64) -> Result<Range<u64>, &'static str>;

    /// Tells whether the graph that is running has this condition.
    fn set_condition(&mut self, handle: u64, value: u32) -> bool;

    /// Tells whether the launch goes on after a race among its own threads.
    fn allows_race(&mut self, description: &str) -> bool;
}

pub struct Launch<'a> {
    pub program: &'a Program,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared_bytes: u32,
    pub cooperative: bool,
    pub arguments: &'a [u8],
    /// The address of each variable of the module.
    pub variables: &'a [u64],
    /// How many instructions its warps may run between them.
    pub step_budget: u64,
    pub checks_races: bool,
    /// Whether the caller wants its accesses to global memory.
    pub keeps_accesses: bool,
}

/// Why a launch stopped.
pub struct Fault {
    pub code: CUresult,
    pub cause: String,
    /// Whether the kernel asked for it, by a trap or an assertion.
    pub is_deliberate: bool,
}

/// What a launch did, as far as its order against others matters.
pub struct Trace {
    /// To global memory, if they were asked for.
    pub accesses: Vec<Span>,
    /// Whether a thread ran `griddepcontrol.wait`.
    pub has_waited: bool,
}

impl Fault {
    fn deliberate(mut self: Box<Self>) -> Box<Self> {
        self.is_deliberate = true;
        self
    }
}

type Outcome<T = ()> = Result<T, Box<Fault>>;

/// What one launch leaves for the next.
#[derive(Default)]
pub struct Scratch {
    /// In ns. It counts steps and sleeps, and never the host's time.
    pub clock: u64,
    register_files: Vec<Vec<Aligned>>,
    accesses: Log,
}

struct Machine<'a> {
    launch: &'a Launch<'a>,
    device: &'a mut dyn Device,
    scratch: &'a mut Scratch,
    steps: u64,
    has_waited: bool,
    /// The allocations that were used last.
    recent: [Range<u64>; 4],
    /// What cooperative groups count a grid's barrier in.
    workspace: Box<[u32; 16]>,
}

pub fn run(launch: &Launch<'_>, device: &mut dyn Device, scratch: &mut Scratch) -> Outcome<Trace> {
    let mut machine = Machine {
        launch,
        device,
        scratch,
        steps: 0,
        has_waited: false,
        recent: Default::default(),
        workspace: Box::default(),
    };
    let outcome = machine.run_grid();
    let accesses = machine.scratch.accesses.take();
    outcome?;
    if launch.checks_races && launch.program.has_noncoherent_loads {
        let stale = crate::race::stale_load(&accesses);
        stale.map_or(Ok(()), |[load, store]| {
            machine.race(
                load,
                store,
                "a load with `.nc` may not see a store of its own launch",
            )
        })?;
    }
    machine.scratch.clock += machine.steps;
    Ok(Trace {
        accesses,
        has_waited: machine.has_waited,
    })
}

impl Launch<'_> {
    fn cluster_size(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    fn clusters(&self) -> [u32; 3] {
        std::array::from_fn(|axis| self.grid[axis] / self.cluster_size()[axis])
    }

    fn keeps_global_accesses(&self) -> bool {
        self.keeps_accesses || self.checks_races && self.program.has_noncoherent_loads
    }

    fn fault(&self, code: CUresult, cause: impl Display) -> Box<Fault> {
        let cause = format!("kernel `{}` {cause}", self.program.name);
        Box::new(Fault {
            code,
            cause,
            is_deliberate: false,
        })
    }
}

impl Machine<'_> {
    fn run_grid(&mut self) -> Outcome {
        let count: u64 = self.launch.clusters().map(u64::from).iter().product();
        let room = (MULTIPROCESSORS * MAX_BLOCKS_PER_MULTIPROCESSOR) as usize;
        let (mut unstarted, mut waiting) = (0..count, VecDeque::new());
        loop {
            let next = (waiting.len() < room).then(|| unstarted.next()).flatten();
            let next = next.map(|index| Cluster::new(self.launch, index));
            let Some(mut cluster) = next.or_else(|| waiting.pop_front()) else {
                return Ok(());
            };
            if !cluster.run(self)? {
                waiting.push_back(cluster);
            }
        }
    }

    fn race(&mut self, first: Span, second: Span, why: &str) -> Outcome {
        let Launch {
            program,
            grid,
            block,
            ..
        } = *self.launch;
        let [first, second] = [first, second].map(|it| it.describe(program, grid, block));
        let cause = format_args!("races with itself: {first}, and {second}; {why}");
        let fault = self.launch.fault(CUresult::CUDA_ERROR_LAUNCH_FAILED, cause);
        if self.device.allows_race(&fault.cause) {
            Ok(())
        } else {
            Err(fault)
        }
    }
}
