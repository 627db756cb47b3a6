//! Frees the space of trimmed rows: deletes dead segments, and moves the survivors out of mostly
//! dead ones, so that one slow table does not pin the space of the others.

use std::collections::BTreeMap;
use std::io;

use tabletide_model::{Result, TableId};

use crate::disk::File;
use crate::index::{self, Extent, Span, Spans};
use crate::record::{Kind, Loaded, Staged};
use crate::segment::{FIRST_RECORD, Label, SegmentId, wrap};
use crate::store::{Sealed, Store};

const WRITE_BYTES: usize = 1 << 20;

/// Neighbouring segments whose survivors may go into one.
#[derive(Default)]
struct Group {
    segments: Vec<SegmentId>,
    size: u64,
    live: u64,
}

/// The extents to keep of each table, in order.
type Survivors = BTreeMap<TableId, Vec<(SegmentId, Extent)>>;

impl Store {
    /// Frees what space it can. Only one call may run at a time. `settle` is called before any rows
    /// are given up, and must make sure that a restart would find the trims so far.
    pub fn free_space(&self, settle: &dyn Fn() -> Result<()>) -> Result<()> {
        self.delete_dead(settle)?;
        // One group's trouble must not pin the space of the others.
        let mut result = Ok(());
        for group in self.groups() {
            if self.is_worth_moving(&group, group.live) {
                result = result
                    .and(self.compact(&group, settle).and_then(|()| self.delete_dead(settle)));
            }
        }
        result
    }

    fn delete_dead(&self, settle: &dyn Fn() -> Result<()>) -> Result<()> {
        let contents = self.contents.lock();
        let live = contents.live_bytes();
        let dead = contents.sealed.iter().filter(|(id, s)| !s.suspect && !live.contains_key(id));
        let dead: Vec<_> = dead.map(|(&segment, _)| segment).collect();
        drop(contents);
        if !dead.is_empty() {
            settle()?;
        }
        for segment in dead {
            let name = segment.to_string();
            self.disk.remove_if_there(&name).map_err(|error| self.disk.error(&name, &error))?;
            self.contents.lock().sealed.remove(&segment);
        }
        Ok(())
    }

    /// What one more file is reckoned to cost, so that small segments are merged too.
    fn file_cost(&self) -> u64 {
        self.segment_bytes / 64
    }

    fn groups(&self) -> Vec<Group> {
        let mut contents = self.contents.lock();
        let live_bytes = contents.live_bytes();
        let (mut groups, mut group) = (Vec::new(), Group::default());
        for (segment, sealed) in &mut contents.sealed {
            let live = live_bytes.get(segment).copied().unwrap_or(0);
            // Rows that retention is eating its way through will soon be gone without being moved.
            let settled = std::mem::replace(&mut sealed.last_live, live) == live;
            let share = if settled { 2 } else { 8 };
            let movable = !sealed.damaged && !sealed.suspect;
            let sparse = movable && live <= (sealed.size + self.file_cost()) / share;
            if !sparse || group.live + live > self.segment_bytes / 2 {
                groups.push(std::mem::take(&mut group));
            }
            if sparse {
                group.segments.push(*segment);
                group.size += sealed.size.saturating_sub(FIRST_RECORD);
                group.live += live;
            }
        }
        groups.into_iter().chain([group]).filter(|group| !group.segments.is_empty()).collect()
    }

    /// Moving must free at least as much as it copies, which bounds how often a row is moved.
    fn is_worth_moving(&self, group: &Group, live: u64) -> bool {
        let files = (group.segments.len() as u64 - 1) * self.file_cost();
        group.size.saturating_sub(live) + files >= live.max(self.file_cost())
    }

