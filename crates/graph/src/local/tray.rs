//! Where small adds are copied end to end, so that they cost no allocation and share a batch.

use std::mem::take;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanBufferBuilder, NullBufferBuilder, make_array,
};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::datatypes::DataType;
use tabletide_model::batch::{Cells, Symbols};
use tabletide_model::{ColumnType, Result, Schema};

use crate::rows::{RESTART_BYTES, Rows};

/// An add of more is not worth a copy, and a tray with more is full.
pub(super) const TRAY_BYTES: usize = 256 << 10;

pub(super) struct Tray {
    columns: Vec<Column>,
    len: usize,
    bytes: usize,
    most_rows: usize,
    /// Whether the next cycle knows to empty it.
    pub(super) is_listed: bool,
}

struct Column {
    data_type: DataType,
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    /// With the end of each, unless they have one width.
    Bytes(MutableBuffer, Vec<i32>),
    Bits(BooleanBufferBuilder),
    Codes(Vec<u32>, Box<Symbols>),
}

impl Tray {
    /// `None` if a column is a list.
    pub(super) fn new(schema: &Schema, most_rows: usize) -> Option<Self> {
        let column = |column: &tabletide_model::Column| {
            let values = match column.column_type {
                ColumnType::List(_) => return None,
                ColumnType::Bool => Values::Bits(BooleanBufferBuilder::new(0)),
                ColumnType::Symbol => Values::Codes(Vec::new(), Box::default()),
                _ => Values::Bytes(MutableBuffer::new(0), Vec::new()),
            };
            let (data_type, nulls) = (column.column_type.arrow(), NullBufferBuilder::new(0));
            Some(Column { data_type, values, nulls })
        };
        let columns = schema.columns().iter().map(column).collect::<Option<_>>()?;
        Some(Self { columns, len: 0, bytes: 0, most_rows, is_listed: false })
    }

    /// Copies columns of its own types. Returns whether it is now full.
    pub(super) fn fill(&mut self, arrays: &[ArrayRef], bytes: usize) -> Result<bool> {
        let mut is_full = false;
        for (Column { values, nulls, .. }, array) in self.columns.iter_mut().zip(arrays) {
            match array.nulls() {
                Some(more) => nulls.append_buffer(more),
                None => nulls.append_n_non_nulls(array.len()),
            }
            match values {
                Values::Bits(bits) => bits.append_buffer(array.as_boolean().values()),
                Values::Codes(codes, symbols) => {
                    symbols.encode(array, codes)?;
                    is_full |= symbols.bytes() > RESTART_BYTES;
                }
                Values::Bytes(all, ends) => match Cells::of(array).expect("it is not a list") {
                    Cells::Fixed(more, _) => all.extend_from_slice(more),
                    Cells::Varying(offsets, more) => {
                        let (first, start) = (offsets[0], all.len() as i32);
                        ends.extend(ends.is_empty().then_some(0));
                        ends.extend(offsets[1..].iter().map(|end| end - first + start));
                        all.extend_from_slice(&more[first as usize..offsets[array.len()] as usize]);
                    }
                },
            }
        }
        (self.len, self.bytes) = (self.len + arrays[0].len(), self.bytes + bytes);
        Ok(is_full || self.len >= self.most_rows || self.bytes >= TRAY_BYTES)
    }

    /// Its rows, if it has any. It makes room for as many again.
    pub(super) fn empty(&mut self) -> Option<Result<Rows>> {
        let (len, _) = (take(&mut self.len), take(&mut self.bytes));
        let finish = |Column { data_type, values, nulls }: &mut Column| {
            let data = ArrayData::builder(data_type.clone()).len(len);
            let data = match values {
                Values::Codes(codes, symbols) => {
                    let codes = std::mem::replace(codes, Vec::with_capacity(len));
                    let array = symbols.attach(codes, nulls.finish());
                    if symbols.bytes() > RESTART_BYTES {
                        **symbols = Symbols::default();
                    }
                    return array;
                }
                Values::Bits(bits) => data.add_buffer(bits.finish().into_inner()),
                Values::Bytes(all, ends) => {
                    let ends = (!ends.is_empty()).then(|| Buffer::from_vec(take(ends)));
                    let all = std::mem::replace(all, MutableBuffer::new(all.len()));
                    data.buffers(ends.into_iter().chain([all.into()]).collect())
                }
            };
            Ok(make_array(data.nulls(nulls.finish()).build()?))
        };
        let columns = (len > 0).then(|| self.columns.iter_mut().map(finish).collect::<Result<_>>());
        Some(columns?.map(|columns| Rows { ids: Vec::new(), columns, len }))
    }
}
