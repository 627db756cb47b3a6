//! Queries.

use std::sync::Arc;
use std::time::Duration;

use arrow_array::{RecordBatch, TimestampNanosecondArray};
use tabletide_client::{Client, Code, Definition, Result, Storage};
use tabletide_testing::wait_until;

use crate::rig::*;

pub(crate) fn try_rows(client: &Client, text: &str) -> Result<Vec<String>> {
    let batches: Vec<_> = client.sql(text)?.collect::<Result<_>>()?;
    Ok(batches.iter().flat_map(lines).collect())
}

#[track_caller]
pub(crate) fn rows(client: &Client, text: &str) -> Vec<String> {
    try_rows(client, text).unwrap()
}

#[test]
fn a_query_sees_the_retained_rows() {
    let rig = Rig::filled(10);
    rig.client.trim("t", 2, false).unwrap();
    for client in rig.both() {
        let text = "SELECT sym, COUNT(*), Sum(id) FROM T WHERE id < 9 GROUP BY sym ORDER BY sym";
        assert_eq!(rows(&client, text), ["S0|2|12", "S1|1|5", "S2|2|8", "S3|2|10"]);
        assert_eq!(rows(&client, "select count(*) from \"/t\";"), ["8"]);
        assert_eq!(rows(&client, "select max(id) from public.t where sym = 'none'"), ["~"]);
        assert_eq!(rows(&client, "describe t").len(), 2);
        assert_eq!(rows(&client, "select sum(value) from generate_series(1, 4)"), ["10"]);
    }
}

#[test]
fn names_work_as_spelled() {
    let rig = Rig::new();
    let client = &rig.client;
    client.create_table("md/Px", Definition::parse("Price int64, price int64").unwrap()).unwrap();
    assert_eq!(client.sql("select * from \"md/px\"").unwrap().schema().field(0).name(), "Price");
    client.publish("md/Px", &batch([("Price", ints([1])), ("price", ints([2]))])).unwrap();
    assert_eq!(rows(client, "select price, Price from \"md/px\""), ["2|1"]);
    let words = "at character 8: there is no column \"PRICE\"; the columns are Price, price";
    refused(client.sql("select PRICE from \"md/px\""), Code::Sql, words);
    refused(client.sql("select * from md.px"), Code::NoSuchTable, "double quotes");
    refused(client.sql("select * from nothing"), Code::NoSuchTable, "/nothing");
}

#[test]
fn offsets_come_only_on_request() {
    let rig = Rig::filled(0);
    rig.add(10..14);
    let rows = |text| rows(&rig.client, text);
    assert_eq!(rows("select * from t where _offset = 1"), ["11|S3"]);
    assert_eq!(rows("select _offset, * from t where _offset > 2"), ["3|13|S1"]);
    assert_eq!(rows("select x.* from t x order by _offset desc limit 1"), ["13|S1"]);
    let joined = "select * from t a join t b on a._offset + 3 = b._offset";
    assert_eq!(rows(joined), ["10|S2|13|S1"]);
    assert_eq!(rows("select * from (select _offset, id from t) where id = 12"), ["2|12"]);
    refused(rig.client.sql("select a._offset from t a natural join t b"), Code::Sql, "NATURAL");
}

#[test]
fn results_are_the_same_however_the_rows_were_published() {
    let rig = Rig::new();
    let (client, mut random) = (&rig.client, fastrand::Rng::with_seed(4));
    let columns = "note string, id int64, sym symbol, ts timestamp";
    let definition = Definition::parse(columns).unwrap().time_column("ts");
    client.create_table("d", definition.clone()).unwrap();
    client.create_table("m", definition.storage(Storage::Memory)).unwrap();
    let time = |id: i64| (id % 97 != 0).then_some(id + id % 7 * 1000);
    let mut end = 0;
    while end < 150_000 {
        let ids = end..end + [1, 3, 900, 5000, 20_000][random.usize(..5)];
        let times = Arc::new(ids.clone().map(time).collect::<TimestampNanosecondArray>());
        let data = batch([
            ("note", texts(ids.clone().map(|id| "n".repeat(id as usize % 5)))),
            ("id", ints(ids.clone())),
            ("sym", texts(ids.clone().map(|id| format!("S{}", id / 9 % 700)))),
            ("ts", times),
        ]);
        ["d", "m"].iter().for_each(|table| _ = client.publish(table, &data).unwrap());
        end = ids.end;
    }
    for table in ["d", "m"] {
        client.add_column(table, "later symbol".parse().unwrap()).unwrap();
        for _ in 0..4 {
            let (from, length) = (random.i64(..end).rem_euclid(end), random.i64(1..90_000));
            let wanted = |id: &i64| time(*id).is_some_and(|t| (from..=from + length).contains(&t));
            let ids = || (0..end).filter(wanted);
            let (sum, notes) = (ids().sum::<i64>(), ids().map(|id| id % 5).sum::<i64>());
            let picked = ids().filter(|id| id / 9 % 700 == 5).count();
            let text = format!(
                "select sum(id), sum(length(note)), count(*) filter (where sym = 'S5'), \
                 count(later) from {table} \
                 where ts between to_timestamp_nanos({from}) and to_timestamp_nanos({})",
                from + length
            );
            assert_eq!(rows(client, &text), [format!("{sum}|{notes}|{picked}|0")]);
        }
        let in_order = rows(client, &format!("select id from {table} where id % 1000 = 0"));
        assert!(in_order.iter().map(|id| id.parse::<i64>().unwrap()).eq((0..end).step_by(1000)));
        assert_eq!(
            rows(client, &format!("select count(*) from {table} where id = _offset")),
            [end.to_string()]
        );
    }
}

