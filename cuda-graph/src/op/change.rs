//! How two ops, or two programs, differ.

use std::sync::Arc;

use super::{Arg, Form, KernelCall, Nested, Op, Program, Value, Work};
use crate::resource::Span;

/// What it takes to put one op in another's place. Each includes those before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    /// One can stand for the other.
    Same,
    /// The same kernel and launch on the same memory. If one has been prepared, the other needs no
    /// check.
    Values,
    /// Other memory, another kernel or grid, or any change to an op that is not a kernel.
    Resources,
    /// The driver's graph differs, for this reason.
    Shape(String),
}

impl Op {
    /// Classifies the change from this prepared op to `new`, which is prepared or is a kernel call.
    ///
    /// Updates and refreshes spend most of their own time here, so the usual case makes no calls.
    #[inline(always)]
    pub(crate) fn change_to(&self, new: &Self) -> Change {
        let (Work::Kernel(a), Work::Kernel(b)) = (&self.work, &new.work) else {
            return self.rare_change_to(new);
        };
        let is_same_call = self.kind == new.kind
            && a.same_kernel(b)
            && a.launch.geometry == b.launch.geometry
            && a.launch.is_empty == b.launch.is_empty;
        if !is_same_call || a.args.len() != b.args.len() {
            return self.rare_change_to(new);
        }
        let mut is_same = true;
        for (a, b) in a.args.iter().zip(&b.args) {
            match a.has_value_of(b) {
                Some(equal) => is_same &= equal,
                None => return Change::Resources,
            }
        }
        if (self.extras.is_some() || new.extras.is_some()) && !self.same_extras(new) {
            Change::Resources
        } else if is_same && self.label == new.label {
            Change::Same
        } else {
            Change::Values
        }
    }

    /// Whether `new` is this kernel call but for its values, and so keeps alive all that it does.
    /// Equal uploads do not: each has its own source.
    #[inline(always)]
    pub(crate) fn holds_the_same(&self, new: &Self) -> bool {
        new.kernel().is_some() && matches!(self.change_to(new), Change::Same | Change::Values)
    }

    #[inline(never)]
    fn rare_change_to(&self, new: &Self) -> Change {
        let (old_form, new_form) = (self.form(), new.form());
        if self.kind != new.kind {
            let (old_kind, new_kind) = (self.kind, new.kind);
            return Change::Shape(format!("{self} ({old_kind}) became {new} ({new_kind})"));
        } else if old_form != new_form {
            return Change::Shape(match old_form == Form::Empty || new_form == Form::Empty {
                true => format!("{new} became or stopped being empty"),
                false => format!("{new} needs another type of node"),
            });
        }
        let same_work = match (&self.work, &new.work) {
            (Work::Kernel(a), Work::Kernel(b)) if a.attributes() != b.attributes() => {
                return Change::Shape(format!("a launch attribute of {new} changed"));
            }
            (Work::Nested(a), Work::Nested(b)) => match a.change_to(b, new) {
                shape @ Change::Shape(_) => return shape,
                change => change == Change::Same,
            },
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
            _ => false,
        };
        match same_work && self.label == new.label && self.same_extras(new) {
            true => Change::Same,
            false => Change::Resources,
        }
    }

    fn same_extras(&self, other: &Self) -> bool {
        fn spans(op: &Op) -> &[(Span, bool)] {
            op.extras.as_ref().map_or(&[], |extras| &extras.spans)
        }
        let (ours, theirs) = (spans(self), spans(other));
        self.is_opaque() == other.is_opaque()
            && ours.len() == theirs.len()
            && (ours.iter().zip(theirs)).all(|(a, b)| a.1 == b.1 && a.0.is(&b.0))
    }

    /// The first answer that `ask` gives for two ops of one shape, or for a pair inside them.
    pub(crate) fn find_in_pairs<R>(
        &self,
        new: &Self,
        ask: &impl Fn(&Self, &Self) -> Option<R>,
    ) -> Option<R> {
        ask(self, new).or_else(|| {
            let mut pairs = self.nested()?.inner().zip(new.nested()?.inner());
            pairs.find_map(|(old, new)| old.find_in_pairs(new, ask))
        })
    }
}

