//! Applies a subscriber's selection to chunks.

use std::ops::Range;
use std::sync::Arc;

use tabletide_model::{Definition, Error, Nanos, Offset, Result, Schema, Selection, Times, ensure};

use super::condition::{Condition, Verdict};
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
    pub(super) condition: Option<Arc<Condition>>,
    /// The row at which `where` has failed, and why.
    pub(super) failure: Option<(Offset, Error)>,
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
        let (condition, failure, rows) = (None, None, Vec::new());
        Ok(Self { schema, wanted, until, filter, condition, failure, shape, rows })
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.condition.is_some()
    }

    /// Whether the table has gained a column that one of these chunks has.
    pub(super) fn is_outgrown(&self, chunks: &[Arc<Chunk>]) -> bool {
        chunks.iter().any(|chunk| chunk.batch.width() > self.shape.table.columns().len())
    }

    pub(super) fn learn_columns(&mut self, table: Schema) {
        self.shape.table = table;
    }

    /// The selected rows among those of `chunks` that are at `offsets`, up to any failure.
    /// `verdicts` are the condition's, if there is one.
    pub(super) fn select(
        &mut self,
        chunks: &[Arc<Chunk>],
        offsets: &Range<Offset>,
        verdicts: &[Verdict],
    ) -> Result<Vec<Delivery>> {
        let filtered = self.is_filtered();
        let Self { shape, rows, wanted, .. } = self;
        let mut gather = Gather::new(shape);
        for (nth, chunk) in chunks.iter().enumerate() {
            let row = |offset: Offset| (offset - chunk.offsets.start) as u32;
            let range = row(offsets.start.max(chunk.offsets.start))
                ..row(offsets.end.min(chunk.offsets.end));
            let (whole, in_time) = (range.len() == chunk.batch.rows(), wanted.holds(chunk.times));
            let alone = chunks.len() == 1 || chunk.batch.body().len() >= FORWARD_BYTES;
            let as_stored = !shape.with_times && shape.columns.is_none();
            let fits = as_stored || chunk.batch.rows() <= DELIVERY_ROWS;
            if whole && in_time && alone && fits && !filtered {
                gather.whole(chunk)?;
                continue;
            }
            rows.clear();
            let mut condition = self.condition.as_ref();
            match (&mut self.filter, verdicts.get(nth)) {
                (Some(filter), _) => filter.find(chunk, chunk.columns(&shape.table)?, rows)?,
                (None, Some(Some(passes))) => {
                    rows.extend(passes.set_indices_u32());
                    condition = None;
                }
                (None, _) => rows.extend(range.clone()),
            }
            if !whole {
                rows.retain(|row| range.contains(row));
            }
            if !in_time {
                let times = shape.times(chunk)?;
                rows.retain(|&row| wanted.holds(Times::at(times[row as usize])));
            }
            if let Some(condition) = condition {
                self.failure = condition.apply(chunk, &verdicts[nth], rows)?;
            }
            gather.some(chunk, rows)?;
            if self.failure.is_some() {
                break;
            }
        }
        gather.finish()
    }
}