#[test]
fn a_query_reads_only_the_columns_that_it_needs() {
    let rig = Rig::new();
    let client = &rig.client;
    client.create_table("t", Definition::parse("id int64, note string").unwrap()).unwrap();
    let notes = texts((0..20_000).map(|id| format!("note {id}.")));
    client.publish("t", &batch([("id", ints(0..20_000)), ("note", notes)])).unwrap();
    rig.damage(b"note 12345.");
    assert_eq!(rows(client, "select max(id) from t"), ["19999"]);
    refused(try_rows(client, "select max(note) from t"), Code::Damaged, "offsets 0 to 19999");
}

#[test]
fn a_running_query_is_not_changed_by_publishes_or_trims() {
    let rig = Rig::with(|config| {
        config.engine.log.segment_bytes = 1 << 20;
        config.engine.tidy_interval = Duration::from_millis(5);
    });
    rig.client.create_table("t", Definition::parse("note string").unwrap()).unwrap();
    let data = batch([("note", texts((0..1000).map(|_| "n".repeat(1000))))]);
    (0..48).for_each(|_| _ = rig.client.publish("t", &data).unwrap());
    let query = rig.client.sql("select * from t").unwrap();
    rig.client.publish("t", &data).unwrap();
    rig.client.trim("t", 49_000, false).unwrap();
    assert_eq!(rows(&rig.client, "select count(*) from t"), ["0"]);
    assert_eq!(query.map(|rows| rows.unwrap().num_rows()).sum::<usize>(), 48_000);
    wait_until("the space is freed", || rig.segment_bytes() < 8 << 20);
}

#[test]
fn overflow_is_an_error() {
    let rig = Rig::new();
    let client = &rig.client;
    client.create_table("t", Definition::parse("n int64, k int64").unwrap()).unwrap();
    let data = batch([("n", ints([i64::MAX, 1, -5, i64::MIN])), ("k", ints([0, 0, 1, 2]))]);
    client.publish("t", &data).unwrap();
    for text in [
        "select n + 1 from t",
        "select n * 2 from t",
        "select -n from t",
        "select n + 1 - 1 from t",
        "select n * 2 / 2 from t",
        "select k * 2 % k from t",
        "select k from t where n - 1 < 0",
        "select sum(n) from t where k = 0",
        "select k, sum(n) from t group by k",
        "select sum(n) over (partition by k) from t",
        "select (select sum(n) from t where k = 0)",
        "select 9223372036854775807 + 1",
    ] {
        let failure = try_rows(client, text).expect_err(text);
        assert_eq!(failure.code(), Code::Sql, "{failure}");
    }
    assert_eq!(rows(client, "select sum(n), sum(distinct k) + 1 from t"), ["-5|4"]);
    let chains = "select n + k - 2, n - k + 2, n * 3 / 2 % 4 * 2, -n - (k - n) from t where k = 1";
    assert_eq!(rows(client, chains), ["-6|-4|-6|-1"]);
    let text = "select k + 1, sum(n) from t where k > 0 group by k + 1 having sum(n) > -9";
    assert_eq!(rows(client, text), ["2|-5"]);
    let schema = client.sql(text).unwrap().schema();
    assert_eq!(schema.field(1).data_type(), &arrow_schema::DataType::Int64);
    refused(try_rows(client, "select n / k from t"), Code::Sql, "division by zero");
}

#[test]
fn parameters_stay_values() {
    let rig = Rig::filled(8);
    let run = |text, values: RecordBatch| -> Result<Vec<String>> {
        Ok(rig.client.sql_with(text, &values)?.flat_map(|rows| lines(&rows.unwrap())).collect())
    };
    let text = "select id from t where sym = $1 and id > $2";
    assert_eq!(run(text, batch([("a", texts(["S1"])), ("b", ints([1]))])).unwrap(), ["5"]);
    assert!(run(text, batch([("a", texts(["' or ''='"])), ("b", ints([1]))])).unwrap().is_empty());
    refused(run(text, batch([("a", texts(["S1"]))])), Code::Sql, "2 parameters");
    refused(try_rows(&rig.client, text), Code::Sql, "2 parameters");
}

