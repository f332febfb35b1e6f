//! Turns a task with a generated kernel into a driver command.

use super::command::with_launch;
use super::conditions::Handles;
use crate::error::{Error, Result};
use crate::op::{Op, Program, Value};
use crate::optimize::{Merge, Planned, Task, UnmergedReason};
use crate::raw::{Command, KernelLaunch, RawNode};

/// The most that a kernel's parameters can have.
const MAX_PARAMETER_BYTES: usize = 32_764;

impl Planned<'_> {
    /// Lends out a generated task as a command, with the values that its ops have now. This
    /// allocates nothing.
    #[inline(never)]
    pub(super) fn with_generated(
        self,
        task: Task,
        handles: Handles<'_>,
        run: &mut dyn FnMut(&Command<'_>) -> Result<RawNode>,
    ) -> Result<RawNode> {
        let op = self.program.op(task.op as usize);
        match (self.merge(task), op.kernel()) {
            (Some(merge), _) => with_merged(self.program, merge, op, run),
            (None, Some(call)) => {
                let entry = self.entry(task, call)?;
                call.function.share_attributes(&entry.raw)?;
                with_launch(call, entry, op.stream_priority.into(), &handles, run)
            }
            _ => op.with_command(task, &handles, run),
        }
    }
}

fn with_merged(
    program: &Program,
    merge: &Merge,
    first: &Op,
    run: &mut dyn FnMut(&Command<'_>) -> Result<RawNode>,
) -> Result<RawNode> {
    let kernel = merge
        .kernel
        .as_ref()
        .ok_or_else(|| Error::unsupported(UnmergedReason::EditFailed))?;
    let mut bytes = [0u8; MAX_PARAMETER_BYTES];
    bytes[..kernel.parameters.len()].copy_from_slice(&kernel.parameters);
    for (member, offsets) in merge.members.iter().zip(&kernel.offsets) {
        let (op, sizes) = (program.op(member.op as usize), member.parameter_sizes());
        let mut put = |index: usize, value: &[u8]| {
            bytes[offsets[index]..][..sizes[index]].copy_from_slice(&value[..sizes[index]]);
        };
        let Some(call) = op.kernel() else {
            let words = op.transfer_words().into_iter().flatten();
            words
                .enumerate()
                .for_each(|(index, word)| put(index, &word.to_le_bytes()));
            continue;
        };
        for (index, arg) in call.args.iter().enumerate() {
            match &arg.0 {
                Value::Memory { span, .. } => put(index, &span.address.to_le_bytes()),
                _ => put(index, arg.value_bytes()),
            }
        }
    }
    run(&Command::Kernel(KernelLaunch {
        function: &kernel.entry.raw,
        geometry: &kernel.geometry,
        stream_priority: first.stream_priority.into(),
        arguments: &[bytes.as_ptr().cast()],
    }))
}
