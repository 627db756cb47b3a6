//! A record's bytes.
//!
//! Four little-endian `u32`s: a tag of the record's place, the checksum of the next two and the
//! header, the header's length, and the body's length. Then the header and the body, each padded to
//! eight bytes. The header holds the body's checksums, so damage to a body leaves known what it held.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_model::batch::Head;
use tabletide_model::{Batch, Nanos, Offset, Origin, Schema, TableId, Times};

use crate::disk::BLOCK;
use crate::index::Run;

const PREFIX: usize = 16;
/// Below these sizes, of a body and of its average column, more reads cost more than they save.
const APART_BYTES: usize = 64 << 10;
const APART_COLUMN_BYTES: usize = 512;

/// All that the log keeps of a publish besides its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    /// The table.
    pub table: TableId,
    /// The offsets of the rows.
    pub offsets: Range<Offset>,
    /// When they were committed. It never decreases.
    pub commit_time: Nanos,
    /// The rows' own times, if the table has a time column.
    pub column_times: Option<Times>,
    /// Who published them.
    pub origin: Origin,
    /// How many more rows the publish had, whose keys were already in the table.
    pub duplicates: u64,
}

impl Stamp {
    /// The times that `since` and `until` look at.
    pub fn times(&self) -> Times {
        self.column_times.unwrap_or(Times::at(self.commit_time))
    }
}

/// A publish as it is logged.
#[derive(Clone, Debug)]
pub struct Rows {
    /// Where it belongs.
    pub stamp: Stamp,
    /// The rows.
    pub batch: Batch,
    /// Where each column begins in the body, if they are large enough to be read alone.
    pub column_starts: Vec<u32>,
}

impl Rows {
    /// Rows whose columns are only read together.
    pub fn new(stamp: Stamp, batch: Batch) -> Self {
        Self { stamp, batch, column_starts: Vec::new() }
    }

    /// Rows for the log, which lets a reader take some columns of a large batch without the rest.
    pub fn to_log(stamp: Stamp, batch: Batch, schema: &Schema) -> Self {
        let large = batch.body().len() >= APART_BYTES.max(APART_COLUMN_BYTES * batch.width());
        let column_starts = large.then(|| batch.column_starts(schema).ok()).flatten();
        Self { stamp, batch, column_starts: column_starts.unwrap_or_default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    /// How much of the segment had been synced when the record was written.
    pub(crate) synced: u64,
    /// Of the body before the first of `columns`.
    body_checksum: u32,
    /// The start and the checksum of each column that can be read alone.
    columns: Vec<(u32, u32)>,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// There is no head if every row was a duplicate.
    Rows(Stamp, Option<Head>),
    /// A change to the owner's state.
    Note,
    /// The owner's whole state.
    State,
    /// Part of a sealed segment's index.
    Index,
    /// Ends an entry of a replicated log.
    Entry,
    /// How far a replicated log has been applied.
    Applied,
}

impl Header {
    pub(crate) fn new(kind: Kind, synced: u64, body: &[u8]) -> Self {
        Self::with_columns(kind, synced, body, &[])
    }

    pub(crate) fn with_columns(kind: Kind, synced: u64, body: &[u8], starts: &[u32]) -> Self {
        let end = |nth: usize| starts.get(nth).map_or(body.len(), |&start| start as usize);
        let column = |nth: usize| (starts[nth], checksum(&body[end(nth)..end(nth + 1)]));
        let (body_checksum, columns) = (checksum(&body[..end(0)]), (0..starts.len()).map(column));
        Self { synced, body_checksum, columns: columns.collect(), kind }
    }

    pub(crate) fn column_starts(&self) -> Vec<u32> {
        self.columns.iter().map(|&(start, _)| start).collect()
    }

    pub(crate) fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    /// The place and checksum of each piece of a body: what precedes the columns, then each column.
    pub(crate) fn pieces(&self, length: usize) -> impl Iterator<Item = (Range<usize>, u32)> {
        let starts = self.columns.iter().map(|&(start, sum)| (start as usize, sum));
        let ends = starts.clone().map(|(start, _)| start).chain([length]);
        let starts = [(0, self.body_checksum)].into_iter().chain(starts);
        starts.zip(ends).map(|((start, sum), end)| (start..end, sum))
    }
}

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// Ties a record to one place in one segment, so that a misdirected write is noticed, and a search
/// for the next record passes other bytes quickly. It is never zero.
fn tag(salt: u32, at: u64) -> u32 {
    (salt ^ (at / 8) as u32).wrapping_mul(2) | 1
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("encoding to memory cannot fail")
}

/// A record, and where in its segment it is.
pub(crate) type Placed = (Range<u64>, Header);

/// Bytes on their way to a segment.
pub(crate) struct Staged {
    pub(crate) salt: u32,
    /// Where in the segment they begin.
    pub(crate) at: u64,
    pub(crate) bytes: Vec<u8>,
}

impl Staged {
    pub(crate) fn new(salt: u32, at: u64) -> Self {
        Self { salt, at, bytes: Vec::new() }
    }

    pub(crate) fn end(&self) -> u64 {
        self.at + self.bytes.len() as u64
    }

    /// Keeps only the part of the last block that is in use.
    pub(crate) fn pass_whole_blocks(&mut self) {
        let whole = self.bytes.len() / BLOCK * BLOCK;
        self.bytes.drain(..whole);
        self.at += whole as u64;
    }

    /// Adds a record, and returns its place.
    pub(crate) fn push(&mut self, header: &Header, body: &[u8]) -> Range<u64> {
        let (place, start) = (self.end(), self.bytes.len());
        self.bytes.extend([0; PREFIX]);
        postcard::to_io(header, &mut self.bytes).expect("encoding to memory cannot fail");
        self.pad();
        let record = &mut self.bytes[start..];
        let header_length = (record.len() - PREFIX) as u32;
        record[..4].copy_from_slice(&tag(self.salt, place).to_le_bytes());
        record[8..12].copy_from_slice(&header_length.to_le_bytes());
        record[12..16].copy_from_slice(&(body.len() as u32).to_le_bytes());
        let sum = checksum(&record[8..]);
        record[4..8].copy_from_slice(&sum.to_le_bytes());
        self.bytes.extend_from_slice(body);
        self.pad();
        place..self.end()
    }

    /// Adds a publish, as the next of its table's `run`.
    pub(crate) fn push_rows(&mut self, rows: &Rows, run: &mut Run, synced: u64) -> Placed {
        let Rows { stamp, batch, column_starts } = rows;
        let kind = Kind::Rows(stamp.clone(), (batch.rows() > 0).then(|| run.head(batch)));
        let header = Header::with_columns(kind, synced, batch.body(), column_starts);
        (self.push(&header, batch.body()), header)
    }

    /// Adds a record that holds part of the index.
    pub(crate) fn push_index(&mut self, part: &impl Serialize) -> Range<u64> {
        let body = encode(part);
        self.push(&Header::new(Kind::Index, 0, &body), &body)
    }

    fn pad(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
    }
}

/// A record whose header is sound.
pub(crate) struct Record<'a> {
    pub(crate) place: Range<u64>,
    pub(crate) header: Header,
    pub(crate) body: &'a [u8],
}

impl Record<'_> {
    pub(crate) fn body_is_sound(&self) -> bool {
        let sound = |(place, sum)| self.body.get(place).is_some_and(|piece| checksum(piece) == sum);
        self.header.pieces(self.body.len()).all(sound)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        self.body_is_sound().then(|| postcard::from_bytes(self.body).ok()).flatten()
    }
}

