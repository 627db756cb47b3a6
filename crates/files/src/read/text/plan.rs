//! Reads a chunk. Each column takes the first of its readings that fits, from a given one on.

use std::sync::Arc;

use arrow_array::new_null_array;
use tabletide_model::{ColumnType, Error, Result, Schema, error};

use super::cells::{BadRow, Cells, Grid, Span};
use super::chunks::{Chunk, count_lines};
use super::column::ColumnReader;
use super::findings::{Fault, Findings};
use super::layout::{Layout, NOT_UTF8, unknown_key};
use super::reading::{self, Origin, Reading};
use super::{csv, json};
use crate::escape::quoted;
use crate::read::{Arrays, ReadOptions};

/// How to read the rows of one file.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) layout: Layout,
    /// For each of the file's columns, the readings that it may have.
    pub(super) readings: Vec<Arc<[Reading]>>,
    pub(super) table: Option<Schema>,
    pub(super) options: ReadOptions,
}

/// A chunk that has been read.
pub(super) struct Converted {
    /// In the order of the table if there is one, else of the file.
    pub(super) arrays: Arrays,
    pub(super) rows: usize,
    pub(super) findings: Vec<Findings>,
    /// JSON keys that are not yet columns, in the order of their appearance.
    pub(super) new_keys: Vec<String>,
}

impl Plan {
    pub(super) fn new(layout: Layout, table: Option<&Schema>, options: &ReadOptions) -> Self {
        let (table, options) = (table.cloned(), options.clone());
        let mut plan = Self { layout, readings: Vec::new(), table, options };
        plan.add_columns(Vec::new());
        plan
    }

    pub(super) fn add_columns(&mut self, names: Vec<String>) {
        self.layout.names.extend(names);
        let guesses: Arc<[_]> =
            reading::guesses(self.layout.separator.is_none(), &self.options).into();
        for name in &self.layout.names[self.readings.len()..] {
            let given = self.given_type(name).map(|given| reading::given(given, &self.options));
            self.readings.push(given.map_or_else(|| guesses.clone(), Into::into));
        }
    }

    pub(super) fn given_type(&self, name: &str) -> Option<&ColumnType> {
        match &self.table {
            Some(table) => table.position(name).ok().map(|at| &table.columns()[at].column_type),
            None => self.options.type_of(name),
        }
    }

    /// `choices` gives the reading to start from, for each column. A fault is the earliest found.
    pub(super) fn convert(
        &self,
        chunk: &Chunk,
        choices: &[usize],
        grid: &mut Grid,
    ) -> Result<Converted, Fault> {
        let (text, new_keys) = self.split(&chunk.bytes, grid).map_err(|bad| {
            let line = chunk.line + count_lines(&chunk.bytes[..bad.at]);
            Fault { at: bad.at, line, error: bad.error.within(format_args!("line {line}")) }
        })?;
        let (mut arrays, mut findings, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &choice) in choices.iter().enumerate() {
            let (spans, json) = (&grid.columns[position], self.layout.separator.is_none());
            let cells = Cells { chunk: text, unescaped: &grid.unescaped, spans, json };
            let place = Place { chunk, rows: &grid.rows, name: &self.layout.names[position] };
            let mut found = Findings::new(choice);
            match self.column(cells, &self.readings[position], &place, &mut found) {
                Some(array) => arrays.push(array),
                None => faults.extend(found.furthest_failure().cloned()),
            }
            findings.push(found);
        }
        if let Some(fault) = faults.into_iter().min_by_key(|fault| fault.line) {
            return Err(fault);
        }
        let rows = grid.rows.len();
        Ok(Converted { arrays: self.in_table_order(arrays, rows), rows, findings, new_keys })
    }

    fn split<'a>(
        &self,
        bytes: &'a [u8],
        grid: &mut Grid,
    ) -> Result<(&'a str, Vec<String>), BadRow> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let before = memchr::memrchr2(b'\n', b'\r', &bytes[..error.valid_up_to()]);
            BadRow { at: before.map_or(0, |end| end + 1), error: error!(Invalid, "{NOT_UTF8}") }
        })?;
        grid.reset(self.layout.names.len());
        let keys = match self.layout.separator {
            Some(separator) => csv::split(text, separator, grid).map(|()| Vec::new())?,
            None => json::split(text, &self.layout.names, grid)?,
        };
        match (keys.first(), &self.table) {
            (Some((at, key)), Some(table)) => {
                Err(BadRow { at: *at, error: unknown_key(key, table) })
            }
            _ => Ok((text, keys.into_iter().map(|(_, key)| key).collect())),
        }
    }

    fn column(
        &self,
        cells: Cells,
        readings: &[Reading],
        place: &Place,
        found: &mut Findings,
    ) -> Option<arrow_array::ArrayRef> {
        let any_grouping =
            self.layout.separator == Some(b';') || self.options.decimal_mark.is_some();
        while let Some(reading) = readings.get(found.choice) {
            match (ColumnReader { reading, options: &self.options, any_grouping }).read(cells) {
                Ok((array, evidence)) => {
                    let doubt = |row: Option<usize>| {
                        let (cell, style) = (quoted(cells.text(cells.spans[row?])), reading.style?);
                        Some(place.fault(row?, error!(Value, "{cell} {}", style.question())))
                    };
                    found.is_proved = evidence.is_proved;
                    (found.doubt, found.point_doubt) =
                        (doubt(evidence.doubt), doubt(evidence.point_doubt));
                    return Some(array);
                }
                Err(_) if reading.origin == Origin::Blank => found.choice += 1,
                Err(error) => {
                    let row = error.rows().map_or(0, |rows| rows.start as usize);
                    found.fail(place.fault(row, error), is_odd_one(cells, row));
                }
            }
        }
        None
    }

    fn in_table_order(&self, arrays: Arrays, rows: usize) -> Arrays {
        let Some(table) = &self.table else { return arrays };
        let (names, columns) = (&self.layout.names, table.columns());
        let array = |(place, column): (usize, &tabletide_model::Column)| {
            let in_place = (names.get(place) == Some(&column.name)).then_some(place);
            match in_place.or_else(|| names.iter().position(|name| *name == column.name)) {
                Some(position) => arrays[position].clone(),
                None => new_null_array(&column.column_type.arrow(), rows),
            }
        };
        columns.iter().enumerate().map(array).collect()
    }
}

/// Whether a refused cell stands out: values before it fitted, or those after it are numbers.
fn is_odd_one(cells: Cells, row: usize) -> bool {
    let value = |span: &Span| cells.value(*span);
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    let mut below = cells.spans[row..].iter().filter_map(value).take(8).map(is_number);
    cells.spans[..row].iter().any(|span| value(span).is_some())
        || below.next() == Some(false) && below.next() == Some(true) && below.all(|is| is)
}

/// A column of a chunk, for messages.
struct Place<'a> {
    chunk: &'a Chunk,
    rows: &'a [u32],
    name: &'a str,
}

impl Place<'_> {
    fn fault(&self, row: usize, error: Error) -> Fault {
        let at = self.rows[row] as usize;
        let line = self.chunk.line + count_lines(&self.chunk.bytes[..at]);
        let message = format!("line {line}, column {}: {}", quoted(self.name), error.message());
        Fault { at, line, error: crate::read::with_zone_option(Error::new(error.code(), message)) }
    }
}
