//! Makes a dictionary of text that hardly repeats. A few bits a row show that most rows have no
//! twin, so only the rest go through a hash table.

use std::hash::{BuildHasher, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, StringArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter;
use foldhash::fast::RandomState;
use hashbrown::hash_table::{Entry, HashTable};

/// A hash table of fewer rows stays in the processor's cache, and is as quick.
pub(super) const LEAST_ROWS: usize = 4096;
/// So many first rows are tried, of which one in sixteen may be a repeat.
const SAMPLE_ROWS: usize = 512;
/// With so many marks for each row, at most one row in eight shares its mark by chance.
const MARKS: usize = 8;

/// Each row's code and the symbols in order of their first rows, unless an interner would be
/// quicker. The code of a null is 0.
pub(super) fn encode(text: &StringArray) -> Option<(Vec<u32>, StringArray)> {
    let rows = text.len();
    if rows < LEAST_ROWS || 16 * repeats(&text.slice(0, SAMPLE_ROWS)).len() > SAMPLE_ROWS {
        return None;
    }
    let repeats = repeats(text);
    if repeats.is_empty() && text.null_count() == 0 {
        return Some(((0..rows as u32).collect(), text.clone()));
    }
    let mut is_first = BooleanBufferBuilder::new(rows);
    match text.nulls() {
        Some(nulls) => is_first.append_buffer(nulls.inner()),
        None => is_first.append_n(rows, true),
    }
    repeats.iter().for_each(|&(row, _)| is_first.set_bit(row, false));
    let (is_first, mut codes) = (is_first.finish(), vec![0; rows]);
    is_first.set_indices().zip(0..).for_each(|(row, code)| codes[row] = code);
    repeats.iter().for_each(|&(row, first)| codes[row] = codes[first]);
    let symbols = filter(text, &BooleanArray::new(is_first, None)).ok()?;
    Some((codes, symbols.as_string().clone()))
}

/// Each row whose text has come before, and the row where it first did.
fn repeats(text: &StringArray) -> Vec<(usize, usize)> {
    let (bytes, state) = (text.value_data(), RandomState::default());
    let hash = |ends: &[i32]| {
        let mut hasher = state.build_hasher();
        hasher.write(&bytes[ends[0] as usize..ends[1] as usize]);
        hasher.finish() as u32
    };
    let hashes: Vec<u32> = text.value_offsets().windows(2).map(hash).collect();
    // For each mark: whether any row has it, and whether another does too.
    let mut marks = vec![[0_u64; 2]; (MARKS * text.len()).div_ceil(64).next_power_of_two()];
    let last = marks.len() - 1;
    for &hash in &hashes {
        let ([once, twice], bit) = (&mut marks[(hash as usize / 64) & last], 1 << (hash % 64));
        *twice |= *once & bit;
        *once |= bit;
    }
    let is_shared = |hash: u32| marks[(hash as usize / 64) & last][1] >> (hash % 64) & 1 == 1;
    let mut shared = BooleanBuffer::collect_bool(text.len(), |row| is_shared(hashes[row]));
    text.nulls().inspect(|nulls| shared &= nulls.inner());
    let (mut firsts, mut repeats) =
        (HashTable::with_capacity(2 * shared.count_set_bits()), Vec::new());
    let spread = |&row: &u32| state.hash_one(hashes[row as usize]);
    for row in shared.set_indices() {
        let is_same = |&other: &u32| {
            hashes[other as usize] == hashes[row] && text.value(other as usize) == text.value(row)
        };
        match firsts.entry(spread(&(row as u32)), is_same, spread) {
            Entry::Occupied(first) => repeats.push((row, *first.get() as usize)),
            Entry::Vacant(room) => _ = room.insert(row as u32),
        }
    }
    repeats
}
