//! Where a kernel's PTX shows it to do more than its op declares.

use cuda_graph_ptx::analysis::{Accesses, Cause, Opaque, Source};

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
        self.accesses()?.opaque.filter(|_| !self.declares_more())
    }

    /// The ranges that the op only says it reads, and that the kernel may write; each with the index
    /// of the argument that points into it.
    pub(crate) fn hidden_writes(&self) -> impl Iterator<Item = (usize, &Span)> {
        // Of code that could not be followed, nothing is known.
        let is_understood = |it: &&Accesses| {
            let cause = it.opaque.map(|it| it.cause);
            matches!(
                cause,
                None | Some(Cause::StoresPointer | Cause::FollowsPointer)
            )
        };
        let sources = self
            .accesses()
            .filter(is_understood)
            .map_or(&[][..], |it| &it.sources);
        let written = sources.iter().filter(|it| it.writes || it.atomics);
        written.filter_map(|access| {
            let Source::Parameter { index, offset } = access.source else {
                return None;
            };
            let span = self.span_behind(index, offset as usize)?;
            let mut is_declared = false;
            self.own_spans(|it, writes| {
                is_declared |= writes && it.address < span.end() && span.address < it.end()
            });
            (!is_declared && span.bytes > 0).then_some((index, span))
        })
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
