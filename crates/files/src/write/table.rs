//! Aligned columns for people. Widths come from the rows seen so far, and only ever grow.

use std::borrow::Cow;
use std::io::{self, Write};

use arrow_array::RecordBatch;
use tabletide_model::Schema;
use unicode_width::UnicodeWidthStr;

use super::lines::write_rows;
use super::spell::Speller;
use super::{Encoder, Out};
use crate::escape_controls;

/// Rows of a batch that are measured before any is shown.
const MEASURED_ROWS: usize = 1000;
/// A wider cell is shown whole, but does not widen its column further.
const MOST_WIDTH: usize = 60;

pub(super) struct Table {
    columns: Vec<Column>,
    has_header: bool,
}

struct Column {
    name: String,
    width: usize,
    is_number: bool,
}

impl Table {
    pub(super) fn new(schema: &Schema) -> Self {
        let column = |field: &arrow_schema::FieldRef| {
            let name = escape_controls(field.name()).into_owned();
            Column { width: name.width(), name, is_number: field.data_type().is_numeric() }
        };
        Self { columns: schema.arrow().fields().iter().map(column).collect(), has_header: false }
    }

    /// The names and a rule, the first time only.
    fn header(&mut self) -> Vec<u8> {
        let mut lines = Vec::new();
        if !std::mem::replace(&mut self.has_header, true) {
            self.columns.iter_mut().for_each(|c| c.place(&c.name.clone(), &mut lines));
            end_line(&mut lines);
            self.columns.iter_mut().for_each(|c| c.place(&"-".repeat(c.width), &mut lines));
            end_line(&mut lines);
        }
        lines
    }
}

impl Encoder for Table {
    fn write(&mut self, batch: &RecordBatch, out: &mut Out) -> io::Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (spellers, mut scratch) = (Speller::all(batch), Vec::new());
        for (column, speller) in self.columns.iter_mut().zip(&spellers) {
            for row in 0..batch.num_rows().min(MEASURED_ROWS) {
                column.widen(shown(speller, row, &mut scratch).width());
            }
        }
        write_rows(batch, &mut self.header(), out, |row, line| {
            for (column, speller) in self.columns.iter_mut().zip(&spellers) {
                column.place(&shown(speller, row, &mut scratch), line);
            }
            end_line(line);
        })
    }

    fn finish(&mut self, out: &mut Out) -> io::Result<()> {
        out.write_all(&self.header())
    }
}

impl Column {
    fn widen(&mut self, width: usize) {
        self.width = self.width.max(width.min(MOST_WIDTH));
    }

    fn place(&mut self, text: &str, line: &mut Vec<u8>) {
        let width = text.width();
        self.widen(width);
        let padding = self.width.saturating_sub(width);
        let before = if self.is_number { padding } else { 0 };
        line.resize(line.len() + before, b' ');
        line.extend_from_slice(text.as_bytes());
        line.resize(line.len() + padding - before + 2, b' ');
    }
}

/// Null is blank, so empty text is shown as a pair of quotes.
fn shown<'a>(speller: &Speller, row: usize, scratch: &'a mut Vec<u8>) -> Cow<'a, str> {
    if speller.is_null(row) {
        return "".into();
    }
    match speller.text(row, scratch) {
        "" => "\"\"".into(),
        text => escape_controls(text),
    }
}

fn end_line(line: &mut Vec<u8>) {
    while line.pop_if(|byte| *byte == b' ').is_some() {}
    line.push(b'\n');
}
