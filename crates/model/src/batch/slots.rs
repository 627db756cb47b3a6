//! A column whose values can be replaced one by one.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, BinaryArray, DictionaryArray, make_array, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_cast::cast;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use arrow_select::concat::concat;
use serde::{Deserialize, Serialize};

use super::dictionary::spelled_bytes;
use super::{Batch, Cells, Symbols, column_bytes, fixed_bytes};
use crate::{Column, ColumnType, Result, Schema, ensure};

/// Symbols that take more than this, and hardly repeat, are kept as plain text until they do.
/// A dictionary of them would save nothing, and miss the processor's cache for every value.
const PLAIN_BYTES: usize = 2 << 20;

/// Values in numbered slots. It takes its type from the first that it is given, and copies them,
/// so it keeps no batch alive. A slot that was never set is null.
#[derive(Default, Serialize, Deserialize)]
pub struct Slots {
    valid: Vec<bool>,
    values: Option<(ColumnType, Values)>,
    /// What keeping symbols as plain text has cost so far, where they did repeat.
    #[serde(skip)]
    wasted_bytes: usize,
}

#[derive(Serialize, Deserialize)]
enum Values {
    /// The width of each value, and all of them end to end.
    Fixed(usize, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Each value, and their bytes in all. A list is packed as a batch of one row.
    Varying(Vec<Cell>, usize),
    /// Codes, their text, and its size when it last had no unused symbol.
    Symbols(Vec<u32>, Box<Symbols>, usize),
}

#[derive(Default, Serialize, Deserialize)]
struct Cell(#[serde(with = "serde_bytes")] Box<[u8]>);

/// Runs `$body` with the constant `$n` equal to `$width`, so that values move as whole words.
macro_rules! with_width {
    ($width:expr, $n:ident => $body:expr) => {
        with_width!($width, $n => $body; 1 2 4 8 16)
    };
    ($width:expr, $n:ident => $body:expr; $($each:literal)*) => {
        match $width {
            $($each => { const $n: usize = $each; $body })*
            _ => unreachable!("no column type has another width"),
        }
    };
}

fn stored(column_type: &ColumnType) -> DataType {
    if *column_type == ColumnType::Bool { DataType::UInt8 } else { column_type.arrow() }
}

fn as_type(array: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array),
        (DataType::Binary, DataType::Dictionary(..)) => {
            let (mut symbols, mut codes) = (Symbols::default(), Vec::new());
            symbols.encode(&cast(&array, &DataType::Utf8)?, &mut codes)?;
            symbols.attach(codes, array.nulls().cloned())
        }
        _ => Ok(cast(&array, to)?),
    }
}

/// The size of symbols as plain text.
fn spelled_size(symbols: &DictionaryArray<Int32Type>) -> usize {
    let codes = symbols.keys_iter().flatten();
    4 * symbols.len() + spelled_bytes(codes, symbols.values().as_string()).unwrap_or(0)
}

impl Slots {
    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.valid.len()
            + self.values.as_ref().map_or(0, |(_, values)| match values {
                Values::Fixed(_, bytes) => bytes.len(),
                Values::Varying(cells, bytes) => 24 * cells.len() + bytes,
                Values::Symbols(codes, symbols, _) => 4 * codes.len() + 2 * symbols.bytes(),
            })
    }

    /// Puts the nth value of `array` in the nth of `slots`.
    pub fn set(&mut self, slots: &[u32], array: &ArrayRef) -> Result<()> {
        if let (Some((_, Values::Varying(..))), Some(symbols)) =
            (&self.values, array.as_dictionary_opt())
        {
            self.wasted_bytes += spelled_size(symbols).saturating_sub(2 * column_bytes(array));
            if 2 * self.wasted_bytes > self.bytes() {
                self.keep_as(array.data_type())?;
            }
        }
        self.put(slots, array)?;
        self.drop_unused_symbols()
    }

    fn keep_as(&mut self, to: &DataType) -> Result<()> {
        let (slots, mut other) = (Vec::from_iter(0..self.valid.len() as u32), Self::default());
        other.put(&slots, &self.get(&slots, to)?)?;
        *self = other;
        Ok(())
    }

    fn put(&mut self, slots: &[u32], array: &ArrayRef) -> Result<()> {
        let (column_type, values) = match &mut self.values {
            Some(typed) => typed,
            none => none.insert(Values::new(array.data_type())?),
        };
        let array = as_type(array.clone(), &stored(column_type))?;
        let needed = slots.iter().max().map_or(0, |&last| last as usize + 1);
        self.valid.resize(self.valid.len().max(needed), false);
        let (valid, nulls) = (&mut self.valid[..], array.logical_nulls());
        match &nulls {
            Some(nulls) => slots.iter().zip(nulls).for_each(|(&at, is)| valid[at as usize] = is),
            None => slots.iter().for_each(|&at| valid[at as usize] = true),
        }
        values.set(slots, &array, valid.len())
    }

    /// Makes a slot null.
    pub fn clear(&mut self, slot: u32) {
        let Some(valid) = self.valid.get_mut(slot as usize) else { return };
        *valid = false;
        if let Some((_, Values::Varying(cells, bytes))) = &mut self.values {
            *bytes -= std::mem::take(&mut cells[slot as usize]).0.len();
        }
    }

    /// The values in `slots`, as an array of type `to`.
    pub fn get(&self, slots: &[u32], to: &DataType) -> Result<ArrayRef> {
        let is_valid = |row: usize| self.valid.get(slots[row] as usize).is_some_and(|&is| is);
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(slots.len(), is_valid));
        match &self.values {
            Some((column_type, values)) if nulls.null_count() < slots.len() => {
                let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
                as_type(values.get(slots, nulls, column_type)?, to)
            }
            _ => Ok(new_null_array(to, slots.len())),
        }
    }

    /// It waits until enough new text has come to pay for reading every slot.
    fn drop_unused_symbols(&mut self) -> Result<()> {
        let Some((_, Values::Symbols(codes, symbols, before))) = &mut self.values else {
            return Ok(());
        };
        if symbols.bytes() > 2 * *before + 4 * codes.len() + (64 << 10) {
            let all = symbols.attach(std::mem::take(codes), Some(self.valid[..].into()))?;
            **symbols = Symbols::default();
            symbols.encode(&all, codes)?;
            *before = symbols.bytes();
            if *before > PLAIN_BYTES && spelled_size(all.as_dictionary()) < 2 * *before {
                return self.keep_as(&DataType::Utf8);
            }
        }
        Ok(())
    }
}

