//! A kernel as basic blocks, with its calls inlined and its scopes gone.
//!
//! Whatever follows values through a kernel, or moves its code, works on this form. Each name that
//! was declared becomes `%v7` or `$v7`, whose number indexes [`Flat::names`]. So nothing that the
//! user chose can clash with generated code, and a name with no number is a special register.

mod build;
mod calls;
pub(crate) mod control;
pub(crate) mod flow;
pub(crate) mod kinds;
mod print;
mod scope;

pub(crate) use build::Obstacle;
pub(crate) use print::wait_text;

use crate::analysis::symbols::SymbolId;
use crate::ir::{Guard, Instruction, Number, Operand, Position, Space, Text, Type};

/// An index into [`Flat::names`].
pub(crate) type Id = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Flat {
    pub(crate) names: Vec<Name>,
    /// The first is the entry, and nothing branches to it. All can be reached.
    pub(crate) blocks: Vec<Block>,
    /// The names that carry the arguments and results of inlined calls.
    pub(crate) arguments: Vec<Id>,
    /// The functions without a body that it calls.
    pub(crate) externals: Vec<SymbolId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Name {
    Register {
        ty: Type,
        lanes: u32,
    },
    /// Local memory, which also holds what calls passed in parameter space.
    Local {
        size: u64,
        alignment: u64,
    },
    /// A parameter of the kernel, by its index.
    Parameter(usize),
    /// A variable in global, constant or shared memory.
    Variable(SymbolId, Space),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    pub(crate) pragmas: Vec<Text>,
    pub(crate) steps: Vec<Step>,
    pub(crate) end: End,
}

/// An instruction that is no branch. A `call` is to a function without a body, and has a list of
/// results, a name and a list of arguments, all in registers.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) line: u32,
    pub(crate) position: Option<Position>,
    pub(crate) instruction: Instruction,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum End {
    #[default]
    Return,
    /// Its last step is a `trap`.
    Trap,
    Goto(usize),
    /// To the first block if the guard holds, and else to the second.
    Branch {
        guard: Guard,
        is_uniform: bool,
        to: [usize; 2],
    },
}

impl End {
    pub(crate) fn successors(&self) -> &[usize] {
        match self {
            Self::Return | Self::Trap => &[],
            Self::Goto(to) => std::slice::from_ref(to),
            Self::Branch { to, .. } => to,
        }
    }

    pub(crate) fn successors_mut(&mut self) -> &mut [usize] {
        match self {
            Self::Return | Self::Trap => &mut [],
            Self::Goto(to) => std::slice::from_mut(to),
            Self::Branch { to, .. } => to,
        }
    }

    /// The predicate that it branches on.
    pub(crate) fn condition(&self) -> Option<Id> {
        match self {
            Self::Branch { guard, .. } => id(&guard.predicate),
            _ => None,
        }
    }
}

impl Flat {
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.blocks.iter().flat_map(|block| &block.steps)
    }

    /// Its instructions, with one for the end of each block.
    pub(crate) fn size(&self) -> usize {
        self.blocks.iter().map(|block| block.steps.len() + 1).sum()
    }

    pub(crate) fn add(&mut self, name: Name) -> Id {
        self.names.push(name);
        self.names.len() - 1
    }

    pub(crate) fn add_register(&mut self, ty: Type) -> Text {
        let id = self.add(Name::Register { ty, lanes: 1 });
        self.text(id)
    }

    pub(crate) fn text(&self, id: Id) -> Text {
        match self.names[id] {
            Name::Register { .. } => format!("%v{id}").into(),
            _ => format!("$v{id}").into(),
        }
    }

    pub(crate) fn name(&self, text: &str) -> Option<Name> {
        self.names.get(id(text)?).copied()
    }

    /// Lays the blocks out in `order`, which starts with the entry, and drops those that cannot be
    /// reached.
    pub(crate) fn arrange(&mut self, order: &[usize]) {
        let mut is_reached = vec![false; self.blocks.len()];
        for block in control::postorder(self) {
            is_reached[block] = true;
        }
        let (mut places, mut blocks) = (vec![0; self.blocks.len()], Vec::new());
        for &old in order.iter().filter(|&&old| is_reached[old]) {
            places[old] = blocks.len();
            blocks.push(std::mem::take(&mut self.blocks[old]));
        }
        for block in &mut blocks {
            for to in block.end.successors_mut() {
                *to = places[*to];
            }
        }
        self.blocks = blocks;
    }
}

impl Step {
    /// A step that no line of the user's text stands behind.
    pub(crate) fn generated(instruction: Instruction) -> Self {
        Self {
            line: 0,
            position: None,
            instruction,
        }
    }
}

/// The number in a name that was declared.
pub(crate) fn id(name: &str) -> Option<Id> {
    let digits = name.strip_prefix("%v").or_else(|| name.strip_prefix("$v"));
    digits?.parse().ok()
}

/// The number of an operand that is just a declared name.
pub(crate) fn id_of(operand: &Operand) -> Option<Id> {
    match operand {
        Operand::Name(name) => id(name),
        _ => None,
    }
}

/// An unguarded instruction. `modifiers` has dots between its words.
pub(crate) fn instruction(
    opcode: &'static str,
    modifiers: &str,
    operands: Vec<Operand>,
) -> Instruction {
    Instruction {
        guard: None,
        opcode,
        modifiers: modifiers.split_terminator('.').map(Text::from).collect(),
        operands,
    }
}

pub(crate) fn number(value: i64) -> Operand {
    Operand::Number(Number::Signed(value))
}

pub(crate) fn address(base: Text, offset: i64) -> Operand {
    Operand::Address {
        base: Some(base),
        offset: (offset != 0).then_some(offset),
    }
}

/// Calls `visit` with each name in `operand`, until it fails.
pub(crate) fn rename<E>(
    operand: &mut Operand,
    visit: &mut dyn FnMut(&mut Text) -> Result<(), E>,
) -> Result<(), E> {
    let parts: &mut [Operand] = match operand {
        Operand::Name(name) | Operand::Not(name) => return visit(name),
        Operand::Component(name, _) | Operand::Offset(name, _) => return visit(name),
        Operand::Address { base, .. } => return base.as_mut().map_or(Ok(()), visit),
        Operand::Number(_) | Operand::Sink => return Ok(()),
        Operand::Coordinates(parts) | Operand::Vector(parts) | Operand::List(parts) => parts,
        Operand::Pair(parts) => &mut parts[..],
    };
    parts.iter_mut().try_for_each(|part| rename(part, visit))
}
