//! Verifies a log's files without changing them.

mod bytes;
mod untouched;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use tabletide_model::{Offset, Result, TableId, Times};

use self::bytes::Flaws;
pub use self::untouched::Untouched;
use crate::disk::Disk;
use crate::index::{self, Span};
use crate::segment::{CHECKPOINT, Checkpoint, SegmentId, unwrap};
use crate::store::Store;

/// Something that is wrong with a file.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// The file's path.
    pub path: String,
    /// What is wrong, and where.
    pub what: String,
}

/// What reading every byte of a log has shown.
#[derive(Debug, Default)]
pub struct Verified {
    /// How many files were read.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// Damage to what had been synced.
    pub flaws: Vec<Flaw>,
    /// The segment that ends in a write that was never acknowledged, if one does.
    pub torn: Option<String>,
    flawed: HashSet<SegmentId>,
}

impl Verified {
    /// Whether `disk` has a log, or some of one.
    pub fn finds_log(disk: &(dyn Disk + 'static)) -> Result<bool> {
        let names = disk.list().map_err(|error| disk.error("", &error))?;
        Ok(names.iter().any(|name| name == CHECKPOINT || SegmentId::parse(name).is_some()))
    }

    /// Reads the segments, the checkpoint, and those files [`beside`](Store::put_beside) them that
    /// exist. `progress` is told the size of each.
    pub fn read(
        disk: &(dyn Disk + 'static),
        beside: &[&str],
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self> {
        let mut names = disk.list().map_err(|error| disk.error("", &error))?;
        names.sort();
        let mut verified = Self::default();
        let checkpoint: Option<Checkpoint> = verified.read_wrapped(disk, CHECKPOINT, progress)?;
        for name in names.iter().filter(|name| beside.contains(&name.as_str())) {
            verified.read_wrapped::<()>(disk, name, progress)?;
        }
        let segments = names.iter().filter_map(|name| SegmentId::parse(name));
        let written = segments.clone().filter(|segment| segment.generation == 0);
        let newest = written.chain(checkpoint.map(|found| found.segment)).max();
        // Any beyond that were on their way from another node, and never counted.
        for segment in segments.filter(|&segment| newest.is_none_or(|newest| segment <= newest)) {
            verified.read_segment(disk, segment, Some(segment) == newest, progress)?;
        }
        Ok(verified)
    }

    /// Notes what is wrong with a file.
    pub fn flag(&mut self, path: String, what: impl Into<String>) {
        self.flaws.push(Flaw { path, what: what.into() });
    }

    /// The bytes as the disk has them, whatever the cache may still hold.
    fn load(
        &mut self,
        disk: &(dyn Disk + 'static),
        name: &str,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Option<Vec<u8>>> {
        let file = match disk.open(name, false) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.flag(disk.path(name), "it is missing");
                return Ok(None);
            }
            Err(error) => return Err(disk.error(name, &error)),
        };
        let bytes = file.forget_cache().and_then(|()| file.read_all());
        let size = bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        (self.files, self.bytes) = (self.files + 1, self.bytes + size);
        progress(size);
        Ok(bytes
            .inspect_err(|e| self.flag(disk.path(name), format!("it cannot be read: {e}")))
            .ok())
    }

    fn read_wrapped<T: serde::de::DeserializeOwned>(
        &mut self,
        disk: &(dyn Disk + 'static),
        name: &str,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Option<T>> {
        let Some(bytes) = self.load(disk, name, progress)? else { return Ok(None) };
        let value = unwrap(&bytes, &disk.path(name))?;
        if value.is_none() {
            self.flag(disk.path(name), "it fails its checksum");
        }
        Ok(value)
    }

    fn read_segment(
        &mut self,
        disk: &(dyn Disk + 'static),
        segment: SegmentId,
        is_newest: bool,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let (name, flaws_before) = (segment.to_string(), self.flaws.len());
        if let Some(bytes) = self.load(disk, &name, progress)? {
            let path = disk.path(&name);
            let Flaws { found, is_torn } = Flaws::of(segment, &bytes, is_newest, &path)?;
            for (Range { start, end }, what) in found {
                self.flag(path.clone(), format!("bytes {start} to {end}: {what}"));
            }
            self.torn = self.torn.take().or(is_torn.then_some(path));
        }
        self.flawed.extend((self.flaws.len() > flaws_before).then_some(segment));
        Ok(())
    }

    /// The ranges within `offsets` that a subscriber to the table could not read, in order.
    pub fn lost(
        &self,
        store: &Arc<Store>,
        table: TableId,
        offsets: Range<Offset>,
    ) -> Vec<Range<Offset>> {
        let spans = store.with_table(table, |stored| stored.spans.clone());
        let flawed = spans.iter().filter(|span| self.flawed.contains(&span.segment));
        let mut lost: Vec<_> = flawed.flat_map(|span| unreadable(store, table, span)).collect();
        lost.extend(store.missing(table, offsets.clone()));
        lost.sort_by_key(|range| range.start);
        let within =
            |range: Range<Offset>| range.start.max(offsets.start)..range.end.min(offsets.end);
        let mut joined = Vec::<Range<Offset>>::new();
        for range in lost.into_iter().map(within).filter(|range| !range.is_empty()) {
            match joined.last_mut().filter(|last| last.end >= range.start) {
                Some(last) => last.end = last.end.max(range.end),
                None => joined.push(range),
            }
        }
        joined
    }
}

/// Reads a span as a subscriber would, going on after each error.
fn unreadable(store: &Arc<Store>, table: TableId, span: &Span) -> Vec<Range<Offset>> {
    let Range { start: mut next, end } = span.summary.offsets;
    // An error of the disk's names no offsets, but it is an extent that is read.
    let extents = store.extents(table, span).unwrap_or_default();
    let extent_end = |at| extents.get(index::find(&extents, at)).map(|e| e.summary.offsets.end);
    let (mut reader, mut lost) = (store.reader(table, Times::ALL), Vec::new());
    while next < end {
        next = match reader.read(next..end) {
            Ok(read) => read.scanned,
            Err(error) => {
                let to = error.offsets().map(|lost| lost.end).or(extent_end(next)).unwrap_or(end);
                lost.push(next..to);
                to.max(next + 1)
            }
        };
    }
    lost
}