/// Bytes that were read from a segment.
#[derive(Clone, Copy)]
pub(crate) struct Loaded<'a> {
    pub(crate) salt: u32,
    /// Where in the segment they begin.
    pub(crate) at: u64,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Loaded<'a> {
    /// The sound header of the record at `at`, and the place of its body.
    pub(crate) fn header(self, at: u64) -> Option<(Header, Range<u64>)> {
        let bytes = self.bytes.get(at.checked_sub(self.at)? as usize..)?;
        let prefix = bytes.first_chunk::<PREFIX>()?.as_chunks().0;
        let word = |nth: usize| u32::from_le_bytes(prefix[nth]);
        let end = PREFIX + word(2) as usize;
        if word(0) != tag(self.salt, at) || checksum(bytes.get(8..end)?) != word(1) {
            return None;
        }
        let start = at + end as u64;
        Some((postcard::from_bytes(&bytes[PREFIX..end]).ok()?, start..start + u64::from(word(3))))
    }

    /// How many bytes the header at the start says that it needs.
    pub(crate) fn header_length(self) -> Option<usize> {
        let prefix = self.bytes.first_chunk::<PREFIX>()?.as_chunks().0;
        Some(PREFIX + u32::from_le_bytes(prefix[2]) as usize)
    }

    pub(crate) fn record(self, at: u64) -> Option<Record<'a>> {
        let (header, body) = self.header(at)?;
        let place = at..body.end.next_multiple_of(8);
        let bytes = self.bytes.get(..(place.end - self.at) as usize)?;
        let body = bytes.get((body.start - self.at) as usize..(body.end - self.at) as usize)?;
        Some(Record { place, header, body })
    }

    /// Every record from `from` on, passing over whatever lies between them.
    pub(crate) fn scan(self, mut from: u64) -> impl Iterator<Item = Record<'a>> {
        let end = self.at + self.bytes.len() as u64;
        std::iter::from_fn(move || {
            let record = (from..end).step_by(8).find_map(|at| self.record(at))?;
            from = record.place.end;
            Some(record)
        })
    }
}
