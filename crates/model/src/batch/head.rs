//! What goes before a body in a stream of batches, and the state that both ends keep for it.

use std::sync::Arc;

use arrow_array::{Array, StringArray};
use arrow_buffer::Buffer;
use serde::{Deserialize, Serialize};

use super::dictionary::begin_alike;
use super::growing::GrowingText;
use super::new_symbols::NewSymbols;
use super::{Batch, Dictionaries};
use crate::{Result, ensure, limits};

/// A batch's shape, and the symbols that its reader has not seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// How many rows the body has.
    pub rows: u32,
    width: u16,
    /// Whether the dictionaries start again, so that it needs nothing that came before.
    pub stands_alone: bool,
    symbols: Option<Box<NewSymbols>>,
}

impl Head {
    /// Whether it carries any symbols.
    pub fn adds_symbols(&self) -> bool {
        self.symbols.is_some()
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
        let symbols = grew.then(|| {
            let each = self.sent.iter_mut().enumerate().map(|(nth, sent)| {
                let dictionary = dictionaries.get(nth);
                (dictionary, std::mem::replace(sent, dictionary.len().max(*sent)))
            });
            NewSymbols::of(each).into()
        });
        Head { rows: batch.rows as u32, width: batch.width as u16, stands_alone, symbols }
    }
}

/// The reading end of a stream of batches.
#[derive(Default)]
pub struct Decoder {
    /// Empty until the dictionaries first grow, which those of fleeting symbols never do.
    texts: Vec<GrowingText>,
    dictionaries: Arc<Dictionaries>,
}

impl Decoder {
    /// Takes in the head's symbols, and joins it to its body.
    pub fn batch(&mut self, head: &Head, body: Buffer) -> Result<Batch> {
        let (rows, width) = (head.rows as usize, head.width as usize);
        let most = limits::BATCH_ROWS;
        ensure!(rows <= most, Limit, "a batch may have at most {most} rows");
        match (&head.symbols, head.stands_alone) {
            (Some(symbols), true) => self.start_again(symbols.read(0)?),
            (Some(symbols), false) => self.add(&symbols.read(self.dictionaries.room())?),
            (None, true) if !self.dictionaries.columns.is_empty() => *self = Self::default(),
            (None, _) => {}
        }
        let (batch, most) =
            (Batch::new(rows, width, body, self.dictionaries.clone()), limits::FRAME_BYTES);
        ensure!(batch.row_bytes() <= most, Limit, "a batch's rows may take at most {most} bytes");
        Ok(batch)
    }

    /// The log repeats its dictionaries every few megabytes. Their generation then goes on, and
    /// with it whatever has been learnt about each code.
    fn start_again(&mut self, all: Vec<StringArray>) {
        let held = &self.dictionaries;
        let rest = |(nth, whole): (usize, &StringArray)| {
            let known = held.get(nth);
            let more = whole.len().checked_sub(known.len())?;
            begin_alike(known, whole).then(|| whole.slice(known.len(), more))
        };
        let may_go_on = (1..=all.len()).contains(&held.columns.len());
        match may_go_on.then(|| all.iter().enumerate().map(rest).collect::<Option<Vec<_>>>()) {
            Some(Some(rest)) if rest.iter().all(Array::is_empty) => {}
            Some(Some(rest)) => self.add(&rest),
            _ => {
                let columns = all.into_iter().map(|text| Arc::new(text) as _).collect();
                let dictionaries = Arc::new(Dictionaries { columns, ..Dictionaries::default() });
                *self = Self { texts: Vec::new(), dictionaries };
            }
        }
    }

    fn add(&mut self, more: &[StringArray]) {
        for nth in self.texts.len()..more.len().max(self.dictionaries.columns.len()) {
            let mut text = GrowingText::default();
            text.extend(self.dictionaries.get(nth));
            self.texts.push(text);
        }
        self.texts.iter_mut().zip(more).for_each(|(text, more)| text.extend(more));
        self.dictionaries = self.dictionaries.grown(self.texts.iter());
    }
}
