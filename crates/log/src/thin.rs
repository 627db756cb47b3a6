//! Reads some columns of a large record without the rest.

use std::ops::Range;

use arrow_buffer::Buffer;

use crate::disk::File;
use crate::record::{Header, Loaded, checksum};

/// Enough for a header, unless it has many columns or symbols.
const HEADER_BYTES: usize = 512;

/// A record whose columns can be read alone.
pub(crate) struct Large {
    pub(crate) header: Header,
    pub(crate) body: Range<u64>,
}

impl Large {
    /// The record at the start of `place`, if it is large and its header is sound.
    pub(crate) fn read(file: &dyn File, salt: u32, place: &Range<u64>) -> Option<Self> {
        let (at, mut bytes) = (place.start, Vec::new());
        file.read(at, HEADER_BYTES, &mut bytes).ok()?;
        let length = Loaded { salt, at, bytes: &bytes }.header_length()?;
        if length > bytes.len() && length as u64 <= place.end - at {
            file.read(at + bytes.len() as u64, length - bytes.len(), &mut bytes).ok()?;
        }
        let (header, body) = Loaded { salt, at, bytes: &bytes }.header(at)?;
        header.has_columns().then_some(Self { header, body })
    }

    /// The body with only the columns at `positions`, if those are sound.
    pub(crate) fn thin_body(&self, file: &dyn File, positions: &[usize]) -> Option<Buffer> {
        let pieces = self.header.pieces((self.body.end - self.body.start) as usize).enumerate();
        let wanted = |nth: usize| nth == 0 || positions.binary_search(&(nth - 1)).is_ok();
        let pieces: Vec<_> = pieces.filter(|(nth, _)| wanted(*nth)).map(|(_, p)| p).collect();
        let mut bytes = Vec::with_capacity(pieces.iter().map(|(place, _)| place.len()).sum());
        for neighbours in pieces.chunk_by(|a, b| a.0.end == b.0.start) {
            let (start, end) = (neighbours[0].0.start, neighbours[neighbours.len() - 1].0.end);
            file.read(self.body.start + start as u64, end - start, &mut bytes).ok()?;
        }
        let mut rest = &bytes[..];
        let sound = |(place, sum): &(Range<usize>, u32)| {
            rest.split_off(..place.len()).is_some_and(|piece| checksum(piece) == *sum)
        };
        pieces.iter().all(sound).then(|| Buffer::from_vec(bytes))
    }
}
