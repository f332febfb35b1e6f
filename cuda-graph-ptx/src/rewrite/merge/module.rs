//! What both forms of merged kernel share: their bodies, their name and the module around them.

use std::collections::HashMap;
use std::fmt::Write;

use super::body::{ALIGNMENT, Body};
use super::{Form, Member, checks};
use crate::Refusal;
use crate::analysis::Source;
use crate::flat::wait_text;
use crate::ir::{ItemKind, Module};
use crate::rewrite::kernel::{Kernel, allow_parameters, allow_waits, item};
use crate::rewrite::wait::Trigger;

/// The parameters start with this many zero bytes, for `%zero`.
pub(super) const HEADER_BYTES: usize = ALIGNMENT;

/// The assembler takes seconds over more.
const MOST_INSTRUCTIONS: usize = 40_000;

const LONGEST_NAME: usize = 96;

const REGISTERS: &str = "\
\t.reg .b32 %tid_x, %tid_y, %tid_z, %ntid_x, %ntid_y, %ntid_z, %smem_size, %shared, %barrier, %width;
\t.reg .b32 %ctaid_x, %ctaid_y, %ctaid_z, %nctaid_x, %nctaid_y, %nctaid_z;
\t.reg .b32 %zero, %thread, %block, %index, %turn, %a, %b;
\t.reg .b64 %arguments, %rows, %row;
\t.reg .pred %test;
\tmov.b64 %arguments, $arguments;
\tld.param.u32 %zero, [$arguments];
";

/// The code of each kernel among some members.
pub(super) struct Bodies<'a> {
    pub(super) all: Vec<Body<'a>>,
    /// For each member, an index into `all`.
    pub(super) of_member: Vec<usize>,
    module: Module,
    pub(super) name: String,
}

