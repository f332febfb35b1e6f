//! Floating-point arithmetic.
//!
//! An approximate instruction is given the nearest value, which is within every bound.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::words::{Type, Words};
use crate::interpreter::real::{Arithmetic, Format, NEAREST};
use crate::interpreter::registers::Reg;

/// What is done to operands and results, besides the operation.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Clamps {
    /// `.ftz`: subnormal numbers count as zero.
    pub flush: bool,
    /// `.sat`: to between 0 and 1.
    saturate: bool,
    /// `.relu`: to 0 or above.
    rectify: bool,
}

impl Clamps {
    pub fn read(words: &mut Words<'_>) -> Self {
        Self {
            flush: words.flag("ftz"),
            saturate: words.flag("sat"),
            rectify: words.flag("relu"),
        }
    }

    pub fn result(self, format: Format, raw: u64) -> u64 {
        let raw = format.flushed(raw, self.flush);
        if !self.saturate && !self.rectify {
            return raw;
        }
        match format.widen(raw) {
            value if value.is_nan() && !self.saturate => format.nan(),
            value if value > 1.0 && self.saturate => format.narrow(1.0, NEAREST),
            value if value > 0.0 => raw,
            _ => 0,
        }
    }
}

#[inline(always)]
fn single(raw: u64) -> f32 {
    f32::from_bits(raw as u32)
}

#[inline(always)]
fn single_bits(value: f32) -> u64 {
    if value.is_nan() {
        0x7FFF_FFFF
    } else {
        value.to_bits().into()
    }
}

impl Decoder<'_> {
    pub(super) fn float(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let ty = words.ty()?;
        let (format, clamps) = (ty.format?, Clamps::read(words));
        let round = words.rounding("").unwrap_or(NEAREST);
        let accuracy = words.one_of(&["approx", "full"]);
        let (to, from) = operands.split_first()?;
        let (to, mut from) = (self.target(to)?, self.sources(from, ty)?);
        if format == Format::F64 && accuracy.is_some() && clamps.flush {
            let function = match opcode {
                "rcp" => f64::recip,
                _ => function(opcode)?,
            };
            // These read and write only the upper half of a double.
            const UPPER: u64 = !0 << 32;
            self.lanes(to, &from, move |[a, ..]| {
                UPPER
                    & match function(format.widen(format.flushed(a & UPPER, true))) {
                        value if value.is_nan() => !format.sign(),
                        value => format.flushed(value.to_bits(), true),
                    }
            });
            return Some(());
        }
        if opcode == "rcp" {
            from.insert(0, self.constant(format.narrow(1.0, NEAREST)));
        }
        let sign = format.sign();
        let what = match (opcode, from.len()) {
            ("add", 2) => Arithmetic::Add,
            ("sub", 2) => Arithmetic::Sub,
            ("mul", 2) => Arithmetic::Mul,
            ("fma" | "mad", 3) => Arithmetic::Fma,
            ("div", 2) if accuracy == Some("approx") => {
                return self.elements(to, &from, ty, clamps, move |[a, b, ..]| {
                    // It multiplies by the reciprocal, which for these is flushed.
                    let is_huge = single(b).abs() > 2f32.powi(126);
                    single_bits(if is_huge {
                        single(a) * 0f32.copysign(single(b))
                    } else {
                        single(a) / single(b)
                    })
                });
            }
            ("div" | "rcp", 2) => Arithmetic::Div,
            ("sqrt", 1) => {
                return self.elements(to, &from, ty, clamps, move |[a, ..]| {
                    format.square_root(a, round)
                });
            }
            ("abs" | "neg", 1) => {
                let (keep, flip) = if opcode == "abs" {
                    (!sign, 0)
                } else {
                    (!0, sign)
                };
                return self.elements(to, &from, ty, clamps, move |[a, ..]| {
                    match format.widen(a).is_nan() {
                        true => format.nan_from(Arithmetic::Add, [a; 3]),
                        false => a & keep ^ flip,
                    }
                });
            }
            ("copysign", 2) => {
                return self.elements(to, &from, ty, clamps, move |[a, b, ..]| {
                    a & sign | b & !sign
                });
            }
            ("min" | "max", 2) => {
                let extreme = extreme(format, opcode == "max", words);
                return self.elements(to, &from, ty, clamps, move |[a, b, ..]| extreme(a, b));
            }
            ("testp", 1) => {
                let test = words.take(class_test)?;
                self.lanes(to, &from, move |[a, ..]| {
                    test(format.widen(a), format.is_subnormal(a)).into()
                });
                return Some(());
            }
            (_, 1) => {
                let function = function(opcode)?;
                // These take a subnormal number for zero, whether or not they are told to.
                let flush = ["sin", "cos"].contains(&opcode);
                return self.elements(to, &from, ty, clamps, move |[a, ..]| {
                    format.narrow(function(format.widen(format.flushed(a, flush))), NEAREST)
                });
            }
            _ => return None,
        };
        from.resize(3, from[0]);
        if round == NEAREST && clamps == Clamps::default() && self.native(what, format, to, &from) {
            return Some(());
        }
        self.elements(to, &from, ty, clamps, move |[a, b, c, _]| {
            match clamps.flush {
                true => format.compute_flushing(what, [a, b, c], round),
                false => format.compute(what, [a, b, c], round),
            }
        })
    }

    fn elements(
        &mut self,
        to: Reg,
        from: &[Reg],
        ty: Type,
        clamps: Clamps,
        operation: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Option<()> {
        let format = ty.format?;
        self.lanes(to, from, move |operands| {
            ty.each(operands, |operands| {
                clamps.result(
                    format,
                    operation(operands.map(|it| format.flushed(it, clamps.flush))),
                )
            })
        });
        Some(())
    }

    /// Emits the operation as the processor's own, if it has one for the format.
    fn native(&mut self, what: Arithmetic, format: Format, to: Reg, from: &[Reg]) -> bool {
        let (two, three) = ([from[0], from[1]], [from[0], from[1], from[2]]);
        match (format, what) {
            (Format::F32, Arithmetic::Add) => {
                self.rows(to, two, |[a, b]| single_bits(single(a) + single(b)))
            }
            (Format::F32, Arithmetic::Sub) => {
                self.rows(to, two, |[a, b]| single_bits(single(a) - single(b)))
            }
            (Format::F32, Arithmetic::Mul) => {
                self.rows(to, two, |[a, b]| single_bits(single(a) * single(b)))
            }
            (Format::F32, Arithmetic::Div) => {
                self.rows(to, two, |[a, b]| single_bits(single(a) / single(b)))
            }
            (Format::F32, Arithmetic::Fma) => self.rows(to, three, |[a, b, c]| {
                single_bits(single(a).mul_add(single(b), single(c)))
            }),
            (Format::F64, _) => self.rows(to, three, move |operands| {
                let [a, b, c] = operands.map(f64::from_bits);
                let result = match what {
                    Arithmetic::Add => a + b,
                    Arithmetic::Sub => a - b,
                    Arithmetic::Mul => a * b,
                    Arithmetic::Div => a / b,
                    Arithmetic::Fma => a.mul_add(b, c),
                };
                if result.is_nan() {
                    format.nan_from(what, operands)
                } else {
                    result.to_bits()
                }
            }),
            _ => return false,
        }
        true
    }
}

