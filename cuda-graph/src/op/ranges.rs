//! The memory that an op reads and writes.

use std::sync::Arc;

use super::packed::Pointee;
use super::{Arg, Condition, Op, Pending, Value, Work, work::Fill};
use crate::order::{Footprints, Touch};
use crate::resource::{Memory, Span};

impl Op {
    /// Visits the memory that this op itself names, each with whether it is written.
    #[inline]
    pub(crate) fn own_spans<'a>(&'a self, visit: impl FnMut(&'a Span, bool)) {
        self.own_spans_and(visit, || {});
    }

    /// Also calls `on_packed` for each packed argument, in the same pass.
    #[inline]
    pub(super) fn own_spans_and<'a>(
        &'a self,
        mut visit: impl FnMut(&'a Span, bool),
        mut on_packed: impl FnMut(),
    ) {
        match &self.work {
            Work::Kernel(call) => {
                for arg in &call.args {
                    match &arg.0 {
                        Value::Memory { span, writes, .. } => visit(span, *writes),
                        Value::Packed(packed) => {
                            on_packed();
                            for it in &packed.pointees {
                                visit(&it.span, it.writes());
                            }
                        }
                        _ => {}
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

    /// Visits the ranges of [`Self::own_spans`] that the op does not share with its copies.
    pub(crate) fn own_spans_mut(&mut self, mut visit: impl FnMut(&mut Span)) {
        match &mut self.work {
            Work::Kernel(call) => {
                for arg in &mut call.args {
                    match &mut arg.0 {
                        Value::Memory { span, .. } => visit(span),
                        Value::Packed(packed) => {
                            let pointees = Arc::make_mut(packed).pointees.iter_mut();
                            pointees.for_each(|it| visit(&mut it.span));
                        }
                        _ => {}
                    }
                }
            }
            Work::Copy(copy) => {
                visit(&mut copy.from);
                visit(&mut copy.to);
            }
            Work::Fill(fill) => visit(&mut fill.to),
            _ => {}
        }
        let further = self.extras.iter_mut().flat_map(|extras| &mut extras.spans);
        further.for_each(|it| visit(&mut it.0));
    }

    fn arguments(&self) -> &[Arg] {
        self.kernel().map_or(&[], |call| &call.args)
    }

    /// What the pointers in a kernel's packed arguments lead to.
    pub(crate) fn pointees(&self) -> impl Iterator<Item = &Pointee> {
        self.arguments().iter().flat_map(Arg::pointees)
    }

    pub(crate) fn has_tensor_map(&self) -> bool {
        self.pointees().any(Pointee::is_tensor_map)
    }

    /// The user's conditions that this op itself names, each with whether it sets it.
    pub(crate) fn own_conditions(&self) -> impl Iterator<Item = (Condition, bool)> {
        let args = self.arguments().iter();
        let set = args.filter_map(|arg| arg.location().err());
        let read = self.control().map(|control| (control.condition, false));
        set.map(|condition| (condition, true))
            .chain(read)
            .filter(|(condition, _)| *condition != Condition::ENCLOSING)
    }

    /// Appends what the prepared op, and all inside it, reads and writes.
    pub(crate) fn touches(&self, all: &mut Vec<Touch>) {
        self.walk(&mut |op| {
            let whole = |span: &Span, writes| Touch::new(span.address..span.end(), writes);
            match &op.work {
                Work::Kernel(call) => call.args.iter().for_each(|arg| match &arg.0 {
                    Value::Memory { span, writes, .. } => all.push(whole(span, *writes)),
                    _ => arg.pointees().iter().for_each(|it| it.touches(all)),
                }),
                Work::Copy(copy) => all.extend(copy.touches(false).chain(copy.touches(true))),
                Work::Fill(fill) => all.push(whole(&fill.to, true)),
                _ => {}
            }
            let declared = op.extras.iter().flat_map(|extras| &extras.spans);
            all.extend(declared.map(|(span, writes)| whole(span, *writes)));
            op.own_variables(|_, touch| all.push(touch));
            // A condition is ordered like a byte, at an address that no memory has.
            all.extend(op.own_conditions().map(|(condition, writes)| {
                let start = (1 << 63) + condition.symbol;
                Touch::new(start..start + 1, writes)
            }));
        });
    }

    /// What each of `ops` declares.
    pub(crate) fn footprints<'a>(ops: impl Iterator<Item = &'a Self>) -> Footprints {
        let (mut footprints, mut touches) = (Footprints::default(), Vec::new());
        for op in ops {
            op.touches(&mut touches);
            footprints.push(touches.drain(..), op.is_barrier());
        }
        footprints
    }

    /// The live buffers that a kernel's values point into, as in a struct, where the op declares
    /// nothing. An opaque op has declared everything.
    pub(crate) fn undeclared_buffers(&self) -> Vec<Arc<Memory>> {
        let mut found: Vec<Arc<Memory>> = Vec::new();
        let args = self.kernel().filter(|_| !self.is_opaque());
        let values = args.into_iter().flat_map(|call| &call.args);
        for address in values.flat_map(Arg::loose_words) {
            if Memory::may_be_exposed(address) && !self.declares(address) {
                // Where one ends and the next begins, it may mean either. If the first is declared,
                // only the second is in doubt.
                let mut holders = Memory::exposed_at(address);
                holders.retain(|it| address < it.end() || !self.declares(address - 1));
                found.extend(holders);
            }
        }
        found.sort_unstable_by_key(|memory| (memory.address, Arc::as_ptr(memory)));
        found.dedup_by_key(|memory| Arc::as_ptr(memory));
        found
    }

    /// The buffers among a kernel's arguments that its values point into, or just past.
    #[inline]
    pub(crate) fn aliased_arguments(&self) -> impl Iterator<Item = &Span> {
        let args = self.arguments();
        args.iter()
            .flat_map(Arg::loose_words)
            .flat_map(move |address| {
                let plain = args.iter().filter_map(|arg| match &arg.0 {
                    Value::Memory { span, .. } => Some(span),
                    _ => None,
                });
                let spans = plain.chain(self.pointees().map(|it| &it.span));
                spans.filter(move |span| (span.address..=span.end()).contains(&address))
            })
    }

    fn declares(&self, address: u64) -> bool {
        let mut inside = false;
        self.own_spans(|span, _| inside |= (span.address..span.end()).contains(&address));
        inside
    }
}
