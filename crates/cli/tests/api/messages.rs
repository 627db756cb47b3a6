//! Messages, their pools, and CONTROL.

use std::sync::mpsc;
use std::time::Duration;

use arrow_array::RecordBatch;
use tabletide_client::{
    Balance, Client, Code, Delivery, Offsets, Options, Schema, Sent, SubscribeOptions, Subscription,
};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;

pub(crate) fn named(rig: &Rig, name: &str) -> Client {
    Client::connect_with(&rig.address, Options { name: name.into(), ..Options::default() }).unwrap()
}

fn listen(client: &Client, subject: &str) -> Subscription {
    client.subscribe(subject, SubscribeOptions::default()).unwrap()
}

fn worker(rig: &Rig, name: &str) -> Subscription {
    named(rig, name).subscribe("jobs/*", SubscribeOptions::default().auto_ack(false)).unwrap()
}

fn job(id: i64) -> RecordBatch {
    numbered(id..id + 1)
}

fn send_jobs(rig: &Rig, ids: std::ops::Range<i64>, balance: Balance) -> u64 {
    ids.map(|id| rig.client.send("jobs/x", &job(id), Some(balance)).unwrap()).sum()
}

/// All that was sent before this call.
fn drain(rig: &Rig, subscription: &mut Subscription) -> Vec<Delivery> {
    let own = format!("/end/{}", tabletide_model::random_id());
    subscription.patterns().add(&[&own], true).unwrap();
    rig.client.send(&own, &job(0), None).unwrap();
    std::iter::repeat_with(|| next(subscription))
        .take_while(|d| d.subject.as_str() != own)
        .collect()
}

fn drained(rig: &Rig, subscription: &mut Subscription) -> Vec<i64> {
    drain(rig, subscription).iter().flat_map(ids).collect()
}

fn unacknowledged(rig: &Rig) -> u64 {
    rig.client.status().unwrap().followers.iter().map(|follower| follower.unacknowledged).sum()
}

#[test]
fn a_message_reaches_each_subscription_once() {
    let rig = Rig::new();
    let [client, embedded] = rig.both();
    let mut wide =
        client.subscribe_all(&["a/*", "a/...", "*/b"], SubscribeOptions::default()).unwrap();
    let mut narrow = listen(&embedded, "A/b");
    assert_eq!(client.send("a/B", &numbered(0..3), None).unwrap(), 2);
    assert_eq!(embedded.send("a/c/d", &batch([("note", texts(["hi"]))]), None).unwrap(), 1);
    assert_eq!(client.send("/*/*b", &job(9), None).unwrap(), 2);
    assert_eq!(client.send("nobody", &job(9), None).unwrap(), 0);
    let seen = |d: &Delivery| vec![format!("{} {}", d.subject, lines(&d.data).join(","))];
    assert_eq!(gather(&mut wide, 3, seen), ["/a/B 0|S0,1|S1,2|S2", "/a/c/d hi", "/*/*b 9|S1"]);
    assert!(matches!(next(&mut narrow).offsets, Offsets::None));
    assert_eq!(ids(&next(&mut narrow)), [9]);
    refused(client.send("a//b", &job(0), None), Code::Invalid, "empty component");
    refused(client.send("a/b", &numbered(0..0), None), Code::Invalid, "at least one row");
    refused(client.send("a/b", &job(0), Some(Balance::Key)), Code::Invalid, "only a group");
}

#[test]
fn a_table_takes_no_messages_for_as_long_as_it_exists() {
    let rig = Rig::new();
    let (client, mut subscription) = (&rig.client, listen(&rig.client, "t"));
    assert_eq!(client.send("t", &job(1), None).unwrap(), 1);
    refused(client.publish("t", &job(2)), Code::NoSuchTable, "create it first");
    client.create_table("t", numbers()).unwrap();
    refused(client.send("T", &job(3), None), Code::Invalid, "is a table; publish");
    rig.add(4..5);
    assert_eq!(gather(&mut subscription, 2, ids), [1, 4]);
    client.drop_table("t").unwrap();
    assert_eq!(client.send("t", &job(5), None).unwrap(), 1);
    assert_eq!(ids(&next(&mut subscription)), [5]);
}

