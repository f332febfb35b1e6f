//! Makes kernels fit to run behind a programmatic edge.
//!
//! Such an edge lets a kernel start before the one ahead of it has finished. The kernel must then
//! run `griddepcontrol.wait` before it touches memory, so the rewrite puts that near its top:
//! after it has read its arguments and done the integer arithmetic that it begins with.
//!
//! The new text is loaded as a second module beside the user's. A kernel is refused if the copy
//! could behave differently, or if not all the code that it can reach is known.

use std::collections::HashMap;

pub use super::Refusal;
use super::{extract::extract, hoisting, kernel::allow_waits, preamble};
use crate::analysis::symbols::{Symbol, Symbols, Use};
use crate::analysis::{Analysis, rereads};
use crate::flat::wait_text;
use crate::ir::{Function, ItemKind, StatementKind};
use crate::parse::{parse, parse_body};

/// The longest text that [`read`] takes. Its IR is several times as large.
pub const MAX_BYTES: usize = 64 << 20;

/// The first PTX version and target that have `griddepcontrol`.
pub(crate) const WAIT_VERSION: (u32, u32) = (7, 8);
pub(crate) const WAIT_TARGET: u32 = 90;
/// Code for earlier targets is compiled so that a warp's threads move in step, and may rely on it.
pub(super) const OLDEST_TARGET: u32 = 70;

/// The special register that the loop around a wait tests. A user's declaration can hide it, and
/// the assembler would then see a constant and remove the loop.
const LOOP_REGISTER: &str = "%dynamic_smem_size";

/// The names in the prologue. No declaration of one is left above it.
const PROLOGUE_NAMES: [&str; 4] = [LOOP_REGISTER, "%wait_size", "%wait_again", "$L__wait"];

const CLUSTER_ATTRIBUTES: [&str; 3] = ["explicitcluster", "reqnctapercluster", "blocksareclusters"];

/// Where `griddepcontrol.launch_dependents`, which lets the next kernel start, goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// Nowhere: the next kernel starts as this one's blocks end.
    #[default]
    None,
    /// Just before the wait.
    BeforeWait,
    /// Just after the wait.
    AfterWait,
}

/// What is known of a kernel that can be made to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether it or a callee has a load marked `.nc`. The assembler takes such a load to read
    /// memory that nothing changes, and would move it above a plain wait.
    pub has_nc_loads: bool,
    /// Whether it seems to go over the same memory more than once. It then leans on the L1 cache, which
    /// the start of the next kernel empties. This is a guess, fit only for choices of speed.
    pub rereads: bool,
    /// Whether it reads constant memory. A copy reads the same bytes as global memory, with `.nc`,
    /// which can be slower.
    pub reads_constants: bool,
    /// Whether it does so in a loop.
    pub constants_in_loop: bool,
}

/// Parses and analyses a module, for a caller that needs no more of an error than a [`Refusal`].
///
/// # Errors
///
/// [`Refusal::TooLarge`] or [`Refusal::NotUnderstood`].
pub fn read(text: &str) -> Result<Analysis, Refusal> {
    if text.len() > MAX_BYTES {
        return Err(Refusal::TooLarge);
    }
    let analysis = parse(text).and_then(Analysis::new);
    analysis.map_err(|_| Refusal::NotUnderstood)
}

/// Judges whether a kernel can be made to wait. It reads only the code that the kernel can reach.
///
/// # Errors
///
/// What is wrong with the kernel's own body, or else with its nearest callee that has a fault.
pub fn verdict(analysis: &Analysis, kernel: &str) -> Result<Verdict, Refusal> {
    let (module, symbols) = (analysis.module(), &analysis.symbols);
    if module.target.sm < OLDEST_TARGET {
        return Err(Refusal::OldTarget);
    }
    let kernel = symbols.kernel(kernel).ok_or(Refusal::NoSuchKernel)?;
    let (mut has_nc_loads, mut rereads) = (false, false);
    let mut hides_register = symbols.find(LOOP_REGISTER).is_some();
    for id in symbols.reach([kernel]) {
        if let Some(function) = symbols[id].function(module) {
            let own = judge(function, &symbols[id], symbols)?;
            has_nc_loads |= own.has_nc_loads;
            rereads |= own.rereads;
            let mut parameters = function.parameters.iter();
            hides_register |= id == kernel && parameters.any(|it| &*it.name == LOOP_REGISTER);
        }
    }
    if has_nc_loads && hides_register {
        return Err(Refusal::NotUnderstood);
    }
    Ok(Verdict {
        has_nc_loads,
        rereads,
        ..Verdict::default()
    })
}

