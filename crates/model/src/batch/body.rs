//! The layout of a batch's body.
//!
//! One tag byte for each column, then each column's Arrow buffers, every piece padded to eight
//! bytes. Lengths follow from the types and the row count, so none is stored. A column is its
//! validity bits if it has nulls, then its values; text and lists have offsets before their values,
//! and a list's items have a tag of their own. Numbers are little-endian.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, FixedSizeBinaryArray,
    ListArray, PrimitiveArray, StringArray, downcast_primitive, downcast_primitive_array,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer, ToByteSlice,
};
use arrow_schema::DataType;

use super::Batch;
use crate::{Error, Result, Schema, error};

const _: () = assert!(cfg!(target_endian = "little"), "bodies hold Arrow's native buffers");

/// The tag bit of a column with nulls. The bits above it hold the width of a fixed-width value.
const HAS_NULLS: u8 = 1;

/// The values of a fixed-width array, and the bytes in each.
pub fn fixed_bytes(array: &dyn Array) -> Option<(&[u8], usize)> {
    fn bytes<T: ArrowNativeType>(values: &[T]) -> Option<(&[u8], usize)> {
        Some((values.to_byte_slice(), size_of::<T>()))
    }
    downcast_primitive_array! {
        array => bytes(array.values()),
        DataType::FixedSizeBinary(width) => {
            let values = array.as_fixed_size_binary().value_data();
            Some((&values[..array.len() * *width as usize], *width as usize))
        }
        _ => None
    }
}

pub(super) fn code_widths(batch: &Batch) -> impl Iterator<Item = u8> {
    batch.body.iter().take(batch.width).map(|tag| tag >> 1)
}

pub(super) fn pack(columns: &[ArrayRef]) -> Buffer {
    let mut pieces = Vec::with_capacity(2 * columns.len() + 1);
    pieces.push(Cow::default());
    pieces[0] = columns.iter().map(|column| take_apart(column, &mut pieces)).collect();
    let mut body = Vec::with_capacity(pieces.iter().map(|p| p.len().next_multiple_of(8)).sum());
    for piece in pieces {
        body.extend_from_slice(&piece);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    Buffer::from_vec(body)
}

/// Adds the array's buffers to `pieces`, and returns its tag.
fn take_apart<'a>(array: &'a dyn Array, pieces: &mut Vec<Cow<'a, [u8]>>) -> u8 {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    pieces.extend(nulls.map(|nulls| bits(nulls.inner())));
    let mut width = 0;
    match super::Cells::of(array) {
        Some(super::Cells::Fixed(bytes, each)) => {
            width = each as u8;
            pieces.push(bytes.into());
        }
        Some(super::Cells::Varying(offsets, bytes)) => {
            let used = rebase(offsets, pieces);
            pieces.push(bytes[used].into());
        }
        None => match array.as_list_opt::<i32>() {
            Some(list) => {
                let used = rebase(list.value_offsets(), pieces);
                pieces.push(pack(&[list.values().slice(used.start, used.len())]).to_vec().into());
            }
            None => pieces.push(bits(array.as_boolean().values())),
        },
    }
    width << 1 | if nulls.is_some() { HAS_NULLS } else { 0 }
}

fn bits(bits: &BooleanBuffer) -> Cow<'static, [u8]> {
    bits.sliced()[..bits.len().div_ceil(8)].to_vec().into()
}

/// Adds offsets that start at zero to `pieces`, and returns the range of values that they cover.
fn rebase<'a>(offsets: &'a [i32], pieces: &mut Vec<Cow<'a, [u8]>>) -> std::ops::Range<usize> {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    pieces.push(match first {
        0 => offsets.to_byte_slice().into(),
        _ => offsets.iter().flat_map(|offset| (offset - first).to_le_bytes()).collect(),
    });
    first as usize..last as usize
}

pub(super) fn unpack(batch: &Batch, schema: &Schema) -> Result<Vec<ArrayRef>> {
    let mut reader = Reader { body: &batch.body, at: 0 };
    let tags = reader.bytes(batch.width)?;
    let mut arrays = Vec::with_capacity(schema.columns().len());
    for (field, &tag) in schema.arrow().fields().iter().zip(tags.iter()) {
        arrays.push(reader.array(field.data_type(), tag, batch.rows)?);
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

impl Reader<'_> {
    fn bytes(&mut self, length: usize) -> Result<Buffer> {
        if self.at + length > self.body.len() {
            return Err(malformed("it is shorter than its rows need"));
        }
        let piece = self.body.slice_with_length(self.at, length);
        self.at += length.next_multiple_of(8);
        Ok(piece)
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

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        rows: usize,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        let array = PrimitiveArray::<T>::new(self.values(rows)?, nulls);
        Ok(Arc::new(array.with_data_type(data_type.clone())))
    }

    fn array(&mut self, data_type: &DataType, tag: u8, rows: usize) -> Result<ArrayRef> {
        let data_type = match (data_type, tag >> 1) {
            (DataType::Dictionary(..), 1) => &DataType::UInt8,
            (DataType::Dictionary(..), 2) => &DataType::UInt16,
            (DataType::Dictionary(..), _) => &DataType::UInt32,
            _ => data_type,
        };
        let nulls = (tag & HAS_NULLS != 0).then(|| self.bits(rows)).transpose()?;
        let nulls = nulls.map(NullBuffer::new);
        macro_rules! primitive {
            ($t:ty) => {
                return self.primitive::<$t>(data_type, rows, nulls)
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
                let tag = self.bytes(1)?[0];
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
