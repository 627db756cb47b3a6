//! Cuts text into chunks of whole rows, which can then be read apart from each other.

use std::io::{ErrorKind, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memrchr2};
use tabletide_model::{Result, ensure, error};

use crate::escape::quoted;
use crate::read::source::{Bytes, failed};

const CHUNK_BYTES: usize = 1 << 20;
/// Bytes in one row of text.
const ROW_BYTES: usize = 16 << 20;

/// Whole rows.
pub(super) struct Chunk {
    pub(super) bytes: Vec<u8>,
    /// The line that it starts on, counted from 1.
    pub(super) line: u64,
}

/// How the end of a row is recognised.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    /// At a line end outside quotes, where cells have this separator.
    Quoted(u8),
    /// At any line end, with at most so many in a chunk.
    Lines(usize),
}

pub(super) struct Chunks {
    bytes: Bytes,
    /// Whether to give out what has arrived rather than wait for a full chunk.
    live: bool,
    /// Unread text, up to `filled`.
    buffer: Vec<u8>,
    filled: usize,
    ended: bool,
    /// Whether a line feed at the start of the buffer belongs to the line before.
    after_return: bool,
    scan: Scan,
    pub(super) line: u64,
    /// Bytes of text given out or skipped.
    pub(super) done: u64,
}

/// How far the search for a row's end has come, so that no byte is searched twice.
#[derive(Default)]
struct Scan {
    at: usize,
    in_quotes: bool,
    row_end: usize,
}

impl Chunks {
    pub(super) fn new(bytes: Bytes, encoding: Option<&str>, live: bool) -> Result<Self> {
        let named = |name: &str| {
            Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
                error!(Invalid, "--encoding {} is unknown; try windows-1252", quoted(name))
            })
        };
        // UTF-8 is passed through, because decoding it would replace bad bytes silently.
        let encoding = encoding.map(named).transpose()?.filter(|&encoding| encoding != UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        let (bytes, scan) = (Box::new(decoder.build(bytes)), Scan::default());
        let (buffer, ended, after_return) = (Vec::new(), false, false);
        Ok(Self { bytes, live, buffer, filled: 0, ended, after_return, scan, line: 1, done: 0 })
    }

    /// Reads more, and shows the complete lines without taking them. The flag tells that they are
    /// as many as are worth waiting for.
    pub(super) fn peek(&mut self) -> Result<(&[u8], bool)> {
        loop {
            let before = self.filled;
            self.fill()?;
            let text = &self.buffer[..self.filled];
            if self.ended {
                return Ok((&self.buffer[..self.filled], true));
            }
            if let Some(end) = memrchr2(b'\n', b'\r', &text[before..]) {
                return Ok((&self.buffer[..before + end + 1], self.filled >= CHUNK_BYTES));
            }
        }
    }

    /// Drops everything above `line`.
    pub(super) fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line < line && self.next(Rows::Lines((line - self.line) as usize))?.is_some() {}
        Ok(())
    }

    pub(super) fn next(&mut self, rows: Rows) -> Result<Option<Chunk>> {
        if !self.live && self.filled < CHUNK_BYTES / 2 {
            self.fill()?;
        }
        loop {
            let text = &self.buffer[..self.filled];
            match self.scan.row_end(text, rows) {
                0 if self.ended => return Ok((self.filled > 0).then(|| self.take(self.filled))),
                0 => self.fill()?,
                end => return Ok(Some(self.take(end))),
            }
        }
    }

    fn take(&mut self, end: usize) -> Chunk {
        let bytes = self.buffer[..end].to_vec();
        self.buffer.copy_within(end..self.filled, 0);
        self.filled -= end;
        self.after_return = self.filled == 0 && bytes.ends_with(b"\r");
        self.scan = Scan::default();
        self.done += end as u64;
        let line = self.line;
        self.line += count_lines(&bytes);
        Chunk { bytes, line }
    }

    fn fill(&mut self) -> Result<()> {
        let (line, most) = (self.line, ROW_BYTES >> 20);
        ensure!(
            self.filled < ROW_BYTES,
            Limit,
            "line {line}: a row may have at most {most} MiB; is a closing quote missing?"
        );
        let goal = (self.filled / CHUNK_BYTES + 1) * CHUNK_BYTES;
        self.buffer.resize(goal.max(self.buffer.len()), 0);
        while !self.ended && self.filled < goal {
            let mut count = match self.bytes.read(&mut self.buffer[self.filled..goal]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                count => count.map_err(failed)?,
            };
            self.ended = count == 0;
            if std::mem::take(&mut self.after_return) && count > 0 && self.buffer[0] == b'\n' {
                self.buffer.copy_within(1..count, 0);
                count -= 1;
            }
            self.filled += count;
            if self.live {
                break;
            }
        }
        Ok(())
    }
}

impl Scan {
    /// The length of the whole rows at the start of `text`.
    fn row_end(&mut self, text: &[u8], rows: Rows) -> usize {
        match rows {
            Rows::Quoted(separator) => while self.pass_quote(text, separator).is_some() {},
            Rows::Lines(most) => {
                let ends =
                    memchr2_iter(b'\n', b'\r', &text[self.at..]).map(|end| self.at + end + 1);
                let ends = ends.filter(|&end| !text[end - 1..].starts_with(b"\r\n"));
                self.row_end = ends.take(most).last().unwrap_or(0);
                self.at = text.len();
            }
        }
        self.row_end
    }

    fn pass_quote(&mut self, text: &[u8], separator: u8) -> Option<()> {
        let start = self.at;
        self.at = memchr(b'"', &text[start..]).map_or(text.len(), |quote| start + quote);
        if self.in_quotes {
            // The byte after a quote tells whether it closes the cell or is doubled.
            self.in_quotes = *text.get(self.at + 1)? == b'"';
            self.at += 1 + usize::from(self.in_quotes);
            return Some(());
        }
        if let Some(end) = memrchr2(b'\n', b'\r', &text[start..self.at]) {
            self.row_end = start + end + 1;
        }
        text.get(self.at)?;
        let before = text[..self.at].iter().rfind(|&&byte| byte != b' ' || byte == separator);
        self.in_quotes = before.is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte));
        self.at += 1;
        Some(())
    }
}

/// Counts line ends of all three kinds.
pub(super) fn count_lines(text: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

/// The position of the line end at or after `at`, or of the end of the text.
pub(super) fn line_end(text: &[u8], at: usize) -> usize {
    memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |end| at + end)
}
