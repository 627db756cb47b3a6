//! Keys, each with the offset of its row, so that a trimmed row's key counts for nothing.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};

use arrow_buffer::{BooleanBuffer, NullBuffer};
use foldhash::quality::RandomState;
use prefetch_index::prefetch_index;
use tabletide_model::Offset;

/// Growing one shard at a time keeps the pause short, however many keys there are.
const SHARD_BITS: u32 = 8;
/// Fewer rising keys than this are not worth searching apart from the others.
const FEW_RISING: usize = 1024;
/// A key's slot is fetched from memory while so many keys before it are added.
const AHEAD: usize = 16;

pub(super) struct KeySet<K> {
    /// Keys that were each greater than any before, as ids mostly are. They need no hashing.
    rising: VecDeque<(K, Offset)>,
    greatest: Option<K>,
    shards: Vec<Shard<K>>,
    hasher: RandomState,
}

/// A hash table of our own, because a large one is only fast if slots can be fetched ahead. A key
/// is in the first slot from its home that holds it or is unused.
#[derive(Default)]
struct Shard<K> {
    /// Each key with the offset after its row's: 0 if unused, and [`RETRACTED`] if taken back.
    slots: Vec<(K, Offset)>,
    used: usize,
}

const RETRACTED: Offset = Offset::MAX;

fn is_live(after: Offset, earliest: Offset) -> bool {
    after > earliest && after != RETRACTED
}

impl<K: Copy + Default + Eq + Hash> Shard<K> {
    /// Homes keep the order of hashes, so growing reads and writes memory in order.
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash << SHARD_BITS) * self.slots.len() as u128) >> 64) as usize
    }

    fn slot(&mut self, key: K, hash: u64) -> &mut (K, Offset) {
        let mut at = self.home(hash);
        while self.slots[at].1 != 0 && self.slots[at].0 != key {
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
        &mut self.slots[at]
    }

    /// Drops dead keys, and leaves room for as many again as are live.
    #[cold]
    fn rebuild(&mut self, hasher: &RandomState, earliest: Offset) {
        let mut live = std::mem::take(&mut self.slots);
        live.retain(|slot| is_live(slot.1, earliest));
        (self.slots, self.used) = (vec![Default::default(); 3 * live.len() + 8], live.len());
        for entry in live {
            *self.slot(entry.0, hasher.hash_one(entry.0)) = entry;
        }
    }
}

impl<K: Default> Default for KeySet<K> {
    fn default() -> Self {
        Self {
            rising: VecDeque::new(),
            greatest: None,
            shards: Vec::new(),
            hasher: RandomState::default(),
        }
    }
}

impl<K: Copy + Default + Ord + Hash> KeySet<K> {
    /// Takes in the keys of rows that will get offsets from `next` on, and says which are new.
    pub(super) fn insert(
        &mut self,
        keys: &[K],
        nulls: Option<&NullBuffer>,
        mut next: Offset,
        earliest: Offset,
    ) -> BooleanBuffer {
        self.rising.drain(..self.rising.partition_point(|&(_, offset)| offset < earliest));
        BooleanBuffer::collect_bool(keys.len(), |row| {
            if let Some(&later) = keys.get(row + AHEAD).filter(|&&key| self.greatest >= Some(key)) {
                self.fetch(later);
            }
            let new = nulls.is_some_and(|n| n.is_null(row)) || self.add(keys[row], next, earliest);
            next += u64::from(new);
            new
        })
    }

    #[inline]
    fn fetch(&self, key: K) {
        let hash = self.hasher.hash_one(key);
        if let Some(shard) = self.shards.get(shard_of(hash)) {
            // A search often runs on into the next line of the cache.
            let home = shard.home(hash);
            [home, home + 3].into_iter().for_each(|at| prefetch_index(&shard.slots, at));
        }
    }

    #[inline]
    fn add(&mut self, key: K, offset: Offset, earliest: Offset) -> bool {
        if self.greatest < Some(key) {
            self.greatest = Some(key);
            self.rising.push_back((key, offset));
            return true;
        }
        while self.rising.len() < FEW_RISING
            && let Some((key, offset)) = self.rising.pop_back()
        {
            self.add_hashed(key, offset, earliest);
        }
        self.rising.binary_search_by_key(&key, |rising| rising.0).is_err()
            && self.add_hashed(key, offset, earliest)
    }

    #[inline]
    fn add_hashed(&mut self, key: K, offset: Offset, earliest: Offset) -> bool {
        if self.shards.is_empty() {
            self.shards.resize_with(1 << SHARD_BITS, Shard::default);
        }
        let hash = self.hasher.hash_one(key);
        let shard = &mut self.shards[shard_of(hash)];
        if 3 * shard.used >= 2 * shard.slots.len() {
            shard.rebuild(&self.hasher, earliest);
        }
        let slot = shard.slot(key, hash);
        let before = slot.1;
        if !is_live(before, earliest) {
            *slot = (key, offset + 1);
        }
        shard.used += usize::from(before == 0);
        !is_live(before, earliest)
    }

    /// Forgets those of these keys whose rows had offsets from `first` on.
    pub(super) fn remove(&mut self, keys: &[K], first: Offset) {
        self.rising.truncate(self.rising.partition_point(|&(_, offset)| offset < first));
        for &key in keys {
            let hash = self.hasher.hash_one(key);
            let shard = self.shards.get_mut(shard_of(hash)).filter(|shard| shard.used > 0);
            if let Some(slot) =
                shard.map(|shard| shard.slot(key, hash)).filter(|slot| slot.1 > first)
            {
                slot.1 = RETRACTED;
            }
        }
    }
}

fn shard_of(hash: u64) -> usize {
    (hash >> (64 - SHARD_BITS)) as usize
}
