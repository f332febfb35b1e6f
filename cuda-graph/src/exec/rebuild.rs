//! Changing an exec as a whole: in place, or by building it again.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::disable::with_stand_ins;
use super::launch::Launches;
use super::{GraphExec, Update};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::lower::{Lowered, Site};
use crate::op::{Change, Form, Op, Program, limits};
use crate::optimize::{Planned, optimize};
use crate::order;
use crate::raw::{self, RawExec, RawStream};
use crate::util::{Attempt, span, unlocked};

fn races_as_recorded(program: &Program) -> bool {
    !order::races(&Op::footprints(program.ops()), &program.order, 1).is_empty()
        || program.ops().flat_map(Op::bodies).any(races_as_recorded)
}

impl GraphExec {
    /// Takes all arguments, kernels and buffers from `graph`, which has the same shape. Launches
    /// that are already queued keep the old ones.
    ///
    /// The exec keeps its id, its edges if it is optimized, and its disabled ops. The
    /// [`OpId`](crate::OpId)s of its first graph and of `graph` hold, but not those of an earlier
    /// refresh or update. If a kernel of `graph` asks for another cluster size, which the driver
    /// would ignore, the exec is built again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UpdateRefused`], with the reason and the op. The exec then runs as before.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        span!("update", graph = %self.graph.id);
        graph.program.share_temporaries();
        self.update_whole(graph).map(drop).cannot("update the exec")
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
        span!("update_or_rebuild", graph = %self.graph.id);
        let outcome = match self.update_whole(&graph) {
            Err(error) if error.kind() == ErrorKind::UpdateRefused => {
                self.rebuild_from(graph, error.to_string())
            }
            outcome => outcome,
        };
        outcome.cannot("update the exec")
    }

    /// Why the exec cannot take the ops of `graph` with the edges that it has, if it cannot.
    fn refusal(&self, graph: &Graph) -> Option<String> {
        let (ours, new) = (&self.graph, &graph.program);
        if let Some(error) = &self.state.broken {
            Some(error.to_string())
        } else if let Change::Shape(reason) = ours.program.change_to(new) {
            Some(reason)
        } else if ours.plan.is_optimized() {
            let misfit = ours.plan.refit(&ours.context, new).err();
            misfit.map(|reason| self.naming_first_moved(new, reason))
        } else {
            (graph.plan.is_optimized() && races_as_recorded(new))
                .then(|| "the graph needs its optimized edges, which the exec lacks".into())
        }
    }

    fn update_whole(&mut self, graph: &Graph) -> Result<Update> {
        raw::refuse_in_callback()?;
        self.graph
            .context
            .check_owns("graph", graph.context.raw())?;
        if let Some(reason) = self.refusal(graph) {
            return Err(Error::new(ErrorKind::UpdateRefused, reason));
        }
        let new = &graph.program;
        let changed = {
            let check = self.attribute_check();
            let mut pairs = self.graph.program.ops().zip(new.ops());
            pairs.find_map(|(old, new)| old.find_in_pairs(new, &check))
        };
        let update = match changed {
            Some(reason) => self.rebuild_with(Arc::clone(new), reason)?,
            None => self.update_in_place(graph)?,
        };
        self.ids.serials[1] = new.serial;
        self.graph.lifting = graph.lifting.clone();
        Ok(update)
    }

    fn update_in_place(&mut self, graph: &Graph) -> Result<Update> {
        let (new, plan) = (&graph.program, &self.graph.plan);
        let (has_frame, flags) = (self.lowered.has_frame(), self.flags);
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
            Cow::Borrowed(_) if !plan.is_optimized() && !graph.plan.is_optimized() => {
                graph.with_lowered(take)?
            }
            program => {
                let mut lowered = Lowered::new(plan.of(&program))?;
                if has_frame {
                    lowered.add_frame(plan.of(&program), flags)?;
                }
                take(&mut lowered)?
            }
        }
        unlocked(&mut self.launches).unsent.clear();
        // Between two stretches of foreign nodes, the driver may have paired our nodes with those.
        self.state.nodes_known &= new.ops().filter(|op| op.form() == Form::InPlace).count() < 2;
        self.state.conditions_known = new.find(Op::has_condition).is_none();
        (self.claims, self.territory) = (new.claims(), None);
        let old = mem::replace(&mut self.graph.program, Arc::clone(new));
        self.retire(old);

        let mut nodes = 0;
        let mut count = |op: &Op| nodes += usize::from(op.nested().is_none());
        new.ops().for_each(|op| op.walk(&mut count));
        Ok(Update::Updated { nodes })
    }

    fn naming_first_moved(&self, new: &Program, reason: String) -> String {
        let ranges = |op: &Op| {
            let mut all = Vec::new();
            op.touches(&mut all);
            all
        };
        let mut pairs = self.graph.program.ops().zip(new.ops());
        match pairs.find(|(old, new)| ranges(old) != ranges(new)) {
            Some((_, op)) => format!("{reason}; the first op with other ranges is {op}"),
            None => reason,
        }
    }

    /// Replaces the exec by one of a graph of any shape.
    pub(super) fn rebuild_from(&mut self, mut graph: Graph, reason: String) -> Result<Update> {
        limits::check_size(graph.program.size())?;
        let options = self.graph.plan.choices().map(|choices| choices.options);
        if let Some(options) =
            options.filter(|_| !graph.plan.is_optimized() && graph.program.in_place().is_none())
        {
            graph = graph.optimize_with(options)?;
        }
        let fresh = self.build(graph, BTreeSet::new())?;
        self.install(fresh);
        Ok(Update::Rebuilt { reason })
    }

    /// Replaces the exec by one of its own program, whose ids go on holding.
    pub(super) fn rebuild(&mut self, reason: String) -> Result<Update> {
        self.rebuild_with(Arc::clone(&self.graph.program), reason)
    }

    /// Replaces the exec by one of a program of its shape.
    fn rebuild_with(&mut self, program: Arc<Program>, reason: String) -> Result<Update> {
        let refuse = |error: Error| Error::new(ErrorKind::UpdateRefused, &reason).note(error);
        program.check_lowerable().map_err(refuse)?;
        limits::check_size(program.recount())?;
        let mut graph = Graph {
            program,
            ..self.graph.twin()
        };
        if let Some(mut choices) = graph.plan.choices().cloned() {
            choices.unlinked.extend(&self.disabled);
            if choices.options.merges() {
                choices
                    .apart
                    .extend(graph.plan.strays(&graph.context, &graph.program)?);
            }
            graph.plan = optimize(&graph.context, &graph.program, choices)?;
        }
        let mut fresh = self.build(graph, self.disabled.clone())?;
        fresh.ids = self.ids.clone();
        self.install(fresh);
        Ok(Update::Rebuilt { reason })
    }

    /// An exec of `graph` with our id and our options.
    pub(super) fn build(&self, mut graph: Graph, disabled: BTreeSet<u32>) -> Result<Self> {
        span!("rebuild", graph = %self.graph.id);
        let shared = Arc::clone(&graph.program);
        let program = with_stand_ins(&shared, &disabled);
        let mut lowered = match &program {
            Cow::Borrowed(_) => graph.take_lowered()?,
            Cow::Owned(program) => Lowered::new(graph.plan.of(program))?,
        };
        let top = graph.plan.of(&program);
        lowered.add_frame(top, self.flags)?;
        let raw = self.instantiate(&mut lowered, &graph, top, &disabled)?;
        let mut exec = Self::new(graph, raw, lowered, self.flags);
        (exec.graph.id, exec.disabled) = (self.graph.id, disabled);
        Ok(exec)
    }

    /// A driver's exec with our options and these ops turned off. `lowered` is of `top`, which is
    /// `graph` with its stand-ins.
    fn instantiate(
        &self,
        lowered: &mut Lowered,
        graph: &Graph,
        top: Planned<'_>,
        disabled: &BTreeSet<u32>,
    ) -> Result<RawExec> {
        let mut raw = lowered.instantiate(&graph.context, &graph.program, self.flags)?;
        for &number in disabled {
            let site = Site::find(top, &lowered.placed, number);
            if let Some(site) = site.filter(|site| site.op().form().can_be_disabled()) {
                // SAFETY: the exec has just been made from this graph.
                unsafe { raw.set_enabled(site.node(), false) }?;
            }
        }
        Ok(raw)
    }

    /// Puts a driver's exec that has no frame in the place of ours.
    #[cold]
    pub(super) fn unframe(&self, launches: &mut Launches) -> Result<()> {
        let program = with_stand_ins(&self.graph.program, &self.disabled);
        let top = self.graph.plan.of(&program);
        let mut lowered = Lowered::new(top)?;
        let mut raw = self.instantiate(&mut lowered, &self.graph, top, &self.disabled)?;
        // An upload takes its turn among an exec's launches. So those of the new exec, also through
        // its raw handle, follow those of the old, and nothing else that their streams hold.
        let aside = RawStream::new(self.graph.context.raw(), 0)?;
        launches.raw.upload(&aside)?;
        raw.upload(&aside)?;
        launches.raw = raw;
        launches.unsent.clear();
        self.lowered.replace(lowered);
        Ok(())
    }

    fn install(&mut self, mut fresh: Self) {
        fresh.last = self.last.continued();
        unlocked(&mut fresh.launches).rebuilt = true;
        *self = fresh;
    }
}
