//! Reads a body, which may be malformed.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray,
    PrimitiveArray, StringArray, downcast_primitive,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::{DataType, FieldRef};

use super::{HAS_NULLS, narrow, step_bytes, width};
use crate::{Batch, ColumnType, Error, Result, Schema, convert, error};

/// A column of symbol codes.
pub(crate) struct Codes<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) width: usize,
    pub(crate) nulls: Option<NullBuffer>,
}

/// A batch whose body is sound, but for its symbol codes, which repacking checks.
pub struct Checked<'a> {
    pub(crate) batch: &'a Batch,
    /// Each symbol column's position, and its place in the body.
    pub(crate) symbols: Vec<(usize, Range<usize>, Codes<'a>)>,
}

impl Batch {
    /// Checks that the body is exactly the first columns of `schema`, with values that they can
    /// hold. Plain numbers can be anything, so only their room is checked.
    pub fn check(&self, schema: &Schema) -> Result<Checked<'_>> {
        let mut reader = Reader { body: &self.body, at: 0 };
        let (tags, mut symbols) = (reader.skip(self.width)?, Vec::new());
        let columns = schema.columns().iter().zip(schema.arrow().fields());
        for (position, ((column, field), &tag)) in columns.zip(tags).enumerate() {
            let (start, rows) = (reader.at, self.rows);
            match (&column.column_type, field.data_type().primitive_width()) {
                (ColumnType::Symbol, _) => {
                    narrow_steps(field.data_type(), tag)?;
                    let (nulls, width) = (reader.nulls(tag, rows)?, code_width(tag));
                    let codes = Codes { bytes: reader.skip(rows * width)?, width, nulls };
                    symbols.push((position, start..reader.at, codes));
                }
                (ColumnType::Decimal(..) | ColumnType::Time(_), _) | (_, None) => {
                    convert::check(
                        &reader.array(field.data_type(), tag, rows)?,
                        &column.column_type,
                    )
                    .map_err(|error| error.within(format_args!("column {:?}", column.name)))?;
                }
                _ => reader.pass(field.data_type(), tag, rows)?,
            }
        }
        match reader.at == self.body.len() {
            true => Ok(Checked { batch: self, symbols }),
            false => Err(malformed("it is longer than its rows need")),
        }
    }

    /// Where in the body each column begins.
    pub fn column_starts(&self, schema: &Schema) -> Result<Vec<u32>> {
        let mut reader = Reader { body: &self.body, at: 0 };
        let columns = schema.arrow().fields().iter().zip(reader.skip(self.width)?);
        let start = |(field, &tag): (&FieldRef, _)| {
            let start = reader.at as u32;
            reader.pass(field.data_type(), tag, self.rows).map(|()| start)
        };
        columns.map(start).collect()
    }
}

fn code_width(tag: u8) -> usize {
    if matches!(width(tag), 1 | 2) { width(tag) } else { 4 }
}

/// The bytes in each step of a narrow column.
#[inline]
fn narrow_steps(data_type: &DataType, tag: u8) -> Result<Option<usize>> {
    let Some(step_bytes) = step_bytes(tag) else { return Ok(None) };
    match data_type.primitive_width() == Some(width(tag)) && width(tag) > step_bytes.max(2) {
        true => Ok(Some(step_bytes)),
        false => Err(malformed("a column cannot be narrow")),
    }
}

pub(crate) fn unpack(batch: &Batch, schema: &Schema) -> Result<Vec<ArrayRef>> {
    let mut reader = Reader { body: &batch.body, at: 0 };
    let tags = reader.skip(batch.width)?;
    let mut arrays = Vec::with_capacity(schema.columns().len());
    for (field, &tag) in schema.arrow().fields().iter().zip(tags) {
        arrays.push(reader.array(field.data_type(), tag, batch.rows)?);
    }
    Ok(arrays)
}

pub(crate) fn pick(batch: &Batch, schema: &Schema, positions: &[usize]) -> Result<Vec<ArrayRef>> {
    let mut reader = Reader { body: &batch.body, at: 0 };
    let tags = reader.skip(batch.width)?;
    let mut arrays = Vec::with_capacity(positions.len());
    for (position, (field, &tag)) in schema.arrow().fields().iter().zip(tags).enumerate() {
        match positions.get(arrays.len()) {
            None => break,
            Some(&next) if next == position => {
                arrays.push(reader.array(field.data_type(), tag, batch.rows)?);
            }
            Some(_) if batch.thin => {}
            Some(_) => reader.pass(field.data_type(), tag, batch.rows)?,
        }
    }
    Ok(arrays)
}

#[cold]
fn malformed(what: impl std::fmt::Display) -> Error {
    error!(Protocol, "a batch is malformed: {what}")
}

struct Reader<'a> {
    body: &'a Buffer,
    at: usize,
}

