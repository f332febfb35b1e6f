//! Registers, parameters, variables and initializers.

use super::Parser;
use crate::error::Result;
use crate::ir::{Datum, Linkage, Pointee, Space, Text, Type, Variable};
use crate::lex::Kind;

/// What can follow a value in an initializer.
const AFTER_DATUM: [&str; 3] = [",", "}", ";"];

impl Parser<'_> {
    /// Reads a declaration of one name or several, with its semicolon.
    pub(super) fn variables(&mut self, linkage: Option<Linkage>) -> Result<Vec<Variable>> {
        let common = self.qualifiers(linkage)?;
        let variables = self.separated(|parser| {
            let mut variable = parser.declarator(common.clone())?;
            if parser.lexer.accept("=")? {
                variable.initializer = parser.initializer()?;
            }
            Ok(variable)
        })?;
        self.lexer.expect(";")?;
        Ok(variables)
    }

    /// Reads a list in parentheses, if one comes next.
    pub(super) fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.lexer.accept("(")? {
            return Ok(Vec::new());
        }
        self.list_until(")", |parser| {
            let qualifiers = parser.qualifiers(None)?;
            parser.declarator(qualifiers)
        })
    }

    pub(super) fn unified(&mut self) -> Result<[u64; 2]> {
        self.lexer.expect(".unified")?;
        self.lexer.expect("(")?;
        let first = self.count()?;
        self.lexer.expect(",")?;
        let second = self.count()?;
        self.lexer.expect(")")?;
        Ok([first, second])
    }

    /// Reads what comes before the name, into a variable that has none yet.
    fn qualifiers(&mut self, linkage: Option<Linkage>) -> Result<Variable> {
        let space = self.directive(Space::named)?;
        let space = space.ok_or_else(|| self.lexer.peek().is_not("a state space"))?;
        let (mut managed, mut unified, mut align) = (false, None, None);
        let (mut lanes, mut ty, mut pointee) = (1, None, None);
        while self.lexer.peek().kind == Kind::Dotted {
            let token = self.lexer.take()?;
            match token.text {
                ".attribute" => {
                    self.lexer.expect("(")?;
                    self.list_until(")", |parser| {
                        if parser.lexer.accept(".managed")? {
                            managed = true;
                        } else {
                            unified = Some(parser.unified()?);
                        }
                        Ok(())
                    })?;
                }
                ".align" if align.is_none() => align = Some(self.count()?),
                ".v2" if lanes == 1 => lanes = 2,
                ".v4" if lanes == 1 => lanes = 4,
                ".v8" if lanes == 1 => lanes = 8,
                ".ptr" if pointee.is_none() => pointee = Some(self.pointee()?),
                word => match (ty, Type::named(&word[1..])) {
                    (None, Some(named)) => ty = Some(named),
                    (None, None) => return Err(token.is_not("a type")),
                    (Some(_), _) => return Err(token.is_not("a name")),
                },
            }
        }
        Ok(Variable {
            linkage,
            space,
            managed,
            unified,
            align,
            lanes,
            ty: ty.ok_or_else(|| self.lexer.peek().is_not("a type"))?,
            pointee,
            name: Text::default(),
            family: None,
            dimensions: Vec::new(),
            initializer: Vec::new(),
        })
    }

    fn pointee(&mut self) -> Result<Pointee> {
        let space = self.directive(Space::named)?;
        let aligned = self.lexer.accept(".align")?;
        let align = aligned.then(|| self.count()).transpose()?;
        Ok(Pointee { space, align })
    }

    fn declarator(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.name()?;
        // The analyses track memory that threads share by name, and a family spells none out.
        let is_private = matches!(variable.space, Space::Reg | Space::Param | Space::Local);
        if is_private && self.lexer.accept("<")? {
            variable.family = Some(self.count()?);
            self.lexer.expect(">")?;
        }
        while self.lexer.accept("[")? {
            let has_length = self.lexer.peek().text != "]";
            let length = has_length.then(|| self.count()).transpose()?;
            variable.dimensions.push(length);
            self.lexer.expect("]")?;
        }
        Ok(variable)
    }

    fn initializer(&mut self) -> Result<Vec<Datum>> {
        let (mut data, mut depth) = (Vec::new(), 0_usize);
        loop {
            while self.lexer.accept("{")? {
                data.push(Datum::Open);
                depth += 1;
            }
            let is_empty_list = data.last() == Some(&Datum::Open) && self.lexer.peek().text == "}";
            if !is_empty_list {
                data.push(self.datum()?);
            }
            while depth > 0 && self.lexer.accept("}")? {
                data.push(Datum::Close);
                depth -= 1;
            }
            if depth == 0 {
                return Ok(data);
            }
            self.lexer.expect(",")?;
        }
    }

    fn datum(&mut self) -> Result<Datum> {
        let start = self.lexer;
        if let Ok(datum) = self.plain_datum()
            && AFTER_DATUM.contains(&self.lexer.peek().text)
        {
            return Ok(datum);
        }
        self.lexer = start;
        let (mut text, mut names) = (String::new(), Vec::new());
        self.skim(&AFTER_DATUM, |token| {
            token.append_to(&mut text);
            names.extend((token.kind == Kind::Name).then(|| Text::from(token.text)));
        })?;
        if text.is_empty() {
            return Err(start.peek().is_not("a value"));
        }
        Ok(Datum::Expression {
            text: text.into(),
            names: names.into(),
        })
    }

    fn plain_datum(&mut self) -> Result<Datum> {
        if self.lexer.peek().kind != Kind::Name {
            return self.number().map(Datum::Number);
        }
        let mut name = self.name()?;
        let generic = &*name == "generic" && self.lexer.accept("(")?;
        if generic {
            name = self.name()?;
            self.lexer.expect(")")?;
        }
        Ok(Datum::Address {
            name,
            generic,
            offset: self.offset()?,
        })
    }
}
