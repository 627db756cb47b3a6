//! A table's dictionaries, and when they start again.

use tabletide_model::batch::{Checked, CodeMaps, Packer};
use tabletide_model::{Batch, Result};

/// They start again after this many bytes of rows, so that symbols no longer in use are let go.
const GENERATION_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Symbols {
    packer: Packer,
    bytes: usize,
    segment: u64,
}

impl Symbols {
    /// Packs a publisher's batch with the table's codes.
    ///
    /// A segment holds whole dictionaries, so they also start again with each: a quiet table then
    /// writes only the symbols that it uses.
    pub(crate) fn recode(
        &mut self,
        source: &Checked,
        maps: &mut CodeMaps,
        share: bool,
        segment: u64,
    ) -> Result<Batch> {
        if self.bytes >= GENERATION_BYTES || self.segment != segment {
            (self.bytes, self.segment) = (0, segment);
            self.packer.restart();
        }
        let batch = self.packer.repack(source, maps, share)?;
        self.bytes += batch.row_bytes();
        Ok(batch)
    }
}
