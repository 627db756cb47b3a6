//! CSV and JSON Lines.

use std::io;

use arrow_array::RecordBatch;
use tabletide_model::Schema;

use super::spell::{Speller, Values, json_string};
use super::{Encoder, Out, pass_on};
use crate::{NULL_MARK, SEPARATORS, escape_controls};

/// Text is passed on when this much has gathered.
const PENDING_BYTES: usize = 1 << 17;

pub(super) struct Csv {
    /// Text not yet passed on, which at first is the header.
    pending: Vec<u8>,
    terminal: bool,
}

impl Csv {
    pub(super) fn new(schema: &Schema, terminal: bool) -> Self {
        let mut pending = Vec::new();
        for column in schema.columns() {
            cell(&column.name, terminal, &mut pending);
            pending.push(b',');
        }
        end_line(&mut pending, b"\n");
        Self { pending, terminal }
    }
}

impl Encoder for Csv {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()> {
        let (columns, mut scratch) = (Speller::all(batch), Vec::new());
        write_rows(batch, &mut self.pending, out, |row, line| {
            let start = line.len();
            for column in &columns {
                match &column.values {
                    _ if column.is_null(row) => {}
                    Values::Bare(spell) | Values::Word(spell) => spell(row, line),
                    Values::Text(text) => cell(text(row), self.terminal, line),
                    Values::List(..) => cell(column.text(row, &mut scratch), false, line),
                }
                line.push(b',');
            }
            if line.len() - start == columns.len() {
                line.splice(start..start, NULL_MARK.bytes());
            }
            end_line(line, b"\n");
        })
    }

    fn flush(&mut self, out: &mut Out) -> io::Result<()> {
        pass_on(&mut self.pending, out)
    }
}

#[inline]
fn cell(text: &str, terminal: bool, out: &mut Vec<u8>) {
    let text = if terminal { escape_controls(text) } else { text.into() };
    if !needs_quotes(&text) {
        return out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
    for part in text.split_inclusive('"') {
        out.extend_from_slice(part.as_bytes());
        out.extend(part.ends_with('"').then_some(b'"'));
    }
    out.push(b'"');
}

/// Whether a reader could take the bare text for null, for padding, or for another format.
#[inline]
fn needs_quotes(text: &str) -> bool {
    let is_special = |byte: &u8| matches!(byte, b'"' | b'\n' | b'\r') || SEPARATORS.contains(byte);
    matches!(text.as_bytes(), [] | [b' ' | b'{' | b'[', ..] | [.., b' '] | [0xef, 0xbb, 0xbf, ..])
        || text == NULL_MARK
        || text.as_bytes().iter().any(is_special)
}

pub(super) struct Jsonl {
    /// Each column's name, in quotes and with its colon.
    keys: Vec<Vec<u8>>,
    pending: Vec<u8>,
}

impl Jsonl {
    pub(super) fn new(schema: &Schema) -> Self {
        let key = |column: &tabletide_model::Column| {
            let mut key = Vec::new();
            json_string(&column.name, &mut key);
            key.push(b':');
            key
        };
        Self { keys: schema.columns().iter().map(key).collect(), pending: Vec::new() }
    }
}

impl Encoder for Jsonl {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()> {
        let columns = Speller::all(batch);
        write_rows(batch, &mut self.pending, out, |row, line| {
            line.push(b'{');
            for (key, column) in self.keys.iter().zip(&columns) {
                line.extend_from_slice(key);
                column.json(row, line);
                line.push(b',');
            }
            end_line(line, b"}\n");
        })
    }
}

/// Replaces the comma after the last cell.
#[inline]
fn end_line(line: &mut Vec<u8>, end: &[u8]) {
    line.pop();
    line.extend_from_slice(end);
}

pub(super) fn write_rows(
    batch: &RecordBatch,
    pending: &mut Vec<u8>,
    out: &mut Out,
    mut spell: impl FnMut(usize, &mut Vec<u8>),
) -> io::Result<()> {
    for row in 0..batch.num_rows() {
        spell(row, pending);
        if pending.len() >= PENDING_BYTES {
            pass_on(pending, out)?;
        }
    }
    pass_on(pending, out)
}