impl<'a> Bodies<'a> {
    pub(super) fn new(members: &[&Member<'a>], form: Form) -> Result<Self, Refusal> {
        let (mut known, mut kernels) = (HashMap::new(), Vec::<(&Member<'a>, Vec<Source>)>::new());
        let mut of_member = Vec::new();
        for &member in members {
            let key = (std::ptr::from_ref(member.analysis), member.kernel);
            let index = *known.entry(key).or_insert(kernels.len());
            kernels.resize(kernels.len().max(index + 1), (member, Vec::new()));
            kernels[index].1.extend(&member.changed);
            of_member.push(index);
        }
        let mut all = Vec::new();
        for (member, changed) in &kernels {
            all.push(Body::new(
                Kernel::new(member.analysis, member.kernel)?,
                changed,
                form,
            )?);
        }
        let mut checked = vec![None; all.len()];
        for (member, &index) in members.iter().zip(&of_member) {
            let geometry = Some((member.grid, member.block, member.dynamic_shared));
            if std::mem::replace(&mut checked[index], geometry) != geometry {
                checks::launch(&all[index], member, form)?;
            }
        }
        if all.iter().any(|body| body.is_opaque) {
            all.iter_mut().for_each(Body::make_coherent);
        }

        let mut module = common_header(&all)?;
        for body in &all {
            body.kernel.add_prototypes(&mut module);
        }
        let mut files = Vec::new();
        for (index, body) in all.iter_mut().enumerate() {
            module.items.extend(body.name_tables(index));
            body.number_files(&mut files);
        }
        let files = files.into_iter().map(ItemKind::File);
        module.items.extend(files.map(item));
        let names: Vec<&str> = kernels.iter().map(|it| it.0.kernel).collect();
        let name = name(&names, members.len());
        Ok(Self {
            all,
            of_member,
            module,
            name,
        })
    }

    /// The wait and the trigger.
    pub(super) fn prologue(&mut self, waits: bool, trigger: Trigger) -> String {
        if waits || trigger != Trigger::None {
            allow_waits(&mut self.module);
        }
        let is_looped = self.all.iter().any(|body| body.kernel.has_nc_loads());
        let wait = waits.then(|| wait_text(is_looped));
        let trigger_at = |place| (trigger == place).then_some("griddepcontrol.launch_dependents;");
        let mut text = String::new();
        for statement in [
            trigger_at(Trigger::BeforeWait),
            wait,
            trigger_at(Trigger::AfterWait),
        ]
        .into_iter()
        .flatten()
        {
            _ = writeln!(text, "\t{statement}");
        }
        text
    }

    /// The module, whose kernel has `code` after the declarations of its registers.
    pub(super) fn print(
        &mut self,
        code: &str,
        parameter_bytes: usize,
        block: [u32; 3],
    ) -> Result<String, Refusal> {
        allow_parameters(&mut self.module, parameter_bytes as u64)?;
        let (module, name, [x, y, z]) = (&self.module, &self.name, block);
        let alignment = self
            .all
            .iter()
            .map(|it| it.shared_alignment)
            .max()
            .unwrap_or(1);
        Ok(format!(
            "{module}.extern .shared .align {alignment} .b8 $pool[];\n\n\
             .visible .entry {name}(.param .align {ALIGNMENT} .b8 $arguments[{parameter_bytes}]) \
             .maxntid {x}, {y}, {z}\n{{\n{REGISTERS}{code}\tret;\n}}\n"
        ))
    }
}

pub(super) fn check_size(instructions: usize) -> Result<(), Refusal> {
    (instructions <= MOST_INSTRUCTIONS)
        .then_some(())
        .ok_or(Refusal::TooComplex)
}

/// The newest version and target of all. Code for just one GPU or family needs that target.
fn common_header(bodies: &[Body<'_>]) -> Result<Module, Refusal> {
    let mut common = bodies.first().ok_or(Refusal::Geometry)?.kernel.header();
    let modules = || bodies.iter().map(|body| body.kernel.analysis.module());
    for module in modules() {
        common.version = common.version.max(module.version);
        let (own, chosen) = (&module.target, &mut common.target);
        if (own.sm, own.suffix.is_some()) > (chosen.sm, chosen.suffix.is_some()) {
            (chosen.sm, chosen.suffix) = (own.sm, own.suffix);
        }
    }
    let chosen = &common.target;
    let suits = |module: &Module| {
        let own = &module.target;
        own.options == chosen.options
            && (own.suffix.is_none() || (own.sm, own.suffix) == (chosen.sm, chosen.suffix))
    };
    match modules().all(suits) {
        true => Ok(common),
        false => Err(Refusal::MixedTargets),
    }
}

fn name(kernels: &[&str], launches: usize) -> String {
    let mut name = String::from("merged");
    for kernel in kernels {
        name.push('_');
        name.extend(
            kernel
                .chars()
                .filter(|&c| c.is_ascii_alphanumeric() || c == '_'),
        );
    }
    name.truncate(LONGEST_NAME);
    if launches > kernels.len() {
        _ = write!(name, "_x{launches}");
    }
    name
}

/// Sets those of the registers `%NAME_x` to `%nNAME_z` that `body` reads, for the place `linear`
/// among `size`.
pub(super) fn coordinates(
    code: &mut String,
    body: &Body<'_>,
    name: &str,
    linear: &str,
    size: [u32; 3],
) {
    let mut stride = 1;
    let total: u32 = size.iter().product();
    for (axis, length) in ["x", "y", "z"].into_iter().zip(size) {
        let register = format!("%{name}_{axis}");
        if body.reads(&format!("%n{name}_{axis}")) {
            _ = writeln!(code, "\tmov.u32 %n{name}_{axis}, {length};");
        }
        if body.reads(&register) {
            match length {
                1 => _ = writeln!(code, "\tmov.u32 {register}, 0;"),
                _ => quotient(code, &register, linear, stride),
            }
            if length > 1 && stride * length < total {
                remainder(code, &register, &register, length);
            }
        }
        stride *= length;
    }
}

/// The assembler makes several instructions of a `div` or a `rem`, even by a power of two.
pub(super) fn quotient(code: &mut String, to: &str, from: &str, divisor: u32) {
    _ = match divisor {
        1 => writeln!(code, "\tmov.u32 {to}, {from};"),
        _ if divisor.is_power_of_two() => {
            writeln!(code, "\tshr.u32 {to}, {from}, {};", divisor.ilog2())
        }
        _ => writeln!(code, "\tdiv.u32 {to}, {from}, {divisor};"),
    };
}

pub(super) fn remainder(code: &mut String, to: &str, from: &str, divisor: u32) {
    _ = match divisor.is_power_of_two() {
        true => writeln!(code, "\tand.b32 {to}, {from}, {};", divisor - 1),
        false => writeln!(code, "\trem.u32 {to}, {from}, {divisor};"),
    };
}
