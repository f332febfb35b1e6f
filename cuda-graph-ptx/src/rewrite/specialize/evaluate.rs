//! Integer instructions, worked out as a GPU does.

use crate::flat::kinds::{self, Scalar};
use crate::ir::Instruction;

/// The modifiers whose meaning [`evaluate`] knows, besides the types.
const MODIFIERS: [&str; 14] = [
    "lo", "hi", "wide", "eq", "ne", "lt", "le", "gt", "ge", "ls", "hs", "and", "or", "xor",
];

const OPCODES: [&str; 20] = [
    "mov", "cvt", "add", "sub", "mul", "mad", "div", "rem", "min", "max", "neg", "abs", "not",
    "and", "or", "xor", "shl", "shr", "setp", "selp",
];

/// Whether it is one that [`evaluate`] knows. Any of its sources may then be a literal.
pub(super) fn is_known(instruction: &Instruction) -> bool {
    let types = kinds::types(instruction).filter(|ty| !ty.is_float && ty.bits <= 64).count();
    let others = instruction.modifiers.iter().filter(|it| MODIFIERS.contains(&&***it));
    OPCODES.contains(&instruction.opcode)
        && types > 0
        && types + others.count() == instruction.modifiers.len()
}

/// The number that the low bits of `value` stand for in `ty`.
pub(super) fn read(value: u64, ty: Scalar) -> i128 {
    let unused = 64 - ty.bits.clamp(1, 64);
    match ty.is_signed {
        true => ((value << unused).cast_signed() >> unused).into(),
        false => (value << unused >> unused).into(),
    }
}

/// The result of an instruction that [`is_known`], extended to 64 bits as its type says. `None` if
/// it depends on a source that is not known, or if PTX leaves it open.
pub(super) fn evaluate(instruction: &Instruction, sources: &[Option<u64>]) -> Option<u64> {
    let ty = kinds::types(instruction).last()?;
    let mut result_type = kinds::types(instruction).next()?;
    if instruction.has("wide") {
        result_type.bits *= 2;
    }
    let raw = |index: usize| sources.get(index).copied().flatten();
    let source = |index| raw(index).map(|value| read(value, ty));
    let count = || Some(raw(1)? as u32).map(|count: u32| count.min(ty.bits));
    let product = || {
        let whole = source(0)?.wrapping_mul(source(1)?);
        Some(if instruction.has("hi") { whole >> ty.bits } else { whole })
    };
    let is_either = |value| source(0) == Some(value) || source(1) == Some(value);
    let result = match instruction.opcode {
        "mov" | "cvt" => source(0)?,
        "add" => source(0)? + source(1)?,
        "sub" => source(0)? - source(1)?,
        "mul" | "and" if is_either(0) => 0,
        "or" if ty.bits == 1 && is_either(1) => 1,
        "mul" => product()?,
        "mad" => product()?.wrapping_add(raw(2)?.into()),
        "div" | "rem" if source(0)? < 0 || source(1)? <= 0 => return None,
        "div" => source(0)? / source(1)?,
        "rem" => source(0)? % source(1)?,
        "min" => source(0)?.min(source(1)?),
        "max" => source(0)?.max(source(1)?),
        "neg" => -source(0)?,
        "abs" => source(0)?.abs(),
        "not" => !source(0)?,
        "and" => source(0)? & source(1)?,
        "or" => source(0)? | source(1)?,
        "xor" => source(0)? ^ source(1)?,
        "shl" => source(0)? << count()?,
        "shr" => source(0)? >> count()?,
        "selp" => source(usize::from(raw(2)? == 0))?,
        "setp" => return compare(instruction, sources, ty).map(u64::from),
        _ => return None,
    };
    Some(read(result as u64, result_type) as u64)
}

fn compare(instruction: &Instruction, sources: &[Option<u64>], mut ty: Scalar) -> Option<bool> {
    let test = &**instruction.modifiers.first()?;
    ty.is_signed &= !matches!(test, "lo" | "ls" | "hi" | "hs");
    let (a, b) = (read((*sources.first()?)?, ty), read((*sources.get(1)?)?, ty));
    let holds = match test {
        "eq" => a == b,
        "ne" => a != b,
        "lt" | "lo" => a < b,
        "le" | "ls" => a <= b,
        "gt" | "hi" => a > b,
        "ge" | "hs" => a >= b,
        _ => return None,
    };
    let Some(&other) = sources.get(2) else {
        return Some(holds);
    };
    match (&**instruction.modifiers.get(1)?, other? != 0) {
        ("and", other) => Some(holds && other),
        ("or", other) => Some(holds || other),
        ("xor", other) => Some(holds != other),
        _ => None,
    }
}
