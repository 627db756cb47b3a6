//! Recodes symbols that are Arrow arrays already.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, StringArray};
use arrow_buffer::NullBuffer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::dictionary::{attached, begin_alike};
use super::interner::Interner;
use crate::{Result, ensure};

const UNKNOWN: u32 = u32::MAX;
/// Arrow reaches text through offsets of 31 bits.
const MOST_BYTES: usize = 1 << 30;

/// Comparing so many bytes of two dictionaries costs less than looking up one row.
const COMPARED_BYTES: usize = 256;

/// What the codes of the last dictionary turned out to stand for, so that each symbol is looked
/// up once rather than once a row.
#[derive(Default)]
pub struct CodeCache {
    /// Held so that its addresses cannot come to mean other text.
    text: Option<StringArray>,
    /// How many rows have come with it.
    rows: usize,
    answers: Vec<u32>,
    answered: Vec<u32>,
}

impl CodeCache {
    /// Adds to `out` what `find` gives for each row. `find` is given the row's position.
    pub fn map(
        &mut self,
        symbols: &DictionaryArray<Int32Type>,
        out: &mut Vec<u32>,
        mut find: impl FnMut(usize) -> u32,
    ) {
        self.follow(symbols.values().as_string(), symbols.len());
        let (codes, start) = (symbols.keys().values(), out.len());
        let answers = &self.answers[..];
        out.extend(codes.iter().map(|&code| *answers.get(code as usize).unwrap_or(&UNKNOWN)));
        let (out, nulls) = (&mut out[start..], symbols.logical_nulls());
        if nulls.is_none() && out.iter().fold(0, |all, answer| all | answer) != UNKNOWN {
            return;
        }
        let mut null = UNKNOWN;
        for (row, (answer, &code)) in out.iter_mut().zip(codes).enumerate() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                null = if null == UNKNOWN { find(row) } else { null };
                *answer = null;
            } else if let Some(known) = self.answers.get_mut(code as usize) {
                if *known == UNKNOWN {
                    *known = find(row);
                    self.answered.push(code as u32);
                }
                *answer = *known;
            } else {
                *answer = find(row);
            }
        }
    }

    /// Forgets every answer, at a cost that follows their number.
    pub fn clear(&mut self) {
        self.answered.drain(..).for_each(|code| self.answers[code as usize] = UNKNOWN);
    }

    fn follow(&mut self, text: &StringArray, rows: usize) {
        let addresses = |t: &StringArray| (t.value_offsets().as_ptr(), t.value_data().as_ptr());
        if self.text.as_ref().map(addresses) != Some(addresses(text)) {
            let worth_a_look = text.value_data().len() + 4 * text.len() <= COMPARED_BYTES * rows;
            match self.text.as_ref().filter(|last| worth_a_look && begin_alike(last, text)) {
                Some(longer) if longer.len() > text.len() => {}
                Some(_) => self.text = Some(text.clone()),
                None => {
                    self.clear();
                    (self.text, self.rows) = (Some(text.clone()), 0);
                }
            }
        } else if self.text.as_ref().is_some_and(|last| last.len() < text.len()) {
            self.text = Some(text.clone());
        }
        self.rows += rows;
        // A large dictionary is not worth the room until it has been much used.
        if self.answers.len() < text.len() && text.len() / 8 <= self.rows {
            self.answers.resize(text.len(), UNKNOWN);
        }
    }
}

/// A dictionary that only grows.
#[derive(Default)]
pub struct Symbols {
    interner: Interner,
    cache: CodeCache,
}

impl Symbols {
    /// The size of the dictionary.
    pub fn bytes(&self) -> usize {
        self.interner.text.bytes()
    }

    /// Adds to `out` the code of each row of text or symbols. That of a null means nothing.
    pub fn encode(&mut self, array: &dyn Array, out: &mut Vec<u32>) -> Result<()> {
        let Self { interner, cache } = self;
        let fits = interner.text.bytes() < MOST_BYTES;
        ensure!(fits, Limit, "a column's distinct symbols may take 1 GiB; make it a string");
        match array.as_dictionary_opt::<Int32Type>() {
            Some(symbols) => {
                let (codes, text) = (symbols.keys(), symbols.values().as_string::<i32>());
                cache.map(symbols, out, |row| match codes.is_valid(row) {
                    true => interner.code(text.value(codes.value(row) as usize)),
                    false => 0,
                });
            }
            None => interner.codes(array.as_string(), out),
        }
        Ok(())
    }

    /// Joins codes to their text.
    pub fn attach(&self, codes: Vec<u32>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        // Looking for one that is too great is quicker than finding the greatest.
        let count = self.interner.text.len() as u32;
        let is_beyond = codes.iter().fold(false, |any, &code| any | (code >= count));
        let greatest = if is_beyond { usize::MAX } else { 0 };
        let codes = Int32Array::new(arrow_buffer::Buffer::from_vec(codes).into(), nulls);
        let text = Arc::new(self.interner.text.snapshot());
        match codes.null_count() {
            0 => attached(codes, greatest, text),
            // The code of a null may be anything.
            _ => Ok(Arc::new(DictionaryArray::try_new(codes, text)?)),
        }
    }
}

impl Serialize for Symbols {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let text = self.interner.text.snapshot();
        to.collect_seq((0..text.len()).map(|code| text.value(code)))
    }
}

impl<'a> Deserialize<'a> for Symbols {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let mut symbols = Self::default();
        Vec::<String>::deserialize(from)?.iter().for_each(|text| _ = symbols.interner.code(text));
        Ok(symbols)
    }
}
