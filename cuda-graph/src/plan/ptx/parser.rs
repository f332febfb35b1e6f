//! The outline of a PTX module: its functions, what they refer to, and the places to edit.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Refusal;
use super::instructions::Instructions;
use super::lexer::{Kind, Lexer, Token, understood};

pub(super) struct Located<T> {
    pub(super) value: T,
    pub(super) place: Range<usize>,
}

pub(super) struct Module<'a> {
    pub(super) version: Located<(u32, u32)>,
    /// The number of `sm_NN`.
    pub(super) target: Located<u32>,
    /// The functions that have a body, in the order of the text.
    pub(super) functions: Vec<Function<'a>>,
    /// Every function that is declared, with its index in `functions` if it has a body.
    pub(super) function_names: HashMap<&'a str, Option<usize>>,
    /// The names of `.global` and `.const` variables that hold the user's state.
    pub(super) variables: HashSet<&'a str>,
}

#[derive(Default)]
pub(super) struct Function<'a> {
    pub(super) name: &'a str,
    pub(super) is_kernel: bool,
    /// The offset just past the brace that opens the body.
    pub(super) body_start: usize,
    /// The `.nc` of each load that has one.
    pub(super) nc_marks: Vec<Range<usize>>,
    /// The targets of direct calls.
    pub(super) calls: Vec<&'a str>,
    /// Every other name that it declares or uses.
    pub(super) operands: Vec<&'a str>,
    /// The first thing wrong that shows without looking at the rest of the module.
    pub(super) refusal: Option<Refusal>,
}

impl Function<'_> {
    fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }
}

pub(super) fn parse(text: &str) -> Result<Module<'_>, Refusal> {
    let mut parser = Parser {
        lexer: Lexer::new(text)?,
        instructions: Instructions::new(),
        statement: Vec::new(),
    };
    let mut module = Module {
        version: parser.version()?,
        target: parser.target()?,
        functions: Vec::new(),
        function_names: HashMap::new(),
        variables: HashSet::new(),
    };
    while parser.lexer.peek().is_some() {
        parser.item(&mut module)?;
    }
    Ok(module)
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    instructions: Instructions,
    /// The tokens last read by `read_until`.
    statement: Vec<Token<'a>>,
}

impl<'a> Parser<'a> {
    fn version(&mut self) -> Result<Located<(u32, u32)>, Refusal> {
        self.lexer.expect(".version")?;
        let token = self.lexer.take_kind(Kind::Number)?;
        let (major, minor) = token.text.split_once('.').ok_or(Refusal::NotUnderstood)?;
        Ok(Located {
            value: (number(major)?, number(minor)?),
            place: token.place(),
        })
    }

    fn target(&mut self) -> Result<Located<u32>, Refusal> {
        self.lexer.expect(".target")?;
        let mut target = None;
        loop {
            let token = self.lexer.take_kind(Kind::Name)?;
            if let Some(("sm" | "compute", model)) = token.text.split_once('_') {
                let value = number(model.trim_end_matches(['a', 'f']))?;
                let place = token.place();
                understood(target.replace(Located { value, place }).is_none())?;
            }
            if !self.lexer.accept(",")? {
                return target.ok_or(Refusal::NotUnderstood);
            }
        }
    }

    fn item(&mut self, module: &mut Module<'a>) -> Result<(), Refusal> {
        let mut first = self.lexer.take()?.text;
        let linked = matches!(first, ".visible" | ".extern" | ".weak" | ".common");
        if linked {
            first = self.lexer.take()?.text;
        }
        match first {
            ".entry" | ".func" => self.function(first == ".entry", module),
            ".global" | ".const" => {
                self.read_until(";")?;
                // `name<4>` declares four names, none of which is spelled out.
                understood(self.statement.iter().all(|token| token.text != "<"))?;
                let names: Vec<_> = names(&self.statement).collect();
                if linked || !matches!(names[..], [name] if is_compiler_table(name)) {
                    module.variables.extend(names);
                }
                Ok(())
            }
            ".shared" | ".alias" | ".pragma" => self.read_until(";"),
            ".address_size" => self.numbers(1),
            ".file" => self.file(),
            ".section" => {
                self.lexer.take_kind(Kind::Dotted)?;
                self.lexer.expect("{")?;
                while !self.lexer.accept("}")? {
                    understood(self.lexer.take()?.text != "{")?;
                }
                Ok(())
            }
            _ => Err(Refusal::NotUnderstood),
        }
    }

    fn function(&mut self, is_kernel: bool, module: &mut Module<'a>) -> Result<(), Refusal> {
        let mut function = Function {
            is_kernel,
            ..Function::default()
        };
        let has_body = self.header(&mut function)?;
        understood(!function.name.is_empty())?;
        let definition = module.function_names.entry(function.name).or_default();
        if has_body {
            understood(definition.replace(module.functions.len()).is_none())?;
            self.body(&mut function)?;
            module.functions.push(function);
        }
        Ok(())
    }

    /// Reads up to the body or the end of a prototype, and says whether a body follows.
    fn header(&mut self, function: &mut Function<'a>) -> Result<bool, Refusal> {
        loop {
            let token = self.lexer.take()?;
            match (token.kind, token.text) {
                (_, ";") => return Ok(false),
                (_, "{") => {
                    function.body_start = token.place().end;
                    return Ok(true);
                }
                (_, "(") => self.read_until(")")?,
                (_, ".pragma") => self.read_until(";")?,
                (Kind::Name, name) if function.name.is_empty() => function.name = name,
                (_, ".explicitcluster" | ".reqnctapercluster" | ".blocksareclusters") => {
                    function.refuse(Refusal::Cluster);
                }
                (_, ".maxntid" | ".reqntid" | ".minnctapersm" | ".maxnctapersm" | ".maxnreg")
                | (_, ".maxclusterrank" | ".noreturn" | ".attribute" | ",")
                | (_, ".abi_preserve" | ".abi_preserve_control")
                | (Kind::Number, _) => {}
                _ => return Err(Refusal::NotUnderstood),
            }
        }
    }

