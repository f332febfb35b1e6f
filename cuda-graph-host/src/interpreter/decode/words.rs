//! An instruction's modifiers, which are crossed off as they are understood.

use cuda_graph_ptx::ir::Text;

use crate::interpreter::real::{Format, Round};
use crate::interpreter::registers::Integer;

/// The type of an instruction.
#[derive(Clone, Copy)]
pub struct Type {
    /// Of one element. A float is unsigned here, and a predicate has one bit.
    pub integer: Integer,
    pub format: Option<Format>,
    /// Whether a register holds two elements.
    pub paired: bool,
}

impl Type {
    pub fn bits(bits: u32) -> Self {
        Self::of(Integer::new(bits, false))
    }

    pub fn of(integer: Integer) -> Self {
        Self {
            integer,
            format: None,
            paired: false,
        }
    }

    pub fn float(format: Format) -> Self {
        Self {
            format: Some(format),
            ..Self::bits(format.bits())
        }
    }

    fn named(name: &str) -> Option<Self> {
        let (name, paired) = name
            .strip_suffix("x2")
            .map_or((name, false), |it| (it, true));
        let element = match name {
            "pred" => Self::bits(1),
            "e4m3" => Self::float(Format::E4m3),
            "e5m2" => Self::float(Format::E5m2),
            "f16" => Self::float(Format::F16),
            "bf16" => Self::float(Format::Bf16),
            "f32" if !paired => Self::float(Format::F32),
            "f64" if !paired => Self::float(Format::F64),
            _ => {
                let bits = name.strip_prefix(['b', 'u', 's'])?.parse().ok();
                let bits = bits.filter(|it| [8, 16, 32, 64].contains(it))?;
                Self::of(Integer::new(bits, name.starts_with('s')))
            }
        };
        (!paired || element.integer.bits <= 16).then_some(Self { paired, ..element })
    }

    /// A whole register of this type.
    pub fn whole(self) -> Integer {
        match self.paired {
            true => Integer::new(2 * self.integer.bits, false),
            false => self.integer,
        }
    }

    /// Applies `operation` to each element of the operands.
    pub fn each(self, operands: [u64; 4], operation: impl Fn([u64; 4]) -> u64) -> u64 {
        let Integer { bits, mask, .. } = self.integer;
        let element = |shift: u32| operation(operands.map(|it| it >> shift & mask));
        match self.paired {
            true => element(0) & mask | (element(bits) & mask) << bits,
            false => element(0),
        }
    }
}

pub struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    pub fn new(modifiers: &'a [Text]) -> Self {
        Self(modifiers.iter().map(|it| &**it).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the first word that `read` makes something of.
    pub fn take<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut words = self.0.iter().enumerate();
        let (index, found) = words.find_map(|(index, word)| Some((index, read(word)?)))?;
        self.0.remove(index);
        Some(found)
    }

    pub fn flag(&mut self, word: &str) -> bool {
        self.one_of(&[word]).is_some()
    }

    pub fn one_of(&mut self, choices: &[&str]) -> Option<&'a str> {
        self.take(|word| choices.contains(&word).then_some(word))
    }

    /// Takes every word that, up to any `::`, is among `stems`.
    pub fn ignore(&mut self, stems: &[&str]) {
        let stem = |word: &'a str| word.split_once("::").map_or(word, |it| it.0);
        self.0.retain(|word| !stems.contains(&stem(word)));
    }

    pub fn ty(&mut self) -> Option<Type> {
        self.take(Type::named)
    }

    pub fn has_float_type(&self) -> bool {
        let mut types = self.0.iter().filter_map(|word| Type::named(word));
        types.any(|it| it.format.is_some())
    }

    /// `rn` and its like, with this suffix.
    pub fn rounding(&mut self, suffix: &str) -> Option<Round> {
        self.take(|word| match word.strip_suffix(suffix)? {
            "rn" => Some(Round::NearestTiesToEven),
            "rna" => Some(Round::NearestTiesToAway),
            "rz" => Some(Round::TowardZero),
            "rm" => Some(Round::TowardNegative),
            "rp" => Some(Round::TowardPositive),
            _ => None,
        })
    }
}
