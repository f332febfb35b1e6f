//! Tests the user's word on what lifted kernels write.

use std::sync::Arc;

use super::{Finding, FindingKind};
use crate::error::Result;
use crate::graph::Graph;
use crate::op::{Op, Program};
use crate::resource::{Buffer, Span};
use crate::stream::StreamHandle;

/// Runs the graph's ops once, in recorded order, and each vouched-for kernel alone. Gives a finding
/// for each allocation that one changes, though it is taken only to read it.
pub(super) fn run(graph: &Graph, stream: &StreamHandle) -> Result<Vec<Finding>> {
    let vouched = graph.lift_report().map_or(&[][..], |it| it.vouched());
    let mut findings = Vec::new();
    graph.program.check_memory()?;
    level(&graph.program, vouched, stream, &mut findings)?;
    Ok(findings)
}

fn level(
    program: &Program,
    vouched: &[String],
    stream: &StreamHandle,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let is_vouched = |op: &Op| {
        op.kernel_name()
            .is_some_and(|name| vouched.iter().any(|it| it == name))
    };
    let read = |span: &Span| {
        let start = (span.address - span.memory.address) as usize;
        stream.read(&Buffer::whole(Arc::clone(&span.memory)).slice(start..start + span.bytes)?)
    };
    // The ops between two audited ones go as one graph, since they may share a condition.
    let mut pending = Program::new(&program.context);
    for (index, op) in program.ops().enumerate() {
        if op.find(is_vouched).is_none() || op.control().is_some() {
            append(&mut pending, op);
            continue;
        }
        launch(&mut pending, stream)?;
        if let [body] = op.bodies() {
            level(body, vouched, stream, findings)?;
            continue;
        }
        let spans = only_read(op);
        let before: Vec<_> = spans.iter().map(|span| read(span)).collect::<Result<_>>()?;
        append(&mut pending, op);
        launch(&mut pending, stream)?;
        for (span, before) in spans.into_iter().zip(before) {
            if let Some(byte) = read(span)?
                .iter()
                .zip(before)
                .position(|(new, old)| *new != old)
            {
                let message = format_args!(
                    "{op} changed byte {byte} of the {} at {:#x}, in {}, but was vouched only to read \
                     that; vouch for it with `Writes::All` or `Writes::Arguments`",
                    span.bytes, span.address, span.memory
                );
                findings.push(Finding::new(
                    FindingKind::UndeclaredWrite,
                    &[program.id(index)],
                    message,
                ));
            }
        }
    }
    launch(&mut pending, stream)
}

/// The device memory that `op` declares as read, and nowhere as written.
fn only_read(op: &Op) -> Vec<&Span> {
    let (mut read, mut written) = (Vec::new(), Vec::new());
    op.own_spans(|span, writes| if writes { &mut written } else { &mut read }.push(span));
    let is_written = |span: &Span| {
        written
            .iter()
            .any(|it| it.address < span.end() && span.address < it.end())
    };
    let is_inside_another = |span: &Span| {
        read.iter()
            .any(|it| it.address < span.address && span.end() <= it.end())
    };
    let is_checked =
        |span: &&Span| !span.memory.is_on_host() && !is_written(span) && !is_inside_another(span);
    read.iter().copied().filter(is_checked).collect()
}

fn append(program: &mut Program, op: &Op) {
    let last = program.len().checked_sub(1).map(|it| it as u32);
    program.push(program.next_number(), op.clone(), last.as_slice(), &[]);
}

/// Launches the ops that are pending, and leaves none.
fn launch(pending: &mut Program, stream: &StreamHandle) -> Result<()> {
    if pending.len() == 0 {
        return Ok(());
    }
    let ops = std::mem::replace(pending, Program::new(&pending.context));
    let exec = Graph::from_program(stream.context(), ops, None).instantiate()?;
    exec.launch(stream)
}