/// `min` or `max`, for which -0 is below +0.
pub fn extreme(
    format: Format,
    is_max: bool,
    words: &mut Words<'_>,
) -> impl Fn(u64, u64) -> u64 + use<> {
    let keeps_nan = words.flag("NaN");
    let of_magnitudes = words.flag("xorsign") & words.flag("abs");
    let dropped = if of_magnitudes { format.sign() } else { 0 };
    move |a, b| {
        let (sign, a, b) = ((a ^ b) & dropped, a & !dropped, b & !dropped);
        let (x, y) = (format.widen(a), format.widen(b));
        sign | match (x.is_nan(), y.is_nan()) {
            (false, false) if x.total_cmp(&y).is_gt() == is_max => a,
            (false, false) => b,
            (false, true) if !keeps_nan => a,
            (true, false) if !keeps_nan => b,
            _ => return format.nan_from(Arithmetic::Add, [a, b, 0]),
        }
    }
}

fn function(opcode: &str) -> Option<fn(f64) -> f64> {
    Some(match opcode {
        "rsqrt" => |it| 1.0 / it.sqrt(),
        "sin" => f64::sin,
        "cos" => f64::cos,
        "lg2" => f64::log2,
        "ex2" => f64::exp2,
        "tanh" => f64::tanh,
        _ => return None,
    })
}

/// A test of a value, and of whether it is subnormal in its own format.
fn class_test(class: &str) -> Option<fn(f64, bool) -> bool> {
    Some(match class {
        "finite" => |it, _| it.is_finite(),
        "infinite" => |it, _| it.is_infinite(),
        "number" => |it, _| !it.is_nan(),
        "notanumber" => |it, _| it.is_nan(),
        // Zero counts as normal.
        "normal" => |it, is_subnormal| it.is_finite() && !is_subnormal,
        "subnormal" => |_, is_subnormal| is_subnormal,
        _ => return None,
    })
}
