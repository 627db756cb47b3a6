//! Gathers single rows into a batch.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, ListArray, StringArray,
    UInt64Array, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;

use super::body::Writer;
use super::packer::check_size;
use super::{Batch, Packer, fixed_bytes};
use crate::convert::to_type;
use crate::{ColumnType, Result, Schema, ensure, error};

/// One cell of a row. It is read as its column's type, or refused if that would change it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// Also a count of a date, time, timestamp or duration column's unit.
    Int(i64),
    UInt(u64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(&'a [Value<'a>]),
}

macro_rules! value_from {
    ($($variant:ident: $($source:ty),+;)*) => {$($(
        impl<'a> From<$source> for Value<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+)*};
}

value_from! {
    Bool: bool;
    Int: i8, i16, i32, i64, u8, u16, u32;
    UInt: u64;
    Float: f32, f64;
    Text: &'a str;
    Bytes: &'a [u8];
    List: &'a [Value<'a>];
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl Value<'_> {
    /// An array of this one value, as `to`.
    fn to_array(self, to: &ColumnType, zone: Option<&str>) -> Result<ArrayRef> {
        let array: ArrayRef = match (self, to) {
            (Self::Null, _) => return Ok(new_null_array(&to.arrow(), 1)),
            (Self::Bool(value), _) => Arc::new(BooleanArray::from(vec![value])),
            (Self::Int(value), _) => Arc::new(Int64Array::from(vec![value])),
            (Self::UInt(value), _) => Arc::new(UInt64Array::from(vec![value])),
            (Self::Float(value), _) => Arc::new(Float64Array::from(vec![value])),
            (Self::Text(value), _) => Arc::new(StringArray::from(vec![value])),
            (Self::Bytes(value), _) => Arc::new(BinaryArray::from(vec![value])),
            (Self::List(items), ColumnType::List(item)) => {
                let item = if **item == ColumnType::Symbol { &ColumnType::String } else { item };
                let mut arrays = vec![new_null_array(&item.arrow(), 0)];
                for value in items {
                    arrays.push(value.to_array(item, zone)?);
                }
                let field = Field::new_list_field(item.arrow(), true).into();
                let offsets = OffsetBuffer::from_lengths([items.len()]);
                Arc::new(ListArray::new(field, offsets, concat(&arrays)?, None))
            }
            (Self::List(_), _) => return Err(error!(Value, "a list does not fit {to}")),
        };
        to_type(&array, to, zone)
    }
}

fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    Ok(arrow_select::concat::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// How a column's cells wait to be packed.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Integers and times, with the least and greatest that fit.
    Int(i64, i64),
    Float32,
    Float64,
    Bool,
    /// Which of the schema's symbol columns it is.
    Symbol(usize),
    Text,
    Binary,
    /// Decimals, UUIDs and lists, which wait as arrays of one.
    Other,
}

impl Kind {
    fn of(column_type: &ColumnType, nth_symbol: usize) -> Self {
        use ColumnType::*;
        let signed = |bits: u32| Self::Int(i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
        let unsigned = |bits: u32| Self::Int(0, i64::MAX >> 63_u32.saturating_sub(bits));
        match column_type {
            Int8 => signed(8),
            Int16 => signed(16),
            Int32 | Date => signed(32),
            Int64 | Timestamp(..) | Duration(_) => signed(64),
            UInt8 => unsigned(8),
            UInt16 => unsigned(16),
            UInt32 => unsigned(32),
            UInt64 => unsigned(64),
            Time(unit) => Self::Int(0, 86_400_000_000_000 / unit.nanos() - 1),
            Float32 => Self::Float32,
            Float64 => Self::Float64,
            Bool => Self::Bool,
            Symbol => Self::Symbol(nth_symbol),
            String => Self::Text,
            Binary => Self::Binary,
            Decimal(..) | Uuid | List(_) => Self::Other,
        }
    }
}

struct Cells {
    kind: Kind,
    /// The bytes of each number in a body, or of each offset.
    width: usize,
    /// A word for each row: its bits, its code, or where its bytes end.
    words: Vec<u64>,
    bytes: Vec<u8>,
    arrays: Vec<ArrayRef>,
    null_rows: Vec<usize>,
}

/// Rows that wait to become one batch.
pub struct RowBuilder {
    schema: Schema,
    zone: Option<String>,
    columns: Vec<Cells>,
    /// How many leading columns a row must give.
    required: usize,
    rows: usize,
    bytes: usize,
}

impl RowBuilder {
    /// `zone` is the zone of times that have none.
    pub fn new(schema: &Schema, zone: Option<&str>) -> Self {
        let cells = |(position, column): (usize, &crate::Column)| Cells {
            kind: Kind::of(
                &column.column_type,
                schema.symbols().partition_point(|&p| p < position),
            ),
            width: schema.arrow().field(position).data_type().primitive_width().unwrap_or(4),
            words: Vec::new(),
            bytes: Vec::new(),
            arrays: Vec::new(),
            null_rows: Vec::new(),
        };
        Self {
            schema: schema.clone(),
            zone: zone.map(Into::into),
            columns: schema.columns().iter().enumerate().map(cells).collect(),
            required: schema.columns().iter().rposition(|c| !c.added).map_or(0, |last| last + 1),
            rows: 0,
            bytes: 0,
        }
    }

    /// How many rows wait.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// An upper bound on their packed size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds a row, in column order. A row that is refused leaves no trace.
    #[inline]
    pub fn push(&mut self, row: &[Value], packer: &mut Packer) -> Result<()> {
        if row.len() != self.columns.len() {
            return self.push_padded(row, packer);
        }
        self.push_from((0, 0), row, packer)
    }

    /// Adds a whole row whose first cell, a symbol, is given apart. That must pass `check` if the
    /// packer has yet to see it.
    #[inline]
    pub fn push_after(
        &mut self,
        (first, check): (&str, impl FnOnce() -> Result<()>),
        rest: &[Value],
        packer: &mut Packer,
    ) -> Result<()> {
        assert!(self.columns[0].kind == Kind::Symbol(0) && rest.len() + 1 == self.columns.len());
        let code = packer.interner(0).checked_code(first, check)?;
        self.columns[0].words.push(code.into());
        self.push_from((1, 8 + first.len()), rest, packer)
    }

    /// Adds the rest of a row, of which so many cells and bytes have been added.
    #[inline]
    fn push_from(
        &mut self,
        (first, bytes): (usize, usize),
        rest: &[Value],
        packer: &mut Packer,
    ) -> Result<()> {
        let mut bytes = bytes + 8 * rest.len();
        // Matching by reference reads a value as its caller wrote it, which a copy would wait for.
        for (position, value) in (first..).zip(rest) {
            let cells = &mut self.columns[position];
            let word = match (value, &cells.kind) {
                (&Value::Int(v), &Kind::Int(least, most)) if (least..=most).contains(&v) => {
                    v as u64
                }
                (&Value::Float(value), Kind::Float64) => value.to_bits(),
                (&Value::Text(text), &Kind::Symbol(nth)) if text.len() < 256 => {
                    bytes += text.len();
                    packer.interner(nth).code(text).into()
                }
                _ => {
                    let word = self.other_word(position, value, &mut bytes, packer)?;
                    self.columns[position].words.push(word);
                    continue;
                }
            };
            cells.words.push(word);
        }
        self.rows += 1;
        self.bytes += bytes;
        Ok(())
    }

    #[cold]
    fn push_padded(&mut self, row: &[Value], packer: &mut Packer) -> Result<()> {
        ensure!(
            (self.required..self.columns.len()).contains(&row.len()),
            Schema,
            "the row has {} values, but the columns are {}",
            row.len(),
            self.schema
        );
        let mut row = row.to_vec();
        row.resize(self.columns.len(), Value::Null);
        self.push(&row, packer)
    }

    /// The word for a cell of a less common kind. It takes the row back if the cell is refused.
    #[inline(never)]
    fn other_word(
        &mut self,
        position: usize,
        &value: &Value,
        bytes: &mut usize,
        packer: &mut Packer,
    ) -> Result<u64> {
        let column = &self.schema.columns()[position];
        let cells = &mut self.columns[position];
        let word = cells.word(value, &column.column_type, self.zone.as_deref(), bytes, packer);
        word.map_err(|error| {
            self.columns.iter_mut().for_each(|cells| cells.truncate(self.rows));
            error.within(format_args!("column {:?}", column.name))
        })
    }

    /// Packs the rows that wait, and starts again.
    pub fn finish(&mut self, packer: &mut Packer) -> Result<Batch> {
        if self.rows == 0 {
            return Ok(Batch::empty(&self.schema));
        }
        let (rows, width) = (std::mem::take(&mut self.rows), self.columns.len());
        let size: usize = self.columns.iter().map(|cells| cells.size(packer)).sum();
        self.bytes = 0;
        let mut body = Writer::new(width, size + 8);
        for cells in &mut self.columns {
            cells.write(&mut body, packer)?;
            cells.truncate(0);
        }
        packer.finish((rows, width), body.finish(), packer.dictionary_bytes())
    }
}

/// What the rows before a large one may add to its batch.
const ROOM_FOR_OTHER_ROWS: usize = 4 << 20;

impl Cells {
    /// `bytes` is the size of the row so far.
    fn word(
        &mut self,
        value: Value,
        to: &ColumnType,
        zone: Option<&str>,
        bytes: &mut usize,
        packer: &mut Packer,
    ) -> Result<u64> {
        let mut grow = |more: usize| {
            *bytes += more;
            check_size(1, *bytes + ROOM_FOR_OTHER_ROWS)
        };
        Ok(match (self.kind, value) {
            (Kind::Other, _) => {
                let array = value.to_array(to, zone)?;
                grow(array.to_data().get_slice_memory_size()?)?;
                self.arrays.push(array);
                0
            }
            (_, Value::Null) => {
                self.null_rows.push(self.words.len());
                self.bytes.len() as u64
            }
            (Kind::Bool, Value::Bool(value)) => value.into(),
            (Kind::Int(0, i64::MAX), Value::UInt(value)) => value,
            (Kind::Int(_, most), Value::UInt(value)) if value <= most as u64 => value,
            (Kind::Float32, Value::Float(v)) if v as f32 as f64 == v => (v as f32).to_bits().into(),
            (Kind::Symbol(nth), Value::Text(text)) => {
                grow(text.len())?;
                packer.interner(nth).code(text).into()
            }
            (Kind::Text, Value::Text(text)) => self.append(text.as_bytes(), grow)?,
            (Kind::Binary, Value::Bytes(bytes)) => self.append(bytes, grow)?,
            (kind, _) => {
                let to = if *to == ColumnType::Symbol { &ColumnType::String } else { to };
                let array = value.to_array(to, zone)?;
                let value = match kind {
                    _ if array.is_null(0) => Value::Null,
                    Kind::Bool => Value::Bool(array.as_boolean().value(0)),
                    Kind::Symbol(_) | Kind::Text => Value::Text(array.as_string::<i32>().value(0)),
                    Kind::Binary => Value::Bytes(array.as_binary::<i32>().value(0)),
                    _ => {
                        let bytes = fixed_bytes(&array).expect("the other kinds are numbers").0;
                        return Ok(super::Cells::word(bytes));
                    }
                };
                self.word(value, to, zone, bytes, packer)?
            }
        })
    }

    fn append(&mut self, bytes: &[u8], mut grow: impl FnMut(usize) -> Result<()>) -> Result<u64> {
        grow(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(self.bytes.len() as u64)
    }

    fn truncate(&mut self, rows: usize) {
        self.words.truncate(rows);
        self.arrays.truncate(rows);
        self.null_rows.truncate(self.null_rows.partition_point(|&row| row < rows));
        if !self.bytes.is_empty() {
            self.bytes.truncate(self.words.last().map_or(0, |&end| end as usize));
        }
    }

    /// About how much room the column takes in a body.
    fn size(&self, packer: &mut Packer) -> usize {
        self.words.len() * self.width(packer) + self.bytes.len() + 8
    }

    fn width(&self, packer: &mut Packer) -> usize {
        if let Kind::Symbol(nth) = self.kind { packer.code_width(nth) } else { self.width }
    }

    fn write(&self, body: &mut Writer, packer: &mut Packer) -> Result<()> {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = vec![true; self.words.len()];
            self.null_rows.iter().for_each(|&row| valid[row] = false);
            NullBuffer::from(valid)
        });
        let words = self.words.iter().copied();
        match self.kind {
            Kind::Other => body.array(&concat(&self.arrays)?),
            Kind::Bool => {
                body.array(&BooleanArray::new(words.map(|word| word != 0).collect(), nulls))
            }
            Kind::Text | Kind::Binary => {
                let ends = std::iter::once(0).chain(words.map(|end| end as i32)).collect();
                body.array(&BinaryArray::new(
                    OffsetBuffer::new(ends),
                    self.bytes.as_slice().into(),
                    nulls,
                ));
            }
            Kind::Int(..) | Kind::Float64 => {
                body.numbers(&self.words, (self.width, self.kind == Kind::Float64), nulls.as_ref())
            }
            _ => body.words(&self.words, self.width(packer), nulls.as_ref()),
        }
        Ok(())
    }
}
