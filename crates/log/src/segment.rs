//! A segment's name and its first block, and the checkpoint that copies its opening state.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_model::{Result, ensure};

use crate::FORMAT_VERSION;
use crate::disk::BLOCK;
use crate::record::checksum;

/// Where records begin. The block before holds only the [`Label`].
pub(crate) const FIRST_RECORD: u64 = BLOCK as u64;

/// Names a segment. The order is that of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SegmentId {
    pub(crate) number: u64,
    /// Zero, unless its rows were moved into it. Of two with the same rows, the higher counts.
    pub(crate) generation: u32,
    /// Makes its records invalid in any other file.
    pub(crate) salt: u32,
}

impl SegmentId {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".seg")?.splitn(3, '-');
        let id = Self {
            number: parts.next()?.parse().ok()?,
            generation: parts.next()?.parse().ok()?,
            salt: u32::from_str_radix(parts.next()?, 16).ok()?,
        };
        (id.to_string() == name).then_some(id)
    }
}

impl fmt::Display for SegmentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010}-{}-{:08x}.seg", self.number, self.generation, self.salt)
    }
}

/// The first bytes of a segment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    /// The segment's, so that another's label cannot pass for it.
    pub(crate) salt: u32,
    /// How much of the segment is known to have been synced. Each record says that of those before
    /// it; this says it of the last ones, and outlives a truncation.
    pub(crate) synced: u64,
}

pub(crate) const CHECKPOINT: &str = "checkpoint";

/// A second copy of what opens the newest segment. It also shows if that segment has gone missing.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) segment: SegmentId,
    /// Where the records after the state begin.
    pub(crate) replay_from: u64,
    pub(crate) state: Vec<u8>,
}

const MAGIC: &[u8; 12] = b"Tabletide\r\n\0";

/// The magic, then three little-endian `u32`s: a checksum of the rest, the format version, and the
/// length of the value that follows. No later version may change this much.
pub(crate) fn wrap(value: &impl Serialize) -> Vec<u8> {
    // Views' state can be gigabytes, so it is encoded in place after the checksum and the length.
    let mut head = [&MAGIC[..], &[0; 4], &FORMAT_VERSION.to_le_bytes(), &[0; 4]].concat();
    head.reserve_exact(postcard::experimental::serialized_size(value).unwrap_or(0));
    let mut bytes = postcard::to_extend(value, head).expect("encoding to memory cannot fail");
    let (sum, rest) = bytes[MAGIC.len()..].split_at_mut(4);
    let length = (rest.len() - 8) as u32;
    rest[4..8].copy_from_slice(&length.to_le_bytes());
    sum.copy_from_slice(&checksum(rest).to_le_bytes());
    bytes
}

/// `None` if the bytes are damaged; an error if another version wrote them.
pub(crate) fn unwrap<T: DeserializeOwned>(bytes: &[u8], path: &str) -> Result<Option<T>> {
    let sound = || {
        let rest = bytes.strip_prefix(MAGIC)?;
        let words = rest.first_chunk::<12>()?.as_chunks().0;
        let [sum, version, length] = [0, 1, 2].map(|nth| u32::from_le_bytes(words[nth]));
        let covered = rest.get(4..12 + length as usize)?;
        (checksum(covered) == sum).then(|| (version, &covered[8..]))
    };
    let Some((version, value)) = sound() else { return Ok(None) };
    ensure!(
        version == FORMAT_VERSION,
        Invalid,
        "{path} has format version {version}, and this program reads {FORMAT_VERSION}; upgrade it"
    );
    Ok(postcard::from_bytes(value).ok())
}
