//! What an op holds, and what follows from that: its claims and its kind of node.

use std::any::Any;
use std::iter;
use std::sync::{Arc, Mutex};

use super::callback::Callback;
use super::copies::CopyWork;
use super::{Arg, Condition, Launch, Op, Program, Value};
use crate::error::Error;
use crate::raw::{Branching, Cluster, Owner, RawGraph};
use crate::resource::{Event, Function, Span};
use crate::timeline::{OwnedClaim, Timeline};

#[derive(Clone)]
pub(crate) enum Work {
    /// Becomes one of the others when the op is checked.
    Pending(Pending),
    Empty,
    Kernel(KernelCall),
    Copy(CopyWork),
    Fill(Fill),
    Host(Arc<Callback>),
    Record(Event),
    Wait(Event),
    /// Shared, so that a copy of a program costs no more than its top level.
    Nested(Arc<Nested>),
    Foreign(Arc<ForeignWork>),
}

/// Work that needs a context to take its final form.
#[derive(Clone)]
pub(crate) enum Pending {
    Upload {
        to: Span,
        bytes: Box<[u8]>,
        element: usize,
    },
    Fill {
        to: Span,
        pattern: Box<[u8]>,
    },
    /// A copy between two contexts, which stays pending: no graph can hold it.
    Peer(Box<CopyWork>),
    Invalid(Error),
}

#[derive(Clone)]
pub(crate) struct KernelCall {
    pub(crate) function: Arc<Function>,
    pub(crate) launch: Launch,
    pub(crate) args: Vec<Arg>,
    /// The user vouches that the kernel has its own wait.
    pub(crate) waits: bool,
    /// What the function asked for when the op was checked.
    pub(crate) required_cluster: Cluster,
}

impl KernelCall {
    pub(crate) fn runs_in_clusters(&self) -> bool {
        self.launch.geometry.cluster.is_some() || self.required_cluster != Cluster::default()
    }

    /// Has `timeline` keep what must outlive a launch: the function, and the arguments' memory.
    #[inline]
    pub(crate) fn hand_to(self, timeline: &Timeline, number: u64) {
        let memory = self.args.into_iter().filter_map(|arg| match arg.0 {
            Value::Memory { span, .. } => Some(span.memory as Arc<dyn Send + Sync>),
            Value::Packed(packed) => Some(packed as Arc<dyn Send + Sync>),
            _ => None,
        });
        let function = self.function as Arc<dyn Send + Sync>;
        timeline.hold_shared(number, iter::once(function).chain(memory));
    }
}

/// A fill that the driver can do: elements of 1, 2 or 4 bytes.
#[derive(Clone)]
pub(crate) struct Fill {
    pub(crate) to: Span,
    pub(crate) value: u32,
    pub(crate) element: u32,
}

impl Fill {
    pub(crate) fn new(to: &Span, pattern: &[u8]) -> Option<Self> {
        let fits = |&unit: &usize| {
            pattern.len().is_multiple_of(unit)
                && to.address.is_multiple_of(unit as u64)
                && (to.bytes == 0 || pattern.chunks(unit).all(|chunk| chunk == &pattern[..unit]))
        };
        let unit = [4, 2, 1].into_iter().find(fits)?;
        let value = pattern
            .iter()
            .take(unit)
            .rev()
            .fold(0, |value, &byte| value << 8 | u32::from(byte));
        Some(Self {
            to: to.clone(),
            value,
            element: unit as u32,
        })
    }
}

/// A child graph or a conditional.
#[derive(Clone)]
pub(crate) struct Nested {
    /// `None` for a child graph.
    pub(crate) control: Option<Control>,
    pub(crate) bodies: Vec<Program>,
    /// How many levels it had when it was made, its own included.
    pub(super) depth: usize,
    /// How many ops it had then, at every depth.
    pub(super) size: usize,
}

impl Nested {
    pub(crate) fn new(control: Option<Control>, bodies: Vec<Program>) -> Arc<Self> {
        let depths = bodies.iter().flat_map(Program::ops).map(Op::depth);
        Arc::new(Self {
            depth: 1 + depths.max().unwrap_or(0),
            size: bodies.iter().map(Program::size).sum(),
            control,
            bodies,
        })
    }

    /// Our kernel that sets the condition.
    pub(crate) fn head(&self) -> Option<&Op> {
        self.control.as_ref()?.head.as_ref()
    }

    pub(crate) fn condition(&self) -> Option<Condition> {
        self.control.as_ref().map(|control| control.condition)
    }

    /// The ops directly inside.
    pub(super) fn inner(&self) -> impl Iterator<Item = &Op> {
        self.head()
            .into_iter()
            .chain(self.bodies.iter().flat_map(Program::ops))
    }
}

#[derive(Clone)]
pub(crate) struct Control {
    pub(crate) branching: Branching,
    /// [`Condition::ENCLOSING`] if the user's kernels do not set it.
    pub(crate) condition: Condition,
    /// Our kernel that sets the condition just before the conditional node.
    pub(crate) head: Option<Op>,
}

