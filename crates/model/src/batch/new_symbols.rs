//! The symbols that a head carries, in a form that is written and read in bulk.

use arrow_array::{Array, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use serde::{Deserialize, Serialize};

use crate::{Result, ensure, error, limits};

/// Stands for a length that does not fit a byte.
const LONG: u8 = u8::MAX;

/// What some dictionaries gain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct NewSymbols {
    /// How many symbols each gains.
    counts: Vec<u32>,
    #[serde(with = "serde_bytes")]
    lengths: Vec<u8>,
    long_lengths: Vec<u32>,
    /// End to end. Dictionaries may keep it as it is.
    #[serde(with = "as_bytes")]
    text: Buffer,
}

impl NewSymbols {
    /// Takes each dictionary, and how much of it is not new.
    pub(super) fn of<'a>(dictionaries: impl Iterator<Item = (&'a StringArray, usize)>) -> Self {
        let (mut counts, mut lengths) = (Vec::new(), Vec::new());
        let (mut long_lengths, mut text) = (Vec::new(), Vec::new());
        for (dictionary, known) in dictionaries {
            let ends = &dictionary.value_offsets()[known.min(dictionary.len())..];
            let each = ends.iter().zip(&ends[1..]).map(|(start, end)| (end - start) as u32);
            let first = lengths.len();
            counts.push(each.len() as u32);
            lengths.extend(each.clone().map(|length| length.min(LONG.into()) as u8));
            if lengths[first..].contains(&LONG) {
                long_lengths.extend(each.filter(|&length| length >= LONG.into()));
            }
            let (start, end) = (ends[0] as usize, ends[ends.len() - 1] as usize);
            text.extend_from_slice(&dictionary.value_data()[start..end]);
        }
        Self { counts, lengths, long_lengths, text: text.into() }
    }

    /// The symbols that each dictionary gains, if they fit beside those that are `held`.
    pub(super) fn read(&self, held: usize) -> Result<Vec<StringArray>> {
        ensure!(self.counts.len() <= limits::COLUMNS, Limit, "a batch has too many dictionaries");
        let most = limits::DICTIONARY_BYTES;
        let fits = held + self.text.len() + 4 * self.lengths.len() <= most;
        ensure!(fits, Limit, "dictionaries may have at most {most} bytes");
        let (mut lengths, mut long, mut at) = (&self.lengths[..], self.long_lengths.iter(), 0);
        let dictionary = |&count: &u32| {
            let own = lengths.split_off(..count as usize)?;
            let (mut ends, mut used) = (Vec::with_capacity(own.len() + 1), 0_u64);
            let mut end = |length: u32| {
                used += u64::from(length);
                used as i32
            };
            ends.push(0);
            match own.contains(&LONG) {
                false => ends.extend(own.iter().map(|&length| end(length.into()))),
                true => {
                    for &length in own {
                        ends.push(end(if length == LONG { *long.next()? } else { length.into() }));
                    }
                }
            }
            let used = (used <= (self.text.len() - at) as u64).then_some(used as usize)?;
            let text = self.text.slice_with_length(at, used);
            at += used;
            // SAFETY: they are sums of lengths, and even the last is small enough not to wrap.
            let ends = unsafe { OffsetBuffer::new_unchecked(ends.into()) };
            match text.is_ascii() {
                // SAFETY: the last end is the text's, and ASCII is text wherever it is cut.
                true => Some(unsafe { StringArray::new_unchecked(ends, text, None) }),
                false => StringArray::try_new(ends, text, None).ok(),
            }
        };
        let all: Option<_> = self.counts.iter().map(dictionary).collect();
        all.ok_or_else(|| error!(Protocol, "a batch's symbols are malformed"))
    }
}

mod as_bytes {
    use arrow_buffer::Buffer;
    use serde::{Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(bytes: &Buffer, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Buffer, D::Error> {
        serde_bytes::deserialize::<Vec<u8>, _>(from).map(Buffer::from_vec)
    }
}
