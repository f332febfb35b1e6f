//! What a function's body holds.

use super::{Function, Text, Variable};

/// One step of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// The line of the PTX that it starts on, counted from 1.
    pub line: u32,
    /// What it is.
    pub kind: StatementKind,
}

/// The kinds of [`Statement`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatementKind {
    /// `{`, which starts a scope.
    Open,
    /// `}`, which ends the innermost scope.
    Close,
    /// One register, family or variable, whose name holds from here to the end of the scope.
    Declaration(Box<Variable>),
    /// A name for the next statement.
    Label(Text),
    /// An instruction whose opcode is known and whose operands were read.
    Instruction(Instruction),
    /// Any other instruction or directive. It may do anything.
    Unknown(Unknown),
    /// `.loc`: where the next instructions came from.
    Location(Location),
    /// The strings of a `.pragma`.
    Pragma(Vec<Text>),
    /// `.callprototype`: the signature of an indirect call. Its name is `_`.
    Prototype(Box<Function>),
    /// `.calltargets`: the functions that an indirect call may go to.
    CallTargets(Vec<Text>),
    /// `.branchtargets`: the labels that `brx` chooses among.
    BranchTargets(Vec<Text>),
}

/// An instruction such as `@%p ld.global.f32 %f, [%rd+4];`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The predicate that it runs under.
    pub guard: Option<Guard>,
    /// The word before the first dot.
    pub opcode: &'static str,
    /// The words after it, in order. They are not checked against the opcode.
    pub modifiers: Vec<Text>,
    /// Its operands, results first.
    pub operands: Vec<Operand>,
}

impl Instruction {
    /// Whether it has this modifier, given without its dot.
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|it| **it == *modifier)
    }
}

/// A statement that is kept as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    /// The predicate that it runs under.
    pub guard: Option<Guard>,
    /// Its first word: an opcode, or a directive with its dot.
    pub head: Text,
    /// All of it from that word on, without comments or the semicolon.
    pub text: String,
}

/// `@%p` or `@!%p`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The register.
    pub predicate: Text,
    /// Whether the instruction runs when it is false.
    pub negated: bool,
}

/// An operand. Parsed ones nest at most three deep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operand {
    /// A register, a variable, a function or a label.
    Name(Text),
    /// A name and the part of it that is meant: `%tid.x`.
    Component(Text, Text),
    /// A name and a number added to it: `table+8`.
    Offset(Text, i64),
    /// The opposite of a predicate: `!%p`.
    Not(Text),
    /// A literal.
    Number(Number),
    /// `_`, for a result that is thrown away.
    Sink,
    /// `[base+offset]`.
    Address {
        /// A register or a variable, or `None` for an absolute address.
        base: Option<Text>,
        /// The bytes added to it. A debug build makes different code of `[a]` and `[a+0]`.
        offset: Option<i64>,
    },
    /// A texture, surface or tensor and a place in it: `[%rd, {%x, %y}]`.
    Coordinates(Vec<Operand>),
    /// `{%a, %b}`.
    Vector(Vec<Operand>),
    /// The results or the arguments of a call: `(a, b)`.
    List(Vec<Operand>),
    /// Two results: `%r|%p`.
    Pair(Box<[Operand; 2]>),
}

impl Operand {
    /// Calls `visit` with each name in it.
    pub fn for_each_name<'a>(&'a self, visit: &mut dyn FnMut(&'a Text)) {
        let parts: &[Self] = match self {
            Self::Name(name) | Self::Not(name) => return visit(name),
            Self::Component(name, _) | Self::Offset(name, _) => return visit(name),
            Self::Address { base, .. } => return base.iter().for_each(visit),
            Self::Number(_) | Self::Sink => return,
            Self::Coordinates(parts) | Self::Vector(parts) | Self::List(parts) => parts,
            Self::Pair(parts) => &parts[..],
        };
        parts.iter().for_each(|part| part.for_each_name(visit));
    }
}

/// A literal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Number {
    /// An integer.
    Signed(i64),
    /// An integer that is marked `U`, or is too large to be signed.
    Unsigned(u64),
    /// The bits of `0f3F800000`.
    F32(u32),
    /// The bits of `0d3FF0000000000000`.
    F64(u64),
    /// A number such as `-1.5e-3`. It stays text, so that only the assembler rounds it.
    Decimal(Text),
}

/// The source of some instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Where they were written.
    pub position: Position,
    /// Where they were inlined, if they were.
    pub inlined: Option<Inlined>,
}

/// A place in a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The index of a [`File`](super::File).
    pub file: u32,
    /// The line in it, counted from 1.
    pub line: u32,
    /// The column in that line.
    pub column: u32,
}

/// The call that some instructions were inlined into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// A label in the `debug_str` section, or `.debug_str` for the section's start.
    pub label: Text,
    /// How many bytes past the label the name of the inlined function is.
    pub offset: i64,
    /// Where the call is.
    pub at: Position,
}
