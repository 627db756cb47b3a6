//! Reads a table's rows back, and never hands over any that fail their checksum.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use tabletide_model::batch::Decoder;
use tabletide_model::{Error, Offset, Result, TableId, Times, error};

use crate::Store;
use crate::disk::File;
use crate::index::{self, Extent, Extents, Span};
use crate::record::{Kind, Loaded, Rows};
use crate::segment::SegmentId;
use crate::thin::Large;

/// About how much one read takes in.
const READ_BYTES: u64 = 1 << 20;
/// A read of some columns goes on until it has this much of them, or so many publishes.
const THIN_BYTES: usize = 256 << 10;
const THIN_PUBLISHES: usize = 32;

/// What one read found.
pub struct Read {
    /// Publishes in order. The first may begin before the offset that was asked for.
    pub rows: Vec<Rows>,
    /// Every wanted row before this offset has now been read.
    pub scanned: Offset,
}

/// Reads one table. It is quickest when each read goes on from the last.
pub struct Reader {
    store: Arc<Store>,
    table: TableId,
    wanted: Times,
    /// The positions of the only columns that will be looked at.
    columns: Option<Arc<[usize]>>,
    decoder: Decoder,
    /// The record after the last that the decoder has seen.
    next: Option<Next>,
    extents: Option<(SegmentId, Arc<Vec<Extent>>)>,
}

#[derive(Clone, Copy)]
struct Next {
    segment: SegmentId,
    offset: Offset,
    at: u64,
}

enum Plan {
    Skip(Offset),
    /// Extents, and where their run ends.
    Read(Vec<Extent>, Offset),
}

impl Store {
    /// A reader that passes over publishes with no row in `wanted`.
    pub fn reader(self: &Arc<Self>, table: TableId, wanted: Times) -> Reader {
        let (store, decoder) = (self.clone(), Decoder::default());
        Reader { store, table, wanted, columns: None, decoder, next: None, extents: None }
    }
}

impl Reader {
    /// Says that only the columns at `positions` will be [picked](tabletide_model::Batch::pick).
    pub fn only(self, positions: Option<Arc<[usize]>>) -> Self {
        Self { columns: positions, ..self }
    }

