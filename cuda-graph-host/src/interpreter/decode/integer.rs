//! Integer arithmetic.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::words::{Type, Words};
use crate::interpreter::registers::{Integer, Reg};

/// The top half of a product.
fn high(int: Integer, a: u64, b: u64) -> u64 {
    (int.value(a).wrapping_mul(int.value(b)) >> int.bits) as u64
}

impl Decoder<'_> {
    pub(super) fn integer(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let ty = words.ty()?;
        let int = ty.integer;

        let (to, from) = operands.split_first()?;
        let (to, from) = (self.target(to)?, self.sources(from, ty)?);
        match (opcode, &from[..]) {
            ("add", &[_, _]) if ty.paired => {
                self.lanes(to, &from, move |it| ty.each(it, |[a, b, ..]| a + b));
            }
            ("min" | "max", &[_, _]) => {
                let least = if words.flag("relu") { 0 } else { i128::MIN };
                let pick = if opcode == "min" {
                    i128::min
                } else {
                    i128::max
                };
                let one = move |[a, b, ..]: [u64; 4]| pick(int.value(a), int.value(b)).max(least);
                self.lanes(to, &from, move |it| ty.each(it, |it| one(it) as u64));
            }
            _ if ty.paired => return None,
            ("add" | "sub", &[_, _]) if words.flag("sat") => {
                let sign = if opcode == "add" { 1 } else { -1 };
                self.lanes(to, &from, move |[a, b, ..]| {
                    int.saturate(int.value(a) + sign * int.value(b))
                });
            }
            ("add", &[a, b]) => self.rows(to, [a, b], |[a, b]| a.wrapping_add(b)),
            ("sub", &[a, b]) => self.rows(to, [a, b], |[a, b]| a.wrapping_sub(b)),
            ("neg", &[a]) => self.rows(to, [a], |[a]| a.wrapping_neg()),
            ("abs", &[_]) => {
                self.lanes(to, &from, move |[a, ..]| int.value(a).unsigned_abs() as u64)
            }
            ("mul" | "mul24", &[a, b]) => {
                let zero = self.constant(0);
                self.multiply(opcode == "mul24", words, int, to, [a, b, zero])?;
            }
            ("mad" | "mad24", &[a, b, c]) => {
                self.multiply(opcode == "mad24", words, int, to, [a, b, c])?;
            }
            ("sad", &[_, _, _]) => self.lanes(to, &from, move |[a, b, c, _]| {
                c.wrapping_add(int.rank(a).abs_diff(int.rank(b)))
            }),
            ("div" | "rem", &[_, _]) => {
                let divide = match opcode {
                    "div" => i128::checked_div,
                    _ => i128::checked_rem,
                };
                self.lanes(to, &from, move |[a, b, ..]| {
                    divide(int.value(a), int.value(b)).unwrap_or(-1) as u64
                });
            }
            ("dp4a" | "dp2a", &[_, _, _]) => {
                let count = if opcode == "dp4a" { 4 } else { 2 };
                let skip = if words.one_of(&["lo", "hi"]) == Some("hi") {
                    16
                } else {
                    0
                };
                let left = Integer::new(32 / count, int.is_signed());
                let right = Integer::new(8, words.ty()?.integer.is_signed());
                self.lanes(to, &from, move |[a, b, c, _]| {
                    let term =
                        |it| left.value(a >> (it * left.bits)) * right.value(b >> (skip + 8 * it));
                    c.wrapping_add((0..count).map(term).sum::<i128>() as u64)
                });
            }
            _ => return None,
        }
        Some(())
    }

    fn multiply(
        &mut self,
        of_24_bits: bool,
        words: &mut Words<'_>,
        int: Integer,
        to: Reg,
        from: [Reg; 3],
    ) -> Option<()> {
        let part = words.one_of(&["lo", "hi", "wide"])?;
        match part {
            "lo" if !of_24_bits => {
                self.rows(to, from, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c))
            }
            "wide" => self.rows(to, from, move |[a, b, c]| {
                int.extend(a).wrapping_mul(int.extend(b)).wrapping_add(c)
            }),
            _ => {
                let (saturates, narrow) = (words.flag("sat"), Integer::new(24, int.is_signed()));
                let shift = if part == "hi" { 16 } else { 0 };
                self.lanes(to, &from, move |[a, b, c, _]| {
                    let product = match of_24_bits {
                        true => ((narrow.value(a) * narrow.value(b)) >> shift) as u64,
                        false => high(int, a, b),
                    };
                    match saturates {
                        true => int.saturate(int.value(product) + int.value(c)),
                        false => product.wrapping_add(c),
                    }
                });
            }
        }
        Some(())
    }

    /// The instructions that take or leave a carry.
    pub(super) fn extended(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let int = words.ty()?.integer;
        let (to, from) = operands.split_first()?;
        let to = [
            self.target(to)?,
            if words.flag("cc") {
                Reg::CARRY
            } else {
                Reg::SINK
            },
        ];
        let (subtracts, multiplies) = (opcode.starts_with("sub"), opcode.starts_with("mad"));
        let is_high = multiplies && words.one_of(&["lo", "hi"])? == "hi";
        let mut from = self.sources(from, Type::of(int))?;
        if !multiplies {
            from.insert(1, self.constant(1));
        }
        // A subtraction adds the complement, so its flag is set where there is no borrow.
        from.push(match opcode.ends_with('c') {
            true => Reg::CARRY,
            false => self.constant(subtracts.into()),
        });
        let sum = move |[a, b, c, carry]: [u64; 4]| {
            let product = if is_high {
                high(int, a, b)
            } else {
                a.wrapping_mul(b)
            };
            let terms = [product, if subtracts { !c } else { c }, carry & 1];
            let sum: u128 = terms.map(|it| u128::from(it & int.mask)).iter().sum();
            [sum as u64, (sum >> int.bits) as u64, 0, 0]
        };
        (from.len() == 4).then(|| self.several(&to, &from, Box::new(sum)))
    }
}
