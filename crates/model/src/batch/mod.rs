//! The one encoding of rows, shared by the socket, the log and memory.
//!
//! A [`Batch`] is a *body* of packed Arrow buffers, in which symbols are codes, and the
//! [`Dictionaries`] that give the codes their text. On a socket or in the log, a [`Head`] goes
//! before the body and carries only the symbols that the reader has not seen.

mod body;
mod cells;
mod code_map;
mod dictionary;
mod distinct;
mod growing;
mod head;
mod interner;
mod new_symbols;
mod packer;
mod row;
mod slots;
mod symbols;

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_buffer::Buffer;
use arrow_schema::DataType;

pub use body::Checked;
pub use cells::{Cells, column_bytes, fixed_bytes};
pub use code_map::CodeMaps;
pub use dictionary::Dictionaries;
pub use head::{Decoder, Encoder, Head};
pub use packer::Packer;
pub use row::{RowBuilder, Value};
pub use slots::Slots;
pub use symbols::{CodeCache, Symbols};

use crate::{Column, ColumnType, Result, Schema};

/// Runs `$body` with `$codes` bound to the slice of codes in a symbol column, whatever their width.
#[macro_export]
macro_rules! with_codes {
    ($array:expr, |$codes:ident| $body:expr) => {{
        use ::arrow_array::cast::AsArray as _;
        use ::arrow_array::types::{UInt8Type, UInt16Type, UInt32Type};
        if let Some(array) = $array.as_primitive_opt::<UInt8Type>() {
            let $codes: &[u8] = array.values();
            $body
        } else if let Some(array) = $array.as_primitive_opt::<UInt16Type>() {
            let $codes: &[u16] = array.values();
            $body
        } else {
            let $codes: &[u32] = $array.as_primitive::<UInt32Type>().values();
            $body
        }
    }};
}

/// Packed rows; cheap to clone.
#[derive(Clone, Debug)]
pub struct Batch {
    rows: usize,
    /// Columns in the body. A reader with more sees nulls, and one with fewer ignores the rest.
    width: usize,
    body: Buffer,
    dictionaries: Arc<Dictionaries>,
    /// What packing it added to them.
    symbol_bytes: usize,
    /// Whether the body has only the columns that will be [picked](Self::pick).
    thin: bool,
}

impl Batch {
    /// Packs columns of equal length whose symbols are codes into `dictionaries`.
    pub fn pack(columns: &[ArrayRef], dictionaries: Arc<Dictionaries>) -> Self {
        let rows = columns.first().map_or(0, |column| column.len());
        let mut body =
            body::Writer::new(columns.len(), columns.iter().map(|c| body::size(c)).sum());
        columns.iter().for_each(|column| body.array(column));
        Self::new(rows, columns.len(), body.finish(), dictionaries)
    }

    /// One with no rows.
    pub fn empty(schema: &Schema) -> Self {
        let columns: Vec<_> =
            schema.columns().iter().map(|column| Self::nulls(column, 0)).collect();
        Self::pack(&columns, Arc::default())
    }

    fn new(rows: usize, width: usize, body: Buffer, dictionaries: Arc<Dictionaries>) -> Self {
        Self { rows, width, body, dictionaries, symbol_bytes: 0, thin: false }
    }

    /// Says that the body has lost all columns but those that will be [picked](Self::pick).
    pub fn thin(self) -> Self {
        Self { thin: true, ..self }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many columns the table had when it was packed.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The bytes that follow its [`Head`]. Their length is a multiple of eight.
    pub fn body(&self) -> &Buffer {
        &self.body
    }

    /// The size of its rows, which does not depend on how well their numbers narrow.
    pub fn row_bytes(&self) -> usize {
        self.body.len() + body::saved_bytes(self)
    }

    /// The memory that it stands for: its rows, and the symbols that were new when it was packed.
    pub fn bytes(&self) -> usize {
        self.row_bytes() + self.symbol_bytes
    }

    /// The text of its symbols.
    pub fn dictionaries(&self) -> &Arc<Dictionaries> {
        &self.dictionaries
    }

    /// Whether rows of both batches can go into one without recoding.
    pub fn joins(&self, other: &Self) -> bool {
        self.dictionaries.id == other.dictionaries.id
            && self.width == other.width
            && body::code_widths(self).eq(body::code_widths(other))
    }

    /// One array for each column of `schema`, with symbols as codes. It checks the body's
    /// structure, and copies only what is narrow or not aligned.
    pub fn unpack(&self, schema: &Schema) -> Result<Vec<ArrayRef>> {
        let mut arrays = body::unpack(self, schema)?;
        arrays.extend(
            schema.columns()[arrays.len()..].iter().map(|column| Self::nulls(column, self.rows)),
        );
        Ok(arrays)
    }

    /// As [`unpack`](Self::unpack), for the columns at `positions`, which rise.
    pub fn pick(&self, schema: &Schema, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        let mut arrays = body::pick(self, schema, positions)?;
        let added = positions[arrays.len()..].iter().map(|&position| &schema.columns()[position]);
        arrays.extend(added.map(|column| Self::nulls(column, self.rows)));
        Ok(arrays)
    }

    /// The array that stands for a column that was added after the batch was packed.
    pub fn nulls(column: &Column, rows: usize) -> ArrayRef {
        match &column.column_type {
            ColumnType::Symbol => new_null_array(&DataType::UInt8, rows),
            other => new_null_array(&other.arrow(), rows),
        }
    }

    /// The rows as users see them.
    pub fn to_arrow(&self, schema: &Schema) -> Result<RecordBatch> {
        let mut arrays = self.unpack(schema)?;
        for (nth, &position) in schema.symbols().iter().enumerate() {
            arrays[position] = self.dictionaries.attach(nth, &arrays[position])?;
        }
        Ok(RecordBatch::try_new(schema.arrow().clone(), arrays)?)
    }
}
