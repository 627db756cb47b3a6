//! Finds the separator and the header of separated text, below any title.

use std::cmp::Reverse;

use tabletide_model::{Result, Schema, ensure};

use super::cells::Cells;
use super::chunks::count_lines;
use super::csv::Splitter;
use crate::SEPARATORS;
use crate::read::ReadOptions;

/// Rows that are looked at.
const SAMPLE_ROWS: usize = 64;

/// The first rows of a file, as one separator splits them.
struct Sample {
    separator: u8,
    rows: Vec<Row>,
}

struct Row {
    cells: Vec<String>,
    /// Where it starts and ends in the text.
    range: std::ops::Range<usize>,
}

pub(super) struct Header {
    pub(super) separator: u8,
    pub(super) names: Vec<String>,
    /// The line of the header, if there is a title above it.
    pub(super) below_title: Option<u64>,
    /// The first line after it.
    pub(super) data_line: u64,
}

/// What is known before looking.
pub(super) struct Search<'a> {
    pub(super) separator: Option<u8>,
    pub(super) table: Option<&'a Schema>,
    pub(super) options: &'a ReadOptions,
    /// The line that the text starts on.
    pub(super) line: u64,
}

impl Search<'_> {
    /// Gives nothing if the header may be yet to come, which `is_all` rules out.
    pub(super) fn find(&self, text: &str, is_all: bool) -> Result<Option<Header>> {
        let separators = self.separator.as_ref().map_or(&SEPARATORS[..], std::slice::from_ref);
        let samples: Vec<_> = separators.iter().map(|&s| Sample::new(text, s)).collect();
        let likeliest = samples.iter().min_by_key(|sample| Reverse(sample.regularity()));
        let likeliest = likeliest.expect("there is a separator");
        let (sample, index) = match self.by_names(&samples) {
            Some(found) => found,
            None if likeliest.rows.is_empty() => {
                ensure!(
                    !is_all,
                    Invalid,
                    "the file has no header and no rows, or an unclosed quote"
                );
                return Ok(None);
            }
            None if self.is_first_row() => (likeliest, 0),
            None if is_all || self.has_waited_enough(likeliest) => (likeliest, likeliest.header()),
            None => return Ok(None),
        };
        self.header(text, sample, index).map(Some)
    }

    fn is_first_row(&self) -> bool {
        self.options.no_header || self.options.skip_lines.is_some()
    }

    /// A live pipe with a wrong header should hear so at once.
    fn has_waited_enough(&self, sample: &Sample) -> bool {
        let width = self.table.map_or(0, |table| table.columns().len());
        sample.rows.len() == SAMPLE_ROWS || sample.rows.iter().any(|row| row.filled() >= width)
    }

    /// The first row that names most of the table's columns.
    fn by_names<'s>(&self, samples: &'s [Sample]) -> Option<(&'s Sample, usize)> {
        let columns = self.table.filter(|_| !self.options.no_header)?.columns();
        let names: foldhash::HashSet<_> = columns.iter().map(|c| c.name.to_lowercase()).collect();
        let required = columns.iter().filter(|column| !column.added).count();
        let depth = if self.is_first_row() { 1 } else { SAMPLE_ROWS };
        let rows = samples.iter().flat_map(|s| (0..s.rows.len().min(depth)).map(move |i| (s, i)));
        let scored = rows.map(|(sample, index)| {
            let cells = sample.rows[index].cells.iter();
            (cells.filter(|cell| names.contains(&cell.to_lowercase())).count(), sample, index)
        });
        let best = scored.filter(|(score, ..)| score * 2 > required).min_by_key(
            |(score, sample, index)| (sample.rows[*index].range.start, Reverse(*score)),
        );
        best.map(|(_, sample, index)| (sample, index))
    }

    fn header(&self, text: &str, sample: &Sample, index: usize) -> Result<Header> {
        let (separator, row) = (sample.separator, &sample.rows[index]);
        let line_at = |at| self.line + count_lines(&text.as_bytes()[..at]);
        if self.options.no_header {
            let names = self.given_names(sample.width());
            return Ok(Header { separator, names, below_title: None, data_line: self.line });
        }
        let line = line_at(row.range.start);
        let names = self.names(row);
        let is_known = |table: &Schema| names.iter().any(|name| table.position(name).is_ok());
        ensure!(
            self.is_first_row() || self.table.is_some_and(is_known) || !sample.is_data(index),
            Invalid,
            "line {line} looks like data, not column names; give --no-header if it is data, or \
             --skip-lines {} if it is the header",
            line - 1
        );
        let (below_title, data_line) = ((index > 0).then_some(line), line_at(row.range.end) + 1);
        Ok(Header { separator, names, below_title, data_line })
    }

    fn names(&self, row: &Row) -> Vec<String> {
        let columns = self.table.map_or(&[][..], Schema::columns);
        let name = |(position, cell): (usize, &String)| {
            let is_exact = |name: &String| columns.iter().any(|column| column.name == *name);
            let mut alike = columns.iter().filter(|c| c.name.to_lowercase() == cell.to_lowercase());
            match cell {
                _ if cell.is_empty() => numbered(position),
                _ if is_exact(cell) => cell.clone(),
                _ => match (alike.next(), alike.next()) {
                    (Some(column), None) => column.name.clone(),
                    // A spreadsheet's wrapped heading has a line break in it.
                    _ => cell.replace("\r\n", " ").replace(['\n', '\r'], " "),
                },
            }
        };
        row.cells[..row.extent()].iter().enumerate().map(name).collect()
    }

    fn given_names(&self, width: usize) -> Vec<String> {
        let (columns, count) = match (self.table, self.options.typed()) {
            (Some(table), _) => {
                let required = table.columns().iter().filter(|column| !column.added).count();
                (table.columns(), width.max(required))
            }
            (None, typed) if typed.len() == width => (typed, width),
            _ => return (0..width).map(numbered).collect(),
        };
        columns.iter().take(count).map(|column| column.name.clone()).collect()
    }
}

