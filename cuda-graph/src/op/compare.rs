//! How two ops, or two programs, differ.

use std::sync::Arc;

use super::{Arg, Form, KernelCall, Nested, Op, Program, Value, Work};
use crate::resource::Span;

impl Arg {
    #[inline(always)]
    fn same(&self, other: &Self) -> bool {
        self.is_like::<true>(other)
    }

    /// Whether both name the same memory or condition in the same way, or are values of one size.
    #[inline(always)]
    fn same_memory(&self, other: &Self) -> bool {
        self.is_like::<false>(other)
    }

    #[inline(always)]
    fn is_like<const VALUES_TOO: bool>(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Value::Memory { span: a, writes: x }, Value::Memory { span: b, writes: y }) => {
                x == y && a.is(b)
            }
            (Value::Small { words: a, len: x }, Value::Small { words: b, len: y }) => {
                x == y && (!VALUES_TOO || (a[0] == b[0] && a[1] == b[1]))
            }
            _ => self.is_rare_and_like(other, VALUES_TOO),
        }
    }

    #[cold]
    fn is_rare_and_like(&self, other: &Self, values_too: bool) -> bool {
        match (&self.0, &other.0) {
            (Value::Large { words: a, len: x }, Value::Large { words: b, len: y }) => {
                x == y && (!values_too || a == b)
            }
            (Value::Condition(a), Value::Condition(b)) => a == b,
            _ => false,
        }
    }
}

impl KernelCall {
    #[inline(always)]
    fn same_kernel(&self, other: &Self) -> bool {
        let (a, b) = (&self.function, &other.function);
        self.waits == other.waits
            && (Arc::ptr_eq(a, b)
                || (a.entry.raw.handle() == b.entry.raw.handle() && Arc::ptr_eq(&a.code, &b.code)))
    }
}

fn same_source(a: &Span, b: &Span) -> bool {
    // SAFETY: an op's source, if it is staging memory, was filled once and is only ever read.
    a.is(b)
        || (a.memory.is_staging() && b.memory.is_staging() && unsafe { a.staged() == b.staged() })
}

#[inline(always)]
fn pairs<T>(a: &[T], b: &[T], same: impl Fn(&T, &T) -> bool) -> bool {
    if a.len() != b.len() {
        return false;
    }
    // `all` is left as a call, which costs more than the comparisons.
    for (a, b) in a.iter().zip(b) {
        if !same(a, b) {
            return false;
        }
    }
    true
}

impl Op {
    /// Whether two prepared ops are alike in every way, so that one can stand for the other.
    #[inline]
    pub(crate) fn same(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.label == other.label
            && self.same_extras(other)
            && self.same_work(other)
    }

    /// Whether `new` is this prepared kernel call again, and so needs no check of its own.
    #[inline(always)]
    pub(crate) fn is_repeated_by(&self, new: &Self) -> bool {
        self.is_call_like::<true>(new) && self.label == new.label
    }

    /// Whether both call one kernel with the same launch on the same memory. If one of the two has
    /// been prepared, the other needs no check.
    #[inline(always)]
    pub(crate) fn differs_in_values_only(&self, new: &Self) -> bool {
        self.is_call_like::<false>(new)
    }

    /// Updates and refreshes spend most of their own time here, so it is kept free of calls.
    #[inline(always)]
    fn is_call_like<const VALUES_TOO: bool>(&self, new: &Self) -> bool {
        let (Work::Kernel(a), Work::Kernel(b)) = (&self.work, &new.work) else {
            return false;
        };
        self.kind == new.kind
            && a.same_kernel(b)
            && a.launch == b.launch
            && pairs(
                &a.args,
                &b.args,
                #[inline(always)]
                |a, b| a.is_like::<VALUES_TOO>(b),
            )
            && ((self.extras.is_none() && new.extras.is_none()) || self.same_extras(new))
    }

    fn same_extras(&self, other: &Self) -> bool {
        fn spans(op: &Op) -> &[(Span, bool)] {
            op.extras.as_ref().map_or(&[], |extras| &extras.spans)
        }
        self.is_opaque() == other.is_opaque()
            && pairs(spans(self), spans(other), |a, b| a.1 == b.1 && a.0.is(&b.0))
    }

    #[inline]
    fn same_work(&self, other: &Self) -> bool {
        match (&self.work, &other.work) {
            (Work::Kernel(a), Work::Kernel(b)) => {
                a.same_kernel(b) && a.launch == b.launch && pairs(&a.args, &b.args, Arg::same)
            }
            (Work::Empty, Work::Empty) => true,
            (Work::Copy(a), Work::Copy(b)) => {
                a.to.is(&b.to)
                    && (a.element, &a.rows) == (b.element, &b.rows)
                    && same_source(&a.from, &b.from)
            }
            (Work::Fill(a), Work::Fill(b)) => {
                a.to.is(&b.to) && (a.value, a.element) == (b.value, b.element)
            }
            (Work::Host(a), Work::Host(b)) => Arc::ptr_eq(a, b),
            (Work::Record(a), Work::Record(b)) | (Work::Wait(a), Work::Wait(b)) => {
                a.as_raw() == b.as_raw()
            }
            (Work::Foreign(a), Work::Foreign(b)) => Arc::ptr_eq(a, b),
            (Work::Nested(a), Work::Nested(b)) => {
                self.shape_change(other).is_none()
                    && a.same_condition(b)
                    && a.inner().zip(b.inner()).all(|(a, b)| a.same(b))
            }
            _ => false,
        }
    }

