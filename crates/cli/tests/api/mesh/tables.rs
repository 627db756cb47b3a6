//! Tables that are followed across links.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tabletide_client::{
    Client, Column, ColumnType, Definition, Filter, Kind, Retention, Start, Storage,
    SubscribeOptions, Subscription,
};
use tabletide_testing::{Proxy, wait_until};

use super::net::*;
use crate::rig::*;

fn add(client: &Client, table: &str, ids: Range<i64>) {
    client.publish(table, &numbered(ids)).unwrap();
}

fn follow(client: &Client, pattern: &str, options: SubscribeOptions) -> Subscription {
    client.subscribe_all(&[pattern], options).unwrap()
}

fn offsets(subscription: &mut Subscription, count: usize) -> Vec<u64> {
    gather(subscription, count, |delivery| delivery.offsets.iter().collect())
}

#[test]
fn live_rows_cross_once_and_only_when_wanted() {
    let net = Net::new(3);
    let [a, b, _] = net.clients();
    a.create_table("md/t", numbers()).unwrap();
    add(&a, "md/t", 0..100);
    let mut all = ["md/t", "md/*", "md/..."].map(|pattern| listen(&b, pattern));
    let some = SubscribeOptions::default().filter(Filter::values(["S1"])).where_("id < 110");
    let mut some = follow(&b, "md/t", some.columns(["id"]));
    a.unsubscribe_unnamed("md/t").unwrap_err();
    (10..20).for_each(|n| add(&a, "md/t", 10 * n..10 * n + 10));
    all.iter_mut().for_each(|each| assert_eq!(offsets(each, 100), Vec::from_iter(100..200)));
    assert_eq!(gather(&mut some, 3, |d| lines(&d.data)), ["101", "105", "109"]);
    assert_eq!([(0, 1), (0, 2), (1, 2), (1, 0)].map(|(f, t)| net.sent(f, t).rows), [100, 0, 0, 0]);
    assert!(b.tables().unwrap().is_empty());
    drop((all, some));
    wait_until("the link to let go", || a.status().unwrap().subscriptions.is_empty());
    add(&a, "md/t", 200..210);
    let mut later = listen(&b, "md/t");
    add(&a, "md/t", 210..211);
    expect(&mut later, 210..211);
    assert_eq!(net.sent(0, 1).rows, 101);
}

#[test]
fn tables_of_one_name_come_and_go_on_several_servers() {
    let net = Net::new(3);
    let clients: [_; 3] = net.clients();
    let mut subscription = listen(&clients[0], "*");
    for (nth, client) in (0..).zip(&clients) {
        client.create_table("t", numbers()).unwrap();
        add(client, "t", 10 * nth..10 * nth + 3);
        expect(&mut subscription, 10 * nth..10 * nth + 3);
    }
    clients[1].add_column("t", Column::new("note", ColumnType::String)).unwrap();
    let noted = batch([("id", ints([7])), ("sym", texts(["S"])), ("note", texts(["hi"]))]);
    clients[1].publish("t", &noted).unwrap();
    assert_eq!(lines(&next(&mut subscription).data), ["7|S"]);
    let mut later = follow(&clients[2], "t", Start::At(3).into());
    assert_eq!(lines(&next(&mut later).data), ["7|S|hi"]);
    clients[1].drop_table("t").unwrap();
    clients[1].create_table("t", numbers()).unwrap();
    add(&clients[1], "t", 40..42);
    assert_eq!(offsets(&mut subscription, 2), [0, 1]);
}

#[test]
fn earlier_rows_come_from_the_tables_own_log() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    a.create_table("t", numbers()).unwrap();
    (0..30).for_each(|n| add(&a, "t", 10_000 * n..10_000 * (n + 1)));
    a.trim("t", 5, false).unwrap();
    let [mut whole, mut part] =
        [Start::Earliest, Start::At(299_990)].map(|at| follow(&b, "t", at.into()));
    add(&a, "t", 300_000..300_001);
    expect(&mut whole, 5..300_001);
    expect(&mut part, 299_990..300_001);
    let mut saved = follow(&b, "*", SubscribeOptions::default().action("mine"));
    told(&mut saved, "/t is not being followed: it is on the linked server node1");
    assert_eq!(follow(&b, "*", history()).count(), 0);
}

