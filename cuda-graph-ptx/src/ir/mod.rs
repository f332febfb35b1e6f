//! A PTX module as data. `Display` prints it as PTX.
//!
//! Scopes and initializers can nest to any depth, so they are flat lists with marks where a level
//! opens and closes. Nothing that walks, prints or drops a module then needs to recurse far.
//!
//! Directives and modifiers are stored without their leading dot, and strings without their quotes.

mod code;
mod data;
mod opcodes;

pub use code::{
    Guard, Inlined, Instruction, Location, Number, Operand, Position, Statement, StatementKind,
    Unknown,
};
pub use data::{Datum, Linkage, Pointee, Space, Type, Variable};
pub(crate) use opcodes::known_opcode;

/// A name or another piece of text. Equal names in one module share their bytes.
pub type Text = std::sync::Arc<str>;

/// One PTX file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The major and minor number of `.version`.
    pub version: (u32, u32),
    /// `.target`.
    pub target: Target,
    /// `.address_size`, in bits.
    pub address_size: Option<u32>,
    /// Everything after the header, in the order of the text.
    pub items: Vec<Item>,
}

/// The oldest GPU that a module is written for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The line that it is on.
    pub line: u32,
    /// The number of `sm_NN`.
    pub sm: u32,
    /// `a` for code that runs only on that GPU, or `f` for only its family.
    pub suffix: Option<char>,
    /// The other words, such as `debug`.
    pub options: Vec<Text>,
}

/// Something at the top level of a module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// The line that it starts on, counted from 1.
    pub line: u32,
    /// What it is.
    pub kind: ItemKind,
}

/// The kinds of [`Item`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// One variable. A declaration of several becomes an item for each.
    Variable(Variable),
    /// A kernel, a device function, or the prototype of one.
    Function(Function),
    /// `.alias`.
    Alias {
        /// The new name, which a prototype declares.
        name: Text,
        /// The function that it stands for.
        function: Text,
    },
    /// The strings of a `.pragma`.
    Pragma(Vec<Text>),
    /// `.file`.
    File(File),
    /// `.section`.
    Section(Section),
}

/// A kernel or a device function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Function {
    /// Who else can see it.
    pub linkage: Option<Linkage>,
    /// Whether it is an `.entry`, and not a `.func`.
    pub is_kernel: bool,
    /// The identifier of `.attribute(.unified(..))`.
    pub unified: Option<[u64; 2]>,
    /// What a device function returns.
    pub results: Vec<Variable>,
    /// Its name, mangled if the source's was.
    pub name: Text,
    /// Its parameters.
    pub parameters: Vec<Variable>,
    /// The directives between its parameters and its body.
    pub attributes: Vec<Attribute>,
    /// Its statements, or `None` for a prototype.
    pub body: Option<Vec<Statement>>,
}

impl Function {
    /// The numbers of a directive such as `maxntid`, if it has that directive.
    pub fn attribute(&self, wanted: &str) -> Option<&[u32]> {
        self.attributes.iter().rev().find_map(|it| match it {
            Attribute::Directive { name, values } if *name == wanted => Some(&values[..]),
            _ => None,
        })
    }

    /// The statements of its body. A prototype has none.
    pub fn statements(&self) -> &[Statement] {
        self.body.as_deref().unwrap_or_default()
    }
}

/// A directive in a function's header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    /// One such as `.maxntid 256, 1, 1` or `.noreturn`.
    Directive {
        /// Its name.
        name: &'static str,
        /// Its numbers, at most three.
        values: Vec<u32>,
    },
    /// The strings of a `.pragma`.
    Pragma(Vec<Text>),
}

/// A source file that [`Position`]s refer to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// The number by which they do.
    pub index: u32,
    /// Its path, with any escapes as they were written.
    pub path: Text,
    /// Its time and size, where those are given.
    pub stamp: Vec<u64>,
}

/// A section of DWARF data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// Its name, such as `debug_str`.
    pub name: Text,
    /// Its contents.
    pub rows: Vec<Row>,
}

/// A line of a [`Section`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    /// A name for the place of the next data.
    Label(Text),
    /// Numbers or addresses of one type, as they were written.
    Data(Type, String),
}
