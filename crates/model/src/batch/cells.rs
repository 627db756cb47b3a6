//! Columns as plain bytes.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, downcast_primitive_array};
use arrow_buffer::{ArrowNativeType, ToByteSlice};
use arrow_schema::DataType;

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

/// The bytes of each value of an unpacked column, for hashing and comparing.
pub enum Cells<'a> {
    /// Values of one width, end to end.
    Fixed(&'a [u8], usize),
    /// Values between offsets.
    Varying(&'a [i32], &'a [u8]),
}

impl<'a> Cells<'a> {
    /// `None` for Booleans and lists.
    pub fn of(array: &'a dyn Array) -> Option<Self> {
        match array.data_type() {
            DataType::Utf8 => {
                let text = array.as_string::<i32>();
                Some(Self::Varying(text.value_offsets(), text.value_data()))
            }
            DataType::Binary => {
                let binary = array.as_binary::<i32>();
                Some(Self::Varying(binary.value_offsets(), binary.value_data()))
            }
            _ => fixed_bytes(array).map(|(bytes, width)| Self::Fixed(bytes, width)),
        }
    }

    /// Up to eight bytes as a number.
    #[inline]
    pub fn word(bytes: &[u8]) -> u64 {
        bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    /// The bytes of one value. Those of a null mean nothing.
    #[inline]
    pub fn get(&self, row: usize) -> &'a [u8] {
        match *self {
            Self::Fixed(bytes, width) => &bytes[row * width..][..width],
            Self::Varying(ends, bytes) => &bytes[ends[row] as usize..ends[row + 1] as usize],
        }
    }
}

/// About how much memory a column takes, not counting the rest of what it is a slice of.
pub fn column_bytes(column: &dyn Array) -> usize {
    if let Some(width) = column.data_type().primitive_width() {
        return width * column.len();
    }
    if let Some(symbols) = column.as_dictionary_opt::<Int32Type>() {
        // A dictionary with more symbols than rows is surely shared with other batches.
        let text = symbols.values();
        return 4 * column.len()
            + column_bytes(text) / text.len().max(1) * text.len().min(column.len());
    }
    match Cells::of(column) {
        Some(Cells::Fixed(bytes, _)) => bytes.len(),
        Some(Cells::Varying(ends, _)) => (ends[column.len()] - ends[0]) as usize + 4 * ends.len(),
        None => column.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// As `map` and `collect`, whose loop would lie outside the caller and so lack its wider instructions.
#[inline(always)]
pub(super) fn mapped<F: Copy, T>(from: &[F], each: impl Fn(F) -> T) -> Vec<T> {
    let mut all = Vec::with_capacity(from.len());
    for (room, &from) in all.spare_capacity_mut().iter_mut().zip(from) {
        room.write(each(from));
    }
    // SAFETY: one value has been written for each that was given.
    unsafe { all.set_len(from.len()) };
    all
}
