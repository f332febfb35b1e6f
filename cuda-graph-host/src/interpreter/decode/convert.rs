//! `mov` and `cvt`.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::float::Clamps;
use super::words::{Type, Words};
use crate::interpreter::real::{Format, NEAREST, Round, to_integral};
use crate::interpreter::registers::Integer;

impl Decoder<'_> {
    pub(super) fn mov(&mut self, words: &mut Words<'_>, operands: &[Operand]) -> Option<()> {
        let is_wide = words.flag("b128");
        let ty = if is_wide { Type::bits(64) } else { words.ty()? };
        words.ignore(&["v2", "v4"]);
        let [to, from] = operands else { return None };
        let (to, from) = (self.target_parts(to, ty)?, self.parts(from, ty)?);
        let bits = ty.whole().bits;
        match (&to[..], &from[..]) {
            (&[to], &[from]) => self.rows(to, [from], |[it]| it),
            ([_, _], [_, _]) | ([_, _, _, _], [_, _, _, _]) => {
                self.several(&to, &from, Box::new(|it| it))
            }
            _ if is_wide || bits < 16 => return None,
            (&[to], [_, _] | [_, _, _, _]) => {
                let part = Integer::new(bits / from.len() as u32, false);
                self.lanes(to, &from, move |parts| {
                    let highest_first = parts.iter().rev();
                    highest_first.fold(0, |all, it| all << part.bits | it & part.mask)
                });
            }
            ([_, _] | [_, _, _, _], [_]) => {
                let each = bits / to.len() as u32;
                let split = move |[it, ..]: [u64; 4]| {
                    [0, 1, 2, 3].map(|part| it.unbounded_shr(part * each))
                };
                self.several(&to, &from, Box::new(split));
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn convert(&mut self, words: &mut Words<'_>, operands: &[Operand]) -> Option<()> {
        if words.flag("tf32") {
            return self.convert_to_tf32(words, operands);
        }
        let (new, old) = (words.ty()?, words.ty()?);
        let (new_int, old_int) = (new.integer, old.integer);
        let (to, from) = operands.split_first()?;
        let (to, from) = (self.target(to)?, self.sources(from, old)?);
        match (new.format, old.format, &from[..]) {
            (None, None, [_]) if words.flag("sat") => {
                self.lanes(to, &from, move |[it, ..]| {
                    new_int.saturate(old_int.value(it))
                });
            }
            (None, None, &[from]) => {
                self.rows(to, [from], move |[it]| new_int.extend(old_int.extend(it)))
            }
            (Some(format), None, [_]) => {
                let (round, clamps) = (words.rounding("")?, Clamps::read(words));
                self.lanes(to, &from, move |[it, ..]| {
                    clamps.result(format, format.of_integer(old_int.value(it), round))
                });
            }
            (None, Some(format), [_]) => {
                let (round, flush) = (words.rounding("i")?, Clamps::read(words).flush);
                let nan = match format == Format::F64 || new_int.bits == 64 {
                    true => new_int.extend(1 << (new_int.bits - 1)),
                    false => 0,
                };
                self.lanes(to, &from, move |[it, ..]| {
                    match format.widen(format.flushed(it, flush && format == Format::F32)) {
                        value if value.is_nan() => nan,
                        value => new_int.saturate(to_integral(value, round) as i128),
                    }
                });
            }
            // This only moves the bits, even those of a NaN.
            (Some(format @ (Format::F32 | Format::F64)), Some(same), &[from])
                if format == same && words.is_empty() =>
            {
                self.rows(to, [from], |[it]| it)
            }
            (Some(new_format), Some(old_format), [_] | [_, _]) => {
                let one = between_floats(new_format, old_format, words);
                let (new_bits, old_bits) = (new_int.bits, old_int.bits);
                self.lanes(to, &from, move |[a, b, ..]| {
                    match (new.paired, old.paired) {
                        (false, _) => one(a),
                        (true, false) => one(a) << new_bits | one(b),
                        (true, true) => one(a >> old_bits) << new_bits | one(a),
                    }
                });
            }
            _ => return None,
        }
        Some(())
    }

    /// Rounds to the 10 bits of fraction that a tensor core reads.
    fn convert_to_tf32(&mut self, words: &mut Words<'_>, operands: &[Operand]) -> Option<()> {
        const DROPPED: u64 = (1 << 13) - 1;
        let (ty, round) = (words.ty()?, words.rounding("")?);
        let (to, [from]) = self.operands(operands, ty)?;
        let (single, clamps, stays_finite) =
            (Format::F32, Clamps::read(words), words.flag("satfinite"));
        self.lanes(to, &[from], move |[it, ..]| {
            let value = single.widen(it);
            let bias = match round {
                _ if !value.is_finite() => 0,
                Round::NearestTiesToAway => DROPPED / 2 + 1,
                Round::NearestTiesToEven => DROPPED / 2 + (it >> 13 & 1),
                _ => 0,
            };
            let rounded = match value.is_nan() && round != Round::NearestTiesToAway {
                true => single.nan(),
                false => clamps.result(single, it.wrapping_add(bias) & !DROPPED),
            };
            // A GPU steps down from a NaN too.
            let is_too_large = stays_finite && !single.widen(rounded).is_finite();
            (rounded - u64::from(is_too_large)) & !DROPPED
        });
        Some(())
    }
}

fn between_floats(new: Format, old: Format, words: &mut Words<'_>) -> impl Fn(u64) -> u64 + use<> {
    let (whole, round) = (words.rounding("i"), words.rounding("").unwrap_or(NEAREST));
    let (mut clamps, stays_finite) = (Clamps::read(words), words.flag("satfinite"));
    // Only a single is ever flushed, and not on its way to a half.
    let flushes_operand = clamps.flush && old == Format::F32 && new != Format::F16;
    // Flushing takes an operation on singles, which drops a NaN's payload.
    let drops_payload = clamps.flush && old != Format::F64;
    clamps.flush &= new == Format::F32;
    let largest = new.widen(new.largest());
    move |raw| {
        let raw = old.flushed(raw, flushes_operand);
        let mut value = old.widen(raw);
        if value.is_nan() {
            let nan = match drops_payload {
                true => converted_nan(new, Format::F32, Format::F32.nan()),
                false => converted_nan(new, old, raw),
            };
            return clamps.result(new, nan);
        }
        value = whole.map_or(value, |round| to_integral(value, round));
        if stays_finite {
            value = value.clamp(-largest, largest);
        }
        clamps.result(new, new.narrow(value, round))
    }
}

/// To and from a double, a NaN keeps its sign and the top of its payload.
fn converted_nan(new: Format, old: Format, raw: u64) -> u64 {
    let fraction = |format| match format {
        Format::F64 => 52,
        Format::F32 => 23,
        Format::F16 => 10,
        _ => 7,
    };
    match (new, old) {
        (Format::F32, Format::Bf16) => raw << 16,
        (Format::F64, _) | (_, Format::F64) => {
            let payload = raw << (64 - fraction(old)) >> (64 - fraction(new));
            let quiet = new.sign() - (1 << (fraction(new) - 1));
            quiet | payload | if raw & old.sign() == 0 { 0 } else { new.sign() }
        }
        _ => new.nan(),
    }
}
