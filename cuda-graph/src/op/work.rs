//! What an op holds, and what follows from that: its ranges, its claims and its kind of node.

use std::any::Any;
use std::collections::BTreeMap;
use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::{Arg, Condition, Launch, Op, Program, Rows, Value};
use crate::error::{Error, ErrorKind, Result};
use crate::plan::Touch;
use crate::raw::{Branching, Endpoint, HostFunction, Owned, Owner, RawGraph, Transfer};
use crate::resource::{Event, Function, Span};
use crate::timeline::{Claim, Failure, Timeline};
use crate::util::lock;

/// A 2-D copy of more rows counts as touching its gaps too, which bounds the memory for its ranges.
const MAX_LISTED_ROWS: usize = 1 << 16;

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
    Nested(Box<Nested>),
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
    Invalid(Error),
}

#[derive(Clone)]
pub(crate) struct KernelCall {
    pub(crate) function: Arc<Function>,
    pub(crate) launch: Launch,
    pub(crate) args: Vec<Arg>,
    /// The user vouches that the kernel has its own wait.
    pub(crate) waits: bool,
}

impl KernelCall {
    /// Has `timeline` keep what must outlive a launch: the function, and the arguments' memory.
    #[inline]
    pub(super) fn hand_to(self, timeline: &Timeline, number: u64) {
        let memory = self.args.into_iter().filter_map(|arg| match arg.0 {
            Value::Memory { span, .. } => Some(span.memory as Arc<dyn Send + Sync>),
            _ => None,
        });
        let function = self.function as Arc<dyn Send + Sync>;
        timeline.hold_shared(number, iter::once(function).chain(memory));
    }
}

#[derive(Clone)]
pub(crate) struct CopyWork {
    pub(crate) from: Span,
    pub(crate) to: Span,
    pub(crate) element: usize,
    pub(crate) rows: Option<Box<Rows>>,
}

