//! Programs as plain data, which both the model and the device run.

use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use cuda_graph::{Condition, OpId};

use crate::arguments::Special;

/// Some words of one allocation.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    pub memory: usize,
    pub pinned: bool,
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// The part of the span that lies in `range` of its allocation.
    pub fn within(self, range: Range<usize>) -> Self {
        let start = self.start.max(range.start);
        let len = self.range().end.min(range.end).saturating_sub(start);
        Self { start, len, ..self }
    }

    pub fn first(self, len: usize) -> Self {
        self.within(0..self.start + len)
    }

    pub fn covers(self, other: Self) -> bool {
        self.memory == other.memory && other.within(self.range()) == other
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.pinned { "pinned" } else { "device" };
        write!(f, "{place}{}[{:?}]", self.memory, self.range())
    }
}

/// What a step may use without racing with the branches beside it.
#[derive(Clone)]
pub struct Room {
    pub spans: Rc<[Span]>,
    pub in_body: bool,
    /// How many more levels may be nested here.
    pub depth: u32,
}

/// The shape of a 2-D or 3-D copy.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub planes: usize,
    /// Of the source and the destination.
    pub heights: [usize; 2],
    pub rows: usize,
    pub width: usize,
    pub from_pitch: usize,
    pub to_pitch: usize,
}

/// What foreign work tells the crate about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Declared {
    Nothing,
    Opaque,
    Ranges,
    RangesAndKey,
}

/// What sets a kernel's launch apart. None changes its results.
#[derive(Clone, Copy, Debug)]
pub enum Attribute {
    SharedMemory,
    Priority,
    Cooperative,
    /// Left out where the device has no clusters.
    Cluster,
}

/// One op.
#[derive(Clone, Debug)]
pub enum Work {
    /// `kernels::mix`, which sleeps for up to twice `spin` microseconds on a GPU.
    Mix {
        to: Span,
        from: Span,
        salt: u32,
        spin: u32,
        attribute: Option<Attribute>,
    },
    Add {
        to: Span,
        by: u32,
    },
    Special {
        kind: Special,
        to: Span,
        by: u32,
    },
    Copy {
        from: Span,
        to: Span,
    },
    CopyRows {
        from: Span,
        to: Span,
        grid: Grid,
    },
    Fill {
        to: Span,
        value: u32,
    },
    /// A fill too wide for the driver, which the crate runs as a kernel.
    FillPairs {
        to: Span,
        pair: [u32; 2],
    },
    /// Uploads the numbers from `first` on.
    Upload {
        to: Span,
        first: u32,
    },
    /// Adds to a sum on the host.
    Host {
        amount: u64,
    },
    /// `kernels::mix` on the host, between pinned spans.
    HostMix {
        to: Span,
        from: Span,
        salt: u32,
    },
    Record,
    Wait,
    Empty,
    Child(Vec<Step>),
    /// Two raw driver calls: a copy, and a fill of its first word.
    Foreign {
        from: Span,
        to: Span,
        value: u32,
        declared: Declared,
    },
}

impl Work {
    /// The memory that the op names itself, and not through a child.
    pub fn spans(&self) -> Vec<Span> {
        let spans = match *self {
            Self::Mix { from, to, .. }
            | Self::HostMix { from, to, .. }
            | Self::Copy { from, to }
            | Self::CopyRows { from, to, .. }
            | Self::Foreign { from, to, .. } => vec![from, to],
            Self::Add { to, .. }
            | Self::Fill { to, .. }
            | Self::FillPairs { to, .. }
            | Self::Upload { to, .. } => vec![to],
            Self::Special { kind, to, .. } => vec![kind.source(), to],
            _ => Vec::new(),
        };
        spans.into_iter().filter(|span| span.len > 0).collect()
    }

    pub fn can_be_disabled(&self) -> bool {
        !matches!(
            self,
            Self::Host { .. }
                | Self::HostMix { .. }
                | Self::Record
                | Self::Wait
                | Self::Empty
                | Self::Child(_)
                | Self::Foreign { .. }
        )
    }
}

/// An op in its place.
#[derive(Clone)]
pub struct Leaf {
    pub work: Work,
    pub room: Room,
    /// Its id in the recording that took it last.
    pub id: Option<OpId>,
    pub enabled: bool,
}

/// Whether `word` is below `bound`. An empty span reads as zero.
#[derive(Clone)]
pub struct Test {
    pub word: Span,
    pub bound: u32,
    /// In a recorded `if` or `while`, a kernel of ours sets this in place of a flag.
    pub condition: Option<Condition>,
    pub room: Room,
}

#[derive(Clone)]
pub enum Step {
    Op(Leaf),
    /// Copies the first span to a temporary, adds 1 there, and copies that to the second.
    Staged([Span; 2], Room),
    Fork(Vec<Vec<Step>>),
    /// One body, or two with an `else`.
    If(Test, Vec<Vec<Step>>),
    /// Runs the case that is the test's outcome plus this offset.
    Switch(Test, u32, Vec<Vec<Step>>),
    /// At most this many turns.
    While(Test, u32, Vec<Step>),
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |test: &Test| {
            let how = test.condition.map_or("", |_| ", as a Condition");
            format!("{:?} < {}{how}", test.word, test.bound)
        };
        match self {
            Self::Op(leaf) if leaf.enabled => leaf.work.fmt(f),
            Self::Op(leaf) => write!(f, "disabled {:?}", leaf.work),
            Self::Staged(spans, _) => write!(f, "Staged {spans:?}"),
            Self::Fork(branches) => write!(f, "Fork {branches:?}"),
            Self::If(test, bodies) => write!(f, "If ({}) {bodies:?}", show(test)),
            Self::Switch(test, offset, cases) => {
                write!(f, "Switch ({}) + {offset} {cases:?}", show(test))
            }
            Self::While(test, turns, body) => {
                write!(f, "While ({}) up to {turns} {body:?}", show(test))
            }
        }
    }
}

/// The ops that have ids in the graph of `steps`, which leaves out those inside children.
pub fn leaves(steps: &mut [Step]) -> Vec<&mut Leaf> {
    let mut found = Vec::new();
    for step in steps {
        match step {
            Step::Op(leaf) => found.push(leaf),
            Step::Staged(..) => {}
            Step::Fork(bodies) | Step::If(_, bodies) | Step::Switch(.., bodies) => {
                found.extend(bodies.iter_mut().flat_map(|body| leaves(body)));
            }
            Step::While(.., body) => found.extend(leaves(body)),
        }
    }
    found
}

/// Whether a capture of `steps` records foreign work in place.
pub fn records_in_place(steps: &mut [Step]) -> bool {
    leaves(steps).iter().any(|leaf| {
        let undeclared = matches!(
            leaf.work,
            Work::Foreign {
                declared: Declared::Nothing,
                ..
            }
        );
        undeclared && !leaf.room.in_body && !leaf.work.spans().is_empty()
    })
}