/// What other code launched.
#[derive(Default)]
pub(crate) struct ForeignWork {
    pub(crate) captured: Captured,
    pub(crate) key: Option<u64>,
    /// Which of the recording's streams it was given, if it was captured apart.
    pub(crate) branch: usize,
    pub(crate) output: Option<Arc<dyn Any + Send + Sync>>,
    #[expect(dead_code, reason = "only kept alive")]
    pub(crate) keep: Vec<Owner>,
}

/// Where foreign work is.
#[derive(Default)]
pub(crate) enum Captured {
    /// It launched nothing, or ran at once.
    #[default]
    Nothing,
    /// In a graph of its own, which becomes a child node wherever the program is lowered.
    Apart(Mutex<RawGraph>),
    /// Only in the driver graph that it was recorded in, so the program cannot be lowered again.
    InPlace,
}

/// The driver's kind of node for an op. An exec can change a node only within its form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Empty,
    Kernel,
    Copy {
        from_host: bool,
        to_host: bool,
        flat: bool,
    },
    Fill,
    Host,
    Record,
    Wait,
    Nested,
    Foreign,
    InPlace,
}

impl Form {
    pub(crate) fn can_be_disabled(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy { .. } | Self::Fill)
    }
}

impl Op {
    #[inline]
    pub(crate) fn form(&self) -> Form {
        match &self.work {
            Work::Kernel(call) if !call.launch.is_empty => Form::Kernel,
            Work::Copy(copy) => copy.form(),
            Work::Fill(fill) if fill.to.bytes > 0 => Form::Fill,
            Work::Host(_) => Form::Host,
            Work::Record(_) => Form::Record,
            Work::Wait(_) => Form::Wait,
            Work::Nested(_) => Form::Nested,
            Work::Foreign(foreign) => match foreign.captured {
                Captured::Nothing => Form::Empty,
                Captured::Apart(_) => Form::Foreign,
                Captured::InPlace => Form::InPlace,
            },
            _ => Form::Empty,
        }
    }

    #[inline]
    pub(crate) fn kernel(&self) -> Option<&KernelCall> {
        match &self.work {
            Work::Kernel(call) => Some(call),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn nested(&self) -> Option<&Nested> {
        match &self.work {
            Work::Nested(nested) => Some(nested),
            _ => None,
        }
    }

    pub(crate) fn foreign(&self) -> Option<&Arc<ForeignWork>> {
        match &self.work {
            Work::Foreign(foreign) => Some(foreign),
            _ => None,
        }
    }

    /// The size of a fill that the driver can do, and that is not empty.
    pub(crate) fn fill_bytes(&self) -> Option<usize> {
        match &self.work {
            Work::Fill(fill) => Some(fill.to.bytes).filter(|&bytes| bytes > 0),
            _ => None,
        }
    }

    pub(crate) fn control(&self) -> Option<&Control> {
        self.nested()?.control.as_ref()
    }

    pub(crate) fn bodies(&self) -> &[Program] {
        self.nested().map_or(&[], |nested| &nested.bodies)
    }

    /// Visits this op and every op inside it.
    pub(crate) fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Some(nested) = self.nested() {
            for op in nested.inner() {
                op.walk(visit);
            }
        }
    }

    /// The first op, of this one and those inside it, that passes `test`.
    pub(crate) fn find(&self, test: impl Fn(&Self) -> bool) -> Option<&Self> {
        let mut found = None;
        self.walk(&mut |op| found = found.or_else(|| test(op).then_some(op)));
        found
    }

    pub(crate) fn is_opaque(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.opaque)
    }

    /// Whether the op is opaque, or has ranges that no pointer among its arguments leads to.
    pub(crate) fn declares_more(&self) -> bool {
        let extras = self.extras.as_ref();
        extras.is_some_and(|it| it.opaque || !it.spans.is_empty())
    }

    /// Whether the op is a kernel with a priority of its own.
    pub(crate) fn sets_priority(&self) -> bool {
        self.kernel()
            .is_some_and(|it| it.launch.geometry.priority.is_some())
    }

    /// Whether the op's nodes name the handle of a condition.
    pub(crate) fn has_condition(&self) -> bool {
        let is_condition = |arg: &Arg| matches!(arg.0, Value::Condition(_));
        self.control().is_some()
            || self
                .kernel()
                .is_some_and(|call| call.args.iter().any(is_condition))
    }

    /// Whether the op keeps its place against every other.
    pub(crate) fn is_barrier(&self) -> bool {
        let barrier = |op: &Self| {
            op.is_opaque() || matches!(op.work, Work::Host(_) | Work::Record(_) | Work::Wait(_))
        };
        self.find(barrier).is_some()
    }

    /// Visits what must have a say each time that the op is submitted.
    #[inline]
    pub(crate) fn claims(&self, mut visit: impl FnMut(&dyn OwnedClaim)) {
        if self.kernel().is_some() && self.extras.is_none() {
            return;
        }
        self.walk(&mut |op| {
            match &op.work {
                Work::Host(callback) => visit(callback),
                Work::Record(event) => visit(event.as_claim()),
                _ => {}
            }
            let guards = op.bodies().iter().filter_map(|it| it.guard.as_ref());
            guards.for_each(|guard| visit(guard));
            op.own_spans(|span, _| {
                if span.memory.is_guarded() {
                    visit(&span.memory);
                }
            })
        });
    }
}
