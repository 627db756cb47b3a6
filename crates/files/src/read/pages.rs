//! Checks the sizes that Parquet's pages declare, since its reader reserves them on trust.
//!
//! That reader keeps a page's header to itself, so this one reads the few numbers that matter.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use parquet::basic::Encoding::{DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY};
use parquet::column::page::Page;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

/// No codec does better: Zstandard can spell 128 KiB in four bytes.
const BEST_RATIO: u64 = 1 << 15;
/// By how much a page may exceed its column's total, which some writers count carelessly.
const SLACK_BYTES: u64 = 16 << 20;
/// Structs within a header.
const NESTING: usize = 8;

// The fields of a header.
const FULL_BYTES: u64 = 2;
const STORED_BYTES: u64 = 3;
const DATA: u64 = 5;
const DICTIONARY: u64 = 7;
const DATA_V2: u64 = 8;
/// In each of the last three.
const VALUES: u64 = 1;

pub(super) fn check(file: &Arc<File>, footer: &ParquetMetaData) -> io::Result<()> {
    let mut reader = Numbers(BufReader::with_capacity(512, &**file));
    for column in footer.row_groups().iter().flat_map(|group| group.columns()) {
        let (mut at, length) = column.byte_range();
        let end = at.saturating_add(length);
        while at < end {
            reader.0.seek(SeekFrom::Start(at))?;
            let mut header = Header::default();
            reader.fields(&mut Vec::new(), &mut header)?;
            at = reader.0.stream_position()?.saturating_add(header.stored_bytes);
            if at > end || !header.fits(column) {
                let name = column.column_path();
                return Err(io::Error::other(format!("a page of {name} has an impossible size")));
            }
        }
        let is_delta = |encoding| matches!(encoding, DELTA_BYTE_ARRAY | DELTA_LENGTH_BYTE_ARRAY);
        if column.encodings().any(is_delta) {
            let mut pages = SerializedPageReader::new(file.clone(), column, 0, None)?;
            pages.try_for_each(|page| check_deltas(&page?, column.column_descr()))?;
        }
    }
    Ok(())
}

/// Text in a delta encoding begins with one or two lists of lengths, which say how long they are.
fn check_deltas(page: &Page, column: &ColumnDescriptor) -> io::Result<()> {
    let lists = match page.encoding() {
        DELTA_LENGTH_BYTE_ARRAY => 1,
        DELTA_BYTE_ARRAY => 2,
        _ => return Ok(()),
    };
    let mut body = Numbers(Cursor::new(page.buffer()));
    if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = *page {
        body.skip(u64::from(def_levels_byte_len) + u64::from(rep_levels_byte_len))?;
    } else {
        for _ in [column.max_rep_level(), column.max_def_level()].iter().filter(|&&most| most > 0) {
            let levels = u32::from_le_bytes(body.bytes()?);
            body.skip(levels.into())?;
        }
    }
    (0..lists).try_for_each(|_| body.deltas(page.num_values().into()))
}

#[derive(Default)]
struct Header {
    full_bytes: u64,
    stored_bytes: u64,
    values: u64,
    dictionary_values: u64,
}

impl Header {
    fn note(&mut self, field: &[u64], number: u64) {
        match field {
            [FULL_BYTES] => self.full_bytes = number,
            [STORED_BYTES] => self.stored_bytes = number,
            [DATA | DATA_V2, VALUES] => self.values = number,
            [DICTIONARY, VALUES] => self.dictionary_values = number,
            _ => {}
        }
    }

    fn fits(&self, column: &ColumnChunkMetaData) -> bool {
        self.full_bytes <= column.uncompressed_size().max(0) as u64 + SLACK_BYTES
            && self.full_bytes <= self.stored_bytes.saturating_mul(BEST_RATIO)
            && self.values <= column.num_values().max(0) as u64
            // Only booleans take less than a byte, and there are two of those.
            && self.dictionary_values <= self.full_bytes.max(2)
    }
}

/// Reads numbers of varying length, and what is made of them.
struct Numbers<R>(R);

impl<R: Read + Seek> Numbers<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        self.0.seek_relative(bytes.try_into().map_err(|_| malformed())?)
    }

    fn unsigned(&mut self) -> io::Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.bytes()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// A negative number comes out too large for any size.
    fn signed(&mut self) -> io::Result<u64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) ^ (zigzag & 1).wrapping_neg())
    }

    /// Passes over a list of deltas, which must not have more than `most`.
    fn deltas(&mut self, most: u64) -> io::Result<()> {
        let (block, parts, count) = (self.unsigned()?, self.unsigned()?, self.unsigned()?);
        let each = block.checked_div(parts).filter(|&each| each > 0 && count <= most);
        let (each, _first) = (each.ok_or_else(malformed)?, self.signed()?);
        let mut left = count.saturating_sub(1);
        while left > 0 {
            let (_least, mut bits) = (self.signed()?, 0u64);
            for _ in 0..parts {
                let [width] = self.bytes()?;
                bits += if left > 0 { u64::from(width) } else { 0 };
                left = left.saturating_sub(each);
            }
            self.skip(bits.saturating_mul(each) / 8)?;
        }
        Ok(())
    }

    /// Reads the struct that the fields in `path` lead to, in Thrift's compact encoding.
    fn fields(&mut self, path: &mut Vec<u64>, header: &mut Header) -> io::Result<()> {
        let mut field = 0u64;
        loop {
            let [head] = self.bytes()?;
            field = match head >> 4 {
                _ if head & 0xf == 0 => return Ok(()),
                0 => self.signed()?,
                step => field.wrapping_add(step.into()),
            };
            path.push(field);
            match head & 0xf {
                1 | 2 => {}
                4..=6 => header.note(path, self.signed()?),
                8 => {
                    let length = self.unsigned()?;
                    self.skip(length)?;
                }
                12 if path.len() < NESTING => self.fields(path, header)?,
                // A header has only booleans, integers, bytes and structs.
                _ => return Err(malformed()),
            }
            path.pop();
        }
    }
}

fn malformed() -> io::Error {
    io::Error::other("a page is malformed")
}
