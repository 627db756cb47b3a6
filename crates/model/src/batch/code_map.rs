//! What one source's symbol codes have turned out to be in one packer, so that each of its symbols
//! is hashed once rather than once a row.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray, UInt32Array};
use arrow_select::take::take;

use super::Cells;
use super::body::Codes;
use super::dictionary::spelled_bytes;
use super::interner::Interner;
use crate::{Result, ensure};

const UNKNOWN: u32 = u32::MAX;

/// A map for each symbol column of one source.
#[derive(Default)]
pub struct CodeMaps(Vec<CodeMap>);

#[derive(Default)]
pub(super) struct CodeMap {
    /// Held so that its addresses cannot come to mean other text.
    source: Option<StringArray>,
    generation: u64,
    /// How many rows have come since either changed.
    rows: usize,
    /// By the source's code. One more at the end stands for every code beyond them.
    codes: Vec<u32>,
    /// So many of the first codes are the same on both sides.
    same: usize,
}

impl CodeMaps {
    pub(super) fn get(
        &mut self,
        nth: usize,
        text: &StringArray,
        generation: u64,
        rows: usize,
    ) -> &mut CodeMap {
        self.0.resize_with(self.0.len().max(nth + 1), CodeMap::default);
        let map = &mut self.0[nth];
        let addresses = |t: &StringArray| (t.value_offsets().as_ptr(), t.value_data().as_ptr());
        let same_source = map.source.as_ref().map(addresses) == Some(addresses(text));
        if !same_source || map.generation != generation {
            *map = CodeMap { source: Some(text.clone()), generation, ..CodeMap::default() };
        }
        // A large dictionary is not worth the room until it has been much used.
        map.rows += rows;
        let mapped = if text.len() <= 8 * map.rows { text.len() } else { 0 };
        if map.codes.len() != mapped + 1 {
            map.codes.truncate(mapped);
            map.codes.resize(mapped + 1, UNKNOWN);
            map.same = map.same.min(mapped);
        }
        map
    }
}

impl CodeMap {
    /// Writes the packer's codes in `width` bytes each. Returns whether it knew them all.
    pub(super) fn translate(&self, from: &Codes, to: &mut [u8], width: usize) -> bool {
        fn pass<const N: usize, const M: usize>(map: &[u32], from: &[u8], to: &mut [u8]) -> bool {
            let Some(last) = map.len().checked_sub(1) else { return false };
            let mut all = 0;
            for (from, to) in from.as_chunks::<N>().0.iter().zip(to.as_chunks_mut::<M>().0) {
                let code = map[read(from).min(last)];
                to.copy_from_slice(&code.to_le_bytes()[..M]);
                all |= code;
            }
            all != UNKNOWN
        }
        let pass = match (from.width, width) {
            (1, 1) => pass::<1, 1>,
            (1, 2) => pass::<1, 2>,
            (1, _) => pass::<1, 4>,
            (2, 1) => pass::<2, 1>,
            (2, 2) => pass::<2, 2>,
            (2, _) => pass::<2, 4>,
            (_, 1) => pass::<4, 1>,
            (_, 2) => pass::<4, 2>,
            _ => pass::<4, 4>,
        };
        pass(&self.codes, from.bytes, to)
    }

    /// The packer's codes, for which it takes in the symbols in use, and no others.
    pub(super) fn learn(
        &mut self,
        from: &Codes,
        text: &StringArray,
        interner: &mut Interner,
    ) -> Result<Vec<u32>> {
        let (mapped, rows) = (self.codes.len() - 1, from.bytes.len() / from.width);
        if interner.may_adopt(rows.min(text.len()))
            && let Some(codes) = spelled(from, text).and_then(|all| interner.adopt(all.as_string()))
        {
            return Ok(codes);
        }
        let mut codes = Vec::with_capacity(rows);
        for (row, bytes) in from.bytes.chunks_exact(from.width).enumerate() {
            let code = Cells::word(bytes) as usize;
            if from.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                codes.push(0);
                continue;
            }
            ensure!(code < text.len(), Protocol, "a symbol code is not in its dictionary");
            let mut unmapped = UNKNOWN;
            let known = self.codes[..mapped].get_mut(code).unwrap_or(&mut unmapped);
            if *known == UNKNOWN {
                *known = interner.code(text.value(code));
            }
            codes.push(*known);
        }
        Ok(codes)
    }

    /// Whether these codes are right as they are. A lone publisher's are, since the packer then
    /// takes in its symbols in their order.
    pub(super) fn agrees(
        &mut self,
        from: &Codes,
        text: &StringArray,
        interner: &mut Interner,
    ) -> bool {
        let (mapped, rows) = (self.codes.len() - 1, from.bytes.len() / from.width);
        if (1..=4 * rows).contains(&mapped)
            && let Some(codes) = interner.adopt(text)
        {
            self.codes[..mapped].copy_from_slice(&codes);
        }
        while self.same < mapped && mapped - self.same <= 4 * rows {
            let code = &mut self.codes[self.same];
            *code = if *code == UNKNOWN { interner.code(text.value(self.same)) } else { *code };
            if *code as usize != self.same {
                break;
            }
            self.same += 1;
        }
        let greatest = match from.width {
            1 => from.bytes.iter().copied().fold(0, u8::max).into(),
            2 => from
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|b| u16::from_le_bytes(*b))
                .fold(0, u16::max)
                .into(),
            _ => from.bytes.as_chunks::<4>().0.iter().map(read).fold(0, usize::max),
        };
        greatest < self.same
    }
}

/// The text of each row, unless a code is not in the dictionary or that is far smaller.
fn spelled(from: &Codes, text: &StringArray) -> Option<ArrayRef> {
    let codes = from.bytes.chunks_exact(from.width).map(|code| Cells::word(code) as u32).collect();
    let codes = UInt32Array::new(codes, from.nulls.clone());
    let bytes = spelled_bytes(codes.iter().flatten().map(|code| code as usize), text)?;
    (bytes <= 2 * text.value_data().len()).then(|| take(text, &codes, None).ok())?
}

#[inline]
fn read<const N: usize>(bytes: &[u8; N]) -> usize {
    let mut word = [0; 4];
    word[..N].copy_from_slice(bytes);
    u32::from_le_bytes(word) as usize
}
