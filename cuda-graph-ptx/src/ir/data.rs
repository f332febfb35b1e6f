//! Declarations of registers, parameters and variables.

use super::{Number, Text};

/// A register, a parameter or a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Who else can see it.
    pub linkage: Option<Linkage>,
    /// Where it lives.
    pub space: Space,
    /// Whether it has `.attribute(.managed)`.
    pub managed: bool,
    /// The identifier of `.attribute(.unified(..))`.
    pub unified: Option<[u64; 2]>,
    /// `.align`, in bytes.
    pub align: Option<u32>,
    /// The length of its vector type, or 1.
    pub lanes: u32,
    /// The type of each lane.
    pub ty: Type,
    /// For a parameter marked `.ptr`, what it points to.
    pub pointee: Option<Pointee>,
    /// Its name, or the stem of a family's names.
    pub name: Text,
    /// The size of a family: `%r<5>` declares `%r0` to `%r4`.
    pub family: Option<u32>,
    /// The lengths of an array, outermost first. `None` is `[]`.
    pub dimensions: Vec<Option<u64>>,
    /// What follows `=`. It is empty where there is no initializer.
    pub initializer: Vec<Datum>,
}

impl Variable {
    /// Its size in bytes, up to `u64::MAX`. An array with no length counts as empty.
    pub fn size(&self) -> u64 {
        let lengths = self.dimensions.iter().map(|length| length.unwrap_or(0));
        lengths.fold(self.element_size(), u64::saturating_mul)
    }

    /// What its address is a multiple of. Never 0.
    pub fn alignment(&self) -> u64 {
        self.element_size().max(self.align.unwrap_or(1).into())
    }

    /// The variables and functions that its initializer names.
    pub fn initializer_names(&self) -> impl Iterator<Item = &Text> {
        self.initializer.iter().flat_map(|datum| match datum {
            Datum::Address { name, .. } => std::slice::from_ref(name),
            Datum::Expression { names, .. } => names,
            Datum::Open | Datum::Close | Datum::Number(_) => &[],
        })
    }

    fn element_size(&self) -> u64 {
        self.ty.size() * u64::from(self.lanes.max(1))
    }
}

/// What a pointer parameter promises about its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pointee {
    /// Its space, or `None` for a generic address.
    pub space: Option<Space>,
    /// Its alignment in bytes.
    pub align: Option<u32>,
}

/// A piece of an initializer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Datum {
    /// `{`.
    Open,
    /// `}`.
    Close,
    /// A literal.
    Number(Number),
    /// The address of a variable or a function, as in `generic(table)+8`.
    Address {
        /// Whose address it is.
        name: Text,
        /// Whether it is generic, and not within the variable's own space.
        generic: bool,
        /// The bytes added to it.
        offset: i64,
    },
    /// Any other value, kept as it was written.
    Expression {
        /// Its tokens.
        text: Text,
        /// Every name among them.
        names: Box<[Text]>,
    },
}

/// Who can see a name from outside its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the directive of its name")]
pub enum Linkage {
    Visible,
    Extern,
    Weak,
    Common,
}

impl Linkage {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::Visible, Self::Extern, Self::Weak, Self::Common];
        all.into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Visible => "visible",
            Self::Extern => "extern",
            Self::Weak => "weak",
            Self::Common => "common",
        }
    }
}

/// A state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the directive of its name")]
pub enum Space {
    Reg,
    Param,
    Local,
    Shared,
    Global,
    Const,
}

impl Space {
    pub(crate) fn named(name: &str) -> Option<Self> {
        use Space::*;
        let all = [Reg, Param, Local, Shared, Global, Const];
        all.into_iter().find(|it| it.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Param => "param",
            Self::Local => "local",
            Self::Shared => "shared",
            Self::Global => "global",
            Self::Const => "const",
        }
    }
}

/// A type that can be declared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the type of its name")]
pub enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    B128,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    F16,
    F16x2,
    Bf16,
    Bf16x2,
    F32,
    F64,
    TexRef,
    SamplerRef,
    SurfRef,
}

/// Each type's name and size, in the order of the enum.
const TYPES: [(Type, &str, u64); 23] = [
    (Type::Pred, "pred", 1),
    (Type::B8, "b8", 1),
    (Type::B16, "b16", 2),
    (Type::B32, "b32", 4),
    (Type::B64, "b64", 8),
    (Type::B128, "b128", 16),
    (Type::U8, "u8", 1),
    (Type::U16, "u16", 2),
    (Type::U32, "u32", 4),
    (Type::U64, "u64", 8),
    (Type::S8, "s8", 1),
    (Type::S16, "s16", 2),
    (Type::S32, "s32", 4),
    (Type::S64, "s64", 8),
    (Type::F16, "f16", 2),
    (Type::F16x2, "f16x2", 4),
    (Type::Bf16, "bf16", 2),
    (Type::Bf16x2, "bf16x2", 4),
    (Type::F32, "f32", 4),
    (Type::F64, "f64", 8),
    (Type::TexRef, "texref", 8),
    (Type::SamplerRef, "samplerref", 8),
    (Type::SurfRef, "surfref", 8),
];

impl Type {
    /// Its size in bytes. A predicate counts as one.
    pub fn size(self) -> u64 {
        TYPES[self as usize].2
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        TYPES.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    pub(crate) fn name(self) -> &'static str {
        TYPES[self as usize].1
    }
}
