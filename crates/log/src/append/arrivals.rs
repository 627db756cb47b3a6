//! Rows that a replica has missed, on their way in from another.
//!
//! They go into sealed segments that are numbered after the newest. Recovery deletes any such, so
//! they count only once [`Log::install`] has begun a segment after them.

use std::collections::BTreeMap;
use std::io;

use tabletide_model::{Result, TableId, error};

use super::Log;
use crate::disk::File;
use crate::entry::Applied;
use crate::index::{self, Run, Span, Spans};
use crate::record::{Kind, Rows, Staged};
use crate::segment::{FIRST_RECORD, Label, SegmentId, wrap};
use crate::store::Sealed;

#[derive(Default)]
pub(super) struct Arrivals {
    /// Tells one transfer from the next.
    id: u64,
    /// Each that has been begun. All but the last are sealed.
    segments: Vec<(SegmentId, u64, Spans)>,
    open: Option<Open>,
}

struct Open {
    file: Box<dyn File>,
    staged: Staged,
    tables: BTreeMap<TableId, (Run, Vec<Span>)>,
}

impl Arrivals {
    fn add(&mut self, log: &Log, all: &[Rows]) -> io::Result<()> {
        let open = match &mut self.open {
            Some(open) => open,
            None => {
                let last = self.segments.last().map_or(log.segment, |last| last.0);
                let segment = log.store.sealed_id(last.number + 1);
                self.segments.push((segment, 0, Spans::new()));
                let file = log.store.disk.create(&segment.to_string())?;
                file.write(0, &wrap(&Label { salt: segment.salt, synced: 0 }))?;
                let staged = Staged::new(segment.salt, FIRST_RECORD);
                self.open.insert(Open { file, staged, tables: BTreeMap::new() })
            }
        };
        let segment = self.segments[self.segments.len() - 1].0;
        for rows in all {
            let (run, spans) = open.tables.entry(rows.stamp.table).or_default();
            let (place, header) = open.staged.push_rows(rows, run, 0);
            if let Kind::Rows(stamp, Some(head)) = &header.kind {
                index::add(spans, segment, stamp, head, place);
            }
        }
        open.file.write_early(open.staged.at, &open.staged.bytes)?;
        open.staged.at = open.staged.end();
        open.staged.bytes.clear();
        if open.staged.at >= log.store.segment_bytes { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> io::Result<()> {
        let Some((Open { file, mut staged, tables }, (_, size, spans))) =
            self.open.take().zip(self.segments.last_mut())
        else {
            return Ok(());
        };
        spans.extend(tables.into_iter().filter_map(|(id, (_, mut all))| Some((id, all.pop()?))));
        index::seal(&mut staged, spans);
        *size = staged.end();
        file.write(staged.at, &staged.bytes).and_then(|()| file.sync())
    }
}

impl Log {
    /// Begins a transfer, in place of any other. Applying an entry ends it.
    pub fn expect_arrivals(&mut self, id: u64) -> Result<()> {
        self.forget_arrivals();
        self.repair().map_err(|error| self.error(&error))?;
        self.arrivals = Some(Arrivals { id, ..Arrivals::default() });
        Ok(())
    }

    /// Takes in rows that follow all that the log has of their tables.
    pub fn receive(&mut self, id: u64, rows: &[Rows]) -> Result<()> {
        self.with_arrivals(id, |log, arrivals| arrivals.add(log, rows))
    }

    /// Makes what has arrived safe.
    pub fn seal_arrivals(&mut self, id: u64) -> Result<()> {
        self.with_arrivals(id, |log, arrivals| arrivals.seal().and_then(|()| log.store.disk.sync()))
    }

    fn with_arrivals(
        &mut self,
        id: u64,
        work: impl FnOnce(&Self, &mut Arrivals) -> io::Result<()>,
    ) -> Result<()> {
        let arrivals = self.arrivals.take_if(|arrivals| arrivals.id == id);
        let mut arrivals = arrivals.ok_or_else(|| error!(Unavailable, "the transfer has ended"))?;
        let done = work(self, &mut arrivals);
        self.arrivals = Some(arrivals);
        done.map_err(|error| {
            self.forget_arrivals();
            self.error(&error)
        })
    }

    /// Ends a transfer that has not been installed.
    pub fn abandon_arrivals(&mut self, id: u64) {
        if self.arrivals.as_ref().is_some_and(|arrivals| arrivals.id == id) {
            self.forget_arrivals();
        }
    }

    pub(super) fn forget_arrivals(&mut self) {
        if let Some(Arrivals { segments, .. }) = self.arrivals.take() {
            // They must be gone before a segment is begun among them.
            self.strays.extend(segments.iter().map(|(segment, ..)| *segment));
            self.needs_repair |= !segments.is_empty();
            let _ = self.repair();
        }
    }

    /// Puts `state`, which is as of `applied`, in place of the owner's, at one stroke with the rows
    /// of a transfer.
    pub fn install(
        &mut self,
        transfer: Option<u64>,
        state: Vec<u8>,
        applied: Applied,
    ) -> Result<()> {
        match transfer {
            Some(id) => self.seal_arrivals(id)?,
            None => self.forget_arrivals(),
        }
        let segments = self.arrivals.take().unwrap_or_default().segments;
        let last = segments.last().map_or(self.segment, |last| last.0);
        let rolled = self.repair().and_then(|()| self.try_roll(last.number + 1, state, applied));
        if let Err(error) = rolled {
            self.strays.extend(segments.iter().map(|(segment, ..)| *segment));
            self.abandon(&error);
            return Err(self.error(&error));
        }
        let mut contents = self.store.contents.lock();
        for (segment, size, spans) in segments {
            contents.sealed.insert(segment, Sealed { size, ..Sealed::default() });
            for (table, span) in spans {
                contents.tables.entry(table).or_default().insert(span);
            }
        }
        Ok(())
    }
}
