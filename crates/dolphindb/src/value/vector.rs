//! Elements of one type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array, ListArray, StringArray,
    UInt32Array, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{DataType, Field};
use tabletide_model::convert::to_type;
use tabletide_model::{ColumnType, Result};

use super::{Base, Type};
use crate::limits::check_size;

#[derive(Clone)]
pub(crate) struct Vector {
    pub(crate) kind: Type,
    /// Of [`Type::arrow`].
    pub(crate) array: ArrayRef,
}

impl Vector {
    pub(crate) fn new(kind: impl Into<Type>, array: impl Array + 'static) -> Self {
        Self { kind: kind.into(), array: Arc::new(array) }
    }

    pub(crate) fn nulls(kind: impl Into<Type>, rows: usize) -> Self {
        let kind = kind.into();
        Self { kind, array: new_null_array(&kind.arrow(), rows) }
    }

    /// One element as DolphinDB fills a new vector: 0 for a number or a time, and else null.
    pub(crate) fn blank(kind: Type) -> Result<Self> {
        kind.column_type()?;
        match kind.depth == 0 && (kind.base.is_number() || kind.base.is_temporal()) {
            true => Self::ints(vec![0]).to(kind),
            false => Ok(Self::nulls(kind, 1)),
        }
    }

    /// Empty text is DolphinDB's null.
    pub(crate) fn texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let texts = texts.into_iter().map(|text| Some(text).filter(|t| !t.as_ref().is_empty()));
        Self::new(Base::String, texts.collect::<StringArray>())
    }

    pub(crate) fn bools(values: impl Into<BooleanArray>) -> Self {
        Self::new(Base::Bool, values.into())
    }

    pub(crate) fn ints(values: impl Into<Int32Array>) -> Self {
        Self::new(Base::Int, values.into())
    }

    pub(crate) fn longs(values: impl Into<Int64Array>) -> Self {
        Self::new(Base::Long, values.into())
    }

    pub(crate) fn doubles(values: impl Into<Float64Array>) -> Self {
        Self::new(Base::Double, values.into())
    }

    /// Cuts it into rows.
    pub(crate) fn grouped(
        self,
        ends: OffsetBuffer<i32>,
        nulls: Option<NullBuffer>,
    ) -> Result<Self> {
        let items = self.plain()?;
        let field = Field::new_list_field(items.array.data_type().clone(), true).into();
        Ok(Self::new(items.kind.list()?, ListArray::try_new(field, ends, items.array, nulls)?))
    }

    /// The items of all the rows of a list, and where each row's are.
    pub(crate) fn items(&self) -> (Self, &OffsetBuffer<i32>) {
        let list = self.array.as_list::<i32>();
        (Self { kind: self.kind.item(), array: list.values().clone() }, list.offsets())
    }

    /// What any client has stored in a column, or a query has given. An instant is shown in UTC.
    pub(crate) fn from_stored(kind: Type, array: &ArrayRef) -> Result<Self> {
        let array = match (kind.base, array.data_type()) {
            (Base::Symbol, DataType::Dictionary(key, _)) if **key == DataType::Int32 => {
                array.clone()
            }
            (_, found) if *found == kind.arrow() => array.clone(),
            (Base::Long, _) => strictly(array, &kind.arrow())?,
            _ => to_type(array, &kind.column_type()?, Some("UTC"))?,
        };
        Ok(Self { kind, array })
    }

    /// Its values for a column that [has](Type::of) its type.
    pub(crate) fn stored(&self, column_type: &ColumnType) -> Result<ArrayRef> {
        to_type(&self.array, column_type, Some("UTC"))
    }

    pub(crate) fn len(&self) -> usize {
        self.array.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        // Elements that take no memory still take time.
        self.array.to_data().get_slice_memory_size().unwrap_or(usize::MAX).max(self.len())
    }

    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.kind == Base::Void.into() || self.array.is_null(row)
    }

    /// With its symbols spelled out.
    pub(crate) fn plain(&self) -> Result<Self> {
        let Some(symbols) = self.array.as_any_dictionary_opt() else { return Ok(self.clone()) };
        let texts = symbols.values().as_string::<i32>();
        if !texts.is_empty() {
            let lengths = symbols.normalized_keys().into_iter().map(|key| texts.value_length(key));
            check_size(lengths.map(|length| length as usize).sum(), 1)?;
        }
        Ok(Self { kind: self.kind, array: cast(&self.array, &DataType::Utf8)? })
    }

    pub(crate) fn slice(&self, start: usize, rows: usize) -> Self {
        Self { kind: self.kind, array: self.array.slice(start, rows) }
    }

    /// The rows at these positions, which it has. A null position gives null.
    pub(crate) fn take(&self, positions: &UInt32Array) -> Result<Self> {
        let mut bytes = 0;
        if self.kind.depth > 0 || self.kind.base.width() == 0 {
            for row in positions.iter().flatten() {
                bytes += weight(&self.array, row as usize..row as usize + 1);
                check_size(bytes, 1)?;
            }
        }
        check_size(positions.len(), self.kind.base.width())?;
        let array = match self.len() {
            0 => new_null_array(self.array.data_type(), positions.len()),
            _ => arrow_select::take::take(&self.array, positions, None)?,
        };
        Ok(Self { kind: self.kind, array })
    }

    /// Its rows over and over, until there are so many.
    pub(crate) fn cycle(&self, rows: usize) -> Result<Self> {
        check_size(rows, size_of::<u32>())?;
        match self.len() {
            same if same == rows => Ok(self.clone()),
            0 => self.take(&UInt32Array::new_null(rows)),
            some => self.take(&(0..some as u32).cycle().take(rows).collect()),
        }
    }

    /// One after another, as values of `kind`.
    pub(crate) fn concat(kind: Type, parts: &[Self]) -> Result<Self> {
        let (mut arrays, mut bytes) = (Vec::new(), 0);
        for part in parts {
            let part = part.to(kind)?.plain()?;
            bytes += weight(&part.array, 0..part.len());
            check_size(bytes, 1)?;
            arrays.push(part.array);
        }
        let arrays: Vec<_> = arrays.iter().map(AsRef::as_ref).collect();
        match arrays.is_empty() {
            true => Ok(Self::nulls(kind, 0)),
            false => Ok(Self { kind, array: arrow_select::concat::concat(&arrays)? }),
        }
    }
}

/// The bytes that a copy of these rows takes.
fn weight(array: &dyn Array, rows: std::ops::Range<usize>) -> usize {
    let span = |ends: &[i32]| ends[rows.start] as usize..ends[rows.end] as usize;
    let each = array.data_type().primitive_width().unwrap_or(match array.data_type() {
        DataType::FixedSizeBinary(width) => *width as usize,
        _ => size_of::<i32>(),
    });
    let within = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets()).len(),
        DataType::Binary => span(array.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            weight(list.values(), span(list.offsets()))
        }
        _ => 0,
    };
    each * rows.len() + within
}

/// Arrow's cast, which fails rather than give null.
pub(super) fn strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
