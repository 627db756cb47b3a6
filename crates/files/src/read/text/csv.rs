//! Splits separated text into cells, without copying it. Spaces around a cell are not part of it.

use memchr::memchr;
use tabletide_model::{Error, error};
use wide::u8x16;

use super::cells::{BadRow, Grid, Span};

/// Walks the cells of a chunk.
pub(super) struct Splitter<'a> {
    text: &'a str,
    separator: u8,
    /// Where the next cell starts.
    pub(super) at: usize,
    /// The separators and line ends not yet passed, among the 64 bytes from `block`.
    stops: u64,
    block: usize,
}

impl<'a> Splitter<'a> {
    pub(super) fn new(text: &'a str, separator: u8) -> Self {
        Self { text, separator, at: 0, stops: stops(text.as_bytes(), separator), block: 0 }
    }

    pub(super) fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    /// Gives each cell of the next row to `cell`, and counts them.
    #[inline]
    pub(super) fn row(
        &mut self,
        unescaped: &mut String,
        mut cell: impl FnMut(usize, Span),
    ) -> Result<usize, Error> {
        let bytes = self.text.as_bytes();
        let mut count = 0;
        loop {
            let (start, mut end) = (self.at, self.next_stop());
            let plain = start == end || bytes[start] > b'"' && bytes[end - 1] != b' ';
            let mut span = Span::new(start, end, false);
            if !plain {
                (span, end) = self.unusual_cell(end, unescaped)?;
            }
            cell(count, span);
            (count, self.at) = (count + 1, end + 1);
            if bytes.get(end) != Some(&self.separator) {
                return Ok(count);
            }
        }
    }

    #[inline]
    fn next_stop(&mut self) -> usize {
        while self.stops == 0 {
            self.block += 64;
            match self.text.as_bytes().get(self.block..) {
                Some(rest) => self.stops = stops(rest, self.separator),
                None => return self.text.len(),
            }
        }
        let stop = self.block + self.stops.trailing_zeros() as usize;
        self.stops &= self.stops - 1;
        stop
    }

    /// Reads a cell with spaces or quotes around it, and finds where it really ends.
    fn unusual_cell(
        &mut self,
        mut end: usize,
        unescaped: &mut String,
    ) -> Result<(Span, usize), Error> {
        let trimmed = self.text[self.at..end].trim_start_matches(' ');
        let start = end - trimmed.len();
        if !trimmed.starts_with('"') {
            return Ok((Span::new(start, start + trimmed.trim_end_matches(' ').len(), false), end));
        }
        let (close, doubled) = closing_quote(self.text.as_bytes(), start + 1)
            .ok_or_else(|| error!(Invalid, "a quote is opened and never closed"))?;
        while end < close {
            end = self.next_stop();
        }
        if self.text[close + 1..end].bytes().any(|byte| byte != b' ') {
            return Err(error!(
                Invalid,
                "text follows a closing quote; write a quote in quotes as \"\""
            ));
        }
        if !doubled {
            return Ok((Span::new(start + 1, close, true), end));
        }
        let from = self.text.len() + unescaped.len();
        for (index, part) in self.text[start + 1..close].split("\"\"").enumerate() {
            unescaped.extend([if index > 0 { "\"" } else { "" }, part]);
        }
        Ok((Span::new(from, self.text.len() + unescaped.len(), true), end))
    }
}

/// Fills `grid`, whose columns are those of the header. Rows of empty cells are passed over.
pub(super) fn split(text: &str, separator: u8, grid: &mut Grid) -> Result<(), BadRow> {
    let (mut splitter, width) = (Splitter::new(text, separator), grid.columns.len());
    while !splitter.is_done() {
        let (at, mut blank, mut overflows) = (splitter.at, true, false);
        let count = splitter.row(&mut grid.unescaped, |position, span| {
            blank &= span.is_blank();
            match grid.columns.get_mut(position) {
                Some(column) => column.push(span),
                None => overflows |= !span.range().is_empty(),
            }
        });
        let count = count.map_err(|error| BadRow { at, error })?;
        if blank {
            grid.columns.iter_mut().take(count).for_each(|column| column.truncate(grid.rows.len()));
        } else if count < width || overflows {
            return Err(BadRow { at, error: ragged(count, width) });
        } else {
            grid.rows.push(at as u32);
        }
    }
    Ok(())
}

fn ragged(count: usize, width: usize) -> Error {
    error!(
        Invalid,
        "expected {width} cells and found {count}; mend the row, or give --separator or \
         --skip-lines if the header was misread"
    )
}

/// The quote that ends a cell, and whether doubled ones came before it.
fn closing_quote(text: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut doubled = false;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some((at, doubled));
        }
        (at, doubled) = (at + 2, true);
    }
}

/// A bit for each separator or line end in the first 64 bytes.
#[inline]
fn stops(text: &[u8], separator: u8) -> u64 {
    let Some(block) = text.first_chunk::<64>() else {
        let mut padded = [b'"'; 64];
        padded[..text.len()].copy_from_slice(text);
        return stops(&padded, separator);
    };
    block.as_chunks::<16>().0.iter().rev().fold(0, |bits, lane| {
        let is = |byte| u8x16::from_array(*lane).simd_eq(u8x16::splat(byte));
        bits << 16 | u64::from((is(separator) | is(b'\n') | is(b'\r')).to_bitmask())
    })
}
