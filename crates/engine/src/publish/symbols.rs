//! A table's dictionaries, and when they start again.

use arrow_array::ArrayRef;
use tabletide_model::batch::{CodeMaps, Packer};
use tabletide_model::{Batch, Result, Schema};

/// Rows that share dictionaries are a run, and a seek reads from the start of one. So a run ends
/// after this many bytes, unless the dictionaries would then be a large part of each.
const RUN_BYTES: usize = 4 << 20;
const RUN_BYTES_PER_DICTIONARY_BYTE: usize = 16;

#[derive(Default)]
pub(crate) struct Symbols {
    packer: Packer,
    run_bytes: usize,
    segment: u64,
}

impl Symbols {
    /// Packs a publisher's columns with the table's codes. Also returns the bytes of new symbols.
    pub(crate) fn recode(
        &mut self,
        schema: &Schema,
        (source, columns): (&Batch, Vec<ArrayRef>),
        maps: &mut CodeMaps,
        segment: u64,
    ) -> Result<(Batch, usize)> {
        let least = RUN_BYTES.max(RUN_BYTES_PER_DICTIONARY_BYTE * self.packer.dictionary_bytes());
        if !schema.symbols().is_empty() && (self.run_bytes >= least || self.segment != segment) {
            *self = Self { segment, ..Self::default() };
        }
        let before = self.packer.dictionary_bytes();
        let batch = self.packer.repack(schema, columns, source.dictionaries(), maps)?;
        // A record's header is read too, and is most of a one-row publish.
        self.run_bytes += batch.body().len() + 1024;
        let added = self.packer.dictionary_bytes().saturating_sub(before);
        Ok((batch, added))
    }
}
