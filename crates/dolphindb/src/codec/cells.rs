//! A vector made ready for the wire once, so that any stretch of its rows is quickly written.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, BinaryArray, Int32Array, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use bytes::BufMut;
use tabletide_model::{Result, ensure};

use super::{fixed, form};
use crate::limits::check_size;
use crate::value::{Base, Type, Vector};

/// Rows in a block of an array vector.
const BLOCK_ROWS: usize = 1024;
/// Text of no more than this is copied in one move of a fixed size.
const SHORT: usize = 16;

pub(crate) struct Cells {
    kind: Type,
    content: Content,
}

enum Content {
    Fixed(Buffer),
    Texts(StringArray),
    Symbols(Int32Array, StringArray),
    Blobs(BinaryArray),
    Lists(OffsetBuffer<i32>, Box<Cells>),
}

impl Cells {
    pub(crate) fn new(vector: &Vector) -> Result<Self> {
        let Vector { kind, array } = vector;
        let content = match (kind.base, array.as_dictionary_opt::<Int32Type>()) {
            _ if kind.depth > 0 => {
                let (items, ends) = vector.items();
                Content::Lists(ends.clone(), Self::new(&items)?.into())
            }
            (_, Some(symbols)) => {
                Content::Symbols(symbols.keys().clone(), symbols.values().as_string().clone())
            }
            (Base::Symbol | Base::String, _) => Content::Texts(array.as_string().clone()),
            (Base::Blob, _) => Content::Blobs(array.as_binary().clone()),
            _ => Content::Fixed(fixed::encode(vector)?),
        };
        Ok(Self { kind: *kind, content })
    }

    /// Writes these rows as a whole object.
    pub(crate) fn write_vector(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        self.write(form::VECTOR, rows, out)
    }

    /// Writes one row as a whole object: a scalar, or the vector that a list has there.
    pub(crate) fn write_row(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if let Content::Lists(ends, items) = &self.content {
            return items.write_vector(span(ends, &(row..row + 1)), out);
        }
        let base = if self.kind.base == Base::Symbol { Base::String } else { self.kind.base };
        out.put_slice(&[base as u8, form::SCALAR]);
        self.write_values(row..row + 1, out)
    }

    pub(super) fn write(&self, form: u8, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let columns = match &self.content {
            Content::Lists(ends, _) if !self.is_tuple() => span(ends, &rows).len(),
            _ => 1,
        };
        out.put_slice(&[self.kind.code(), form]);
        out.put_i32_le(rows.len() as i32);
        out.put_i32_le(columns as i32);
        self.write_values(rows, out)
    }

    fn is_tuple(&self) -> bool {
        self.kind.code() == Base::Any as u8
    }

    pub(super) fn write_values(&self, mut rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        if self.is_tuple() {
            return rows.try_for_each(|row| self.write_row(row, out));
        }
        if self.kind.base.is_decimal() {
            out.put_i32_le(self.kind.scale.into());
        }
        self.write_elements(rows, out)
    }

    fn write_elements(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        match &self.content {
            Content::Fixed(bytes) => {
                let width = self.kind.base.width();
                out.put_slice(&bytes[rows.start * width..rows.end * width]);
            }
            Content::Texts(texts) => {
                write_texts(texts, rows.map(|row| texts.is_valid(row).then_some(row)), out)?;
            }
            Content::Symbols(codes, texts) => {
                let code = |row| codes.is_valid(row).then(|| codes.values()[row] as usize);
                write_texts(texts, rows.map(code), out)?;
            }
            Content::Blobs(blobs) => rows.for_each(|row| {
                let blob = if blobs.is_valid(row) { blobs.value(row) } else { &[] };
                out.put_i32_le(blob.len() as i32);
                out.put_slice(blob);
            }),
            Content::Lists(ends, items) => {
                for start in rows.clone().step_by(BLOCK_ROWS) {
                    let block = start..rows.end.min(start + BLOCK_ROWS);
                    out.put_u16_le(block.len() as u16);
                    out.put_slice(&[size_of::<i32>() as u8, 0]);
                    block.clone().for_each(|row| out.put_i32_le(ends[row + 1] - ends[row]));
                    items.write_elements(span(ends, &block), out)?;
                }
            }
        }
        Ok(())
    }
}

fn span(ends: &[i32], rows: &Range<usize>) -> Range<usize> {
    ends[rows.start] as usize..ends[rows.end] as usize
}

/// Writes the texts at these positions, or an empty one for null, each with a NUL after it.
fn write_texts(
    texts: &StringArray,
    positions: impl ExactSizeIterator<Item = Option<usize>> + Clone,
    out: &mut Vec<u8>,
) -> Result<()> {
    let (bytes, ends, count) = (texts.value_data(), texts.value_offsets(), positions.len());
    let spans = positions.map(|nth| nth.map_or(0..0, |nth| span(ends, &(nth..nth + 1))));
    let (start, size) = (out.len(), count + spans.clone().map(|span| span.len()).sum::<usize>());
    check_size(start + size, 1)?;
    out.resize(start + size + SHORT, 0);
    let mut at = start;
    for span in spans {
        match bytes[span.start..].first_chunk::<SHORT>().filter(|_| span.len() <= SHORT) {
            Some(short) => out[at..at + SHORT].copy_from_slice(short),
            None => out[at..at + span.len()].copy_from_slice(&bytes[span.clone()]),
        }
        out[at + span.len()] = 0;
        at += span.len() + 1;
    }
    out.truncate(at);
    let nuls: usize = out[start..].iter().map(|&byte| usize::from(byte == 0)).sum();
    ensure!(nuls == count, Value, "a string has a NUL character, which DolphinDB's cannot hold");
    Ok(())
}
