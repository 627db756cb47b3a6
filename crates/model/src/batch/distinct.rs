//! Makes a dictionary of text that hardly repeats. A few bits a row show that most rows have no
//! twin, so only the rest go through a hash table.

use std::hash::{BuildHasher, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, StringArray};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter;
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::Cells;

/// A hash table of fewer rows stays in the processor's cache, and is as quick.
pub(super) const LEAST_ROWS: usize = 4096;
/// So many first rows are tried, of which one in sixteen may be a repeat.
const SAMPLE_ROWS: usize = 512;
/// With so many marks for each row, about one row in sixteen shares its mark.
const MARKS: usize = 16;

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
    let (cells, state) =
        (Cells::Varying(text.value_offsets(), text.value_data()), RandomState::default());
    let words = (MARKS * text.len()).div_ceil(64).next_power_of_two();
    let mark = |row| {
        let mut hasher = state.build_hasher();
        hasher.write(cells.get(row));
        hasher.finish() as u32 & (64 * words - 1) as u32
    };
    let marks: Vec<u32> = (0..text.len()).map(mark).collect();
    // For each mark: whether any row has it, and whether another does too.
    let mut seen = vec![[0_u64; 2]; words];
    for &mark in &marks {
        let ([once, twice], bit) = (&mut seen[mark as usize / 64], 1 << (mark % 64));
        *twice |= *once & bit;
        *once |= bit;
    }
    let is_shared = |row: usize| seen[marks[row] as usize / 64][1] >> (marks[row] % 64) & 1 == 1;
    let mut shared = BooleanBuffer::collect_bool(text.len(), is_shared);
    text.nulls().inspect(|nulls| shared &= nulls.inner());
    let mut firsts = HashMap::with_capacity_and_hasher(shared.count_set_bits(), state);
    let first = |row| (row, *firsts.entry(cells.get(row)).or_insert(row));
    shared.set_indices().map(first).filter(|(row, first)| row != first).collect()
}
