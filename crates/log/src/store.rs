//! What has been committed, as readers and retention see it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tabletide_model::{Nanos, Offset, Result, TableId, ensure};

use crate::disk::{Disk, File};
use crate::index::{self, Extent, Extents, Footer, Span, Spans};
use crate::record::{Kind, Loaded, Placed};
use crate::segment::{SegmentId, unwrap, wrap};

/// The committed rows of every table, shared by the writer, readers and retention.
pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) segment_bytes: u64,
    /// The number of the segment being written.
    pub(crate) newest: AtomicU64,
    pub(crate) contents: Mutex<Contents>,
    /// Its sealed segments may then end with entries that never counted, so only their indexes
    /// say which rows they hold.
    pub(crate) is_replicated: bool,
    pub(crate) damaged: AtomicBool,
}

pub(crate) struct Contents {
    pub(crate) tables: HashMap<TableId, Stored>,
    pub(crate) sealed: BTreeMap<SegmentId, Sealed>,
    /// The highest that any segment has had.
    pub(crate) generation: u32,
    pub(crate) random: fastrand::Rng,
}

#[derive(Default)]
pub(crate) struct Stored {
    pub(crate) earliest: Offset,
    /// In order of offset.
    pub(crate) spans: Vec<Span>,
}

#[derive(Default)]
pub(crate) struct Sealed {
    pub(crate) size: u64,
    /// How much of it was live when space was last freed.
    pub(crate) last_live: u64,
    /// Whether its rows cannot be moved, because some cannot be read.
    pub(crate) damaged: bool,
    /// Whether it may hold rows that its index, being rebuilt, omits. It is then left alone.
    pub(crate) suspect: bool,
}

impl Stored {
    /// The first span that has `offset` or a later one.
    pub(crate) fn find(&self, offset: Offset) -> usize {
        self.spans.partition_point(|span| span.summary.offsets.end <= offset)
    }

    /// Drops the spans whose rows are all trimmed, but not one in the `newest` segment: the records
    /// that follow there need its symbols.
    pub(crate) fn drop_trimmed(&mut self, newest: u64) {
        let sealed = self.spans.partition_point(|span| span.segment.number < newest);
        self.spans.drain(..self.find(self.earliest).min(sealed));
    }

    /// Adds a span, unless all its rows are trimmed, or some are already there from a newer copy.
    pub(crate) fn insert(&mut self, span: Span) {
        let Range { start, end } = span.summary.offsets;
        let nth = self.find(start);
        let clear = self.spans.get(nth).is_none_or(|next| next.summary.offsets.start >= end);
        if clear && end > self.earliest {
            self.spans.insert(nth, span);
        }
    }
}

impl Contents {
    /// The live bytes of each segment that has any.
    pub(crate) fn live_bytes(&self) -> HashMap<SegmentId, u64> {
        let mut live = HashMap::default();
        for stored in self.tables.values() {
            for span in &stored.spans {
                *live.entry(span.segment).or_default() += span.summary.bytes_from(stored.earliest);
            }
        }
        live
    }
}

impl Store {
    /// Changes whenever a segment begins. A table that starts its dictionaries again then saves
    /// the log from repeating them.
    pub fn newest_segment(&self) -> u64 {
        self.newest.load(Ordering::Relaxed)
    }

    /// Whether a read has met damage.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    /// Says that it has.
    pub fn note_damage(&self) {
        self.damaged.store(true, Ordering::Relaxed);
    }

    /// Lets readers find publishes that have been committed.
    pub(crate) fn show(&self, segment: SegmentId, placed: impl IntoIterator<Item = Placed>) {
        let mut contents = self.contents.lock();
        for (place, header) in placed {
            if let Kind::Rows(stamp, Some(head)) = &header.kind {
                let stored = contents.tables.entry(stamp.table).or_default();
                index::add(&mut stored.spans, segment, stamp, head, place);
            }
        }
    }

    /// A name for a segment that is written whole.
    pub(crate) fn sealed_id(&self, number: u64) -> SegmentId {
        let mut contents = self.contents.lock();
        contents.generation += 1;
        SegmentId { number, generation: contents.generation, salt: contents.random.u32(..) }
    }

