//! Commands, as they stand in a file, a pipe or a paste.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use tabletide_model::limits::SQL_BYTES;

const COMMENTS: [&str; 3] = ["#", "--", "//"];
const QUERIES: [&str; 6] = ["select", "with", "values", "explain", "show", "describe"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sql {
    Query,
    /// `CREATE VIEW` or `DROP VIEW`.
    View,
}

impl Sql {
    pub(super) fn of(command: &str) -> Option<Self> {
        let words: Vec<_> = command.split_whitespace().take(3).map(str::to_lowercase).collect();
        let first = words.first()?.split(|c: char| !c.is_alphanumeric()).next()?;
        match (first, words.get(1).map(String::as_str)) {
            ("create" | "drop", Some("view" | "materialized" | "or")) if words.len() > 2 => {
                Some(Self::View)
            }
            _ => (QUERIES.contains(&first) || words[0].starts_with('(')).then_some(Self::Query),
        }
    }
}

/// Gives each command with the number of its first line. A backslash at the end joins the next.
pub(super) struct Lines<R> {
    /// `None` once it cannot be read further.
    reader: Option<BufReader<DecodeReaderBytes<R, Vec<u8>>>>,
    number: usize,
    /// Whether SQL also goes on until a semicolon, or the end.
    is_pasted: bool,
}

impl<R: Read> Lines<R> {
    pub(super) fn new(reader: R) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
        Self { reader: Some(BufReader::new(decoded)), number: 0, is_pasted: false }
    }

    pub(super) fn pasted(reader: R) -> Self {
        Self { is_pasted: true, ..Self::new(reader) }
    }

    /// The next line that is not blank or a comment.
    fn line(&mut self) -> Result<Option<String>> {
        while let Some(mut reader) = self.reader.take() {
            let mut bytes = Vec::new();
            self.number += 1;
            if reader.by_ref().take(SQL_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            check_size(bytes.len())?;
            self.reader = Some(reader);
            let start = bytes.trim_ascii();
            if !start.is_empty() && !COMMENTS.iter().any(|mark| start.starts_with(mark.as_bytes()))
            {
                let line =
                    str::from_utf8(start).ok().context("it is not UTF-8; save it as that")?;
                return Ok(Some(line.into()));
            }
        }
        Ok(None)
    }

    fn complete(&mut self, mut command: String) -> Result<String> {
        let is_open = |text: &str| !text.ends_with(';') && Sql::of(text).is_some();
        loop {
            let is_joined = command.ends_with('\\');
            command.truncate(command.len() - usize::from(is_joined));
            if !(is_joined || (self.is_pasted && is_open(&command))) {
                return Ok(command);
            }
            let Some(next) = self.line()? else {
                ensure!(!is_joined, "it ends with a backslash, but no line follows");
                return Ok(command);
            };
            command.extend(["\n", &next]);
            check_size(command.len()).inspect_err(|_| self.reader = None)?;
        }
    }
}

fn check_size(bytes: usize) -> Result<()> {
    ensure!(bytes <= SQL_BYTES, "a command may have at most {SQL_BYTES} bytes");
    Ok(())
}

impl<R: Read> Iterator for Lines<R> {
    type Item = (usize, Result<String>);

    fn next(&mut self) -> Option<Self::Item> {
        let first = self.line().transpose()?;
        Some((self.number, first.and_then(|line| self.complete(line))))
    }
}
