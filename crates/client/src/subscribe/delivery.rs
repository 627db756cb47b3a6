//! Rows as a subscriber gets them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_buffer::ScalarBuffer;
use tabletide_model::{Nanos, Offset, Result, Schema, Subject};

use super::Uplink;

/// Each row's own offset.
#[derive(Clone, Debug)]
pub enum Offsets {
    /// They follow one another.
    Range(Range<Offset>),
    /// One for each row.
    Each(ScalarBuffer<Offset>),
}

impl Offsets {
    /// The offset of one row.
    #[inline]
    pub fn get(&self, row: usize) -> Offset {
        match self {
            Self::Range(range) => range.start + row as u64,
            Self::Each(each) => each[row],
        }
    }

    /// The offsets in order of row.
    pub fn iter(&self) -> impl Iterator<Item = Offset> {
        let rows = match self {
            Self::Range(range) => (range.end - range.start) as usize,
            Self::Each(each) => each.len(),
        };
        (0..rows).map(|row| self.get(row))
    }
}

/// Some rows of one table.
#[derive(Clone)]
pub struct Delivery {
    /// The table.
    pub subject: Arc<Subject>,
    /// The action of the subscription or push.
    pub action: Option<Arc<str>>,
    /// At least one row. Symbols are dictionary arrays.
    pub data: RecordBatch,
    /// Each row's offset.
    pub offsets: Offsets,
    /// Each row's time, if that was asked for.
    pub times: Option<ScalarBuffer<Nanos>>,
    /// Whether the table had no more rows when these were sent.
    pub caught_up: bool,
    /// Where to acknowledge it, and the numbers of the deliveries that it is made of.
    pub(super) receipt: Option<(Arc<Uplink>, Range<u64>)>,
}

impl Delivery {
    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.data.num_rows()
    }

    /// Its rows with their offsets as a first column, as in [`Schema::with_offsets`].
    pub fn with_offsets(&self, schema: &Schema) -> Result<RecordBatch> {
        let offsets: ArrayRef = Arc::new(UInt64Array::from_iter_values(self.offsets.iter()));
        let columns = [offsets].into_iter().chain(self.data.columns().iter().cloned());
        Ok(RecordBatch::try_new(schema.arrow().clone(), columns.collect())?)
    }

    /// Says that it has been processed. A saved position passes it once all before it have been.
    pub fn ack(&self) {
        if let Some((uplink, numbers)) = &self.receipt {
            uplink.acknowledge(numbers.clone());
        }
    }

    /// Some of its rows, without a copy. They cannot be acknowledged apart from the rest.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let offsets = match &self.offsets {
            Offsets::Range(all) => {
                Offsets::Range(all.start + rows.start as u64..all.start + rows.end as u64)
            }
            Offsets::Each(each) => Offsets::Each(each.slice(rows.start, rows.len())),
        };
        Self {
            subject: self.subject.clone(),
            action: self.action.clone(),
            data: self.data.slice(rows.start, rows.len()),
            offsets,
            times: self.times.as_ref().map(|times| times.slice(rows.start, rows.len())),
            caught_up: self.caught_up && rows.end == self.rows(),
            receipt: None,
        }
    }

    /// Joins one or more deliveries that followed one another.
    pub(super) fn join(mut parts: Vec<Self>) -> Result<Self> {
        let mut whole = parts.last().expect("there is a part").clone();
        if parts.len() > 1 {
            let batches = parts.iter().map(|part| &part.data);
            whole.data = arrow_select::concat::concat_batches(&whole.data.schema(), batches)?;
            whole.offsets =
                Offsets::Each(parts.iter().flat_map(|part| part.offsets.iter()).collect());
            let times = parts.iter().flat_map(|part| part.times.iter().flatten()).copied();
            whole.times = whole.times.map(|_| times.collect());
        }
        if let (Some((_, all)), Some((_, first))) = (&mut whole.receipt, parts[0].receipt.take()) {
            all.start = first.start;
        }
        Ok(whole)
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Delivery");
        fields.field("subject", &self.subject).field("offsets", &self.offsets);
        fields.field("data", &self.data).finish_non_exhaustive()
    }
}
