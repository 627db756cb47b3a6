//! Where a subscription starts and ends, and what it is told when its table changes.

use std::time::{Duration, SystemTime};

use tabletide_client::{
    Client, Code, Definition, Filter, Options, ReplayOptions, Retention, Start, Stop, Storage,
    SubscribeOptions,
};
use tabletide_server::{Config, Server};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;

#[test]
fn an_offset_that_is_negative_or_past_the_end_starts_at_the_next_row() {
    let rig = Rig::filled(5);
    let starts =
        [Start::from(-1), Start::from(-9), Start::At(5), Start::At(6), Start::At(u64::MAX)];
    let options = starts.map(SubscribeOptions::from).into_iter().chain([<_>::default()]);
    let all: Vec<_> = options.map(|options| rig.client.subscribe("t", options).unwrap()).collect();
    rig.add(5..8);
    for mut subscription in all {
        assert_eq!(subscription.start_offset(), 5);
        expect(&mut subscription, 5..8);
    }
}

#[test]
fn an_empty_table_gives_its_schema_at_once() {
    let rig = Rig::filled(0);
    let mut live = rig.client.subscribe("t", earliest().action("a")).unwrap();
    assert_eq!(live.schema(), &numbers().schema);
    assert_eq!(live.topic(), format!("{}:node1/t/a", rig.address));
    wait_until("it to catch up", || {
        live.poll(Duration::ZERO).unwrap().is_none() && live.caught_up()
    });
    assert_eq!(rig.client.subscribe("t", history()).unwrap().count(), 0);
}

#[test]
fn a_trimmed_offset_is_refused_with_the_valid_range_or_reset() {
    let rig = Rig::filled(10);
    refused(rig.client.trim("t", 11, false), Code::Invalid, "ends at 10");
    rig.client.trim("t", 4, false).unwrap();
    let from = |offset| SubscribeOptions::from(Start::At(offset));
    let error = refused(rig.client.subscribe("t", from(3)), Code::OffsetTrimmed, "from 4 to 10");
    assert_eq!(error.offsets(), Some(4..10));
    let mut reset = rig.client.subscribe("t", from(3).reset_offset(true)).unwrap();
    let mut kept = rig.client.subscribe("t", from(4).reset_offset(true)).unwrap();
    assert_eq!((reset.skipped(), kept.skipped()), (Some(3..10), None));
    rig.add(10..12);
    expect(&mut reset, 10..12);
    expect(&mut kept, 4..12);
}

#[test]
fn history_runs_into_live_rows_while_writers_write() {
    const EACH: i64 = 3000;
    let rig = Rig::with(|config| config.engine.log.segment_bytes = 32 << 10);
    rig.client.create_table("t", numbers()).unwrap();
    let write = |first: i64| {
        let writer = rig.client.writer("t").unwrap();
        for id in (first..first + EACH).step_by(10) {
            writer.write(&numbered(id..id + 10)).unwrap();
            (id % 50 == 0).then(|| writer.flush().unwrap());
        }
    };
    std::thread::scope(|scope| {
        let _writers = [0, EACH].map(|first| scope.spawn(move || write(first)));
        let late = (1..5).map(|nth| {
            wait_until("rows", || rig.client.table("t").unwrap().offsets.end >= nth * 1000);
            rig.client.subscribe("t", earliest()).unwrap()
        });
        for mut subscription in late.collect::<Vec<_>>() {
            let rows = gather(&mut subscription, 6000, |d| d.offsets.iter().zip(ids(d)).collect());
            assert!(rows.iter().map(|row| row.0).eq(0..6000));
            let parts: (Vec<_>, _) = rows.iter().map(|row| row.1).partition(|&id| id < EACH);
            assert_eq!(parts, (span(0..EACH), span(EACH..2 * EACH)));
        }
    });
}

#[test]
fn a_subscriber_that_is_overtaken_is_told_exactly_what_it_lost() {
    for storage in [Storage::Durable, Storage::Memory] {
        let rig = Rig::new();
        let table = Definition::parse("id int64, pad string").unwrap().storage(storage);
        let retention = Retention { rows: Some(20), ..Retention::default() };
        rig.client.create_table("t", table.retention(retention)).unwrap();
        let mut stalled = rig.embedded().subscribe("t", earliest().stop(Stop::At(160))).unwrap();
        for id in (0..160).step_by(10) {
            let pad = texts(vec!["x".repeat(50_000); 10]);
            rig.client.publish("t", &batch([("id", ints(id..id + 10)), ("pad", pad)])).unwrap();
        }
        let (mut covered, mut lost) = (Vec::new(), Vec::new());
        for event in &mut stalled {
            let from = lost.len();
            match event {
                Ok(delivery) => covered.extend(ids(&delivery)),
                Err(gap) => lost.extend(refused::<()>(Err(gap), Code::Gap, "").offsets().unwrap()),
            }
            covered.extend(lost[from..].iter().map(|&offset| offset as i64));
        }
        assert_eq!(covered, span(0..160));
        assert_eq!(lost.last(), Some(&139));
    }
}

