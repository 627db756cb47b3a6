//! Subscriptions by pattern, to tables.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tabletide_client::{
    Client, Code, Definition, Options, Storage, SubscribeOptions, Subscription,
};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;

pub(crate) fn fill(client: &Client, table: &str, ids: Range<i64>) {
    client.ensure_table(table, numbers()).unwrap();
    client.publish(table, &numbered(ids)).unwrap();
}

/// The next so many ids, by subject.
#[track_caller]
pub(crate) fn by_subject(
    subscription: &mut Subscription,
    count: usize,
) -> BTreeMap<String, Vec<i64>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let named = |d: &tabletide_client::Delivery| {
        ids(d).into_iter().map(|id| (d.subject.to_string(), id)).collect()
    };
    gather(subscription, count, named)
        .into_iter()
        .for_each(|(name, id)| found.entry(name).or_default().push(id));
    found
}

fn wanted<const N: usize>(all: [(&str, Range<i64>); N]) -> BTreeMap<String, Vec<i64>> {
    all.into_iter().map(|(name, ids)| (name.into(), span(ids))).collect()
}

#[test]
fn a_pattern_follows_present_and_future_tables() {
    let rig = Rig::new();
    fill(&rig.client, "md/A/trades", 0..3);
    fill(&rig.client, "md/A/quotes", 0..3);
    let patterns = ["/MD/*/trades", "md/b/...", "md/*/t*"];
    let mut both =
        rig.both().map(|c| c.subscribe_all(&patterns, SubscribeOptions::default()).unwrap());
    for table in ["md/A/trades", "md/A/quotes", "md/B/trades", "other"] {
        fill(&rig.client, table, 3..5);
    }
    rig.client.create_table("md/B/x/y", numbers().storage(Storage::Blink)).unwrap();
    (0..3).for_each(|id| _ = rig.client.publish("md/B/x/y", &numbered(id..id + 1)).unwrap());
    for subscription in &mut both {
        let all = wanted([("/md/A/trades", 3..5), ("/md/B/trades", 3..5), ("/md/B/x/y", 0..3)]);
        assert_eq!(by_subject(subscription, 7), all);
        assert!(subscription.poll(Duration::from_millis(50)).unwrap().is_none());
    }
    let options = Options { project: "other".into(), ..Options::default() };
    let other = Client::connect_with(&rig.address, options).unwrap();
    assert_eq!(other.subscribe("md/...", history()).unwrap().count(), 0);
}

#[test]
fn history_of_many_tables_ends_and_takes_a_selection() {
    let rig = Rig::new();
    (0..40).for_each(|nth| fill(&rig.client, &format!("t/{nth}"), 0..3000));
    let rig = rig.reopen();
    let options = history().where_("id % 1000 = 1").columns(["id"]);
    let all: Vec<_> = rig
        .client
        .subscribe("t/*", options)
        .unwrap()
        .flat_map(|d| lines(&d.unwrap().data))
        .collect();
    assert_eq!((all.len(), all.iter().filter(|line| *line == "2001").count()), (120, 40));
    refused(rig.client.subscribe("t/*", history().columns(["x"])), Code::Schema, "table /t/0");
    refused(rig.client.subscribe("none/*", history().where_("a >")), Code::Sql, "at character");
    refused(rig.client.subscribe("none", history()), Code::NoSuchTable, "/none");
}

#[test]
fn patterns_are_added_removed_and_listed() {
    let rig = Rig::new();
    ["a/1", "a/2", "b/1"].iter().for_each(|table| fill(&rig.client, table, 0..1));
    let mut subscription = rig.client.subscribe("a/*", SubscribeOptions::default()).unwrap();
    let patterns = subscription.patterns();
    patterns.add(&["b/*", "A/1"], false).unwrap();
    patterns.remove(&["/A/*", "b/1", "never"]).unwrap();
    refused(patterns.add(&["c", "d//"], true), Code::Invalid, "empty component");
    let listed: Vec<_> =
        patterns.list().iter().map(|(name, pooled)| format!("{name} {pooled}")).collect();
    assert_eq!(listed, ["/A/1 false", "/b/* false"]);
    assert_eq!(rig.client.status().unwrap().followers[0].patterns, patterns.list());
    ["a/2", "a/1", "b/1"].iter().for_each(|table| fill(&rig.client, table, 1..2));
    assert_eq!(by_subject(&mut subscription, 2), wanted([("/a/1", 1..2), ("/b/1", 1..2)]));
    patterns.add(&["a/2"], true).unwrap();
    fill(&rig.client, "a/2", 2..3);
    assert_eq!(by_subject(&mut subscription, 1), wanted([("/a/2", 2..3)]));
    let one = rig.client.subscribe("a/1", earliest()).unwrap();
    refused(one.patterns().add(&["b/1"], true), Code::Invalid, "a list");
}

