//! Tests the user's word on what lifted kernels write.

use std::sync::Arc;

use super::{Finding, FindingKind};
use crate::error::Result;
use crate::graph::Graph;
use crate::op::{Arg, Op, OpId, Program, Value};
use crate::record::Enqueue;
use crate::resource::{Buffer, Span};
use crate::stream::StreamHandle;

pub(super) struct Audit<'a> {
    stream: &'a StreamHandle,
    vouched: &'a [String],
    /// One for each allocation that a kernel writes, though it is taken only to read it.
    pub(super) findings: Vec<Finding>,
    /// The arguments through which a write would not have shown.
    pub(super) gaps: Vec<String>,
}

/// Device memory, and what it held before a kernel ran.
struct Saved {
    buffer: Buffer<u8>,
    /// Made beforehand, so that putting the bytes back needs no memory.
    copy: Buffer<u8>,
    bytes: Vec<u8>,
}

impl<'a> Audit<'a> {
    /// Runs the graph's ops in recorded order, and each vouched-for kernel alone.
    pub(super) fn run(graph: &'a Graph, stream: &'a StreamHandle) -> Result<Self> {
        let mut audit = Self {
            stream,
            vouched: graph.lift_report().map_or(&[], |it| it.vouched()),
            findings: Vec::new(),
            gaps: Vec::new(),
        };
        graph.program.check_memory()?;
        audit.level(&graph.program).map(|()| audit)
    }

    fn level(&mut self, program: &Program) -> Result<()> {
        let (stream, vouched) = (self.stream, self.vouched);
        let is_vouched = |op: &Op| {
            op.kernel_name()
                .is_some_and(|name| vouched.iter().any(|it| it == name))
        };
        // The ops between two audited ones go as one graph, since they may share a condition.
        let mut pending = Program::new(&program.context);
        for (index, op) in program.ops().enumerate() {
            if op.find(is_vouched).is_none() || op.control().is_some() {
                append(&mut pending, op);
                continue;
            }
            launch(&mut pending, stream)?;
            match op.bodies() {
                [body] => self.level(body)?,
                _ => self.kernel(op, program.id(index))?,
            }
        }
        launch(&mut pending, stream)
    }

    /// Leaves the memory as one run of the kernel does.
    fn kernel(&mut self, op: &Op, id: OpId) -> Result<()> {
        let (mut stream, (read, written)) = (self.stream, device_ranges(op));
        let save = |span: &&Span| {
            let start = (span.address - span.memory.address) as usize;
            let buffer =
                Buffer::whole(Arc::clone(&span.memory)).slice(start..start + span.bytes)?;
            let bytes = self.stream.read(&buffer)?;
            let copy = self.stream.context().buffer_from(&bytes)?;
            Ok(Saved {
                buffer,
                copy,
                bytes,
            })
        };
        let saved: Vec<_> = read
            .iter()
            .chain(&written)
            .map(save)
            .collect::<Result<_>>()?;
        let read = &saved[..read.len()];
        let mut alone = Program::new(stream.context().raw());
        append(&mut alone, op);
        let exec = Graph::from_program(stream.context(), alone, None).instantiate()?;

        // An earlier run may have left just what the kernel writes, so each range is first tried
        // with zeros in it. Those are the safest values for a range that is in truth an input.
        let mut over_zeros = Vec::new();
        for Saved { buffer, .. } in read {
            stream.enqueue(Op::fill(buffer, 0))?;
            let after = exec.launch(stream).and_then(|()| stream.read(buffer));
            for Saved { buffer, copy, .. } in &saved {
                stream.enqueue(Op::copy(copy, buffer))?;
            }
            over_zeros.push(after?.iter().position(|&byte| byte != 0));
        }

        exec.launch(stream)?;
        for (Saved { buffer, bytes, .. }, over_zeros) in read.iter().zip(over_zeros) {
            let (after, span) = (stream.read(buffer)?, &buffer.span);
            let changed = after.iter().zip(bytes).position(|(new, old)| new != old);
            let argument = argument_into(op, span);
            if let Some(byte) = changed.or(over_zeros) {
                let message = format_args!(
                    "{op} changed byte {byte} of the {} at {:#x}, in {}, but was vouched only to read \
                     that through {argument}, counted from 1; vouch for it with `Writes::All` or \
                     `Writes::Arguments`",
                    span.bytes, span.address, span.memory
                );
                let finding = Finding::new(FindingKind::UndeclaredWrite, &[id], message);
                self.findings.push(finding);
            } else if bytes.iter().all(|&byte| byte == 0) {
                let gap = format!(
                    "{argument} of {op} points at nothing but zeros, so the audit would miss a \
                     write of zeros; give round 0 other inputs"
                );
                if !self.gaps.contains(&gap) {
                    self.gaps.push(gap);
                }
            }
        }
        Ok(())
    }
}

/// Names the arguments of a kernel that point into `span`, or else at its end.
fn argument_into(op: &Op, span: &Span) -> String {
    let numbers = |end: u64| {
        let leads_there = |arg: &Arg| {
            let words = arg.value_bytes().windows(size_of::<u64>());
            let mut words = words.map(bytemuck::pod_read_unaligned);
            match &arg.0 {
                Value::Memory { span: it, .. } => (span.address..end).contains(&it.address),
                _ => words.any(|word| (span.address..end).contains(&word)),
            }
        };
        let args = (1..).zip(op.kernel().into_iter().flat_map(|call| &call.args));
        Vec::from_iter(
            args.filter(|it| leads_there(it.1))
                .map(|it| it.0.to_string()),
        )
    };
    match &numbers(span.end())[..] {
        [] => format!("argument {}", numbers(span.end() + 1).join(" or ")),
        inside => format!("argument {}", inside.join(" or ")),
    }
}

/// The device memory that `op` declares as read and nowhere as written, and that which it writes.
fn device_ranges(op: &Op) -> (Vec<&Span>, Vec<&Span>) {
    let (mut read, mut written) = (Vec::<&Span>::new(), Vec::new());
    op.own_spans(|span, writes| {
        let list = if writes { &mut written } else { &mut read };
        let holds = |outer: &Span, inner: &Span| {
            outer.address <= inner.address && inner.end() <= outer.end()
        };
        if !span.memory.is_on_host() && !list.iter().any(|it| holds(it, span)) {
            list.retain(|it| !holds(span, it));
            list.push(span);
        }
    });
    let meet = |a: &Span, b: &Span| a.address < b.end() && b.address < a.end();
    read.retain(|span| !written.iter().any(|it| meet(it, span)));
    (read, written)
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
