//! Blink tables, views and shared tables, as the server keeps and delivers them.

use std::collections::BTreeMap;
use std::time::Duration;

use tabletide_client::{
    Change, Client, Code, Delivery, Filter, Kind, Options, Retention, Shape, Storage,
    SubscribeOptions, Subscription,
};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;
use crate::sql::{rows, try_rows};

const SUMS: &str = "select sym, count(*) as n, sum(id) as total from t group by sym";

fn create(client: &Client, name: &str, select: &str) {
    client.sql(&format!("create view {name} as {select}")).unwrap();
}

fn sorted(client: &Client, text: &str) -> Vec<String> {
    let mut all = rows(client, text);
    all.sort();
    all
}

fn live(client: &Client, table: &str) -> Subscription {
    client.subscribe(table, SubscribeOptions::default()).unwrap()
}

fn said(delivery: &Delivery) -> Vec<String> {
    lines(&delivery.data).iter().map(|line| format!("{} {line}", delivery.kind.name())).collect()
}

/// A subscriber's copy of a table whose rows have ids.
#[derive(Default)]
struct Copy(BTreeMap<u64, String>);

impl Copy {
    /// Takes whole cycles until it has exactly these rows.
    #[track_caller]
    fn reach(&mut self, subscription: &mut Subscription, wanted: &[String]) -> usize {
        for count in 1.. {
            let delivery = next(subscription);
            if delivery.starts_again {
                self.0.clear();
            }
            for (&id, line) in delivery.ids.as_ref().unwrap().iter().zip(lines(&delivery.data)) {
                match delivery.kind {
                    Kind::Remove => self.0.remove(&id),
                    _ => self.0.insert(id, line),
                };
            }
            let mut has: Vec<_> = self.0.values().cloned().collect();
            has.sort();
            if delivery.ends_cycle && has == wanted {
                return count;
            }
        }
        unreachable!()
    }
}

#[test]
fn a_blink_table_has_only_its_last_publish() {
    let rig = Rig::new();
    let client = &rig.client;
    client.create_table("t", numbers().storage(Storage::Blink)).unwrap();
    rig.add(0..2);
    create(client, "sums", SUMS);
    let mut subscription = live(client, "t");
    (2..6).step_by(2).for_each(|id| rig.add(id..id + 2));
    expect(&mut subscription, 2..6);
    assert_eq!(
        (rows(client, "select id from t"), stored(client, "t")),
        (vec!["4".into(), "5".into()], vec!["4|S0".into(), "5|S1".into()])
    );
    assert_eq!(sorted(client, "select * from sums"), ["S0|1|4", "S1|1|5", "S2|1|2", "S3|1|3"]);
    refused(client.subscribe("t", earliest().action("a")), Code::Invalid, "no history");
    refused(
        client.create_table("u", numbers().storage(Storage::Blink).dedupe_on(&["id"])),
        Code::Invalid,
        "blink",
    );
    (0..100).for_each(|_| rig.add(0..120_000));
    refused(subscription.find(Result::is_err).unwrap(), Code::Limit, "64 MiB behind");
    wait_until("its backlog is let go", || client.table("t").unwrap().bytes < 2 << 20);
    assert_eq!(rows(client, "select sum(n) from sums"), ["12000004"]);
}

#[test]
fn a_filter_keeps_its_sources_offsets_and_works_like_a_table() {
    let rig = Rig::filled(20);
    create(&rig.client, "evens", "select * from t where id % 2 = 0");
    create(&rig.client, "v", "select id * 10 as big, sym from evens where id > 2");
    rig.client.add_column("t", "later int8".parse().unwrap()).unwrap();
    rig.add(20..24);
    let options = earliest().action("a").filter(Filter::values(["S2"])).where_("big <> 100");
    let mut subscription = rig.client.subscribe("v", options.clone()).unwrap();
    let placed = |d: &Delivery| d.offsets.iter().zip(ids(d)).collect();
    assert_eq!(gather(&mut subscription, 4, placed), [(6, 60), (14, 140), (18, 180), (22, 220)]);
    assert!(subscription.poll(Duration::ZERO).unwrap().is_none());
    subscription.close().unwrap();
    let rig = rig.reopen();
    rig.add(24..28);
    assert_eq!(gather(&mut rig.client.subscribe("v", options).unwrap(), 1, placed), [(26, 260)]);
    assert_eq!(
        rows(&rig.client, "select _offset, * from evens where _offset between 3 and 6"),
        ["4|4|S0", "6|6|S2"]
    );
    assert_eq!(ids(&next(&mut rig.client.subscribe("v", earliest().group("g")).unwrap()))[0], 40);
    refused(rig.client.publish("v", &numbered(0..1)), Code::Invalid, "a view, not a stream table");
    refused(rig.client.drop_table("evens"), Code::Invalid, "view /v reads /evens");
    refused(rig.client.sql("drop view t"), Code::Invalid, "not a view");
    let mut subscription = live(&rig.client, "v");
    rig.client.sql("drop view v").unwrap();
    refused(subscription.poll(PATIENCE), Code::TableChanged, "dropped");
    rig.client.sql("drop view if exists v").unwrap();
}