impl Arg {
    /// Whether the two are equal, if they differ in their values at most.
    #[inline(always)]
    fn has_value_of(&self, other: &Self) -> Option<bool> {
        match (&self.0, &other.0) {
            (
                Value::Memory {
                    span: a, writes: x, ..
                },
                Value::Memory {
                    span: b, writes: y, ..
                },
            ) => (x == y && a.is(b)).then_some(true),
            (Value::Small { words: a, len: x }, Value::Small { words: b, len: y }) => {
                (x == y).then_some(a[0] == b[0] && a[1] == b[1])
            }
            _ => self.has_rare_value_of(other),
        }
    }

    #[cold]
    fn has_rare_value_of(&self, other: &Self) -> Option<bool> {
        match (&self.0, &other.0) {
            (Value::Large { words: a, len: x }, Value::Large { words: b, len: y }) => {
                (x == y).then(|| a == b)
            }
            (Value::Packed(a), Value::Packed(b)) => a.has_value_of(b),
            (Value::Condition(a), Value::Condition(b)) => (a == b).then_some(true),
            _ => None,
        }
    }
}

impl KernelCall {
    #[inline(always)]
    fn same_kernel(&self, other: &Self) -> bool {
        self.waits == other.waits && Arc::ptr_eq(&self.function, &other.function)
    }

    fn attributes(&self) -> impl PartialEq {
        let geometry = &self.launch.geometry;
        (geometry.cluster, geometry.priority, geometry.cooperative)
    }
}

fn same_source(a: &Span, b: &Span) -> bool {
    // SAFETY: an op's source, if it is staging memory, was filled once and is only ever read.
    a.is(b)
        || (a.memory.is_staging() && b.memory.is_staging() && unsafe { a.staged() == b.staged() })
}

impl Nested {
    /// `op` holds `new`.
    fn change_to(&self, new: &Self, op: &Op) -> Change {
        if self.bodies.len() != new.bodies.len() || self.head().is_some() != new.head().is_some() {
            return Change::Shape(format!("the cases or the condition of {op} changed"));
        }
        let own = match self.head().zip(new.head()) {
            _ if self.condition() != new.condition() => Change::Resources,
            Some((old, new)) => old.change_to(new),
            None => Change::Same,
        };
        let bodies = self.bodies.iter().zip(&new.bodies);
        greatest(own, bodies.map(|(old, new)| old.change_to(new)))
    }
}

impl Program {
    /// The greatest change of any op. A change of shape names the first op that differs.
    pub(crate) fn change_to(&self, new: &Self) -> Change {
        let pairs = self.ops().zip(new.ops()).enumerate();
        let changes = pairs.map(|(index, (old_op, new_op))| match old_op.change_to(new_op) {
            shape @ Change::Shape(_) => shape,
            _ if self.number(index) != new.number(index) => Change::Shape(format!(
                "{new_op} has another id, since a body before it failed in one of the recordings"
            )),
            _ if self.order.preds(index) != new.order.preds(index)
                || self.requested.preds(index) != new.requested.preds(index) =>
            {
                Change::Shape(format!("the dependencies of {new_op} changed"))
            }
            change => change,
        });
        let (old_len, new_len) = (self.len(), new.len());
        let rest = match (self.ops().nth(new_len), new.ops().nth(old_len)) {
            (Some(op), _) => Some(format!("{old_len} ops became {new_len}, and {op} is gone")),
            (_, Some(op)) => Some(format!("{old_len} ops became {new_len}, and {op} is new")),
            _ => None,
        };
        greatest(Change::Same, changes.chain(rest.map(Change::Shape)))
    }
}

/// Stops at the first change of shape.
fn greatest(mut so_far: Change, mut more: impl Iterator<Item = Change>) -> Change {
    while !matches!(so_far, Change::Shape(_))
        && let Some(change) = more.next()
    {
        so_far = so_far.max(change);
    }
    so_far
}
