//! Finds what plainly would not compile.

use std::collections::HashSet;

use crate::analysis::symbols::Symbols;
use crate::analysis::{Entry, entries};
use crate::error::{Error, Result};
use crate::ir::{
    Function, Instruction, ItemKind, Module, Operand, StatementKind, Target, known_opcode,
};
use crate::rewrite::wait::{WAIT_TARGET, WAIT_VERSION};

const MAX_PARAMETER_BYTES: u64 = 32_764;
const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;

/// Checks a module for mistakes that the assembler would refuse. It checks no types, so a module
/// that passes may still not compile.
///
/// # Errors
///
/// For an opcode that is not in PTX 9.0, a name that is defined twice, a branch to a missing label,
/// a version or target too old for `griddepcontrol`, and a kernel with more parameters or static
/// shared memory than a GPU has room for.
pub fn verify(module: &Module) -> Result<()> {
    let target = &module.target;
    if target.sm >= WAIT_TARGET && module.version < WAIT_VERSION {
        let (sm, (major, minor)) = (target.sm, WAIT_VERSION);
        let cause = format!(".target sm_{sm} needs .version {major}.{minor} or later");
        return Err(Error::new(target.line, cause));
    }
    for item in &module.items {
        if let ItemKind::Function(function) = &item.kind {
            check_body(function, target)?;
        }
    }
    let entries = entries(module, &Symbols::new(module)?);
    entries.iter().try_for_each(|it| check_sizes(it, target))
}

fn check_body(function: &Function, target: &Target) -> Result<()> {
    let mut labels = HashSet::new();
    for statement in function.statements() {
        if let StatementKind::Label(label) = &statement.kind {
            labels.insert(&**label);
        }
    }
    for statement in function.statements() {
        let fault = match &statement.kind {
            StatementKind::Instruction(instruction) => fault(instruction, &labels, target),
            // A directive, or operands that the parser cannot read, may well be valid.
            StatementKind::Unknown(unknown) => {
                let head = &unknown.head;
                let is_known = head.starts_with('.') || known_opcode(head).is_some();
                (!is_known).then(|| format!("unknown instruction '{head}'"))
            }
            _ => None,
        };
        if let Some(cause) = fault {
            return Err(Error::new(statement.line, cause));
        }
    }
    Ok(())
}

fn fault(instruction: &Instruction, labels: &HashSet<&str>, target: &Target) -> Option<String> {
    match (instruction.opcode, &instruction.operands[..]) {
        ("griddepcontrol", _) if target.sm < WAIT_TARGET => Some(format!(
            "'griddepcontrol' needs .target sm_{WAIT_TARGET} or later"
        )),
        ("bra", [Operand::Name(label)]) if !labels.contains(&**label) => {
            Some(format!("branch to the undefined label '{label}'"))
        }
        _ => None,
    }
}

fn check_sizes(entry: &Entry, target: &Target) -> Result<()> {
    let check = |what: &str, bytes: u64, limit: u64| {
        if bytes <= limit {
            return Ok(());
        }
        let name = &entry.name;
        let cause = format!("'{name}' uses too much {what}: {bytes} bytes, of at most {limit}");
        Err(Error::new(entry.line, cause))
    };
    check(
        "parameter space",
        entry.parameter_bytes(),
        MAX_PARAMETER_BYTES,
    )?;
    // Code for one GPU or one family may declare as much as that GPU has.
    if target.suffix.is_none() {
        check("shared data", entry.shared_bytes, MAX_STATIC_SHARED_BYTES)?;
    }
    Ok(())
}
