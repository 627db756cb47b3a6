//! The rows of a table that pass the console's filter, as of one moment.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use axum::response::Response;
use serde::Deserialize;
use tabletide_engine::{Picks, Predicate, Session, Snapshot};
use tabletide_model::{Offset, Result, Schema, Subject, TableInfo, Times, error};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::refusal::Answer;
use crate::workers::GLANCES;

/// How long a view is given to take in what its sources have.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub(super) struct Source {
    table: Subject,
    #[serde(rename = "where")]
    where_: Option<String>,
}

pub(super) struct Reading {
    pub(super) table: TableInfo,
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) began: Instant,
    predicate: Option<Box<dyn Predicate>>,
}

/// Rows, and the offset of each.
pub(super) type Found = (RecordBatch, Vec<Offset>);

impl Source {
    /// Has `answer` read it, where that may block.
    pub(super) async fn read(
        self,
        session: Session,
        answer: impl FnOnce(&Reading) -> Result<Response> + Send + 'static,
    ) -> Answer {
        let table = session.table(&self.table)?;
        let predicate = match self.where_.filter(|text| !text.trim().is_empty()) {
            Some(text) => Some(session.predicate(&text, &table.definition.schema).await?),
            None => None,
        };
        let read = move || {
            // A keyed view's snapshot is a copy, which would hold up other connections.
            let (began, subjects) = (Instant::now(), [self.table]);
            let taking = async { timeout(PATIENCE, session.snapshot(&subjects)).await };
            let behind = |_| error!(Timeout, "{} is catching up with its sources", subjects[0]);
            let snapshot = Handle::current().block_on(taking).map_err(behind)??.remove(0);
            if snapshot.definition().schema != table.definition.schema {
                return Err(error!(TableChanged, "the columns of {} have changed", table.subject));
            }
            answer(&Reading { table, snapshot, began, predicate })
        };
        Ok(GLANCES.run(read).await?)
    }
}

impl Reading {
    pub(super) fn schema(&self) -> &Schema {
        &self.table.definition.schema
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.predicate.is_some()
    }

    /// About how many rows take up so many bytes.
    pub(super) fn rows_in(&self, bytes: u64) -> u64 {
        let usual = 16 * self.schema().columns().len() as u64;
        let row_bytes = self.table.rows.and_then(|rows| self.table.bytes.checked_div(rows));
        (bytes / row_bytes.unwrap_or(usual).max(1)).max(1)
    }

    /// The batches have the columns at `positions`, and any that the filter needs, in order.
    pub(super) fn scan(
        &self,
        offsets: Range<Offset>,
        positions: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<Found>> {
        let tested = self.predicate.iter().flat_map(|test| test.picks().schema().fields());
        let (tested, all) = (Vec::from_iter(tested.map(|f| f.name())), Picks::all(self.schema()));
        let among = |schema: &arrow_schema::Schema| {
            tested.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()
        };
        let picks = Picks::new(self.schema(), positions.into_iter().chain(among(&all)?))?;
        let tested = among(picks.schema())?;
        let (mut scan, mut found) = (self.snapshot.scan(offsets, Times::ALL, picks), Vec::new());
        while let Some(rows) = scan.next().transpose()? {
            let offsets = scan.offsets();
            found.push(match &self.predicate {
                _ if rows.num_rows() == 0 => continue,
                None => (rows, offsets),
                Some(predicate) => {
                    let passes = predicate.test(&rows.project(&tested)?)?;
                    let offsets = passes.set_indices().map(|row| offsets[row]).collect();
                    (filter_record_batch(&rows, &BooleanArray::from(passes))?, offsets)
                }
            });
        }
        Ok(found)
    }
}
