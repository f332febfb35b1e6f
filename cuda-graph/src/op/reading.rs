//! Where a kernel's PTX shows it to do more than its op declares.

use cuda_graph_ptx::analysis::{Accesses, Cause, Opaque, Source};

use super::{Op, Value};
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

    /// The buffer of an argument, or the declared range that a word of its value points into.
    fn span_behind(&self, index: usize, offset: usize) -> Option<&Span> {
        let arg = self.kernel()?.args.get(index)?;
        if let Value::Memory { span, .. } = &arg.0 {
            return Some(span);
        }
        let word = arg.value_bytes().get(offset..)?.first_chunk()?;
        let mut spans = self.extras.as_ref()?.spans.iter().map(|it| &it.0);
        spans.find(|span| (span.address..span.end()).contains(&u64::from_le_bytes(*word)))
    }
}
