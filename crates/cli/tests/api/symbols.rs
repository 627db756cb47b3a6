//! Symbols keep their text however their codes and dictionaries change.

use std::sync::Arc;

use arrow_array::{DictionaryArray, Int32Array, RecordBatch, StringArray};
use tabletide_client::{Client, Definition, Filter, Retention, Storage};

use crate::rig::*;

fn named(ids: std::ops::Range<i64>, name: impl Fn(i64) -> String) -> RecordBatch {
    batch([("id", ints(ids.clone())), ("sym", texts(ids.map(name)))])
}

/// Checks the whole table, and what a filter on a few of its symbols passes.
fn check(client: &Client, wanted: &[String]) {
    assert!(stored(client, "t") == wanted, "the table differs");
    let symbol = |line: &String| line.split_once('|').unwrap().1.to_owned();
    let chosen: Vec<_> = wanted.iter().step_by(wanted.len() / 5).map(symbol).collect();
    let found = client.subscribe("t", history().filter(Filter::values(&chosen))).unwrap();
    let passing = wanted.iter().filter(|line| chosen.contains(&symbol(line))).cloned();
    assert!(found.flat_map(|d| lines(&d.unwrap().data)).eq(passing), "the filter differs");
}

/// Writes the batches, and checks them live, as history, and from the log.
fn round_trip(batches: &[RecordBatch]) {
    let rig = Rig::filled(0);
    let mut live = rig.client.subscribe("t", earliest()).unwrap();
    let writer = rig.client.writer("t").unwrap();
    batches.iter().for_each(|data| writer.write(data).unwrap());
    drop(writer);
    let wanted: Vec<_> = batches.iter().flat_map(lines).collect();
    assert!(gather(&mut live, wanted.len(), |d| lines(&d.data)) == wanted, "live rows differ");
    check(&rig.client, &wanted);
    drop(live);
    check(&rig.reopen().client, &wanted);
}

#[test]
fn codes_widen_past_one_byte_and_two() {
    let edges = [0, 255, 256, 257, 258, 65_535, 65_536, 65_537, 65_600];
    let with_old = |e: &[i64]| [e[0]..e[1], 0..2].map(|ids| named(ids, |id| format!("s{id}")));
    round_trip(&edges.windows(2).flat_map(with_old).collect::<Vec<_>>());
}

#[test]
fn dictionaries_start_again_under_endless_symbols() {
    let name = |id| if id % 10 == 0 { "old".into() } else { format!("{id}{}", "x".repeat(20_000)) };
    round_trip(&(0..22).map(|n| named(n * 50..n * 50 + 50, name)).collect::<Vec<_>>());
}

#[test]
fn input_dictionaries_may_change_from_batch_to_batch() {
    let words = StringArray::from(vec![Some("a"), Some("b"), Some("a"), Some("c"), None]);
    let other = StringArray::from(vec!["c", "a"]);
    let inputs = [words.slice(0, 2), words.slice(0, 4), words.slice(1, 3), other, words];
    let coded = |values: &StringArray| {
        let keys: Int32Array = (0..values.iter().len() as i32).rev().map(Some).collect();
        let ids = ints(0..keys.len() as i64);
        batch([
            ("id", ids),
            ("sym", Arc::new(DictionaryArray::new(keys, Arc::new(values.clone())))),
        ])
    };
    round_trip(&inputs.iter().map(coded).collect::<Vec<_>>());
}

#[test]
fn single_rows_may_bring_endless_symbols() {
    let rig = Rig::filled(0);
    let name = |id| format!("{id:0200}");
    let writer = rig.client.writer("t").unwrap();
    (0..70_000).for_each(|id| writer.write_row(&[id.into(), name(id).as_str().into()]).unwrap());
    writer.flush().unwrap();
    check(&rig.client, &lines(&named(0..70_000, name)));
}

#[test]
fn the_text_of_symbols_counts_towards_a_memory_table_s_bound() {
    let rig = Rig::new();
    let retention = Retention { bytes: Some(25 << 20), ..Retention::default() };
    let definition = Definition::parse("sym symbol").unwrap().storage(Storage::Memory);
    rig.client.create_table("t", definition.retention(retention)).unwrap();
    // Each publish is large enough to make the dictionary start again.
    for publish in 0..5 {
        let symbols = (0..10).map(|row| format!("{publish}{row}").repeat(1 << 19));
        rig.client.publish("t", &batch([("sym", texts(symbols))])).unwrap();
    }
    assert_eq!(rig.client.table("t").unwrap().offsets, 30..50);
}
