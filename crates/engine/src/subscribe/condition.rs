//! A subscription's `where`. A chunk is tested once, for all subscribers with the same text.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::take::take;
use foldhash::HashMap;
use tabletide_model::{Error, Kind, Offset, Result, Schema};
use tokio::sync::Mutex;

use crate::Predicate;
use crate::chunk::{Chunk, SPARE_OFFSETS};
use crate::committer::stopping;
use crate::engine::Shared;
use crate::picks::{Part, halving, shed_symbols};
use crate::table::Table;

/// Verdicts are forgotten in halves of this size.
const VERDICT_BYTES: usize = 2 << 20;
/// A test that is expected to take longer leaves the thread that serves connections.
const BRIEF: Duration = Duration::from_micros(500);

/// A table's conditions, by their text.
pub(crate) type Conditions = HashMap<String, Weak<Condition>>;

/// Which rows of a chunk pass, or `None` if testing some row failed.
pub(crate) type Verdict = Option<BooleanBuffer>;

pub(crate) struct Condition {
    predicate: Box<dyn Predicate>,
    known: Arc<Mutex<Known>>,
}

/// Verdicts by their chunk's offsets.
#[derive(Default)]
struct Known {
    newer: HashMap<Range<Offset>, Verdict>,
    older: HashMap<Range<Offset>, Verdict>,
    bytes: usize,
    /// How long the last test took, and of how many bytes.
    last: Option<(Duration, u64)>,
}

impl Condition {
    pub(super) async fn new(shared: &Shared, schema: &Schema, text: &str) -> Result<Arc<Self>> {
        let predicate = shared.sql()?.predicate(text.into(), schema.clone()).await;
        let predicate = predicate.map_err(|error| error.within("where"))?;
        Ok(Arc::new(Self { predicate, known: Arc::default() }))
    }

    pub(super) async fn find(shared: &Shared, table: &Table, text: &str) -> Result<Arc<Self>> {
        if let Some(found) = table.conditions.lock().get(text).and_then(Weak::upgrade) {
            return Ok(found);
        }
        let new = Self::new(shared, &table.definition().schema, text).await?;
        let mut conditions = table.conditions.lock();
        conditions.retain(|_, condition| condition.strong_count() > 0);
        let first = conditions.entry(text.into()).or_insert_with(|| Arc::downgrade(&new));
        Ok(first.upgrade().unwrap_or(new))
    }

    /// A verdict on each chunk. If it is cancelled, the work is kept for the next call.
    pub(super) async fn judge(self: &Arc<Self>, chunks: &[Arc<Chunk>]) -> Result<Vec<Verdict>> {
        let mut known = self.known.clone().lock_owned().await;
        if known.bytes > VERDICT_BYTES {
            (known.older, known.bytes) = (std::mem::take(&mut known.newer), 0);
        }
        let new = || chunks.iter().filter(|chunk| known.get(chunk).is_none());
        let (bytes, parts): (u64, Vec<_>) =
            (new().map(|chunk| chunk.bytes).sum(), new().map(Part::whole).collect());
        let brief = |(took, of): (Duration, u64)| took.mul_f64(bytes as f64 / of as f64) < BRIEF;
        if parts.is_empty() || known.last.is_some_and(brief) {
            self.learn(&parts, bytes, &mut known);
        } else {
            let this = self.clone();
            let learn = move || {
                this.learn(&parts, bytes, &mut known);
                known
            };
            known = tokio::task::spawn_blocking(learn).await.map_err(|_| stopping())?;
        }
        Ok(chunks.iter().map(|chunk| known.get(chunk).cloned().flatten()).collect())
    }

    fn learn(&self, parts: &[Part], bytes: u64, known: &mut Known) {
        let began = Instant::now();
        for joined in Part::runs(parts) {
            let rows = self.predicate.picks().join(joined);
            let (passes, mut at) = (rows.and_then(|rows| self.predicate.test(&rows)).ok(), 0);
            for Part { chunk, rows } in joined {
                let verdict = passes.as_ref().map(|all| all.slice(at, rows.len()));
                known.newer.insert(chunk.offsets.clone(), verdict);
                known.bytes += size_of::<(Offset, Verdict)>() + rows.len() / 8;
                at += rows.len();
            }
            known.last = Some((began.elapsed(), bytes));
        }
    }

    /// Keeps those of a chunk's `rows` that pass. If one fails, only rows before it are kept, and
    /// its offset is returned with the reason. Rows that the subscriber does not want cannot fail.
    pub(super) fn apply(
        &self,
        chunk: &Arc<Chunk>,
        verdict: &Verdict,
        rows: &mut Vec<u32>,
    ) -> Result<Option<(Offset, Error)>> {
        if let Some(passes) = verdict {
            rows.retain(|&row| passes.value(row as usize));
            return Ok(None);
        }
        let all = self.predicate.picks().join(&[Part::whole(chunk)])?;
        let candidates = std::mem::take(rows);
        let failure = halving(candidates.len(), |some| {
            let passes = self.predicate.test(&only(&all, &candidates[some.clone()])?)?;
            rows.extend(passes.set_indices().map(|nth| candidates[some.start + nth]));
            Ok(())
        });
        Ok(failure.map(|(nth, error)| {
            let offset = chunk.offset(candidates[nth] as usize);
            if chunk.marks.kind != Kind::Append || offset >= SPARE_OFFSETS {
                return (offset, error.within("where fails on a row"));
            }
            let error = error.within(format_args!("where fails at offset {offset}"));
            (offset, error.with_offsets(offset..offset + 1))
        }))
    }
}

impl Known {
    fn get(&self, chunk: &Chunk) -> Option<&Verdict> {
        self.newer.get(&chunk.offsets).or_else(|| self.older.get(&chunk.offsets))
    }
}

/// These rows, with no symbol of any other.
fn only(all: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    let rows = UInt32Array::from(rows.to_vec());
    let columns = all.columns().iter().map(|column| shed_symbols(take(column, &rows, None)?, 0));
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(all.schema(), columns.collect::<Result<_>>()?, &options)?)
}
