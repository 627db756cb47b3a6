//! Gives each distinct key a small number, its group.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::float_semantics::normalize_floats;
use serde::{Deserialize, Serialize};
use tabletide_model::Result;
use tabletide_model::batch::CodeCache;

use super::rank::Ranks;
use crate::Map;
use crate::rows::{Joiner, Rows};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Keys {
    groups: Map<Arc<[u8]>, u32>,
    keys: Vec<Option<Arc<[u8]>>>,
    free: Vec<u32>,
    key_bytes: usize,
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
        self.key_bytes + 72 * self.keys.len()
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
        let mut find = |row: usize| {
            ranks.write(row, &mut key);
            self.groups.get(&key[..]).copied().unwrap_or_else(|| {
                new.push(row as u32);
                self.insert(&key)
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

    fn insert(&mut self, key: &[u8]) -> u32 {
        let group = self.free.pop().unwrap_or(self.keys.len() as u32);
        super::grow(&mut self.keys, group as usize + 1);
        let key = self.keys[group as usize].insert(key.into());
        self.key_bytes += key.len();
        self.groups.insert(key.clone(), group);
        group
    }

    /// Lets another key have the group. Doing so twice does no harm.
    pub(super) fn free(&mut self, group: u32) {
        if let Some(key) = self.keys[group as usize].take() {
            self.groups.remove(&key);
            self.key_bytes -= key.len();
            self.free.push(group);
            self.cache.clear();
        }
    }
}
