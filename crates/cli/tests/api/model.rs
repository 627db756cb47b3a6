//! Random publishes and subscriptions, against a list of rows that is filtered by hand.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use fastrand::Rng;
use tabletide_client::{
    Client, Definition, Delivery, Filter, Start, Stop, Storage, SubscribeOptions, Subscription,
    Writer,
};

use crate::rig::*;

const KEY_TYPES: [&str; 7] =
    ["symbol", "string", "int16", "uint64", "float64", "decimal(9,0)", "binary"];

struct Row {
    key: Option<i64>,
    time: Option<i64>,
    /// In each column that its writer knew, besides those.
    added: usize,
}

struct Table {
    key_type: &'static str,
    rows: Vec<Row>,
    earliest: u64,
    added: usize,
}

impl Table {
    fn keys(&self) -> Range<i64> {
        if self.key_type == "int16" { -20..20 } else { 10..50 }
    }

    /// A key as it is published, and as it is shown.
    fn spell(&self, key: i64) -> [String; 2] {
        let shown = match self.key_type {
            "float64" => format!("{key}.0"),
            "binary" => key.to_string().bytes().map(|byte| format!("{byte:02x}")).collect(),
            _ => key.to_string(),
        };
        [if self.key_type == "binary" { format!("0x{shown}") } else { key.to_string() }, shown]
    }

    fn bucket(&self, key: i64, of: u32) -> u32 {
        let bytes = match self.key_type {
            "int16" | "uint64" => return key.rem_euclid(of.into()) as u32,
            "float64" => (key as f64).to_le_bytes().to_vec(),
            "decimal(9,0)" => i128::from(key).to_le_bytes().to_vec(),
            _ => key.to_string().into_bytes(),
        };
        crc_fast::crc32_iscsi(&bytes) % of
    }

    fn names(&self) -> Vec<String> {
        let added = (0..self.added).map(|nth| format!("a{nth}"));
        ["id", "key", "ts"].map(String::from).into_iter().chain(added).collect()
    }

    fn cell(&self, offset: u64, column: &str) -> String {
        let row = &self.rows[offset as usize];
        let cell = match column {
            "id" => Some(offset.to_string()),
            "key" => row.key.map(|key| self.spell(key)[1].clone()),
            "ts" => row.time.map(|t| format!("1970-01-01T00:{:02}:{:02}", t / 60, t % 60)),
            _ => (column[1..].parse::<usize>().unwrap() < row.added)
                .then(|| format!("{column}-{}", offset % 7)),
        };
        cell.unwrap_or("~".into())
    }

    /// Adds random rows, and returns them for a writer that knows so many added columns.
    fn grow(&mut self, random: &mut Rng, added: usize) -> RecordBatch {
        let (first, most) = (self.rows.len(), [2, 10, 400][random.usize(..3)]);
        let around = random.i64(0..900);
        for _ in 0..random.usize(1..most) {
            let key = (random.u8(..10) > 0).then(|| random.i64(self.keys()));
            let time = (random.u8(..20) > 0).then(|| around + random.i64(0..100));
            self.rows.push(Row { key, time, added });
        }
        let (rows, offsets) = (&self.rows[first..], first as i64..self.rows.len() as i64);
        let keys: StringArray = rows.iter().map(|r| Some(self.spell(r.key?)[0].clone())).collect();
        let times: arrow_array::TimestampSecondArray = rows.iter().map(|row| row.time).collect();
        let mut columns: Vec<ArrayRef> =
            vec![ints(offsets.clone()), Arc::new(keys), Arc::new(times)];
        columns
            .extend((0..added).map(|n| texts(offsets.clone().map(|o| format!("a{n}-{}", o % 7)))));
        batch(self.names().iter().map(String::as_str).zip(columns))
    }

    /// A filter, and the keys that pass it.
    fn filter(&self, random: &mut Rng) -> (Filter, Vec<i64>) {
        let spell = |key: i64| self.spell(key)[0].clone();
        match random.u8(..3) {
            0 => {
                let keys: Vec<_> = (0..random.u8(1..9)).map(|_| random.i64(self.keys())).collect();
                (Filter::values(keys.iter().copied().map(spell)), keys)
            }
            1 => {
                let from = random.i64(self.keys());
                let to = from + random.i64(1..20);
                (Filter::range(spell(from), spell(to)), span(from..to))
            }
            _ => {
                let of = random.u32(1..8);
                let first = random.u32(..of);
                let buckets = first..random.u32(first..of) + 1;
                let keys = self.keys().filter(|&key| buckets.contains(&self.bucket(key, of)));
                (Filter::Hash { of, buckets: buckets.clone() }, keys.collect())
            }
        }
    }
}

struct Query {
    subscription: Subscription,
    offsets: Range<u64>,
    keys: Option<Vec<i64>>,
    times: Option<Range<i64>>,
    columns: Vec<String>,
}

