//! Applies a subscriber's selection to chunks.

use std::ops::Range;
use std::sync::Arc;

use tabletide_model::{Definition, Nanos, Offset, Result, Schema, Selection, Times, ensure};

use super::filter::RowFilter;
use super::gather::{DELIVERY_ROWS, Delivery, Gather, Shape};
use crate::chunk::Chunk;
use crate::time::{TimeColumn, moment};

/// A whole chunk of this size is sent as it is stored. Smaller ones are cheaper joined.
const FORWARD_BYTES: usize = 2 << 10;

pub(super) struct Selector {
    /// The columns that the subscriber gets.
    pub(super) schema: Schema,
    pub(super) wanted: Times,
    pub(super) until: Option<Nanos>,
    filter: Option<RowFilter>,
    shape: Shape,
    rows: Vec<u32>,
}

impl Selector {
    pub(super) fn new(
        definition: &Definition,
        selection: &Selection,
        with_times: bool,
    ) -> Result<Self> {
        let table = &definition.schema;
        let positions =
            |names: &Vec<String>| names.iter().map(|name| table.position(name)).collect();
        let columns: Option<Vec<usize>> = selection.columns.as_ref().map(positions).transpose()?;
        let schema =
            columns.as_ref().map_or(Ok(table.clone()), |columns| table.project(columns))?;
        let columns = columns.filter(|chosen| !chosen.iter().copied().eq(0..table.columns().len()));

        let time_column = TimeColumn::of(definition);
        let [since, until] =
            [("since", &selection.since), ("until", &selection.until)].map(|(what, time)| {
                time.as_ref()
                    .map(|time| moment(time, time_column).map_err(|e| e.within(what)))
                    .transpose()
            });
        let (since, until) = (since?, until?);
        let in_order = since.zip(until).is_none_or(|(since, until)| since <= until);
        ensure!(in_order, Invalid, "since is later than until");
        let without_nulls = until.filter(|_| !with_times).map(|_| Times::NULL + 1);
        let wanted = Times {
            first: since.or(without_nulls).unwrap_or(Nanos::MIN),
            last: until.map_or(Nanos::MAX, |until| until.saturating_sub(1)),
        };
        let filter =
            selection.filter.as_ref().map(|f| RowFilter::new(f, definition)).transpose()?;
        let shape = Shape { table: table.clone(), columns, time_column, with_times };
        Ok(Self { schema, wanted, until, filter, shape, rows: Vec::new() })
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.filter.is_some()
    }

    /// Whether the table has gained a column that one of these chunks has.
    pub(super) fn is_outgrown(&self, chunks: &[Arc<Chunk>]) -> bool {
        chunks.iter().any(|chunk| chunk.batch.width() > self.shape.table.columns().len())
    }

    pub(super) fn learn_columns(&mut self, table: Schema) {
        self.shape.table = table;
    }

    /// The selected rows among those of `chunks` that are at `offsets`.
    pub(super) fn select(
        &mut self,
        chunks: &[Arc<Chunk>],
        offsets: &Range<Offset>,
    ) -> Result<Vec<Delivery>> {
        let Self { shape, rows, wanted, .. } = self;
        let mut gather = Gather::new(shape);
        for chunk in chunks {
            let row = |offset: Offset| (offset - chunk.offsets.start) as u32;
            let range = row(offsets.start.max(chunk.offsets.start))
                ..row(offsets.end.min(chunk.offsets.end));
            let (whole, in_time) = (range.len() == chunk.batch.rows(), wanted.holds(chunk.times));
            let alone = chunks.len() == 1 || chunk.batch.body().len() >= FORWARD_BYTES;
            let as_stored = !shape.with_times && shape.columns.is_none();
            let fits = as_stored || chunk.batch.rows() <= DELIVERY_ROWS;
            if whole && in_time && alone && fits && self.filter.is_none() {
                gather.whole(chunk)?;
                continue;
            }
            rows.clear();
            match &mut self.filter {
                Some(filter) => filter.find(chunk, chunk.columns(&shape.table)?, rows)?,
                None => rows.extend(range.clone()),
            }
            if !whole {
                rows.retain(|row| range.contains(row));
            }
            if !in_time {
                let times = shape.times(chunk)?;
                rows.retain(|&row| wanted.holds(Times::at(times[row as usize])));
            }
            gather.some(chunk, rows)?;
        }
        gather.finish()
    }
}