#[test]
fn a_subscriber_that_stalls_loses_nothing_and_holds_up_nobody() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    a.create_table("t", Definition::parse("id int64, text string").unwrap()).unwrap();
    let [mut stalled, mut quick] = [(); 2].map(|()| listen(&b, "t"));
    for id in 0..80 {
        a.publish("t", &batch([("id", ints([id])), ("text", texts(["x".repeat(1 << 20)]))]))
            .unwrap();
        expect(&mut quick, id..id + 1);
    }
    assert_eq!(net.sent(0, 1).rows, 80);
    net.split();
    // Its messages come while the rows that it is behind on cannot.
    stalled.patterns().add(&["note"], true).unwrap();
    send(&b, "note", -1..0);
    let before = std::iter::repeat_with(|| ids(&next(&mut stalled))[0]).take_while(|&id| id >= 0);
    let before: Vec<_> = before.collect();
    assert_eq!(before, span(0..before.len() as i64));
    net.mend();
    expect(&mut stalled, before.len() as i64..80);
    assert!(net.sent(0, 1).rows > 80);
}

#[test]
fn a_break_loses_and_repeats_nothing_that_the_table_still_has() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let short = numbers().retention(Retention { rows: Some(5), ..Retention::default() });
    for (name, definition) in [("kept/old", numbers()), ("short", short), ("gone", numbers())] {
        a.create_table(name, definition).unwrap();
    }
    let [mut kept, mut twin, mut short, mut gone] =
        ["kept/*", "kept/*", "short", "gone"].map(|p| listen(&b, p));
    add(&a, "kept/old", 0..3);
    expect(&mut kept, 0..3);
    net.split();
    add(&a, "kept/old", 3..9);
    add(&a, "short", 0..20);
    a.drop_table("gone").unwrap();
    net.mend();
    expect(&mut kept, 3..9);
    expect(&mut twin, 0..9);
    assert_eq!(told(&mut short, "trimmed").offsets(), Some(0..15));
    expect(&mut short, 15..20);
    told(&mut gone, "/gone was dropped or emptied while the link");
    assert_eq!(net.sent(0, 1).rows, 9 + 5);
}

#[test]
fn subscribers_outlast_the_restart_of_either_server() {
    let mut net = Net::new(2);
    let a = net.client(0);
    a.create_table("t/disk", numbers()).unwrap();
    a.create_table("memory", numbers().storage(Storage::Memory)).unwrap();
    add(&a, "t/disk", 0..2);
    let front = Proxy::to(net.address(1));
    let b = Client::connect(&front.address()).unwrap();
    let [mut durable, mut memory] = ["t/*", "memory"].map(|pattern| listen(&b, pattern));
    add(&a, "memory", 0..2);
    expect(&mut memory, 0..2);
    net.split();
    a.create_table("t/new", numbers()).unwrap();
    add(&a, "t/new", 2..4);
    net.start(0, &[]);
    let a = net.client(0);
    add(&a, "memory", 5..7);
    net.mend();
    expect(&mut durable, 2..4);
    told(&mut memory, "/memory was dropped or emptied");
    expect(&mut memory, 5..7);

    front.point(None);
    net.stop(1);
    add(&a, "t/disk", 4..6);
    a.create_table("t/newer", numbers()).unwrap();
    add(&a, "t/newer", 6..8);
    net.start(1, &[0]);
    net.wait_for_mesh();
    front.point(Some(net.address(1)));
    let mut after = gather(&mut durable, 4, ids);
    after.sort();
    assert_eq!(after, span(4..8));
    front.point(None);
}

#[test]
fn a_server_that_joins_later_brings_only_new_rows() {
    let mut net = Net::idle(2);
    net.start(0, &[]);
    net.client(0).create_table("t", numbers()).unwrap();
    add(&net.client(0), "t", 0..5);
    net.stop(0);
    net.start(1, &[]);
    let [mut live, mut whole] =
        [Start::Latest, Start::Earliest].map(|at| follow(&net.client(1), "t", at.into()));
    net.start(0, &[1]);
    net.wait_for_mesh();
    add(&net.client(0), "t", 5..7);
    expect(&mut live, 5..7);
    expect(&mut whole, 0..7);
}

