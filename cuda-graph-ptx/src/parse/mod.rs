//! Text to IR: the top level of a module, and what its parts share.

mod body;
mod debug;
mod declaration;
mod operand;

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{Attribute, Function, Item, ItemKind, Linkage, Module, Statement, Target, Text};
use crate::lex::{Kind, Lexer, Token};

/// The directives of a function's header. Any other might change how it must be launched.
const ATTRIBUTES: [&str; 12] = [
    "maxntid",
    "reqntid",
    "minnctapersm",
    "maxnctapersm",
    "maxnreg",
    "explicitcluster",
    "reqnctapercluster",
    "maxclusterrank",
    "blocksareclusters",
    "noreturn",
    "abi_preserve",
    "abi_preserve_control",
];

/// Reads a module, in time linear in its size.
///
/// A statement that it cannot read is kept as [`Unknown`](crate::ir::Unknown).
///
/// # Errors
///
/// If something outside the functions' bodies is not understood, if it is not clear where a
/// statement ends, or if the assembler might split the text in another way.
pub fn parse(text: &str) -> Result<Module> {
    Parser::new(text)?.module()
}

/// Reads the statements of a body, which is given with its braces.
pub(crate) fn parse_body(text: &str) -> Result<Vec<Statement>> {
    Parser::new(text)?.body()
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    interned: HashMap<&'a str, Text>,
    items: Vec<Item>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Self> {
        Ok(Self {
            lexer: Lexer::new(text)?,
            interned: HashMap::new(),
            items: Vec::new(),
        })
    }

    fn module(mut self) -> Result<Module> {
        self.lexer.expect(".version")?;
        let version = self.lexer.read("a version such as 8.0", |token| {
            let (major, minor) = token.text.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        })?;
        let target = self.target()?;
        let mut address_size = None;
        while self.lexer.peek().kind != Kind::End {
            if address_size.is_none() && self.lexer.accept(".address_size")? {
                address_size = Some(self.count()?);
            } else {
                self.item()?;
            }
        }
        Ok(Module {
            version,
            target,
            address_size,
            items: self.items,
        })
    }

    fn target(&mut self) -> Result<Target> {
        let first = self.lexer.peek();
        self.lexer.expect(".target")?;
        let (mut models, mut options) = (Vec::new(), Vec::new());
        for word in self.separated(Self::name)? {
            match word.split_once('_') {
                Some(("sm" | "compute", model)) => {
                    let digits = model.strip_suffix(['a', 'f']).unwrap_or(model);
                    let suffix = model[digits.len()..].chars().next();
                    models.push((digits.parse(), suffix));
                }
                _ => options.push(word),
            }
        }
        match models[..] {
            [(Ok(sm), suffix)] => Ok(Target {
                line: first.line,
                sm,
                suffix,
                options,
            }),
            _ => Err(first.is_not("one architecture, such as sm_90")),
        }
    }

    fn item(&mut self) -> Result<()> {
        let line = self.lexer.peek().line;
        let linkage = self.directive(Linkage::named)?;
        let first = self.lexer.peek();
        let kind = match (first.text, linkage) {
            (".global" | ".const" | ".shared", _) => {
                for variable in self.variables(linkage)? {
                    let kind = ItemKind::Variable(variable);
                    self.items.push(Item { line, kind });
                }
                return Ok(());
            }
            (".entry" | ".func", _) => ItemKind::Function(self.function(linkage)?),
            (".alias", None) => {
                self.lexer.take()?;
                let name = self.name()?;
                self.lexer.expect(",")?;
                let function = self.name()?;
                self.lexer.expect(";")?;
                ItemKind::Alias { name, function }
            }
            (".pragma", None) => ItemKind::Pragma(self.list_directive(Self::string)?),
            (".file", None) => ItemKind::File(self.file()?),
            (".section", None) => ItemKind::Section(self.section()?),
            _ => return Err(first.is_not("a function, a variable or debug data")),
        };
        self.items.push(Item { line, kind });
        Ok(())
    }

    fn function(&mut self, linkage: Option<Linkage>) -> Result<Function> {
        let mut function = self.signature()?;
        function.linkage = linkage;
        while self.lexer.peek().text == ".pragma" {
            let strings = self.list_directive(Self::string)?;
            function.attributes.push(Attribute::Pragma(strings));
            self.attributes(&mut function)?;
        }
        if !self.lexer.accept(";")? {
            function.body = Some(self.body()?);
        }
        Ok(function)
    }

    /// Reads `.entry`, `.func` or `.callprototype`, and what follows up to a pragma or the body.
    fn signature(&mut self) -> Result<Function> {
        let mut function = Function {
            is_kernel: self.lexer.take()?.text == ".entry",
            ..Function::default()
        };
        if self.lexer.accept(".attribute")? {
            self.lexer.expect("(")?;
            function.unified = Some(self.unified()?);
            self.lexer.expect(")")?;
        }
        if !function.is_kernel {
            function.results = self.parameters()?;
        }
        function.name = self.name()?;
        function.parameters = self.parameters()?;
        self.attributes(&mut function)?;
        Ok(function)
    }

    fn attributes(&mut self, function: &mut Function) -> Result<()> {
        let known = |word: &str| ATTRIBUTES.into_iter().find(|&name| name == word);
        while let Some(name) = self.directive(known)? {
            let first = self.lexer.peek();
            let values = match first.kind {
                Kind::Number => self.separated(Self::count)?,
                _ => Vec::new(),
            };
            if values.len() > 3 {
                return Err(first.is_not("at most three numbers"));
            }
            let attribute = Attribute::Directive { name, values };
            function.attributes.push(attribute);
        }
        Ok(())
    }

    /// Takes the next token if it is a directive whose name `read` knows.
    fn directive<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>> {
        let value = self.lexer.peek().text.strip_prefix('.').and_then(read);
        if value.is_some() {
            self.lexer.take()?;
        }
        Ok(value)
    }

    /// Reads a directive that is followed by a list and a semicolon.
    fn list_directive(&mut self, element: fn(&mut Self) -> Result<Text>) -> Result<Vec<Text>> {
        self.lexer.take()?;
        let list = self.separated(element)?;
        self.lexer.expect(";")?;
        Ok(list)
    }

    /// Reads one element or more, with commas between them.
    fn separated<T>(&mut self, mut element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut list = Vec::new();
        loop {
            list.push(element(self)?);
            if !self.lexer.accept(",")? {
                return Ok(list);
            }
        }
    }

    /// Reads any number of elements, and then `end`.
    fn list_until<T>(
        &mut self,
        end: &str,
        element: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.lexer.accept(end)? {
            return Ok(Vec::new());
        }
        let list = self.separated(element)?;
        self.lexer.expect(end)?;
        Ok(list)
    }

    /// Passes on each token before the first of `ends` that is outside all brackets.
    fn skim(&mut self, ends: &[&str], mut each: impl FnMut(Token<'a>)) -> Result<()> {
        let mut closers = Vec::new();
        loop {
            let token = self.lexer.peek();
            match token.text {
                text if closers.is_empty() && ends.contains(&text) => return Ok(()),
                "{" => closers.push("}"),
                "(" => closers.push(")"),
                "[" => closers.push("]"),
                text if closers.last() == Some(&text) => drop(closers.pop()),
                "}" | ")" | "]" | ";" | "" => {
                    return Err(token.is_not(&format!("'{}'", closers.last().unwrap_or(&";"))));
                }
                _ => {}
            }
            each(self.lexer.take()?);
        }
    }

    fn intern(&mut self, text: &'a str) -> Text {
        Text::clone(self.interned.entry(text).or_insert_with(|| text.into()))
    }

    fn word(&mut self, kind: Kind, wanted: &str) -> Result<&'a str> {
        let text = |token: Token<'a>| (token.kind == kind).then_some(token.text);
        self.lexer.read(wanted, text)
    }

    fn name(&mut self) -> Result<Text> {
        let name = self.word(Kind::Name, "a name")?;
        Ok(self.intern(name))
    }

    /// Reads a word that starts with a dot, and leaves the dot off.
    fn dotted(&mut self) -> Result<Text> {
        let word = self.word(Kind::Dotted, "a name that starts with a dot")?;
        Ok(self.intern(&word[1..]))
    }

    fn string(&mut self) -> Result<Text> {
        let quoted = self.word(Kind::String, "a string")?;
        Ok(self.intern(&quoted[1..quoted.len() - 1]))
    }
}
