//! Committed rows in memory, shared by every subscriber that reads them.

use std::ops::Range;
use std::sync::OnceLock;

use arrow_array::ArrayRef;
use tabletide_log::Rows;
use tabletide_model::{Batch, Nanos, Offset, Result, Schema, Times};

use crate::subscribe::KeyIndex;

/// The rows of one publish.
pub(crate) struct Chunk {
    pub(crate) offsets: Range<Offset>,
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
        // Allow for the arrays, without which a table of one-row chunks would pass its bound.
        let bytes = size_of::<Self>() + published_bytes.max(batch.bytes()) + 128 * batch.width();
        Self {
            times: stamp.times(),
            offsets: stamp.offsets,
            commit_time: stamp.commit_time,
            bytes: bytes as u64,
            batch,
            columns: OnceLock::new(),
            index: OnceLock::new(),
        }
    }

    /// Its columns, with symbols as codes. `schema` is at least as new as the chunk.
    pub(crate) fn columns(&self, schema: &Schema) -> Result<&[ArrayRef]> {
        let unpacked = self.columns.get_or_init(|| self.batch.unpack(schema));
        unpacked.as_ref().map(|columns| &columns[..self.batch.width()]).map_err(Clone::clone)
    }
}
