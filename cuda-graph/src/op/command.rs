//! Turns one op into a driver command.

use std::ffi::c_void;
use std::ptr;

use super::{Condition, Form, KernelCall, Link, MAX_TYPED_ARGS, Op, Work};
use crate::error::{Error, Result};
use crate::raw::{Command, KernelLaunch};

/// The handles that an op's conditions stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Handles<'a> {
    pub(super) named: &'a [(Condition, u64)],
    pub(super) enclosing: Option<u64>,
}

impl Handles<'_> {
    pub(super) fn get(&self, condition: Condition) -> Result<&u64> {
        let named = || {
            self.named
                .iter()
                .find(|entry| entry.0 == condition)
                .map(|entry| &entry.1)
        };
        let handle = if condition == Condition::ENCLOSING {
            self.enclosing.as_ref()
        } else {
            named()
        };
        handle.ok_or_else(|| Error::invalid("its `Condition` belongs to no branch or loop here; a condition works only inside one graph"))
    }
}

impl Op {
    /// Lends out the op as a driver command. It must have been prepared, and not be nested.
    #[inline(always)]
    pub(super) fn with_command<R>(
        &self,
        link: &Link,
        handles: Handles<'_>,
        run: impl FnOnce(&Command<'_>) -> Result<R>,
    ) -> Result<R> {
        let command = match &self.work {
            Work::Kernel(call) if !call.launch.is_empty => {
                return with_launch(call, link, &handles, run);
            }
            _ if self.form() == Form::Empty => Command::Empty,
            Work::Copy(copy) => Command::Copy(copy.transfer()),
            Work::Fill(fill) => Command::fill(
                fill.to.address,
                fill.value,
                fill.element,
                fill.to.bytes / fill.element as usize,
            ),
            Work::Host(callback) => Command::host(&**callback),
            Work::Record(event) => Command::Record(event.raw()),
            Work::Wait(event) => Command::Wait(event.raw()),
            _ => match self.foreign().and_then(|foreign| foreign.graph.as_ref()) {
                Some(graph) => Command::Child(graph),
                None => {
                    return Err(Error::unsupported(
                        "it exists only in the graph that it was recorded in",
                    ));
                }
            },
        };
        run(&command)
    }
}

#[inline(always)]
fn with_launch<R>(
    call: &KernelCall,
    link: &Link,
    handles: &Handles<'_>,
    run: impl FnOnce(&Command<'_>) -> Result<R>,
) -> Result<R> {
    let function = link.function(call).map_err(Error::unsupported)?;
    let (mut few, mut many) = ([ptr::null::<c_void>(); MAX_TYPED_ARGS], Vec::new());
    let arguments = few.get_mut(..call.args.len()).unwrap_or_else(|| {
        many.resize(call.args.len(), ptr::null());
        &mut many
    });
    for (argument, arg) in arguments.iter_mut().zip(&call.args) {
        *argument = arg.location().or_else(|condition| {
            handles
                .get(condition)
                .map(|handle| ptr::from_ref(handle).cast())
        })?;
    }
    run(&Command::Kernel(KernelLaunch {
        function,
        geometry: &call.launch.geometry,
        arguments,
    }))
}
