//! Finds how much of a kernel can run before its wait.
//!
//! Most kernels begin by reading their arguments and working out an index. That needs nothing from
//! the kernel ahead, so it can overlap with it.

use std::collections::HashSet;

use crate::analysis::scope::{Binding, Scopes};
use crate::ir::{Function, Instruction, Operand, Space, StatementKind};

const ARITHMETIC: [&str; 11] = [
    "mov", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "setp", "cvt",
];

/// There is no float type here, because the assembler may not fuse a multiply and an add that the
/// wait has come between, and they would then round twice. Nor is there `cc`, whose carry is state
/// outside the registers.
const INTEGER_MODIFIERS: [&str; 28] = [
    "pred", "b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "lo",
    "hi", "wide", "sat", "eq", "ne", "lt", "le", "gt", "ge", "ls", "hs", "and", "or", "xor",
];

/// The special registers that read the same at any time, as a clock or `%smid` does not.
const COORDINATES: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

/// How many statements at the top of `kernel` run once, in a straight line, and can neither touch
/// memory nor change a rounding. None of them declares a name in `reserved`.
pub(super) fn length(kernel: &Function, reserved: &[&str]) -> usize {
    let targets = possible_targets(kernel);
    let mut names = Names {
        parameters: kernel.parameters.iter().map(|it| &*it.name).collect(),
        registers: Scopes::default(),
    };
    let mut length = 0;
    for (index, statement) in kernel.statements().iter().enumerate() {
        match &statement.kind {
            StatementKind::Label(label) if targets.contains(&**label) => break,
            StatementKind::Label(label) if names.is_free(label, reserved) => {
                // A label may name the directive after it, so the run never ends on one.
                continue;
            }
            StatementKind::Declaration(variable) if names.is_free(&variable.name, reserved) => {
                let name = &variable.name;
                match (variable.space, variable.family) {
                    (Space::Reg, Some(size)) => names.registers.declare_family(name, size),
                    (Space::Reg, None) => names.registers.declare(name, Binding::Private),
                    (_, Some(_)) => break,
                    (_, None) => {}
                }
            }
            StatementKind::Location(_) => {}
            StatementKind::Instruction(instruction) if names.can_run_early(instruction) => {}
            _ => break,
        }
        length = index + 1;
    }
    length
}

/// Every name that a branch might go to, in whichever scope.
fn possible_targets(kernel: &Function) -> HashSet<&str> {
    let mut targets = HashSet::new();
    for statement in kernel.statements() {
        match &statement.kind {
            StatementKind::Instruction(it) if matches!(it.opcode, "bra" | "brx") => {
                for operand in &it.operands {
                    operand.for_each_name(&mut |name| targets.extend([&**name]));
                }
            }
            StatementKind::BranchTargets(labels) => targets.extend(labels.iter().map(|it| &**it)),
            _ => {}
        }
    }
    targets
}

/// What has been declared so far.
struct Names<'a> {
    parameters: HashSet<&'a str>,
    registers: Scopes<'a>,
}

impl Names<'_> {
    /// Whether declaring `name` leaves alone every name whose meaning is relied on.
    fn is_free(&self, name: &str, reserved: &[&str]) -> bool {
        !reserved.contains(&name) && !COORDINATES.contains(&name) && !self.parameters.contains(name)
    }

    fn can_run_early(&self, instruction: &Instruction) -> bool {
        let guard = instruction.guard.as_ref();
        if guard.is_some_and(|it| !self.is_register(&it.predicate)) {
            return false;
        }
        let operands = &instruction.operands[..];
        let is_integer = |modifier: &str| INTEGER_MODIFIERS.contains(&modifier);
        match (instruction.opcode, operands) {
            ("ld", [result, Operand::Address { base, .. }]) => {
                let is_parameter = |name| self.parameters.contains(name) && !self.is_register(name);
                (instruction.has("param") || instruction.has("param::entry"))
                    && base.as_deref().is_some_and(is_parameter)
                    && self.is_plain(result)
            }
            ("cvta", _) => operands.iter().all(|it| self.is_plain(it)),
            (opcode, _) => {
                ARITHMETIC.contains(&opcode)
                    && instruction.modifiers.iter().all(|it| is_integer(it))
                    && operands.iter().all(|it| self.is_plain(it))
            }
        }
    }

    /// Whether it holds only registers, numbers and the thread's coordinates.
    fn is_plain(&self, operand: &Operand) -> bool {
        let mut is_plain = !matches!(operand, Operand::Address { .. } | Operand::Coordinates(_));
        operand.for_each_name(&mut |name| {
            is_plain &= self.is_register(name) || COORDINATES.contains(&&**name);
        });
        is_plain
    }

    fn is_register(&self, name: &str) -> bool {
        self.registers.find(name).is_some()
    }
}
