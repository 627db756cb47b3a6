//! Turns rows from any source into batches whose symbols share one set of dictionaries.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_buffer::{Buffer, ToByteSlice};

use super::body::{self, Checked, Codes, Writer};
use super::interner::Interner;
use super::{Batch, CodeMaps, Dictionaries};
use crate::convert::conform;
use crate::{Code, Result, Schema, ensure, limits};

/// Dictionaries start again beyond this size, so that endless distinct symbols use bounded memory.
const RESTART_BYTES: usize = 8 << 20;
/// If symbols hardly repeated in all that, the next so many bytes of them are taken to be fleeting
/// too. Their dictionaries start again while they still fit the processor's cache, and
/// with each batch that is large enough to need no hash table.
const FLEETING_BYTES: usize = 32 * RESTART_BYTES;
const FLEETING_RESTART_BYTES: usize = 256 << 10;

/// Rows in each of the batches that a larger one is cut into.
const PIECE_ROWS: usize = 1 << 16;

/// The dictionaries of one writer or table.
#[derive(Default)]
pub struct Packer {
    interners: Vec<Interner>,
    dictionaries: Arc<Dictionaries>,
    /// The size of `dictionaries`, which the interners are ahead of while a batch is being made.
    packed_bytes: usize,
    /// How many rows have been packed with them.
    rows: usize,
    /// How many more bytes of symbols are taken to be fleeting.
    fleeting: usize,
}

impl Packer {
    /// Starts the dictionaries again.
    pub fn restart(&mut self) {
        let is_small = self.fleeting > 0 && self.packed_bytes < RESTART_BYTES / 4;
        let mut interners = std::mem::take(&mut self.interners);
        interners.retain(|_| is_small);
        interners.iter_mut().for_each(Interner::clear);
        *self = Self { interners, fleeting: self.fleeting, ..Self::default() };
    }

    /// The size of the dictionaries.
    pub(super) fn dictionary_bytes(&self) -> usize {
        self.interners.iter().map(|interner| interner.text.bytes()).sum()
    }

    /// Packs the columns that [`conform`](crate::convert::conform) gives.
    pub fn pack(
        &mut self,
        schema: &Schema,
        columns: &[ArrayRef],
        maps: &mut CodeMaps,
    ) -> Result<Batch> {
        let (rows, symbols) = (columns[0].len(), schema.symbols());
        let others =
            columns.iter().enumerate().filter(|(at, _)| symbols.binary_search(at).is_err());
        let size: usize = others.map(|(_, column)| body::size(column)).sum();
        // A huge batch is refused before it is copied. Rounding up is the sizes' only excess.
        check_size(
            rows,
            (size + rows * symbols.len()).saturating_sub((32 + rows / 8) * columns.len()),
        )?;
        let size = size + (2 * rows + 8) * symbols.len();
        let (mut body, before) = (Writer::new(columns.len(), size), self.dictionary_bytes());
        for (position, column) in columns.iter().enumerate() {
            let Ok(nth) = symbols.binary_search(&position) else {
                body.array(column);
                continue;
            };
            if let Some(symbols) = column.as_dictionary_opt::<Int32Type>() {
                let (bytes, nulls) =
                    (symbols.keys().values().to_byte_slice(), column.nulls().cloned());
                self.recode(
                    nth,
                    &Codes { bytes, width: 4, nulls },
                    symbols.values().as_string(),
                    maps,
                    &mut body,
                )?;
            } else {
                let mut codes = Vec::new();
                self.interner(nth).codes(column.as_string(), &mut codes);
                body.words(&codes, self.code_width(nth), column.nulls());
            }
        }
        self.finish((rows, columns.len()), body.finish(), before)
    }

