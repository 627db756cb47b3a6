//! Turns rows from any source into batches whose symbols share one set of dictionaries.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, StringArray, UInt8Array, UInt16Array, UInt32Array};
use arrow_buffer::{ArrowNativeType, NullBuffer};

use super::interner::Interner;
use super::{Batch, Cells, Dictionaries};
use crate::{Result, Schema, ensure, limits, with_codes};

/// Dictionaries start again beyond this size, so that endless distinct symbols use bounded memory.
const RESTART_BYTES: usize = 8 << 20;

/// The dictionaries of one writer or table.
#[derive(Default)]
pub struct Packer {
    interners: Vec<Interner>,
    dictionaries: Arc<Dictionaries>,
}

impl Packer {
    /// The size of the dictionaries.
    pub fn dictionary_bytes(&self) -> usize {
        self.interners.iter().map(|interner| interner.text.bytes()).sum()
    }

    /// Begins a new generation of dictionaries.
    pub fn restart(&mut self) {
        *self = Self::default();
    }

    /// Packs the columns that [`conform`](crate::convert::conform) gives.
    pub fn pack(
        &mut self,
        schema: &Schema,
        mut columns: Vec<ArrayRef>,
        maps: &mut CodeMaps,
    ) -> Result<Batch> {
        check_size(columns[0].len(), least_bytes(&columns))?;
        let before = self.dictionary_bytes();
        for (nth, &position) in schema.symbols().iter().enumerate() {
            let column = &columns[position];
            let codes = match column.as_dictionary_opt::<Int32Type>() {
                Some(symbols) => {
                    let (keys, text) = (symbols.keys().values(), symbols.values().as_string());
                    self.recode(nth, keys, column.nulls(), text, maps)
                }
                None => {
                    let interner = self.interner(nth);
                    let code = |symbol: Option<&str>| symbol.map_or(0, |s| interner.code(s));
                    Ok(column.as_string::<i32>().iter().map(code).collect())
                }
            };
            columns[position] = self.narrow(nth, codes?.into_iter(), column.nulls().cloned());
        }
        self.finish(&columns, before)
    }

    /// Packs the [unpacked](Batch::unpack) columns of a batch whose codes are into `source`.
    pub fn repack(
        &mut self,
        schema: &Schema,
        mut columns: Vec<ArrayRef>,
        source: &Dictionaries,
        maps: &mut CodeMaps,
    ) -> Result<Batch> {
        let before = self.dictionary_bytes();
        for (nth, &position) in schema.symbols().iter().enumerate() {
            let (column, text) = (&columns[position], source.get(nth));
            let nulls = column.nulls();
            let codes = with_codes!(column, |codes| self.recode(nth, codes, nulls, text, maps))?;
            columns[position] = self.narrow(nth, codes.into_iter(), nulls.cloned());
        }
        self.finish(&columns, before)
    }

    #[inline]
    pub(super) fn interner(&mut self, nth: usize) -> &mut Interner {
        if self.interners.len() <= nth {
            self.interners.resize_with(nth + 1, Interner::default);
        }
        &mut self.interners[nth]
    }

    /// The codes in the fewest bytes that the dictionary's size allows.
    pub(super) fn narrow(
        &mut self,
        nth: usize,
        codes: impl Iterator<Item = u32>,
        nulls: Option<NullBuffer>,
    ) -> ArrayRef {
        match self.interner(nth).text.len() {
            ..=0x100 => Arc::new(UInt8Array::new(codes.map(|c| c as u8).collect(), nulls)),
            0x101..=0x1_0000 => {
                Arc::new(UInt16Array::new(codes.map(|c| c as u16).collect(), nulls))
            }
            _ => Arc::new(UInt32Array::new(codes.collect(), nulls)),
        }
    }

