//! Cuts a script into tokens.

use std::ops::Range;

use tabletide_model::{Result, ensure, error};

use super::literal;
use super::syntax::at_line;
use crate::limits::SCRIPT_BYTES;
use crate::value::{Base, Object, Vector};

/// The longer come first.
const MARKS: [&str; 33] = [
    "..", "->", "<-", "==", "!=", "<>", "<=", ">=", "&&", "||", "+=", "-=", "(", ")", "[", "]",
    "{", "}", ",", ";", ".", ":", "=", "<", ">", "+", "-", "*", "/", "\\", "%", "!", "$",
];

pub(super) struct Token<'a> {
    /// As it is written. It is empty only at the end.
    pub(super) text: &'a str,
    pub(super) literal: Option<Object>,
    pub(super) span: Range<usize>,
    pub(super) line: usize,
    pub(super) follows_space: bool,
    pub(super) starts_line: bool,
}

impl Token<'_> {
    pub(super) fn is_name(&self) -> bool {
        self.literal.is_none() && self.text.starts_with(starts_name)
    }
}

fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub(super) fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub(super) fn tokens(source: &str) -> Result<Vec<Token<'_>>> {
    let most = SCRIPT_BYTES >> 20;
    ensure!(source.len() <= SCRIPT_BYTES, Limit, "a script may have at most {most} MiB");
    let (mut tokens, mut end, mut line) = (Vec::new(), 0, 1);
    loop {
        let gap =
            &source[end..end + gap(&source[end..], end == 0).map_err(|e| at_line(e, line))?];
        let (start, breaks) = (end + gap.len(), gap.matches('\n').count());
        line += breaks;
        let (length, literal) = token(&source[start..]).map_err(|e| at_line(e, line))?;
        end = start + length;
        let (text, follows_space, starts_line) = (&source[start..end], !gap.is_empty(), breaks > 0);
        tokens.push(Token { text, literal, span: start..end, line, follows_space, starts_line });
        line += text.matches('\n').count();
        if text.is_empty() {
            return Ok(tokens);
        }
    }
}

/// The length of the space and comments at the start. The prompts of a manual count as space.
fn gap(text: &str, mut starts_line: bool) -> Result<usize> {
    let mut rest = text;
    loop {
        let trimmed = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        starts_line |= rest[..rest.len() - trimmed.len()].contains('\n');
        rest = if trimmed.starts_with("//") {
            trimmed.trim_start_matches(|c| c != '\n')
        } else if let Some(comment) = trimmed.strip_prefix("/*") {
            comment.split_once("*/").ok_or_else(|| error!(Invalid, "a comment has no end"))?.1
        } else if let Some(command) = trimmed.strip_prefix("$ ").filter(|_| starts_line) {
            command
        } else {
            return Ok(text.len() - trimmed.len());
        };
    }
}

/// The length of the token at the start, and its value if it has one.
fn token(text: &str) -> Result<(usize, Option<Object>)> {
    let Some(first) = text.chars().next() else { return Ok((0, None)) };
    let literal = |(length, value)| (length, Some(value));
    match first {
        '"' | '\'' => quoted(text, first).map(literal),
        '`' => Ok(literal(symbols(text))),
        '0'..='9' => literal::read(text).map(literal),
        _ if starts_name(first) => {
            let rest = text.trim_start_matches(is_in_name);
            let bang = usize::from(rest.starts_with("!(") || rest.starts_with("!{"));
            let length = text.len() - rest.len() + bang;
            Ok((length, literal::word(&text[..length])))
        }
        _ => match MARKS.iter().find(|mark| text.starts_with(**mark)) {
            Some(mark) => Ok((mark.len(), None)),
            None => Err(error!(Invalid, "{first:?} is not supported")),
        },
    }
}

fn symbols(text: &str) -> (usize, Object) {
    let rest = text.trim_start_matches(|c| is_in_name(c) || c == '`' || c == '.');
    let length = text.len() - rest.len();
    let all = Vector::texts(text[1..length].split('`'));
    (length, if all.len() == 1 { Object::Scalar(all) } else { Object::Vector(all) })
}

fn quoted(text: &str, quote: char) -> Result<(usize, Object)> {
    let (mut value, mut chars) = (String::new(), text[1..].chars());
    loop {
        match chars.next().ok_or_else(|| error!(Invalid, "a string has no end"))? {
            '\\' => value.push(match chars.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some('r') => '\r',
                Some(same @ ('\\' | '"' | '\'')) => same,
                _ => return Err(error!(Invalid, "in a string, write a backslash as \\\\")),
            }),
            end if end == quote => break,
            other => value.push(other),
        }
    }
    let value = match (quote, value.as_bytes()) {
        ('\'', &[code]) => Object::Scalar(Vector::ints(vec![i32::from(code)]).to(Base::Char)?),
        _ => Object::text(value),
    };
    Ok((text.len() - chars.as_str().len(), value))
}
