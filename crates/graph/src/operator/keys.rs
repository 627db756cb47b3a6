//! Gives each distinct key a small number, its group.

use std::hash::BuildHasher;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::float_semantics::normalize_floats;
use foldhash::quality::RandomState;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;
use tabletide_model::Result;
use tabletide_model::batch::CodeCache;

use super::by_hash::ByHash;
use super::rank::Ranks;
use crate::rows::{Joiner, Rows};

/// The slots of more groups than this miss the processor's cache, and are fetched ahead.
const CACHED_GROUPS: usize = 1 << 17;
const AHEAD_ROWS: usize = 64;

/// Most keys are short, and then take no memory of their own.
#[derive(Deserialize)]
#[serde(from = "&[u8]")]
struct Key(SmallVec<[u8; 16]>);

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Keys {
    keys: Vec<Option<Key>>,
    free: Vec<u32>,
    key_bytes: usize,
    /// It is made anew after a load.
    #[serde(skip)]
    groups: ByHash,
    #[serde(skip)]
    hasher: RandomState,
    /// When the key is one symbol, a row's group follows from its code alone.
    #[serde(skip)]
    cache: CodeCache,
    /// Makes symbols of a key that is one string.
    #[serde(skip)]
    joiner: Joiner,
}

impl Keys {
    /// One more than the greatest group.
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.key_bytes + 48 * self.keys.len()
    }

    /// Adds each row's group to `out`, and returns the first row of each group that is new.
    pub(super) fn assign(
        &mut self,
        rows: &Rows,
        positions: &[usize],
        out: &mut Vec<u32>,
    ) -> Result<Vec<u32>> {
        let columns: Vec<ArrayRef> = match &rows.pick(positions)[..] {
            [text] if *text.data_type() == DataType::Utf8 => {
                vec![self.joiner.symbols(0, vec![text])?]
            }
            all => all.iter().map(normalize_floats).collect(),
        };
        let (ranks, mut key, mut new) = (Ranks::of_all(&columns)?, Vec::new(), Vec::new());
        let mut cache = std::mem::take(&mut self.cache);
        self.index();
        let mut fetched = 0;
        let mut find = |row: usize| {
            if row >= fetched && self.groups.len() > CACHED_GROUPS {
                fetched = rows.len.min(row + AHEAD_ROWS);
                for row in row..fetched {
                    ranks.write(row, &mut key);
                    self.groups.fetch(self.hash(&key));
                }
            }
            ranks.write(row, &mut key);
            let hash = self.hash(&key);
            let is_it =
                |group: u32| self.keys[group as usize].as_ref().is_some_and(|its| its.0[..] == key);
            let known = self.groups.find(hash, is_it);
            known.unwrap_or_else(|| {
                new.push(row as u32);
                self.insert(&key, hash)
            })
        };
        match &columns[..] {
            [] => out.resize(out.len() + rows.len, find(0)),
            [one] if let Some(symbols) = one.as_dictionary_opt() => cache.map(symbols, out, find),
            _ => out.extend((0..rows.len).map(find)),
        }
        self.cache = cache;
        Ok(new)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn index(&mut self) {
        if self.groups.len() + self.free.len() < self.keys.len() {
            for group in 0..self.keys.len() {
                let hash = self.keys[group].as_ref().map(|key| self.hash(&key.0));
                hash.inspect(|&hash| self.groups.insert(hash, group as u32));
            }
        }
    }

    fn insert(&mut self, key: &[u8], hash: u32) -> u32 {
        let group = self.free.pop().unwrap_or(self.keys.len() as u32);
        super::grow(&mut self.keys, group as usize + 1);
        self.keys[group as usize] = Some(key.into());
        self.key_bytes += key.len();
        self.groups.insert(hash, group);
        group
    }

    /// Lets another key have the group. Doing so twice does no harm.
    pub(super) fn free(&mut self, group: u32) {
        self.index();
        if let Some(Key(key)) = self.keys[group as usize].take() {
            self.groups.remove(self.hash(&key), group);
            self.key_bytes -= key.len();
            self.free.push(group);
            self.cache.clear();
        }
    }
}
