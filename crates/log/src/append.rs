//! The log's one writer: commits groups of records, and begins new segments.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use tabletide_model::{Error, Outcome, Result, TableId};

use crate::disk::{BLOCK, Disk, File, is_full};
use crate::index::{self, Run, Spans};
use crate::record::{Header, Kind, Rows, Staged};
use crate::segment::{CHECKPOINT, Checkpoint, FIRST_RECORD, Label, SegmentId, wrap};
use crate::store::{Sealed, Store};

/// A group up to this size goes over zeros that were written ahead, so that its sync has no
/// file size or block map to store. For larger ones the zeros would cost more than they save.
const SMALL_GROUP_BYTES: u64 = 32 << 10;
const ZEROS_BYTES: u64 = 256 << 10;
/// A large group is written in pieces, so that the disk works on one while the next is made.
const PIECE_BYTES: usize = 256 << 10;

/// A file that only holds space. When the disk fills it is given up, so that trims and drops can
/// still be logged, and rows are refused until it can be had again.
const RESERVE: &str = "reserve";
/// Freeing space takes some too: this much for notes and a new segment, besides a good half of a
/// segment for the rows that are moved.
const RESERVE_SPARE_BYTES: u64 = 64 << 10;

/// Appends to the log. What it has committed can be read through its [`Store`].
pub struct Log {
    store: Arc<Store>,
    segment: SegmentId,
    file: Box<dyn File>,
    /// Between commits, the part of the last block that is in use.
    staged: Staged,
    /// How far zeros have been written ahead.
    zeroed: u64,
    /// Where the segment's first rows and notes begin.
    opened: u64,
    labelled: u64,
    next_index: u64,
    runs: HashMap<TableId, Run>,
    has_reserve: bool,
    /// Whether bytes that were never committed may lie beyond the end.
    needs_repair: bool,
    /// A segment that may exist although beginning it failed.
    stray: Option<SegmentId>,
}

