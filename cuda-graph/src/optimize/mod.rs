//! From a program to a plan for running it.
//!
//! Planning is pure: it reads the program, the [`Facts`] and the [`Choices`]. Only gathering the
//! facts and compiling call the driver.

mod compile;
mod cost;
mod facts;
mod links;
mod needs;
mod options;
mod ordering;
mod plan;
mod reason;
mod triggers;
mod verify;

use std::collections::BTreeSet;

pub(crate) use options::Choices;
pub use options::{EarlyTrigger, OptimizeOptions};
pub(crate) use plan::{Plan, Planned, Task};
pub use reason::FullEdgeReason;

use crate::error::Result;
use crate::op::Program;
use crate::order::Touch;
use crate::resource::Context;
use facts::Facts;
use needs::Needs;
use plan::Tasks;

/// What the passes read about one level: the top of a graph, or one body.
struct Input<'a> {
    program: &'a Program,
    facts: &'a Facts<'a>,
    options: OptimizeOptions,
    /// The numbers of the ops that may have no programmatic edges.
    unlinked: &'a BTreeSet<u32>,
    needs: Needs,
}

const PASSES: [fn(&Input<'_>, &mut Tasks); 3] = [ordering::run, links::run, triggers::run];

/// Plans `program`, and compiles the kernels that the plan needs.
pub(crate) fn optimize(context: &Context, program: &Program, choices: Choices) -> Result<Plan> {
    let mut facts = Facts::gather(context, program.ops())?;
    let mut logs = Vec::new();
    // Each round that fails rules another kernel out, so this ends.
    loop {
        let tasks = plan(program, &facts, choices.options, &choices.unlinked);
        let failures = compile::all(Planned::new(program, &tasks));
        if failures.is_empty() {
            return Ok(Plan::new(tasks, choices, logs));
        }
        for failure in failures {
            facts.rule_out(&failure.function);
            logs.push(failure.to_string());
        }
    }
}

fn plan(
    program: &Program,
    facts: &Facts<'_>,
    options: OptimizeOptions,
    unlinked: &BTreeSet<u32>,
) -> Tasks {
    let input = Input {
        program,
        facts,
        options,
        unlinked,
        needs: Needs::of(program, facts),
    };
    let mut tasks = Tasks::new(&input.needs.outline, facts.memset());
    for pass in PASSES {
        pass(&input, &mut tasks);
        if cfg!(debug_assertions) {
            let verdict = verify::level(program, &input.needs, &tasks, facts, options);
            assert_eq!(verdict, Ok(()), "a pass of the optimizer is wrong");
        }
    }
    drop(input);

    // A child's ops have numbers of their own, and cannot be disabled.
    let none = BTreeSet::new();
    for (index, op) in program.ops().enumerate() {
        let unlinked = op.control().map_or(&none, |_| unlinked);
        let bodies = op.bodies().iter();
        let bodies = Vec::from_iter(bodies.map(|body| plan(body, facts, options, unlinked)));
        if !bodies.is_empty() {
            tasks.bodies.insert(index, bodies);
        }
    }
    tasks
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
