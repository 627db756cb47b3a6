//! Committed rows in memory, shared by every subscriber that reads them.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::ArrayRef;
use arrow_buffer::ScalarBuffer;
use tabletide_log::Rows;
use tabletide_model::{Batch, Marks, Nanos, Offset, Result, Schema, Times};

use crate::subscribe::KeyIndex;

/// No table reaches this offset.
pub(crate) const SPARE_OFFSETS: Offset = 1 << 63;

/// The rows of one publish, or some that a view has made.
pub(crate) struct Chunk {
    pub(crate) offsets: Range<Offset>,
    /// Each row's offset if they have gaps, or its id if the table has no offsets to show.
    pub(crate) each: Option<ScalarBuffer<u64>>,
    pub(crate) marks: Marks,
    pub(crate) batch: Batch,
    pub(crate) commit_time: Nanos,
    pub(crate) times: Times,
    /// The memory that keeping it takes.
    pub(crate) bytes: u64,
    columns: OnceLock<Result<Vec<ArrayRef>>>,
    /// Of the filter column; made by the first filtered subscriber, for all of them.
    pub(crate) index: OnceLock<KeyIndex>,
}

impl Chunk {
    /// `published_bytes` counts its new symbols, which stay even if their rows were duplicates.
    pub(crate) fn new(Rows { stamp, batch, .. }: Rows, published_bytes: usize) -> Self {
        let (times, more) = (stamp.times(), published_bytes.saturating_sub(batch.bytes()) as u64);
        let chunk = Self::made(stamp.offsets.start, batch, stamp.commit_time);
        Self { times, bytes: chunk.bytes + more, ..chunk }
    }

    /// Rows that were not published.
    pub(crate) fn made(first: Offset, batch: Batch, commit_time: Nanos) -> Self {
        // Allow for the arrays, without which a table of one-row chunks would pass its bound.
        let bytes = size_of::<Self>() + batch.bytes() + 128 * batch.width();
        Self {
            offsets: first..first + batch.rows() as u64,
            each: None,
            marks: Marks::APPEND,
            times: Times::ALL,
            commit_time,
            bytes: bytes as u64,
            batch,
            columns: OnceLock::new(),
            index: OnceLock::new(),
        }
    }

    pub(crate) fn with_each(self, each: ScalarBuffer<u64>) -> Self {
        Self { bytes: self.bytes + 8 * each.len() as u64, each: Some(each), ..self }
    }

    /// The first of so many offsets that no table has, for rows that are in no table's order.
    pub(crate) fn spare_offsets(rows: usize) -> Offset {
        static NEXT: AtomicU64 = AtomicU64::new(SPARE_OFFSETS);
        NEXT.fetch_add(rows as u64 + 1, Ordering::Relaxed)
    }

    /// A row's offset or id, as subscribers see it.
    #[inline]
    pub(crate) fn offset(&self, row: usize) -> u64 {
        self.each.as_ref().map_or(self.offsets.start + row as u64, |each| each[row])
    }

    /// Its rows that are at `offsets`.
    pub(crate) fn rows_at(&self, offsets: &Range<Offset>) -> Range<usize> {
        let Range { start, end } = self.offsets;
        let row = |at: Offset| (at.clamp(start, end) - start) as usize;
        let with_gaps = self.each.as_ref().filter(|_| row(end) != self.batch.rows());
        let row = |at| with_gaps.map_or(row(at), |each| each.partition_point(|&own| own < at));
        row(offsets.start)..row(offsets.end)
    }

    /// Its columns, with symbols as codes. `schema` is at least as new as the chunk.
    pub(crate) fn columns(&self, schema: &Schema) -> Result<&[ArrayRef]> {
        let unpacked = self.columns.get_or_init(|| self.batch.unpack(schema));
        unpacked.as_ref().map(|columns| &columns[..self.batch.width()]).map_err(Clone::clone)
    }
}
