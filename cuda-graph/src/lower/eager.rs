//! Runs one op on a stream, at once.

use std::sync::Arc;

use super::Lowered;
use super::conditions::Handles;
use crate::error::Result;
use crate::op::{CopyWork, Op, Pending, Program, Work};
use crate::optimize::{Planned, Task};
use crate::raw::{self, ExecFlags};
use crate::resource::StreamCore;
use crate::timeline::Claim;
use crate::util::Attempt;

/// Runs `op` on a stream, and returns the number of its submission.
#[inline(always)]
pub(crate) fn run(stream: &StreamCore, mut op: Op) -> Result<u64> {
    let number = submit(stream, &mut op).cannot(format_args!("enqueue {op}"))?;
    match op.work {
        Work::Kernel(call) if op.extras.is_none() => call.hand_to(&stream.timeline, number),
        _ => stream.timeline.hold(number, op),
    }
    stream.after_submission(number);
    Ok(number)
}

#[inline(always)]
fn submit(stream: &StreamCore, op: &mut Op) -> Result<u64> {
    raw::refuse_in_callback()?;
    if let Work::Pending(Pending::Peer(copy)) = &op.work {
        return submit_between_devices(stream, copy);
    }
    op.prepare(&stream.context)?;
    let mut claims = Vec::new();
    op.claims(|it| claims.push(it.share()));
    if op.nested().is_some() {
        return submit_as_graph(stream, op, &claims);
    }
    stream.timeline.submit(&claims, |raw| {
        // SAFETY: the op has been checked, and `run` holds it until it has finished.
        op.with_command(Task::plain(0), &Handles::default(), |command| unsafe {
            command.submit(raw)
        })
    })
}

#[cold]
fn submit_between_devices(stream: &StreamCore, copy: &CopyWork) -> Result<u64> {
    copy.check_peer(&stream.context)?;
    let [from, to] = [&copy.from, &copy.to].map(|it| (&*it.memory.context, it.address));
    // SAFETY: the copy has been checked, and `run` holds its op until it has finished.
    stream
        .timeline
        .submit(&[], |raw| unsafe { raw.copy_peer(from, to, copy.to.bytes) })
}

/// Control flow exists only in graphs, so it gets one of its own.
#[inline(never)]
fn submit_as_graph(stream: &StreamCore, op: &Op, claims: &[Arc<dyn Claim>]) -> Result<u64> {
    let mut program = Program::new(stream.context.raw());
    program.push(0, op.clone(), &[], &[]);
    let mut exec = Lowered::new(Planned::as_recorded(&program))?.instantiate(
        &stream.context,
        &program,
        ExecFlags::default(),
    )?;
    // SAFETY: the op has been checked, and `run` holds it until it has finished.
    stream
        .timeline
        .submit(claims, |raw| unsafe { exec.launch(raw) })
}
