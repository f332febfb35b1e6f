//! Floating-point formats, and arithmetic in each of them with any rounding.

pub use rustc_apfloat::Round;
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

pub const NEAREST: Round = Round::NearestTiesToEven;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    E4m3,
    E5m2,
    F16,
    Bf16,
    F32,
    F64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
}

/// Evaluates `$body` with `$type` standing for the software float of `$format`.
macro_rules! in_format {
    ($format:expr, $type:ident => $body:expr) => {
        in_format!($format, $type => $body;
            E4m3 Float8E4M3FN, E5m2 Float8E5M2, F16 Half, Bf16 BFloat, F32 Single, F64 Double)
    };
    ($format:expr, $type:ident => $body:expr; $($variant:ident $float:ty),*) => {
        match $format {
            $(Format::$variant => {
                type $type = $float;
                $body
            })*
        }
    };
}

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// The bits of the smallest number that is not subnormal.
    fn least_normal(self) -> u64 {
        in_format!(self, F => 1 << (F::PRECISION - 1))
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// What a GPU gives for an invalid operation.
    pub fn nan(self) -> u64 {
        match self {
            Self::F64 => 0xFFF8 << 48,
            _ => self.sign() - 1,
        }
    }

    pub fn largest(self) -> u64 {
        in_format!(self, F => F::largest().to_bits() as u64)
    }

    pub fn is_subnormal(self, raw: u64) -> bool {
        (1..self.least_normal()).contains(&(raw & (self.sign() - 1)))
    }

    /// Turns a subnormal number into a zero of its sign, if `flush` says so.
    pub fn flushed(self, raw: u64, flush: bool) -> u64 {
        match flush && self.is_subnormal(raw) {
            true => raw & self.sign(),
            false => raw & self.mask(),
        }
    }

    /// The value of `raw`, which is exact.
    pub fn widen(self, raw: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(raw),
            Self::F32 => f32::from_bits(raw as u32).into(),
            Self::Bf16 => f32::from_bits((raw as u32) << 16).into(),
            _ => in_format!(self, F => {
                let wide: Double = F::from_bits((raw & self.mask()).into()).convert(&mut false).value;
                f64::from_bits(wide.to_bits() as u64)
            }),
        }
    }

    pub fn narrow(self, value: f64, round: Round) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            Self::F32 if round == NEAREST => (value as f32).to_bits().into(),
            _ => in_format!(self, F => {
                let wide = Double::from_bits(value.to_bits().into());
                let narrow: F = wide.convert_r(round, &mut false).value;
                narrow.to_bits() as u64
            }),
        }
    }

    pub fn of_integer(self, value: i128, round: Round) -> u64 {
        match i32::try_from(value) {
            Ok(small) => self.narrow(small.into(), round),
            Err(_) => in_format!(self, F => F::from_i128_r(value, round).value.to_bits() as u64),
        }
    }

    pub fn compute(self, what: Arithmetic, operands: [u64; 3], round: Round) -> u64 {
        let result = in_format!(self, F => {
            let [a, b, c] = operands.map(|raw| F::from_bits((raw & self.mask()).into()));
            let result = match what {
                Arithmetic::Add => a.add_r(b, round),
                Arithmetic::Sub => a.sub_r(b, round),
                Arithmetic::Mul => a.mul_r(b, round),
                Arithmetic::Fma => a.mul_add_r(b, c, round),
                Arithmetic::Div => a.div_r(b, round),
            };
            (!result.value.is_nan()).then(|| result.value.to_bits() as u64)
        });
        result.unwrap_or_else(|| self.nan_from(what, operands))
    }

    /// Like [`Self::compute`], for `.ftz`. A GPU rounds as if exponents had no lower limit, so it
    /// also flushes some results that would round up to the smallest normal number.
    pub fn compute_flushing(self, what: Arithmetic, [a, b, c]: [u64; 3], round: Round) -> u64 {
        let (result, magnitude) = (self.compute(what, [a, b, c], round), self.sign() - 1);
        // A tiny sum is exact.
        if result & magnitude != self.least_normal()
            || matches!(what, Arithmetic::Add | Arithmetic::Sub)
        {
            return self.flushed(result, true);
        }
        let twice = |it| self.compute(Arithmetic::Add, [it; 3], round);
        let doubled = self.compute(what, [twice(a), b, twice(c)], round);
        match doubled & magnitude < 2 * self.least_normal() {
            true => result & self.sign(),
            false => result,
        }
    }

    /// Only a double keeps the payload of an operand that is not a number.
    #[cold]
    pub fn nan_from(self, what: Arithmetic, [a, b, c]: [u64; 3]) -> u64 {
        let order: &[u64] = match what {
            _ if self != Self::F64 => &[],
            Arithmetic::Fma => &[b, c, a],
            Arithmetic::Div => &[a, b],
            _ => &[b, a],
        };
        let kept = order.iter().find(|&&raw| f64::from_bits(raw).is_nan());
        kept.map_or(self.nan(), |raw| raw | 1 << 51)
    }

    /// For `f32` and `f64`.
    pub fn square_root(self, raw: u64, round: Round) -> u64 {
        let value = self.widen(raw);
        if value.is_nan() || value < 0.0 {
            return self.nan_from(Arithmetic::Add, [raw; 3]);
        }
        let nearest = self.narrow(value.sqrt(), NEAREST);
        // Scaled, so that the error of a tiny root does not vanish.
        let scale = if value < 1.0 { 2f64.powi(300) } else { 1.0 };
        let root = self.widen(nearest) * scale;
        let excess = root.mul_add(root, -value * scale * scale);
        match round {
            Round::TowardPositive if excess < 0.0 => nearest + 1,
            Round::TowardNegative | Round::TowardZero if excess > 0.0 => nearest - 1,
            _ => nearest,
        }
    }
}

pub fn to_integral(value: f64, round: Round) -> f64 {
    match round {
        Round::NearestTiesToEven => value.round_ties_even(),
        Round::NearestTiesToAway => value.round(),
        Round::TowardZero => value.trunc(),
        Round::TowardNegative => value.floor(),
        Round::TowardPositive => value.ceil(),
    }
}
