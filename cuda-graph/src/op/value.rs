//! `Op`, and the ways to make one.

use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, mem};

use bytemuck::Pod;

use super::callback::Callback;
use super::work::{Fill, Pending};
use super::{OpId, Work};
use crate::resource::{Buffer, Event, Span};

/// One piece of GPU work, as plain data: what to run, a label, and the bytes that it reads and
/// writes. It keeps alive all that it uses.
///
/// Making one never fails and calls no driver. [`Enqueue::enqueue`](crate::Enqueue::enqueue) checks
/// it, and runs or records it. [`Kernel::call`](crate::Kernel::call) makes the op for a kernel.
///
/// ```
/// use cuda_graph::{Context, Enqueue, Op};
///
/// let ctx = Context::new(0)?;
/// let mut stream = ctx.stream()?;
/// let data = ctx.buffer_zeroed::<f32>(4)?;
/// stream.enqueue(Op::upload(&[1.0, 2.0], &data.slice(..2)?))?;
/// stream.enqueue(Op::copy(&data.slice(..2)?, &data.slice(2..)?).label("repeat"))?;
/// assert_eq!(stream.read(&data)?, [1.0, 2.0, 1.0, 2.0]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "an op does nothing until it is enqueued"]
pub struct Op {
    pub(crate) kind: OpKind,
    /// That of the stream that it was recorded on, which a kernel has unless it sets its own.
    pub(crate) stream_priority: i8,
    pub(crate) work: Work,
    pub(crate) label: Option<Cow<'static, str>>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// What few ops have. A kernel call that uses pinned memory has it once it is prepared, if only empty.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// Further ranges, each with whether it is written.
    pub(crate) spans: Vec<(Span, bool)>,
    pub(crate) after: Vec<OpId>,
    pub(crate) opaque: bool,
}

/// What an [`Op`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// [`Kernel::call`](crate::Kernel::call).
    Kernel,
    /// [`Op::copy`], or one of its kin.
    Copy,
    /// [`Op::fill`].
    Fill,
    /// [`Op::upload`].
    Upload,
    /// [`Op::host`] or [`Op::host_with`].
    Host,
    /// [`Op::record`].
    Record,
    /// [`Op::wait`].
    Wait,
    /// [`Op::empty`].
    Empty,
    /// [`Op::child`].
    Child,
    /// An `if`, with or without an `else`.
    If,
    /// A `switch`.
    Switch,
    /// A `while`.
    While,
    /// Work that other code launched.
    Foreign,
}

impl fmt::Display for OpKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Upload => "upload",
            Self::Host => "host callback",
            Self::Record => "event record",
            Self::Wait => "event wait",
            Self::Empty => "empty",
            Self::Child => "child graph",
            Self::If => "if",
            Self::Switch => "switch",
            Self::While => "while",
            Self::Foreign => "foreign work",
        })
    }
}

impl Op {
    #[inline]
    pub(crate) fn new(kind: OpKind, work: Work) -> Self {
        Self {
            kind,
            stream_priority: 0,
            work,
            label: None,
            extras: None,
        }
    }

    /// Sets every element of `to` to `value`.
    ///
    /// For an element that is not 1, 2, 4, 8, 12 or 16 bytes long, this may be an upload of the
    /// whole buffer.
    #[doc(alias = "cuMemsetD32Async", alias = "memset")]
    pub fn fill<T: Pod>(to: &Buffer<T>, value: T) -> Self {
        let pattern = bytemuck::bytes_of(&value);
        let work = match Fill::new(&to.span, pattern) {
            Some(fill) => Work::Fill(fill),
            None => Work::Pending(Pending::Fill {
                to: to.span.clone(),
                pattern: pattern.into(),
            }),
        };
        Self::new(OpKind::Fill, work)
    }

    /// Writes `values` to `to`, which must be as long.
    ///
    /// The op takes a copy now, and a graph writes that same copy at every launch. For values that
    /// change, copy from a [`PinnedBuffer`](crate::PinnedBuffer).
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn upload<T: Pod>(values: &[T], to: &Buffer<T>) -> Self {
        let bytes = if size_of::<T>() == 0 {
            &[]
        } else {
            bytemuck::cast_slice(values)
        };
        let upload = Pending::Upload {
            to: to.span.clone(),
            bytes: bytes.into(),
            element: size_of::<T>(),
        };
        Self::new(OpKind::Upload, Work::Pending(upload))
    }

