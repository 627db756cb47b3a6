//! A table's retained rows as they stood at one moment.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use tabletide_log::{Reader, Store};
use tabletide_model::{Batch, Definition, Nanos, Offset, Result, Times};

use crate::Picks;
use crate::chunk::Chunk;
use crate::picks::Part;
use crate::table::Table;

/// Chunks of a memory table that a scan looks at in one go.
const STEP_CHUNKS: usize = 8192;

/// Rows that later publishes and trims do not change. A trim frees their space once it is dropped.
pub struct Snapshot {
    table: Arc<Table>,
    definition: Arc<Definition>,
    offsets: Range<Offset>,
    /// Where a durable table's rows are, and where a memory table's are.
    store: Option<Arc<Store>>,
    chunks: Vec<Arc<Chunk>>,
}

impl Snapshot {
    /// One for each table, all of the same moment.
    pub(crate) fn take(tables: &[Arc<Table>], store: Option<&Arc<Store>>) -> Vec<Arc<Self>> {
        let mut distinct: Vec<_> = tables.iter().collect();
        distinct.sort_by_key(|table| table.id);
        distinct.dedup_by_key(|table| table.id);
        let mut locked: Vec<_> = distinct.iter().map(|table| table.retained.lock()).collect();
        let snapshot = |table: &Arc<Table>| {
            let retained = &mut locked[distinct.partition_point(|other| other.id < table.id)];
            let offsets = retained.offsets.clone();
            retained.pins.push(offsets.start);
            let chunks = if table.durable { Vec::new() } else { retained.tail.clone().into() };
            let (definition, store) = (retained.definition.clone(), store.cloned());
            let store = store.filter(|_| table.durable);
            Arc::new(Self { table: table.clone(), definition, offsets, store, chunks })
        };
        tables.iter().map(snapshot).collect()
    }

    /// The table's columns and settings.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The offsets of its rows.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// A value of the time column's type, as [`scan`](Self::scan) measures it.
    pub fn moment(&self, value: &ArrayRef) -> Option<Nanos> {
        self.table.time_column.map(|column| column.read(value)[0])
    }

    /// Reads those of its rows that are at `offsets`, passing over publishes with none in `wanted`.
    pub fn scan(self: &Arc<Self>, offsets: Range<Offset>, wanted: Times, picks: Picks) -> Scan {
        let unread = offsets.start.max(self.offsets.start)..offsets.end.min(self.offsets.end);
        let reader = self.store.as_ref().map(|store| store.reader(self.table.id, wanted));
        let reader = reader.map(|reader| reader.only(picks.positions().clone()));
        Scan { snapshot: self.clone(), picks, unread, wanted, reader, parts: Vec::new(), done: 0 }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let pins = &mut self.table.retained.lock().pins;
        pins.iter().position(|&pin| pin == self.offsets.start).map(|nth| pins.swap_remove(nth));
    }
}

/// Batches of a snapshot, in order of offset. It blocks on the disk.
pub struct Scan {
    snapshot: Arc<Snapshot>,
    picks: Picks,
    unread: Range<Offset>,
    wanted: Times,
    reader: Option<Reader>,
    /// The last read, and how many of its parts have been given out.
    parts: Vec<Part>,
    done: usize,
}

impl Scan {
    fn read(&mut self) -> Result<()> {
        let (Snapshot { table, chunks, .. }, unread) = (&*self.snapshot, self.unread.clone());
        let part = |batch: Batch, offsets: &Range<Offset>| {
            let row = |at: Offset| (at.clamp(offsets.start, offsets.end) - offsets.start) as usize;
            Part { batch, first: offsets.start, rows: row(unread.start)..row(unread.end) }
        };
        (self.parts, self.unread.start) = match &mut self.reader {
            Some(reader) => {
                let read = reader.read(unread.clone()).map_err(|error| table.explain(error))?;
                let parts = read.rows.into_iter().map(|rows| part(rows.batch, &rows.stamp.offsets));
                (parts.collect(), read.scanned)
            }
            None => {
                let rest = &chunks[chunks.partition_point(|c| c.offsets.end <= unread.start)..];
                let step = &rest[..rest.len().min(STEP_CHUNKS)];
                let wanted = step.iter().filter(|chunk| chunk.times.meet(self.wanted));
                let parts = wanted.map(|chunk| part(chunk.batch.clone(), &chunk.offsets));
                (parts.collect(), step.last().map_or(unread.end, |last| last.offsets.end))
            }
        };
        self.parts.retain(|part| !part.rows.is_empty());
        self.done = 0;
        Ok(())
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.done == self.parts.len() {
            if self.unread.is_empty() {
                return None;
            }
            if let Err(error) = self.read() {
                self.unread.start = self.unread.end;
                return Some(Err(error));
            }
        }
        let parts = &self.parts[self.done..];
        let count = Picks::joinable(parts);
        self.done += count;
        Some(self.picks.join(&parts[..count]))
    }
}