#[test]
fn retention_bounds_bytes_and_age() {
    let rig = Rig::with(|config| config.engine.tidy_interval = Duration::from_millis(5));
    let bytes = Retention { bytes: Some(20_000), ..Retention::default() };
    let age = |age| Retention { age: Some(age), ..Retention::default() };
    // On disk a row takes 3 bytes, and in memory it counts as 9.
    for (storage, start) in [(Storage::Durable, 3000), (Storage::Memory, 7000)] {
        let tables = [
            ("ever", age(Duration::MAX)),
            ("bytes", bytes),
            ("age", age(Duration::from_millis(1))),
        ];
        for (table, retention) in tables {
            rig.client
                .create_table(table, numbers().storage(storage).retention(retention))
                .unwrap();
            for first in (0..10_000).step_by(1000) {
                rig.client.publish(table, &numbered(first..first + 1000)).unwrap();
            }
        }
        let offsets = |table| rig.client.table(table).unwrap().offsets;
        wait_until("trims", || {
            offsets("age") == (10_000..10_000) && offsets("bytes").start >= start
        });
        assert_eq!(stored(&rig.client, "bytes").last().unwrap(), "9999|S3");
        assert_eq!(offsets("ever"), 0..10_000);
        tables.iter().for_each(|table| rig.client.drop_table(table.0).unwrap());
    }
}

#[test]
fn a_table_that_is_dropped_or_made_again_never_gives_other_rows() {
    let rig = Rig::filled(2);
    let (proxy, away) = rig.proxied(Options::default());
    let mut all = [&rig.client, &away].map(|client| client.subscribe("t", earliest()).unwrap());
    all.iter_mut().for_each(|subscription| expect(subscription, 0..2));
    proxy.point(None);
    rig.client.drop_table("t").unwrap();
    refused(all[0].poll(PATIENCE), Code::TableChanged, "dropped");
    rig.client.create_table("t", numbers()).unwrap();
    rig.add(0..9);
    proxy.point(Some(&rig.address));
    refused(all[1].poll(PATIENCE), Code::TableChanged, "made again");
}

#[test]
fn a_memory_table_never_gives_other_rows_after_a_restart() {
    let rig = Rig::new();
    rig.client.create_table("t", numbers().storage(Storage::Memory)).unwrap();
    let (proxy, client) = rig.proxied(Options::default());
    let mut subscription = client.subscribe("t", earliest().action("a")).unwrap();
    rig.add(0..2);
    expect(&mut subscription, 0..2);
    let rig = rig.reopen_behind(&proxy);
    rig.add(0..9);
    refused(subscription.poll(PATIENCE), Code::TableChanged, "restart");
    drop(subscription);
    refused(client.subscribe("t", earliest().action("a")), Code::TableChanged, "reset");
    let mut reset = client.subscribe("t", earliest().action("a").reset_offset(true)).unwrap();
    rig.add(9..10);
    expect(&mut reset, 9..10);
}

#[test]
fn names_ignore_case_and_stay_within_their_project() {
    let rig = Rig::filled(1);
    refused(rig.client.create_table("/T", numbers()), Code::TableExists, "/t");
    assert_eq!(stored(&rig.client, "/T"), ["0|S0"]);
    let options = Options { project: "other".into(), ..Options::default() };
    let other = Client::connect_with(&rig.address, options).unwrap();
    refused(other.subscribe("t", history()), Code::NoSuchTable, "/t");
    refused(other.publish("t", &numbered(0..1)), Code::NoSuchTable, "/t");
    assert_eq!(other.tables().unwrap(), []);
    other.create_table("t", numbers()).unwrap();
    other.drop_table("t").unwrap();
    assert_eq!(stored(&rig.client, "t"), ["0|S0"]);
}

#[test]
fn a_selection_that_makes_no_sense_is_refused() {
    let rig = Rig::filled(1);
    let cases = [
        (history().columns(["nope"]), Code::Schema, "id, sym"),
        (history().columns(["id", "id"]), Code::Invalid, "two columns"),
        (history().filter(Filter::Values(Vec::new())), Code::Invalid, "no values"),
        (history().filter(Filter::range("b", "a")), Code::Invalid, "empty"),
        (history().filter(Filter::Hash { of: 0, buckets: 0..1 }), Code::Invalid, "buckets"),
        (history().since(2).until(1), Code::Invalid, "later"),
        (history().since("soon"), Code::Value, "since"),
        (history().since(""), Code::Value, "since"),
        (history().until("NA"), Code::Value, "until"),
        (history().action("a-b"), Code::Invalid, "underscores"),
    ];
    for (options, code, words) in cases {
        refused(rig.client.subscribe("t", options), code, words);
    }
    let table = || Definition::parse("b bool, n int8").unwrap();
    refused(rig.client.create_table("u", table().filter_column("b")), Code::Invalid, "bool");
    rig.client.create_table("u", table()).unwrap();
    rig.client.create_table("v", table().filter_column("n")).unwrap();
    let with =
        |table, value| rig.client.subscribe(table, history().filter(Filter::values([value])));
    refused(with("u", "1"), Code::Invalid, "without a filter column");
    refused(with("v", "300"), Code::Value, "300");
    refused(with("v", "NA"), Code::Value, "NA");
}