    /// Runs `callback` on a thread of the driver, after earlier work and before later work.
    ///
    /// Inside it, this crate's calls are refused and its drops are put off. A panic is caught, and
    /// the next wait on the stream reports it. A callback stalls its stream for tens of
    /// microseconds.
    #[doc(alias = "cuLaunchHostFunc")]
    pub fn host(callback: impl Fn() + Send + Sync + 'static) -> Self {
        Self::new(OpKind::Host, Work::Host(Callback::new(Box::new(callback))))
    }

    /// Records `event`. In a graph, each launch records it, for the host or other streams to see.
    #[doc(alias = "cuEventRecord")]
    pub fn record(event: &Event) -> Self {
        Self::new(OpKind::Record, Work::Record(event.clone()))
    }

    /// Holds later work back until the latest record of `event`, which may be of another device.
    ///
    /// If this thread is recording, and has recorded `event` there, the wait is an edge of that
    /// graph. Another stream that waits so joins the recording, as in CUDA: until that ends, its ops
    /// are recorded as a branch, and whatever no later wait joins is joined at the end. With an
    /// [internal event](crate::Context::internal_event), that adds no node to the graph.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(event: &Event) -> Self {
        Self::new(OpKind::Wait, Work::Wait(event.clone()))
    }

    /// Does nothing. It is a point for other ops to depend on.
    pub fn empty() -> Self {
        Self::new(OpKind::Empty, Work::Empty)
    }

    /// What we put behind more than [`MOST_DIRECT`](super::limits::MOST_DIRECT) ops.
    pub(crate) fn join() -> Self {
        Self::empty().label("join")
    }

    /// Names the op, for errors, reports and DOT.
    #[inline]
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// Declares that the op also reads `buffer`, say through a stored pointer, and keeps it alive.
    pub fn reads<T>(mut self, buffer: &Buffer<T>) -> Self {
        self.extras_mut().spans.push((buffer.span.clone(), false));
        self
    }

    /// Declares that the op also writes `buffer`, and keeps it alive.
    pub fn writes<T>(mut self, buffer: &Buffer<T>) -> Self {
        self.extras_mut().spans.push((buffer.span.clone(), true));
        self
    }

    /// Declares that the op touches what no buffer describes, such as device globals. The optimizer
    /// then keeps its place against every other op.
    pub fn opaque(mut self) -> Self {
        self.extras_mut().opaque = true;
        self
    }

    /// Orders the op after an earlier one of the same graph and body, also once it is optimized.
    pub fn after(mut self, earlier: OpId) -> Self {
        self.extras_mut().after.push(earlier);
        self
    }

    /// What the op does.
    pub fn kind(&self) -> OpKind {
        self.kind
    }

    #[inline]
    pub(crate) fn earlier(&self) -> &[OpId] {
        self.extras.as_ref().map_or(&[], |extras| &extras.after)
    }

    /// Notes the priority of the stream that the op is recorded on.
    #[inline]
    pub(crate) fn inherit_priority(&mut self, priority: i32) {
        // Devices have a handful of levels, from 0 down.
        self.stream_priority = priority.try_into().unwrap_or(i8::MIN);
        if let Work::Nested(nested) = &mut self.work
            && nested.head().is_some()
            && let Some(control) = &mut Arc::make_mut(nested).control
            && let Some(head) = &mut control.head
        {
            head.stream_priority = self.stream_priority;
        }
    }

    /// Exchanges all that can differ between two calls that differ in values only.
    #[inline]
    pub(crate) fn swap_values(&mut self, other: &mut Self) {
        if let (Work::Kernel(ours), Work::Kernel(theirs)) = (&mut self.work, &mut other.work) {
            mem::swap(&mut ours.args, &mut theirs.args);
            mem::swap(&mut self.label, &mut other.label);
        }
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn kernel_name(&self) -> Option<&str> {
        self.kernel()
            .filter(|_| self.kind == OpKind::Kernel)
            .map(|call| &*call.function.name)
    }
}

/// The label in quotes, or else the kernel's name or the kind.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.label, self.kernel_name()) {
            (Some(label), _) => write!(f, "{label:?}"),
            (None, Some(name)) => write!(f, "kernel `{name}`"),
            (None, None) => write!(f, "the {} op", self.kind),
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(&format!("{:?}", self.kind));
        if let Some(label) = &self.label {
            fields.field("label", label);
        }
        if let (Some(name), Some(call)) = (self.kernel_name(), self.kernel()) {
            let geometry = &call.launch.geometry;
            fields.field("name", &name);
            fields.field("grid", &format_args!("{:?}", geometry.grid));
            fields.field("block", &format_args!("{:?}", geometry.block));
        }
        fields.finish_non_exhaustive()
    }
}
