//! Decides whether a publish is new, which of its rows stay, and what offsets they get.

use arrow_array::BooleanArray;
use arrow_select::filter::FilterBuilder;
use tabletide_log::{Rows, Stamp};
use tabletide_model::{Ack, Batch, Definition, Offset, Result, ensure};

use super::keys::Keys;
use super::{Publish, Writers};
use crate::engine::Shared;
use crate::table::Table;

/// A table as publishers see it: ahead of subscribers by the group that is being synced.
pub(crate) struct Admission {
    pub(super) end: Offset,
    pub(crate) writers: Writers,
    pub(super) keys: Option<Keys>,
    /// The keys of the rows from here on are not in `keys`.
    pub(super) keyed: Offset,
}

pub(crate) enum Admitted {
    New(Rows, Ack),
    /// It was admitted before, with this answer.
    Retry(Ack),
}

impl Admission {
    pub(crate) fn new(definition: &Definition, end: Offset, writers: Writers) -> Self {
        Self { end, writers, keys: Keys::new(definition), keyed: 0 }
    }

    pub(crate) fn take_on(&mut self, end: Offset, writers: Writers) {
        (self.end, self.writers) = (end, writers);
    }

    pub(crate) fn admit(&mut self, publish: &Publish, shared: &Shared) -> Result<Admitted> {
        let Publish { table, origin, .. } = publish;
        let (definition, earliest) = {
            let retained = table.retained.lock();
            if retained.dropped {
                return Err(table.dropped());
            }
            (retained.definition.clone(), retained.offsets.start)
        };
        if let Some(ack) = self.writers.earlier_answer(origin, publish.retry_from)? {
            return Ok(Admitted::Retry(ack));
        }
        publish.check_gate()?;
        if publish.named {
            self.writers.check_holds_name(origin.writer)?;
        }
        let mut batch = publish.batch.clone();
        if let Some(keys) = &mut self.keys {
            let (subject, most) = (&table.subject, shared.max_keys);
            ensure!(
                self.keyed == self.end,
                NotLeader,
                "another node has led since the writer began"
            );
            let fits = self.end - earliest + batch.rows() as u64 <= most;
            ensure!(fits, Limit, "{subject} may hold {most} keys; trim it, or give it a retention");
            let columns = batch.unpack(&definition.schema)?;
            let new = keys.insert(&columns, batch.dictionaries(), self.end, earliest);
            if new.count_set_bits() < batch.rows() {
                let filter = FilterBuilder::new(&BooleanArray::from(new)).optimize().build();
                let kept = columns.iter().map(|column| filter.filter(column));
                batch = Batch::pack(
                    &kept.collect::<Result<Vec<_>, _>>()?,
                    batch.dictionaries().clone(),
                );
            }
        }
        let stamp = Stamp {
            table: table.id,
            offsets: self.end..self.end + batch.rows() as u64,
            commit_time: shared.catalog.commit_time(shared.clock.now()),
            column_times: publish.column_times,
            origin: origin.clone(),
            duplicates: (publish.batch.rows() - batch.rows()) as u64,
        };
        let ack = self.record(&stamp);
        self.keyed = self.end;
        Ok(Admitted::New(Rows::to_log(stamp, batch, &definition.schema), ack))
    }

    fn record(&mut self, stamp: &Stamp) -> Ack {
        let ack = Ack { offsets: stamp.offsets.clone(), duplicates: stamp.duplicates };
        self.end = stamp.offsets.end;
        self.writers.record(&stamp.origin, ack.clone());
        ack
    }

    /// Takes in a publish that recovery has found, or that another node has admitted.
    pub(crate) fn replay(&mut self, stamp: &Stamp) {
        self.record(stamp);
        self.writers.store_position(&stamp.origin);
    }

    /// Takes back the last publish that was admitted, because the log refused it.
    pub(crate) fn retract(&mut self, table: &Table, Rows { stamp, batch, .. }: &Rows) {
        (self.end, self.keyed) = (stamp.offsets.start, stamp.offsets.start);
        self.writers.retract(&stamp.origin);
        if let Some(keys) = &mut self.keys {
            let columns = batch.unpack(&table.definition().schema).expect("it was packed here");
            keys.remove(&columns, batch.dictionaries(), self.end);
        }
    }
}
