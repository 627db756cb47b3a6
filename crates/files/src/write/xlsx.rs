//! Workbooks. A cell is a number or a date only if a spreadsheet keeps it exactly; else it is text.

use std::io::{self, Seek};

use arrow_array::RecordBatch;
use arrow_buffer::ScalarBuffer;
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use tabletide_model::{Column, ColumnType, Schema};

use super::spell::{Speller, Values, ticks};
use super::{Encoder, Out};

const SHEET_ROWS: u32 = 1 << 20;
const DAY_MILLIS: i128 = 86_400_000;
/// Spreadsheets count days from the end of 1899.
const DAYS_BEFORE_1970: i128 = 25_569;
/// From 1 March 1900, before which spreadsheets disagree, to the end of 9999.
const SERIAL_DAYS: std::ops::Range<i128> = 61..2_958_466;

pub(super) struct Xlsx {
    schema: Schema,
    workbook: Workbook,
    sheets: usize,
    /// The next row of the last sheet.
    row: u32,
}

/// How a column of dates or times becomes day numbers.
struct Serial {
    tick_nanos: i128,
    is_dated: bool,
    format: Format,
}

impl Xlsx {
    pub(super) fn new(schema: &Schema) -> Self {
        Self { schema: schema.clone(), workbook: Workbook::new(), sheets: 0, row: SHEET_ROWS }
    }

    fn add_sheet(&mut self) -> Result<(), XlsxError> {
        let sheet = self.workbook.add_worksheet_with_constant_memory()?;
        sheet.set_freeze_panes(1, 0)?;
        for (place, column) in (0..).zip(self.schema.columns()) {
            let least =
                if matches!(column.column_type, ColumnType::Timestamp(..)) { 24 } else { 12 };
            sheet.set_column_width(place, (column.name.len() + 2).clamp(least, 60) as f64)?;
            sheet.write_string_with_format(0, place, &column.name, &Format::new().set_bold())?;
        }
        (self.sheets, self.row) = (self.sheets + 1, 1);
        Ok(())
    }

    /// A free row, which is on a new sheet when the last is full.
    fn next_row(&mut self) -> Result<(&mut Worksheet, u32), XlsxError> {
        if self.row == SHEET_ROWS {
            self.add_sheet()?;
        }
        self.row += 1;
        Ok((self.workbook.worksheet_from_index(self.sheets - 1)?, self.row - 1))
    }
}

/// One column of a batch.
struct Cells<'a> {
    column: &'a Column,
    speller: Speller<'a>,
    serial: Option<(Serial, ScalarBuffer<i64>)>,
}

impl Cells<'_> {
    fn write(
        &self,
        row: usize,
        sheet: &mut Worksheet,
        at: (u32, u16),
        scratch: &mut Vec<u8>,
    ) -> Result<(), XlsxError> {
        if self.speller.is_null(row) {
            return Ok(());
        }
        if let Some((serial, ticks)) = &self.serial
            && let Some(days) = serial.days(ticks[row])
        {
            return sheet.write_number_with_format(at.0, at.1, days, &serial.format).map(drop);
        }
        let (text, column_type) = (self.speller.text(row, scratch), &self.column.column_type);
        let is_bare = matches!(self.speller.values, Values::Bare(_));
        let written = match is_bare.then(|| exact(text, column_type)).flatten() {
            Some(number) => sheet.write_number(at.0, at.1, number),
            None if is_bare && text == "true" => sheet.write_boolean(at.0, at.1, true),
            None if is_bare && text == "false" => sheet.write_boolean(at.0, at.1, false),
            None => sheet.write_string(at.0, at.1, text),
        };
        written.map(drop)
    }
}

impl Encoder for Xlsx {
    fn write(&mut self, batch: &RecordBatch, _: &mut Out) -> io::Result<()> {
        let (schema, mut scratch) = (self.schema.clone(), Vec::new());
        let columns = schema.columns().iter().zip(batch.columns()).map(|(column, array)| Cells {
            column,
            speller: Speller::new(array),
            serial: Serial::of(&column.column_type).map(|serial| (serial, ticks(array))),
        });
        let columns: Vec<_> = columns.collect();
        for row in 0..batch.num_rows() {
            let (sheet, line) = self.next_row().map_err(io::Error::other)?;
            for (place, cells) in (0..).zip(&columns) {
                let name = &cells.column.name;
                let written = cells.write(row, sheet, (line, place), &mut scratch);
                written.map_err(|error| io::Error::other(format!("column {name:?}: {error}")))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Out) -> io::Result<()> {
        if self.sheets == 0 {
            self.add_sheet().map_err(io::Error::other)?;
        }
        // The workbook's own errors would hide a closed pipe.
        let mut file = tempfile::tempfile()?;
        self.workbook.save_to_writer(&mut file).map_err(io::Error::other)?;
        file.rewind()?;
        io::copy(&mut file, out).map(drop)
    }
}

impl Serial {
    fn of(column_type: &ColumnType) -> Option<Self> {
        use tabletide_model::Unit::Second;
        let (tick_nanos, is_dated, format) = match column_type {
            ColumnType::Date => (86_400 * Second.nanos(), true, "yyyy-mm-dd"),
            ColumnType::Time(Second) => (Second.nanos(), false, "hh:mm:ss"),
            ColumnType::Time(unit) => (unit.nanos(), false, "hh:mm:ss.000"),
            ColumnType::Timestamp(Second, None) => (Second.nanos(), true, "yyyy-mm-dd hh:mm:ss"),
            ColumnType::Timestamp(unit, None) => (unit.nanos(), true, "yyyy-mm-dd hh:mm:ss.000"),
            _ => return None,
        };
        Some(Self {
            tick_nanos: tick_nanos.into(),
            is_dated,
            format: Format::new().set_num_format(format),
        })
    }

    /// Nothing if it is finer than a millisecond or outside the spreadsheet's calendar.
    fn days(&self, ticks: i64) -> Option<f64> {
        let nanos = i128::from(ticks) * self.tick_nanos;
        let millis =
            nanos / 1_000_000 + if self.is_dated { DAYS_BEFORE_1970 * DAY_MILLIS } else { 0 };
        let in_calendar = !self.is_dated || SERIAL_DAYS.contains(&millis.div_euclid(DAY_MILLIS));
        (nanos % 1_000_000 == 0 && in_calendar).then(|| millis as f64 / DAY_MILLIS as f64)
    }
}

/// A spreadsheet stores doubles, but keeps only 15 digits of what it takes for a typed number.
fn exact(text: &str, column_type: &ColumnType) -> Option<f64> {
    let number = text.parse().ok().filter(|&n: &f64| n.is_normal() || n.to_bits() == 0)?;
    let is_float = matches!(column_type, ColumnType::Float32 | ColumnType::Float64);
    let digits = if text.contains('.') { text.trim_end_matches('0') } else { text };
    let digits = digits.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit);
    (is_float || digits.count() <= 15).then_some(number)
}
