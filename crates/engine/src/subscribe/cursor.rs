//! Reads a table in order, from its tail if it can and from the log if it must. It holds no queue,
//! so a subscriber that falls behind costs nobody else anything.

use std::ops::Range;
use std::sync::Arc;

use tabletide_log::{Read, Reader, Store};
use tabletide_model::{Code, Error, Offset, Result, Times, error};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::chunk::Chunk;
use crate::committer::stopping;
use crate::peer::Fetch;
use crate::retained::Retained;
use crate::table::Table;

pub(crate) struct Cursor {
    table: Arc<Table>,
    store: Option<Arc<Store>>,
    /// The next row, and the row before which it stops.
    pub(crate) unread: Range<Offset>,
    /// Where the table has it.
    listed: Offset,
    /// Whether the log is keeping rows for it, so that it reads on through a trim.
    pub(crate) pinned: bool,
    /// The only columns that will be picked from what it reads of the log.
    pub(crate) columns: Option<Arc<[usize]>>,
    wanted: Times,
    /// How much of the tail one step takes.
    step_bytes: u64,
    /// A read of the log from the next row. It is begun while the last rows are being sent.
    reading: Option<JoinHandle<(Reader, Result<Read>)>>,
    /// The same for a mirror, and what bounds all such reads of one subscriber.
    fetch: Option<Fetch>,
    pub(super) fetches: Option<Arc<Semaphore>>,
}

pub(crate) enum Step {
    /// Chunks, of whose rows those at these offsets are new; and whether that is all there is.
    Rows(Vec<Arc<Chunk>>, Range<Offset>, bool),
    /// Rows that were trimmed before they were read.
    Gap(Range<Offset>),
    /// There is nothing new, or nothing until a fetch is done.
    CaughtUp,
}

/// Where the next row is.
enum Place {
    /// With the others up to this offset.
    Trimmed(Offset),
    /// With the others up to this offset.
    Log(Offset),
    Tail,
    Future,
}

impl Cursor {
    pub(crate) fn new(
        table: Arc<Table>,
        store: Option<Arc<Store>>,
        unread: Range<Offset>,
        wanted: Times,
        step_bytes: u64,
    ) -> Self {
        let listed = unread.start;
        table.retained.lock().move_cursor(None, Some(listed));
        let (pinned, columns, reading, fetch, fetches) = Default::default();
        Self {
            table,
            store,
            unread,
            listed,
            pinned,
            columns,
            wanted,
            step_bytes,
            reading,
            fetch,
            fetches,
        }
    }

    /// One that reads only the tail, as much as there is.
    pub(crate) fn in_memory(table: &Arc<Table>, from: Offset) -> Self {
        Self::new(table.clone(), None, from..Offset::MAX, Times::ALL, u64::MAX)
    }

    /// Lets go of rows that it has read ahead.
    pub(crate) fn rest(&mut self) {
        self.reading = None;
    }

    /// Waits only for the disk. If it is cancelled, nothing is lost.
    pub(crate) async fn step(&mut self) -> Result<Step> {
        loop {
            if let Some(step) = self.step_in_memory()? {
                self.reading = None;
                return Ok(step);
            }
            let Some(reading) = &mut self.reading else { return self.step_by_fetch() };
            let (reader, read) = reading.await.map_err(|_| stopping())?;
            self.reading = None;
            if read.is_err() {
                // What is said of it depends on whether there is another node to turn to.
                let _ = self.table.home.lead().await;
            }
            let retained = self.table.retained.lock();
            // Rows may have been trimmed or dropped under the read, which the next turn reports.
            if retained.dropped || matches!(self.place(&retained), Place::Trimmed(_)) {
                continue;
            }
            let read = read.map_err(|error| self.explain(error))?;
            // The log has a group a moment before subscribers may see it.
            let end = read.scanned.min(self.unread.end).min(retained.offsets.end);
            let offsets = std::mem::replace(&mut self.unread.start, end)..end;
            if let Place::Log(end) = self.place(&retained) {
                self.reading = Some(read_ahead(reader, self.unread.start..end));
            }
            let caught_up = end == retained.offsets.end;
            drop(retained);
            let rows = read.rows.into_iter().filter(|rows| rows.stamp.offsets.start < end);
            let chunks = rows.map(|rows| Arc::new(Chunk::new(rows, 0))).collect();
            return Ok(Step::Rows(chunks, offsets, caught_up));
        }
    }

