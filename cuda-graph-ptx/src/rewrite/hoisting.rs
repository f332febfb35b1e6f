//! Which instructions the assembler keeps below a wait.
//!
//! The parser's opcodes are all taken to stay there, but for those listed here. So look at the
//! machine code of a new instruction before adding it to the parser, or else list it here too.

use super::wait::Refusal;
use crate::ir::Instruction;

/// Opcodes for textures and surfaces.
const HOISTED: [&str; 8] = [
    "istypep", "suld", "suq", "sured", "sust", "tex", "tld4", "txq",
];

/// Opcodes whose machine code has not been looked at.
const UNCHECKED: [&str; 1] = ["clusterlaunchcontrol"];

/// What a load may say besides its type, up to any `::`.
const LOAD_MODIFIERS: [&str; 21] = [
    "global", "shared", "local", "param", "weak", "volatile", "relaxed", "acquire", "mmio", "cta",
    "cluster", "gpu", "sys", "ca", "cg", "cs", "lu", "cv", "L1", "L2", "unified",
];

/// Why a kernel with this instruction cannot be made to wait. A load with `.nc` passes, though it
/// stays below only a wait that is in a loop.
pub(super) fn refusal(instruction: &Instruction) -> Option<Refusal> {
    let opcode = instruction.opcode;
    if HOISTED.contains(&opcode) {
        return Some(Refusal::HoistedLoads);
    }
    if UNCHECKED.contains(&opcode) {
        return Some(Refusal::NotUnderstood);
    }
    let mut modifiers = instruction.modifiers.iter();
    modifiers.find_map(|modifier| match (opcode, &**modifier) {
        (_, "const") => Some(Refusal::HoistedLoads),
        ("ld", "nc") => None,
        ("ld", modifier) if is_load_modifier(modifier) => None,
        ("ld", _) | (_, "nc") => Some(Refusal::NotUnderstood),
        _ => None,
    })
}

fn is_load_modifier(modifier: &str) -> bool {
    let is_type_or_vector = modifier
        .strip_prefix(['b', 'u', 's', 'f', 'v'])
        .is_some_and(|size| size.parse::<u8>().is_ok());
    let stem = modifier.split_once("::").map_or(modifier, |(stem, _)| stem);
    is_type_or_vector || LOAD_MODIFIERS.contains(&stem)
}
