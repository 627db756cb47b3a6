//! Seals a segment, and begins the next.

use std::io;
use std::sync::atomic::Ordering;

use tabletide_model::Result;

use super::Log;
use crate::disk::Disk;
use crate::entry::Applied;
use crate::index::{self, Spans};
use crate::record::{Header, Kind, Staged};
use crate::segment::{CHECKPOINT, Checkpoint, FIRST_RECORD, Label, SegmentId, wrap};
use crate::store::Sealed;

/// Makes a segment that opens with `state`, and goes on with what `more` adds. Returns its end too.
pub(crate) fn begin_segment(
    disk: &(dyn Disk + 'static),
    segment: SegmentId,
    state: Vec<u8>,
    more: impl FnOnce(&mut Staged),
) -> io::Result<(Checkpoint, u64)> {
    let mut staged = Staged::new(segment.salt, FIRST_RECORD);
    let replay_from = staged.push(&Header::new(Kind::State, 0, &state), &state).end;
    more(&mut staged);
    disk.put(&segment.to_string(), |file| {
        file.write(0, &wrap(&Label { salt: segment.salt, synced: staged.end() }))?;
        file.write(staged.at, &staged.bytes)
    })?;
    Ok((Checkpoint { segment, replay_from, state }, staged.end()))
}

pub(crate) fn save_checkpoint(disk: &(dyn Disk + 'static), checkpoint: &Checkpoint) {
    // It is only a second copy, and an older one does no harm.
    if let Err(error) = disk.put(CHECKPOINT, |file| file.write(0, &wrap(checkpoint))) {
        tracing::warn!("{}", disk.error(CHECKPOINT, &error));
    }
}

impl Log {
    /// Whether the segment is full.
    pub fn is_full(&self) -> bool {
        self.applied_end() - self.opened >= self.store.segment_bytes && self.arrivals.is_none()
    }

    /// Whether sealing the segment early would let a fair amount of space be freed.
    pub fn is_mostly_dead(&self) -> bool {
        let size = self.applied_end() - self.opened;
        let live = || self.store.contents.lock().live_bytes().remove(&self.segment).unwrap_or(0);
        size >= self.store.segment_bytes / 64 && live() <= size / 4 && self.arrivals.is_none()
    }

    /// Seals the segment and begins the next with `state`, which stands for every record so far.
    /// If that fails, the old segment stays in use.
    pub fn roll(&mut self, state: Vec<u8>) -> Result<()> {
        self.forget_arrivals();
        let (number, applied) = (self.segment.number + 1, self.ledger.applied.clone());
        let rolled = self.repair().and_then(|()| self.try_roll(number, state, applied));
        rolled.map_err(|error| {
            self.abandon(&error);
            self.error(&error)
        })
    }

    pub(super) fn try_roll(
        &mut self,
        number: u64,
        state: Vec<u8>,
        applied: Applied,
    ) -> io::Result<()> {
        let (store, old) = (self.store.clone(), self.segment);
        let mut contents = store.contents.lock();
        let last_spans = contents.tables.iter().filter_map(|(&t, s)| Some((t, s.spans.last()?)));
        let mut spans: Spans =
            last_spans.filter(|(_, s)| s.segment == old).map(|(t, s)| (t, s.clone())).collect();
        let segment = SegmentId { number, generation: 0, salt: contents.random.u32(..) };
        drop(contents);

        let mut sealing = Staged::new(old.salt, self.staged.end());
        index::seal(&mut sealing, &mut spans);
        self.file.write(sealing.at, &sealing.bytes)?;
        self.file.truncate(sealing.end())?;
        self.file.sync()?;
        self.strays.push(segment);
        let (mut runs, mut ledger) = Default::default();
        let (checkpoint, end) = begin_segment(&*store.disk, segment, state, |staged| {
            if store.is_replicated {
                ledger = self.ledger.carry(applied, staged, &mut runs);
            }
        })?;
        let next = Self::resume(store.clone(), segment, checkpoint.replay_from..end)?;
        *self = Self { has_reserve: self.has_reserve, labelled: end, runs, ledger, ..next };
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
}
