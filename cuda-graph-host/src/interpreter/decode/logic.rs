//! Operations on bits.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::words::Words;
use crate::interpreter::registers::Integer;

/// The lowest `count` bits.
fn ones(count: u64) -> u64 {
    1u64.checked_shl(count as u32).map_or(u64::MAX, |it| it - 1)
}

/// The amount of a 32-bit operation with `.clamp` or `.wrap`.
fn amount(raw: u64, wraps: bool) -> u64 {
    if wraps {
        raw & 31
    } else {
        (raw as u32).min(32).into()
    }
}

impl Decoder<'_> {
    pub(super) fn logic(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let ty = words.ty()?;
        let int @ Integer { bits, mask, .. } = ty.integer;
        let (to, from) = operands.split_first()?;
        let (to, from) = (self.target(to)?, self.sources(from, ty)?);
        let wraps = words.one_of(&["wrap", "clamp"]) == Some("wrap");
        match (opcode, &from[..]) {
            ("and", &[a, b]) => self.rows(to, [a, b], |[a, b]| a & b),
            ("or", &[a, b]) => self.rows(to, [a, b], |[a, b]| a | b),
            ("xor", &[a, b]) => self.rows(to, [a, b], |[a, b]| a ^ b),
            ("not", &[a]) => self.rows(to, [a], |[a]| !a),
            ("shl", &[a, b]) => self.rows(to, [a, b], |[a, b]| a.unbounded_shl(b as u32)),
            ("shr", &[a, b]) if int.is_signed() => self.rows(to, [a, b], move |[a, b]| {
                (int.extend(a) as i64).unbounded_shr(b as u32) as u64
            }),
            ("shr", &[a, b]) => {
                self.rows(to, [a, b], move |[a, b]| (a & mask).unbounded_shr(b as u32))
            }
            ("cnot", [_]) => self.lanes(to, &from, move |[a, ..]| (a & mask == 0).into()),
            ("popc", [_]) => self.lanes(to, &from, move |[a, ..]| (a & mask).count_ones().into()),
            ("clz", [_]) => self.lanes(to, &from, move |[a, ..]| {
                ((a & mask).leading_zeros() - (64 - bits)).into()
            }),
            ("brev", [_]) => self.lanes(to, &from, move |[a, ..]| a.reverse_bits() >> (64 - bits)),
            ("bfind", [_]) => {
                let from_top = words.flag("shiftamt");
                self.lanes(to, &from, move |[a, ..]| {
                    let magnitude = if a & int.sign == 0 { a } else { !a } & mask;
                    let place = magnitude.checked_ilog2();
                    place
                        .map_or(u32::MAX, |it| if from_top { bits - 1 - it } else { it })
                        .into()
                });
            }
            ("lop3", [_, _, _, _]) => self.lanes(to, &from, |[a, b, c, table]| {
                let side = |value: u64, wanted: u64| if wanted != 0 { value } else { !value };
                let rows = (0..8).filter(|row| table >> row & 1 != 0);
                rows.fold(0, |all, row| {
                    all | side(a, row & 4) & side(b, row & 2) & side(c, row & 1)
                })
            }),
            ("shf", [_, _, _]) => {
                let is_left = words.one_of(&["l", "r"])? == "l";
                self.lanes(to, &from, move |[low, high, by, _]| {
                    let (both, by) = (high << 32 | low & mask, amount(by, wraps));
                    if is_left {
                        both << by >> 32
                    } else {
                        both >> by
                    }
                });
            }
            ("prmt", [_, _, _]) => {
                let selectors = words.take(selectors);
                self.lanes(to, &from, move |[low, high, choice, _]| {
                    let choice = selectors.map_or(choice, |it| it[choice as usize & 3]);
                    permute(high << 32 | low & mask, choice)
                });
            }
            ("bfe", [_, _, _]) => self.lanes(to, &from, move |[a, start, length, _]| {
                let (start, length) = (field(start, bits), field(length, bits));
                let shifted = (int.value(a) >> start.min(127)) as u64;
                match length {
                    0 => 0,
                    _ => Integer::new(length.min(64) as u32, int.is_signed()).extend(shifted),
                }
            }),
            ("bfi", [_, _, _, _]) => self.lanes(to, &from, move |[a, b, start, length]| {
                let start = field(start, bits) as u32;
                let place = ones(field(length, bits)).unbounded_shl(start);
                b & !place | a.unbounded_shl(start) & place
            }),
            ("bmsk", [_, _]) => self.lanes(to, &from, move |[start, length, ..]| {
                ones(amount(length, wraps)) << amount(start, wraps)
            }),
            ("szext", [_, _]) => self.lanes(to, &from, move |[a, length, ..]| {
                match amount(length, wraps) {
                    0 => 0,
                    length => Integer::new(length as u32, int.is_signed()).extend(a),
                }
            }),
            ("fns", [_, _, _]) => self.lanes(to, &from, |[set, base, nth, _]| {
                let (base, nth) = (base as u32, nth as i32);
                let is_set = |&place: &u32| place < 32 && set >> place & 1 != 0;
                let skip = nth.unsigned_abs().saturating_sub(1) as usize;
                let found = match nth {
                    0 => Some(base).filter(is_set),
                    1.. => (base..32).filter(is_set).nth(skip),
                    _ => (0..=base.min(31)).rev().filter(is_set).nth(skip),
                };
                found.unwrap_or(u32::MAX).into()
            }),
            _ => return None,
        }
        Some(())
    }
}

/// The start or the length of a bit field. A GPU reads 8 bits of it, but all 32 for a field of a
/// 64-bit value.
fn field(raw: u64, bits: u32) -> u64 {
    raw & if bits == 64 { 0xFFFF_FFFF } else { 0xFF }
}

/// For a mode of `prmt`, the plain selector that each of its four choices stands for.
fn selectors(mode: &str) -> Option<[u64; 4]> {
    Some(match mode {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
        _ => return None,
    })
}

fn permute(bytes: u64, selector: u64) -> u64 {
    let pick = |place: usize| {
        let choice = selector >> (4 * place);
        let byte = bytes.to_le_bytes()[choice as usize & 7];
        if choice & 8 == 0 {
            byte
        } else {
            (byte as i8 >> 7) as u8
        }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}