#[test]
fn a_keyed_view_gives_a_snapshot_and_then_changes() {
    let rig = Rig::filled(0);
    create(&rig.client, "v", &format!("{SUMS} having sum(id) < 9"));
    let mut early = live(&rig.client, "v");
    let empty = next(&mut early);
    assert_eq!((empty.kind, empty.rows(), empty.caught_up), (Kind::Snapshot, 0, true));
    rig.add(0..3);
    assert_eq!(gather(&mut early, 3, said), ["upsert S0|1|0", "upsert S1|1|1", "upsert S2|1|2"]);
    let mut late = rig.client.subscribe("v", earliest().where_("n = 1").columns(["sym"])).unwrap();
    assert_eq!(said(&next(&mut late)), ["snapshot S0", "snapshot S1", "snapshot S2"]);
    rig.add(8..10);
    assert_eq!(gather(&mut early, 2, said), ["remove S1|1|1", "upsert S0|2|8"]);
    assert_eq!(gather(&mut late, 2, said), ["remove S1", "remove S0"]);
    assert_eq!(stored(&rig.client, "v"), ["S0|2|8", "S2|1|2"]);
    assert_eq!(rig.client.table("v").unwrap().rows, Some(2));
    rig.client.sql(&format!("create view if not exists v as {SUMS}")).unwrap();
    refused(rig.client.sql(&format!("create view v as {SUMS}")), Code::TableExists, "/v");
}

#[test]
fn a_view_without_offsets_is_neither_archived_nor_replayed() {
    let (rig, folder) = (Rig::filled(3), tempfile::tempdir().unwrap());
    create(&rig.client, "v", SUMS);
    refused(rig.client.archive("v", folder.path(), <_>::default()), Code::Invalid, "no offsets");
    refused(rig.client.replay(&["v"], <_>::default()), Code::Invalid, "no offsets");
}

#[test]
fn subscribers_that_come_at_any_time_end_with_the_same_rows() {
    let rig = Rig::filled(0);
    let select =
        "select id % 50 as k, sym, count(*) as n from t group by 1, 2 having count(*) % 3 > 0";
    create(&rig.client, "v", select);
    let (proxy, behind) = rig.proxied(Options::default());
    let mut subscriptions = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..300).for_each(|nth| rig.add(nth * 37..nth * 37 + 37)));
        for nth in 0..8 {
            let options = SubscribeOptions::default().conflate(nth % 2 == 0);
            subscriptions
                .push(behind.subscribe(if nth < 6 { "v" } else { "v*" }, options).unwrap());
            rows(&rig.client, "select count(*) from v");
            (nth == 2).then(|| proxy.cut());
        }
    });
    let wanted = sorted(&rig.client, select);
    subscriptions
        .iter_mut()
        .for_each(|subscription| _ = Copy::default().reach(subscription, &wanted));
}

#[test]
fn conflation_gives_the_latest_values_and_no_backlog() {
    let rig = Rig::filled(4);
    create(&rig.client, "v", SUMS);
    let (mut subscription, mut copy) =
        (rig.client.subscribe("v", earliest().conflate(true)).unwrap(), Copy::default());
    copy.reach(&mut subscription, &sorted(&rig.client, SUMS));
    for id in 4..60 {
        rig.add(id..id + 1);
        rows(&rig.client, "select count(*) from v");
    }
    assert_eq!(copy.reach(&mut subscription, &sorted(&rig.client, SUMS)), 1);
}

#[test]
fn views_come_back_whole_after_their_source_is_trimmed() {
    let mut rig = Rig::with(|config| config.engine.log.segment_bytes = 64 << 10);
    let few = Retention { rows: Some(10), ..Retention::default() };
    rig.client.create_table("t", numbers().retention(few)).unwrap();
    create(&rig.client, "v", SUMS);
    create(&rig.client, "w", "select sum(n) as n, sum(total) as total from v");
    for round in 1..=3 {
        (round * 20 - 20..round * 20).for_each(|nth| rig.add(nth * 5000..nth * 5000 + 5000));
        rig = rig.reopen();
        let count = round * 100_000;
        assert_eq!(
            rows(&rig.client, "select * from w"),
            [format!("{count}|{}", count * (count - 1) / 2)]
        );
    }
    assert_eq!(rows(&rig.client, "select count(*) from t"), ["10"]);
    let rig = rig.reopen_without("views");
    refused(try_rows(&rig.client, "select * from w"), Code::Failed, "checkpoint is missing");
}

