//! Takes in the cycles of a view or a shared table, and keeps its present rows.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::{
    Batch, Change, Code, Error, Kind, Marks, Nanos, Offset, Result, RowStore, Schema, ensure, error,
};

use super::Derived;
use crate::chunk::Chunk;
use crate::publish::SHARE_BYTES;
use crate::table::Table;

/// The rows of one table that have ids.
const CONTENTS_BYTES: usize = 8 << 30;

pub(crate) struct Contents {
    /// Only if they have ids.
    rows: Option<RowStore>,
    /// For rows that are only added, and come without.
    next_id: u64,
    packer: Packer,
    maps: CodeMaps,
}

impl Contents {
    pub(super) fn new(rows: Option<RowStore>) -> Self {
        Self { rows, next_id: 0, packer: Packer::default(), maps: CodeMaps::default() }
    }

    pub(super) fn pack(&mut self, schema: &Schema, rows: &RecordBatch) -> Result<Vec<Batch>> {
        self.packer.pack_all(schema, rows, &mut self.maps)
    }
}

impl Derived {
    /// Shows the size of its rows, unless that is too great.
    fn hold(&self, store: &RowStore) -> Result<()> {
        let (held, most) = ([store.len(), store.bytes()], CONTENTS_BYTES >> 30);
        ensure!(held[1] <= CONTENTS_BYTES, Limit, "it may hold at most {most} GiB of rows");
        for (shown, now) in self.held.iter().zip(held) {
            shown.store(now as u64, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Chunks that follow one another.
struct Chunks {
    all: Vec<Chunk>,
    next: Offset,
    now: Nanos,
}

impl Chunks {
    fn add(&mut self, batches: Vec<Batch>, mut ids: &[u64], kind: Kind) {
        for batch in batches {
            let ids = ids.split_off(..batch.rows());
            let mut chunk = Chunk::made(self.next, batch, self.now);
            (self.next, chunk.marks) =
                (chunk.offsets.end, Marks { kind, starts_again: false, ends_cycle: false });
            self.all.push(if let Some(ids) = ids {
                chunk.with_each(ids.to_vec().into())
            } else {
                chunk
            });
        }
    }

    fn finish(mut self) -> Vec<Chunk> {
        self.all.last_mut().into_iter().for_each(|last| last.marks.ends_cycle = true);
        self.all
    }
}

impl Table {
    /// Where its next cycle goes, its columns, and whether anything reads it.
    fn begin_cycle(&self, now: Nanos) -> Result<(Chunks, Schema, bool)> {
        let retained = self.retained.lock();
        if retained.dropped {
            return Err(self.dropped());
        }
        let chunks = Chunks { all: Vec::new(), next: retained.offsets.end, now };
        Ok((chunks, retained.definition.schema.clone(), retained.is_read()))
    }

    fn end_cycle(&self, chunks: Chunks) {
        if !chunks.all.is_empty() {
            self.change(|retained| retained.push(chunks.finish()));
        }
    }

    /// Takes in one cycle of rows that have no ids, and so need not be unpacked.
    pub(super) fn feed_packed(&self, batches: &[Batch], now: Nanos) -> Result<()> {
        let derived = self.derived.as_ref().expect("only such a table is fed");
        let Contents { packer, maps, .. } = &mut *derived.contents.lock();
        let (mut chunks, schema, _) = self.begin_cycle(now)?;
        // The memory around a batch holds only more of the same client's.
        let repack = |batch: &Batch| {
            packer.repack(&batch.check(&schema)?, maps, batch.body().len() >= SHARE_BYTES)
        };
        let batches = batches.iter().filter(|batch| batch.rows() > 0).map(repack);
        chunks.add(batches.collect::<Result<_>>()?, &[], Kind::Append);
        self.end_cycle(chunks);
        Ok(())
    }

    /// Takes in one cycle.
    pub(crate) fn feed(&self, changes: Vec<Change>, now: Nanos) -> Result<()> {
        let derived = self.derived.as_ref().expect("only such a table is fed");
        let contents = &mut *derived.contents.lock();
        let (mut chunks, schema, is_read) = self.begin_cycle(now)?;
        for mut change in changes {
            let Some(store) = &mut contents.rows else {
                chunks.add(contents.pack(&schema, &change.rows)?, &[], Kind::Append);
                continue;
            };
            if change.ids.is_empty() {
                let first = contents.next_id.max(store.len() as u64);
                contents.next_id = first + change.rows.num_rows() as u64;
                change.ids.extend(first..contents.next_id);
            }
            change.removed.retain(|&id| store.contains(id));
            let gone = (is_read && !change.removed.is_empty())
                .then(|| store.get(&change.removed))
                .transpose()?;
            store.apply(&change)?;
            self.retained.lock().flow.rows += (change.ids.len() + change.removed.len()) as u64;
            derived.hold(store)?;
            if let Some(gone) = gone {
                chunks.add(contents.pack(&schema, &gone)?, &change.removed, Kind::Remove);
            }
            if is_read {
                chunks.add(contents.pack(&schema, &change.rows)?, &change.ids, Kind::Upsert);
            }
        }
        self.end_cycle(chunks);
        Ok(())
    }

    /// A view's rows, for its checkpoint.
    pub(super) fn save_rows(&self) -> Vec<u8> {
        let contents = self.derived.as_ref().expect("it is a view").contents.lock();
        let room = Vec::with_capacity(contents.rows.as_ref().map_or(0, RowStore::bytes));
        let rows = contents.rows.as_ref().map(|store| &store.rows);
        postcard::to_extend(&rows, room).expect("encoding to memory cannot fail")
    }

    /// Takes in rows that were [saved](Self::save_rows), as one cycle.
    pub(super) fn load_rows(&self, saved: &[u8], now: Nanos) -> Result<()> {
        let rows: Option<_> = postcard::from_bytes(saved)
            .map_err(|error| error!(Damaged, "cannot read the checkpoint: {error}"))?;
        let derived = self.derived.as_ref().expect("it is a view");
        let contents = &mut *derived.contents.lock();
        let (Some(store), Some(rows)) = (&mut contents.rows, rows) else { return Ok(()) };
        let (mut chunks, schema, is_read) = self.begin_cycle(now)?;
        store.rows = rows;
        derived.hold(store)?;
        for (ids, rows) in if is_read { store.all()? } else { Vec::new() } {
            chunks.add(contents.pack(&schema, &rows)?, &ids, Kind::Upsert);
        }
        self.end_cycle(chunks);
        Ok(())
    }

    /// A snapshot of a table whose rows have ids, in at least one chunk. `hold` is given the offset
    /// of the first change after it, and no cycle comes before it has returned.
    pub(crate) fn contents<T>(
        &self,
        hold: impl FnOnce(Offset) -> T,
    ) -> Result<(Vec<Arc<Chunk>>, T)> {
        let contents = self.derived.as_ref().expect("only such a table has ids").contents.lock();
        let rows = contents.rows.as_ref().map_or(Ok(Vec::new()), RowStore::all)?;
        let end = self.retained.lock().offsets.end;
        let held = hold(end);
        drop(contents);
        let next = Chunk::spare_offsets(rows.iter().map(|(ids, _)| ids.len()).sum());
        let (mut chunks, mut own) = (Chunks { all: Vec::new(), next, now: 0 }, Contents::new(None));
        let schema = &self.definition().schema;
        for (ids, rows) in rows {
            chunks.add(own.pack(schema, &rows)?, &ids, Kind::Snapshot);
        }
        if chunks.all.is_empty() {
            chunks.add(vec![Batch::empty(schema)], &[], Kind::Snapshot);
        }
        chunks.all[0].marks.starts_again = true;
        Ok((chunks.finish().into_iter().map(Arc::new).collect(), held))
    }

    /// What its subscribers are told when `cause` has stopped it.
    pub(super) fn failed(&self, cause: &Error) -> Error {
        match cause.code() {
            Code::Closed => cause.clone(),
            _ => error!(Failed, "{} has failed: {}", self.subject, cause.message()),
        }
    }

    /// Ends its subscriptions, after the rows that they have yet to get.
    pub(crate) fn fail(&self, failure: Error) {
        self.change(|retained| _ = retained.failure.get_or_insert(failure));
    }
}
