//! `.loc`, `.file` and `.section`, none of which ends in a semicolon.

use super::Parser;
use crate::error::Result;
use crate::ir::{File, Inlined, Location, Position, Row, Section, Type};
use crate::lex::Kind;

impl Parser<'_> {
    /// `.loc 1 2 3`, perhaps with `, function_name label+4, inlined_at 1 2 3`.
    pub(super) fn location(&mut self) -> Result<Location> {
        self.lexer.take()?;
        let position = self.position()?;
        let is_inlined = self.lexer.accept(",")?;
        let inlined = is_inlined.then(|| self.inlined()).transpose()?;
        Ok(Location { position, inlined })
    }

    fn inlined(&mut self) -> Result<Inlined> {
        self.lexer.expect("function_name")?;
        let label = if self.lexer.accept(".debug_str")? {
            self.intern(".debug_str")
        } else {
            self.name()?
        };
        let offset = self.offset()?;
        self.lexer.expect(",")?;
        self.lexer.expect("inlined_at")?;
        let at = self.position()?;
        Ok(Inlined { label, offset, at })
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position {
            file: self.count()?,
            line: self.count()?,
            column: self.count()?,
        })
    }

    /// `.file 1 "name"`, perhaps with a time and a size.
    pub(super) fn file(&mut self) -> Result<File> {
        self.lexer.take()?;
        let (index, path, mut stamp) = (self.count()?, self.string()?, Vec::new());
        while self.lexer.accept(",")? {
            stamp.push(self.count()?);
        }
        Ok(File { index, path, stamp })
    }

    pub(super) fn section(&mut self) -> Result<Section> {
        self.lexer.take()?;
        let name = self.dotted()?;
        self.lexer.expect("{")?;
        let mut rows = Vec::new();
        while !self.lexer.accept("}")? {
            if let Some(ty) = self.directive(Type::named)? {
                rows.push(Row::Data(ty, self.section_values()?));
            } else {
                let label = self.word(Kind::Name, "a label, data or '}'")?;
                self.lexer.expect(":")?;
                rows.push(Row::Label(self.intern(label)));
            }
        }
        Ok(Section { name, rows })
    }

    /// Numbers, labels and the names of sections, joined by commas and signs.
    fn section_values(&mut self) -> Result<String> {
        let mut text = String::new();
        loop {
            if self.lexer.peek().text == "-" {
                self.lexer.take()?.append_to(&mut text);
            }
            let value = self.lexer.read("a number or a label", |token| {
                matches!(token.kind, Kind::Number | Kind::Name | Kind::Dotted).then_some(token)
            })?;
            value.append_to(&mut text);
            if !matches!(self.lexer.peek().text, "," | "+" | "-") {
                return Ok(text);
            }
            self.lexer.take()?.append_to(&mut text);
        }
    }
}
