//! Finds the entries in the newest segment of a replicated log, and which of them were applied.

use std::sync::Arc;

use arrow_buffer::Buffer;
use foldhash::HashMap;
use tabletide_model::batch::{Decoder, Head};
use tabletide_model::{Result, TableId, error};

use crate::append::{Ledger, Unapplied};
use crate::entry::{Applied, Commit, Entry, EntryEnd};
use crate::record::{Kind, Record, Rows};
use crate::segment::SegmentId;
use crate::{Replayed, Store};

pub(crate) struct Entries<'a> {
    /// Each with where it begins.
    whole: Vec<(u64, Vec<Record<'a>>, EntryEnd)>,
    /// The rows of an entry whose end has not come, and where they begin.
    rows: Vec<Record<'a>>,
    end: u64,
    applied: Applied,
}

impl<'a> Entries<'a> {
    pub(crate) fn new(start: u64) -> Self {
        Self { whole: Vec::new(), rows: Vec::new(), end: start, applied: Applied::default() }
    }

    pub(crate) fn take(&mut self, record: Record<'a>) -> Result<()> {
        let unreadable = || error!(Damaged, "a record is not one of a replicated log");
        match record.header.kind {
            Kind::Rows(..) => {
                self.rows.push(record);
                return Ok(());
            }
            Kind::Applied => self.applied = record.decode().ok_or_else(unreadable)?,
            Kind::Entry => {
                let end: EntryEnd = record.decode().ok_or_else(unreadable)?;
                self.applied = end.applied.clone();
                self.whole.push((self.end, std::mem::take(&mut self.rows), end));
            }
            _ => return Err(unreadable()),
        }
        self.end = record.place.end;
        Ok(())
    }

    /// Replays those that were applied, and returns the others with where they end.
    pub(crate) fn replay(
        self,
        store: &Store,
        segment: SegmentId,
        replay: &mut impl FnMut(Replayed) -> Result<()>,
    ) -> Result<(Ledger, u64)> {
        let mut ledger =
            Ledger { written: self.applied.next, applied: self.applied, ..Ledger::default() };
        // An entry's rows may need the symbols of those before it.
        let mut decoders = HashMap::<TableId, Decoder>::default();
        for (at, records, EntryEnd { index, head, notes, .. }) in self.whole {
            let (is_applied, mut rows) = (index < ledger.applied.next, Vec::new());
            for Record { header, body, .. } in &records {
                let Kind::Rows(stamp, head) = &header.kind else { continue };
                let body = if is_applied { Buffer::default() } else { Buffer::from(*body) };
                let decoder = decoders.entry(stamp.table).or_default();
                let batch = decoder.batch(head.as_ref().unwrap_or(&Head::default()), body)?;
                rows.push(Rows {
                    stamp: stamp.clone(),
                    batch,
                    column_starts: header.column_starts(),
                });
            }
            let placed = records.into_iter().map(|record| (record.place, record.header));
            if is_applied {
                rows.iter().try_for_each(|rows| replay(Replayed::Rows(&rows.stamp)))?;
                notes.iter().try_for_each(|note| replay(Replayed::Note(note)))?;
                store.show(segment, placed);
            } else {
                let entry = Entry { index, head, commit: Arc::new(Commit { rows, notes }) };
                ledger.unapplied.push_back(Unapplied { entry, at, placed: placed.collect() });
            }
        }
        Ok((ledger, self.end))
    }
}
