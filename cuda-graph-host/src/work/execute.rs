//! Gives a launch to the interpreter, with the memory and the conditions that it may reach.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::driver::Driver;
use crate::handle::Handle;
use crate::interpreter::{self, Device, Launch};
use crate::kernel::{Geometry, Kernel};
use crate::memory::{Kind, Memory};
use crate::race::{Expectation, Footprint};
use crate::status::{ILLEGAL_ADDRESS, Outcome, explain, violation};

/// What work can tell of the launch that it is part of.
#[derive(Default)]
pub struct Surroundings {
    /// The values of a graph's condition handles.
    pub conditions: FxHashMap<Handle, u32>,
    pub races: Expectation,
    /// Whether the work should leave its footprint.
    pub is_watched: bool,
    pub footprint: Option<Footprint>,
}

struct Reach<'a> {
    memory: &'a Memory,
    device: usize,
    surroundings: &'a mut Surroundings,
}

impl Device for Reach<'_> {
    fn allocation(&self, address: u64) -> Result<Range<u64>, &'static str> {
        let found = self
            .memory
            .near(address as usize)
            .ok_or("is in no allocation")?;
        match self.memory.mapped(found.address, found.size) {
            None => Err("is not in live memory"),
            Some(_) if found.kind != Kind::Pinned && found.device != self.device => {
                Err("is on another device")
            }
            Some(_) => Ok(found.address as u64..(found.address + found.size) as u64),
        }
    }

    fn set_condition(&mut self, handle: u64, value: u32) -> bool {
        let slot = self
            .surroundings
            .conditions
            .get_mut(&Handle(handle as usize));
        slot.map(|slot| *slot = value).is_some()
    }

    fn allows_race(&mut self, description: &str) -> bool {
        self.surroundings.races.allows(description)
    }
}

impl Driver {
    pub fn run_kernel(&mut self, kernel: &Kernel, surroundings: &mut Surroundings) -> Outcome {
        let (function, program) = (&kernel.function, kernel.function.program());
        if !self.modules.live.contains_key(&function.module) {
            let cause = format_args!(
                "kernel `{}` runs after its module was unloaded",
                program.name
            );
            return Err(violation(ILLEGAL_ADDRESS, cause));
        }
        let variables = program
            .uses_variables
            .then(|| self.variables(function.module))
            .transpose()?;
        let Geometry {
            grid,
            block,
            shared_bytes,
        } = kernel.geometry;
        let launch = Launch {
            program,
            grid,
            block,
            cluster: kernel.attributes.cluster,
            shared_bytes,
            cooperative: kernel.attributes.cooperative,
            arguments: kernel.arguments.bytes(),
            variables: variables.as_deref().unwrap_or_default(),
            step_budget: self.settings.steps,
            checks_races: self.settings.checks_races,
            keeps_accesses: surroundings.is_watched || self.touched.is_some(),
        };
        let mut reach = Reach {
            memory: &self.memory,
            device: function.device,
            surroundings,
        };
        let trace = interpreter::run(&launch, &mut reach, &mut self.scratch).map_err(|fault| {
            // A kernel may mean to trap, and a GPU reports that too.
            match fault.is_deliberate {
                true => explain(fault.code, &fault.cause),
                false => violation(fault.code, &fault.cause),
            }
        })?;
        if launch.keeps_accesses {
            let footprint = Footprint::of_kernel(
                Arc::clone(program),
                [grid, block],
                trace.accesses,
                trace.has_waited,
            );
            if let Some(touched) = &mut self.touched {
                touched.extend(footprint.ranges());
            }
            surroundings.footprint = Some(footprint);
        }
        Ok(())
    }
}
