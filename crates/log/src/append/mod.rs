//! The log's one writer: commits groups of records.

mod arrivals;
mod entries;
mod hold;
mod roll;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use tabletide_model::{Error, Outcome, Result, TableId};

use self::arrivals::Arrivals;
pub(crate) use self::entries::{Ledger, Unapplied};
pub use self::hold::Held;
pub(crate) use self::roll::{begin_segment, save_checkpoint};
use crate::disk::{BLOCK, File, is_full};
use crate::index::Run;
use crate::record::{Header, Kind, Placed, Rows, Staged};
use crate::segment::{Label, SegmentId, wrap};
use crate::store::Store;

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
    runs: HashMap<TableId, Run>,
    group: Option<Group>,
    has_reserve: bool,
    /// Whether bytes that were never committed may lie beyond the end.
    needs_repair: bool,
    /// Segments that may exist, and must not.
    strays: Vec<SegmentId>,
    /// If it is replicated.
    pub(crate) ledger: Ledger,
    arrivals: Option<Arrivals>,
}

/// The publishes that have been added since the last commit.
struct Group {
    /// What was staged before them, to go back to.
    committed: (u64, Vec<u8>),
    synced: u64,
    placed: Vec<Placed>,
    failure: Option<Failure>,
}

enum Failure {
    /// Nothing of the group has been written.
    Preparing(io::Error),
    Writing(io::Error),
}

/// The part of a block that is in use, if a segment's records stop at `end`.
fn last_block(file: &dyn File, segment: SegmentId, end: u64) -> io::Result<Staged> {
    let mut staged = Staged::new(segment.salt, end - end % BLOCK as u64);
    let used = (end - staged.at) as usize;
    file.read(staged.at, used, &mut staged.bytes)?;
    staged.bytes.resize(used, 0);
    Ok(staged)
}

impl Log {
    /// Goes on writing a segment whose rows and notes lie at `records`.
    pub(crate) fn resume(
        store: Arc<Store>,
        segment: SegmentId,
        records: Range<u64>,
    ) -> io::Result<Self> {
        let file = store.disk.open(&segment.to_string(), true)?;
        let staged = last_block(&*file, segment, records.end)?;
        Ok(Self {
            store,
            segment,
            file,
            staged,
            zeroed: 0,
            opened: records.start,
            labelled: records.start,
            runs: HashMap::default(),
            group: None,
            has_reserve: false,
            needs_repair: false,
            strays: Vec::new(),
            ledger: Ledger::default(),
            arrivals: None,
        })
    }

    /// What has been committed.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Adds a publish to the group that the next [`commit`](Self::commit) syncs. The disk may start
    /// on it at once; any failure is reported by the commit.
    pub fn add(&mut self, rows: &Rows) {
        let mut group = self.group.take().unwrap_or_else(|| self.begin_group(true));
        if group.failure.is_none() {
            let run = self.runs.entry(rows.stamp.table).or_default();
            group.placed.push(self.staged.push_rows(rows, run, group.synced));
            group.failure = self.write_piece().err().map(Failure::Writing);
        }
        self.group = Some(group);
    }

    fn begin_group(&mut self, has_rows: bool) -> Group {
        let ready = self.repair().and_then(|()| self.take_reserve(has_rows));
        Group {
            committed: (self.staged.at, self.staged.bytes.clone()),
            synced: self.staged.end(),
            placed: Vec::new(),
            failure: ready.err().map(Failure::Preparing),
        }
    }

    fn write_piece(&mut self) -> io::Result<()> {
        let whole = self.staged.bytes.len() / BLOCK * BLOCK;
        if whole >= PIECE_BYTES {
            self.file.write_early(self.staged.at, &self.staged.bytes[..whole])?;
            self.staged.pass_whole_blocks();
        }
        Ok(())
    }

    /// Appends notes to the group, and returns once all of it is synced. An error says whether it
    /// may be in the log all the same.
    pub fn commit(&mut self, notes: &[Vec<u8>]) -> Result<()> {
        let has_rows = self.group.is_some();
        let placed = self.with_reserve(has_rows, |log| {
            notes.iter().for_each(|note| log.add_record(Kind::Note, note));
            log.sync_group()
        })?;
        self.store.show(self.segment, placed);
        Ok(())
    }

    /// If a group without rows finds the disk full, it is written again in the reserve's space.
    fn with_reserve<T>(
        &mut self,
        has_rows: bool,
        write: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let had_reserve = self.has_reserve;
        match write(self) {
            Err(_) if !has_rows && had_reserve && !self.has_reserve => write(self),
            other => other,
        }
    }

    fn add_record(&mut self, kind: Kind, body: &[u8]) {
        let group = self.group.take().unwrap_or_else(|| self.begin_group(false));
        if group.failure.is_none() {
            self.staged.push(&Header::new(kind, group.synced, body), body);
        }
        self.group = Some(group);
    }

    /// Returns the group's publishes, which readers cannot yet find.
    fn sync_group(&mut self) -> Result<Vec<Placed>> {
        let Group { committed, synced, placed, failure } =
            self.group.take().unwrap_or_else(|| self.begin_group(false));
        match failure.or_else(|| self.write_group(synced).err().map(Failure::Writing)) {
            None => {
                self.staged.pass_whole_blocks();
                Ok(placed)
            }
            Some(Failure::Preparing(error)) => {
                Err(self.error(&error).with_outcome(Outcome::NotWritten))
            }
            Some(Failure::Writing(error)) => {
                (self.staged.at, self.staged.bytes) = committed;
                let outcome = self.abandon(&error);
                Err(self.error(&error).with_outcome(outcome))
            }
        }
    }

    fn write_group(&mut self, synced: u64) -> io::Result<()> {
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
        for stray in &self.strays {
            self.store.disk.remove_if_there(&stray.to_string())?;
            self.store.disk.sync()?;
        }
        self.file.truncate(self.staged.end())?;
        self.file.write(self.staged.at, &self.staged.bytes)?;
        self.file.sync()?;
        (self.needs_repair, self.strays, self.zeroed) = (false, Vec::new(), 0);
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
        self.labelled < self.staged.end() || self.ledger.is_unwritten()
    }

    /// For when commits pause: records that the last of them were synced, so that damage to them
    /// cannot pass for a torn write.
    pub fn rest(&mut self) {
        let _ = self.write_applied();
        self.staged.bytes.shrink_to(4 * ZEROS_BYTES as usize);
        if let Err(error) = self.label(self.staged.end()) {
            self.abandon(&error);
        }
    }

    fn label(&mut self, synced: u64) -> io::Result<()> {
        self.labelled = synced;
        self.file.write(0, &wrap(&Label { salt: self.segment.salt, synced }))?;
        self.file.sync()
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
