//! What goes before a body in a stream of batches, and the state that both ends keep for it.

use std::sync::Arc;

use arrow_array::Array;
use arrow_buffer::Buffer;
use serde::{Deserialize, Serialize};

use super::growing::GrowingText;
use super::{Batch, Dictionaries};
use crate::{Result, ensure, error, limits};

/// A batch's shape, and the symbols that its reader has not seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// How many rows the body has.
    pub rows: u32,
    width: u16,
    /// Whether the dictionaries start again, so that it needs nothing that came before.
    pub stands_alone: bool,
    /// How many symbols each dictionary gains, or nothing if none does.
    counts: Vec<u32>,
    /// The length of each new symbol, and their text end to end.
    lengths: Vec<u32>,
    text: String,
}

impl Head {
    /// Whether it carries any symbols.
    pub fn adds_symbols(&self) -> bool {
        !self.counts.is_empty()
    }
}

/// The writing end of a stream of batches.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    generation: u64,
    /// How much of each dictionary the reader has.
    sent: Vec<usize>,
}

impl Encoder {
    /// The head to send before `batch`.
    pub fn head(&mut self, batch: &Batch) -> Head {
        let dictionaries = &batch.dictionaries;
        let stands_alone = self.generation != dictionaries.id || dictionaries.columns.is_empty();
        if stands_alone {
            self.generation = dictionaries.id;
            self.sent.clear();
        }
        self.sent.resize(self.sent.len().max(dictionaries.columns.len()), 0);
        let grew = dictionaries.columns.iter().zip(&self.sent).any(|(d, &sent)| d.len() > sent);
        let (rows, width) = (batch.rows as u32, batch.width as u16);
        let mut head = Head { rows, width, stands_alone, ..Head::default() };
        for (nth, sent) in self.sent.iter_mut().enumerate().filter(|_| grew) {
            let dictionary = dictionaries.get(nth);
            let new = *sent..dictionary.len();
            *sent += new.len();
            head.counts.push(new.len() as u32);
            if !new.is_empty() {
                let ends = &dictionary.value_offsets()[new.start..];
                head.lengths.extend(ends.iter().zip(&ends[1..]).map(|(a, b)| (b - a) as u32));
                let text = &dictionary.value_data()[ends[0] as usize..ends[new.len()] as usize];
                head.text.push_str(str::from_utf8(text).expect("they are whole strings"));
            }
        }
        head
    }
}

/// The reading end of a stream of batches.
#[derive(Default)]
pub struct Decoder {
    texts: Vec<GrowingText>,
    dictionaries: Arc<Dictionaries>,
}

impl Decoder {
    /// Takes in the head's symbols, and joins it to its body.
    pub fn batch(&mut self, head: &Head, body: Buffer) -> Result<Batch> {
        let (rows, width) = (head.rows as usize, head.width as usize);
        let most = limits::BATCH_ROWS;
        ensure!(rows <= most, Limit, "a batch may have at most {most} rows");
        if head.stands_alone && !self.texts.is_empty() {
            *self = Self::default();
        }
        if head.adds_symbols() {
            self.add(head)?;
        }
        let (batch, most) =
            (Batch::new(rows, width, body, self.dictionaries.clone()), limits::FRAME_BYTES);
        ensure!(batch.row_bytes() <= most, Limit, "a batch's rows may take at most {most} bytes");
        Ok(batch)
    }

    fn add(&mut self, Head { counts, lengths, text, .. }: &Head) -> Result<()> {
        ensure!(counts.len() <= limits::COLUMNS, Limit, "a batch has too many dictionaries");
        let held: usize = self.texts.iter().map(GrowingText::bytes).sum();
        let most = limits::DICTIONARY_BYTES;
        let fits = held + text.len() + 4 * lengths.len() <= most;
        ensure!(fits, Limit, "dictionaries may have at most {most} bytes");
        self.texts.resize_with(self.texts.len().max(counts.len()), GrowingText::default);
        let (mut lengths, mut rest) = (&lengths[..], text.as_str());
        for (dictionary, &count) in self.texts.iter_mut().zip(counts) {
            rest = (lengths.split_off(..count as usize).and_then(|n| dictionary.extend(n, rest)))
                .ok_or_else(|| error!(Protocol, "a batch's symbols are malformed"))?;
        }
        self.dictionaries = self.dictionaries.grown(self.texts.iter());
        Ok(())
    }
}