    /// For a segment whose index is damaged.
    fn rebuild(&self, segment: SegmentId, file: &(dyn File + 'static)) -> io::Result<Spans> {
        if self.is_replicated {
            self.note_damage();
            return Ok(Spans::new());
        }
        Ok(index::rebuild(segment, &file.read_all()?))
    }

    /// Lets go of a table's rows before `earliest`. The trim must already be committed.
    pub fn release(&self, table: TableId, earliest: Offset) {
        if let Some(stored) = self.contents.lock().tables.get_mut(&table) {
            stored.earliest = earliest;
            stored.drop_trimmed(self.newest_segment());
        }
    }

    /// Lets go of all rows of the tables that `exists` denies. The drops must already be committed.
    pub fn keep_tables(&self, exists: impl Fn(TableId) -> bool) {
        self.contents.lock().tables.retain(|&table, _| exists(table));
    }

    /// The approximate size of a table's retained rows.
    pub fn bytes(&self, table: TableId) -> u64 {
        self.with_table(table, |stored| {
            stored.spans.iter().map(|span| span.summary.bytes_from(stored.earliest)).sum()
        })
    }

    /// The ranges within `offsets` that no segment holds.
    pub fn missing(&self, table: TableId, offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let held = |stored: &Stored| {
            stored.spans.iter().map(|span| span.summary.offsets.clone()).collect::<Vec<_>>()
        };
        let (mut next, mut missing) = (offsets.start, Vec::new());
        for range in self.with_table(table, held).into_iter().chain(Some(offsets.end..offsets.end))
        {
            missing.extend((next < range.start).then_some(next..range.start));
            next = next.max(range.end);
        }
        missing
    }

    /// Says that no table is [`missing`](Self::missing) any rows. Until then, a segment whose index
    /// was damaged is never deleted, since it may be where they are.
    pub fn confirm_complete(&self) {
        self.contents.lock().sealed.values_mut().for_each(|sealed| sealed.suspect = false);
    }

    /// The offset before which to trim, to keep about `bytes` of a table and at least one row.
    pub fn cut_for_bytes(&self, table: TableId, mut bytes: u64) -> Result<Offset> {
        let mut overflows = |size: u64| bytes.checked_sub(size).map(|left| bytes = left).is_none();
        let (span, end) = self.with_table(table, |stored| {
            let span = stored.spans.iter().rfind(|span| overflows(span.summary.bytes));
            (span.cloned(), stored.spans.last().map_or(0, |last| last.summary.offsets.end))
        });
        let Some(span) = span else { return Ok(0) };
        let extents = self.extents(table, &span)?;
        let extent = extents.iter().rfind(|extent| overflows(extent.summary.bytes));
        Ok(extent.map_or(0, |Extent { summary, .. }| {
            (summary.offsets.end - summary.rows() * bytes / summary.bytes).min(end - 1)
        }))
    }

    /// The offset before which all rows of a table were committed earlier than `time`.
    pub fn cut_for_age(&self, table: TableId, time: Nanos) -> Result<Offset> {
        let span = self.with_table(table, |stored| {
            stored.spans.iter().take_while(|span| span.summary.commits.first < time).last().cloned()
        });
        let Some(span) = span else { return Ok(0) };
        let extents = self.extents(table, &span)?;
        let young = extents.iter().find(|extent| extent.summary.commits.last >= time);
        Ok(young.map_or(span.summary.offsets.end, |extent| extent.summary.offsets.start))
    }

    /// Replaces a file of the owner's own beside the log, at one stroke.
    pub fn put_beside(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = wrap(value);
        ensure!(u32::try_from(bytes.len()).is_ok(), Limit, "{name} would be over 4 GiB");
        self.disk.put(name, |file| file.write(0, &bytes)).map_err(|e| self.disk.error(name, &e))
    }

    /// What was [put there](Self::put_beside), unless it is missing or damaged.
    pub fn read_beside<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match self.disk.open(name, false).and_then(|file| file.read_all()) {
            Ok(bytes) => unwrap(&bytes, &self.disk.path(name)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.disk.error(name, &error)),
        }
    }

