//! The pass that gives launches kernels of their own: specialized, or waiting late.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cuda_graph_ptx::analysis::Source;
use cuda_graph_ptx::rewrite::edit::{Baked, Edit, Fixed, Wait};

use super::plan::{Generated, Task, Tasks};
use super::{Facts, Input};
use crate::op::{Form, KernelCall, Op, Value};
use crate::resource::{Entry, Function, SpecialKernel};

/// Each is compiled, so a plan has at most this many. Further launches run the general kernel.
const MAX_SPECIALS: usize = 128;

/// A kernel for the launches that agree with it.
pub(crate) struct Special {
    pub(super) function: Arc<Function>,
    pub(super) edit: Edit,
    /// Set by the compile step, unless the edit cannot be made.
    pub(super) kernel: OnceLock<Option<SpecialKernel>>,
}

/// Those of all levels so far.
pub(super) type Specials = HashMap<(*const Function, Edit), Arc<Special>>;

pub(super) fn run(input: &Input<'_>, tasks: &mut Tasks) {
    let options = input.options;
    if !options.specialize && !options.late_wait {
        return;
    }
    let mut specials = input.specials.borrow_mut();
    for index in 0..tasks.all.len() {
        let task = tasks.all[index];
        let op = input.program.op(task.op as usize);
        let Some((call, edit)) = edit_for(input, task, op) else {
            continue;
        };
        let key = (Arc::as_ptr(&call.function), edit);
        if specials.len() < MAX_SPECIALS || specials.contains_key(&key) {
            let special = specials.entry(key).or_insert_with_key(|(_, edit)| {
                Arc::new(Special {
                    function: Arc::clone(&call.function),
                    edit: edit.clone(),
                    kernel: OnceLock::new(),
                })
            });
            tasks.generate(index, Generated::Special(Arc::clone(special)));
        }
    }
}

fn edit_for<'o>(input: &Input<'_>, task: Task, op: &'o Op) -> Option<(&'o KernelCall, Edit)> {
    let call = op
        .kernel()
        .filter(|_| !task.is_generated() && op.form() == Form::Kernel)?;
    let (geometry, options) = (&call.launch.geometry, input.options);
    if call.waits
        || call.runs_in_clusters()
        || geometry.cooperative
        || input.facts.refusal(call).is_some()
    {
        return None;
    }
    let trigger = task.edit(call);
    let wait = match trigger {
        Some(_) if task.waits && input.facts.allows_late_waits() => Wait::Late {
            steady: steady(input.facts, op),
        },
        Some(_) => Wait::Top,
        None => Wait::None,
    };
    let fixed = options.specialize.then(|| Fixed {
        grid: geometry.grid,
        block: geometry.block,
        dynamic_shared: geometry.shared,
        values: values(call).collect(),
        tables: tables(call).map(|(at, bytes)| (at, bytes.into())).collect(),
    });
    let edit = Edit {
        trigger: trigger.unwrap_or_default(),
        any_rounding: options.any_rounding,
        wait,
        fixed,
    };
    (edit.fixed.is_some() || matches!(edit.wait, Wait::Late { .. })).then_some((call, edit))
}

/// The arguments that have something to bake. Their other bytes are zero, so that launches whose
/// structs differ only in pointers and floats share a copy.
fn values(call: &KernelCall) -> impl Iterator<Item = (usize, Vec<u8>)> {
    call.args.iter().enumerate().filter_map(|(index, arg)| {
        let (bytes, mut kept) = (arg.value_bytes(), None);
        for field in call
            .function
            .worth_baking()
            .iter()
            .filter(|it| it.index == index)
        {
            let range = field.offset as usize..(field.offset + field.size) as usize;
            if let Some(value) = bytes.get(range.clone()) {
                kept.get_or_insert_with(|| vec![0; bytes.len()])[range].copy_from_slice(value);
            }
        }
        Some((index, kept?))
    })
}

/// The arguments that are constant tables.
fn tables(call: &KernelCall) -> impl Iterator<Item = (Source, &[u8])> {
    let args = call.args.iter().enumerate();
    args.filter_map(|(index, arg)| match &arg.0 {
        Value::Memory { span, .. } => Some((Source::Parameter { index, offset: 0 }, span.table()?)),
        _ => None,
    })
}

/// The kernel's sources whose bytes no op of the graph may write.
fn steady(facts: &Facts<'_>, op: &Op) -> Vec<Source> {
    facts.sources(op, |ranges| facts.is_steady(ranges))
}

impl Special {
    /// Its kernel, if that is right for `call`. If not, the general one is.
    pub(crate) fn entry_for(&self, call: &KernelCall) -> Option<&Entry> {
        let SpecialKernel { entry, baked } = self.kernel.get()?.as_ref()?;
        let geometry = &call.launch.geometry;
        let agrees = |fixed: &Fixed| {
            let launch = (geometry.grid, geometry.block, geometry.shared);
            (!baked.geometry || launch == (fixed.grid, fixed.block, fixed.dynamic_shared))
                && baked.tables.iter().all(|&source| {
                    let old = fixed.tables.iter().find(|it| it.0 == source);
                    tables(call).any(|new| new.0 == source && old.is_some_and(|it| it.1 == new.1))
                })
                && baked.values.iter().all(|field| {
                    let bytes = field.offset as usize..(field.offset + field.size) as usize;
                    let old = fixed.values.iter().find(|it| it.0 == field.index);
                    let new = call.args[field.index].value_bytes().get(bytes.clone());
                    new.is_some() && new == old.and_then(|it| it.1.get(bytes))
                })
        };
        let is_ours = Arc::ptr_eq(&self.function, &call.function) && !call.waits;
        (is_ours && self.edit.fixed.as_ref().is_none_or(agrees) && entry.takes(geometry))
            .then_some(entry)
    }

    /// Whether what it loads before its wait is still written by no op, if it runs `op`.
    pub(super) fn may_wait_late(&self, facts: &Facts<'_>, op: &Op) -> bool {
        let is_ours = op
            .kernel()
            .is_some_and(|it| Arc::ptr_eq(&self.function, &it.function));
        match &self.edit.wait {
            Wait::Late { steady: assumed } if is_ours => {
                let steady = steady(facts, op);
                assumed.iter().all(|source| steady.contains(source))
            }
            _ => true,
        }
    }

    /// Whether its kernel has a launch's numbers written into it.
    pub(crate) fn is_specialized(&self) -> bool {
        let kernel = self.kernel.get().and_then(Option::as_ref);
        kernel.is_some_and(|it| it.baked != Baked::default())
    }

    pub(crate) fn waits_late(&self) -> bool {
        matches!(self.edit.wait, Wait::Late { .. })
    }
}
