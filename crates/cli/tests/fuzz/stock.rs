//! Rows of every type, and a server that has some tables.

use std::io::{Cursor, Read, Seek};
use std::time::Duration;

use arrow_array::RecordBatch;
use tabletide_client::{Definition, Delivery, Result, Schema, Shape};
use tabletide_files::{Export, Format, Import, Input, ReadOptions};
use tabletide_model::batch::{Batch, Packer};
use tabletide_model::convert::conform;

use crate::rig::*;

pub(crate) const EVERY_TYPE: &str = include_str!("../stored/types.jsonl");
pub(crate) const TRADES: &str = "ts,sym,price,qty\n2027-01-04T14:30:00Z,A,10.5,3\n\
    2027-01-04T14:30:59Z,B,,-4\n2027-01-04T14:32:00Z,A,11,5\n";

pub(crate) fn every_type() -> Schema {
    include_str!("../stored/types.columns").parse().unwrap()
}

pub(crate) fn trades() -> Schema {
    "ts timestamp(UTC), sym symbol, price float64, qty int32".parse().unwrap()
}

pub(crate) fn pipe(bytes: impl AsRef<[u8]>) -> Input {
    Input::Reader(Box::new(Cursor::new(bytes.as_ref().to_vec())))
}

pub(crate) fn read(bytes: impl AsRef<[u8]>, table: &Schema) -> Result<Vec<RecordBatch>> {
    Import::open(pipe(bytes), Some(table), &ReadOptions::default(), |_, _| ())?.collect()
}

pub(crate) fn rows(text: &str, table: &Schema) -> RecordBatch {
    read(text, table).unwrap().remove(0)
}

pub(crate) fn written(schema: &Schema, batches: &[RecordBatch], format: Format) -> Vec<u8> {
    let (mut file, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    let mut export =
        Export::new(Box::new(file.try_clone().unwrap()), schema, format, false).unwrap();
    batches.iter().for_each(|batch| export.write(batch).unwrap());
    export.finish().and(file.rewind()).and(file.read_to_end(&mut bytes)).unwrap();
    bytes
}

pub(crate) fn packed(schema: &Schema, data: &RecordBatch) -> Batch {
    let columns = conform(data, schema, None).unwrap();
    Packer::default().pack(schema, &columns, &mut <_>::default()).unwrap()
}

pub(crate) fn validate(data: &RecordBatch) {
    data.columns().iter().for_each(|array| array.to_data().validate_full().unwrap());
}

/// Has the tables `all` and `trades`, and the view `totals`. When it is dropped, it checks that the
/// server still takes rows, and that each table can be read.
pub(crate) struct Stocked(Rig);

impl Stocked {
    pub(crate) fn new() -> Self {
        let rig = Rig::with(|config| {
            (config.query.timeout, config.query.memory_bytes) = (Duration::from_secs(5), 64 << 20);
            (config.threads, config.query.threads) = (1, 1);
        });
        for (name, schema, time, text) in
            [("all", every_type(), "at_ms", EVERY_TYPE), ("trades", trades(), "ts", TRADES)]
        {
            let table = Definition::from(schema.clone()).filter_column("sym").time_column(time);
            rig.client.create_table(name, table).unwrap();
            rig.client.publish(name, &rows(text, &schema)).unwrap();
        }
        let totals = "create view totals as select sym, sum(qty) as qty from trades group by sym";
        rig.client.sql(totals).unwrap();
        Self(rig)
    }
}

impl std::ops::Deref for Stocked {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl Drop for Stocked {
    fn drop(&mut self) {
        let client = &self.0.client;
        client.create_table("afterwards", numbers()).unwrap();
        assert_eq!(client.publish("afterwards", &numbered(0..2)).unwrap().offsets, 0..2);
        let tables = client.tables().unwrap().into_iter();
        for table in tables.filter(|table| table.shape == Shape::Append && table.view.is_none()) {
            let Ok(all) = client.subscribe(table.subject.as_str(), history()) else {
                assert!(client.table(table.subject.as_str()).is_err(), "it cannot be read");
                continue;
            };
            all.map(Result::unwrap).for_each(|Delivery { data, .. }| validate(&data));
        }
    }
}