impl Values {
    fn new(arrow: &DataType) -> Result<(ColumnType, Self)> {
        let column_type = ColumnType::from_arrow(arrow)?;
        let values = match (&column_type, stored(&column_type).primitive_width()) {
            (ColumnType::Symbol, _) => Self::Symbols(Vec::new(), Box::default(), 0),
            (ColumnType::Uuid, _) => Self::Fixed(16, Vec::new()),
            (_, Some(width)) => Self::Fixed(width, Vec::new()),
            (_, None) => Self::Varying(Vec::new(), 0),
        };
        Ok((column_type, values))
    }

    fn set(&mut self, slots: &[u32], array: &ArrayRef, length: usize) -> Result<()> {
        match self {
            Self::Fixed(width, bytes) => {
                bytes.resize(length * *width, 0);
                let from = fixed_bytes(array).map_or(&[][..], |fixed| fixed.0);
                with_width!(*width, N => {
                    scatter(from.as_chunks::<N>().0, slots, bytes.as_chunks_mut().0)
                });
            }
            Self::Varying(cells, bytes) => {
                cells.resize_with(length, Cell::default);
                let plain = Cells::of(array);
                for (row, &slot) in slots.iter().enumerate() {
                    let cell: Box<[u8]> = match &plain {
                        Some(plain) => plain.get(row).into(),
                        None => Batch::pack(&[array.slice(row, 1)], Arc::default()).body[..].into(),
                    };
                    *bytes += cell.len();
                    *bytes -= std::mem::replace(&mut cells[slot as usize].0, cell).len();
                }
            }
            Self::Symbols(codes, symbols, _) => {
                codes.resize(length, 0);
                let mut from = Vec::with_capacity(slots.len());
                symbols.encode(array, &mut from)?;
                scatter(&from, slots, codes);
            }
        }
        Ok(())
    }

    fn get(&self, slots: &[u32], nulls: Option<NullBuffer>, of: &ColumnType) -> Result<ArrayRef> {
        match self {
            Self::Fixed(width, bytes) => {
                let mut to = MutableBuffer::from_len_zeroed(slots.len() * width);
                with_width!(*width, N => {
                    gather(bytes.as_chunks::<N>().0, slots, to.as_chunks_mut().0)
                });
                let data = ArrayData::builder(stored(of)).len(slots.len()).nulls(nulls);
                Ok(make_array(data.add_buffer(to.into()).build()?))
            }
            Self::Symbols(codes, symbols, _) => {
                let mut to = vec![0; slots.len()];
                gather(codes, slots, &mut to);
                symbols.attach(to, nulls)
            }
            Self::Varying(cells, _) => {
                let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                let cell = |row: usize| is_valid(row).then(|| &*cells[slots[row] as usize].0);
                let bytes: usize = (0..slots.len()).filter_map(cell).map(<[u8]>::len).sum();
                ensure!(bytes < 1 << 31, Limit, "a column may change by at most 2 GiB in a cycle");
                let cells: ArrayRef = Arc::new((0..slots.len()).map(cell).collect::<BinaryArray>());
                if matches!(of, ColumnType::List(_)) {
                    lists(cells.as_binary(), of)
                } else {
                    Ok(cells)
                }
            }
        }
    }
}

fn scatter<T: Copy>(from: &[T], slots: &[u32], to: &mut [T]) {
    from.iter().zip(slots).for_each(|(&value, &slot)| to[slot as usize] = value);
}

fn gather<T: Copy>(from: &[T], slots: &[u32], to: &mut [T]) {
    for (to, &slot) in to.iter_mut().zip(slots) {
        if let Some(&value) = from.get(slot as usize) {
            *to = value;
        }
    }
}

fn lists(cells: &BinaryArray, of: &ColumnType) -> Result<ArrayRef> {
    let schema = Schema::new(vec![Column::new("list", of.clone())])?;
    let list = |cell: Option<&[u8]>| match cell {
        Some(body) => {
            Ok(Batch::new(1, 1, Buffer::from(body), Arc::default()).unpack(&schema)?.remove(0))
        }
        None => Ok(new_null_array(&of.arrow(), 1)),
    };
    let lists = cells.iter().map(list).collect::<Result<Vec<_>>>()?;
    Ok(concat(&lists.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}