impl Sample {
    fn new(text: &str, separator: u8) -> Self {
        let (mut splitter, mut rows) = (Splitter::new(text, separator), Vec::new());
        while !splitter.is_done() && rows.len() < SAMPLE_ROWS {
            let (start, mut spans, mut unescaped) = (splitter.at, Vec::new(), String::new());
            // One cell more than a table can have is enough to refuse the file.
            let keep = |position, span| {
                if position <= tabletide_model::limits::COLUMNS {
                    spans.push(span);
                }
            };
            if splitter.row(&mut unescaped, keep).is_err() {
                break;
            }
            let cells = Cells { chunk: text, unescaped: &unescaped, spans: &spans, json: false };
            let cells = spans.iter().map(|&span| cells.text(span).to_owned()).collect();
            if spans.iter().any(|span| !span.is_blank()) {
                rows.push(Row { cells, range: start..splitter.at - 1 });
            }
        }
        Self { separator, rows }
    }

    /// The commonest number of cells in a row.
    fn width(&self) -> usize {
        let widths = self.rows.iter().map(|row| row.cells.len());
        widths.max_by_key(|&width| (self.rows_with(width), width)).unwrap_or(1)
    }

    fn rows_with(&self, width: usize) -> usize {
        self.rows.iter().filter(|row| row.cells.len() == width).count()
    }

    /// The right separator splits the most rows into the same number of cells.
    fn regularity(&self) -> (usize, bool, usize) {
        match self.width() {
            1 => (0, false, 1),
            // Decimal commas can be as regular as the separator beside them.
            width => (self.rows_with(width), self.separator != b',' && self.is_clean(), width),
        }
    }

    /// Whether no cell has a comma other than between digits.
    fn is_clean(&self) -> bool {
        let is_stray = |w: &[u8]| w[1] == b',' && !(w[0].is_ascii_digit() && w[2].is_ascii_digit());
        let mut cells = self.rows.iter().flat_map(|row| &row.cells);
        !cells.any(|cell| cell.as_bytes().windows(3).any(is_stray))
    }

    /// The first row that is not a title.
    fn header(&self) -> usize {
        let width = self.width();
        let regular = self.rows.iter().filter(|row| row.cells.len() == width);
        let extent = regular.map(Row::extent).max().unwrap_or(1);
        let is_title = |index: usize| {
            let row = &self.rows[index];
            let mut below = self.rows[index + 1..].iter().filter(|row| row.filled() > 1);
            let names_follow = matches!((below.next(), below.next()), (Some(names), Some(data))
                if names.filled() == extent && !names.has_values() && data.has_values());
            // A data frame's header leaves its first cell empty.
            let is_full =
                row.extent() == extent && row.cells[1..extent].iter().all(|c| !c.is_empty());
            let is_remark = row.cells[0].starts_with('#');
            !is_full && (row.filled() * 2 <= extent || names_follow || is_remark)
        };
        (0..self.rows.len()).find(|&index| !is_title(index)).unwrap_or(0)
    }

    /// Whether a row has numbers or dates, just where the next one does.
    fn is_data(&self, index: usize) -> bool {
        let row = &self.rows[index];
        let alike = |(a, b): (&String, &String)| b.is_empty() || is_value(a) == is_value(b);
        let next = self.rows.get(index + 1);
        row.has_values() && next.is_none_or(|next| row.cells.iter().zip(&next.cells).all(alike))
    }
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells, without empty ones at the end.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(1, |last| last + 1)
    }

    fn has_values(&self) -> bool {
        self.cells.iter().any(|cell| is_value(cell))
    }
}

fn is_value(cell: &str) -> bool {
    cell.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit())
        && cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,:/ TZ".contains(&byte))
}

fn numbered(position: usize) -> String {
    format!("column_{}", position + 1)
}
