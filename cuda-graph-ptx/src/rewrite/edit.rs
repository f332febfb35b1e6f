//! Makes an edited copy of one kernel: specialized, reaching its module's variables, and waiting.
//!
//! ```
//! use cuda_graph_ptx::rewrite::edit::{Edit, Wait, edit};
//! use cuda_graph_ptx::rewrite::wait;
//!
//! let text = ".version 8.0 .target sm_90 .address_size 64 .global .u32 count;
//!     .entry tick() { red.global.add.u32 [count], 1; ret; }";
//! let options = Edit { wait: Wait::Top, ..Edit::default() };
//! let edited = edit(&wait::read(text)?, "tick", &options)?;
//!
//! // The copy has one more parameter, for the address of `count`.
//! assert_eq!(&*edited.variables[0], "count");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use super::kernel::{Kernel, allow_parameters, allow_waits, item};
pub use super::specialize::{Baked, Field, Fixed};
use super::wait::{self, Trigger, Verdict};
use super::{late, specialize, variables};
use crate::Refusal;
use crate::analysis::rounding::Rounding;
use crate::analysis::{Analysis, Source, rereads};
use crate::flat::flow::Flow;
use crate::flat::{Name, Step, address, control};
use crate::ir::{Function, ItemKind, Space, Text, Type};

/// What to do to a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Edit {
    /// Where it waits for the kernels before it.
    pub wait: Wait,
    /// Where it lets the next kernel start. With no wait, either place is the top.
    pub trigger: Trigger,
    /// What every launch of the copy has in common.
    pub fixed: Option<Fixed>,
    /// Whether floating-point results may be rounded otherwise than the original's.
    pub any_rounding: bool,
}

/// Where `griddepcontrol.wait` goes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Wait {
    /// Nowhere.
    #[default]
    None,
    /// Before it touches any memory.
    Top,
    /// After as many loads of steady bytes as can come first.
    Late {
        /// The sources whose bytes no work that may still be running writes. List the parameters
        /// that hold no address too, since an address may be taken to come from one of them.
        steady: Vec<Source>,
    },
}

/// A module with the copy, which has the kernel's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edited {
    /// Its PTX.
    pub text: String,
    /// After the kernel's own parameters, the copy takes the address of each of these variables of
    /// the original module, as a `.u64`.
    pub variables: Vec<Text>,
    /// The parts of [`Edit::fixed`] that the copy relies on.
    pub baked: Baked,
}

/// Judges whether [`edit`] can make a kernel wait at its top. Unlike [`wait::verdict`], it accepts
/// module variables.
///
/// # Errors
///
/// Why it cannot.
pub fn verdict(analysis: &Analysis, name: &str) -> Result<Verdict, Refusal> {
    match wait::verdict(analysis, name) {
        Err(Refusal::UserGlobals | Refusal::HoistedLoads) => {}
        plain => return plain,
    }
    let kernel = prepare(analysis, name, false)?;
    variables::needed(&kernel)?;
    let cycles = control::cycles(&kernel.flat);
    let (mut reads_constants, mut constants_in_loop) = (false, false);
    for (block, cycle) in kernel.flat.blocks.iter().zip(cycles) {
        let reads = block.steps.iter().any(|it| it.instruction.has("const"));
        reads_constants |= reads;
        constants_in_loop |= reads && cycle.is_some();
    }
    let functions = analysis.functions(name).unwrap_or_default();
    Ok(Verdict {
        has_nc_loads: reads_constants || kernel.has_nc_loads(),
        rereads: functions.into_iter().any(rereads),
        reads_constants,
        constants_in_loop,
    })
}

/// The integers among a kernel's arguments that decide a branch, a loop's count or a divisor. Only
/// these are ever baked, so launches that differ in nothing else can share a copy.
///
/// # Errors
///
/// If the kernel cannot be copied.
pub fn worth_baking(analysis: &Analysis, name: &str) -> Result<Vec<Field>, Refusal> {
    let kernel = Kernel::new(analysis, name)?;
    Ok(specialize::worth_baking(&Flow::new(&kernel.flat)))
}

