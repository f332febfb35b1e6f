//! What kind of thing an instruction or a special register is.

use super::{Id, id};
use crate::ir::{Instruction, Number, Operand, Space, Text};

/// What a special register tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    /// The sizes of the launch, or the place in it of this thread or block.
    Geometry,
    /// The thread's place in its warp.
    Lane,
    /// A number that holds for the whole GPU.
    Device,
    /// Where on the GPU the warp is now.
    Placement,
    Clock,
    /// Anything else that the driver sets for a launch.
    Launch,
}

pub(crate) fn special(name: &str) -> Option<Special> {
    let starts = |stems: &[&str]| stems.iter().any(|stem| name.starts_with(stem));
    Some(match name {
        "%tid" | "%ntid" | "%ctaid" | "%nctaid" | "%dynamic_smem_size" => Special::Geometry,
        "WARP_SZ" | "%nsmid" | "%nwarpid" => Special::Device,
        "%smid" | "%warpid" => Special::Placement,
        "%gridid" | "%total_smem_size" | "%aggr_smem_size" => Special::Launch,
        "%is_explicit_cluster" | "%current_graph_exec" => Special::Launch,
        _ if starts(&["%laneid", "%lanemask_"]) => Special::Lane,
        _ if starts(&["%clock", "%globaltimer", "%pm"]) => Special::Clock,
        _ if starts(&["%envreg", "%cluster", "%ncluster", "%reserved_smem"]) => Special::Launch,
        _ => return None,
    })
}

/// Whether an instruction reads a special register of this kind.
pub(crate) fn reads(instruction: &Instruction, kind: Special) -> bool {
    let mut found = false;
    for operand in &instruction.operands {
        operand.for_each_name(&mut |name| found |= id(name).is_none() && special(name) == Some(kind));
    }
    found
}

/// A type that a modifier names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scalar {
    pub(crate) bits: u32,
    pub(crate) is_signed: bool,
    /// Also true of several integers packed in one register, which are no plain number either.
    pub(crate) is_float: bool,
}

fn scalar(modifier: &str) -> Option<Scalar> {
    let (bits, is_float) = match modifier {
        "pred" => (1, false),
        "b8" | "u8" | "s8" => (8, false),
        "b16" | "u16" | "s16" => (16, false),
        "b32" | "u32" | "s32" => (32, false),
        "b64" | "u64" | "s64" => (64, false),
        "b128" => (128, false),
        "f16" | "bf16" | "e4m3x2" | "e5m2x2" => (16, true),
        "f32" | "tf32" | "f16x2" | "bf16x2" | "u16x2" | "s16x2" => (32, true),
        "f64" | "f32x2" => (64, true),
        _ => return None,
    };
    Some(Scalar {
        bits,
        is_signed: modifier.starts_with('s'),
        is_float,
    })
}

pub(crate) fn types(instruction: &Instruction) -> impl Iterator<Item = Scalar> {
    instruction.modifiers.iter().filter_map(|it| scalar(it))
}

/// The size of its last type, which is that of its sources. 0 if it has none.
pub(crate) fn bits(instruction: &Instruction) -> u32 {
    types(instruction).last().map_or(0, |ty| ty.bits)
}

pub(crate) fn is_float(instruction: &Instruction) -> bool {
    types(instruction).any(|ty| ty.is_float)
}

/// The state spaces that it names, in order.
pub(crate) fn spaces(instruction: &Instruction) -> impl Iterator<Item = Space> {
    let space = |modifier: &Text| Space::named(modifier.split("::").next()?);
    instruction.modifiers.iter().filter_map(space)
}

/// `None` for a generic access.
pub(crate) fn space(instruction: &Instruction) -> Option<Space> {
    spaces(instruction).next()
}

/// The base and the offset of its first address.
pub(crate) fn place(instruction: &Instruction) -> Option<(&Text, i64)> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address { base, offset } => Some((base.as_ref()?, offset.unwrap_or(0))),
        _ => None,
    })
}

pub(crate) fn is_load(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, "ld" | "ldu")
}

/// Whether it is a load that nothing marks as one side of a conversation between threads.
pub(crate) fn is_plain_load(instruction: &Instruction) -> bool {
    let is_strong = |it: &Text| matches!(&**it, "volatile" | "relaxed" | "acquire" | "mmio" | "cv");
    is_load(instruction) && !instruction.modifiers.iter().any(is_strong)
}

/// Whether its results follow from its operands, and it does nothing else.
pub(crate) fn is_pure(instruction: &Instruction) -> bool {
    const PURE: [&str; 49] = [
        "mov", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "setp", "cvt", "cvta", "selp",
        "fma", "abs", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos",
        "div", "dp2a", "dp4a", "ex2", "lg2", "lop3", "mad24", "max", "min", "mul24", "neg", "not",
        "popc", "prmt", "rcp", "rem", "rsqrt", "set", "shf", "sin", "slct", "sqrt", "tanh", "testp",
        "xor",
    ];
    PURE.contains(&instruction.opcode)
        && !instruction.has("cc")
        && !reads(instruction, Special::Clock)
        && !reads(instruction, Special::Placement)
}

/// Whether all the threads of a block meet at it.
pub(crate) fn is_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, "bar" | "barrier") && !instruction.has("warp")
}

/// Whether the threads of a warp meet at it.
pub(crate) fn is_collective(instruction: &Instruction) -> bool {
    match instruction.opcode {
        "bar" => instruction.has("warp"),
        "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => true,
        opcode => matches!(opcode, "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix"),
    }
}

/// Its result, if it has one, and its other operands.
pub(crate) fn split(instruction: &Instruction) -> (Option<&Operand>, &[Operand]) {
    let has_result = match instruction.opcode {
        "bar" | "barrier" => instruction.has("red"),
        "nanosleep" | "stackrestore" | "setmaxnreg" | "pmevent" => false,
        _ => true,
    };
    match instruction.operands.split_first() {
        Some((Operand::Address { .. } | Operand::Coordinates(_), _)) | None => {
            (None, &instruction.operands)
        }
        Some((result, sources)) if has_result => (Some(result), sources),
        Some(_) => (None, &instruction.operands),
    }
}

/// The declared names that it writes.
pub(crate) fn written(instruction: &Instruction) -> Vec<Id> {
    let mut ids = Vec::new();
    if let Some(result) = split(instruction).0 {
        result.for_each_name(&mut |name| ids.extend(id(name)));
    }
    ids
}

/// Every declared name in it, its guard included.
pub(crate) fn named(instruction: &Instruction) -> Vec<Id> {
    let mut ids = Vec::from_iter(instruction.guard.as_ref().and_then(|it| id(&it.predicate)));
    for operand in &instruction.operands {
        operand.for_each_name(&mut |name| ids.extend(id(name)));
    }
    ids
}

/// The bits of an integer literal.
pub(crate) fn literal(operand: &Operand) -> Option<u64> {
    match operand {
        Operand::Number(Number::Signed(value)) => Some(value.cast_unsigned()),
        Operand::Number(Number::Unsigned(value)) => Some(*value),
        _ => None,
    }
}

/// The elements of a vector, or else the operand itself.
pub(crate) fn elements(operand: &Operand) -> &[Operand] {
    match operand {
        Operand::Vector(elements) => elements,
        _ => std::slice::from_ref(operand),
    }
}

/// 0, 1 or 2 for `x`, `y` or `z`.
pub(crate) fn axis(part: &str) -> Option<usize> {
    ["x", "y", "z"].iter().position(|&axis| axis == part)
}
