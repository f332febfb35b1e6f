//! Finds the buffers that a step makes afresh for each eager run, but that a graph has only once.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use crate::op::{Builtin, Op, OpKind, Program, Value, Work};
use crate::resource::Span;

/// Addresses, as ranges that neither overlap nor touch, by their starts.
#[derive(Default)]
struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|it| *it.1 >= start)
        {
            self.0.remove(&from);
            (start, end) = (start.min(from), end.max(to));
        }
        self.0.insert(start, end);
    }

    fn covers(&self, range: &Range<u64>) -> bool {
        self.0
            .range(..=range.start)
            .next_back()
            .is_some_and(|(_, &end)| end >= range.end)
    }

    fn meets(&self, range: &Range<u64>) -> bool {
        self.0
            .range(..range.end)
            .next_back()
            .is_some_and(|(_, &end)| end > range.start)
    }
}

#[derive(Default)]
struct Search<'a> {
    trusts_foreign: bool,
    first_serial: u64,
    serials: HashSet<u64>,
    /// What has been overwritten by now, for the top level and each open conditional.
    overwritten: Vec<Ranges>,
    written: Ranges,
    /// The reads of what a buffer held before the graph ran.
    early_reads: Vec<(&'a Op, &'a Span)>,
}

/// A message for each buffer that was made while `program` was recorded, and of which it may read
/// bytes before it writes them. What foreign work declares as written is most often an output, and is
/// taken for one unless `for_step`. That also leaves out the buffers of a child graph from before the step.
pub(crate) fn buffers(program: &Program, for_step: bool) -> Vec<String> {
    let first = program.serials().min().filter(|_| for_step);
    let mut search = Search {
        trusts_foreign: !for_step,
        first_serial: first.unwrap_or(0),
        ..Search::default()
    };
    search.serials.extend(program.serials());
    search.overwritten.push(Ranges::default());
    program.ops().for_each(|op| search.visit(op));
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for (op, span) in search.early_reads {
        if search.written.meets(&(span.address..span.end()))
            && seen.insert(Arc::as_ptr(&span.memory))
        {
            found.push(format!(
                "{} was made during the recording, so it keeps its value between runs, and {op} may read that; \
                 make it beforehand, or begin with an `Op::fill` or an `Op::upload` of it",
                span.memory
            ));
        }
    }
    found
}

impl<'a> Search<'a> {
    fn visit(&mut self, op: &'a Op) {
        if op.nested().is_none() {
            return self.note_accesses(op);
        }
        op.control()
            .iter()
            .flat_map(|it| &it.head)
            .for_each(|head| self.note_accesses(head));
        for body in op.bodies() {
            let serials = body.serials().filter(|&it| it >= self.first_serial);
            self.serials.extend(serials);
            self.overwritten
                .extend(op.control().map(|_| Ranges::default()));
            body.ops().for_each(|op| self.visit(op));
            self.overwritten.pop_if(|_| op.control().is_some());
        }
    }

    fn note_accesses(&mut self, op: &'a Op) {
        let mut accesses = Vec::new();
        op.own_spans(|span, writes| {
            // A loop sets its own count before it reads it.
            let is_count = writes && Builtin::is_loop_turn(op);
            if span.bytes > 0 && !is_count && self.serials.contains(&span.memory.made_in) {
                let is_trusted = op.kind == OpKind::Foreign && self.trusts_foreign;
                let is_output = writes && (is_trusted || only_writes(op, span));
                accesses.push((span, writes, is_output));
            }
        });
        if !accesses.is_empty() {
            accesses.extend(op.hidden_writes().map(|(_, span)| (span, true, false)));
            accesses.retain(|it| self.serials.contains(&it.0.memory.made_in));
        }
        for &(span, _, only_writes) in &accesses {
            let range = span.address..span.end();
            if !only_writes && !self.overwritten.iter().any(|it| it.covers(&range)) {
                self.early_reads.push((op, span));
            }
        }
        for (span, _, only_writes) in accesses.into_iter().filter(|it| it.1) {
            self.written.insert(span.address..span.end());
            if let Some(level) = self
                .overwritten
                .last_mut()
                .filter(|_| only_writes && !leaves_gaps(op, span))
            {
                level.insert(span.address..span.end());
            }
        }
    }
}

/// Whether `op` does not read `span`, which it writes. A range that is merely declared may be read,
/// as by a matrix product that accumulates.
fn only_writes(op: &Op, span: &Span) -> bool {
    let mut declared = op.extras.iter().flat_map(|it| &it.spans);
    let mut args = op.kernel().into_iter().flat_map(|call| &call.args);
    let is_it = |other: &Span| ptr::eq(other, span);
    !declared.any(|it| is_it(&it.0))
        && !args.any(|it| matches!(&it.0, Value::Memory { span, reads: true, .. } if is_it(span)))
        && !op.pointees().any(|it| is_it(&it.span) && !it.is_output())
}

/// Whether `op` leaves parts of `span`, which it only writes, as they were.
fn leaves_gaps(op: &Op, span: &Span) -> bool {
    match &op.work {
        Work::Copy(copy) => {
            copy.touches(true).map(|it| it.bytes()).sum::<u64>() < span.bytes as u64
        }
        _ => op
            .pointees()
            .any(|it| ptr::eq(&it.span, span) && !it.overwrites_all()),
    }
}
