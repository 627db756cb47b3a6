//! What flows between operators.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, MutableArrayData, RecordBatch, RecordBatchOptions, UInt32Array,
    make_array, new_empty_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::compute::{FilterBuilder, concat, take};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use tabletide_model::batch::{Symbols, column_bytes};
use tabletide_model::{Change, Result};

/// A dictionary starts again beyond this size, so that endless distinct symbols use bounded memory.
pub(crate) const RESTART_BYTES: usize = 8 << 20;

/// A batch without its schema, which only the plan needs to know.
#[derive(Clone)]
pub(crate) struct Rows {
    /// Each row's id. Rows that never change have none until an operator needs them.
    pub(crate) ids: Vec<u64>,
    pub(crate) columns: Arc<[ArrayRef]>,
    pub(crate) len: usize,
}

/// One cycle of a table. A row that is modified is in both lists, with its old values and its new.
#[derive(Clone, Default)]
pub(crate) struct Delta {
    pub(crate) removed: Vec<Rows>,
    pub(crate) added: Vec<Rows>,
}

impl Rows {
    pub(crate) fn new(ids: Vec<u64>, batch: &RecordBatch) -> Self {
        Self { ids, columns: batch.columns().into(), len: batch.num_rows() }
    }

    /// The first columns, as many as `schema` has.
    pub(crate) fn batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        batch(schema, self.columns[..schema.fields().len()].to_vec(), self.len)
    }

    pub(crate) fn pick(&self, positions: &[usize]) -> Vec<ArrayRef> {
        positions.iter().map(|&position| self.columns[position].clone()).collect()
    }

    pub(crate) fn take(&self, rows: &[u32]) -> Result<Self> {
        let ids = rows.iter().map_while(|&row| self.ids.get(row as usize).copied()).collect();
        let rows = UInt32Array::from(rows.to_vec());
        let columns = self.columns.iter().map(|column| take(column, &rows, None));
        Ok(Self { ids, columns: columns.collect::<Result<_, _>>()?, len: rows.len() })
    }

    pub(crate) fn filter(self, passes: BooleanBuffer) -> Result<Self> {
        let len = passes.count_set_bits();
        if len == self.len {
            return Ok(self);
        }
        let ids = passes.set_indices().map_while(|row| self.ids.get(row).copied()).collect();
        let passes = FilterBuilder::new(&BooleanArray::new(passes, None)).optimize().build();
        let columns = self.columns.iter().map(|column| passes.filter(column));
        Ok(Self { ids, columns: columns.collect::<Result<_, _>>()?, len })
    }

    pub(crate) fn keep(self, passes: impl FnMut(usize) -> bool) -> Result<Self> {
        let passes = BooleanBuffer::collect_bool(self.len, passes);
        self.filter(passes)
    }

    pub(crate) fn slice(&self, start: usize, len: usize) -> Self {
        let ids = self.ids.iter().skip(start).take(len).copied().collect();
        Self { ids, columns: self.columns.iter().map(|c| c.slice(start, len)).collect(), len }
    }

    /// The same rows in memory of their own. Only the text of symbols is still shared.
    pub(crate) fn copied(self) -> Result<Self> {
        let copy = |column: &ArrayRef| {
            let data = column.to_data();
            let mut copy = MutableArrayData::new(vec![&data], false, self.len);
            copy.try_extend(0, 0, self.len).map(|()| make_array(copy.freeze()))
        };
        Ok(Self { columns: self.columns.iter().map(copy).collect::<Result<_, _>>()?, ..self })
    }

    /// About how much memory they take, not counting the rest of what they are a slice of.
    pub(crate) fn bytes(&self) -> usize {
        self.columns.iter().map(|column| 128 + column_bytes(column)).sum()
    }
}

pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl Delta {
    pub(crate) fn adding(added: Vec<Rows>) -> Self {
        Self { removed: Vec::new(), added }.tidy()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// Drops the batches that have no rows.
    pub(crate) fn tidy(mut self) -> Self {
        self.removed.retain(|rows| rows.len > 0);
        self.added.retain(|rows| rows.len > 0);
        self
    }

    pub(crate) fn map(self, mut each: impl FnMut(Rows) -> Result<Rows>) -> Result<Self> {
        let removed = self.removed.into_iter().map(&mut each).collect::<Result<_>>()?;
        Ok(Self { removed, added: self.added.into_iter().map(each).collect::<Result<_>>()? })
    }

    /// The same cycle without the old values.
    pub(crate) fn change(&self, schema: &SchemaRef) -> Result<Change> {
        let added = Joiner::default().join(&self.added, schema)?;
        let mut removed: Vec<u64> = self.removed.iter().flat_map(|r| &r.ids).copied().collect();
        if !removed.is_empty() && removed == added.ids {
            removed.clear();
        } else if !removed.is_empty() {
            let stay: crate::Set<u64> = added.ids.iter().copied().collect();
            removed.retain(|id| !stay.contains(id));
        }
        Ok(Change { removed, rows: added.batch(schema)?, ids: added.ids })
    }
}

/// Joins batches into one, at a cost that follows their rows and not their dictionaries.
#[derive(Default)]
pub(crate) struct Joiner(Vec<Symbols>);

impl Joiner {
    /// Gives the columns of `schema`. Symbols may come as plain text.
    pub(crate) fn join(&mut self, parts: &[Rows], schema: &SchemaRef) -> Result<Rows> {
        let mut columns = Vec::with_capacity(schema.fields().len());
        for (position, field) in schema.fields().iter().enumerate() {
            let pieces = parts.iter().map(|part| part.columns[position].as_ref());
            columns.push(match parts {
                [] => new_empty_array(field.data_type()),
                [only] if only.columns[position].data_type() == field.data_type() => {
                    only.columns[position].clone()
                }
                _ if is_symbol(field.data_type()) => self.symbols(position, pieces.collect())?,
                _ => concat(&pieces.collect::<Vec<_>>())?,
            });
        }
        let ids = parts.iter().flat_map(|part| &part.ids).copied().collect();
        Ok(Rows { ids, columns: columns.into(), len: parts.iter().map(|part| part.len).sum() })
    }

    /// Joins each run of small batches into one of at least `rows` rows.
    pub(crate) fn gather(
        &mut self,
        parts: &[Rows],
        schema: &SchemaRef,
        rows: usize,
    ) -> Result<Vec<Rows>> {
        runs(parts, rows).map(|run| self.join(run, schema)).collect()
    }

    /// Text or symbols, as symbols of the dictionary that it keeps for that column.
    pub(crate) fn symbols(&mut self, position: usize, pieces: Vec<&dyn Array>) -> Result<ArrayRef> {
        self.0.resize_with(self.0.len().max(position + 1), Symbols::default);
        let symbols = &mut self.0[position];
        if symbols.bytes() > RESTART_BYTES {
            *symbols = Symbols::default();
        }
        let mut codes = Vec::with_capacity(pieces.iter().map(|piece| piece.len()).sum());
        pieces.iter().try_for_each(|piece| symbols.encode(*piece, &mut codes))?;
        let nulls = pieces.iter().any(|piece| piece.is_nullable()).then(|| {
            let each = pieces.iter().map(|piece| (piece.logical_nulls(), piece.len()));
            let each = each.map(|(nulls, len)| nulls.unwrap_or_else(|| NullBuffer::new_valid(len)));
            each.collect::<Vec<_>>().iter().flatten().collect()
        });
        symbols.attach(codes, nulls)
    }
}

/// Cuts batches into runs that end once they have so many `rows`, or before a batch that has.
pub(crate) fn runs(mut parts: &[Rows], rows: usize) -> impl Iterator<Item = &[Rows]> {
    std::iter::from_fn(move || {
        let mut waiting = parts.first()?.len;
        let joins = |next: &&Rows| {
            let has_room = waiting < rows && next.len < rows;
            waiting += next.len;
            has_room
        };
        parts.split_off(..1 + parts[1..].iter().take_while(joins).count())
    })
}

pub(crate) fn is_symbol(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(code, text)
        if **code == DataType::Int32 && **text == DataType::Utf8)
}
