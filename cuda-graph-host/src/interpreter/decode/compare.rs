//! Comparing and selecting.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::words::{Type, Words};
use crate::interpreter::real::NEAREST;

/// A comparison is the set of these outcomes for which it holds.
const LESS: u64 = 1;
const EQUAL: u64 = 2;
const GREATER: u64 = 4;
const UNORDERED: u64 = 8;

fn outcomes(word: &str) -> Option<u64> {
    Some(match word {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        _ => outcomes(word.strip_suffix('u')?)? | UNORDERED,
    })
}

fn outcome(ty: Type, flush: bool, a: u64, b: u64) -> u64 {
    let order = match ty.format {
        Some(format) => {
            let [a, b] = [a, b].map(|it| format.widen(format.flushed(it, flush)));
            a.partial_cmp(&b)
        }
        None => Some(ty.integer.rank(a).cmp(&ty.integer.rank(b))),
    };
    order.map_or(UNORDERED, |order| 1 << (order as i32 + 1))
}

impl Decoder<'_> {
    pub(super) fn compare(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let (first, flush) = (words.ty()?, words.flag("ftz"));
        let compared = words.ty().unwrap_or(first);
        let [to, a, b, rest @ ..] = operands else {
            return None;
        };
        let [to, opposite] = self.target_pair(to)?;
        let (values, last) = match opcode {
            "selp" => (first, Type::bits(1)),
            "slct" => (first, compared),
            _ => (compared, Type::bits(1)),
        };
        let (a, b) = (self.source(a, values)?, self.source(b, values)?);
        let rest = self.sources(rest, last)?;
        match (opcode, &rest[..]) {
            ("selp", &[c]) => self.rows(to, [a, b, c], |[a, b, c]| if c & 1 != 0 { a } else { b }),
            ("slct", &[c]) => self.lanes(to, &[a, b, c], move |[a, b, c, _]| {
                if outcome(compared, flush, c, 0) & (EQUAL | GREATER) != 0 {
                    a
                } else {
                    b
                }
            }),
            ("setp", [])
                if compared.format.is_none() && !matches!(operands[0], Operand::Pair(_)) =>
            {
                let (wanted, int) = (words.take(outcomes)?, compared.integer);
                self.rows(to, [a, b], move |[a, b]| {
                    let (a, b) = (int.rank(a), int.rank(b));
                    wanted >> (u32::from(a >= b) + u32::from(a > b))
                });
            }
            ("set" | "setp", [] | [_]) => {
                let wanted = words.take(outcomes)?;
                let holds = move |a, b| outcome(compared, flush, a, b) & wanted != 0;
                let combine: fn(bool, bool) -> bool = match words.one_of(&["and", "or", "xor"]) {
                    Some("and") => |own, other| own & other,
                    Some("or") => |own, other| own | other,
                    Some(_) => |own, other| own ^ other,
                    None => |own, _| own,
                };
                let (from, bits) = ([&[a, b], &rest[..]].concat(), compared.integer.bits);
                if opcode == "setp" {
                    let both = move |[a, b, c, _]: [u64; 4]| {
                        let own = holds(a, b);
                        let second = if compared.paired {
                            holds(a >> bits, b >> bits)
                        } else {
                            !own
                        };
                        [own, second, false, false].map(|it| combine(it, c & 1 != 0).into())
                    };
                    self.several(&[to, opposite], &from, Box::new(both));
                } else {
                    let yes = first.format.map_or(u64::MAX, |it| it.narrow(1.0, NEAREST));
                    self.lanes(to, &from, move |operands @ [_, _, c, _]| {
                        compared.each(operands, |[a, b, ..]| {
                            yes * u64::from(combine(holds(a, b), c & 1 != 0))
                        })
                    });
                }
            }
            _ => return None,
        }
        Some(())
    }
}
