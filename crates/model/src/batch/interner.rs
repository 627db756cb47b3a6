//! Gives each distinct symbol of a column the next code.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::growing::GrowingText;
use crate::Result;

#[derive(Default)]
pub(super) struct Interner {
    pub(super) text: GrowingText,
    /// Each symbol's key and code. A short symbol is its own key, so finding it reads no text.
    codes: HashTable<(u64, u32)>,
    hasher: RandomState,
}

/// Marks a key that is a hash, which the key of a short symbol never has.
const LONG: u64 = 1 << 63;

impl Interner {
    #[inline]
    pub(super) fn code(&mut self, symbol: &str) -> u32 {
        self.find(symbol).unwrap_or_else(|key| self.insert(key, symbol))
    }

    /// As [`code`](Self::code), but a new symbol must first pass `check`.
    #[inline]
    pub(super) fn checked_code(
        &mut self,
        symbol: &str,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<u32> {
        self.find(symbol).or_else(|key| check().map(|()| self.insert(key, symbol)))
    }

    /// The symbol's code, or else its key.
    #[inline(always)]
    fn find(&self, symbol: &str) -> Result<u32, u64> {
        let bytes = symbol.as_bytes();
        let key = short_key(bytes).unwrap_or_else(|| self.hasher.hash_one(bytes) | LONG);
        let same = |entry: &(u64, u32)| {
            entry.0 == key && (key < LONG || self.text.get(entry.1 as usize) == bytes)
        };
        self.codes.find(self.hasher.hash_one(key), same).map(|entry| entry.1).ok_or(key)
    }

    /// Forgets every symbol, and keeps the room.
    pub(super) fn clear(&mut self) {
        self.text = self.text.another();
        self.codes.clear();
    }

    #[inline(never)]
    fn insert(&mut self, key: u64, symbol: &str) -> u32 {
        let code = self.text.len() as u32;
        self.text.push(symbol);
        let hash = |entry: &(u64, u32)| self.hasher.hash_one(entry.0);
        self.codes.insert_unique(hash(&(key, code)), (key, code), hash);
        code
    }
}

/// The bytes and length of a symbol of up to seven bytes, read in overlapping pieces.
#[inline]
fn short_key(bytes: &[u8]) -> Option<u64> {
    let length = bytes.len();
    let word = match (bytes.first_chunk(), bytes.last_chunk()) {
        _ if length > 7 => return None,
        (Some(&first), Some(&last)) => {
            let (first, last) = (u32::from_le_bytes(first), u32::from_le_bytes(last));
            u64::from(first) | u64::from(last) << (8 * (length - 4))
        }
        _ if length == 0 => 0,
        _ => u64::from_le_bytes([bytes[0], bytes[length / 2], bytes[length - 1], 0, 0, 0, 0, 0]),
    };
    Some(word | (length as u64) << 56)
}
