//! Takes bundles apart into messages.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, SchemaRef};
use tabletide_model::{Bundle, Identity, Kind, Label, Lease, Result, Subject, TIME_SUBJECT};
use tabletide_wire::{BundleDecoder, BundleHead};

use super::uplink::{Receipt, Terms};
use super::{Delivery, Offsets, Uplink};
use crate::link::unexpected;

#[derive(Default)]
pub(super) struct Messages {
    decoder: BundleDecoder,
    /// The bundles' schema, and that of their messages, so that each has the very same.
    schemas: Option<(SchemaRef, SchemaRef)>,
    /// By code, for this generation of the dictionary.
    subjects: (u64, Vec<Option<Arc<Subject>>>),
    symbols: Singles,
    open: Option<Open>,
    /// Whether any has come but the server's time.
    pub(super) any_came: bool,
    /// From CONTROL messages.
    pub(super) commands: VecDeque<String>,
}

/// A bundle, some of whose messages have yet to be delivered.
struct Open {
    subjects: ArrayRef,
    rows: RecordBatch,
    label: Label,
    next: usize,
}

/// For each column, an array of one row for each symbol that has come. Sharing one costs far less
/// than slicing a dictionary array, and keeps no bundle in memory.
#[derive(Default)]
struct Singles(Vec<Vec<Option<ArrayRef>>>);

impl Singles {
    /// Of one column.
    const MOST: usize = 1 << 14;

    #[inline]
    fn row(&mut self, rows: &RecordBatch, row: usize) -> RecordBatch {
        self.0.resize(rows.num_columns(), Vec::new());
        let cell = |(column, known): (&ArrayRef, &mut Vec<Option<ArrayRef>>)| {
            let is_symbol = matches!(column.data_type(), DataType::Dictionary(..));
            let symbols = is_symbol.then(|| column.as_dictionary::<Int32Type>());
            let code =
                symbols.and_then(|symbols| symbols.key(row)).filter(|&code| code < Self::MOST);
            let Some((symbols, code)) = symbols.zip(code) else { return column.slice(row, 1) };
            if known.len() <= code {
                known.resize(code + 1, None);
            }
            let single = || {
                let text = StringArray::from(vec![symbols.values().as_string::<i32>().value(code)]);
                Arc::new(DictionaryArray::new(Int32Array::from(vec![0]), Arc::new(text)))
                    as ArrayRef
            };
            known[code].get_or_insert_with(single).clone()
        };
        let columns = rows.columns().iter().zip(&mut self.0).map(cell).collect();
        // SAFETY: each column has one row, and the type of the column that it stands for.
        unsafe { RecordBatch::new_unchecked(rows.schema(), columns, 1) }
    }
}

impl Messages {
    pub(super) fn relink(&mut self) {
        self.decoder = BundleDecoder::default();
    }

    pub(super) fn take(&mut self, head: BundleHead, body: Option<Buffer>) -> Result<()> {
        let Bundle { schema, batch, label } = self.decoder.bundle(head, body)?;
        let (whole, mut columns, count) = batch.to_arrow(&schema)?.into_parts();
        let subjects = columns.remove(0);
        if subjects.as_dictionary_opt::<Int32Type>().is_none()
            || subjects.null_count() > 0
            || count == 0
        {
            return Err(unexpected());
        }
        if label.control {
            let commands = columns.first().and_then(|column| column.as_string_opt::<i32>());
            self.commands.extend(commands.into_iter().flatten().flatten().map(String::from));
            return Ok(());
        }
        let own =
            self.schemas.take().filter(|known| Arc::ptr_eq(&known.0, &whole)).map(|known| known.1);
        let is_new = own.is_none();
        let own = own.unwrap_or_else(|| arrow_schema::Schema::new(&whole.fields()[1..]).into());
        self.schemas = Some((whole, own.clone()));
        let generation = batch.dictionaries().generation();
        if is_new || self.subjects.0 != generation {
            self.symbols = Singles::default();
        }
        if self.subjects.0 != generation {
            self.subjects = (generation, Vec::new());
        }
        self.subjects.1.resize(batch.dictionaries().get(0).len(), None);
        self.open =
            Some(Open { subjects, rows: RecordBatch::try_new(own, columns)?, label, next: 0 });
        Ok(())
    }

    pub(super) fn has_more(&self) -> bool {
        self.open.is_some()
    }

    /// The next message, or with `gather` all that came together.
    #[inline]
    pub(super) fn next(&mut self, uplink: &Arc<Uplink>, gather: bool) -> Result<Option<Delivery>> {
        let Some(Open { subjects, rows, label, next }) = &mut self.open else { return Ok(None) };
        let (row, all) = (*next, gather || !label.each_row || rows.num_rows() == 1);
        let names = subjects.as_dictionary::<Int32Type>();
        let code = names.keys().value(row) as usize;
        let subject = match &mut self.subjects.1[code] {
            Some(subject) => subject.clone(),
            unknown => {
                let name = names.values().as_string::<i32>().value(code);
                self.any_came |= name != TIME_SUBJECT;
                unknown.insert(Subject::pattern(name)?.into()).clone()
            }
        };
        let (table, count) =
            (Identity::MESSAGES, if all && label.each_row { rows.num_rows() } else { 1 });
        let receipt = match label.lease {
            Some(lease) => {
                uplink.take(table, Lease { number: lease.number + row as u64, ..lease }, count)
            }
            None => Some(Receipt { table, numbers: 0..0, terms: Terms::Free }),
        };
        let delivery = Delivery {
            subject,
            action: None,
            data: if all { rows.clone() } else { self.symbols.row(rows, row) },
            offsets: Offsets::None,
            ids: None,
            times: None,
            subjects: gather.then(|| subjects.clone()),
            kind: Kind::Append,
            attempt: label.lease.map_or(1, |lease| lease.attempt),
            caught_up: true,
            starts_again: false,
            ends_cycle: true,
            receipt: receipt.map(|receipt| (uplink.clone(), receipt)),
        };
        *next += 1;
        if all || *next == rows.num_rows() {
            self.open = None;
        }
        Ok(Some(delivery))
    }
}
