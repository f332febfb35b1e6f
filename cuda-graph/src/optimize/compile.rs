//! The step that compiles the edited and generated kernels of a plan.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use cuda_graph_ptx::rewrite::edit::Edit;
use cuda_graph_ptx::rewrite::wait::Refusal;

use super::merging::Merge;
use super::plan::{Generated, Tasks};
use super::specializing::Special;
use super::{Facts, FullEdgeReason, Task};
use crate::error::{Error, Result};
use crate::op::{KernelCall, Program};
use crate::resource::{Function, MergedKernel, Recipe, SpecialKernel};

/// What is kept from one round of planning to the next.
#[derive(Default)]
pub(super) struct Compiler {
    /// `None` where it failed.
    merged: HashMap<Recipe, Option<Arc<MergedKernel>>>,
    failed: HashSet<*const Function>,
    /// What did not compile, with the compiler's log.
    logs: Vec<String>,
    /// The kernels that cannot be specialized, by the reason.
    general: BTreeMap<String, BTreeSet<String>>,
    /// Whether the options ask for specializing.
    specializes: bool,
}

impl Compiler {
    pub(super) fn new(specializes: bool) -> Self {
        Self {
            specializes,
            ..Self::default()
        }
    }

    /// Lines for the report, on the kernels that were left as they are.
    pub(super) fn into_logs(self) -> Vec<String> {
        let lines = self.general.into_iter().filter_map(|(reason, kernels)| {
            let (count, first) = (kernels.len(), kernels.first()?);
            let plural = if count == 1 { "" } else { "s" };
            Some(format!(
                "{count} kernel{plural} not specialized, because {reason}; the first: `{first}`"
            ))
        });
        lines.chain(self.logs).collect()
    }

    fn note_general(&mut self, function: &Function, reason: impl Display) {
        let kernels = self.general.entry(reason.to_string()).or_default();
        kernels.insert(function.name.clone());
    }

    /// Gives every task the function that the plan means, and tells whether it could. If not,
    /// `facts` now rule out a rewrite that failed.
    pub(super) fn run(
        &mut self,
        program: &Program,
        top: &mut Tasks,
        facts: &mut Facts<'_>,
    ) -> bool {
        let (mut levels, mut is_whole) = (vec![(program, top)], true);
        while let Some((program, tasks)) = levels.pop() {
            for index in 0..tasks.all.len() {
                is_whole &= self.task(program, tasks, tasks.all[index], facts);
            }
            for (&op, bodies) in &mut tasks.bodies {
                levels.extend(program.op(op).bodies().iter().zip(bodies));
            }
        }
        is_whole
    }

    fn task(
        &mut self,
        program: &Program,
        tasks: &mut Tasks,
        task: Task,
        facts: &mut Facts<'_>,
    ) -> bool {
        if let Some(Generated::Merged(merge)) = tasks.generated_mut(task) {
            merge.kernel = self.merged(merge, task, facts);
            return merge.kernel.is_some();
        }
        let work = tasks.work(task, program.op(task.op as usize));
        let Some(call) = work.kernel() else {
            return true;
        };
        let key = Arc::as_ptr(&call.function);
        if self.failed.contains(&key) && task.edit(call).is_some() {
            return false;
        }
        // A specialized task falls back on this one when its values change.
        if let Err(error) = one(task, call) {
            self.logs.push(format!(
                "kernel `{}` runs unedited: {error}",
                call.function.name
            ));
            self.failed.insert(key);
            facts.rule_out(&call.function);
            return false;
        }
        if let Some(Generated::Special(special)) = tasks.generated(task) {
            special.kernel.get_or_init(|| {
                self.specialize(special, call).unwrap_or_else(|error| {
                    self.logs.push(format!(
                        "kernel `{}` is not specialized: {error}",
                        call.function.name
                    ));
                    None
                })
            });
        } else if let Some(reason) = facts.refusal(call).filter(|_| self.specializes) {
            self.note_general(&call.function, reason);
        }
        true
    }

    /// Where the kernel cannot be specialized, it may still wait late.
    fn specialize(
        &mut self,
        special: &Special,
        call: &KernelCall,
    ) -> Result<Option<SpecialKernel>> {
        let mut kernel = special.function.specialize(&special.edit)?;
        if let (Err(refusal), Some(_)) = (&kernel, &special.edit.fixed) {
            match refusal {
                Refusal::DebugTarget => {
                    self.note_general(&call.function, FullEdgeReason::DebugBuild)
                }
                _ => self.note_general(&call.function, refusal),
            }
            if special.waits_late() {
                kernel = special.function.specialize(&Edit {
                    fixed: None,
                    ..special.edit.clone()
                })?;
            }
        }
        (kernel.iter()).try_for_each(|it| it.entry.prepare_for(&call.launch.geometry))?;
        Ok(kernel.ok())
    }

    fn merged(
        &mut self,
        merge: &Merge,
        task: Task,
        facts: &mut Facts<'_>,
    ) -> Option<Arc<MergedKernel>> {
        let parts = merge
            .members
            .iter()
            .map(|it| (Arc::clone(&it.part), it.run, it.stage));
        let recipe = Recipe {
            parts: parts.collect(),
            waits: task.waits,
            trigger: task.trigger,
        };
        let compile = |recipe: &Recipe| {
            let failure = |error: Error| {
                let (count, name) = (recipe.parts.len(), &recipe.parts[0].0.function.name);
                self.logs.push(format!(
                    "{count} launches from `{name}` on are not merged: {error}"
                ));
                recipe
                    .parts
                    .iter()
                    .for_each(|it| facts.rule_out_merging(&it.0.function));
            };
            recipe.compile().map(Arc::new).map_err(failure).ok()
        };
        self.merged
            .entry(recipe)
            .or_insert_with_key(compile)
            .clone()
    }
}

pub(super) fn one(task: Task, call: &KernelCall) -> Result<()> {
    match task.edit(call) {
        Some(trigger) => call
            .function
            .compile(trigger)?
            .prepare_for(&call.launch.geometry),
        None => Ok(()),
    }
}
