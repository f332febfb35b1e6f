//! Whether a plan gets a frame: a kernel that does nothing before its first launches, and one after
//! its last.
//!
//! Each branch that runs from a graph's beginning or to its end costs the driver up to a microsecond
//! of host time at every launch, while those between one first and one last kernel cost it none.

use super::OptimizeOptions;
use super::plan::{Task, Tasks};
use crate::error::Result;
use crate::op::{Builtin, Form, Op, Program};
use crate::resource::Context;

/// With two ends a frame lost up to 1 µs a replay, and with three it tied.
const FEWEST_ENDS: usize = 4;
/// With more, a frame saves under 1% of a replay, and it slows the instantiation of very large graphs.
const MOST_TASKS: usize = 4096;

/// The frame's kernel, if the top level is to have one.
pub(super) fn kernel_for(
    context: &Context,
    program: &Program,
    tasks: &Tasks,
    options: OptimizeOptions,
) -> Result<Option<Op>> {
    if !options.programmatic || tasks.all.len() > MOST_TASKS {
        return Ok(None);
    }
    let ends = tasks.dag.sources().len().max(tasks.dag.sinks().len());
    // Beside copies to or from the host, a frame lost. It has no priority, and so could hold back
    // kernels that have one.
    let suits = |task: &Task| {
        let op = program.op(task.op as usize);
        let is_kernel = task.is_generated() || task.is_linked() || op.form() == Form::Kernel;
        is_kernel && !op.sets_priority()
    };
    match ends >= FEWEST_ENDS && tasks.all.iter().all(suits) {
        true => Builtin::frame(context),
        false => Ok(None),
    }
}
