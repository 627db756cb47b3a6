//! Some columns of stored rows, as the Arrow batches that SQL works on.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch, RecordBatchOptions, UInt64Array,
};
use arrow_schema::{DataType, Field, SchemaRef};
use arrow_select::concat::concat;
use arrow_select::take::take;
use tabletide_model::{Batch, OFFSET_COLUMN, Offset, Result, Schema};

/// Small publishes are joined up to this size, since each batch costs an expression a fixed time.
const JOINED_ROWS: usize = 8192;
const JOINED_BYTES: usize = 4 << 20;

/// Which columns are wanted of a table.
#[derive(Clone, Debug)]
pub struct Picks {
    table: Schema,
    positions: Arc<[usize]>,
    arrow: SchemaRef,
}

/// Rows of one publish.
pub(crate) struct Part {
    pub(crate) batch: Batch,
    /// The offset of the publish's first row.
    pub(crate) first: Offset,
    pub(crate) rows: Range<usize>,
}

impl Picks {
    /// The table's columns, and after them the offsets, unless a column has taken their name.
    pub fn all(table: &Schema) -> SchemaRef {
        let taken = table.position(OFFSET_COLUMN).is_ok();
        let offsets = (!taken).then(|| Field::new(OFFSET_COLUMN, DataType::UInt64, false).into());
        let fields = table.arrow().fields().iter().cloned().chain(offsets);
        arrow_schema::Schema::new(fields.collect::<Vec<_>>()).into()
    }

    /// Those of [`all`](Self::all) that are at `positions`, in the table's order.
    pub fn new(table: &Schema, positions: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut positions: Vec<_> = positions.into_iter().collect();
        positions.sort_unstable();
        positions.dedup();
        let arrow = Self::all(table).project(&positions)?.into();
        positions.retain(|&position| position < table.columns().len());
        Ok(Self { table: table.clone(), positions: positions.into(), arrow })
    }

    /// The columns of its batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.arrow
    }

    pub(crate) fn positions(&self) -> &Arc<[usize]> {
        &self.positions
    }

    /// How many of the first `parts` go into one batch.
    pub(crate) fn joinable(parts: &[Part]) -> usize {
        let (mut rows, mut bytes) = (0, 0);
        let joins = |part: &&Part| {
            (rows, bytes) = (rows + part.rows.len(), bytes + part.batch.body().len());
            rows <= JOINED_ROWS && bytes <= JOINED_BYTES && parts[0].batch.joins(&part.batch)
        };
        parts.iter().take_while(joins).count().max(1)
    }

    /// One batch of parts that are [joinable](Self::joinable).
    pub(crate) fn join(&self, parts: &[Part]) -> Result<RecordBatch> {
        let picked = parts.iter().map(|part| part.batch.pick(&self.table, &self.positions));
        let picked: Vec<_> = picked.collect::<Result<_>>()?;
        let all = parts.iter().map(|part| part.batch.dictionaries());
        let fullest = all.max_by_key(|dictionaries| dictionaries.symbols()).expect("one part");
        let mut columns = Vec::with_capacity(self.arrow.fields().len());
        for (nth, position) in self.positions.iter().enumerate() {
            let pieces = parts.iter().zip(&picked);
            let pieces: Vec<_> = pieces
                .map(|(Part { rows, .. }, arrays)| arrays[nth].slice(rows.start, rows.len()))
                .collect();
            let column = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            columns.push(match self.table.symbols().binary_search(position) {
                Ok(nth) => shed_symbols(fullest.attach(nth, &column)?, 4 * column.len())?,
                Err(_) => column,
            });
        }
        if columns.len() < self.arrow.fields().len() {
            let offsets = parts.iter().flat_map(|p| p.rows.clone().map(|row| p.first + row as u64));
            columns.push(Arc::new(UInt64Array::from(offsets.collect::<Vec<_>>())));
        }
        let rows = parts.iter().map(|part| part.rows.len()).sum();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(self.arrow.clone(), columns, &options)?)
    }
}

/// Gives a symbol column only its rows' own text, if its dictionary has over `most` symbols.
/// An expression works through the whole dictionary for each batch.
pub fn shed_symbols(column: ArrayRef, most: usize) -> Result<ArrayRef> {
    let Some(symbols) = column.as_dictionary_opt::<Int32Type>().filter(|s| s.values().len() > most)
    else {
        return Ok(column);
    };
    let keys = Int32Array::new((0..column.len() as i32).collect(), symbols.nulls().cloned());
    Ok(Arc::new(DictionaryArray::try_new(keys, take(symbols.values(), symbols.keys(), None)?)?))
}
