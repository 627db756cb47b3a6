//! A table's retained rows as they stood at one moment.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use tabletide_log::{Reader, Store};
use tabletide_model::{Definition, Nanos, Offset, Result, Times};

use crate::Picks;
use crate::chunk::Chunk;
use crate::picks::Part;
use crate::table::{Pin, Table};

/// Chunks of a memory table that a scan looks at in one go, and their size.
const STEP_CHUNKS: usize = 8192;
const STEP_BYTES: u64 = 4 << 20;

/// Rows that later publishes and trims do not change. A trim frees their space once it is dropped.
pub struct Snapshot {
    table: Arc<Table>,
    definition: Arc<Definition>,
    offsets: Range<Offset>,
    rows: Rows,
}

enum Rows {
    Logged(Arc<Store>, #[expect(dead_code, reason = "it is held for its drop")] Pin),
    Held(Vec<Arc<Chunk>>),
}

impl Snapshot {
    /// One for each table. All are of one moment, provided that no view is in a cycle: a source
    /// of a view among them ends where the view has got to.
    pub(crate) fn take(tables: &[Arc<Table>]) -> Result<Vec<Arc<Self>>> {
        let views = tables.iter().filter_map(|table| table.root().derived.as_ref());
        let taken_in: Vec<_> = views.flat_map(|view| view.taken_in()).collect();
        let mut locked = Table::lock_all(tables.iter().map(Table::root));
        let rows = |root: &Arc<Table>| {
            let retained = locked.get_mut(&root.id).expect("all are locked");
            let mut offsets = retained.shown();
            for &(_, end) in taken_in.iter().filter(|(id, _)| *id == root.id && root.has_history())
            {
                offsets.end = end.clamp(offsets.start, offsets.end);
            }
            match root.home.store().filter(|_| root.durable) {
                Some(store) => {
                    (Rows::Logged(store.clone(), Pin::new(root, retained, offsets.start)), offsets)
                }
                None => (Rows::Held(retained.tail.clone().into()), offsets),
            }
        };
        let taken: Vec<_> = tables.iter().map(Table::root).map(rows).collect();
        drop(locked);
        let snapshot = |(table, (mut rows, mut offsets)): (&Arc<Table>, (Rows, Range<Offset>))| {
            table.check_sound()?;
            if table.has_ids() {
                let (chunks, ()) = table.contents(|_| ())?;
                offsets = chunks[0].offsets.start..chunks[chunks.len() - 1].offsets.end;
                rows = Rows::Held(chunks);
            }
            Ok(Arc::new(Self {
                table: table.clone(),
                definition: table.definition(),
                offsets,
                rows,
            }))
        };
        tables.iter().zip(taken).map(snapshot).collect()
    }

    /// The table's columns and settings.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The offsets of its rows, or numbers that stand for them.
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    /// Whether its rows have offsets that mean something to users.
    pub fn has_offsets(&self) -> bool {
        !self.table.has_ids()
    }

    /// A value of the time column's type, as [`scan`](Self::scan) measures it.
    pub fn moment(&self, value: &ArrayRef) -> Option<Nanos> {
        let own = self.table.source().is_none();
        self.table.time_column.filter(|_| own).map(|column| column.read(value)[0])
    }

    /// Reads those of its rows that are at `offsets`, passing over publishes with none in `wanted`.
    pub fn scan(self: &Arc<Self>, offsets: Range<Offset>, wanted: Times, picks: Picks) -> Scan {
        let unread = offsets.start.max(self.offsets.start)..offsets.end.min(self.offsets.end);
        let reader = match &self.rows {
            Rows::Logged(store, _) => Some(store.reader(self.table.root().id, wanted)),
            Rows::Held(_) => None,
        };
        let columns = self.table.source().is_none().then(|| picks.positions().clone());
        let reader = reader.map(|reader| reader.only(columns));
        Scan {
            snapshot: self.clone(),
            picks,
            unread,
            wanted,
            reader,
            parts: Vec::new(),
            given: 0..0,
        }
    }
}

/// Batches of a snapshot, in order of offset. It blocks on the disk.
pub struct Scan {
    snapshot: Arc<Snapshot>,
    picks: Picks,
    unread: Range<Offset>,
    wanted: Times,
    reader: Option<Reader>,
    /// The last read, and which of its parts made the last batch.
    parts: Vec<Part>,
    given: Range<usize>,
}

impl Scan {
    /// The offset or id of each row of the last batch.
    pub fn offsets(&self) -> Vec<Offset> {
        Part::offsets(&self.parts[self.given.clone()])
    }

    fn read(&mut self) -> Result<()> {
        let (Snapshot { table, rows, .. }, unread) = (&*self.snapshot, self.unread.clone());
        let mut chunks = Vec::new();
        if let Some(reader) = &mut self.reader {
            let read = reader.read(unread.clone()).map_err(|error| table.explain(error))?;
            chunks.extend(read.rows.into_iter().map(|rows| Arc::new(Chunk::new(rows, 0))));
            self.unread.start = read.scanned;
        } else if let Rows::Held(all) = rows {
            let rest = &all[all.partition_point(|chunk| chunk.offsets.end <= unread.start)..];
            let mut bytes = 0;
            self.unread.start = unread.end;
            for chunk in rest.iter().take(STEP_CHUNKS) {
                chunks.extend(chunk.times.meet(self.wanted).then(|| chunk.clone()));
                (self.unread.start, bytes) = (chunk.offsets.end, bytes + chunk.bytes);
                if bytes >= STEP_BYTES {
                    break;
                }
            }
        }
        self.parts = Part::of(table.through(chunks, &unread)?.whole()?, &unread);
        self.given = 0..0;
        Ok(())
    }
}

impl Iterator for Scan {
    type Item = Result<RecordBatch>;

    /// A batch may have no rows, so that a long search can be cancelled.
    fn next(&mut self) -> Option<Self::Item> {
        if self.given.end == self.parts.len() {
            if self.unread.is_empty() {
                return None;
            }
            if let Err(error) = self.read() {
                self.unread.start = self.unread.end;
                return Some(Err(error));
            }
        }
        let Some(run) = Part::runs(&self.parts[self.given.end..]).next() else {
            return Some(Ok(RecordBatch::new_empty(self.picks.schema().clone())));
        };
        self.given = self.given.end..self.given.end + run.len();
        Some(self.picks.join(run))
    }
}