#[test]
fn a_sender_keeps_order_across_subjects_and_schemas() {
    let rig = Rig::filled(0);
    let (mut all, mut some) = (listen(&rig.client, "m/..."), listen(&rig.client, "m/7"));
    let gathered = SubscribeOptions::default().gather_messages(true);
    let mut gathered = rig.client.subscribe("m/*", gathered).unwrap();
    let schemas: [Schema; 2] = ["id int64, sym symbol", "id int64"].map(|s| s.parse().unwrap());
    let sender = rig.client.sender().unwrap();
    for id in 0..20_000i64 {
        let (subject, row) = (format!("m/{}", id % 50), [id.into(), "S".into()]);
        match id % 1000 {
            0 => sender.send(&subject, &job(id), None),
            1..4 => sender.send_row(&subject, &schemas[1], &row[..1], None),
            _ => sender.send_row(&subject, &schemas[0], &row, None),
        }
        .unwrap();
    }
    refused(sender.send_row("m/1", &schemas[1], &["x".into()], None), Code::Value, "int64");
    assert_eq!(sender.flush().unwrap(), Sent { messages: 20_000, received: 40_400 });
    for id in 0..20_000 {
        let delivery = next(&mut all);
        assert_eq!(
            (ids(&delivery), delivery.subject.to_string()),
            (vec![id], format!("/m/{}", id % 50))
        );
    }
    assert!(gather(&mut some, 400, ids).into_iter().eq((7..20_000).step_by(50)));
    let with_subjects = |d: &Delivery| lines(&batch([("s", d.subjects.clone().unwrap())]));
    assert_eq!(gather(&mut gathered, 20_000, with_subjects)[19_999], "/m/49");

    ["m/1", "t", "m/2"]
        .iter()
        .for_each(|to| drop(sender.send_row(to, &schemas[1], &[1.into()], None)));
    let refusal = sender.flush().err();
    assert!(refusal.is_none_or(|error| error.message().contains("/t is a table")));
    assert_eq!(next(&mut all).subject.as_str(), "/m/1");
}

#[test]
fn messages_are_selected_like_rows() {
    let rig = Rig::new();
    let options = SubscribeOptions::default().where_("id > 1").columns(["sym"]);
    let mut subscription = rig.client.subscribe("m", options).unwrap();
    rig.client.send("m", &batch([("other", ints([5]))]), None).unwrap();
    rig.client.send("m", &numbered(0..1), None).unwrap();
    rig.client.send("m", &numbered(0..4), Some(Balance::RoundRobin)).unwrap();
    assert_eq!(lines(&next(&mut subscription).data), ["S2", "S3"]);
    assert_eq!(unacknowledged(&rig), 0);
}

#[test]
fn round_robin_takes_turns_and_a_watcher_sees_all() {
    let rig = Rig::new();
    let mut workers = ["a", "b", "c"].map(|name| worker(&rig, name));
    let mut watcher = worker(&rig, "w");
    watcher.patterns().add(&["jobs/x"], false).unwrap();
    assert_eq!(send_jobs(&rig, 0..9, Balance::RoundRobin), 18);
    let mut shares = workers.each_mut().map(|worker| drained(&rig, worker));
    shares.sort();
    assert_eq!(shares, [[0, 3, 6], [1, 4, 7], [2, 5, 8]]);
    assert_eq!(drained(&rig, &mut watcher), span(0..9));
    drop(watcher);
    for nth in 0..30 {
        rig.client.send(&format!("jobs/{nth}"), &job(nth), Some(Balance::RoundRobin)).unwrap();
    }
    assert_eq!(workers.each_mut().map(|worker| drained(&rig, worker).len()), [10; 3]);
}

