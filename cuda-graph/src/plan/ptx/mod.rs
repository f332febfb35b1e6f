//! Editing PTX so that kernels can run behind a programmatic edge.
//!
//! Such an edge lets a kernel start before the one ahead of it has finished. The kernel must then
//! run `griddepcontrol.wait` before it touches memory, so the editor makes that its first
//! instruction. It also removes `.nc` from loads: the assembler takes those to read memory that
//! nothing changes, and moves them above the wait.
//!
//! The edited text is loaded as a second module beside the user's. A kernel is left alone if the
//! copy could behave differently, or if the editor does not know all the code that it can reach.

mod instructions;
mod lexer;
mod parser;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use parser::{Function, Module};

/// The largest module that is edited. The copy is compiled whole, which at this size takes seconds.
pub(crate) const MAX_BYTES: usize = 8 << 20;

/// The first PTX version and target that have `griddepcontrol`.
const WAIT_VERSION: (u32, u32) = (7, 8);
const WAIT_TARGET: u32 = 90;
/// Code for earlier targets is compiled so that a warp's threads move in step, and may rely on it.
const OLDEST_TARGET: u32 = 70;

/// Functions that the driver supplies, and that keep no state in the calling module.
const HARMLESS_EXTERNS: [&str; 3] = ["vprintf", "__assertfail", "cudaGraphSetConditional"];

/// Where `griddepcontrol.launch_dependents`, which lets the next kernel start, goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Trigger {
    /// Nowhere: the next kernel starts as this one's blocks end.
    None,
    BeforeWait,
    AfterWait,
}

impl Trigger {
    /// It holds no line break, so that the compiler's messages fit the user's text.
    fn prologue(self) -> &'static str {
        match self {
            Self::None => " griddepcontrol.wait;",
            Self::BeforeWait => " griddepcontrol.launch_dependents; griddepcontrol.wait;",
            Self::AfterWait => " griddepcontrol.wait; griddepcontrol.launch_dependents;",
        }
    }
}

/// Why a kernel, or a whole module, was not edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    TooLarge,
    NotUnderstood,
    OldTarget,
    NoSuchKernel,
    UserGlobals,
    HoistedLoads,
    UnknownCall,
    Cluster,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLarge => return write!(f, "its PTX is over {} MiB", MAX_BYTES >> 20),
            Self::NotUnderstood => "its PTX holds text that the editor does not understand",
            Self::OldTarget => "its PTX targets a GPU before sm_70, whose warps run in step",
            Self::NoSuchKernel => "its PTX defines no kernel of that name",
            Self::UserGlobals => "it uses module variables, which an edited copy would not share",
            Self::HoistedLoads => {
                "it uses a texture, a surface or constant memory, which may be read before the wait"
            }
            Self::UnknownCall => "it uses a function pointer, or calls code outside its module",
            Self::Cluster => "it runs in clusters",
        })
    }
}

/// A module's text with waits added.
#[derive(Clone, Debug)]
pub(crate) struct Edited {
    pub(crate) text: String,
    kernels: HashMap<String, Result<(), Refusal>>,
}

impl Edited {
    /// Whether the kernel got the wait, and is safe behind a programmatic edge. Any other kernel
    /// must be launched from the original module.
    pub(crate) fn kernel(&self, name: &str) -> Result<(), Refusal> {
        let verdict = self.kernels.get(name).copied();
        verdict.unwrap_or(Err(Refusal::NoSuchKernel))
    }
}

/// Adds the wait, and the trigger if any, to each kernel of `text` that can safely take them.
///
/// A kernel's own `griddepcontrol` instructions stay. They now come after ours, where a second wait
/// does nothing and a trigger only lets the next kernel go as far as its own wait.
pub(crate) fn add_waits(text: &str, trigger: Trigger) -> Result<Edited, Refusal> {
    if text.len() > MAX_BYTES {
        return Err(Refusal::TooLarge);
    }
    let module = parser::parse(text)?;
    if module.target.value < OLDEST_TARGET {
        return Err(Refusal::OldTarget);
    }

    let version = format!("{}.{}", WAIT_VERSION.0, WAIT_VERSION.1);
    let target = format!("sm_{WAIT_TARGET}");
    let mut edits: Vec<(Range<usize>, &str)> = Vec::new();
    if module.version.value < WAIT_VERSION {
        edits.push((module.version.place.clone(), &version));
    }
    if module.target.value < WAIT_TARGET {
        edits.push((module.target.place.clone(), &target));
    }
    let mut kernels = HashMap::new();
    for (function, refusal) in module.functions.iter().zip(refusals(&module)) {
        if function.is_kernel {
            kernels.insert(function.name.to_owned(), refusal.map_or(Ok(()), Err));
        }
        if refusal.is_none() {
            if function.is_kernel {
                edits.push((function.body_start..function.body_start, trigger.prologue()));
            }
            edits.extend(function.nc_marks.iter().map(|mark| (mark.clone(), "")));
        }
    }

    let mut edited = String::with_capacity(text.len() + 64 * (kernels.len() + 1));
    let mut copied = 0;
    for (place, replacement) in edits {
        edited.push_str(&text[copied..place.start]);
        edited.push_str(replacement);
        copied = place.end;
    }
    edited.push_str(&text[copied..]);
    Ok(Edited {
        text: edited,
        kernels,
    })
}

/// For each function, what is wrong with it or with anything that it calls.
fn refusals(module: &Module<'_>) -> Vec<Option<Refusal>> {
    let functions = module.functions.iter();
    let mut refusals: Vec<_> = functions.map(|it| own_refusal(module, it)).collect();
    let mut callers = vec![Vec::new(); refusals.len()];
    for (caller, function) in module.functions.iter().enumerate() {
        for callee in &function.calls {
            if let Some(&Some(callee)) = module.function_names.get(callee) {
                callers[callee].push(caller);
            }
        }
    }

    let refused = |&index: &usize| refusals[index].is_some();
    let mut pending: Vec<usize> = (0..refusals.len()).filter(refused).collect();
    while let Some(callee) = pending.pop() {
        for &caller in &callers[callee] {
            if refusals[caller].is_none() {
                refusals[caller] = refusals[callee];
                pending.push(caller);
            }
        }
    }
    refusals
}

fn own_refusal(module: &Module<'_>, function: &Function<'_>) -> Option<Refusal> {
    let mut names = function.operands.iter();
    if names.clone().any(|name| module.variables.contains(name)) {
        return Some(Refusal::UserGlobals);
    }
    let known = |name| {
        matches!(module.function_names.get(name), Some(Some(_))) || HARMLESS_EXTERNS.contains(name)
    };
    // A function's address would lead into the copy, and could be stored for others to call.
    let unknown_code = names.any(|name| module.function_names.contains_key(name))
        || !function.calls.iter().all(known);
    function
        .refusal
        .or(unknown_code.then_some(Refusal::UnknownCall))
}