/// Makes a segment that opens with `state`.
pub(crate) fn begin_segment(
    disk: &(dyn Disk + 'static),
    segment: SegmentId,
    next_index: u64,
    state: Vec<u8>,
) -> io::Result<Checkpoint> {
    let mut staged = Staged::new(segment.salt, FIRST_RECORD);
    staged.push(&Header::new(Kind::State, next_index, 0, &state), &state);
    disk.put(&segment.to_string(), |file| {
        file.write(0, &wrap(&Label { salt: segment.salt, synced: staged.end() }))?;
        file.write(staged.at, &staged.bytes)
    })?;
    Ok(Checkpoint { segment, replay_from: staged.end(), next_index, state })
}

pub(crate) fn save_checkpoint(disk: &(dyn Disk + 'static), checkpoint: &Checkpoint) {
    // It is only a second copy, and an older one does no harm.
    if let Err(error) = disk.put(CHECKPOINT, |file| file.write(0, &wrap(checkpoint))) {
        tracing::warn!("{}", disk.error(CHECKPOINT, &error));
    }
}

impl Log {
    /// Goes on writing a segment whose rows and notes lie at `records`.
    pub(crate) fn resume(
        store: Arc<Store>,
        segment: SegmentId,
        records: Range<u64>,
        next_index: u64,
    ) -> io::Result<Self> {
        let file = store.disk.open(&segment.to_string(), true)?;
        let mut staged = Staged::new(segment.salt, records.end - records.end % BLOCK as u64);
        let used = (records.end - staged.at) as usize;
        file.read(staged.at, used, &mut staged.bytes)?;
        staged.bytes.resize(used, 0);
        Ok(Self {
            store,
            segment,
            file,
            staged,
            zeroed: 0,
            opened: records.start,
            labelled: records.start,
            next_index,
            runs: HashMap::default(),
            has_reserve: false,
            needs_repair: false,
            stray: None,
        })
    }

    /// What has been committed.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Appends rows and then notes, and returns once they are synced. An error says whether they
    /// may be in the log all the same.
    pub fn commit(&mut self, rows: &[Rows], notes: &[Vec<u8>]) -> Result<()> {
        let ready = self.repair().and_then(|()| self.take_reserve(!rows.is_empty()));
        ready.map_err(|error| self.error(&error).with_outcome(Outcome::NotWritten))?;
        let committed = (self.staged.at, self.staged.bytes.clone());
        let mut placed = Vec::with_capacity(rows.len());
        if let Err(error) = self.write_group(rows, notes, &mut placed) {
            (self.staged.at, self.staged.bytes) = committed;
            let had_reserve = self.has_reserve;
            let outcome = self.abandon(&error);
            if rows.is_empty() && had_reserve && !self.has_reserve {
                return self.commit(rows, notes);
            }
            return Err(self.error(&error).with_outcome(outcome));
        }
        self.next_index += (rows.len() + notes.len()) as u64;
        self.staged.pass_whole_blocks();
        let mut contents = self.store.contents.lock();
        for (place, header) in placed {
            if let Kind::Rows(stamp, Some(head)) = &header.kind {
                let stored = contents.tables.entry(stamp.table).or_default();
                index::add(&mut stored.spans, self.segment, stamp, head, place);
            }
        }
        Ok(())
    }

    fn write_group(
        &mut self,
        rows: &[Rows],
        notes: &[Vec<u8>],
        placed: &mut Vec<(Range<u64>, Header)>,
    ) -> io::Result<()> {
        let (synced, mut indexes) = (self.staged.end(), self.next_index..);
        for (Rows { stamp, batch }, index) in rows.iter().zip(&mut indexes) {
            let head =
                (batch.rows() > 0).then(|| self.runs.entry(stamp.table).or_default().head(batch));
            let header = Header::new(Kind::Rows(stamp.clone(), head), index, synced, batch.body());
            placed.push((self.staged.push(&header, batch.body()), header));
            if self.staged.bytes.len() >= PIECE_BYTES {
                let whole = self.staged.bytes.len() / BLOCK * BLOCK;
                self.file.write_early(self.staged.at, &self.staged.bytes[..whole])?;
                self.staged.pass_whole_blocks();
            }
        }
        for (note, index) in notes.iter().zip(&mut indexes) {
            self.staged.push(&Header::new(Kind::Note, index, synced, note), note);
        }
        match self.staged.end() - synced > SMALL_GROUP_BYTES {
            true => self.file.write(self.staged.at, &self.staged.bytes)?,
            false => self.write_small_group()?,
        }
        self.file.sync()
    }

    fn write_small_group(&mut self) -> io::Result<()> {
        let Staged { at, bytes, .. } = &mut self.staged;
        let length = bytes.len();
        let mut end = *at + length.next_multiple_of(BLOCK) as u64;
        // Without the reserve, what space there is must go to notes.
        if end > self.zeroed && self.has_reserve {
            end += ZEROS_BYTES.min(self.store.segment_bytes).next_multiple_of(BLOCK as u64);
            self.zeroed = end;
        }
        bytes.resize((end - *at) as usize, 0);
        let written = self.file.write_blocks(*at, bytes);
        bytes.truncate(length);
        written
    }

    /// Undoes a write that failed. It is never tried again as it stands: after a failed sync the
    /// system may take pages for clean that the disk never got.
    fn abandon(&mut self, error: &io::Error) -> Outcome {
        tracing::error!("{}", self.error(error));
        self.runs.clear();
        self.needs_repair = true;
        if is_full(error) && self.store.disk.remove_if_there(RESERVE).is_ok() {
            self.has_reserve = false;
        }
        self.repair().map_or(Outcome::Unknown, |()| Outcome::NotWritten)
    }

    /// Cuts off whatever was not committed, and writes the last block afresh.
    fn repair(&mut self) -> io::Result<()> {
        if !self.needs_repair {
            return Ok(());
        }
        if let Some(stray) = self.stray {
            self.store.disk.remove_if_there(&stray.to_string())?;
            self.store.disk.sync()?;
        }
        self.file.truncate(self.staged.end())?;
        self.file.write(self.staged.at, &self.staged.bytes)?;
        self.file.sync()?;
        (self.needs_repair, self.stray, self.zeroed) = (false, None, 0);
        Ok(())
    }

    /// Rows need the reserve to be in place. Notes may use its space.
    fn take_reserve(&mut self, for_rows: bool) -> io::Result<()> {
        let disk = &self.store.disk;
        if for_rows && !self.has_reserve {
            let size = self.store.segment_bytes / 8 * 5 + RESERVE_SPARE_BYTES;
            let taken = disk.create(RESERVE).and_then(|file| file.allocate(size));
            taken.inspect_err(|_| drop(disk.remove(RESERVE)))?;
            self.has_reserve = true;
        }
        Ok(())
    }

    /// Notes that an earlier run left its reserve, which can be given up like our own.
    pub(crate) fn find_reserve(&mut self) {
        let size = self.store.disk.open(RESERVE, false).and_then(|file| file.size());
        self.has_reserve = size.is_ok_and(|size| size > 0);
    }

    /// Whether commits have come since [`rest`](Self::rest) was last called.
    pub fn wants_rest(&self) -> bool {
        self.labelled < self.staged.end()
    }

    /// For when commits pause: records that the last of them were synced, so that damage to them
    /// cannot pass for a torn write.
    pub fn rest(&mut self) {
        self.labelled = self.staged.end();
        self.staged.bytes.shrink_to(4 * ZEROS_BYTES as usize);
        let label = wrap(&Label { salt: self.segment.salt, synced: self.labelled });
        if let Err(error) = self.file.write(0, &label).and_then(|()| self.file.sync()) {
            self.abandon(&error);
        }
    }

    /// Whether the segment is full.
    pub fn is_full(&self) -> bool {
        self.staged.end() - self.opened >= self.store.segment_bytes
    }

    /// Whether sealing the segment early would let a fair amount of space be freed.
    pub fn is_mostly_dead(&self) -> bool {
        let size = self.staged.end() - self.opened;
        let live = || self.store.contents.lock().live_bytes().remove(&self.segment).unwrap_or(0);
        size >= self.store.segment_bytes / 64 && live() <= size / 4
    }

    /// Seals the segment and begins the next with `state`, which stands for every record so far.
    /// If that fails, the old segment stays in use.
    pub fn roll(&mut self, state: Vec<u8>) -> Result<()> {
        let rolled = self.repair().and_then(|()| self.try_roll(state));
        rolled.map_err(|error| {
            self.abandon(&error);
            self.error(&error)
        })
    }

    fn try_roll(&mut self, state: Vec<u8>) -> io::Result<()> {
        let (store, old) = (self.store.clone(), self.segment);
        let mut contents = store.contents.lock();
        let last_spans = contents.tables.iter().filter_map(|(&t, s)| Some((t, s.spans.last()?)));
        let mut spans: Spans =
            last_spans.filter(|(_, s)| s.segment == old).map(|(t, s)| (t, s.clone())).collect();
        let segment =
            SegmentId { number: old.number + 1, generation: 0, salt: contents.random.u32(..) };
        drop(contents);

        let mut sealing = Staged::new(old.salt, self.staged.end());
        index::seal(&mut sealing, &mut spans);
        self.file.write(sealing.at, &sealing.bytes)?;
        self.file.truncate(sealing.end())?;
        self.file.sync()?;
        self.stray = Some(segment);
        let checkpoint = begin_segment(&*store.disk, segment, self.next_index, state)?;
        let empty = checkpoint.replay_from..checkpoint.replay_from;
        let next = Self::resume(store.clone(), segment, empty, self.next_index)?;
        *self = Self { has_reserve: self.has_reserve, ..next };
        save_checkpoint(&*store.disk, &checkpoint);

        store.newest.store(segment.number, Ordering::Relaxed);
        let mut contents = store.contents.lock();
        contents.sealed.insert(old, Sealed { size: sealing.end(), ..Sealed::default() });
        for (table, span) in spans {
            let Some(stored) = contents.tables.get_mut(&table) else { continue };
            if let Some(last) = stored.spans.last_mut().filter(|last| last.segment == old) {
                *last = span;
            }
            stored.drop_trimmed(segment.number);
        }
        Ok(())
    }

    fn error(&self, error: &io::Error) -> Error {
        let error = self.store.disk.error(&self.segment.to_string(), error);
        match error.code() {
            tabletide_model::Code::DiskFull => {
                error.within("free some space, or trim or drop a table")
            }
            _ => error,
        }
    }
}
