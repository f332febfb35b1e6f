//! Operands and literals. Each level of nesting has its own function, so none recurses.

use super::Parser;
use crate::error::Result;
use crate::ir::{Number, Operand};
use crate::lex::Kind;

impl Parser<'_> {
    pub(super) fn call_operand(&mut self) -> Result<Operand> {
        if self.lexer.accept("(")? {
            return self.list_until(")", Self::scalar).map(Operand::List);
        }
        self.name().map(Operand::Name)
    }

    pub(super) fn operand(&mut self) -> Result<Operand> {
        if self.lexer.accept("[")? {
            return self.address();
        }
        let first = self.scalar_or_vector()?;
        if self.lexer.accept("|")? {
            return Ok(Operand::Pair(Box::new([first, self.scalar()?])));
        }
        Ok(first)
    }

    fn address(&mut self) -> Result<Operand> {
        let first = self.lexer.peek();
        let mut parts = self.list_until("]", Self::scalar_or_vector)?;
        if parts.len() > 1 {
            return Ok(Operand::Coordinates(parts));
        }
        let (base, offset) = match parts.pop() {
            Some(Operand::Name(name)) => (Some(name), None),
            Some(Operand::Offset(name, offset)) => (Some(name), Some(offset)),
            Some(Operand::Number(Number::Signed(offset))) => (None, Some(offset)),
            _ => return Err(first.is_not("an address")),
        };
        Ok(Operand::Address { base, offset })
    }

    fn scalar_or_vector(&mut self) -> Result<Operand> {
        if self.lexer.accept("{")? {
            return self.list_until("}", Self::scalar).map(Operand::Vector);
        }
        self.scalar()
    }

    fn scalar(&mut self) -> Result<Operand> {
        if self.lexer.accept("_")? {
            return Ok(Operand::Sink);
        }
        if self.lexer.accept("!")? {
            return self.name().map(Operand::Not);
        }
        if self.lexer.peek().kind != Kind::Name {
            return self.number().map(Operand::Number);
        }
        let name = self.name()?;
        let next = self.lexer.peek();
        Ok(match (next.kind, next.text) {
            (Kind::Dotted, _) => Operand::Component(name, self.dotted()?),
            (_, "+") => Operand::Offset(name, self.offset()?),
            _ => Operand::Name(name),
        })
    }

    /// Reads `+8` or `+-8`, or gives 0 if no plus comes next.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if !self.lexer.accept("+")? {
            return Ok(0);
        }
        let first = self.lexer.peek();
        match self.number()? {
            Number::Signed(offset) => Ok(offset),
            _ => Err(first.is_not("an offset")),
        }
    }

    pub(super) fn number(&mut self) -> Result<Number> {
        let negated = self.lexer.accept("-")?;
        self.lexer
            .read("a number", |token| match (literal(token.text)?, negated) {
                (number, false) => Some(number),
                (Number::Signed(value), _) => Some(Number::Signed(-value)),
                (Number::Unsigned(value), _) => Some(Number::Unsigned(value.wrapping_neg())),
                (Number::Decimal(text), _) => Some(Number::Decimal(format!("-{text}").into())),
                (Number::F32(_) | Number::F64(_), _) => None,
            })
    }

    /// Reads an integer with no sign.
    pub(super) fn count<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.lexer.read("a whole number in range", |token| {
            let value = match literal(token.text)? {
                Number::Signed(value) => value.unsigned_abs(),
                Number::Unsigned(value) => value,
                _ => return None,
            };
            value.try_into().ok()
        })
    }
}

fn literal(text: &str) -> Option<Number> {
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'f' | b'F', bits @ ..] if bits.len() == 8 => {
            return u32::from_str_radix(&text[2..], 16).ok().map(Number::F32);
        }
        [b'0', b'd' | b'D', bits @ ..] if bits.len() == 16 => {
            return u64::from_str_radix(&text[2..], 16).ok().map(Number::F64);
        }
        [b'0', b'x' | b'X', ..] => (16, &text[2..]),
        [b'0', b'b' | b'B', ..] => (2, &text[2..]),
        [b'0'..=b'9', ..] if text.contains(['.', 'e', 'E']) => {
            return text
                .parse::<f64>()
                .ok()
                .map(|_| Number::Decimal(text.into()));
        }
        [b'0', ..] => (8, text),
        [b'1'..=b'9', ..] => (10, text),
        _ => return None,
    };
    let marked = digits.strip_suffix('U');
    let value = u64::from_str_radix(marked.unwrap_or(digits), radix).ok()?;
    Some(match (i64::try_from(value), marked) {
        (Ok(signed), None) => Number::Signed(signed),
        _ => Number::Unsigned(value),
    })
}