#[test]
fn blink_tables_and_views_cross_too() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    a.create_table("t", numbers()).unwrap();
    a.create_table("blink", numbers().storage(Storage::Blink)).unwrap();
    add(&a, "t", 0..4);
    a.sql("create view odd as select id from t where id % 2 = 1").unwrap();
    a.sql("create view top as select id from t order by id desc limit 2").unwrap();
    let [mut blink, mut top] = ["blink", "top"].map(|name| listen(&b, name));
    let (mut odd, mut held) = (follow(&b, "odd", earliest()), BTreeMap::new());
    let mut reach = |wanted: [i64; 2]| loop {
        let delivery = next(&mut top);
        for (&key, id) in delivery.ids.as_ref().unwrap().iter().zip(ids(&delivery)) {
            if delivery.kind == Kind::Remove {
                held.remove(&key)
            } else {
                held.insert(key, id)
            };
        }
        let has = |id| held.values().any(|own| own == id);
        if delivery.ends_cycle && held.len() == 2 && wanted.iter().all(has) {
            break;
        }
    };
    reach([2, 3]);
    add(&a, "blink", 0..2);
    add(&a, "t", 4..8);
    expect(&mut blink, 0..2);
    assert_eq!(offsets(&mut odd, 4), [1, 3, 5, 7]);
    assert_eq!(offsets(&mut follow(&b, "odd", Start::At(6).into()), 1), [7]);
    reach([6, 7]);
    net.split();
    (1..3).for_each(|n| add(&a, "blink", 2 * n..2 * n + 2));
    add(&a, "t", 8..12);
    net.mend();
    assert_eq!(told(&mut blink, "trimmed").offsets(), Some(2..4));
    expect(&mut blink, 4..6);
    assert_eq!(offsets(&mut odd, 2), [9, 11]);
    reach([10, 11]);
}

#[test]
fn many_tables_catch_up_under_one_pattern() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let each = |work: &dyn Fn(&str, i64)| (0..500).for_each(|n| work(&format!("t/{n}"), n));
    each(&|name, n| {
        a.create_table(name, numbers().storage(Storage::Memory)).unwrap();
        add(&a, name, n..n + 1);
    });
    let mut all = follow(&b, "t/*", earliest());
    net.split();
    each(&|name, n| add(&a, name, 500 + n..501 + n));
    net.mend();
    let mut got = gather(&mut all, 1000, ids);
    got.sort_by_key(|id| id % 500);
    assert_eq!(got, Vec::from_iter((0..500).flat_map(|n| [n, 500 + n])));
}

#[test]
fn a_new_column_reaches_a_mirror_before_any_row_has_it() {
    let net = Net::new(2);
    let (a, b) = (net.client(0), net.client(1));
    a.create_table("t", numbers()).unwrap();
    let _mirrored = listen(&b, "t");
    a.add_column("t", Column::new("note", ColumnType::String)).unwrap();
    let mut later = listen(&b, "t");
    add(&a, "t", 0..1);
    assert!(next(&mut later).data.column_by_name("note").is_some());
}

#[test]
fn a_table_whose_server_is_away_is_not_taken_for_dropped() {
    let mut net = Net::new(2);
    net.client(0).create_table("t/disk", numbers()).unwrap();
    let front = Proxy::to(net.address(1));
    let mut subscription = listen(&Client::connect(&front.address()).unwrap(), "t/*");
    add(&net.client(0), "t/disk", 0..2);
    expect(&mut subscription, 0..2);
    front.point(None);
    net.stop(0);
    net.start(1, &[]);
    front.point(Some(net.address(1)));
    wait_until("it has resumed", || {
        assert!(subscription.poll(Duration::from_millis(20)).unwrap().is_none());
        subscription.is_connected() && !net.client(1).status().unwrap().followers.is_empty()
    });
    net.start(0, &[1]);
    add(&net.client(0), "t/disk", 2..4);
    expect(&mut subscription, 2..4);
}

#[test]
fn a_table_that_is_dropped_while_nobody_wants_it_leaves_no_mirror() {
    let net = Net::new(2);
    let (a, b) = (net.client(0), net.client(1));
    a.create_table("t/x", numbers()).unwrap();
    listen(&b, "t/*").close().unwrap();
    wait_until("it is unwanted", || a.send("t/probe", &numbered(0..1), None).unwrap() == 0);
    a.drop_table("t/x").unwrap();
    let _wanted_again = listen(&b, "t/*");
    a.create_table("t/x", Definition::parse("other int64").unwrap()).unwrap();
    let mut picky = follow(&b, "t/*", SubscribeOptions::default().columns(["other"]));
    a.publish("t/x", &batch([("other", ints([7]))])).unwrap();
    assert_eq!(lines(&next(&mut picky).data), ["7"]);
}