#[test]
fn nothing_but_reading_tables_is_allowed() {
    let (rig, folder) = (Rig::filled(1), tempfile::tempdir().unwrap());
    let path = folder.path().join("x.csv");
    std::fs::write(&path, "a\n1\n").unwrap();
    let path = path.display();
    for text in [
        format!("copy t to '{path}'"),
        format!("explain analyze copy (select 1) to '{path}'"),
        format!("create external table x stored as csv location '{path}'"),
        "insert into t values (1, 'a')".into(),
        "select * into u from t".into(),
        "set datafusion.runtime.memory_limit = '1T'".into(),
        "drop table t".into(),
    ] {
        refused(try_rows(&rig.client, &text), Code::Denied, "files");
    }
    refused(rig.client.sql(&format!("select * from '{path}'")), Code::NoSuchTable, "no table");
    assert_eq!(std::fs::read_to_string(path.to_string()).unwrap(), "a\n1\n");
}

#[test]
fn sql_past_a_limit_is_refused() {
    let rig = Rig::with(|config| {
        config.query.memory_bytes = 8 << 20;
        config.query.timeout = Duration::from_secs(2);
    });
    let client = &rig.client;
    let sorted = "select * from generate_series(1, 9000000) order by value % 1000";
    refused(try_rows(client, sorted), Code::Limit, "--query-memory");
    let endless = "select count(*) from range(9000000000000000) where value % 7 = 1";
    refused(try_rows(client, endless), Code::Timeout, "--query-timeout");
    refused(try_rows(client, "select repeat('ab', 900000000)"), Code::Limit, "repeat()");
    refused(client.sql(&format!("select 1{}", "+1".repeat(50_000))), Code::Limit, "words");
    refused(client.sql(&format!("select 1{}", "+1".repeat(16_000))), Code::Limit, "nest");
    refused(client.sql(&format!("select {}1", "(".repeat(9000))), Code::Limit, "nested");
    assert_eq!(rows(client, "select repeat('ab', 2), lpad('1', 3, '0')"), ["abab|001"]);
}

#[test]
fn dropping_a_query_cancels_it_and_publishing_goes_on_meanwhile() {
    let rig = Rig::filled(1);
    let endless = "select count(*) from range(9000000000000000), t where value % 7 = id";
    let mut query = rig.client.sql(endless).unwrap();
    assert!(query.poll(Duration::from_millis(100)).unwrap().is_none() && !query.is_finished());
    rig.add(1..2);
    let count = || rows(&rig.client, "select count(*) from system.connections");
    assert_eq!(count(), ["3"]);
    drop(query);
    wait_until("its connection goes", || count() == ["2"]);
}

#[test]
fn system_tables_describe_the_project() {
    let rig = Rig::filled(5);
    let _held = rig.client.subscribe("t", earliest().action("audit")).unwrap();
    let rows = |text| rows(&rig.client, text);
    assert_eq!(rows("select name, storage, rows from system.tables"), ["/t|durable|5"]);
    assert_eq!(rows("select name, type from system.columns"), ["id|int64", "sym|symbol"]);
    let text = "select table_name, action, lag, door from system.subscriptions \
                join system.connections using (peer)";
    assert_eq!(rows(text), ["/t|audit|5|native"]);
    let options = tabletide_client::Options { project: "other".into(), ..Default::default() };
    let other = Client::connect_with(&rig.address, options).unwrap();
    assert_eq!(self::rows(&other, "select count(*) from system.subscriptions"), ["0"]);
    refused(other.sql("select * from \"default\".public.t"), Code::NoSuchTable, "other");
}

#[test]
fn a_batch_larger_than_a_frame_arrives_whole() {
    let rig = Rig::new();
    let text = "select repeat('x', 5000) || value from generate_series(1, 8000)";
    let all = rows(&rig.client, text);
    assert!(all.len() == 8000 && all[7999].ends_with("xx8000"));
}

#[test]
fn grouping_by_a_symbol_is_like_grouping_by_its_text() {
    let (rig, mut random) =
        (Rig::with(|config| config.query.threads = 3), fastrand::Rng::with_seed(2));
    rig.client.create_table("t", Definition::parse("sym symbol, n int64").unwrap()).unwrap();
    for (rows, symbols) in
        [(70_000, 5), (3, 9), (70_000, 900), (9000, 900), (20, 900), (70_000, 20)]
    {
        let mut draw = |most: i64| {
            (0..rows).map(|_| Some(random.i64(0..most)).filter(|n| n % 7 > 0)).collect::<Vec<_>>()
        };
        let symbols = draw(symbols).into_iter().map(|n| n.map(|n| format!("S{n}")));
        let symbols = Arc::new(symbols.collect::<arrow_array::StringArray>());
        rig.client.publish("t", &batch([("sym", symbols as _), ("n", ints(draw(100)))])).unwrap();
    }
    let aggregates = "count(*), count(n), sum(n), min(n), avg(n), max(sym), bool_or(n > 98)";
    let [by_symbol, by_text] = ["sym", "concat(sym)"].map(|key| {
        let text = format!("select coalesce({key}, '') as k, {aggregates} from t where n is distinct from 3 group by {key} order by 1");
        rows(&rig.client, &text)
    });
    assert!(by_symbol.len() > 700 && by_symbol == by_text);
    let plain = rows(
        &rig.client,
        "select sym, count(*), sum(n) from t group by sym order by sym nulls first",
    );
    let text =
        "select cast(sym as text) as s, count(*), sum(n) from t group by s order by s nulls first";
    assert_eq!(plain, rows(&rig.client, text));
}