    /// Whether both are calls of one kernel on the same memory, which differ in values at most.
    #[inline]
    pub(crate) fn same_resources(&self, other: &Self) -> bool {
        let (Some(a), Some(b)) = (self.kernel(), other.kernel()) else {
            return false;
        };
        a.same_kernel(b) && pairs(&a.args, &b.args, Arg::same_memory) && self.same_extras(other)
    }

    /// Why a graph with `new` in this op's place has another shape, if it has.
    pub(crate) fn shape_change(&self, new: &Self) -> Option<String> {
        if self.kind != new.kind {
            return Some(format!(
                "{self} ({}) became {new} ({})",
                self.kind, new.kind
            ));
        }
        let (old_form, new_form) = (self.form(), new.form());
        if old_form != new_form {
            let how = if old_form == Form::Empty || new_form == Form::Empty {
                "became or stopped being empty"
            } else {
                "needs another type of node"
            };
            return Some(format!("{new} {how}"));
        }
        if let (Some(a), Some(b)) = (self.kernel(), new.kernel()) {
            let attributes = |call: &KernelCall| {
                let geometry = &call.launch.geometry;
                (geometry.cluster, geometry.priority, geometry.cooperative)
            };
            return (attributes(a) != attributes(b))
                .then(|| format!("a launch attribute of {new} changed"));
        }
        let (a, b) = (self.nested()?, new.nested()?);
        let outline = |nested: &Nested| {
            (
                nested.bodies.len(),
                nested
                    .control
                    .as_ref()
                    .map(|control| control.head.is_some()),
            )
        };
        if outline(a) != outline(b) {
            return Some(format!("the cases or the condition of {new} changed"));
        }
        a.bodies
            .iter()
            .zip(&b.bodies)
            .find_map(|(a, b)| a.shape_change(b))
    }

    /// Whether the op's nodes name the handle of a condition.
    pub(crate) fn has_condition(&self) -> bool {
        let is_condition = |arg: &Arg| matches!(arg.0, Value::Condition(_));
        self.control().is_some()
            || self
                .kernel()
                .is_some_and(|call| call.args.iter().any(is_condition))
    }

    /// Why the nodes of this op cannot be set to `new` one by one, if they cannot.
    pub(crate) fn obstacle_to_setting(&self, new: &Self) -> Option<String> {
        if let Some(change) = self.shape_change(new) {
            return Some(change);
        }
        match (self.nested(), new.nested(), self.form()) {
            (Some(a), Some(b), _) if !a.same_condition(b) => {
                Some(format!("the condition of {new} changed"))
            }
            (Some(a), Some(b), _) => a
                .inner()
                .zip(b.inner())
                .filter(|(a, b)| !a.same(b))
                .find_map(|(a, b)| a.obstacle_to_setting(b)),
            (.., Form::Copy { flat: false, .. }) => {
                Some(format!("the driver cannot set the 2-D copy {new}"))
            }
            (.., Form::InPlace) => Some(format!("{self} was recorded in place")),
            _ => None,
        }
    }
}

impl Nested {
    fn same_condition(&self, other: &Self) -> bool {
        self.control.as_ref().map(|control| control.condition)
            == other.control.as_ref().map(|control| control.condition)
    }

    /// The ops directly inside.
    pub(super) fn inner(&self) -> impl Iterator<Item = &Op> {
        let head = self
            .control
            .as_ref()
            .and_then(|control| control.head.as_ref());
        head.into_iter()
            .chain(self.bodies.iter().flat_map(Program::ops))
    }
}

impl Program {
    /// Why `new` has another shape, if it has. The reason names the first op that differs.
    pub(crate) fn shape_change(&self, new: &Self) -> Option<String> {
        for (index, (old_op, new_op)) in self.ops().zip(new.ops()).enumerate() {
            if let Some(change) = old_op.shape_change(new_op) {
                return Some(change);
            }
            if self.number(index) != new.number(index) {
                return Some(format!(
                    "{new_op} has another id, since a body before it failed in one of the recordings"
                ));
            }
            if self.order.preds(index) != new.order.preds(index)
                || self.requested.preds(index) != new.requested.preds(index)
            {
                return Some(format!("the dependencies of {new_op} changed"));
            }
        }
        let (old_len, new_len) = (self.len(), new.len());
        match (self.ops().nth(new_len), new.ops().nth(old_len)) {
            (Some(op), _) => Some(format!("{old_len} ops became {new_len}, and {op} is gone")),
            (_, Some(op)) => Some(format!("{old_len} ops became {new_len}, and {op} is new")),
            _ => None,
        }
    }
}
