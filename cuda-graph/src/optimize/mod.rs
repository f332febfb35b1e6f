//! From a program to a plan for running it.
//!
//! Planning is pure: it reads the program, the [`Facts`] and the [`Choices`]. Only gathering the
//! facts and compiling call the driver.

mod compile;
mod cost;
mod facts;
mod frame;
mod level;
mod links;
mod merging;
mod needs;
mod options;
mod ordering;
mod plan;
mod reason;
mod specializing;
mod triggers;
mod verify;
mod written;

use std::cell::RefCell;
use std::collections::BTreeSet;

pub(crate) use merging::Merge;
pub(crate) use options::Choices;
pub use options::{EarlyTrigger, OptimizeOptions};
pub(crate) use plan::{Generated, Plan, Planned, Task};
pub use reason::{FullEdgeReason, UnmergedReason};

use crate::error::Result;
use crate::op::Program;
use crate::order::Touch;
use crate::resource::Context;
use facts::Facts;
use level::Level;
use merging::Merger;
use needs::Needs;
use plan::Tasks;
use specializing::Specials;

/// What the passes read about one level: the top of a graph, or one body.
struct Input<'a> {
    program: &'a Program,
    facts: &'a Facts<'a>,
    options: OptimizeOptions,
    /// The numbers of the ops that may have no programmatic edges.
    unlinked: &'a BTreeSet<u32>,
    /// Of its launches.
    needs: Needs,
    specials: &'a RefCell<Specials>,
}

const PASSES: [fn(&Input<'_>, &mut Tasks); 4] =
    [ordering::run, links::run, triggers::run, specializing::run];

/// Plans `program`, and compiles the kernels that the plan needs.
pub(crate) fn optimize(context: &Context, program: &Program, choices: Choices) -> Result<Plan> {
    let mut facts = Facts::of_graph(context, program, choices.options)?;
    let mut compiler = compile::Compiler::new(choices.options.specialize);
    // Each round that fails rules another rewrite out, so this ends.
    loop {
        let mut planner = Planner {
            facts: &facts,
            options: choices.options,
            merger: Merger::default(),
            specials: RefCell::default(),
        };
        let mut tasks = planner.plan(program, [&choices.unlinked, &choices.apart]);
        drop(planner);
        if compiler.run(program, &mut tasks, &mut facts) {
            tasks.frame = frame::kernel_for(context, program, &tasks, choices.options)?;
            return Ok(Plan::new(tasks, choices, compiler.into_logs()));
        }
    }
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    options: OptimizeOptions,
    merger: Merger,
    specials: RefCell<Specials>,
}

impl Planner<'_> {
    /// `numbers` are [`Choices::unlinked`] and [`Choices::apart`].
    fn plan(&mut self, program: &Program, numbers: [&BTreeSet<u32>; 2]) -> Tasks {
        let mut tasks = self.level(program, numbers);
        // A child's ops have numbers of their own, and cannot be disabled.
        let none = BTreeSet::new();
        for (index, op) in program.ops().enumerate() {
            let numbers = op.control().map_or([&none; 2], |_| numbers);
            let bodies = Vec::from_iter(op.bodies().iter().map(|body| self.plan(body, numbers)));
            if !bodies.is_empty() {
                tasks.bodies.insert(index, bodies);
            }
        }
        tasks
    }

    /// Apart from [`Self::plan`], which recurses, since this needs much stack.
    #[inline(never)]
    fn level(&mut self, program: &Program, numbers: [&BTreeSet<u32>; 2]) -> Tasks {
        let (facts, options) = (self.facts, self.options);
        let mut needs = Needs::of(program, facts);
        let level = Level {
            program,
            needs: &needs,
            facts,
            options,
        };
        let merging = self.merger.run(&level, numbers);
        if !merging.tasks.is_empty() {
            needs = needs
                .regrouped(&merging.tasks)
                .expect("ops are merged only within a stretch");
        }
        let mut tasks = Tasks::new(&needs.outline, facts.transfers(), merging);
        tasks.is_entangled |= options.late_wait;
        let input = Input {
            program,
            facts,
            options,
            unlinked: numbers[0],
            needs,
            specials: &self.specials,
        };
        for pass in PASSES {
            pass(&input, &mut tasks);
            if cfg!(debug_assertions) {
                let verdict = verify::level(program, &tasks, facts, options);
                assert_eq!(verdict, Ok(()), "a pass of the optimizer is wrong");
            }
        }
        tasks
    }
}

/// What planning takes each op of the top level, with all inside it, to read and write.
pub(crate) fn touches(context: &Context, program: &Program) -> Result<Vec<Vec<Touch>>> {
    let facts = Facts::gather(context, program.ops())?;
    let mut all = vec![Vec::new(); program.len()];
    for (op, touches) in program.ops().zip(&mut all) {
        facts.touches(op, touches);
    }
    Ok(all)
}
