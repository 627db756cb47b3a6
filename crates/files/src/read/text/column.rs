//! Turns the cells of one column into an array. Cells are respelled into the strict forms here;
//! what those forms mean is left to [`convert`].

use std::sync::Arc;

use arrow_array::builder::NullBufferBuilder;
use arrow_array::{ArrayRef, Int64Array, ListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use tabletide_model::{ColumnType, Error, Result, convert, error};

use super::cells::{Cells, Span, Strings};
use super::reading::{Origin, Reading, Style};
use super::{dates, json, numbers};
use crate::escape::quoted;
use crate::read::ReadOptions;
use crate::write::clock;

/// Cells tried before the rest, so that a wrong guess costs little.
const PROBE_ROWS: usize = 16;

/// What cells showed about their style.
#[derive(Default)]
pub(super) struct Evidence {
    /// Some cell cannot be read in the rival style.
    pub(super) is_proved: bool,
    /// The first row that the rival style reads as another value, among cells without a point.
    pub(super) doubt: Option<usize>,
    /// The same among cells like `1.234`, which are rarely meant as thousands.
    pub(super) point_doubt: Option<usize>,
}

pub(super) struct ColumnReader<'a> {
    pub(super) reading: &'a Reading,
    pub(super) options: &'a ReadOptions,
    /// Whether the file is of a kind that groups digits with points or spaces.
    pub(super) any_grouping: bool,
}

