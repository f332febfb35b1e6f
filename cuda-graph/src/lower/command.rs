//! Turns one op into a driver command.

use std::ffi::c_void;
use std::ptr;

use super::conditions::Handles;
use crate::error::{Error, Result};
use crate::op::{Captured, Form, KernelCall, MAX_TYPED_ARGS, Op, Work};
use crate::optimize::Task;
use crate::raw::{Command, KernelLaunch};
use crate::resource::Entry;

impl Op {
    /// Lends out the op as a driver command. It must have been prepared, and not be nested.
    #[inline(always)]
    pub(super) fn with_command<R>(
        &self,
        task: Task,
        handles: &Handles<'_>,
        run: impl FnOnce(&Command<'_>) -> Result<R>,
    ) -> Result<R> {
        let command = match &self.work {
            Work::Kernel(call) if !call.launch.is_empty => {
                return with_launch(
                    call,
                    task.entry(call)?,
                    self.stream_priority.into(),
                    handles,
                    run,
                );
            }
            _ if self.form() == Form::Empty => Command::Empty,
            Work::Copy(copy) => Command::Copy(copy.volume()),
            Work::Fill(fill) => Command::fill(
                fill.to.address,
                fill.value,
                fill.element,
                fill.to.bytes / fill.element as usize,
            ),
            Work::Host(callback) => Command::host(&**callback),
            Work::Record(event) => Command::Record(event.raw()),
            Work::Wait(event) => Command::Wait(event.raw()),
            _ => match self.foreign().map(|foreign| &foreign.captured) {
                Some(Captured::Apart(graph)) => Command::Child(graph),
                _ => {
                    return Err(Error::unsupported(
                        "it exists only in the graph that it was recorded in",
                    ));
                }
            },
        };
        run(&command)
    }

    /// Gives the copy of the kernel that `task` runs, if it runs one, the original's attributes.
    pub(super) fn share_attributes(&self, task: Task) -> Result<()> {
        match self.kernel().filter(|_| task.is_linked()) {
            Some(call) => call.function.share_attributes(&task.entry(call)?.raw),
            None => Ok(()),
        }
    }
}

#[inline(always)]
pub(super) fn with_launch<R>(
    call: &KernelCall,
    entry: &Entry,
    stream_priority: i32,
    handles: &Handles<'_>,
    run: impl FnOnce(&Command<'_>) -> Result<R>,
) -> Result<R> {
    let count = call.args.len() + entry.variables.len();
    let (mut few, mut many) = ([ptr::null::<c_void>(); MAX_TYPED_ARGS], Vec::new());
    let arguments = few.get_mut(..count).unwrap_or_else(|| {
        many.resize(count, ptr::null());
        &mut many
    });
    for (argument, arg) in arguments.iter_mut().zip(&call.args) {
        *argument = arg.location().or_else(|condition| {
            handles
                .get(condition)
                .map(|handle| ptr::from_ref(handle).cast())
        })?;
    }
    for (argument, address) in arguments.iter_mut().rev().zip(entry.variables.iter().rev()) {
        *argument = ptr::from_ref(address).cast();
    }
    run(&Command::Kernel(KernelLaunch {
        function: &entry.raw,
        geometry: &call.launch.geometry,
        stream_priority,
        arguments,
    }))
}
