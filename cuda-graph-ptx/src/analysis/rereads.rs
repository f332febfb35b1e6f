//! Whether a kernel goes over the same memory more than once, and so leans on the L1 cache.
//!
//! This is a guess from the order of the text. Only choices of speed may rest on it.

use std::collections::HashMap;

use crate::ir::{Function, Instruction, Operand, StatementKind, Text};

/// Unrolling makes up to this many loops of one.
const LOOPS_A_PASS: usize = 2;

/// A parameter, and the place in it of a pointer.
type Origin<'a> = (&'a Text, i64);

/// What has been seen of the accesses through one pointer.
struct Accesses {
    /// How many barriers and shuffles came before the first.
    phase: usize,
    /// How many loops have read through it, and the latest of those.
    loops: usize,
    latest: Option<usize>,
}

/// Whether a loop reads through a pointer that was used before a barrier or a shuffle, or that
/// earlier loops have read through.
pub(crate) fn rereads(function: &Function) -> bool {
    let mut origins: HashMap<&Text, Origin<'_>> = HashMap::new();
    let (mut seen, mut phase) = (HashMap::new(), 0);
    for (instruction, within) in with_loops(function) {
        let of = |name| origins.get(name).copied();
        match (instruction.opcode, &instruction.operands[..]) {
            ("bar" | "barrier" | "shfl" | "redux", _) => phase += 1,
            (
                "ld",
                [
                    Operand::Name(to),
                    Operand::Address {
                        base: Some(from),
                        offset,
                    },
                ],
            ) if instruction.has("param")
                && ["u64", "b64", "s64"].iter().any(|it| instruction.has(it)) =>
            {
                origins.insert(to, (from, offset.unwrap_or(0)));
            }
            ("cvta" | "mov" | "add" | "sub" | "selp", [Operand::Name(to), from @ ..])
            | ("mad", [Operand::Name(to), _, _, from @ ..]) => {
                let origin = from.iter().find_map(|operand| match operand {
                    Operand::Name(name) => of(name),
                    _ => None,
                });
                origins.extend(origin.map(|origin| (to, origin)));
            }
            (
                "ld",
                [
                    _,
                    Operand::Address {
                        base: Some(base), ..
                    },
                    ..,
                ],
            )
            | (
                "st",
                [
                    Operand::Address {
                        base: Some(base), ..
                    },
                    ..,
                ],
            ) => {
                let Some(origin) = of(base) else { continue };
                let accesses = seen.entry(origin).or_insert(Accesses {
                    phase,
                    loops: 0,
                    latest: None,
                });
                if instruction.opcode == "ld" && within.is_some() {
                    accesses.loops += usize::from(accesses.latest != within);
                    accesses.latest = within;
                    if accesses.phase < phase || accesses.loops > LOOPS_A_PASS {
                        return true;
                    }
                }
            }
            _ => {}
        }
    }
    false
}

/// Each instruction, and the place of the next branch back to it or above it, if there is one.
fn with_loops(function: &Function) -> Vec<(&Instruction, Option<usize>)> {
    let (mut all, mut labels, mut targets) = (Vec::new(), HashMap::new(), Vec::new());
    for statement in function.statements() {
        match &statement.kind {
            StatementKind::Label(label) => _ = labels.insert(label, all.len()),
            StatementKind::Instruction(instruction) => {
                all.push((instruction, None));
                targets.push(match (instruction.opcode, &instruction.operands[..]) {
                    ("bra", [Operand::Name(label)]) => labels.get(label).copied(),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    let mut open: Vec<(usize, usize)> = Vec::new();
    for at in (0..all.len()).rev() {
        while open.pop_if(|(start, _)| *start > at).is_some() {}
        open.extend(targets[at].map(|start| (start, at)));
        all[at].1 = open.last().map(|&(_, end)| end);
    }
    all
}
