//! Splits PTX into words, strings and punctuation, without its comments.

use super::Refusal;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: usize,
}

pub fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$' | '%' | '.')
}

pub fn tokenize(mut text: &str) -> Result<Vec<Token<'_>>, Refusal> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = text.chars().next() {
        let unclosed = |what: &str| Refusal::at(line, format_args!("unterminated {what}"));
        let (length, kept) = match first {
            '/' if text.starts_with("//") => (text.find('\n').unwrap_or(text.len()), false),
            '/' if text.starts_with("/*") => (
                text[2..].find("*/").ok_or_else(|| unclosed("comment"))? + 4,
                false,
            ),
            '"' => (
                text[1..].find('"').ok_or_else(|| unclosed("string"))? + 2,
                true,
            ),
            _ if first.is_ascii_whitespace() => (1, false),
            _ if is_word_character(first) => (
                text.find(|next| !is_word_character(next))
                    .unwrap_or(text.len()),
                true,
            ),
            _ if first.is_ascii_punctuation() => (1, true),
            _ => {
                return Err(Refusal::at(
                    line,
                    format_args!("unexpected character {first:?}"),
                ));
            }
        };
        let (piece, rest) = text.split_at(length);
        if kept {
            tokens.push(Token { text: piece, line });
        }
        line += piece.bytes().filter(|&byte| byte == b'\n').count();
        text = rest;
    }
    Ok(tokens)
}
