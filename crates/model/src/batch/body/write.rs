//! Writes a body, column by column.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ToByteSlice};

use super::narrow::{LEAST_ROWS, Numbers};
use super::{HAS_NULLS, NARROW_SHIFT};
use crate::batch::Cells;

/// The room that a column takes, at most; that of a list is only a guess.
pub(crate) fn size(array: &dyn Array) -> usize {
    let values = match Cells::of(array) {
        Some(Cells::Fixed(bytes, _)) => bytes.len(),
        Some(Cells::Varying(ends, _)) => 4 * ends.len() + (ends[ends.len() - 1] - ends[0]) as usize,
        None if array.as_boolean_opt().is_some() => array.len() / 8,
        None => 4 * array.len(),
    };
    values + array.nulls().map_or(0, |nulls| nulls.len() / 8) + 32
}

pub(crate) struct Writer {
    bytes: Vec<u8>,
    /// The next column, which is also the place of its tag.
    column: usize,
}

impl Writer {
    pub(crate) fn new(width: usize, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity.max(width + 8));
        bytes.resize(width.next_multiple_of(8), 0);
        Self { bytes, column: 0 }
    }

    pub(crate) fn finish(mut self) -> Buffer {
        // A memory table's bound counts only the bytes in use.
        if self.bytes.capacity() > self.bytes.len() + self.bytes.len() / 4 + 256 {
            self.bytes.shrink_to_fit();
        }
        Buffer::from_vec(self.bytes)
    }

    fn end_column(&mut self, tag: u8) {
        self.bytes[self.column] = tag;
        self.column += 1;
    }

    fn pad(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.pad();
    }

    fn bits(&mut self, bits: &BooleanBuffer) {
        self.put(&bits.sliced()[..bits.len().div_ceil(8)]);
    }

    /// Begins a column with its nulls, and returns its tag.
    fn begin(&mut self, nulls: Option<&NullBuffer>, width: usize) -> u8 {
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        nulls.inspect(|nulls| self.bits(nulls.inner()));
        (width as u8) << 1 | if nulls.is_some() { HAS_NULLS } else { 0 }
    }

    /// Adds columns that are packed already.
    pub(crate) fn copy(&mut self, tags: &[u8], bytes: &[u8]) {
        tags.iter().for_each(|&tag| self.end_column(tag));
        self.put(bytes);
    }

    pub(crate) fn array(&mut self, array: &dyn Array) {
        let tag = self.values(array, array.len() >= LEAST_ROWS);
        self.end_column(tag);
    }

    /// Adds the numbers if they narrow, and returns the bits of the tag that say so.
    fn narrow(&mut self, numbers: Numbers) -> Option<u8> {
        let step_bytes = numbers.narrow(&mut self.bytes)?;
        self.pad();
        Some((1 + step_bytes.ilog2() as u8) << NARROW_SHIFT)
    }

    fn values(&mut self, array: &dyn Array, may_narrow: bool) -> u8 {
        let cells = Cells::of(array);
        let width = if let Some(Cells::Fixed(_, width)) = cells { width } else { 0 };
        let tag = self.begin(array.nulls(), width);
        match (cells, array.as_list_opt::<i32>()) {
            (Some(Cells::Fixed(bytes, _)), _) => {
                let numbers = may_narrow.then(|| Numbers::of(array.data_type(), bytes)).flatten();
                match numbers.and_then(|numbers| self.narrow(numbers)) {
                    Some(narrow) => return tag | narrow,
                    None => self.put(bytes),
                }
            }
            (Some(Cells::Varying(offsets, bytes)), _) => {
                let used = self.offsets(offsets);
                self.put(&bytes[used]);
            }
            (None, Some(list)) => {
                let (used, place) = (self.offsets(list.value_offsets()), self.bytes.len());
                self.put(&[0]);
                // Only the tags at the start tell how large a batch is when it is widened.
                self.bytes[place] =
                    self.values(&list.values().slice(used.start, used.len()), false);
            }
            (None, None) => self.bits(array.as_boolean().values()),
        }
        tag
    }

    /// Adds offsets that start at zero, and returns the range of values that they cover.
    fn offsets(&mut self, offsets: &[i32]) -> Range<usize> {
        let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
        match first {
            0 => self.bytes.extend_from_slice(offsets.to_byte_slice()),
            _ => {
                self.bytes.extend(offsets.iter().flat_map(|offset| (offset - first).to_le_bytes()))
            }
        }
        self.pad();
        first as usize..last as usize
    }

    /// As [`words`](Self::words), for the bits of integers or of 64-bit floats.
    pub(crate) fn numbers(
        &mut self,
        words: &[u64],
        (width, are_floats): (usize, bool),
        nulls: Option<&NullBuffer>,
    ) {
        if words.len() >= LEAST_ROWS && width >= 4 {
            let (before, integers) = (self.bytes.len(), bytemuck::cast_slice(words));
            let tag = self.begin(nulls, width);
            let numbers =
                if are_floats { Numbers::Float(words) } else { Numbers::Long(integers, width) };
            match self.narrow(numbers) {
                Some(narrow) => return self.end_column(tag | narrow),
                None => self.bytes.truncate(before),
            }
        }
        self.words(words, width, nulls);
    }

    /// Adds a column of the low `width` bytes of each word.
    pub(crate) fn words<T: Copy + Into<u64>>(
        &mut self,
        words: &[T],
        width: usize,
        nulls: Option<&NullBuffer>,
    ) {
        let tag = self.begin(nulls, width);
        let words = words.iter().map(|&word| word.into());
        match width {
            1 => self.bytes.extend(words.map(|word| word as u8)),
            2 => self.bytes.extend(words.flat_map(|word| (word as u16).to_le_bytes())),
            4 => self.bytes.extend(words.flat_map(|word| (word as u32).to_le_bytes())),
            _ => self.bytes.extend(words.flat_map(u64::to_le_bytes)),
        }
        self.pad();
        self.end_column(tag);
    }

    /// Adds a column whose values `fill` writes in place, unless it gives up.
    pub(crate) fn try_fill(
        &mut self,
        (rows, width): (usize, usize),
        nulls: Option<&NullBuffer>,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        let before = self.bytes.len();
        let (tag, start) = (self.begin(nulls, width), self.bytes.len());
        self.bytes.resize(start + (rows * width).next_multiple_of(8), 0);
        let filled = fill(&mut self.bytes[start..][..rows * width]);
        match filled {
            true => self.end_column(tag),
            false => self.bytes.truncate(before),
        }
        filled
    }
}