#[test]
fn senders_that_alternate_each_go_round_the_pool() {
    let rig = Rig::new();
    let mut workers = ["a", "b"].map(|name| worker(&rig, name));
    let senders = ["even", "odd"].map(|name| named(&rig, name));
    for id in 0..8 {
        let (sender, subject) = (&senders[id as usize % 2], format!("jobs/{}", id % 3));
        sender.send(&subject, &job(id), Some(Balance::RoundRobin)).unwrap();
    }
    let from_even = |all: Vec<i64>| (all.len(), all.iter().filter(|&id| id % 2 == 0).count());
    assert_eq!(workers.each_mut().map(|worker| from_even(drained(&rig, worker))), [(4, 2); 2]);
}

#[test]
fn weighted_chooses_the_member_that_holds_fewest() {
    let rig = Rig::new();
    let mut busy = worker(&rig, "busy");
    send_jobs(&rig, 0..4, Balance::Weighted);
    let mut idle = worker(&rig, "idle");
    send_jobs(&rig, 4..8, Balance::Weighted);
    assert_eq!(drained(&rig, &mut idle), span(4..8));
    drain(&rig, &mut busy).iter().for_each(Delivery::ack);
    wait_until("they are acknowledged", || unacknowledged(&rig) == 4);
    send_jobs(&rig, 8..12, Balance::Weighted);
    assert_eq!(drained(&rig, &mut busy), span(8..12));
}

#[test]
fn a_standby_gets_what_the_active_member_had_not_acknowledged() {
    let rig = Rig::new();
    let (mut standby, mut active) = (worker(&rig, "b"), worker(&rig, "a"));
    send_jobs(&rig, 0..4, Balance::Sorted);
    assert!(drained(&rig, &mut standby).is_empty());
    next(&mut active).ack();
    next(&mut active);
    active.close().unwrap();
    let attempts = |d: &Delivery| vec![(ids(d)[0], d.attempt)];
    assert_eq!(gather(&mut standby, 3, attempts), [(1, 2), (2, 1), (3, 1)]);
    drop(standby);
    assert_eq!(send_jobs(&rig, 4..5, Balance::Sorted), 0);
    let mut late = worker(&rig, "c");
    let first = next(&mut late);
    first.nack();
    assert_eq!(
        (ids(&first), gather(&mut late, 3, attempts)),
        (vec![1], vec![(2, 2), (3, 2), (1, 4)])
    );
}

#[test]
fn no_balanced_message_is_lost_as_members_come_and_go() {
    let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(9));
    let (proxy, behind) = rig.proxied(Options::default());
    let join = |client: &Client| {
        client.subscribe("jobs/*", SubscribeOptions::default().auto_ack(false)).unwrap()
    };
    let (mut workers, sender) =
        (vec![join(&rig.client), join(&behind), join(&behind)], rig.client.sender().unwrap());
    let (schema, mut done) = ("id int64".parse().unwrap(), [false; 6000]);
    let mut work = |worker: &mut Subscription, random: &mut fastrand::Rng| {
        for _ in 0..random.usize(..200) {
            let Ok(Some(delivery)) = worker.poll(Duration::ZERO) else { break };
            if random.u8(..20) == 0 {
                delivery.nack();
            } else {
                done[ids(&delivery)[0] as usize] = true;
                delivery.ack();
            }
        }
        done.iter().all(|done| *done)
    };
    for id in 0..6000i64 {
        sender
            .send_row(&format!("jobs/{}", id % 7), &schema, &[id.into()], Some(Balance::RoundRobin))
            .unwrap();
        match random.u16(..600) {
            0 => proxy.cut(),
            1 => workers[1] = join(&behind),
            2..12 => drop(work(&mut workers[random.usize(..3)], &mut random)),
            _ => {}
        }
    }
    assert_eq!(sender.flush().unwrap().received, 6000);
    wait_until("all are done", || {
        workers.iter_mut().fold(false, |_, worker| work(worker, &mut random))
    });
}