#[test]
fn a_failure_reaches_subscribers_and_the_views_built_on_it() {
    let rig = Rig::filled(1);
    create(&rig.client, "v", "select sym, sum(100 / (id - 2)) as x from t group by sym");
    create(&rig.client, "w", "select max(x) as x from v");
    create(&rig.client, "other", SUMS);
    let mut subscription = live(&rig.client, "w");
    rig.add(1..3);
    refused(
        subscription.find(Result::is_err).unwrap(),
        Code::Failed,
        "/v has failed: division by zero",
    );
    let rig = rig.reopen();
    refused(rig.client.subscribe("w", earliest()), Code::Failed, "division by zero");
    assert_eq!(
        rows(&rig.client, "select name from system.tables where failure is not null"),
        ["/v", "/w"]
    );
    assert_eq!(rows(&rig.client, "select sum(n) from other"), ["3"]);
    let bad = "create view bad as select sum(1 / id) as x from t";
    refused(rig.client.sql(bad), Code::Failed, "division by zero");
    refused(rig.client.table("bad"), Code::NoSuchTable, "/bad");
}

#[test]
fn a_filter_gives_the_rows_before_the_one_on_which_it_fails() {
    let rig = Rig::filled(1);
    create(&rig.client, "v", "select id, 100 / (id - 7) as x from t");
    rig.add(1..10);
    let mut subscription = rig.client.subscribe("v", earliest()).unwrap();
    expect(&mut subscription, 0..7);
    refused(subscription.poll(PATIENCE), Code::Failed, "/v fails at offset 7");
}

#[test]
fn a_query_sees_views_and_their_source_at_one_moment() {
    let rig = Rig::filled(1);
    create(&rig.client, "a", "select count(*) as n from t");
    create(&rig.client, "b", "select max(id) + 1 as n from t");
    let gaps = "select a.n - b.n, a.n - (select count(*) from t) from a, b";
    std::thread::scope(|scope| {
        let adding = scope.spawn(|| (1..400).for_each(|id| rig.add(id..id + 1)));
        while !adding.is_finished() {
            assert_eq!(rows(&rig.client, gaps), ["0|0"]);
        }
    });
}

#[test]
fn a_horizon_gives_the_same_rows_however_they_are_replayed() {
    let rig = Rig::filled(1);
    rig.client.create_table("r", numbers()).unwrap();
    let view = |name: &str| {
        let select = "select t.id, r.id as other from t left join r on t.sym = r.sym";
        let text = format!("create view {name} with (horizon_rows = 2) as {select}");
        rig.client.sql(&text).unwrap();
        sorted(&rig.client, &format!("select * from {name}"))
    };
    view("live");
    (1..8).for_each(|id| rig.add(id..id + 1));
    rig.client.publish("r", &numbered(0..1)).unwrap();
    let live = sorted(&rig.client, "select * from live");
    assert_eq!((live.len(), live[0].as_str()), (8, "0|~"));
    assert_eq!(view("replayed"), live);
}

#[test]
fn a_shared_table_lasts_as_long_as_its_client_shares_it() {
    let rig = Rig::new();
    let (client, (proxy, behind)) = (&rig.client, rig.proxied(Options::default()));
    let change = |removed: &[u64], ids: &[u64], rows| Change {
        removed: removed.into(),
        ids: ids.into(),
        rows,
    };
    let mut share = client.share("s", numbers(), Shape::Changing).unwrap();
    share.cycle(&change(&[], &[7, 8], numbered(0..2))).and_then(|()| share.flush()).unwrap();
    let mut subscription = live(client, "s");
    share.cycle(&change(&[7], &[8], numbered(2..3))).unwrap();
    share.fail("the feed broke").unwrap();
    let wanted = ["snapshot 0|S0", "snapshot 1|S1", "remove 0|S0", "upsert 2|S2"];
    assert_eq!(gather(&mut subscription, 4, said), wanted);
    refused(subscription.poll(PATIENCE), Code::Failed, "the feed broke");
    refused(client.share("s", numbers(), Shape::Blink), Code::TableExists, "/s");
    drop(share);

    let mut share = client.share("s", numbers(), Shape::Blink).unwrap();
    let subscription = live(client, "s");
    (0..3).for_each(|id| share.cycle(&change(&[], &[], numbered(id..id + 1))).unwrap());
    share.close().unwrap();
    assert_eq!(subscription.flat_map(|d| ids(&d.unwrap())).collect::<Vec<_>>(), [0, 1, 2]);

    let _share = behind.share("s", numbers(), Shape::Append).unwrap();
    let mut subscription = live(client, "s");
    refused(client.sql("create view v as select * from s"), Code::Invalid, "shares it");
    proxy.cut();
    refused(subscription.poll(PATIENCE), Code::Failed, "has gone");
    assert!(rig.reopen().client.tables().unwrap().is_empty());
}
