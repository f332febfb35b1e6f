//! Where a kernel's PTX shows it to do more than its op declares.

use cuda_graph_ptx::analysis::{Accesses, Cause, Opaque, Source};

use super::packed::Pointee;
use super::{KernelCall, Op};
use crate::order::Touch;
use crate::resource::Span;

impl Op {
    /// What the PTX of a kernel call shows, unless the op is opaque and so has declared everything.
    fn accesses(&self) -> Option<&Accesses> {
        self.kernel()
            .filter(|_| !self.is_opaque())?
            .function
            .accesses()
    }

    /// Why the kernel may touch memory that is not among its arguments, if nothing is declared besides.
    pub(crate) fn hidden_accesses(&self) -> Option<Opaque> {
        let is_declared = |it: &Opaque| {
            self.declares_more() || it.cause == Cause::UsesTensorMap && self.has_tensor_map()
        };
        self.accesses()?.opaque.filter(|it| !is_declared(it))
    }

    /// The ranges that the kernel may store to, though the op says that it only reads them or uses
    /// atomics; each with the index of the argument that points into it.
    pub(crate) fn hidden_writes(&self) -> impl Iterator<Item = (usize, &Span)> {
        let accesses = self.accesses().filter(|it| it.is_understood());
        let sources = accesses.map_or(&[][..], |it| &it.sources);
        let written = sources.iter().filter(|it| it.writes || it.atomics);
        let through_pointers = written.filter_map(|access| {
            let Source::Parameter { index, offset } = access.source else {
                return None;
            };
            let span = self.span_behind(index, offset as usize)?;
            (span.bytes > 0 && !self.declares_change(span, access.writes)).then_some((index, span))
        });
        // Nothing shows which map a bulk copy takes, so one that may be written explains them all.
        let is_unexplained = accesses.is_some_and(|seen| {
            let explains = |it: &Pointee| it.writes() && !(seen.writes_tensor && it.is_atomic());
            (seen.writes_tensor || seen.reduces_tensor)
                && !self.declares_more()
                && !self.pointees().any(|it| it.is_tensor_map() && explains(it))
        });
        let args = self.kernel().filter(|_| is_unexplained).into_iter();
        let maps = args
            .flat_map(|call| call.args.iter().enumerate())
            .flat_map(|(index, arg)| {
                let maps = arg.pointees().iter().filter(|it| it.is_tensor_map());
                maps.map(move |it| (index, &it.span))
            });
        through_pointers.chain(maps)
    }

    /// Whether the op declares a write that meets `span`. Atomics do not cover a plain store.
    fn declares_change(&self, span: &Span, is_store: bool) -> bool {
        let meets = |it: &Span| it.address < span.end() && span.address < it.end();
        let mut writers = 0;
        self.own_spans(|it, writes| writers += usize::from(writes && meets(it)));
        let atomic = self
            .pointees()
            .filter(|it| is_store && it.is_atomic() && meets(&it.span));
        writers > atomic.count()
    }

    /// Whether it is a kernel that may be waiting for another to write, as far as anything shows.
    pub(crate) fn may_poll(&self) -> bool {
        let polls = |it: &KernelCall| it.function.accesses().is_none_or(|it| it.polls);
        self.kernel().is_some_and(polls)
    }

    /// Visits the variables that the kernel uses and that the user has had as buffers, each with its
    /// name. They count as declared.
    pub(crate) fn own_variables(&self, visit: impl FnMut(&str, Touch)) {
        if let Some(call) = self.kernel() {
            call.function.taken_variables(visit);
        }
    }

    /// What the op itself declares of variables that may be `__constant__`.
    pub(crate) fn constants(&self) -> Vec<Touch> {
        let mut all = Vec::new();
        self.own_spans(|span, writes| {
            if span.memory.may_be_constant {
                all.push(Touch::new(span.address..span.end(), writes));
            }
        });
        all
    }

    /// Nothing promises that the constant cache is emptied between kernels that overlap, or after
    /// a fill that we have made a kernel. So such an op runs as it would in a plain graph.
    pub(crate) fn writes_constant(&self) -> bool {
        self.constants().iter().any(|it| it.writes)
    }

    /// The buffer of an argument, or the declared range that a word of its value points into.
    fn span_behind(&self, index: usize, offset: usize) -> Option<&Span> {
        let arg = self.kernel()?.args.get(index)?;
        if let Some(span) = arg.span_at(offset) {
            return Some(span);
        }
        let word = arg.value_bytes().get(offset..)?.first_chunk()?;
        let mut spans = self.extras.as_ref()?.spans.iter().map(|it| &it.0);
        spans.find(|span| (span.address..span.end()).contains(&u64::from_le_bytes(*word)))
    }
}
