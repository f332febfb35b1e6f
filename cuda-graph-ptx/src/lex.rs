//! PTX text as tokens.

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// An opcode, a register, a label or another name.
    Name,
    /// A directive or a modifier, with its dot: `.entry`, `.nc`, `.L2::128B`.
    Dotted,
    Number,
    /// With its quotes.
    String,
    Punctuation,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    pub(crate) text: &'a str,
    pub(crate) line: u32,
    /// Whether a blank or a comment comes before it.
    pub(crate) spaced: bool,
}

impl Token<'_> {
    /// Adds it to text that is kept unread, in which `<<` and `< <` must stay different.
    pub(crate) fn append_to(&self, text: &mut String) {
        if self.spaced && !text.is_empty() {
            text.push(' ');
        }
        text.push_str(self.text);
    }

    /// The error for finding this token in place of `wanted`.
    pub(crate) fn is_not(&self, wanted: &str) -> Error {
        let cause = match self.kind {
            Kind::End => format!("unexpected end of file: expected {wanted}"),
            _ => format!("syntax error near '{:.60}': expected {wanted}", self.text),
        };
        Error::new(self.line, cause)
    }
}

/// Reads tokens, and refuses any text that the assembler might split in another way.
///
/// A copy is a bookmark to come back to.
#[derive(Clone, Copy)]
pub(crate) struct Lexer<'a> {
    rest: &'a str,
    line: u32,
    ahead: Token<'a>,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str) -> Result<Self> {
        let ahead = Token {
            kind: Kind::End,
            text: "",
            line: 1,
            spaced: false,
        };
        let mut lexer = Self {
            rest: text,
            line: 1,
            ahead,
        };
        if let Some(offset) = text.find('\0') {
            lexer.skip(offset);
            return Err(lexer.error("a NUL, at which the driver would stop reading"));
        }
        lexer.ahead = lexer.scan()?;
        Ok(lexer)
    }

    pub(crate) fn peek(&self) -> Token<'a> {
        self.ahead
    }

    pub(crate) fn take(&mut self) -> Result<Token<'a>> {
        let next = self.scan()?;
        Ok(std::mem::replace(&mut self.ahead, next))
    }

    /// Takes the next token if it is `text`, and says whether it was.
    pub(crate) fn accept(&mut self, text: &str) -> Result<bool> {
        let found = self.ahead.text == text;
        if found {
            self.take()?;
        }
        Ok(found)
    }

    pub(crate) fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text)? {
            return Ok(());
        }
        Err(self.ahead.is_not(&format!("'{text}'")))
    }

    /// Takes the next token, if `read` can make something of it.
    pub(crate) fn read<T>(
        &mut self,
        wanted: &str,
        read: impl FnOnce(Token<'a>) -> Option<T>,
    ) -> Result<T> {
        let value = read(self.ahead).ok_or_else(|| self.ahead.is_not(wanted))?;
        self.take()?;
        Ok(value)
    }

    fn error(&self, cause: impl Into<String>) -> Error {
        Error::new(self.line, cause)
    }

    fn scan(&mut self) -> Result<Token<'a>> {
        let before = self.rest.len();
        self.skip_blanks()?;
        let rest = self.rest.as_bytes();
        let (kind, length) = match rest {
            [] => (Kind::End, 0),
            [b'0'..=b'9', ..] => (Kind::Number, number_end(rest)),
            [b'.', next, ..] if in_name(*next) => {
                let mut length = run_end(rest, 1, in_name);
                while rest[length..].starts_with(b"::") {
                    length = run_end(rest, length + 2, in_name);
                }
                (Kind::Dotted, length)
            }
            [b'%', next, ..] if in_name(*next) => (Kind::Name, run_end(rest, 1, in_name)),
            [first, ..] if in_name(*first) => (Kind::Name, run_end(rest, 1, in_name)),
            [b'"', ..] => (Kind::String, self.string_end()?),
            [first, ..] if b",;[]+{}()<>:=-*/%!~&|^?@".contains(first) => (Kind::Punctuation, 1),
            _ => {
                let character = self.rest.chars().next().unwrap_or_default();
                return Err(self.error(format!("unexpected character {character:?}")));
            }
        };
        let (text, rest) = self.rest.split_at(length);
        let spaced = self.rest.len() < before;
        self.rest = rest;
        #[cfg(test)]
        crate::tests::count_steps(before - rest.len());
        Ok(Token {
            kind,
            text,
            line: self.line,
            spaced,
        })
    }

    fn string_end(&self) -> Result<usize> {
        let rest = self.rest.as_bytes();
        let end = run_end(rest, 1, |byte| !matches!(byte, b'"' | b'\n'));
        if rest.get(end) != Some(&b'"') {
            return Err(self.error("unterminated string"));
        }
        let slashes = rest[..end].iter().rev().take_while(|&&byte| byte == b'\\');
        if slashes.count() % 2 == 1 {
            return Err(self.error("an escaped quote, which ends the string for only some tools"));
        }
        Ok(end + 1)
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            match self.rest.as_bytes() {
                [b'/', b'/', ..] => {
                    let end = self.rest.find('\n').unwrap_or(self.rest.len());
                    if self.rest[..end].trim_ascii_end().contains('\r') {
                        let cause = "a lone carriage return, which may or may not end the comment";
                        return Err(self.error(cause));
                    }
                    self.skip(end);
                }
                [b'/', b'*', ..] => match self.rest[2..].find("*/") {
                    Some(length) => self.skip(length + 4),
                    None => return Err(self.error("unterminated comment")),
                },
                [first, ..] if first.is_ascii_whitespace() => {
                    self.skip(self.rest.len() - self.rest.trim_ascii_start().len());
                }
                _ => return Ok(()),
            }
        }
    }

    fn skip(&mut self, length: usize) {
        let (skipped, rest) = self.rest.split_at(length);
        for &byte in skipped.as_bytes() {
            self.line = self.line.saturating_add((byte == b'\n').into());
        }
        self.rest = rest;
    }
}

fn run_end(bytes: &[u8], mut end: usize, belongs: impl Fn(u8) -> bool) -> usize {
    while end < bytes.len() && belongs(bytes[end]) {
        end += 1;
    }
    end
}

fn number_end(bytes: &[u8]) -> usize {
    let in_number = |byte| in_name(byte) || byte == b'.';
    // The sign is part of `1.5e-3`, but not of `0x1e-3`.
    let mantissa = run_end(bytes, 0, |byte| byte.is_ascii_digit() || byte == b'.');
    match bytes[mantissa..] {
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => run_end(bytes, mantissa + 2, in_number),
        _ => run_end(bytes, mantissa, in_number),
    }
}

fn in_name(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'A'..=b'Z' | b'_' | b'$')
}
