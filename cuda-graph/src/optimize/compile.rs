//! The step that compiles the edited kernels of a plan.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use super::{Planned, Task};
use crate::error::{Error, Result};
use crate::op::KernelCall;
use crate::resource::Function;

pub(super) struct Failure {
    pub(super) function: Arc<Function>,
    error: Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, error } = self;
        write!(f, "kernel `{}` runs unedited: {error}", function.name)
    }
}

/// Makes [`Task::function`] give the function that the plan means, for every task. Each kernel that
/// fails is tried and listed once.
pub(super) fn all(top: Planned<'_>) -> Vec<Failure> {
    let (mut levels, mut failures, mut failed) = (vec![top], Vec::new(), HashSet::new());
    while let Some(level) = levels.pop() {
        for task in level.tasks() {
            levels.extend(level.bodies(task.op as usize));
            if let Some(call) = level.work(task).kernel()
                && !failed.contains(&Arc::as_ptr(&call.function))
                && let Err(error) = one(task, call)
            {
                failed.insert(Arc::as_ptr(&call.function));
                let function = Arc::clone(&call.function);
                failures.push(Failure { function, error });
            }
        }
    }
    failures
}

pub(super) fn one(task: Task, call: &KernelCall) -> Result<()> {
    let Some(trigger) = task.edit(call) else {
        return Ok(());
    };
    let (copy, geometry) = (call.function.compile(trigger)?, &call.launch.geometry);
    copy.allow_shared(geometry.shared)?;
    if copy.takes(geometry) {
        return Ok(());
    }
    Err(Error::unsupported(format_args!(
        "its copy needs more registers, and so allows only {} threads a block",
        copy.raw.max_threads
    )))
}