impl ColumnReader<'_> {
    /// A refusal's [`Error::rows`] is the row.
    pub(super) fn read(&self, cells: Cells) -> Result<(ArrayRef, Evidence)> {
        if self.reading.origin == Origin::Guessed && cells.spans.len() > PROBE_ROWS {
            self.read(Cells { spans: &cells.spans[..PROBE_ROWS], ..cells })?;
        }
        let mut evidence = Evidence::default();
        let array = match &self.reading.column_type {
            ColumnType::String | ColumnType::Symbol => self.strings(cells)?,
            ColumnType::List(item) => self.lists(cells, item)?,
            whole
                if whole.is_integer()
                    && let Some(array) = self.plain_integers(cells) =>
            {
                array
            }
            _ => self.respelled(cells, &mut evidence)?,
        };
        Ok((self.typed(&array)?, evidence))
    }

    fn typed(&self, array: &ArrayRef) -> Result<ArrayRef> {
        convert::to_type(array, &self.reading.column_type, self.options.zone.as_deref())
    }

    fn strings(&self, cells: Cells) -> Result<ArrayRef> {
        let stray = match self.reading.origin {
            Origin::Given => None,
            Origin::Blank => cells.spans.iter().position(|&span| cells.value(span).is_some()),
            Origin::Guessed => cells.spans.iter().position(|s| !s.is_quoted() && !s.is_blank()),
        };
        if let Some(row) = stray {
            return Err(self.refuse(cells, row, "it is another kind of value"));
        }
        let mut strings = Strings::for_cells(cells);
        for (row, span) in cells.filled() {
            cells.string(span).inspect(|text| strings.put(row, text));
        }
        Ok(strings.finish(cells.spans.len()))
    }

    /// Gives up at the first cell that needs more thought.
    fn plain_integers(&self, cells: Cells) -> Option<ArrayRef> {
        let mut values = vec![0; cells.spans.len()];
        let mut nulls = NullBufferBuilder::new(values.len());
        for (row, (slot, &span)) in values.iter_mut().zip(cells.spans).enumerate() {
            match cells.chunk.as_bytes().get(span.range()).and_then(numbers::plain_integer) {
                Some(value) if !(cells.json && span.is_quoted()) => *slot = value,
                _ if cells.value(span).is_some() => return None,
                _ => {
                    nulls.append_n_non_nulls(row - nulls.len());
                    nulls.append_null();
                }
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        Some(Arc::new(Int64Array::new(values.into(), nulls.finish())))
    }

    fn respelled(&self, cells: Cells, evidence: &mut Evidence) -> Result<ArrayRef> {
        let mut strict = Strings::for_cells(cells);
        let (mut spelled, mut rival) = (String::new(), String::new());
        for (row, span) in cells.filled() {
            let Some(text) = cells.value(span) else { continue };
            let is_json_number = cells.json && !span.is_quoted();
            let style = match self.reading.style {
                Some(Style::Mark(_)) if is_json_number => Some(Style::POINT),
                style => style,
            };
            let is_known = self.reading.is_settled || evidence.is_proved || is_json_number;
            let is_given = self.reading.origin == Origin::Given;
            if is_known
                && is_given
                && style == Some(Style::POINT)
                && numbers::is_plain(text.as_bytes())
            {
                strict.put(row, text);
                continue;
            }
            spelled.clear();
            let respelled = self.respell(text, style, &mut spelled);
            if let Err(why) = respelled.and_then(|()| self.vet(cells, span, &spelled)) {
                // An earlier cell may be wrong too, in a way that only conversion shows.
                self.typed(&strict.finish(row))?;
                return Err(self.refuse(cells, row, why));
            }
            if !is_known {
                self.weigh(text, &spelled, row, &mut rival, evidence);
            }
            strict.put(row, &spelled);
        }
        Ok(strict.finish(cells.spans.len()))
    }

    /// Notes what a cell says about the choice between two styles.
    fn weigh(
        &self,
        text: &str,
        spelled: &str,
        row: usize,
        rival: &mut String,
        evidence: &mut Evidence,
    ) {
        let style = match self.reading.style {
            Some(Style::Order(_)) if text == spelled => return,
            Some(style) => style,
            None => return,
        };
        rival.clear();
        match self.respell(text, Some(style.rival()), rival) {
            Err(_) => evidence.is_proved = true,
            Ok(()) if rival == spelled => {}
            Ok(()) if style == Style::POINT && text.contains('.') => {
                evidence.point_doubt.get_or_insert(row);
            }
            Ok(()) => drop(evidence.doubt.get_or_insert(row)),
        }
    }

    fn respell(
        &self,
        text: &str,
        style: Option<Style>,
        out: &mut String,
    ) -> Result<(), &'static str> {
        let is_given = self.reading.origin == Origin::Given;
        let is_whole = || numbers::is_digits(text.strip_prefix('-').unwrap_or(text));
        match (style, &self.reading.column_type) {
            (Some(Style::Mark(mark)), _) => {
                return numbers::respell(text, mark, out).ok_or_else(|| numbers::why_not(text));
            }
            (Some(Style::Order(_)), _) if is_given && is_whole() => return self.counted(text, out),
            (Some(Style::Order(order)), _) => {
                let respelled = dates::respell(text, order, self.options.date_order.is_some(), out);
                return respelled.ok_or_else(|| dates::why_not(text));
            }
            (_, ColumnType::Time(_)) => {
                return dates::respell_time(text, out).ok_or("write a time as 13:45:00");
            }
            (_, ColumnType::Duration(unit)) if is_whole() => {
                out.extend([text, ["s", "ms", "us", "ns"][*unit as usize]]);
            }
            (_, ColumnType::Bool) if is_given => out.push_str(boolean(text)),
            _ => out.push_str(text),
        }
        Ok(())
    }

    /// Respells a whole number in a date or timestamp column.
    fn counted(&self, text: &str, out: &mut String) -> Result<(), &'static str> {
        match (self.options.epoch, text.parse()) {
            (Some(epoch), Ok(ticks)) => {
                let mut iso = Vec::new();
                clock::timestamp(ticks, epoch.unit(), &mut iso);
                out.extend(iso.into_iter().map(char::from));
                let is_zoned =
                    matches!(self.reading.column_type, ColumnType::Timestamp(_, Some(_)));
                out.extend((is_zoned || self.options.zone.is_some()).then_some('Z'));
            }
            (None, Ok(10_000_101..=99_991_231)) if text.len() == 8 => {
                out.extend([&text[..4], "-", &text[4..6], "-", &text[6..]]);
            }
            _ => {
                return Err(
                    "it is a bare number; if it counts from 1970, give its unit with --epoch",
                );
            }
        }
        Ok(())
    }

    /// Refuses what would fit the type but should not be read as it.
    fn vet(&self, cells: Cells, span: Span, spelled: &str) -> Result<(), &'static str> {
        let column_type = &self.reading.column_type;
        let digits = spelled.strip_prefix('-').unwrap_or(spelled);
        let is_float = matches!(column_type, ColumnType::Float32 | ColumnType::Float64);
        if is_float && digits.len() > 15 && numbers::is_digits(digits) && !is_exact_float(digits) {
            return Err("a float would change its last digits");
        }
        let is_number = matches!(self.reading.style, Some(Style::Mark(_)));
        let is_json_text = cells.json && span.is_quoted();
        let looks_right = match column_type {
            _ if self.reading.origin == Origin::Given => true,
            _ if is_number && is_json_text => digits.starts_with(char::is_alphabetic),
            _ if is_number && numbers::is_code(cells.text(span), self.any_grouping) => false,
            _ if is_number => is_float || numbers::is_digits(digits),
            ColumnType::Bool => !is_json_text,
            ColumnType::Date => !spelled.contains(':'),
            ColumnType::Uuid => spelled.contains('-'),
            _ => true,
        };
        if looks_right { Ok(()) } else { Err("it is spelled like another kind of value") }
    }

    /// Lists are JSON arrays, in CSV too.
    fn lists(&self, cells: Cells, item: &ColumnType) -> Result<ArrayRef> {
        let (mut spans, mut text, mut offsets) = (Vec::new(), String::new(), vec![0]);
        let mut nulls = NullBufferBuilder::new(cells.spans.len());
        for (row, &span) in cells.spans.iter().enumerate() {
            let list = cells.value(span);
            let is_text =
                self.reading.origin == Origin::Guessed && span.is_quoted() && list.is_some();
            if is_text || json::items(list.unwrap_or("[]"), &mut text, &mut spans).is_none() {
                return Err(self.refuse(cells, row, "write a list as a JSON array"));
            }
            nulls.append(list.is_some());
            offsets.push(spans.len() as i32);
        }
        let items = Cells { chunk: &text, unescaped: "", spans: &spans, json: true };
        let items = self.items(items, item).map_err(|error| {
            let item = error.rows().map_or(0, |items| items.start);
            let end = offsets.partition_point(|&offset| offset as u64 <= item) as u64;
            error.with_rows(end - 1..end)
        })?;
        let field = Field::new_list_field(items.data_type().clone(), true).into();
        let offsets = OffsetBuffer::new(offsets.into());
        Ok(Arc::new(ListArray::try_new(field, offsets, items, nulls.finish())?))
    }

    fn items(&self, cells: Cells, item: &ColumnType) -> Result<ArrayRef> {
        let mut reading = super::reading::given(item, self.options).swap_remove(0);
        reading.origin = self.reading.origin;
        let (items, evidence) = ColumnReader { reading: &reading, ..*self }.read(cells)?;
        match (evidence.doubt, reading.style) {
            (Some(row), Some(style)) if !evidence.is_proved => {
                Err(self.refuse(cells, row, &format!("it {}", style.question())))
            }
            _ => Ok(items),
        }
    }

    #[cold]
    fn refuse(&self, cells: Cells, row: usize, why: &str) -> Error {
        let (text, to) = (quoted(cells.text(cells.spans[row])), &self.reading.column_type);
        error!(Value, "{text} does not fit {to}: {why}").with_rows(row as u64..row as u64 + 1)
    }
}

fn is_exact_float(digits: &str) -> bool {
    digits.parse::<f64>().is_ok_and(|float| format!("{float:.0}") == digits)
}

fn boolean(text: &str) -> &str {
    let is_among = |words: [&str; 4]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    match text {
        _ if is_among(["1", "t", "y", "yes"]) => "true",
        _ if is_among(["0", "f", "n", "no"]) => "false",
        _ => text,
    }
}
