//! What running a graph does, as far as that matters for running it again.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_graph_ptx::ir::{Instruction, Operand, StatementKind};

use crate::error::{Error, Result};
use crate::op::{Op, Program, Work};
use crate::order::Touch;
use crate::resource::{Function, UNLOCATED};

/// Functions of the driver's that leave nothing behind, unless the context is lost anyway.
const HARMLESS: [&str; 2] = ["__assertfail", "cudaGraphSetConditional"];

/// Of one op of the top level, with all inside it.
pub(super) struct Effects {
    pub(super) touches: Vec<Touch>,
    /// Whether its results may depend on the order in which threads run.
    pub(super) has_atomics: bool,
    /// A kernel in it, and a function outside its module that it calls.
    outside_call: Option<(String, String)>,
}

/// What a kernel's PTX shows.
#[derive(Default)]
struct Reading {
    has_atomics: bool,
    outside_call: Option<String>,
}

/// `touches` has those of each op of the top level.
pub(super) fn of(program: &Program, touches: Vec<Vec<Touch>>) -> Vec<Effects> {
    let (mut kernels, mut all) = (HashMap::new(), Vec::new());
    for (top, touches) in program.ops().zip(touches) {
        let (mut has_atomics, mut outside_call) = (false, None);
        top.walk(&mut |op| {
            let Some(call) = op.kernel() else { return };
            let reading = kernels.entry(Arc::as_ptr(&call.function));
            let reading = reading.or_insert_with(|| read(&call.function));
            has_atomics |= reading.has_atomics || op.pointees().any(|it| it.is_atomic());
            if let (None, Some(callee)) = (&outside_call, &reading.outside_call) {
                outside_call = Some((op.to_string(), callee.clone()));
            }
        });
        all.push(Effects {
            touches,
            has_atomics,
            outside_call,
        });
    }
    all
}

fn read(kernel: &Function) -> Reading {
    let analysis = kernel.analysis().ok();
    let functions = analysis.and_then(|it| it.functions(&kernel.name));
    let (functions, mut reading) = (functions.unwrap_or_default(), Reading::default());
    let is_known =
        |name: &str| HARMLESS.contains(&name) || functions.iter().any(|it| &*it.name == name);
    for statement in functions.iter().flat_map(|it| it.statements()) {
        let StatementKind::Instruction(instruction) = &statement.kind else {
            continue;
        };
        reading.has_atomics |= matches!(instruction.opcode, "atom" | "red");
        if let Some(callee) = callee(instruction).filter(|name| !is_known(name)) {
            let name = if callee == "vprintf" {
                "printf"
            } else {
                callee
            };
            reading.outside_call = Some(name.into());
        }
    }
    reading
}

/// The function that a direct call names. An indirect one also names a prototype or a table.
fn callee(instruction: &Instruction) -> Option<&str> {
    let operands = instruction.operands.iter();
    let mut targets = operands.filter(|it| !matches!(it, Operand::List(_)));
    match (instruction.opcode, targets.next(), targets.next()) {
        ("call", Some(Operand::Name(name)), None) => Some(name),
        _ => None,
    }
}

/// Refuses a program whose runs leave something behind that cannot be put back. If memory
/// `may_change`, so may variables.
pub(super) fn refuse_lasting(program: &Program, all: &[Effects], may_change: bool) -> Result<()> {
    let is_unlocated = |it: &Touch| it.writes && it.start >= UNLOCATED;
    for (top, effects) in program.ops().zip(all) {
        let cause = if let Some(op) = top.find(|op| matches!(op.work, Work::Host(_))) {
            format!("{op} runs code on the host")
        } else if let Some(op) = top.find(Op::is_opaque) {
            format!("{op} is opaque until it has ranges, or `Lift` has its PTX or your word for it")
        } else if let Some(op) = top.find(|op| op.hidden_accesses().is_some()) {
            format!("{op} may touch memory that it does not declare")
        } else if let Some((kernel, callee)) = &effects.outside_call {
            format!("{kernel} calls `{callee}`")
        } else if !may_change && effects.touches.iter().any(is_unlocated) {
            format!("{top} may write a module variable whose address is not known")
        } else {
            continue;
        };
        return Err(Error::unsupported(format_args!(
            "{cause}, so its runs cannot be undone; if they may be repeated, set \
             `TuneOptions::repeat_side_effects`, or else use `optimize`, which runs nothing"
        )));
    }
    Ok(())
}

/// Refuses a program that may wait for a signal, which nothing sends while it is tuned.
pub(super) fn refuse_polling(program: &Program) -> Result<()> {
    // What looks like a lock is a handshake, if the host can reach it.
    let updates_host_memory = |op: &Op| {
        let mut updated = op.pointees().filter(|it| it.writes() && !it.is_output());
        updated.any(|it| it.span.memory.is_on_host())
    };
    // The blocks of a cooperative launch poll for each other.
    let polls = |op: &Op| {
        let call = op.kernel().filter(|it| !it.launch.geometry.cooperative);
        call.and_then(|it| it.function.accesses())
            .is_some_and(|it| it.awaits_signal || it.polls && updates_host_memory(op))
    };
    program.find(polls).map_or(Ok(()), |op| {
        Err(Error::unsupported(format_args!(
            "{op} may wait in a loop for memory to change, and so might never end; if each of \
             hundreds of runs gets its signal, set `TuneOptions::allow_polling`, or else use \
             `optimize`, which runs nothing"
        )))
    })
}
