//! `dedupe_on`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::StringArray;
use tabletide_client::{Ack, Code, Definition, Retention, Storage};

use crate::rig::*;

fn keyed(definition: Definition, key: &[&str]) -> Rig {
    let rig = Rig::new();
    rig.client.create_table("t", definition.dedupe_on(key)).unwrap();
    rig
}

fn publish(rig: &Rig, rows: &[(i64, Option<&str>)]) -> Ack {
    let symbols = Arc::new(rows.iter().map(|row| row.1).collect::<StringArray>());
    let data = batch([("id", ints(rows.iter().map(|row| row.0))), ("sym", symbols)]);
    rig.client.publish("t", &data).unwrap()
}

#[test]
fn the_first_row_with_a_symbol_wins_also_after_a_restart() {
    let rig = keyed(numbers(), &["sym"]);
    let ack = publish(&rig, &[(1, Some("a")), (2, Some("b")), (3, Some("a"))]);
    assert_eq!(ack, Ack { offsets: 0..2, duplicates: 1 });
    assert_eq!(publish(&rig, &[(4, Some("b"))]), Ack { offsets: 2..2, duplicates: 1 });
    let rig = rig.reopen();
    let ack = publish(&rig, &[(5, Some("c")), (6, Some("a"))]);
    assert_eq!(ack, Ack { offsets: 2..3, duplicates: 1 });
    assert_eq!(stored(&rig.client, "t"), ["1|a", "2|b", "5|c"]);
}

#[test]
fn a_composite_key_needs_every_part_alike_and_null_is_like_nothing() {
    let rig = keyed(numbers(), &["sym", "id"]);
    let rows = [(1, Some("a")), (2, Some("a")), (1, Some("")), (1, None)];
    assert_eq!(publish(&rig, &rows).duplicates, 0);
    assert_eq!(publish(&rig, &rows).duplicates, 3);
    refused(rig.client.create_table("u", numbers().dedupe_on(&["x"])), Code::Schema, "\"x\"");
}

#[test]
fn rows_in_flight_count() {
    let rig = keyed(numbers(), &["id"]);
    let writers = [(); 3].map(|()| rig.client.writer("t").unwrap());
    for first in (0..2000).step_by(10) {
        writers.iter().for_each(|writer| writer.write(&numbered(first..first + 10)).unwrap());
    }
    assert_eq!(writers.iter().map(|writer| writer.flush().unwrap().duplicates).sum::<u64>(), 4000);
    assert_eq!(stored(&rig.client, "t"), lines(&numbered(0..2000)));
}

#[test]
fn a_key_is_free_again_once_its_row_is_gone() {
    for storage in [Storage::Durable, Storage::Memory] {
        let retention = Retention { rows: Some(4), ..Retention::default() };
        let rig = keyed(numbers().storage(storage).retention(retention), &["id"]);
        rig.add(0..6);
        assert_eq!(publish(&rig, &[(2, None), (1, None)]), Ack { offsets: 6..7, duplicates: 1 });
        rig.client.trim("t", 5, false).unwrap();
        assert_eq!(publish(&rig, &[(4, None), (5, None)]), Ack { offsets: 7..8, duplicates: 1 });
        assert_eq!(stored(&rig.client, "t"), ["5|S1", "1|~", "4|~"]);
    }
}

#[test]
fn integer_keys_in_any_order_agree_with_a_search_of_the_retained_rows() {
    const RETAINED: usize = 6000;
    let retention = Retention { rows: Some(RETAINED as u64), ..Retention::default() };
    let rig = Rig::new();
    let definition = Definition::parse("id int64").unwrap().retention(retention).dedupe_on(&["id"]);
    rig.client.create_table("t", definition).unwrap();
    let (mut random, mut kept, mut rising) = (fastrand::Rng::with_seed(7), Vec::new(), 0);
    for round in 0..120 {
        // Long rising stretches, and stretches that go back over old keys, live and trimmed.
        let key = |_| {
            rising += random.i64(1..3);
            if round % 20 < 8 { rising } else { rising - random.i64(0..20_000) }
        };
        let keys: Vec<i64> = (0..500).map(key).collect();
        let mut live: HashSet<i64> =
            kept[kept.len().saturating_sub(RETAINED)..].iter().copied().collect();
        kept.extend(keys.iter().filter(|&&key| live.insert(key)));
        let ack = rig.client.publish("t", &batch([("id", ints(keys))])).unwrap();
        assert_eq!(ack.offsets.end, kept.len() as u64, "round {round}");
    }
    let stored = gather(&mut rig.client.subscribe("t", history()).unwrap(), RETAINED, ids);
    assert_eq!(stored, kept[kept.len() - RETAINED..]);
}
