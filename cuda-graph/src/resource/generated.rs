//! Kernels that are made for one plan: specialized ones, and merged ones.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cuda_graph_ptx::analysis::Source;
use cuda_graph_ptx::rewrite::edit::{self, Baked, Edit};
use cuda_graph_ptx::rewrite::merge::{self, Member};
use cuda_graph_ptx::rewrite::wait::{Refusal, Trigger};

use super::function::{Entry, Function};
use crate::error::{Error, Result};
use crate::raw::Geometry;

/// A copy of a kernel for some of its launches.
pub(crate) struct SpecialKernel {
    pub(crate) entry: Entry,
    pub(crate) baked: Baked,
}

impl Function {
    /// The inner error is why the kernel cannot be edited in this way.
    pub(crate) fn specialize(&self, edit: &Edit) -> Result<Result<SpecialKernel, Refusal>> {
        let analysis = self.analysis();
        let edited = match analysis.and_then(|it| edit::edit(it, &self.name, edit)) {
            Ok(edited) => edited,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let entry = self.load_copy(&edited, false)?;
        let baked = edited.baked;
        Ok(Ok(SpecialKernel { entry, baked }))
    }
}

/// A launch, as far as the code of a merged kernel depends on it.
pub(crate) struct Part {
    pub(crate) function: Arc<Function>,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared: u32,
    /// The sources whose bytes the merged kernel may write.
    pub(crate) changed: Vec<Source>,
}

impl Part {
    pub(crate) fn new(function: &Arc<Function>, geometry: &Geometry) -> Self {
        Self {
            function: Arc::clone(function),
            grid: geometry.grid,
            block: geometry.block,
            shared: geometry.shared,
            changed: Vec::new(),
        }
    }

    pub(crate) fn member(&self) -> Result<Member<'_>, Refusal> {
        Ok(Member {
            analysis: self.function.analysis()?,
            kernel: &self.function.name,
            grid: self.grid,
            block: self.block,
            dynamic_shared: self.shared,
            changed: self.changed.clone(),
        })
    }

    /// Equal for parts that differ in `changed` at most.
    pub(crate) fn launch(&self) -> (*const Function, [[u32; 3]; 2], u32) {
        (
            Arc::as_ptr(&self.function),
            [self.grid, self.block],
            self.shared,
        )
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.launch() == other.launch() && self.changed == other.changed
    }
}

impl Eq for Part {}

impl Hash for Part {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.launch(), &self.changed).hash(state);
    }
}

/// All that a merged kernel is made from.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    /// Each part with its run and its stage, in the order of those. Both count from 0. If all
    /// stages are 0, the parts go side by side.
    pub(crate) parts: Vec<(Arc<Part>, u32, u32)>,
    pub(crate) waits: bool,
    pub(crate) trigger: Trigger,
}

pub(crate) struct MergedKernel {
    pub(crate) entry: Entry,
    pub(crate) geometry: Geometry,
    /// Its one argument, with all but the parts' own arguments filled in.
    pub(crate) parameters: Box<[u8]>,
    /// For each part, where each of its arguments goes.
    pub(crate) offsets: Vec<Vec<usize>>,
}

impl Recipe {
    pub(crate) fn compile(&self) -> Result<MergedKernel> {
        let mut merged = self.generate().map_err(Error::unsupported)?;
        for ((part, ..), slots) in self.parts.iter().zip(&merged.slots) {
            for (name, offset) in &slots.variables {
                let address = part.function.variable_address(name)?;
                merged.parameters[*offset..][..size_of::<u64>()]
                    .copy_from_slice(&address.to_le_bytes());
            }
        }
        let entry = self.parts[0]
            .0
            .function
            .load(&merged.text, &merged.name, false)?;
        let geometry = Geometry {
            grid: merged.grid,
            block: merged.block,
            shared: merged.dynamic_shared,
            cluster: None,
            priority: None,
            cooperative: false,
        };
        entry.prepare_for(&geometry)?;
        let mut functions = Vec::from_iter(self.parts.iter().map(|it| &it.0.function));
        functions.sort_unstable_by_key(|it| Arc::as_ptr(it));
        functions.dedup_by_key(|it| Arc::as_ptr(it));
        let members = functions.iter().copied().map(Arc::downgrade).collect();
        for function in functions {
            function.lead(&entry, &merged.name, &members)?;
        }
        Ok(MergedKernel {
            entry,
            geometry,
            parameters: merged.parameters.into(),
            offsets: merged.slots.into_iter().map(|it| it.arguments).collect(),
        })
    }

    fn generate(&self) -> Result<merge::Merged, Refusal> {
        let mut runs: Vec<Vec<Vec<Member<'_>>>> = Vec::new();
        for &(ref part, run, stage) in &self.parts {
            let (run, stage) = (run as usize, stage as usize);
            runs.resize_with(run + 1, Vec::new);
            runs[run].resize_with(stage + 1, Vec::new);
            runs[run][stage].push(part.member()?);
        }
        if runs.iter().any(|stages| stages.len() > 1) {
            return merge::in_one_block(&runs, self.waits, self.trigger);
        }
        let members = Vec::from_iter(runs.into_iter().flatten().flatten());
        merge::side_by_side(&members, self.waits, self.trigger)
    }
}
