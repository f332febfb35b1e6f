//! Reading work that was recorded in place back into ops.

mod allocations;
mod arena;
mod assemble;
mod compare;
mod functions;
mod ops;
mod options;
mod report;
mod steps;
mod uses;
mod writes;

pub use options::{Lift, Writes};
pub use report::LiftReport;

use std::sync::{Arc, Mutex};

use super::Graph;
use crate::error::{Rejected, Result};
use crate::lower::Lowered;
use crate::op::{ForeignWork, Program};
use crate::raw::{NodeWork, Owned, Owner};
use crate::util::{lock, span, unlocked};
use allocations::Allocations;
use functions::Functions;
use steps::Steps;

/// What the lifted ops rely on. Each of their functions and allocations keeps it.
struct Kept {
    _work: Vec<Arc<ForeignWork>>,
    /// It has the libraries' user objects. It is never launched, so that an access through an old
    /// address of a temporary faults.
    original: Mutex<Option<Lowered>>,
}

impl Kept {
    fn owner(self: &Arc<Self>) -> Owner {
        Owned::new(Box::new(Arc::clone(self)), None)
    }
}

impl Graph {
    /// Reads the work that other code [recorded in place](crate::Foreign), or an
    /// [adopted](Self::from_raw) graph, back into ops. The result can be optimized, tuned and cloned.
    ///
    /// A kernel's ranges are the allocations that its arguments point into. Its PTX, or the user's
    /// word, tells which it writes; with neither, it is opaque. The graph's own allocations move to
    /// an arena. Each call's ops become a child graph with the call's id, or the top level if the
    /// graph has nothing else. A graph with no such work comes back as it is.
    ///
    /// ```
    /// use cuda_graph::{Context, Graph, Lift, Result, StreamHandle, sys};
    ///
    /// /// Takes over what `cuStreamEndCapture` gave, and makes it fast.
    /// unsafe fn speed_up(stream: &StreamHandle, raw: sys::CUgraph, ptx: &str) -> Result<()> {
    ///     // SAFETY: the caller keeps the graph's memory and module, whose PTX this is.
    ///     let graph = unsafe {
    ///         Graph::from_raw(stream.context(), raw, ())?.lift(&Lift::new().ptx(ptx))?
    ///     };
    ///     graph.tune(stream)?.instantiate()?.launch(stream)
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// The error hands the graph back. It is `Unsupported` if an allocation outlives the graph, or
    /// the work has a copy of pageable memory, a host callback, an event's node or a conditional.
    /// It is `InvalidInput` if `known` has a cubin or lists an argument that is no pointer, and
    /// `InvalidGraph` if a kernel is known to follow a pointer to pageable or freed memory.
    ///
    /// # Safety
    ///
    /// - A registered PTX is the code of each kernel that has one of its names and that layout of
    ///   parameters. All else that `known` says is true as well.
    /// - An aligned 64-bit word of an argument that holds an address in an allocation is a pointer
    ///   into that. A kernel that is given the end of an allocation is also given a pointer into it.
    /// - The addresses of the graph's own allocations reach a kernel only as such words, or from
    ///   another of the graph's kernels.
    /// - Nothing else uses the graph's [arena](LiftReport::arena) while it runs. Its clones, their
    ///   execs and the graphs that have it as a child all share that, so no two may run at once.
    /// - Memory is not freed during this call or `tune`, or before a launch that is being made has
    ///   finished. With the [guard](Lift::guard) on, it may go back to the driver between launches.
    pub unsafe fn lift(mut self, known: &Lift) -> Result<Self, Rejected<Self>> {
        span!("lift", graph = %self.id);
        if self.program.in_place().is_none() {
            return Ok(self);
        }
        let kept = Arc::new(Kept {
            _work: self
                .program
                .ops()
                .filter_map(|op| op.foreign().cloned())
                .collect(),
            original: Mutex::new(None),
        });
        match self.lifted(known, &kept) {
            Ok((program, report)) => {
                *lock(&kept.original) = unlocked(&mut self.lowered).take();
                (self.program, self.lifting) = (Arc::new(program), Some(Arc::new(report)));
                Ok(self)
            }
            Err(error) => Err(Rejected::new(error.cannot("lift the graph"), self)),
        }
    }

    /// What [`lift`](Self::lift) found, if it has lifted this graph.
    pub fn lift_report(&self) -> Option<&LiftReport> {
        self.lifting.as_deref()
    }

    fn lifted(&self, known: &Lift, kept: &Arc<Kept>) -> Result<(Program, LiftReport)> {
        let (context, old) = (&self.context, &*self.program);
        let steps = self.with_lowered(|lowered| Steps::read(old, lowered))?;

        let own = steps.all.iter().filter_map(|step| match step.1 {
            NodeWork::Allocate(address, bytes) => Some((address, address + bytes as u64)),
            _ => None,
        });
        let mut reader = uses::Reader {
            known,
            functions: Functions::new(context, known, kept)?,
            allocations: Allocations::new(context.raw(), known, own.collect())?,
            report: LiftReport::default(),
        };
        let uses = (0..)
            .zip(&steps.all)
            .map(|(step, it)| reader.read(step, &it.1));
        let uses: Vec<_> = uses.collect::<Result<_>>()?;
        reader.note_unused_vouches();
        let (allocations, mut report) = (&reader.allocations, reader.report);
        allocations.check_all_freed()?;
        assemble::check_others(old, &steps, allocations)?;

        let mover = arena::Mover {
            context,
            known,
            allocations,
            uses: &uses,
        };
        let maker = ops::Maker {
            context,
            allocations: &allocations.all,
            homes: &mover.run(&steps.order, kept, &mut report)?,
        };
        let mut program = assemble::program(old, &steps, &uses, &maker, &mut report)?;
        if !known.unguarded {
            program.guard = Some(assemble::guard(old, &allocations.all, &uses));
        }
        Ok((program, report))
    }
}
