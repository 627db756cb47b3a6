//! Applies a subscriber's selection to chunks.

use std::ops::Range;
use std::sync::Arc;

use tabletide_model::{
    Definition, Error, Filter, Nanos, Offset, Result, Schema, Selection, Subscribe, Times, ensure,
};

use super::condition::{Condition, Verdict};
use super::filter::RowFilter;
use super::gather::{DELIVERY_ROWS, Delivery, Form, Gather};
use crate::chunk::Chunk;
use crate::engine::Shared;
use crate::table::Table;
use crate::time::{TimeColumn, moment};

/// A whole chunk of this size is sent as it is stored. Smaller ones are cheaper joined.
const FORWARD_BYTES: usize = 2 << 10;

pub(crate) struct Selector {
    /// The columns that the subscriber gets.
    pub(crate) schema: Schema,
    pub(super) wanted: Times,
    pub(super) until: Option<Nanos>,
    filter: Option<RowFilter>,
    pub(super) condition: Option<Arc<Condition>>,
    /// The row at which `where` has failed, and why.
    pub(crate) failure: Option<(Offset, Error)>,
    pub(crate) form: Arc<Form>,
    rows: Vec<u32>,
}

impl Selector {
    pub(crate) fn new(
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
        let filter = selection.filter.as_ref().filter(|f| !matches!(f, Filter::Where(_)));
        let filter = filter.map(|f| RowFilter::new(f, definition)).transpose()?;
        let form = Arc::new(Form { table: table.clone(), columns, time_column, with_times });
        let (condition, failure, rows) = (None, None, Vec::new());
        Ok(Self { schema, wanted, until, filter, condition, failure, form, rows })
    }

    /// For a subscription to `table`.
    pub(super) async fn open(shared: &Shared, table: &Table, request: &Subscribe) -> Result<Self> {
        let (Subscribe { selection, with_times, .. }, subject) = (request, &table.subject);
        let by_time = selection.since.is_some() || selection.until.is_some() || *with_times;
        ensure!(
            !by_time || table.derived.is_none() || table.time_column.is_some(),
            Invalid,
            "{subject} has no time column; select its rows with where"
        );
        let mut selector = Self::new(&table.definition(), selection, *with_times)?;
        let as_filter = match &selection.filter {
            Some(Filter::Where(text)) => Some(text),
            _ => None,
        };
        let is_single = as_filter.is_none() || selection.where_.is_none();
        ensure!(is_single, Invalid, "a subscription takes only one condition");
        if let Some(text) = selection.where_.as_ref().or(as_filter) {
            selector.condition = Some(Condition::find(shared, table, text).await?);
        }
        Ok(selector)
    }

    /// The verdicts of `where` on each chunk, or none at all without one. It may be cancelled.
    pub(super) async fn judge(&self, chunks: &[Arc<Chunk>]) -> Result<Vec<Verdict>> {
        let Some(condition) = &self.condition else { return Ok(Vec::new()) };
        condition.judge(chunks).await
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.condition.is_some()
    }

    pub(super) fn takes_all_rows(&self) -> bool {
        !self.is_filtered() && self.wanted == Times::ALL
    }

    /// Takes in any column that the table has gained and one of these chunks has.
    pub(super) fn learn_columns(&mut self, table: &Table, chunks: &[Arc<Chunk>]) {
        if chunks.iter().any(|chunk| chunk.batch.width() > self.form.table.columns().len()) {
            Arc::make_mut(&mut self.form).table = table.definition().schema.clone();
        }
    }

    /// The selected rows among those of `chunks` that are at `offsets`, up to any failure.
    pub(super) fn select(
        &mut self,
        chunks: &[Arc<Chunk>],
        offsets: &Range<Offset>,
        verdicts: &[Verdict],
    ) -> Result<Vec<Delivery>> {
        let (form, mut rows) = (self.form.clone(), std::mem::take(&mut self.rows));
        let mut gather = Gather::new(&form);
        for (nth, chunk) in chunks.iter().enumerate() {
            let whole = chunk.rows_at(offsets).len() == chunk.batch.rows();
            let alone = chunks.len() == 1 || chunk.batch.body().len() >= FORWARD_BYTES;
            let as_stored = !form.with_times && form.columns.is_none();
            let fits = as_stored || chunk.batch.rows() <= DELIVERY_ROWS;
            if whole && alone && fits && self.wanted.holds(chunk.times) && !self.is_filtered() {
                gather.whole(chunk)?;
            } else if self.failure.is_none() {
                self.choose(chunk, offsets, verdicts.get(nth), &mut rows)?;
                gather.some(chunk, &rows)?;
            }
        }
        self.rows = rows;
        gather.finish()
    }

    /// Fills `rows` with the selected ones of a chunk that are at `offsets`, up to any failure.
    pub(crate) fn choose(
        &mut self,
        chunk: &Arc<Chunk>,
        offsets: &Range<Offset>,
        mut verdict: Option<&Verdict>,
        rows: &mut Vec<u32>,
    ) -> Result<()> {
        let range = chunk.rows_at(offsets);
        rows.clear();
        match (&mut self.filter, verdict) {
            (Some(filter), _) => filter.find(chunk, chunk.columns(&self.form.table)?, rows)?,
            (None, Some(Some(passes))) => {
                rows.extend(passes.set_indices_u32());
                verdict = None;
            }
            (None, _) => rows.extend(range.start as u32..range.end as u32),
        }
        if range.len() < chunk.batch.rows() {
            rows.retain(|&row| range.contains(&(row as usize)));
        }
        if !self.wanted.holds(chunk.times) {
            let times = self.form.times(chunk)?;
            rows.retain(|&row| self.wanted.holds(Times::at(times[row as usize])));
        }
        if let (Some(condition), Some(verdict)) = (&self.condition, verdict) {
            self.failure = condition.apply(chunk, verdict, rows)?;
        }
        Ok(())
    }
}
