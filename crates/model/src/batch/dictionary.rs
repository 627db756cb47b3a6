//! The text behind symbol codes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, StringArray};
use multiversion::multiversion;

use super::cells::mapped;
use super::growing::GrowingText;
use crate::{Result, ensure, with_codes};

static EMPTY: LazyLock<ArrayRef> = LazyLock::new(|| Arc::new(StringArray::new_null(0)));

/// One dictionary for each symbol column, in order, as they stood at some moment.
#[derive(Debug)]
pub struct Dictionaries {
    pub(super) id: u64,
    pub(super) columns: Vec<ArrayRef>,
}

impl Default for Dictionaries {
    /// The empty start of a new generation.
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), columns: Vec::new() }
    }
}

impl Dictionaries {
    /// Names the generation. Within one, dictionaries only grow, so a code keeps its meaning.
    pub fn generation(&self) -> u64 {
        self.id
    }

    /// The dictionary of the `nth` symbol column.
    pub fn get(&self, nth: usize) -> &StringArray {
        self.shared(nth).as_string()
    }

    /// Symbols in all. Of two in one generation, the larger holds the smaller.
    pub fn symbols(&self) -> usize {
        self.columns.iter().map(|column| column.len()).sum()
    }

    /// About how much a head that carries them all takes.
    pub fn bytes(&self) -> usize {
        let text = self.columns.iter().map(|column| column.as_string::<i32>().value_data().len());
        self.symbols() + text.sum::<usize>()
    }

    /// The memory that they take.
    pub(super) fn room(&self) -> usize {
        self.bytes() + 3 * self.symbols()
    }

    /// The dictionaries of the chosen symbol columns.
    pub fn project(&self, nths: impl Iterator<Item = usize>) -> Arc<Self> {
        Arc::new(Self { id: self.id, columns: nths.map(|nth| self.shared(nth).clone()).collect() })
    }

    fn shared(&self, nth: usize) -> &ArrayRef {
        self.columns.get(nth).unwrap_or(&EMPTY)
    }

    /// A later moment of the same generation.
    pub(super) fn grown<'a>(&self, texts: impl Iterator<Item = &'a GrowingText>) -> Arc<Self> {
        let column = |(nth, text): (usize, &GrowingText)| match self.shared(nth) {
            same if same.len() == text.len() => same.clone(),
            _ => Arc::new(text.snapshot()),
        };
        Arc::new(Self { id: self.id, columns: texts.enumerate().map(column).collect() })
    }

    /// Joins the codes of the `nth` symbol column to their text.
    pub fn attach(&self, nth: usize, codes: &ArrayRef) -> Result<ArrayRef> {
        let values = self.shared(nth).clone();
        let (keys, greatest) = with_codes!(codes, |codes| keys(codes));
        attached(Int32Array::new(keys.into(), codes.nulls().cloned()), greatest, values)
    }
}

/// Codes as Arrow's keys, and the greatest.
#[multiversion(targets("x86_64+avx2"))]
fn keys<T: Copy + Default + Ord + Into<u32>>(codes: &[T]) -> (Vec<i32>, usize) {
    let mut greatest = T::default();
    for &code in codes {
        greatest = greatest.max(code);
    }
    (mapped(codes, |code| code.into() as i32), greatest.into() as usize)
}

/// Codes with their text. `greatest` is the greatest code, read as unsigned.
pub(super) fn attached(codes: Int32Array, greatest: usize, text: ArrayRef) -> Result<ArrayRef> {
    let known = greatest < text.len() || codes.null_count() == codes.len();
    ensure!(known, Protocol, "a batch has a symbol code that is not in its dictionary");
    // SAFETY: every code that is not null is below the number of values.
    Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(codes, text) }))
}

/// Whether the shorter is the start of the longer, so that each code means the same in both.
pub(super) fn begin_alike(a: &StringArray, b: &StringArray) -> bool {
    let ends = &a.value_offsets()[..=a.len().min(b.len())];
    let text = ends[0] as usize..ends[ends.len() - 1] as usize;
    b.value_offsets().starts_with(ends) && a.value_data()[text.clone()] == b.value_data()[text]
}

/// The bytes of the text of so many codes, if each is in the dictionary.
pub(super) fn spelled_bytes(
    codes: impl Iterator<Item = usize>,
    text: &StringArray,
) -> Option<usize> {
    let ends = text.value_offsets();
    codes.map(|code| Some((ends.get(code + 1)? - ends[code]) as usize)).sum()
}
