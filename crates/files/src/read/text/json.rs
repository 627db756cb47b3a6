//! Splits JSON Lines into cells. Numbers stay text here, so that none loses a digit.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tabletide_model::{Error, Result, ensure, error, limits};

use super::cells::{BadRow, Grid, Span};
use super::chunks::line_end;
use super::numbers;
use crate::escape::quoted;

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Collects an object's members in their order.
struct Members<'v, 'a>(&'v mut Vec<(Key<'a>, &'a RawValue)>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(())
    }
}

/// Fills `grid` with the values of `names`, and returns other keys with where they first appear.
pub(super) fn split(
    text: &str,
    names: &[String],
    grid: &mut Grid,
) -> Result<Vec<(usize, String)>, BadRow> {
    let positions = names.iter().map(String::as_str).zip(0..).collect();
    let mut lines = Lines { text, names, positions, grid, others: HashMap::default(), at: 0 };
    let mut members = Vec::new();
    while lines.at < text.len() {
        let (at, end) = (lines.at, line_end(text.as_bytes(), lines.at));
        if !text[at..end].trim_ascii().is_empty() {
            lines.row(&text[at..end], &mut members).map_err(|error| BadRow { at, error })?;
        }
        lines.at = end + 1;
    }
    let mut others: Vec<_> = lines.others.into_iter().collect();
    others.sort_unstable_by_key(|(_, first)| *first);
    Ok(others.into_iter().map(|(key, (at, _))| (at, key)).collect())
}

struct Lines<'a> {
    text: &'a str,
    names: &'a [String],
    positions: HashMap<&'a str, usize>,
    grid: &'a mut Grid,
    /// For each key that is no column, its first row and its place in that row.
    others: HashMap<String, (usize, usize)>,
    at: usize,
}

impl<'a> Lines<'a> {
    fn row(&mut self, line: &'a str, members: &mut Vec<(Key<'a>, &'a RawValue)>) -> Result<()> {
        members.clear();
        if parse(line, members).is_ok() {
            return self.store(members);
        }
        let (mended, mut members) = (quote_non_finite(line), Vec::new());
        parse(&mended, &mut members).map_err(|error| malformed(line, &error))?;
        self.store(&members)
    }

    fn store(&mut self, members: &[(Key, &RawValue)]) -> Result<()> {
        let row = self.grid.rows.len();
        for (place, (Key(key), value)) in members.iter().enumerate() {
            let in_place = self.names.get(place).is_some_and(|name| name == key);
            let position = if in_place { Some(&place) } else { self.positions.get(&**key) };
            if let Some(&position) = position {
                let column = &mut self.grid.columns[position];
                ensure!(column.len() == row, Schema, "the key {} is repeated", quoted(key));
                column.push(span(self.text, value, &mut self.grid.unescaped)?);
            } else if !self.others.contains_key(&**key) {
                let most = limits::COLUMNS;
                ensure!(self.others.len() < most, Limit, "a table may have at most {most} columns");
                self.others.insert(key.to_string(), (self.at, place));
            }
        }
        self.grid.rows.push(self.at as u32);
        self.grid.columns.iter_mut().for_each(|column| column.resize(row + 1, Span::default()));
        Ok(())
    }
}

fn parse<'a>(line: &'a str, members: &mut Vec<(Key<'a>, &'a RawValue)>) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(line);
    parser.deserialize_map(Members(members))?;
    parser.end()
}

/// Adds a cell for each item of an array, whose text it adds to `text`.
pub(super) fn items(array: &str, text: &mut String, spans: &mut Vec<Span>) -> Option<()> {
    // Most are plain numbers, which need no parser.
    let inner = array.strip_prefix('[')?.strip_suffix(']').unwrap_or_default();
    let (before, mut start) = (spans.len(), text.len());
    let mut add = |item: &[u8]| {
        spans.push(Span::new(start, start + item.len(), false));
        start += item.len() + 1;
        numbers::is_plain(item)
    };
    if inner.as_bytes().split(|&byte| byte == b',').all(&mut add) {
        text.push_str(inner);
        return Some(());
    }
    spans.truncate(before);
    for value in serde_json::from_str::<Vec<&RawValue>>(array).ok()? {
        spans.push(span("", value, text).ok()?);
    }
    Some(())
}

/// The cell for a value, which lies in `text` if it can and otherwise in `unescaped`.
fn span(text: &str, value: &RawValue, unescaped: &mut String) -> Result<Span> {
    let raw = value.get();
    let is_string = raw.starts_with('"');
    let content: Cow<str> = match raw {
        "null" => return Ok(Span::default()),
        _ if !is_string => raw.into(),
        _ if !raw.contains('\\') => raw[1..raw.len() - 1].into(),
        _ => serde_json::from_str::<String>(raw)
            .map_err(|_| error!(Invalid, "{} has a broken \\u escape", quoted(raw)))?
            .into(),
    };
    let mut start = content.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
    if start >= text.len() {
        start = text.len() + unescaped.len();
        unescaped.push_str(&content);
    }
    Ok(Span::new(start, start + content.len(), is_string))
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow.
fn quote_non_finite(mut line: &str) -> String {
    let (mut mended, mut in_string) = (String::new(), false);
    while let Some(first) = line.chars().next() {
        let word = ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| line.starts_with(word));
        let (length, quote) = match word {
            Some(word) if !in_string => (word.len(), "\""),
            _ if line.starts_with("\\\"") || line.starts_with("\\\\") => (2, ""),
            _ => (first.len_utf8(), ""),
        };
        in_string ^= first == '"';
        mended.extend([quote, &line[..length], quote]);
        line = &line[length..];
    }
    mended
}

fn malformed(line: &str, error: &serde_json::Error) -> Error {
    let why = match error.classify() {
        serde_json::error::Category::Syntax => format!("it breaks at byte {}", error.column()),
        serde_json::error::Category::Eof => "it ends too soon".into(),
        _ => "it is another kind of value".into(),
    };
    error!(
        Invalid,
        "{} is not a JSON object: {why}; JSON Lines has one object a line",
        quoted(line)
    )
}