    /// Whether there is such a file, sound or not.
    pub fn has_beside(&self, name: &str) -> Result<bool> {
        let names = self.disk.list().map_err(|error| self.disk.error("", &error))?;
        Ok(names.iter().any(|found| found == name))
    }

    /// Deletes such a file for good.
    pub fn remove_beside(&self, name: &str) -> Result<()> {
        let removed = self.disk.remove(name).and_then(|()| self.disk.sync());
        removed.map_err(|error| self.disk.error(name, &error))
    }

    pub(crate) fn with_table<T>(&self, table: TableId, look: impl FnOnce(&Stored) -> T) -> T {
        look(self.contents.lock().tables.get(&table).unwrap_or(&Stored::default()))
    }

    /// A span's extents. The index is only a convenience: if it is damaged, the records are read.
    pub(crate) fn extents(&self, table: TableId, span: &Span) -> Result<Arc<Vec<Extent>>> {
        let place = match &span.extents {
            Extents::InMemory(extents) => return Ok(extents.clone()),
            Extents::Stored(place) => place.clone(),
        };
        self.with_file(span.segment, |file| {
            if let Some(extents) = read_index(file, span.segment, place) {
                return Ok(extents);
            }
            let spans = self.rebuild(span.segment, file)?;
            Ok(match spans.into_iter().find(|found| found.0 == table) {
                Some((_, Span { extents: Extents::InMemory(extents), .. })) => extents,
                _ => Arc::default(),
            })
        })
    }

    /// No handle outlives a read, so a stalled subscriber holds no file and no deleted space.
    pub(crate) fn with_file<T>(
        &self,
        segment: SegmentId,
        read: impl FnOnce(&(dyn File + 'static)) -> io::Result<T>,
    ) -> Result<T> {
        read(&*self.open(segment)?).map_err(|error| self.error(segment, &error))
    }

    pub(crate) fn open(&self, segment: SegmentId) -> Result<Box<dyn File>> {
        self.disk.open(&segment.to_string(), false).map_err(|error| self.error(segment, &error))
    }

    pub(crate) fn error(&self, segment: SegmentId, error: &io::Error) -> tabletide_model::Error {
        self.disk.error(&segment.to_string(), error)
    }

    /// Takes in a sealed segment that recovery has found.
    pub(crate) fn load(&self, segment: SegmentId) -> Result<()> {
        let (size, spans, suspect) = self.with_file(segment, |file| {
            let size = file.size()?;
            let Some(footer) = read_footer(file, segment, size) else {
                let path = self.disk.path(&segment.to_string());
                tracing::warn!("the index of {path} is damaged");
                return Ok((size, self.rebuild(segment, file)?, true));
            };
            let span = |(table, summary, place)| {
                (table, Span { segment, summary, extents: Extents::Stored(place) })
            };
            Ok((size, footer.into_iter().map(span).collect::<Spans>(), false))
        })?;
        let mut contents = self.contents.lock();
        contents.sealed.insert(segment, Sealed { size, suspect, ..Sealed::default() });
        for (table, span) in spans {
            contents.tables.entry(table).or_default().insert(span);
        }
        Ok(())
    }
}

fn read_footer(file: &dyn File, segment: SegmentId, size: u64) -> Option<Footer> {
    let (end, mut trailer) = (size.checked_sub(8)?, Vec::new());
    file.read(end, 8, &mut trailer).ok()?;
    read_index(file, segment, u64::from_le_bytes(trailer.try_into().ok()?)..end)
}

fn read_index<T: DeserializeOwned>(file: &dyn File, id: SegmentId, place: Range<u64>) -> Option<T> {
    let mut bytes = Vec::new();
    file.read(place.start, place.end.checked_sub(place.start)? as usize, &mut bytes).ok()?;
    Loaded { salt: id.salt, at: place.start, bytes: &bytes }.record(place.start)?.decode()
}