#[test]
fn a_pattern_loses_and_repeats_nothing_through_cuts_and_restarts() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(6));
    fill(&rig.client, "t/0", -5..0);
    let (proxy, client) = rig.proxied(Options::default());
    let mut subscription = client.subscribe("t/*", SubscribeOptions::default()).unwrap();
    let (mut ends, mut found) = ([0; 12], BTreeMap::<_, Vec<_>>::new());
    let mut take = |subscription: &mut Subscription, wait| {
        let delivery = subscription.poll(wait).unwrap();
        delivery.inspect(|d| found.entry(d.subject.to_string()).or_default().extend(ids(d)));
        found.values().map(Vec::len).sum::<usize>()
    };
    let mut got = 0;
    for step in 0..200 {
        let (nth, rows) = (random.usize(..=step / 18), random.i64(1..2000));
        fill(&rig.client, &format!("t/{nth}"), ends[nth]..ends[nth] + rows);
        ends[nth] += rows;
        match random.u8(..30) {
            0 => rig = rig.reopen_behind(&proxy),
            1..4 => proxy.cut(),
            _ => got = take(&mut subscription, Duration::from_millis(1)),
        }
    }
    while got < ends.iter().sum::<i64>() as usize {
        let before = std::mem::replace(&mut got, take(&mut subscription, PATIENCE));
        assert!(got > before, "no more came");
    }
    for (nth, end) in ends.into_iter().enumerate().filter(|(_, end)| *end > 0) {
        assert_eq!(found[&format!("/t/{nth}")], span(0..end));
    }
}

#[test]
fn an_action_saves_a_position_in_each_table() {
    let rig = Rig::new();
    fill(&rig.client, "t/1", 0..2);
    let subscribe = |rig: &Rig| {
        rig.client.subscribe("t/*", SubscribeOptions::default().action("a").auto_ack(false))
    };
    let mut subscription = subscribe(&rig).unwrap();
    refused(subscribe(&rig), Code::SubscriptionExists, "action a");
    fill(&rig.client, "t/1", 2..4);
    next(&mut subscription).ack();
    fill(&rig.client, "t/2", 0..1);
    assert_eq!(ids(&next(&mut subscription)), [0]);
    subscription.close().unwrap();
    fill(&rig.client, "t/1", 4..5);
    fill(&rig.client, "t/3", 0..2);
    let rig = rig.reopen();
    let mut subscription = subscribe(&rig).unwrap();
    assert_eq!(
        by_subject(&mut subscription, 4),
        wanted([("/t/1", 4..5), ("/t/2", 0..1), ("/t/3", 0..2)])
    );
    rig.embedded().unsubscribe("t/*", Some("a"), true).unwrap();
    assert!(subscription.next().is_none());
    assert!(rig.subscriptions().is_empty());
}

#[test]
fn one_table_that_goes_or_does_not_fit_is_reported_and_the_others_go_on() {
    let rig = Rig::new();
    let (proxy, client) = rig.proxied(Options::default());
    rig.client.create_table("t/memory", numbers().storage(Storage::Memory)).unwrap();
    fill(&rig.client, "t/kept", 0..1);
    fill(&rig.client, "t/dropped", 0..1);
    let mut subscription = client.subscribe("t/*", earliest().columns(["id"])).unwrap();
    by_subject(&mut subscription, 2);
    rig.client.drop_table("t/dropped").unwrap();
    rig.client.create_table("t/odd", Definition::parse("x int8").unwrap()).unwrap();
    refused(
        subscription.poll(PATIENCE),
        Code::Gap,
        "/t/odd is not being followed: there is no column",
    );
    rig.client.drop_table("t/odd").unwrap();
    fill(&rig.client, "t/dropped", 7..8);
    assert_eq!(by_subject(&mut subscription, 1), wanted([("/t/dropped", 7..8)]));
    let rig = rig.reopen_behind(&proxy);
    refused(subscription.poll(PATIENCE), Code::Gap, "/t/memory was dropped or emptied");
    rig.client.publish("t/memory", &numbered(5..6)).unwrap();
    fill(&rig.client, "t/kept", 1..2);
    assert_eq!(by_subject(&mut subscription, 2), wanted([("/t/kept", 1..2), ("/t/memory", 5..6)]));
    drop(subscription);
    wait_until("it is forgotten", || rig.client.status().unwrap().followers.is_empty());
}

#[test]
fn a_refused_delivery_comes_again_and_holds_the_position() {
    let rig = Rig::filled(2);
    let mut subscription = rig.client.subscribe("t", earliest().action("a")).unwrap();
    next(&mut subscription).nack();
    let again = next(&mut subscription);
    assert_eq!((ids(&again), again.attempt), (vec![0, 1], 2));
    again.nack();
    subscription.close().unwrap();
    assert_eq!(rig.saved("a"), Some(0));
}