/// Makes the copy. The same arguments always give the same text.
///
/// # Errors
///
/// If the copy might not give the original's results, bit for bit, for every launch that agrees
/// with [`Edited::baked`].
pub fn edit(analysis: &Analysis, name: &str, edit: &Edit) -> Result<Edited, Refusal> {
    // This edit can leave the calls as they are, so it also takes recursive and debug builds.
    if edit.wait == Wait::Top
        && edit.fixed.is_none()
        && let Ok(text) = wait::add_waits(analysis, [name], edit.trigger)
    {
        let (variables, baked) = Default::default();
        return Ok(Edited {
            text,
            variables,
            baked,
        });
    }

    let mut kernel = prepare(analysis, name, edit.any_rounding)?;
    // Listed first, so that the parameters do not depend on the branches that specializing removes.
    let needed = variables::needed(&kernel)?;
    let baked = match &edit.fixed {
        Some(fixed) => specialize::specialize(&mut kernel, fixed, edit.any_rounding)?,
        None => Baked::default(),
    };
    variables::leave_constant_space(&mut kernel.flat);
    match &edit.wait {
        Wait::Top => late::add_waits(&mut kernel, &[], edit.trigger),
        Wait::Late { steady } => late::add_waits(&mut kernel, steady, edit.trigger),
        Wait::None if edit.trigger == Trigger::None => {}
        Wait::None => kernel.flat.blocks[0]
            .steps
            .insert(0, late::launch_dependents()),
    }
    let signature = pass_variables(&mut kernel, &needed)?;
    let waits = edit.wait != Wait::None || edit.trigger != Trigger::None;
    let name = |&(_, symbol): &(_, usize)| analysis.symbols[symbol].name.clone();
    Ok(Edited {
        text: print(&kernel, &signature, waits)?,
        variables: needed.iter().map(name).collect(),
        baked,
    })
}

fn prepare<'a>(
    analysis: &'a Analysis,
    name: &str,
    any_rounding: bool,
) -> Result<Kernel<'a>, Refusal> {
    let kernel = Kernel::new(analysis, name)?;
    let has_calls = !kernel.flat.arguments.is_empty();
    if has_calls && !any_rounding && Rounding::new(&Flow::new(&kernel.flat)).crosses_calls {
        return Err(Refusal::Rounding);
    }
    Ok(kernel)
}

/// Adds a parameter for each variable, and returns the copy's signature.
fn pass_variables(kernel: &mut Kernel<'_>, needed: &[(usize, usize)]) -> Result<Function, Refusal> {
    let (original, flat) = (kernel.function, &mut kernel.flat);
    let mut parameters = original.parameters.clone();
    for (index, parameter) in parameters.iter_mut().enumerate() {
        parameter.name = flat.text(index);
    }
    let (mut places, mut loads) = (vec![None; flat.names.len()], Vec::new());
    for &(variable, _) in needed {
        let mut parameter = variables::scalar(Space::Param, Type::U64);
        let id = flat.add(Name::Parameter(parameters.len()));
        parameter.name = flat.text(id);
        let slot = address(parameter.name.clone(), 0);
        loads.push(Step::generated(variables::reach_through(
            flat,
            &mut places,
            variable,
            slot,
        )));
        parameters.push(parameter);
    }
    variables::relocate(flat, &places)?;
    flat.blocks[0].steps.splice(..0, loads);
    Ok(Function {
        linkage: original.linkage,
        is_kernel: true,
        name: original.name.clone(),
        parameters,
        attributes: original.attributes.clone(),
        ..Function::default()
    })
}

fn print(kernel: &Kernel<'_>, signature: &Function, waits: bool) -> Result<String, Refusal> {
    // Its name would clash with one of ours.
    if signature.name.starts_with(['$', '%']) {
        return Err(Refusal::NotUnderstood);
    }
    let mut module = kernel.header();
    if waits {
        allow_waits(&mut module);
    }
    let bytes = signature.parameters.iter().try_fold(0, |end: u64, it| {
        end.checked_next_multiple_of(it.alignment())?
            .checked_add(it.size())
    });
    allow_parameters(&mut module, bytes.unwrap_or(u64::MAX))?;
    for original in &kernel.analysis.module().items {
        if let ItemKind::Pragma(_) | ItemKind::File(_) = original.kind {
            module.items.push(item(original.kind.clone()));
        }
    }
    kernel.add_prototypes(&mut module);
    for (id, symbol, _) in kernel.variables() {
        module
            .items
            .extend(kernel.declaration(symbol, kernel.flat.text(id)));
    }
    let (head, body) = (signature.to_string(), kernel.flat.print("ret;"));
    let head = head.strip_suffix(';').unwrap_or(&head);
    Ok(format!("{module}\n{head}\n{{\n{body}}}\n"))
}