impl Query {
    /// With `live`, it follows the table. Otherwise it stops somewhere in it.
    fn random(client: &Client, table: &Table, random: &mut Rng, live: bool) -> Self {
        let end = table.rows.len() as u64;
        let start = random.u64(table.earliest..=end);
        let stop = if live { u64::MAX } else { random.u64(start..=end + 50).min(end) };
        let mut options = SubscribeOptions::from(Start::At(start)).stop(Stop::At(stop));
        let (mut keys, mut times, mut columns) = (None, None, table.names());
        if random.bool() {
            let (filter, passing) = table.filter(random);
            (options, keys) = (options.filter(filter), Some(passing));
        }
        if random.u8(..3) == 0 {
            let since = random.i64(0..1000);
            (options, times) = (options.since(since * 1_000_000_000), Some(since..i64::MAX));
        }
        if !live && random.u8(..3) == 0 {
            let since = times.map_or(0, |times| times.start);
            let until = random.i64(since..1100);
            (options, times) = (options.until(until * 1_000_000_000), Some(since..until));
        }
        if random.bool() {
            random.shuffle(&mut columns);
            columns.truncate(random.usize(1..=columns.len()));
            options = options.columns(&columns);
        }
        let subscription = client.subscribe("t", options).unwrap();
        Self { subscription, offsets: start..stop, keys, times, columns }
    }

    fn check(mut self, table: &Table) {
        let passes = |&offset: &u64| {
            let Row { key, time, .. } = table.rows[offset as usize];
            self.keys.as_ref().is_none_or(|keys| key.is_some_and(|key| keys.contains(&key)))
                && self.times.as_ref().is_none_or(|all| time.is_some_and(|t| all.contains(&t)))
        };
        let row = |offset| {
            (
                offset,
                self.columns.iter().map(|c| table.cell(offset, c)).collect::<Vec<_>>().join("|"),
            )
        };
        let offsets = self.offsets.start..self.offsets.end.min(table.rows.len() as u64);
        let wanted: Vec<_> = offsets.filter(passes).map(row).collect();
        let read = |d: &Delivery| d.offsets.iter().zip(lines(&d.data)).collect::<Vec<_>>();
        let found = match self.offsets.end {
            u64::MAX => gather(&mut self.subscription, wanted.len(), read),
            _ => self.subscription.flat_map(|delivery| read(&delivery.unwrap())).collect(),
        };
        assert_eq!(found, wanted);
    }
}

fn step(client: &Client, table: &mut Table, writers: &mut Vec<Writer>, random: &mut Rng) {
    match random.u8(..20) {
        0 => {
            let column = format!("a{} {}", table.added, ["symbol", "string"][random.usize(..2)]);
            client.add_column("t", column.parse().unwrap()).unwrap();
            table.added += 1;
        }
        1 => writers.push(client.writer("t").unwrap()),
        2..6 => drop(client.publish("t", &table.grow(random, table.added)).unwrap()),
        6..12 => Query::random(client, table, random, false).check(table),
        _ => {
            let writer = &writers[random.usize(..writers.len())];
            for _ in 0..random.u8(1..4) {
                writer.write(&table.grow(random, writer.schema().columns().len() - 3)).unwrap();
            }
            writer.flush().unwrap();
        }
    }
}

fn run(seed: u64) {
    println!("seed {seed}");
    let (random, key_type) = (&mut Rng::with_seed(seed), KEY_TYPES[seed as usize % 7]);
    let storage = if seed % 3 == 2 { Storage::Memory } else { Storage::Durable };
    let rig = Rig::with(|config| config.engine.log.segment_bytes = 16 << 10);
    let client = &rig.both()[seed as usize % 2];
    let columns = Definition::parse(&format!("id int64, key {key_type}, ts timestamp(s)")).unwrap();
    client
        .create_table("t", columns.filter_column("key").time_column("ts").storage(storage))
        .unwrap();
    let mut table = Table { key_type, rows: Vec::new(), earliest: 0, added: 0 };
    let mut writers = vec![client.writer("t").unwrap()];
    for _ in 0..4 {
        let followers = (0..random.u8(..4)).map(|_| Query::random(client, &table, random, true));
        let followers: Vec<_> = followers.collect();
        (0..20).for_each(|_| step(client, &mut table, &mut writers, random));
        followers.into_iter().for_each(|query| query.check(&table));
        table.earliest += random.u64(..=(table.rows.len() as u64 - table.earliest) / 3);
        client.trim("t", table.earliest, false).unwrap();
    }
    drop(writers);
    if storage == Storage::Durable {
        let rig = rig.reopen();
        (0..10).for_each(|_| Query::random(&rig.client, &table, random, false).check(&table));
    }
}

#[test]
fn subscriptions_agree_with_the_model() {
    (0..21).for_each(run);
}
