//! Interest and messages across links.

use tabletide_client::{Code, Options, Schema, Subject, SubscribeOptions};
use tabletide_testing::wait_until;

use super::net::*;
use crate::rig::*;

#[test]
fn a_message_crosses_once_and_only_when_wanted() {
    let net = Net::new(3);
    let [a, b, _] = net.clients();
    assert_eq!(send(&a, "m/x", 0..5), 0);
    let mut all = ["m/x", "m/*", "m/...", "m/x"].map(|pattern| listen(&b, pattern));
    assert_eq!(net.sent(1, 0).routing_entries, 3);
    assert_eq!([send(&a, "m/x", 5..10), send(&a, "other", 0..5)], [5, 0]);
    all.iter_mut().for_each(|subscription| expect(subscription, 5..10));
    assert_eq!(
        [(0, 1), (0, 2), (1, 2), (1, 0)].map(|(f, t)| net.sent(f, t).messages),
        [5, 0, 0, 0]
    );
    drop(all);
    wait_until("the interest to go", || send(&a, "m/x", 0..1) == 0);
    assert_eq!(net.sent(1, 0).routing_entries, 6);
}

#[test]
fn a_subscribe_that_has_returned_sees_later_sends() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let mut growing = listen(&b, "first");
    for id in 0..100 {
        let (own, added) = (format!("own/{}", id % 3), format!("added/{id}"));
        let mut subscription = listen(&b, &own);
        growing.patterns().add(&[&added], true).unwrap();
        assert_eq!(send(&a, &own, id..id + 1) + send(&a, &added, id..id + 1), 2);
        expect(&mut subscription, id..id + 1);
        expect(&mut growing, id..id + 1);
    }
}

#[test]
fn pipelined_messages_keep_their_order_and_can_be_selected() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let mut all = listen(&b, "m/*");
    let mut few = b.subscribe("m/7", SubscribeOptions::default().where_("id < 200")).unwrap();
    let schemas: [Schema; 2] = ["id int64, sym symbol", "id int64"].map(|s| s.parse().unwrap());
    let sender = a.sender().unwrap();
    for id in 0..20_000i64 {
        let (row, plain) = ([id.into(), "S".into()], usize::from(id % 1000 < 3));
        sender
            .send_row(&format!("m/{}", id % 50), &schemas[plain], &row[..2 - plain], None)
            .unwrap();
    }
    assert_eq!(sender.flush().unwrap().received, 20_000);
    for id in 0..20_000 {
        let delivery = next(&mut all);
        assert_eq!(
            (ids(&delivery), delivery.subject.to_string()),
            (vec![id], format!("/m/{}", id % 50))
        );
    }
    assert_eq!(gather(&mut few, 4, ids), [7, 57, 107, 157]);
}

#[test]
fn projects_do_not_mix_and_each_server_tells_its_own_time() {
    let net = Net::new(2);
    let of = |nth, project: &str| {
        net.client_with(nth, Options { project: project.into(), ..Options::default() })
    };
    let [mut red, mut blue] = ["red", "blue"].map(|project| listen(&of(1, project), "x"));
    let mut clock = listen(&of(1, "red"), "_time");
    of(0, "blue").create_table("x", numbers()).unwrap();
    of(0, "blue").publish("x", &numbered(5..7)).unwrap();
    assert_eq!([send(&of(0, "red"), "x", 0..2), send(&of(0, "green"), "x", 2..4)], [2, 0]);
    (0..2).for_each(|_| drop(next(&mut clock)));
    assert_eq!(net.sent(0, 1).messages, 2);
    assert_eq!(drained(&[&of(0, "red")], &mut red), [0, 1]);
    assert_eq!(drained(&[&of(0, "blue")], &mut blue), [5, 6]);
}

#[test]
fn a_servers_subscription_stands_in_for_ten_thousand() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    b.subscribe_server("default", "md/...").unwrap();
    let names: Vec<_> = (0..10_000).map(|n| format!("md/{n}/*")).collect();
    let subscribe = |names| b.subscribe_all(names, SubscribeOptions::default()).unwrap();
    let mut all: Vec<_> = names.chunks(100).map(subscribe).collect();
    assert_eq!((net.sent(1, 0).routing_entries, net.links(0)[0].received.routing_entries), (1, 1));
    assert_eq!(
        b.server_subscriptions().unwrap(),
        [("default".into(), Subject::pattern("md/...").unwrap())]
    );
    // A link that comes up later is told as little.
    net.split();
    net.mend();
    assert_eq!(net.sent(1, 0).routing_entries, 2);
    let last = all.last_mut().unwrap();
    told(last, "was lost");

    std::thread::scope(|scope| {
        let ending = scope.spawn(|| b.unsubscribe_server("default", "MD/...").unwrap());
        for id in (0..).take_while(|&id| id < 20 || !ending.is_finished()) {
            assert_eq!(send(&a, "md/9999/x", id..id + 1), 1);
            expect(last, id..id + 1);
        }
    });
    wait_until("the cover to go", || send(&a, "md/other", 0..1) == 0);
    assert_eq!(
        (net.sent(1, 0).routing_entries, b.server_subscriptions().unwrap().len()),
        (10_003, 0)
    );
    b.subscribe_server("default", "md/*/*").unwrap();
    assert_eq!(net.sent(1, 0).routing_entries, 20_004);
    refused(b.subscribe_server("no good", "x"), Code::Invalid, "not a valid project");
}

#[test]
fn a_subscriber_that_does_not_read_hurts_only_itself() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let [mut stalled, mut quick] = [(); 2].map(|()| listen(&b, "big"));
    for id in 0..100 {
        a.send("big", &batch([("id", ints([id])), ("text", texts(["x".repeat(1 << 20)]))]), None)
            .unwrap();
        expect(&mut quick, id..id + 1);
    }
    let cut_off = stalled.find_map(Result::err).unwrap();
    assert!(cut_off.message().contains("fell 64 MiB behind"), "{cut_off}");
}