#[test]
fn without_a_time_column_since_and_until_go_by_commit_time() {
    let rig = Rig::filled(3);
    let between = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    rig.add(3..5);
    let read = |options| rig.client.subscribe("t", options).unwrap().flat_map(|d| ids(&d.unwrap()));
    assert!(read(history().since(between)).eq(3..5));
    assert!(read(SubscribeOptions::default().until(between)).eq(0..3));
}

#[test]
fn a_column_is_added_under_a_writer_and_a_subscriber() {
    let rig = Rig::filled(1);
    let (proxy, client) = rig.proxied(Options::default());
    let (mut old, writer) =
        (client.subscribe("t", earliest()).unwrap(), client.writer("t").unwrap());
    rig.client.add_column("t", "venue symbol".parse().unwrap()).unwrap();
    refused(rig.client.add_column("t", "id bool".parse().unwrap()), Code::Schema, "already");
    let wide = batch([("id", ints([1])), ("sym", texts(["a"])), ("venue", texts(["X"]))]);
    rig.client.publish("t", &wide).unwrap();
    proxy.cut();
    writer.write_row(&[2.into(), "b".into()]).unwrap();
    writer.flush().unwrap();
    rig.add(3..4);
    assert_eq!(gather(&mut old, 4, |d| lines(&d.data)), ["0|S0", "1|a", "2|b", "3|S3"]);
    assert_eq!(stored(&client, "t"), ["0|S0|~", "1|a|X", "2|b|~", "3|S3|~"]);
}

#[test]
fn a_server_without_a_folder_has_only_memory_tables() {
    let server = Server::open(Config::default()).unwrap();
    let client = server.client(Options::default()).unwrap();
    refused(client.create_table("t", numbers().storage(Storage::Durable)), Code::Invalid, "folder");
    let made = client.create_table("t", numbers()).unwrap();
    assert_eq!(made.definition.storage, Some(Storage::Memory));
}

#[test]
fn a_huge_publish_is_selected_from_in_pieces() {
    const ROWS: i64 = 600_000;
    let rig = Rig::new();
    rig.client
        .create_table("t", Definition::parse("id int64").unwrap().filter_column("id"))
        .unwrap();
    rig.client.publish("t", &batch([("id", ints(0..ROWS))])).unwrap();
    let options = history().filter(Filter::range(1, ROWS)).with_times();
    let pieces: Vec<_> = rig.client.subscribe("t", options).unwrap().map(Result::unwrap).collect();
    assert!(pieces.iter().all(|piece| piece.rows() < ROWS as usize / 2));
    assert_eq!(pieces.iter().flat_map(ids).collect::<Vec<_>>(), span(1..ROWS));
    assert!(pieces.iter().flat_map(|piece| piece.offsets.iter()).eq(1..ROWS as u64));
}

#[test]
fn a_replay_starts_at_what_is_retained_when_it_first_reads() {
    let rig = Rig::filled(10);
    let replay = rig.client.replay(&["t"], Default::default()).unwrap();
    rig.client.trim("t", 4, false).unwrap();
    let rows = replay.flat_map(|merged| ids(merged.unwrap().parts[0].as_ref().unwrap()));
    assert_eq!(rows.collect::<Vec<_>>(), span(4..10));
}

#[test]
fn a_table_made_from_an_altered_schema_needs_all_its_columns() {
    let rig = Rig::filled(1);
    let altered = rig.client.add_column("t", "late int64".parse().unwrap()).unwrap();
    rig.client.create_table("copy", altered.definition).unwrap();
    refused(rig.client.publish("copy", &numbered(0..1)), Code::Schema, "late");
}

#[test]
fn a_publisher_may_be_endlessly_patient() {
    let rig = Rig::filled(0);
    let client = Client::connect_with(
        &rig.address,
        Options { publish_timeout: Duration::MAX, ..Options::default() },
    );
    assert_eq!(client.unwrap().publish("t", &numbered(0..2)).unwrap().offsets, 0..2);
}

#[test]
fn a_long_replay_lets_the_rows_that_it_has_passed_be_trimmed() {
    const ROWS: usize = 80;
    let rig = Rig::new();
    let definition = Definition::parse("ts timestamp, text string").unwrap().time_column("ts");
    rig.client.create_table("t", definition).unwrap();
    // Three windows of rows, whose times tie across the windows' edges.
    let text = "x".repeat(1 << 20);
    for row in 0..ROWS as i64 {
        rig.client.publish_row("t", &[(row / 4).into(), text.as_str().into()]).unwrap();
    }
    let options = ReplayOptions { since: Some(1.into()), ..ReplayOptions::default() };
    let mut offsets = Vec::new();
    for merged in rig.client.replay(&["t"], options).unwrap() {
        offsets.extend(merged.unwrap().parts[0].as_ref().unwrap().offsets.iter());
        rig.client.trim("t", offsets[offsets.len() - 1], false).unwrap();
    }
    assert!(offsets.into_iter().eq(4..ROWS as u64));
}
