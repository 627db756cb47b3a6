//! Rows as a subscriber gets them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use arrow_buffer::ScalarBuffer;
use tabletide_model::{Kind, Nanos, Offset, Result, Schema, Subject};

use super::Uplink;
use super::uplink::Receipt;

/// Each row's own offset.
#[derive(Clone, Debug)]
pub enum Offsets {
    /// They follow one another.
    Range(Range<Offset>),
    /// One for each row.
    Each(ScalarBuffer<Offset>),
    /// The rows have none: they are a message, or are of a view that has a key.
    None,
}

impl Offsets {
    /// The offset of one row. It panics if there is no such row, or if the rows have none.
    #[inline]
    pub fn get(&self, row: usize) -> Offset {
        match self {
            Self::Range(range) => range.start + row as u64,
            Self::Each(each) => each[row],
            Self::None => panic!("these rows have no offsets"),
        }
    }

    /// The offsets in order of row.
    pub fn iter(&self) -> impl Iterator<Item = Offset> {
        let rows = match self {
            Self::Range(range) => (range.end - range.start) as usize,
            Self::Each(each) => each.len(),
            Self::None => 0,
        };
        (0..rows).map(|row| self.get(row))
    }
}

/// Some rows of one table, or a message.
#[derive(Clone)]
pub struct Delivery {
    /// The table, or the subject that the message was sent to.
    pub subject: Arc<Subject>,
    /// The action or group of the subscription or push.
    pub action: Option<Arc<str>>,
    /// At least one row, except at either end of a snapshot. Symbols are dictionary arrays.
    pub data: RecordBatch,
    /// Each row's offset.
    pub offsets: Offsets,
    /// For a table that has no offsets, each row's id, which stays with it when it is replaced.
    pub ids: Option<ScalarBuffer<u64>>,
    /// Each row's time, if that was asked for.
    pub times: Option<ScalarBuffer<Nanos>>,
    /// If messages are [gathered](crate::SubscribeOptions::gather_messages), each row's subject,
    /// as a dictionary array. `subject` is then the first.
    pub subjects: Option<ArrayRef>,
    /// What the rows do to their table.
    pub kind: Kind,
    /// 1, and one more for each time that it may have been delivered before.
    pub attempt: u32,
    /// Whether the table had no more rows when these were sent. A snapshot's last has it.
    pub caught_up: bool,
    /// Whether it begins a snapshot, which takes the place of all that came before.
    pub starts_again: bool,
    /// Whether it is the last of a cycle, or of a snapshot.
    pub ends_cycle: bool,
    pub(super) receipt: Option<(Arc<Uplink>, Receipt)>,
}

impl Delivery {
    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.data.num_rows()
    }

    /// Its rows with their offsets as a first column, as in [`Schema::with_offsets`].
    pub fn with_offsets(&self, schema: &Schema) -> Result<RecordBatch> {
        let offsets: ArrayRef = Arc::new(match self.offsets {
            Offsets::None => UInt64Array::new_null(self.rows()),
            _ => UInt64Array::from_iter_values(self.offsets.iter()),
        });
        let columns = [offsets].into_iter().chain(self.data.columns().iter().cloned());
        Ok(RecordBatch::try_new(schema.arrow().clone(), columns.collect())?)
    }

    /// Says that it has been processed. A saved position passes it once all before it have been.
    pub fn ack(&self) {
        self.receipt.iter().for_each(|(uplink, receipt)| uplink.acknowledge(receipt));
    }

    /// Says that processing it failed, so that it comes again with the next attempt number: to
    /// some member of its pool, or else to this subscriber, at its next poll.
    pub fn nack(&self) {
        self.receipt.iter().for_each(|(uplink, receipt)| uplink.refuse(self, receipt));
    }

    /// Some of its rows, without a copy. They cannot be acknowledged apart from the rest.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let offsets = match &self.offsets {
            Offsets::Range(all) => {
                Offsets::Range(all.start + rows.start as u64..all.start + rows.end as u64)
            }
            Offsets::Each(each) => Offsets::Each(each.slice(rows.start, rows.len())),
            Offsets::None => Offsets::None,
        };
        let (start, count, is_last) = (rows.start, rows.len(), rows.end == self.rows());
        Self {
            subject: self.subject.clone(),
            action: self.action.clone(),
            data: self.data.slice(start, count),
            offsets,
            ids: self.ids.as_ref().map(|ids| ids.slice(start, count)),
            times: self.times.as_ref().map(|times| times.slice(start, count)),
            subjects: self.subjects.as_ref().map(|subjects| subjects.slice(start, count)),
            caught_up: self.caught_up && is_last,
            starts_again: self.starts_again && start == 0,
            ends_cycle: self.ends_cycle && is_last,
            receipt: None,
            ..*self
        }
    }

    /// Whether it can be one delivery with the one that came before it.
    pub(super) fn joins(&self, last: &Self) -> bool {
        let follows = |((_, a), (_, b)): (&(_, Receipt), &(_, Receipt))| {
            (a.table, a.terms, a.numbers.end) == (b.table, b.terms, b.numbers.start)
        };
        let plain = |d: &Self| d.ids.is_none() && d.subjects.is_none() && d.attempt == 1;
        plain(self)
            && plain(last)
            && self.subject == last.subject
            && self.data.schema_ref() == last.data.schema_ref()
            && last.receipt.as_ref().zip(self.receipt.as_ref()).is_some_and(follows)
    }

    /// Joins one or more deliveries that followed one another.
    pub(super) fn join(mut parts: Vec<Self>) -> Result<Self> {
        let mut whole = parts.last().expect("there is a part").clone();
        if parts.len() > 1 {
            let batches = parts.iter().map(|part| &part.data);
            whole.data = arrow_select::concat::concat_batches(&whole.data.schema(), batches)?;
            if !matches!(whole.offsets, Offsets::None) {
                whole.offsets =
                    Offsets::Each(parts.iter().flat_map(|part| part.offsets.iter()).collect());
            }
            let times = parts.iter().flat_map(|part| part.times.iter().flatten()).copied();
            whole.times = whole.times.map(|_| times.collect());
        }
        if let (Some((_, all)), Some((_, first))) = (&mut whole.receipt, parts[0].receipt.take()) {
            all.numbers.start = first.numbers.start;
        }
        Ok(whole)
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Delivery");
        fields
            .field("subject", &self.subject)
            .field("kind", &self.kind)
            .field("offsets", &self.offsets);
        fields.field("data", &self.data).finish_non_exhaustive()
    }
}
