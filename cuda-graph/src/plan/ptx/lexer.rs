//! PTX text as tokens.

use std::ops::Range;

use super::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An opcode, a register, a label or another name.
    Name,
    /// A directive or a modifier, with its dot: `.entry`, `.nc`, `.L2::128B`.
    Dotted,
    Number,
    String,
    Punctuation,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: Kind,
    pub(super) text: &'a str,
    start: usize,
}

impl Token<'_> {
    pub(super) fn place(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// Reads tokens, and refuses any text that the assembler might split in another way.
pub(super) struct Lexer<'a> {
    text: &'a str,
    position: usize,
    ahead: Option<Token<'a>>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Result<Self, Refusal> {
        // The driver stops at a NUL, even in a comment.
        understood(!text.contains('\0'))?;
        let mut lexer = Self {
            text,
            position: 0,
            ahead: None,
        };
        lexer.ahead = lexer.scan()?;
        Ok(lexer)
    }

    pub(super) fn peek(&self) -> Option<Token<'a>> {
        self.ahead
    }

    /// The next token, which must exist.
    pub(super) fn take(&mut self) -> Result<Token<'a>, Refusal> {
        let token = self.ahead.ok_or(Refusal::NotUnderstood)?;
        self.ahead = self.scan()?;
        Ok(token)
    }

    pub(super) fn take_kind(&mut self, kind: Kind) -> Result<Token<'a>, Refusal> {
        let token = self.take()?;
        understood(token.kind == kind).map(|()| token)
    }

    /// Takes the next token if it is `text`, and says whether it was.
    pub(super) fn accept(&mut self, text: &str) -> Result<bool, Refusal> {
        let found = self.ahead.is_some_and(|token| token.text == text);
        if found {
            self.take()?;
        }
        Ok(found)
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<(), Refusal> {
        understood(self.accept(text)?)
    }

    fn scan(&mut self) -> Result<Option<Token<'a>>, Refusal> {
        self.skip_blanks()?;
        let start = self.position;
        let rest = &self.text.as_bytes()[start..];
        let run = |from: usize, belongs: fn(&u8) -> bool| {
            from + rest[from..].iter().take_while(|byte| belongs(byte)).count()
        };
        let (kind, length) = match rest {
            [] => return Ok(None),
            [b'0'..=b'9', ..] => (Kind::Number, run(1, |byte| in_name(byte) || *byte == b'.')),
            [b'.', next, ..] if in_name(next) => {
                let mut length = run(1, in_name);
                while rest[length..].starts_with(b"::") {
                    length = run(length + 2, in_name);
                }
                (Kind::Dotted, length)
            }
            [b'%', next, ..] if in_name(next) => (Kind::Name, run(1, in_name)),
            [first, ..] if in_name(first) => (Kind::Name, run(1, in_name)),
            [b'"', ..] => {
                let end = run(1, |byte| !matches!(byte, b'"' | b'\n'));
                // An escaped quote is refused, since tools differ on whether it ends the string.
                let slashes = rest[..end].iter().rev().take_while(|&&byte| byte == b'\\');
                understood(rest.get(end) == Some(&b'"') && slashes.count() % 2 == 0)?;
                (Kind::String, end + 1)
            }
            [first, ..] if b"{}()[]<>,;:=+-*/%!~&|^?@".contains(first) => (Kind::Punctuation, 1),
            _ => return Err(Refusal::NotUnderstood),
        };
        self.position += length;
        let text = &self.text[start..self.position];
        Ok(Some(Token { kind, text, start }))
    }

    fn skip_blanks(&mut self) -> Result<(), Refusal> {
        loop {
            let rest = self.text[self.position..].trim_ascii_start();
            self.position = self.text.len() - rest.len();
            if let Some(comment) = rest.strip_prefix("//") {
                let line = comment.split('\n').next().unwrap_or(comment);
                // A carriage return alone may or may not end the comment.
                understood(!line.trim_ascii_end().contains('\r'))?;
                self.position += 2 + line.len();
            } else if let Some(comment) = rest.strip_prefix("/*") {
                self.position += 4 + comment.find("*/").ok_or(Refusal::NotUnderstood)?;
            } else {
                return Ok(());
            }
        }
    }
}

pub(super) fn understood(holds: bool) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(Refusal::NotUnderstood)
}

fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}
