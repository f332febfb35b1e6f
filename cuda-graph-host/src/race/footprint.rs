//! The global memory that one kernel, copy or fill has touched.

use std::ops::Range;
use std::sync::Arc;

use super::span::{Bytes, Span, Strength, Usage};
use crate::interpreter::Program;

/// With more, a finished kernel's spans are let go of, and a message about it names no thread.
const MAX_KEPT_SPANS: usize = 4096;

/// What decides whether two nodes' accesses race.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class {
    pub writes: bool,
    pub is_atomic: bool,
    pub is_early: bool,
}

impl Class {
    fn numbered(number: usize) -> Self {
        Self {
            writes: number & 1 != 0,
            is_atomic: number & 2 != 0,
            is_early: number & 4 != 0,
        }
    }

    fn number_of(span: &Span) -> usize {
        let Usage { writes, strength } = span.usage;
        usize::from(writes)
            | usize::from(strength == Strength::Atomic) << 1
            | usize::from(span.is_early) << 2
    }
}

enum Author {
    Kernel {
        program: Arc<Program>,
        grid: [u32; 3],
        block: [u32; 3],
        spans: Vec<Span>,
    },
    Other(&'static str),
}

pub struct Footprint {
    author: Author,
    pub(super) parts: Vec<(Class, Bytes)>,
    /// Whether a thread ran `griddepcontrol.wait`.
    pub has_waited: bool,
}

impl Footprint {
    pub fn of_kernel(
        program: Arc<Program>,
        [grid, block]: [[u32; 3]; 2],
        spans: Vec<Span>,
        has_waited: bool,
    ) -> Self {
        let mut ranges: [Vec<Range<u64>>; 8] = Default::default();
        for span in &spans {
            ranges[Class::number_of(span)].extend(span.ranges());
        }
        let used = ranges.into_iter().enumerate().filter(|it| !it.1.is_empty());
        Self {
            parts: used
                .map(|(number, ranges)| (Class::numbered(number), Bytes::from_iter(ranges)))
                .collect(),
            author: Author::Kernel {
                program,
                grid,
                block,
                spans,
            },
            has_waited,
        }
    }

    pub fn of_transfer(
        name: &'static str,
        read: impl IntoIterator<Item = Range<u64>>,
        written: impl IntoIterator<Item = Range<u64>>,
    ) -> Self {
        let class = |writes| Class {
            writes,
            is_atomic: false,
            is_early: true,
        };
        Self {
            author: Author::Other(name),
            parts: vec![
                (class(false), Bytes::from_iter(read)),
                (class(true), Bytes::from_iter(written)),
            ],
            has_waited: false,
        }
    }

    /// Each range that it touched, and whether it wrote there.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<u64>, bool)> {
        let parts = self.parts.iter();
        parts.flat_map(|(class, bytes)| bytes.0.iter().map(|range| (range.clone(), class.writes)))
    }

    pub fn shrink(&mut self) {
        if let Author::Kernel { spans, .. } = &mut self.author
            && spans.len() > MAX_KEPT_SPANS
        {
            *spans = Vec::new();
        }
    }

    pub(super) fn describe(&self, class: Class, address: u64) -> String {
        let verb = if class.writes { "writes" } else { "reads" };
        match &self.author {
            Author::Other(name) => format!("{name} {verb} {address:#x}"),
            Author::Kernel {
                program,
                grid,
                block,
                spans,
            } => {
                let mut alike = spans
                    .iter()
                    .filter(|it| Class::numbered(Class::number_of(it)) == class);
                let (name, span) = (
                    &program.name,
                    alike.find_map(|it| it.within(&(address..address + 1))),
                );
                match span.map(|span| span.describe(program, *grid, *block)) {
                    Some(access) => format!("in kernel `{name}` {access}"),
                    None => format!("kernel `{name}` {verb} {address:#x}"),
                }
            }
        }
    }
}