    /// A subscriber goes to another node for rows that this one's copy has lost.
    fn explain(&self, error: Error) -> Error {
        let (home, error) =
            (&self.table.home, error.within(format_args!("table {}", self.table.subject)));
        if home.group.is_none() || self.pinned || error.code() != Code::Damaged {
            return error;
        }
        home.note_damage();
        if home.is_led() { error!(NotLeader, "{}", error.message()) } else { error }
    }

    pub(super) fn is_fetching(&self) -> bool {
        self.fetch.is_some()
    }

    fn step_by_fetch(&mut self) -> Result<Step> {
        let fetches = self.fetches.clone().ok_or_else(stopping)?;
        let fetched = self.fetch.as_mut().map(|fetch| fetch.step(&self.table, self.unread.start));
        let fetched = fetched.transpose()?.flatten();
        if let Some((_, next)) = &fetched {
            (self.unread.start, self.fetch) = (*next, None);
        }
        let place = self.place(&self.table.retained.lock());
        if let (None, Place::Log(end)) = (&self.fetch, place) {
            self.fetch = Some(Fetch::begin(self.table.clone(), self.unread.start..end, fetches));
        }
        Ok(fetched.map_or(Step::CaughtUp, |(step, _)| step))
    }

    fn place(&self, retained: &Retained) -> Place {
        let (next, Range { start, end }) = (self.unread.start, retained.offsets.clone());
        let tail_start = retained.tail.front().map_or(end, |oldest| oldest.offsets.start);
        match next {
            _ if next >= end.min(self.unread.end) => Place::Future,
            _ if next < start && !self.pinned => Place::Trimmed(start.min(self.unread.end)),
            _ if next < tail_start => Place::Log(tail_start.min(self.unread.end)),
            _ => Place::Tail,
        }
    }

    /// `None` if the next row is only in the log, which is then being read.
    fn step_in_memory(&mut self) -> Result<Option<Step>> {
        let mut retained = self.table.retained.lock();
        if retained.dropped {
            return Err(self.table.dropped());
        }
        let next = self.unread.start;
        let step = match self.place(&retained) {
            Place::Future => retained.failure.clone().map_or(Ok(Some(Step::CaughtUp)), Err),
            Place::Trimmed(end) => {
                self.unread.start = end;
                Ok(Some(Step::Gap(next..end)))
            }
            Place::Log(end) => {
                if let (None, Some(store)) = (&self.reading, &self.store) {
                    let reader = store.reader(self.table.id, self.wanted);
                    self.reading = Some(read_ahead(reader.only(self.columns.clone()), next..end));
                }
                Ok(None)
            }
            Place::Tail => {
                let (mut chunks, mut bytes) = (Vec::new(), 0);
                // A subscriber that keeps up wants the last, and a search would miss the cache.
                let first =
                    match retained.tail.back().is_some_and(|last| last.offsets.start <= next) {
                        true => retained.tail.len() - 1,
                        false => retained.tail.partition_point(|chunk| chunk.offsets.end <= next),
                    };
                for chunk in retained.tail.range(first..) {
                    self.unread.start = chunk.offsets.end.min(self.unread.end);
                    let wanted = chunk.times.meet(self.wanted);
                    chunks.extend(wanted.then(|| chunk.clone()));
                    // Passing a chunk by is cheap, but not free, and the table is locked.
                    bytes += if wanted { chunk.bytes } else { 64 };
                    if bytes >= self.step_bytes || self.unread.is_empty() {
                        break;
                    }
                }
                let end = self.unread.start;
                Ok(Some(Step::Rows(chunks, next..end, end == retained.offsets.end)))
            }
        };
        let listed = std::mem::replace(&mut self.listed, self.unread.start);
        retained.move_cursor(Some(listed), Some(self.listed));
        step
    }
}

fn read_ahead(mut reader: Reader, offsets: Range<Offset>) -> JoinHandle<(Reader, Result<Read>)> {
    tokio::task::spawn_blocking(move || {
        let read = reader.read(offsets);
        (reader, read)
    })
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.table.retained.lock().move_cursor(Some(self.listed), None);
    }
}