    /// Packs coded columns. `before` is the size of the dictionaries before their symbols came.
    pub(super) fn finish(&mut self, columns: &[ArrayRef], before: usize) -> Result<Batch> {
        let texts = self.interners.iter().map(|interner| &interner.text);
        if texts.clone().map(|text| text.len()).sum::<usize>() > self.dictionaries.symbols() {
            self.dictionaries = self.dictionaries.grown(texts);
        }
        let batch = Batch::pack(columns, self.dictionaries.clone());
        let after = self.dictionary_bytes();
        if after > RESTART_BYTES {
            self.restart();
        }
        check_size(batch.rows, batch.body.len() + after - before).map(|()| batch)
    }

    /// Turns codes into `text` into this packer's own. Only symbols in use are taken in.
    fn recode<T: ArrowNativeType>(
        &mut self,
        nth: usize,
        codes: &[T],
        nulls: Option<&NullBuffer>,
        text: &StringArray,
        maps: &mut CodeMaps,
    ) -> Result<Vec<u32>> {
        let map = maps.get(nth, text, self.dictionaries.id, codes.len());
        let look_up = |code: &T| map.get(code.as_usize()).copied().unwrap_or(UNKNOWN);
        let mut recoded: Vec<u32> = codes.iter().map(look_up).collect();
        if recoded.iter().fold(0, |all, code| all | code) != UNKNOWN {
            return Ok(recoded);
        }
        let interner = self.interner(nth);
        for (row, new) in recoded.iter_mut().enumerate().filter(|(_, new)| **new == UNKNOWN) {
            let code = codes[row].as_usize();
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                *new = 0;
                continue;
            }
            ensure!(code < text.len(), Protocol, "a symbol code is not in its dictionary");
            let mut unmapped = UNKNOWN;
            let known = map.get_mut(code).unwrap_or(&mut unmapped);
            if *known == UNKNOWN {
                *known = interner.code(text.value(code));
            }
            *new = *known;
        }
        Ok(recoded)
    }
}

pub(super) fn check_size(rows: usize, bytes: usize) -> Result<()> {
    let (most_rows, most_bytes) = (limits::BATCH_ROWS, limits::BATCH_BYTES);
    ensure!(
        rows <= most_rows && bytes <= most_bytes,
        Limit,
        "one publish may have at most {most_rows} rows and {} MiB; split it",
        most_bytes >> 20
    );
    Ok(())
}

/// A quick lower bound on the packed size, so that a huge batch is refused before it is copied.
fn least_bytes(columns: &[ArrayRef]) -> usize {
    let bytes = |column: &ArrayRef| match Cells::of(column) {
        Some(Cells::Fixed(bytes, _)) => bytes.len(),
        Some(Cells::Varying(offsets, _)) => (offsets[offsets.len() - 1] - offsets[0]) as usize,
        None => 0,
    };
    columns.iter().map(bytes).sum()
}

const UNKNOWN: u32 = u32::MAX;

/// What one source's codes have turned out to be in one [`Packer`], so that each of its symbols
/// is hashed once rather than once a row.
#[derive(Default)]
pub struct CodeMaps(Vec<CodeMap>);

#[derive(Default)]
struct CodeMap {
    /// Held so that its addresses cannot come to mean other text.
    source: Option<StringArray>,
    generation: u64,
    codes: Vec<u32>,
}

impl CodeMaps {
    fn get(&mut self, nth: usize, text: &StringArray, generation: u64, rows: usize) -> &mut [u32] {
        self.0.resize_with(self.0.len().max(nth + 1), CodeMap::default);
        let map = &mut self.0[nth];
        let addresses = |t: &StringArray| (t.value_offsets().as_ptr(), t.value_data().as_ptr());
        let same_source = map.source.as_ref().map(addresses) == Some(addresses(text));
        if !same_source || map.generation != generation {
            *map = CodeMap { source: Some(text.clone()), generation, codes: Vec::new() };
        }
        // A large dictionary that may never come again is not worth a map.
        if same_source || text.len() <= 8 * rows {
            map.codes.resize(text.len(), UNKNOWN);
        }
        &mut map.codes
    }
}