impl<'a> Reader<'a> {
    fn skip(&mut self, length: usize) -> Result<&'a [u8]> {
        let piece = self.body.get(self.at..self.at + length);
        self.at += length.next_multiple_of(8);
        piece.ok_or_else(|| malformed("it is shorter than its rows need"))
    }

    fn bytes(&mut self, length: usize) -> Result<Buffer> {
        let at = self.at;
        self.skip(length).map(|_| self.body.slice_with_length(at, length))
    }

    fn nulls(&mut self, tag: u8, rows: usize) -> Result<Option<NullBuffer>> {
        (tag & HAS_NULLS != 0).then(|| self.bits(rows).map(NullBuffer::new)).transpose()
    }

    fn bits(&mut self, rows: usize) -> Result<BooleanBuffer> {
        Ok(BooleanBuffer::new(self.bytes(rows.div_ceil(8))?, 0, rows))
    }

    fn values<T: ArrowNativeType>(&mut self, count: usize) -> Result<ScalarBuffer<T>> {
        let bytes = self.bytes(count * size_of::<T>())?;
        let aligned = bytes.as_ptr().cast::<T>().is_aligned();
        Ok(if aligned { bytes } else { Buffer::from_slice_ref(bytes.as_slice()) }.into())
    }

    /// The offsets of `rows` values, and the length of all that they cover.
    fn offsets(&mut self, rows: usize) -> Result<(OffsetBuffer<i32>, usize)> {
        let offsets = self.values::<i32>(rows + 1)?;
        let falls = offsets.iter().zip(&offsets[1..]).fold(false, |any, (a, b)| any | (a > b));
        if offsets[0] != 0 || falls {
            return Err(malformed("its offsets are out of order"));
        }
        let length = offsets[rows] as usize;
        // SAFETY: there is at least one offset, the first is zero, and none is below the last.
        Ok((unsafe { OffsetBuffer::new_unchecked(offsets) }, length))
    }

    /// Goes past a column without looking at its values.
    fn pass(&mut self, data_type: &DataType, tag: u8, rows: usize) -> Result<()> {
        self.skip(if tag & HAS_NULLS == 0 { 0 } else { rows.div_ceil(8) })?;
        let length = match (data_type, data_type.primitive_width()) {
            _ if let Some(step_bytes) = narrow_steps(data_type, tag)? => {
                narrow::HEADER_BYTES + rows * step_bytes
            }
            (_, Some(width)) => rows * width,
            (DataType::Dictionary(..), _) => rows * code_width(tag),
            (DataType::FixedSizeBinary(width), _) => rows * *width as usize,
            (DataType::Boolean, _) => rows.div_ceil(8),
            _ => u32::from_le_bytes(self.skip(4 * (rows + 1))?.as_chunks().0[rows]) as usize,
        };
        let DataType::List(item) = data_type else { return self.skip(length).map(drop) };
        let tag = self.items_tag()?;
        self.pass(item.data_type(), tag, length)
    }

    fn items_tag(&mut self) -> Result<u8> {
        let tag = self.skip(1)?[0];
        narrow_steps(&DataType::Null, tag).map(|_| tag)
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        (rows, step_bytes): (usize, Option<usize>),
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let values = match step_bytes {
            Some(bytes) => {
                let (header, steps) = (self.skip(narrow::HEADER_BYTES)?, self.skip(rows * bytes)?);
                let widened = narrow::widen(data_type, header, steps, bytes);
                widened.ok_or_else(|| malformed("a column cannot be widened"))?.into()
            }
            None => self.values(rows)?,
        };
        let array = PrimitiveArray::<T>::new(values, nulls);
        Ok(Arc::new(array.with_data_type(data_type.clone())))
    }

    fn array(&mut self, data_type: &DataType, tag: u8, rows: usize) -> Result<ArrayRef> {
        let step_bytes = narrow_steps(data_type, tag)?;
        let data_type = match (data_type, code_width(tag)) {
            (DataType::Dictionary(..), 1) => &DataType::UInt8,
            (DataType::Dictionary(..), 2) => &DataType::UInt16,
            (DataType::Dictionary(..), _) => &DataType::UInt32,
            _ => data_type,
        };
        let nulls = self.nulls(tag, rows)?;
        macro_rules! primitive {
            ($t:ty) => {
                return self.primitive::<$t>(data_type, (rows, step_bytes), nulls)
            };
        }
        Ok(downcast_primitive! {
            data_type => (primitive),
            DataType::Boolean => Arc::new(BooleanArray::new(self.bits(rows)?, nulls)),
            DataType::FixedSizeBinary(width) => {
                let bytes = self.bytes(rows * *width as usize)?;
                Arc::new(FixedSizeBinaryArray::try_new(*width, bytes, nulls).map_err(malformed)?)
            }
            DataType::List(item) => {
                let (offsets, length) = self.offsets(rows)?;
                let tag = self.items_tag()?;
                let items = self.array(item.data_type(), tag, length)?;
                let list = ListArray::try_new(item.clone(), offsets, items, nulls);
                Arc::new(list.map_err(malformed)?)
            }
            DataType::Utf8 => {
                let (offsets, length) = self.offsets(rows)?;
                let text = StringArray::try_new(offsets, self.bytes(length)?, nulls);
                Arc::new(text.map_err(malformed)?)
            }
            _ => {
                let (offsets, length) = self.offsets(rows)?;
                let binary = BinaryArray::try_new(offsets, self.bytes(length)?, nulls);
                Arc::new(binary.map_err(malformed)?)
            }
        })
    }
}