impl CopyWork {
    /// The copy in bytes. It must have been checked.
    pub(crate) fn transfer(&self) -> Transfer {
        let bytes = |elements: usize| elements.saturating_mul(self.element);
        let (mut width, mut rows, from_pitch, to_pitch) = match self.rows.as_deref() {
            Some(rows) => (
                bytes(rows.width),
                rows.count,
                bytes(rows.from_pitch),
                bytes(rows.to_pitch),
            ),
            None => (self.to.bytes, 1, self.to.bytes, self.to.bytes),
        };
        if width == 0 || rows == 0 || (width == from_pitch && width == to_pitch) {
            (width, rows) = (width * rows, 1);
        }
        let side = |span: &Span, pitch| Endpoint {
            address: span.address,
            pitch,
            on_host: span.memory.is_on_host(),
        };
        Transfer {
            from: side(&self.from, from_pitch),
            to: side(&self.to, to_pitch),
            width,
            rows,
        }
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

/// The live callbacks, by number.
static CALLBACKS: Mutex<BTreeMap<usize, Weak<Callback>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Callback {
    number: usize,
    body: Owned<Box<dyn Fn() + Send + Sync>>,
    pub(crate) label: Mutex<Option<String>>,
    /// Where a panic goes: to the stream that ran the callback last.
    failure: Mutex<Option<Arc<Failure>>>,
}

impl Callback {
    pub(crate) fn new(body: Box<dyn Fn() + Send + Sync>) -> Arc<Self> {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let callback = Arc::new(Self {
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            body: Owned::new(body, None),
            label: Mutex::default(),
            failure: Mutex::default(),
        });
        lock(&CALLBACKS).insert(callback.number, Arc::downgrade(&callback));
        callback
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        lock(&CALLBACKS).remove(&self.number);
    }
}

impl HostFunction for Callback {
    fn number(&self) -> usize {
        self.number
    }

    fn find(number: usize) -> Option<Arc<Self>> {
        lock(&CALLBACKS).get(&number)?.upgrade()
    }

    fn run(&self) {
        (self.body)();
    }

    fn panicked(&self, message: String) {
        let name = lock(&self.label)
            .as_ref()
            .map_or("a host callback".into(), |label| {
                format!("host callback {label:?}")
            });
        let message = format_args!(
            "{name} panicked: {message}; the context is still usable, and later work has run"
        );
        if let Some(failure) = &*lock(&self.failure) {
            failure.report(Error::new(ErrorKind::CallbackPanicked, message));
        }
    }
}

impl Claim for Callback {
    fn claim(&self, timeline: &Arc<Timeline>, _: u64) -> Result<()> {
        *lock(&self.failure) = Some(Arc::clone(timeline.failure()));
        Ok(())
    }
}

/// A child graph or a conditional.
#[derive(Clone)]
pub(crate) struct Nested {
    /// `None` for a child graph.
    pub(crate) control: Option<Control>,
    pub(crate) bodies: Vec<Program>,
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
    /// The work, if it was captured apart and is not empty.
    pub(crate) graph: Option<Mutex<RawGraph>>,
    /// The work is in one driver graph only, so the program cannot be lowered again.
    pub(crate) in_place: bool,
    pub(crate) key: Option<u64>,
    pub(crate) output: Option<Arc<dyn Any + Send + Sync>>,
    #[expect(dead_code, reason = "only kept alive")]
    pub(crate) keep: Vec<Owner>,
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
            Work::Copy(copy) => match copy.transfer() {
                Transfer { width: 0, .. } => Form::Empty,
                Transfer { from, to, rows, .. } => Form::Copy {
                    from_host: from.on_host,
                    to_host: to.on_host,
                    flat: rows == 1,
                },
            },
            Work::Fill(fill) if fill.to.bytes > 0 => Form::Fill,
            Work::Host(_) => Form::Host,
            Work::Record(_) => Form::Record,
            Work::Wait(_) => Form::Wait,
            Work::Nested(_) => Form::Nested,
            Work::Foreign(foreign) if foreign.in_place => Form::InPlace,
            Work::Foreign(foreign) if foreign.graph.is_some() => Form::Foreign,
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

    /// Whether the op keeps its place against every other.
    pub(crate) fn is_barrier(&self) -> bool {
        let barrier = |op: &Self| {
            op.is_opaque() || matches!(op.work, Work::Host(_) | Work::Record(_) | Work::Wait(_))
        };
        self.find(barrier).is_some()
    }

    /// Visits the memory that this op itself names, each with whether it is written.
    #[inline]
    pub(crate) fn own_spans<'a>(&'a self, mut visit: impl FnMut(&'a Span, bool)) {
        match &self.work {
            Work::Kernel(call) => {
                for arg in &call.args {
                    if let Value::Memory { span, writes } = &arg.0 {
                        visit(span, *writes);
                    }
                }
            }
            Work::Copy(copy) => {
                visit(&copy.from, false);
                visit(&copy.to, true);
            }
            Work::Fill(Fill { to, .. })
            | Work::Pending(Pending::Upload { to, .. } | Pending::Fill { to, .. }) => {
                visit(to, true)
            }
            _ => {}
        }
        self.extras
            .iter()
            .flat_map(|extras| &extras.spans)
            .for_each(|(span, writes)| visit(span, *writes));
    }

    /// The user's conditions that this op itself names, each with whether it sets it.
    pub(crate) fn own_conditions(&self) -> impl Iterator<Item = (Condition, bool)> {
        let set = self
            .kernel()
            .into_iter()
            .flat_map(|call| &call.args)
            .filter_map(|arg| arg.location().err());
        let read = self.control().map(|control| (control.condition, false));
        set.map(|condition| (condition, true))
            .chain(read)
            .filter(|(condition, _)| *condition != Condition::ENCLOSING)
    }

    /// Appends what the op, and all inside it, reads and writes.
    pub(crate) fn touches(&self, all: &mut Vec<Touch>) {
        self.walk(&mut |op| {
            // A 2-D copy does not touch the gaps in its two spans, which come first.
            let mut skipped = 0;
            if let Work::Copy(copy) = &op.work
                && let transfer = copy.transfer()
                && transfer.rows <= MAX_LISTED_ROWS
            {
                all.extend(rows_of(&transfer, false).chain(rows_of(&transfer, true)));
                skipped = 2;
            }
            op.own_spans(|span, writes| match skipped {
                0 => all.push(Touch {
                    start: span.address,
                    end: span.end(),
                    writes,
                }),
                _ => skipped -= 1,
            });
            // A condition is ordered like a byte, at an address that no memory has.
            all.extend(op.own_conditions().map(|(condition, writes)| {
                let start = (1 << 63) + condition.symbol;
                Touch {
                    start,
                    end: start + 1,
                    writes,
                }
            }));
        });
    }

    /// Appends what must have a say each time that the op is submitted.
    #[inline]
    pub(crate) fn claims(&self, all: &mut Vec<Arc<dyn Claim>>) {
        if self.kernel().is_some() {
            return;
        }
        self.walk(&mut |op| match &op.work {
            Work::Host(callback) => all.push(callback.clone()),
            Work::Record(event) => all.push(event.as_claim()),
            _ => op.own_spans(|span, _| {
                if span.memory.is_guarded() {
                    all.push(span.memory.clone());
                }
            }),
        });
    }
}

/// The rows that a copy writes, or those that it reads.
pub(super) fn rows_of(transfer: &Transfer, writes: bool) -> impl Iterator<Item = Touch> + use<> {
    let (side, width) = (
        if writes { transfer.to } else { transfer.from },
        transfer.width as u64,
    );
    (0..transfer.rows).map(move |row| {
        let start = side.address + (row * side.pitch) as u64;
        Touch {
            start,
            end: start + width,
            writes,
        }
    })
}
