//! Gives each distinct symbol of a column the next code.

use std::hash::BuildHasher;

use arrow_array::{Array, StringArray};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::distinct;
use super::growing::GrowingText;
use crate::Result;

#[derive(Default)]
pub(super) struct Interner {
    pub(super) text: GrowingText,
    /// Each symbol's key and code. A short symbol is its own key, so finding it reads no text.
    /// Those that were [adopted](Self::adopt) are listed only when one is looked for.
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

    /// Adds each row's code to `out`. That of a null is 0.
    pub(super) fn codes(&mut self, text: &StringArray, out: &mut Vec<u32>) {
        match self.adopt(text) {
            Some(codes) => out.extend(codes),
            None => out.extend(text.iter().map(|symbol| symbol.map_or(0, |it| self.code(it)))),
        }
    }

    /// Whether it could [adopt](Self::adopt) so many rows.
    pub(super) fn may_adopt(&self, rows: usize) -> bool {
        self.text.len() == 0 && rows >= distinct::LEAST_ROWS
    }

    /// Gives each row's code at once, if it has no symbols yet and these hardly repeat.
    pub(super) fn adopt(&mut self, text: &StringArray) -> Option<Vec<u32>> {
        let (codes, symbols) = self.may_adopt(text.len()).then(|| distinct::encode(text))??;
        self.text.extend(&symbols);
        Some(codes)
    }

    /// Whether all its symbols came at once.
    pub(super) fn has_adopted(&self) -> bool {
        self.codes.len() < self.text.len()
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
        let (bytes, key) = (symbol.as_bytes(), self.key(symbol.as_bytes()));
        let (hash, has_key) = (self.hasher.hash_one(key), |entry: &(u64, u32)| entry.0 == key);
        // Apart, so that the search for a short symbol is small enough to be inlined whole.
        let found = match key < LONG {
            true => self.codes.find(hash, has_key),
            false => {
                self.codes.find(hash, |it| has_key(it) && self.text.get(it.1 as usize) == bytes)
            }
        };
        found.map(|entry| entry.1).ok_or(key)
    }

    #[inline(always)]
    fn key(&self, symbol: &[u8]) -> u64 {
        short_key(symbol).unwrap_or_else(|| self.hasher.hash_one(symbol) | LONG)
    }

    /// Forgets every symbol, and keeps the room.
    pub(super) fn clear(&mut self) {
        self.text = self.text.another();
        self.codes.clear();
    }

    #[inline(never)]
    fn insert(&mut self, key: u64, symbol: &str) -> u32 {
        if self.has_adopted() {
            self.codes.reserve(self.text.len(), |entry| self.hasher.hash_one(entry.0));
            (0..self.text.len()).for_each(|code| self.list(self.key(self.text.get(code))));
            return self.code(symbol);
        }
        self.text.push(symbol);
        self.list(key);
        self.text.len() as u32 - 1
    }

    /// Lists the first symbol that is not yet.
    #[inline]
    fn list(&mut self, key: u64) {
        let entry = (key, self.codes.len() as u32);
        let hash = |entry: &(u64, u32)| self.hasher.hash_one(entry.0);
        self.codes.insert_unique(hash(&entry), entry, hash);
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
