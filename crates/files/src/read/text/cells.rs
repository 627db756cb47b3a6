//! A chunk cut into cells: the form that CSV and JSON Lines share.

use arrow_array::ArrayRef;
use arrow_array::builder::{ArrayBuilder, StringBuilder};
use tabletide_model::Error;

use crate::NULL_MARK;

/// Where a cell's text lies, and whether it was in quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    /// Twice the length, plus one if quoted.
    tagged: u32,
}

impl Span {
    #[inline]
    pub(super) fn new(start: usize, end: usize, quoted: bool) -> Self {
        Self { start: start as u32, tagged: ((end - start) as u32) << 1 | u32::from(quoted) }
    }

    #[inline]
    pub(super) fn is_quoted(self) -> bool {
        self.tagged & 1 == 1
    }

    /// Whether it is empty and unquoted.
    #[inline]
    pub(super) fn is_blank(self) -> bool {
        self.tagged == 0
    }

    #[inline]
    pub(super) fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + (self.tagged >> 1) as usize
    }
}

/// The cells of a chunk, column by column.
#[derive(Default)]
pub(super) struct Grid {
    /// The text of cells that had escapes. Spans count it as following the chunk.
    pub(super) unescaped: String,
    pub(super) columns: Vec<Vec<Span>>,
    /// Where each row starts in the chunk.
    pub(super) rows: Vec<u32>,
}

impl Grid {
    /// Empties it, keeping its memory.
    pub(super) fn reset(&mut self, columns: usize) {
        self.unescaped.clear();
        self.rows.clear();
        self.columns.resize(columns, Vec::new());
        self.columns.iter_mut().for_each(Vec::clear);
    }
}

/// The cells of one column.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub(super) chunk: &'a str,
    pub(super) unescaped: &'a str,
    pub(super) spans: &'a [Span],
    /// In JSON, quotes tell text from numbers.
    pub(super) json: bool,
}

impl<'a> Cells<'a> {
    /// Those that are not blank, each with its row.
    #[inline]
    pub(super) fn filled(&self) -> impl Iterator<Item = (usize, Span)> + 'a {
        self.spans.iter().copied().enumerate().filter(|(_, span)| !span.is_blank())
    }

    #[inline]
    pub(super) fn text(&self, span: Span) -> &'a str {
        let range = span.range();
        match range.start.checked_sub(self.chunk.len()) {
            None => &self.chunk[range],
            Some(start) => &self.unescaped[start..start + range.len()],
        }
    }

    /// The cell as a text column holds it.
    #[inline]
    pub(super) fn string(&self, span: Span) -> Option<&'a str> {
        let text = self.text(span);
        (span.is_quoted() || !(text.is_empty() || text == NULL_MARK)).then_some(text)
    }

    /// The cell as any other column holds it.
    #[inline]
    pub(super) fn value(&self, span: Span) -> Option<&'a str> {
        let text = self.text(span).trim_ascii();
        let missing = matches!(
            text,
            "" | NULL_MARK
                | "NA"
                | "N/A"
                | "n/a"
                | "#N/A"
                | "<NA>"
                | "NaT"
                | "NULL"
                | "null"
                | "None"
        );
        (!missing).then_some(text)
    }
}

/// Text for some of a column's rows. The nulls between them are added a run at a time.
pub(super) struct Strings(StringBuilder);

impl Strings {
    pub(super) fn for_cells(cells: Cells) -> Self {
        let bytes = cells.spans.iter().map(|span| span.range().len()).sum();
        Self(StringBuilder::with_capacity(cells.spans.len(), bytes))
    }

    #[inline]
    pub(super) fn put(&mut self, row: usize, text: &str) {
        self.skip_to(row);
        self.0.append_value(text);
    }

    pub(super) fn finish(mut self, rows: usize) -> ArrayRef {
        self.skip_to(rows);
        ArrayBuilder::finish(&mut self.0)
    }

    #[inline(always)]
    fn skip_to(&mut self, row: usize) {
        if row > self.0.len() {
            self.0.append_nulls(row - self.0.len());
        }
    }
}

/// What is wrong with the row that starts `at` a position in its chunk.
pub(super) struct BadRow {
    pub(super) at: usize,
    pub(super) error: Error,
}
