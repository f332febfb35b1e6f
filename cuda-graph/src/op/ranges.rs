//! The memory that an op reads and writes.

use std::sync::Arc;

use super::{Condition, Op, Pending, Value, Work, work::Fill};
use crate::order::{Footprints, Touch};
use crate::raw::Transfer;
use crate::resource::{Memory, Span};

impl Op {
    /// Visits the memory that this op itself names, each with whether it is written.
    #[inline]
    pub(crate) fn own_spans<'a>(&'a self, mut visit: impl FnMut(&'a Span, bool)) {
        match &self.work {
            Work::Kernel(call) => {
                for arg in &call.args {
                    if let Value::Memory { span, writes, .. } = &arg.0 {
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

    /// Visits the ranges of [`Self::own_spans`] that the op does not share with its copies.
    pub(crate) fn own_spans_mut(&mut self, mut visit: impl FnMut(&mut Span)) {
        match &mut self.work {
            Work::Kernel(call) => {
                for arg in &mut call.args {
                    if let Value::Memory { span, .. } = &mut arg.0 {
                        visit(span);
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
            if let Work::Copy(copy) = &op.work {
                for writes in [false, true] {
                    add_side(&copy.transfer(), writes, all);
                }
                skipped = 2;
            }
            op.own_spans(|span, writes| match skipped {
                0 => all.push(Touch::new(span.address..span.end(), writes)),
                _ => skipped -= 1,
            });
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
        // A packed struct can have a pointer at any offset.
        let words = values.flat_map(|arg| arg.value_bytes().windows(size_of::<u64>()));
        for address in words.map(bytemuck::pod_read_unaligned::<u64>) {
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
        let args = self.kernel().map_or(&[][..], |call| &call.args);
        let words = args
            .iter()
            .flat_map(|arg| arg.value_bytes().windows(size_of::<u64>()));
        words
            .map(bytemuck::pod_read_unaligned::<u64>)
            .flat_map(move |address| {
                args.iter().filter_map(move |arg| match &arg.0 {
                    Value::Memory { span, .. }
                        if (span.address..=span.end()).contains(&address) =>
                    {
                        Some(span)
                    }
                    _ => None,
                })
            })
    }

    fn declares(&self, address: u64) -> bool {
        let mut inside = false;
        self.own_spans(|span, _| inside |= (span.address..span.end()).contains(&address));
        inside
    }
}

/// Appends what a copy writes, or what it reads.
fn add_side(transfer: &Transfer, writes: bool, all: &mut Vec<Touch>) {
    let side = if writes { transfer.to } else { transfer.from };
    match (u32::try_from(transfer.width), u32::try_from(side.pitch)) {
        (Ok(width), Ok(pitch)) => {
            all.push(Touch::rows(
                side.address,
                transfer.rows as u64,
                width,
                pitch,
                writes,
            ));
        }
        // Rows that lie 4 GiB apart are few.
        _ => all.extend(rows_of(transfer, writes)),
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
        Touch::new(start..start + width, writes)
    })
}