/// The verdict on one function, leaving its callees aside.
fn judge(function: &Function, symbol: &Symbol, symbols: &Symbols) -> Result<Verdict, Refusal> {
    let references = &symbol.references;
    if references
        .iter()
        .any(|it| symbols[it.0].is_users_variable())
    {
        return Err(Refusal::UserGlobals);
    }
    if needs_cluster(function) {
        return Err(Refusal::Cluster);
    }
    let mut has_nc_loads = false;
    for statement in function.statements() {
        match &statement.kind {
            StatementKind::Instruction(instruction) => {
                hoisting::refusal(instruction).map_or(Ok(()), Err)?;
                has_nc_loads |= instruction.has("nc");
            }
            StatementKind::Unknown(_) => return Err(Refusal::NotUnderstood),
            _ => {}
        }
    }
    // A function's address would lead into the copy, and could be stored for others to call.
    let is_pointer = |&(id, how): &(_, Use)| how != Use::Calls && symbols[id].storage.is_none();
    if symbol.calls_unknown_code || references.iter().any(is_pointer) {
        return Err(Refusal::UnknownCall);
    }
    Ok(Verdict {
        has_nc_loads,
        rereads: rereads(function),
        ..Verdict::default()
    })
}

pub(super) fn needs_cluster(function: &Function) -> bool {
    let mut attributes = CLUSTER_ATTRIBUTES.iter();
    attributes.any(|it| function.attribute(it).is_some())
}

/// The text of a module that holds only `kernels`, each with the wait, and what they need.
///
/// The order of the names, and any repeats, do not change the text. Line information is kept, but
/// not the rest of a debug build's DWARF.
///
/// A kernel's own `griddepcontrol` instructions stay. They now come after ours, where a second wait
/// does nothing and a trigger only lets the next kernel go as far as its own wait.
///
/// # Errors
///
/// The first refusal that [`verdict`] gives for one of the kernels.
pub fn add_waits<'a>(
    analysis: &Analysis,
    kernels: impl IntoIterator<Item = &'a str>,
    trigger: Trigger,
) -> Result<String, Refusal> {
    let (mut verdicts, mut roots) = (HashMap::new(), Vec::new());
    for name in kernels {
        if !verdicts.contains_key(name) {
            verdicts.insert(name, verdict(analysis, name)?);
            roots.extend(analysis.symbols.kernel(name));
        }
    }

    let mut module = extract(analysis, &roots);
    allow_waits(&mut module);
    for item in &mut module.items {
        if let ItemKind::Function(function) = &mut item.kind
            && let Some(&verdict) = verdicts.get(&*function.name)
        {
            add_prologue(function, trigger, verdict);
        }
    }
    Ok(module.to_string())
}

/// Puts the wait and the trigger after a kernel's preamble.
fn add_prologue(kernel: &mut Function, trigger: Trigger, verdict: Verdict) {
    let wait = wait_text(verdict.has_nc_loads);
    let prologue = match trigger {
        Trigger::None => format!("{{ {wait} }}"),
        Trigger::BeforeWait => format!("{{ griddepcontrol.launch_dependents; {wait} }}"),
        Trigger::AfterWait => format!("{{ {wait} griddepcontrol.launch_dependents; }}"),
    };
    let prologue = parse_body(&prologue).expect("the prologue is valid PTX");
    let place = preamble::length(kernel, &PROLOGUE_NAMES);
    if let Some(body) = &mut kernel.body {
        body.splice(place..place, prologue);
    }
}