    /// Packs rows that have the columns of `schema` into as many batches as it takes.
    pub fn pack_all(
        &mut self,
        schema: &Schema,
        rows: &RecordBatch,
        maps: &mut CodeMaps,
    ) -> Result<Vec<Batch>> {
        let (mut batches, mut done, mut step) = (Vec::new(), 0, PIECE_ROWS);
        while done < rows.num_rows() {
            let some = rows.slice(done, step.min(rows.num_rows() - done));
            match self.pack(schema, &conform(&some, schema, None)?, maps) {
                Ok(batch) => {
                    done += batch.rows;
                    batches.push(batch);
                }
                Err(error) if error.code() == Code::Limit && some.num_rows() > 1 => {
                    step = some.num_rows() / 2;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(batches)
    }

    /// Packs a batch from another packer with this one's codes. If they are the same and `share`
    /// allows it, the result has the very same body, and so keeps alive whatever that is part of.
    pub fn repack(&mut self, source: &Checked, maps: &mut CodeMaps, share: bool) -> Result<Batch> {
        let (Checked { batch, symbols }, before) = (source, self.dictionary_bytes());
        let (shape, generation) = ((batch.rows, batch.width), self.dictionaries.id);
        let agrees = |(nth, (_, _, codes)): (usize, &(_, _, Codes))| {
            let text = batch.dictionaries.get(nth);
            maps.get(nth, text, generation, batch.rows).agrees(codes, text, self.interner(nth))
        };
        if share && symbols.iter().enumerate().all(agrees) {
            return self.finish(shape, batch.body.clone(), before);
        }
        let mut body = Writer::new(batch.width, batch.body.len());
        let (mut column, mut at) = (0, batch.width.next_multiple_of(8));
        for (nth, (position, place, codes)) in symbols.iter().enumerate() {
            body.copy(&batch.body[column..*position], &batch.body[at..place.start]);
            self.recode(nth, codes, batch.dictionaries.get(nth), maps, &mut body)?;
            (column, at) = (position + 1, place.end);
        }
        body.copy(&batch.body[column..batch.width], &batch.body[at..]);
        self.finish(shape, body.finish(), before)
    }

    #[inline]
    pub(super) fn interner(&mut self, nth: usize) -> &mut Interner {
        if self.interners.len() <= nth {
            self.interners.resize_with(nth + 1, Interner::default);
        }
        &mut self.interners[nth]
    }

    /// The fewest bytes that hold every code of a dictionary.
    pub(super) fn code_width(&mut self, nth: usize) -> usize {
        match self.interner(nth).text.len() {
            ..=0x100 => 1,
            0x101..=0x1_0000 => 2,
            _ => 4,
        }
    }

    /// `before` is the size of the dictionaries before the batch's symbols came.
    pub(super) fn finish(
        &mut self,
        (rows, width): (usize, usize),
        body: Buffer,
        before: usize,
    ) -> Result<Batch> {
        let after = self.dictionary_bytes();
        let symbol_bytes = after - std::mem::replace(&mut self.packed_bytes, after);
        if symbol_bytes > 0 {
            self.dictionaries = self.dictionaries.grown(self.interners.iter().map(|i| &i.text));
        }
        let batch =
            Batch { symbol_bytes, ..Batch::new(rows, width, body, self.dictionaries.clone()) };
        (self.rows, self.fleeting) = (self.rows + rows, self.fleeting.saturating_sub(symbol_bytes));
        if after > RESTART_BYTES && 5 * self.dictionaries.symbols() > 4 * self.rows {
            self.fleeting = FLEETING_BYTES;
        }
        let is_fleeting = self.fleeting > 0
            && (after > FLEETING_RESTART_BYTES || self.interners.iter().any(Interner::has_adopted));
        if is_fleeting || after > RESTART_BYTES {
            self.restart();
        }
        check_size(rows, batch.row_bytes() + after - before).map(|()| batch)
    }

    /// Adds a column of codes into `text` to the body, as this packer's own.
    fn recode(
        &mut self,
        nth: usize,
        codes: &Codes,
        text: &StringArray,
        maps: &mut CodeMaps,
        body: &mut Writer,
    ) -> Result<()> {
        let (rows, width, nulls) =
            (codes.bytes.len() / codes.width, self.code_width(nth), codes.nulls.as_ref());
        let map = maps.get(nth, text, self.dictionaries.id, rows);
        if !body.try_fill((rows, width), nulls, |room| map.translate(codes, room, width)) {
            let learnt = map.learn(codes, text, self.interner(nth))?;
            body.words(&learnt, self.code_width(nth), nulls);
        }
        Ok(())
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
