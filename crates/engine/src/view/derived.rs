//! What a table has if it is a view or is shared.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tabletide_model::{Error, Offset, Result, RowStore, Schema, Shape, Subject, ViewInfo, error};
use tokio::sync::{Notify, watch};

use super::Map;
use super::feed::Contents;
use crate::Picks;
use crate::chunk::Chunk;
use crate::picks::{Part, halving};
use crate::table::Table;

/// Where a table's rows come from. Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Derivation {
    /// The `CREATE VIEW`, unless it is shared.
    pub(crate) sql: Option<String>,
    pub(crate) sources: Vec<SourceState>,
    pub(crate) key: Vec<String>,
    pub(crate) shape: Shape,
    /// Whether it is computed as it is read.
    pub(crate) mapped: bool,
    /// Whether all that it reads is durable.
    pub(crate) lasts: bool,
}

/// A view's source, as it was when the view was made. Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SourceState {
    pub(crate) subject: Subject,
    /// How many columns it had.
    pub(crate) width: usize,
    /// Its earliest row.
    pub(crate) start: Offset,
}

pub(crate) struct Mapping {
    pub(crate) source: Arc<Table>,
    pub(super) picks: Picks,
    pub(super) map: Box<dyn Map>,
}

pub(crate) struct Derived {
    pub(crate) how: Derivation,
    pub(crate) mapping: OnceLock<Mapping>,
    pub(super) contents: Mutex<Contents>,
    /// How many rows `contents` has and their size, to be read without waiting for it.
    pub(super) held: [AtomicU64; 2],
    pub(super) late_rows: AtomicU64,
    /// Each table that its machine reads, and the offset up to which that has been taken in.
    pub(super) progress: Mutex<Vec<(Arc<Table>, Option<Offset>)>>,
    pub(super) progressed: Notify,
    /// Whether another node has made it, and it has yet to be planned here.
    pub(super) awaits_plan: watch::Sender<bool>,
}

impl Derivation {
    fn has_ids(&self) -> bool {
        let stored = self.shape == Shape::Append && self.sql.is_some();
        !self.mapped && (self.shape == Shape::Changing || stored)
    }
}

impl Derived {
    pub(crate) fn new(how: Derivation, schema: &Schema) -> Self {
        let rows = how.has_ids().then(|| RowStore::new(schema.arrow().clone()));
        let (mapping, held, late_rows, progress, progressed) = Default::default();
        Self {
            how,
            mapping,
            contents: Mutex::new(Contents::new(rows)),
            held,
            late_rows,
            progress,
            progressed,
            awaits_plan: watch::Sender::new(false),
        }
    }

    pub(crate) fn expect_plan(&self) {
        self.awaits_plan.send_replace(true);
    }

    pub(super) async fn planned(&self) {
        let _ = self.awaits_plan.subscribe().wait_for(|awaits| !awaits).await;
    }

    pub(crate) fn has_ids(&self) -> bool {
        self.how.has_ids()
    }

    /// How many rows it has and their size, if they have ids.
    pub(crate) fn held(&self) -> Option<(u64, u64)> {
        self.has_ids().then(|| self.held.each_ref().map(|n| n.load(Ordering::Relaxed)).into())
    }

    /// Each table that it reads, and the offset up to which it has taken that in.
    pub(crate) fn taken_in(&self) -> Vec<(tabletide_model::TableId, Offset)> {
        self.progress.lock().iter().filter_map(|(table, end)| Some((table.id, (*end)?))).collect()
    }

    pub(crate) fn info(&self) -> Option<ViewInfo> {
        let (sql, key) = (self.how.sql.clone()?, self.how.key.clone());
        Some(ViewInfo { sql, key, late_rows: self.late_rows.load(Ordering::Relaxed) })
    }
}

/// The chunks of a view that is computed as it is read, and the row at which it failed.
pub(crate) struct Mapped {
    pub(crate) chunks: Vec<Arc<Chunk>>,
    pub(crate) failure: Option<(Offset, Error)>,
}

impl Mapped {
    pub(crate) fn whole(self) -> Result<Vec<Arc<Chunk>>> {
        self.failure.map_or(Ok(self.chunks), |(_, error)| Err(error))
    }
}

impl Table {
    /// Turns the chunks of its [root](Self::root), of whose rows those at `offsets` are wanted,
    /// into its own. If an expression fails, they end before that row.
    pub(crate) fn through(
        &self,
        chunks: Vec<Arc<Chunk>>,
        offsets: &Range<Offset>,
    ) -> Result<Mapped> {
        let Some((derived, mapping)) =
            self.derived.as_ref().and_then(|d| Some((d, d.mapping.get()?)))
        else {
            return Ok(Mapped { chunks, failure: None });
        };
        let Mapped { chunks, failure } = mapping.source.through(chunks, offsets)?;
        let (schema, mut mapped) =
            (self.definition().schema.clone(), Mapped { chunks: Vec::new(), failure });
        for run in Part::runs(&Part::of(chunks, offsets)) {
            let (rows, all) = (mapping.picks.join(run)?, Part::offsets(run));
            let failure = halving(rows.num_rows(), |some| {
                let (rows, positions) = mapping.map.apply(&rows.slice(some.start, some.len()))?;
                let mut each =
                    positions.iter().map(|&position| all[some.start + position as usize]);
                for batch in derived.contents.lock().pack(&schema, &rows)? {
                    let each: Vec<_> = each.by_ref().take(batch.rows()).collect();
                    let mut chunk =
                        Chunk::made(each[0], batch, run[run.len() - 1].chunk.commit_time);
                    chunk.offsets.end = each[each.len() - 1] + 1;
                    mapped.chunks.push(Arc::new(chunk.with_each(each.into())));
                }
                Ok(())
            });
            if let Some((row, error)) = failure {
                let (subject, offset, why) = (&self.subject, all[row], error.message());
                let error = error!(Failed, "{subject} fails at offset {offset}: {why}");
                mapped.failure = Some((offset, error.with_offsets(offset..offset + 1)));
                break;
            }
        }
        Ok(mapped)
    }

    /// Waits until it has taken in all that its sources have now. Fails if it has failed.
    pub(crate) async fn level(self: &Arc<Self>) -> Result<()> {
        if self.mirror.is_some() {
            // One that has just ended may still have rows for its subscribers.
            return Ok(());
        }
        if let Some(derived) = &self.derived {
            derived.planned().await;
            self.root().level_after(&mut Vec::new()).await?;
        }
        self.check_sound()
    }

    async fn level_after(self: &Arc<Self>, done: &mut Vec<tabletide_model::TableId>) -> Result<()> {
        let Some(derived) = self.derived.as_ref().filter(|_| !done.contains(&self.id)) else {
            return Ok(());
        };
        done.push(self.id);
        let sources = derived.progress.lock().clone();
        for (nth, (source, _)) in sources.iter().enumerate() {
            Box::pin(source.level_after(done)).await?;
            let end = source.retained.lock().offsets.end;
            loop {
                let progressed = derived.progressed.notified();
                // The driver empties the list when it is done with the view.
                if derived.progress.lock().get(nth).is_none_or(|&(_, taken)| taken >= Some(end)) {
                    break;
                }
                progressed.await;
            }
        }
        Ok(())
    }
}
