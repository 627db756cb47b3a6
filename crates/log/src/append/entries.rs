//! The end of a replicated log: entries are written before it is known that they will count.
//!
//! Readers find an entry's rows only once it is applied, so cutting one off changes nothing for
//! them. Such entries are always in the newest segment: a new one begins with a copy of them.

use std::collections::VecDeque;

use foldhash::HashMap;
use tabletide_model::{Outcome, Result, TableId};

use super::{Log, last_block};
use crate::entry::{Applied, Entry, EntryEnd};
use crate::index::Run;
use crate::record::{Header, Kind, Placed, Staged, encode};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) applied: Applied,
    /// How far the segment says that it has been applied.
    pub(crate) written: u64,
    pub(crate) unapplied: VecDeque<Unapplied>,
}

pub(crate) struct Unapplied {
    pub(crate) entry: Entry,
    /// Where in the segment it begins.
    pub(crate) at: u64,
    pub(crate) placed: Vec<Placed>,
}

fn end_of(entry: &Entry, applied: &Applied) -> Vec<u8> {
    let (head, notes) = (entry.head.clone(), entry.commit.notes.clone());
    encode(&EntryEnd { index: entry.index, head, notes, applied: applied.clone() })
}

impl Ledger {
    pub(super) fn is_unwritten(&self) -> bool {
        self.written < self.applied.next
    }

    /// The ledger of a new segment, whose state is as of `applied`.
    pub(super) fn carry(
        &self,
        applied: Applied,
        staged: &mut Staged,
        runs: &mut HashMap<TableId, Run>,
    ) -> Self {
        let body = encode(&applied);
        staged.push(&Header::new(Kind::Applied, 0, &body), &body);
        let copy = |Unapplied { entry, .. }: &Unapplied| {
            let (at, rows) = (staged.end(), entry.commit.rows.iter());
            let placed = rows
                .map(|rows| staged.push_rows(rows, runs.entry(rows.stamp.table).or_default(), 0))
                .collect();
            let body = end_of(entry, &applied);
            staged.push(&Header::new(Kind::Entry, 0, &body), &body);
            Unapplied { entry: entry.clone(), at, placed }
        };
        let later = self.unapplied.iter().filter(|kept| kept.entry.index >= applied.next);
        Self { unapplied: later.map(copy).collect(), written: applied.next, applied }
    }
}

impl Log {
    /// How far it has been applied.
    pub fn applied(&self) -> &Applied {
        &self.ledger.applied
    }

    /// The entries after that.
    pub fn unapplied(&self) -> impl Iterator<Item = &Entry> {
        self.ledger.unapplied.iter().map(|kept| &kept.entry)
    }

    /// Fails if the disk is known to have no room for rows.
    pub fn check_room(&mut self) -> Result<()> {
        self.take_reserve(true).map_err(|e| self.error(&e).with_outcome(Outcome::NotWritten))
    }

    /// Adds entries at the end, and returns once they are synced.
    pub fn append(&mut self, entries: Vec<Entry>) -> Result<()> {
        let has_rows = entries.iter().any(|entry| !entry.commit.rows.is_empty());
        let (starts, placed) = self.with_reserve(has_rows, |log| {
            log.group = Some(log.begin_group(has_rows));
            let add = |entry: &Entry| {
                let at = log.staged.end();
                entry.commit.rows.iter().for_each(|rows| log.add(rows));
                log.add_record(Kind::Entry, &end_of(entry, &log.ledger.applied));
                at
            };
            let starts: Vec<_> = entries.iter().map(add).collect();
            log.sync_group().map(|placed| (starts, placed))
        })?;
        let mut placed = placed.into_iter();
        for (entry, at) in entries.into_iter().zip(starts) {
            let placed = placed.by_ref().take(entry.commit.rows.len()).collect();
            self.ledger.unapplied.push_back(Unapplied { entry, at, placed });
        }
        self.ledger.written = self.ledger.applied.next;
        Ok(())
    }

    /// Takes back the entries from `index` on, none of which may have been applied.
    pub fn cut(&mut self, index: u64) -> Result<()> {
        let kept = self.ledger.unapplied.partition_point(|kept| kept.entry.index < index);
        let Some(end) = self.ledger.unapplied.get(kept).map(|first| first.at) else {
            return Ok(());
        };
        // The label first, or a crash would leave it speaking for records that have gone.
        let staged = self.label(end).and_then(|()| last_block(&*self.file, self.segment, end));
        self.staged = staged.map_err(|error| self.error(&error))?;
        self.ledger.unapplied.truncate(kept);
        (self.ledger.written, self.needs_repair) = (0, true);
        self.runs.clear();
        self.repair().map_err(|error| self.error(&error))
    }

    /// Lets readers find the rows of the entries before `applied`, and returns those entries.
    pub fn apply(&mut self, applied: Applied) -> Vec<Entry> {
        let count = self.ledger.unapplied.partition_point(|kept| kept.entry.index < applied.next);
        self.ledger.applied = applied;
        let mut entries = Vec::new();
        for Unapplied { entry, placed, .. } in self.ledger.unapplied.drain(..count) {
            self.store.show(self.segment, placed);
            entries.push(entry);
        }
        if entries.iter().any(|entry| !entry.commit.is_empty()) {
            self.forget_arrivals();
        }
        entries
    }

    /// Syncs how far it has been applied, so that a restart finds the same.
    pub fn write_applied(&mut self) -> Result<()> {
        if self.ledger.is_unwritten() {
            self.with_reserve(false, |log| {
                log.add_record(Kind::Applied, &encode(&log.ledger.applied));
                log.sync_group()
            })?;
            self.ledger.written = self.ledger.applied.next;
        }
        Ok(())
    }

    /// Where the records stop that are known to count.
    pub(super) fn applied_end(&self) -> u64 {
        self.ledger.unapplied.front().map_or(self.staged.end(), |first| first.at)
    }
}