    fn body(&mut self, function: &mut Function<'a>) -> Result<(), Refusal> {
        let mut depth = 1_usize;
        while depth > 0 {
            let first = self.lexer.take()?;
            match (first.kind, first.text) {
                (_, "{") => depth += 1,
                (_, "}") => depth -= 1,
                (_, ";") => {}
                (_, ".loc") => self.location()?,
                (_, ".file") => self.file()?,
                (_, "@") => {
                    self.lexer.accept("!")?;
                    self.lexer.take_kind(Kind::Name)?;
                }
                (Kind::Name, opcode) => {
                    let is_label = self.lexer.accept(":")?;
                    if !is_label {
                        self.instruction(opcode, function)?;
                    }
                }
                (Kind::Dotted, directive) => {
                    self.read_until(";")?;
                    function.operands.extend(names(&self.statement));
                    match directive {
                        ".reg" | ".local" | ".shared" | ".param" | ".pragma" => {}
                        ".branchtargets" | ".calltargets" | ".callprototype" => {}
                        ".global" | ".const" => function.refuse(Refusal::UserGlobals),
                        _ => function.refuse(Refusal::NotUnderstood),
                    }
                }
                _ => return Err(Refusal::NotUnderstood),
            }
        }
        Ok(())
    }

    fn instruction(&mut self, opcode: &str, function: &mut Function<'a>) -> Result<(), Refusal> {
        self.read_until(";")?;
        let is_modifier = |token: &&Token<'_>| token.kind == Kind::Dotted;
        let count = self.statement.iter().take_while(is_modifier).count();
        let (modifiers, operands) = self.statement.split_at(count);
        let spelled = modifiers.iter().map(|token| token.text);
        if let Some(refusal) = self.instructions.refusal(opcode, spelled) {
            function.refuse(refusal);
        }
        let marks = modifiers.iter().filter(|token| token.text == ".nc");
        function.nc_marks.extend(marks.map(Token::place));

        if opcode != "call" {
            function.operands.extend(names(operands));
            return Ok(());
        }
        // Results and arguments are in parentheses. Outside them a direct call names only its
        // target, and an indirect one also a prototype or a list of targets.
        let mut targets = Vec::new();
        for part in operands.split_inclusive(|token| matches!(token.text, "(" | ")")) {
            match part.last() {
                Some(token) if token.text == ")" => function.operands.extend(names(part)),
                _ => targets.extend(names(part)),
            }
        }
        match targets[..] {
            [target] => function.calls.push(target),
            _ => function.refuse(Refusal::UnknownCall),
        }
        Ok(())
    }

    /// `.loc 1 2 3`, perhaps with `, function_name label+4, inlined_at 1 2 3`, and no semicolon.
    fn location(&mut self) -> Result<(), Refusal> {
        self.numbers(3)?;
        if self.lexer.accept(",")? {
            self.lexer.expect("function_name")?;
            self.lexer.take()?;
            if self.lexer.accept("+")? {
                self.numbers(1)?;
            }
            self.lexer.expect(",")?;
            self.lexer.expect("inlined_at")?;
            self.numbers(3)?;
        }
        Ok(())
    }

    /// `.file 1 "name"`, perhaps with a time and a size, and no semicolon.
    fn file(&mut self) -> Result<(), Refusal> {
        self.numbers(1)?;
        self.lexer.take_kind(Kind::String)?;
        while self.lexer.accept(",")? {
            self.numbers(1)?;
        }
        Ok(())
    }

    fn numbers(&mut self, count: usize) -> Result<(), Refusal> {
        (0..count).try_for_each(|_| self.lexer.take_kind(Kind::Number).map(drop))
    }

    /// Reads the tokens before `end` into `statement`. Their brackets must balance.
    fn read_until(&mut self, end: &str) -> Result<(), Refusal> {
        self.statement.clear();
        let mut depth = 0_usize;
        loop {
            let token = self.lexer.take()?;
            match token.text {
                text if text == end && depth == 0 => return Ok(()),
                "{" | "(" | "[" => depth += 1,
                "}" | ")" | "]" => depth = depth.checked_sub(1).ok_or(Refusal::NotUnderstood)?,
                ";" => return Err(Refusal::NotUnderstood),
                _ => {}
            }
            self.statement.push(token);
        }
    }
}

fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    let names = tokens.iter().filter(|token| token.kind == Kind::Name);
    names.map(|token| token.text)
}

fn number(digits: &str) -> Result<u32, Refusal> {
    digits.parse().map_err(|_| Refusal::NotUnderstood)
}

/// Whether a variable is one that nvcc or clang makes for a string or a table of the math library.
/// Nothing writes those, so a copy is as good as the original.
fn is_compiler_table(name: &str) -> bool {
    let numbered = |prefix| {
        let suffix = name.strip_prefix(prefix);
        suffix.is_some_and(|rest: &str| rest.bytes().all(|byte| b"0123456789$_".contains(&byte)))
    };
    ["$str", "_$_str", "__unnamed_"].into_iter().any(numbered)
        || name.starts_with("__cudart_")
        || name.starts_with("__PRETTY_FUNCTION__")
}