    /// Reads the first of `offsets`, which must be committed. It may read on beyond their end.
    pub fn read(&mut self, offsets: Range<Offset>) -> Result<Read> {
        let mut read = Read { rows: Vec::new(), scanned: offsets.start };
        while self.wants_more(&read.rows) && read.scanned < offsets.end {
            let from = read.scanned;
            let Some(span) = self.span(from) else { return Err(missing(from..offsets.end)) };
            let segment = span.segment;
            match self.read_span(span, &mut read) {
                Ok(()) => {}
                // The rows before the fault are delivered first; the next read meets it again.
                Err(_) if read.scanned > offsets.start => break,
                // Its rows were moved, and the segment deleted.
                Err(_) if self.span(from).is_some_and(|now| now.segment != segment) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(read)
    }

    fn wants_more(&self, so_far: &[Rows]) -> bool {
        let bytes = |Rows { batch, .. }: &Rows| batch.body().len() + batch.dictionaries().bytes();
        let is_little = || {
            so_far.len() < THIN_PUBLISHES && so_far.iter().map(bytes).sum::<usize>() < THIN_BYTES
        };
        so_far.is_empty() || self.columns.is_some() && is_little()
    }

    fn span(&self, from: Offset) -> Option<Span> {
        self.store.with_table(self.table, |stored| stored.spans.get(stored.find(from)).cloned())
    }

    fn read_span(&mut self, span: Span, read: &mut Read) -> Result<()> {
        let segment = span.segment;
        let plan = self.plan(&span, read.scanned)?;
        // While this is held, the writer must copy the newest segment's index to add to it.
        drop(span);
        let (extents, run_end) = match plan {
            Plan::Read(extents, run_end) => (extents, run_end),
            Plan::Skip(to) => {
                read.scanned = to;
                return Ok(());
            }
        };
        let file = self.store.open(segment)?;
        // Each is checked as soon as it is read, while it is still in the processor's cache.
        for mut extent in extents {
            let extent = &mut extent;
            while !extent.place.is_empty()
                && self.needs(extent, read.scanned)
                && self.read_large(&*file, segment, extent, read).is_some()
            {}
            if extent.place.is_empty() || !self.needs(extent, read.scanned) {
                let offset = extent.summary.offsets.end;
                read.scanned = read.scanned.max(offset);
                self.next = Some(Next { segment, offset, at: extent.place.end });
                continue;
            }
            let (mut bytes, length) =
                (Vec::new(), (extent.place.end - extent.place.start) as usize);
            let loaded = file
                .read(extent.place.start, length, &mut bytes)
                .map_err(|e| self.store.error(segment, &e));
            loaded
                .and_then(|()| {
                    self.read_extent(segment, extent, &Buffer::from_vec(bytes), run_end, read)
                })
                .inspect_err(|_| self.next = None)?;
        }
        Ok(())
    }

    fn plan(&mut self, span: &Span, from: Offset) -> Result<Plan> {
        if span.summary.offsets.start > from {
            return Err(missing(from..span.summary.offsets.start));
        }
        if !span.summary.times.meet(self.wanted) {
            return Ok(Plan::Skip(span.summary.offsets.end));
        }
        let extents = self.extents(span)?;
        let nth = index::find(&extents, from);
        let first = extents.get(nth).map_or(span.summary.offsets.end, |e| e.summary.offsets.start);
        if first > from {
            return Err(missing(from..first));
        }
        let run = nth + 1 + extents[nth + 1..].iter().take_while(|e| !e.starts_run).count();
        let run_end = extents[run - 1].summary.offsets.end;
        if !extents[nth..run].iter().any(|extent| extent.summary.times.meet(self.wanted)) {
            return Ok(Plan::Skip(run_end));
        }
        let start = index::run_start(&extents, nth);
        let in_run = extents[start].summary.offsets.start..=from;
        let next = self.next.filter(|n| n.segment == span.segment && in_run.contains(&n.offset));
        let start = next.map_or(start, |next| index::find(&extents, next.offset));
        let mut chosen = vec![extents[start].clone()];
        if let Some(next) = next {
            chosen[0].place.start = chosen[0].place.start.max(next.at);
            chosen[0].summary.offsets.start = next.offset;
        }
        let cost = |extent: &Extent| {
            if self.needs(extent, from) { extent.place.end - extent.place.start } else { 0 }
        };
        let mut bytes = cost(&chosen[0]);
        for pair in extents[start..].windows(2) {
            bytes += cost(&pair[1]);
            let follows = pair[0].summary.offsets.end == pair[1].summary.offsets.start;
            // The next plan may be able to skip the whole of an unwanted run.
            let unwanted_run = pair[1].starts_run && !pair[1].summary.times.meet(self.wanted);
            if bytes > READ_BYTES || !follows || unwanted_run {
                break;
            }
            chosen.push(pair[1].clone());
        }
        Ok(Plan::Read(chosen, run_end))
    }

    fn needs(&self, Extent { summary, has_symbols, .. }: &Extent, from: Offset) -> bool {
        *has_symbols || (summary.offsets.end > from && summary.times.meet(self.wanted))
    }

    fn extents(&mut self, span: &Span) -> Result<Arc<Vec<Extent>>> {
        if let Some((_, extents)) = self.extents.as_ref().filter(|held| held.0 == span.segment) {
            return Ok(extents.clone());
        }
        let extents = self.store.extents(self.table, span)?;
        if let Extents::Stored(_) = span.extents {
            self.extents = Some((span.segment, extents.clone()));
        }
        Ok(extents)
    }

    /// Takes the first record off an extent, if it can read only the wanted columns of that. Any
    /// fault is left for a read of the whole to name.
    fn read_large(
        &mut self,
        file: &dyn File,
        segment: SegmentId,
        extent: &mut Extent,
        read: &mut Read,
    ) -> Option<()> {
        let columns = self.columns.as_ref()?;
        let large = Large::read(file, segment.salt, &extent.place)?;
        let Kind::Rows(stamp, Some(head)) = &large.header.kind else { return None };
        if stamp.table != self.table || stamp.offsets.start != extent.summary.offsets.start {
            return None;
        }
        let (offset, at) = (stamp.offsets.end, large.body.end.next_multiple_of(8));
        let wanted = offset > read.scanned && stamp.times().meet(self.wanted);
        let body = if wanted { large.thin_body(file, columns)? } else { Buffer::default() };
        let batch = self.decoder.batch(head, body).ok()?.thin();
        read.rows.extend(wanted.then(|| Rows::new(stamp.clone(), batch)));
        read.scanned = read.scanned.max(offset);
        self.next = Some(Next { segment, offset, at });
        (extent.place.start, extent.summary.offsets.start) = (at, offset);
        Some(())
    }

    fn read_extent(
        &mut self,
        segment: SegmentId,
        extent: &Extent,
        bytes: &Buffer,
        run_end: Offset,
        read: &mut Read,
    ) -> Result<()> {
        let loaded = Loaded { salt: segment.salt, at: extent.place.start, bytes };
        let mut offset = extent.summary.offsets.start;
        for record in loaded.scan(extent.place.start) {
            let Kind::Rows(stamp, Some(head)) = &record.header.kind else { continue };
            if stamp.table != self.table {
                continue;
            }
            if stamp.offsets.start != offset {
                break;
            }
            offset = stamp.offsets.end;
            let start = record.body.as_ptr().addr() - bytes.as_ptr().addr();
            let batch =
                self.decoder.batch(head, bytes.slice_with_length(start, record.body.len()))?;
            if offset > read.scanned && stamp.times().meet(self.wanted) {
                if !record.body_is_sound() {
                    return Err(self.damaged(segment, read.scanned..offset));
                }
                read.rows.push(Rows::new(stamp.clone(), batch));
            }
            read.scanned = read.scanned.max(offset);
            self.next = Some(Next { segment, offset, at: record.place.end });
        }
        match offset == extent.summary.offsets.end {
            true => Ok(()),
            // The lost header may have held symbols that the rest of its run needs.
            false => Err(self.damaged(segment, read.scanned..run_end)),
        }
    }

    fn damaged(&self, segment: SegmentId, offsets: Range<Offset>) -> Error {
        self.store.note_damage();
        lost(offsets, &format!("are damaged in {}", self.store.disk.path(&segment.to_string())))
    }
}

fn missing(offsets: Range<Offset>) -> Error {
    lost(offsets, "are missing from the data folder")
}

fn lost(offsets: Range<Offset>, how: &str) -> Error {
    let Range { start, end } = offsets;
    let last = end.saturating_sub(1);
    error!(Damaged, "offsets {start} to {last} {how}; restore them, or go on from offset {end}")
        .with_offsets(offsets)
}
