//! Changing an exec as a whole: in place, or by building it again.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};

use super::disable::with_stand_ins;
use super::optimize::Optimized;
use super::{Graph, GraphExec, Update};
use crate::error::{Attempt, Error, ErrorKind, Result};
use crate::op::{Form, Lowered, Op, Program, Site};
use crate::util::{span, unlocked};
use crate::{plan, raw};

fn races_as_recorded(program: &Program) -> bool {
    !plan::races(&program.footprints(), &program.order, 1).is_empty()
        || program.ops().flat_map(Op::bodies).any(races_as_recorded)
}

impl GraphExec {
    /// Takes all arguments, kernels and buffers from `graph`, which has the same shape. Launches
    /// that are already queued keep the old ones.
    ///
    /// The exec keeps its id, its edges if it is optimized, and its disabled ops. The
    /// [`OpId`](crate::OpId)s of its first graph and of `graph` both hold.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UpdateRefused`], with the reason and the op. The exec then runs as before.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        span!("update", graph = %self.id);
        self.update_in_place(graph).cannot("update the exec")
    }

    /// Like [`Self::update`], but builds the exec again from `graph` if that is refused, and says
    /// which it did. An optimized exec is optimized again.
    ///
    /// After a rebuild, only the ids of `graph` hold, and all ops are enabled.
    ///
    /// ```
    /// # use cuda_graph::{Context, Graph, Op, Result, Update};
    /// # let ctx = Context::new(0)?;
    /// # let stream = ctx.stream()?;
    /// let data = ctx.buffer_zeroed::<u32>(2)?;
    /// let fills = |count, value| -> Result<Graph> {
    ///     let mut graph = Graph::new(&ctx);
    ///     for at in 0..count {
    ///         graph.add(Op::fill(&data.slice(at..=at)?, value), &[])?;
    ///     }
    ///     Ok(graph)
    /// };
    /// let mut exec = fills(1, 7)?.instantiate()?;
    /// assert!(matches!(exec.update_or_rebuild(fills(1, 8)?)?, Update::Updated { .. }));
    /// assert!(matches!(exec.update_or_rebuild(fills(2, 9)?)?, Update::Rebuilt { .. }));
    /// exec.launch(&stream)?;
    /// assert_eq!(stream.read(&data)?, [9, 9]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    pub fn update_or_rebuild(&mut self, graph: Graph) -> Result<Update> {
        span!("update_or_rebuild", graph = %self.id);
        let outcome = match self.update_in_place(&graph) {
            Ok(()) => {
                let mut nodes = 0;
                let mut count = |op: &Op| nodes += usize::from(op.nested().is_none());
                self.program.ops().for_each(|op| op.walk(&mut count));
                Ok(Update::Updated { nodes })
            }
            Err(error) if error.kind() == ErrorKind::UpdateRefused => {
                self.rebuild_from(graph, error.to_string())
            }
            Err(error) => Err(error),
        };
        outcome.cannot("update the exec")
    }

    fn update_in_place(&mut self, graph: &Graph) -> Result<()> {
        raw::refuse_in_callback()?;
        self.context.check_owns("graph", graph.context.raw())?;
        let new = &graph.program;
        let broken = self.broken.as_ref().map(Error::to_string);
        if let Some(reason) = broken
            .or_else(|| self.program.shape_change(new))
            .or_else(|| match self.layout() {
                Some(layout) => layout
                    .misfit(new)
                    .map(|reason| self.naming_first_moved(new, reason)),
                None => (graph.optimized.is_some() && races_as_recorded(new))
                    .then(|| "the graph needs its optimized edges, which the exec lacks".into()),
            })
        {
            return Err(Error::new(ErrorKind::UpdateRefused, reason));
        }
        let layout = self.optimized.as_ref().map(|optimized| &*optimized.layout);
        let (raw, placed) = (
            &mut unlocked(&mut self.launches).raw,
            &mut self.lowered.placed,
        );
        let mut take = |lowered: &mut Lowered| {
            raw.update(&mut lowered.graph)
                .map_err(|failure| lowered.blame(new, failure))?;
            placed.rename_conditions(&lowered.placed);
            Ok(())
        };
        // The new graph must have the edges that this exec has, whatever its own are.
        match with_stand_ins(new, &self.disabled) {
            Cow::Borrowed(_) if layout.is_none() && graph.optimized.is_none() => {
                graph.with_lowered(take)?
            }
            program => take(&mut Lowered::new(&program, layout)?)?,
        }
        unlocked(&mut self.launches).unsent.clear();
        // Between two stretches of foreign nodes, the driver may have paired our nodes with those.
        self.nodes_known &= new.ops().filter(|op| op.form() == Form::InPlace).count() < 2;
        self.conditions_known = new.find(Op::has_condition).is_none();
        self.serials[1] = new.serial;
        self.claims = new.claims();
        let old = mem::replace(&mut self.program, Arc::clone(new));
        self.retire(old);
        Ok(())
    }

    fn naming_first_moved(&self, new: &Program, reason: String) -> String {
        let ranges = |op: &Op| {
            let mut all = Vec::new();
            op.touches(&mut all);
            all
        };
        let mut pairs = self.program.ops().zip(new.ops());
        match pairs.find(|(old, new)| ranges(old) != ranges(new)) {
            Some((_, op)) => format!("{reason}; the first op with other ranges is {op}"),
            None => reason,
        }
    }

    /// Replaces the exec by one of a graph of any shape.
    pub(super) fn rebuild_from(&mut self, mut graph: Graph, reason: String) -> Result<Update> {
        let options = self.optimized.as_ref().map(|optimized| optimized.options);
        if let Some(options) =
            options.filter(|_| graph.optimized.is_none() && graph.program.check_lowerable().is_ok())
        {
            graph = graph.optimize_with(options)?;
        }
        let fresh = self.build(graph, BTreeSet::new())?;
        self.install(fresh);
        Ok(Update::Rebuilt { reason })
    }

    /// Replaces the exec by one of its own program, whose ids go on holding.
    pub(super) fn rebuild(&mut self, reason: String) -> Result<Update> {
        let refuse = |error: Error| Error::new(ErrorKind::UpdateRefused, &reason).note(error);
        self.program.check_lowerable().map_err(refuse)?;
        let optimized = self
            .optimized
            .as_ref()
            .map(|old| Optimized::new(&self.program, old.options, &self.disabled));
        let mut fresh = self.build(
            self.graph_of(Arc::clone(&self.program), optimized),
            self.disabled.clone(),
        )?;
        (fresh.serials, fresh.inherited) = (self.serials, self.inherited.clone());
        self.install(fresh);
        Ok(Update::Rebuilt { reason })
    }

    pub(super) fn graph_of(&self, program: Arc<Program>, optimized: Option<Optimized>) -> Graph {
        Graph {
            lowered: Mutex::new(None),
            program,
            optimized,
            id: self.id,
            context: self.context.clone(),
        }
    }

    /// An exec of `graph` with our id and our options.
    pub(super) fn build(&self, mut graph: Graph, disabled: BTreeSet<u32>) -> Result<Self> {
        span!("rebuild", graph = %self.id);
        let shared = Arc::clone(&graph.program);
        let program = with_stand_ins(&shared, &disabled);
        let mut lowered = match &program {
            Cow::Borrowed(_) => graph.take_lowered()?,
            Cow::Owned(program) => Lowered::new(program, graph.layout())?,
        };
        let mut raw = lowered.instantiate(&shared, self.flags)?;
        for &number in &disabled {
            let site = Site::find(&program, &lowered.placed, None, number);
            if let Some((site, _)) = site.filter(|(_, op)| op.form().can_be_disabled()) {
                // SAFETY: the exec has just been made from this graph.
                unsafe { raw.set_enabled(site.node(), false) }?;
            }
        }
        let mut exec = Self::new(graph, raw, lowered, self.flags);
        (exec.id, exec.disabled) = (self.id, disabled);
        Ok(exec)
    }

    fn install(&mut self, mut fresh: Self) {
        fresh.last = self.last.continued();
        unlocked(&mut fresh.launches).rebuilt = true;
        *self = fresh;
    }
}