#[test]
fn a_full_pool_makes_its_sender_wait_and_a_slow_subscriber_is_cut_off() {
    let rig = Rig::new();
    let large = batch([("id", ints([1])), ("note", texts(["n".repeat(1 << 20)]))]);
    let (mut slow, mut member) = (listen(&rig.client, "news"), worker(&rig, "w"));
    let counts: Vec<_> = (0..120).map(|_| rig.client.send("news", &large, None).unwrap()).collect();
    assert!(counts[..64].iter().all(|&count| count == 1) && counts[119] == 0);
    refused(slow.find(Result::is_err).unwrap(), Code::Limit, "fell 64 MiB behind");

    std::thread::scope(|scope| {
        let send =
            || (0..40).map(|_| rig.client.send("jobs/x", &large, Some(Balance::Weighted)).unwrap());
        let sending = scope.spawn(move || send().sum::<u64>());
        wait_until("the pool is full", || unacknowledged(&rig) == 16);
        let held: Vec<_> = (0..16).map(|_| next(&mut member)).collect();
        assert!(
            member.poll(Duration::from_millis(100)).unwrap().is_none() && !sending.is_finished()
        );
        held.iter().for_each(Delivery::ack);
        (16..40).for_each(|_| next(&mut member).ack());
        assert_eq!(sending.join().unwrap(), 40);
    });
}

#[test]
fn a_subscriber_is_told_of_a_break_and_a_sender_goes_on() {
    let rig = Rig::new();
    let (proxy, client) = rig.proxied(Options::default());
    let (mut subscription, sender) = (listen(&client, "m"), client.sender().unwrap());
    proxy.lose(true, false);
    sender.send("m", &job(0), None).unwrap();
    wait_until("it is lost", || proxy.lost() > 0);
    proxy.cut();
    refused(sender.flush(), Code::Unavailable, "the last 1 messages may not have been delivered");
    refused(subscription.poll(PATIENCE), Code::Gap, "any messages sent meanwhile");
    sender.send("m", &job(1), None).unwrap();
    assert_eq!(ids(&next(&mut subscription)), [1]);
}

#[test]
fn the_server_tells_the_time() {
    let rig = Rig::new();
    let delivery = next(&mut listen(&rig.client, "_time"));
    assert_eq!(
        (delivery.subject.as_str(), delivery.data.schema().field(0).name().as_str()),
        ("/_time", "time")
    );
    assert!(lines(&delivery.data)[0].starts_with("20"));
}

#[test]
fn a_command_runs_only_if_enabled_and_only_where_it_came_in() {
    let rig = Rig::new();
    let client = named(&rig, "receiver");
    let (mut subscription, other) = (listen(&client, "ctl"), listen(&client, "elsewhere"));
    let (tell, told) = mpsc::channel();
    subscription.on_command(move |_, done| tell.send(done).unwrap());
    let mut command = |line| {
        assert_eq!(rig.client.control("ctl", line).unwrap(), 1);
        assert!(drain(&rig, &mut subscription).is_empty());
        told.try_recv().unwrap()
    };
    refused(command("subscribe /x"), Code::Denied, "enable_control_msgs");
    client.enable_commands(&["_all", "!unsubscribe"]).unwrap();
    assert_eq!(command("SUBSCRIBE x").unwrap(), ["Start subscribing to subject /x."]);
    refused(command("unsubscribe x"), Code::Denied, "unsubscribe");
    assert_eq!(rig.client.send("x", &job(1), None).unwrap(), 1);
    assert_eq!((ids(&next(&mut subscription)), other.patterns().list().len()), (vec![1], 1));
    refused(client.enable_commands(&["sh"]), Code::Invalid, "no command");
    refused(client.control("ctl", "quit"), Code::Invalid, "quit");
}
