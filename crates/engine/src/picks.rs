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
use tabletide_model::{Error, Kind, OFFSET_COLUMN, Offset, Result, Schema};

use crate::chunk::Chunk;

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

/// Some rows of a chunk.
pub(crate) struct Part {
    pub(crate) chunk: Arc<Chunk>,
    pub(crate) rows: Range<usize>,
}

impl Part {
    pub(crate) fn whole(chunk: &Arc<Chunk>) -> Self {
        Self { chunk: chunk.clone(), rows: 0..chunk.batch.rows() }
    }

    /// The rows of `chunks` that are at `offsets`.
    pub(crate) fn of(chunks: Vec<Arc<Chunk>>, offsets: &Range<Offset>) -> Vec<Self> {
        let parts = chunks.into_iter().map(|chunk| Self { rows: chunk.rows_at(offsets), chunk });
        parts.filter(|part| !part.rows.is_empty()).collect()
    }

    /// Each row's offset or id.
    pub(crate) fn offsets(parts: &[Self]) -> Vec<u64> {
        parts.iter().flat_map(|part| part.rows.clone().map(|row| part.chunk.offset(row))).collect()
    }

    /// Cuts `parts` into those that go into one batch.
    pub(crate) fn runs(mut parts: &[Self]) -> impl Iterator<Item = &[Self]> {
        std::iter::from_fn(move || {
            let first = &parts.first()?.chunk;
            let (mut rows, mut bytes) = (0, 0);
            let joins = |Self { chunk, rows: more }: &&Self| {
                (rows, bytes) = (rows + more.len(), bytes + chunk.batch.row_bytes());
                let alike = first.batch.joins(&chunk.batch)
                    && (first.marks.kind, chunk.marks.kind) == (Kind::Append, Kind::Append);
                rows <= JOINED_ROWS && bytes <= JOINED_BYTES && alike
            };
            parts.split_off(..parts.iter().take_while(joins).count().max(1))
        })
    }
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

    /// One batch of a [run](Part::runs) of parts.
    pub(crate) fn join(&self, parts: &[Part]) -> Result<RecordBatch> {
        let picked = parts.iter().map(|part| part.chunk.batch.pick(&self.table, &self.positions));
        let picked: Vec<_> = picked.collect::<Result<_>>()?;
        let all = parts.iter().map(|part| part.chunk.batch.dictionaries());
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
            columns.push(Arc::new(UInt64Array::from(Part::offsets(parts))));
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

/// Does `work` on so many rows, in order and in as few ranges as it can. Returns the first row on
/// which it fails alone, having done all before that.
pub(crate) fn halving(
    rows: usize,
    mut work: impl FnMut(Range<usize>) -> Result<()>,
) -> Option<(usize, Error)> {
    let (mut done, mut step) = (0, rows);
    while done < rows {
        let some = done..rows.min(done + step);
        match work(some.clone()) {
            Ok(()) => done = some.end,
            Err(_) if some.len() > 1 => step = some.len() / 2,
            Err(error) => return Some((done, error)),
        }
    }
    None
}