    fn survivors(&self, group: &Group) -> Result<Survivors> {
        let mut spans = Vec::new();
        for (&table, stored) in &self.contents.lock().tables {
            let moved = stored.spans.iter().filter(|span| group.segments.contains(&span.segment));
            spans.extend(moved.map(|span| (table, stored.earliest, span.clone())));
        }
        let mut survivors = Survivors::new();
        for (table, earliest, span) in spans {
            let extents = self.extents(table, &span).inspect_err(|_| self.pin(span.segment))?;
            if extents.iter().map(|e| e.summary.rows()).sum::<u64>() != span.summary.rows() {
                return Err(self.disk.error("", &self.damaged(span.segment)));
            }
            let first = index::find(&extents, earliest);
            let start =
                if first < extents.len() { index::run_start(&extents, first) } else { first };
            let kept = extents[start..].iter().map(|extent| (span.segment, extent.clone()));
            survivors.entry(table).or_default().extend(kept);
        }
        Ok(survivors)
    }

    /// Leaves a segment out of later groups, so that its neighbours can be moved without it.
    fn pin(&self, segment: SegmentId) {
        self.contents.lock().sealed.entry(segment).and_modify(|sealed| sealed.damaged = true);
    }

    fn damaged(&self, segment: SegmentId) -> io::Error {
        self.pin(segment);
        self.note_damage();
        io::Error::other(format!("{segment} is damaged, and stays as it is"))
    }

    fn compact(&self, group: &Group, settle: &dyn Fn() -> Result<()>) -> Result<()> {
        let survivors = self.survivors(group)?;
        // An index takes room too, and would be written again.
        let size =
            |(_, extent): &(_, Extent)| extent.summary.bytes + 2 * size_of::<Extent>() as u64;
        if !self.is_worth_moving(group, survivors.values().flatten().map(size).sum()) {
            return Ok(());
        }
        settle()?;
        let segment = self.sealed_id(group.segments[0].number);
        let name = segment.to_string();
        let copied = self.disk.put(&name, |file| self.copy(&survivors, segment, file));
        let (size, spans) = copied.map_err(|error| {
            let _ = self.disk.remove_if_there(&name);
            self.disk.error(&name, &error)
        })?;
        let mut contents = self.contents.lock();
        contents.sealed.insert(segment, Sealed { size, ..Sealed::default() });
        for (table, span) in spans {
            if let Some(stored) = contents.tables.get_mut(&table) {
                stored.spans.retain(|old| !group.segments.contains(&old.segment));
                stored.insert(span);
            }
        }
        Ok(())
    }

    /// Writes a sealed segment, and returns its size and spans. Bodies keep their checksums, so
    /// damage to one is carried along rather than hidden.
    fn copy(
        &self,
        survivors: &Survivors,
        id: SegmentId,
        file: &dyn File,
    ) -> io::Result<(u64, Spans)> {
        file.write(0, &wrap(&Label { salt: id.salt, synced: 0 }))?;
        let (mut staged, mut all, mut bytes) =
            (Staged::new(id.salt, FIRST_RECORD), Spans::new(), Vec::new());
        for (&table, extents) in survivors {
            let mut spans: Vec<Span> = Vec::new();
            for (source, Extent { place, summary, .. }) in extents {
                bytes.clear();
                let length = (place.end - place.start) as usize;
                let from = self.disk.open(&source.to_string(), false)?;
                from.read(place.start, length, &mut bytes).inspect_err(|_| self.pin(*source))?;
                let mut rows = 0;
                for record in
                    (Loaded { salt: source.salt, at: place.start, bytes: &bytes }).scan(place.start)
                {
                    let Kind::Rows(stamp, Some(head)) = &record.header.kind else { continue };
                    if stamp.table == table {
                        index::add(
                            &mut spans,
                            id,
                            stamp,
                            head,
                            staged.push(&record.header, record.body),
                        );
                        rows += u64::from(head.rows);
                    }
                }
                if rows != summary.rows() {
                    return Err(self.damaged(*source));
                }
                if staged.bytes.len() >= WRITE_BYTES {
                    file.write(staged.at, &staged.bytes)?;
                    staged.at = staged.end();
                    staged.bytes.clear();
                }
            }
            all.extend(spans.pop().map(|span| (table, span)));
        }
        index::seal(&mut staged, &mut all);
        file.write(staged.at, &staged.bytes).map(|()| (staged.end(), all))
    }
}
