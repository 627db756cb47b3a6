//! Ending subscriptions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use tabletide_client::{Code, Handler, Options};
use tabletide_server::{Config, Server};
use tabletide_testing::{PATIENCE, wait_until};

use crate::handlers::reporting;
use crate::rig::*;

/// Gives the server time to send the table to others, by reading it as a later subscriber.
fn wait_until_sent(rig: &Rig, end: i64) {
    let mut witness = rig.client.subscribe("t", earliest()).unwrap();
    expect(&mut witness, 0..end);
}

#[test]
fn queued_rows_are_dropped_whoever_unsubscribes() {
    for (kind, by_other) in [(0, false), (0, true), (1, false), (1, true)] {
        let rig = Rig::filled(1);
        let client = &rig.both()[kind];
        let mut subscription = client.subscribe("t", earliest().action("a")).unwrap();
        expect(&mut subscription, 0..1);
        (1..6).for_each(|id| rig.add(id..id + 1));
        wait_until_sent(&rig, 6);
        let caller = if by_other { &rig.client } else { client };
        caller.unsubscribe("t", Some("a"), true).unwrap();
        refused(subscription.poll(PATIENCE), Code::Closed, "/t");
        drop(subscription);
        assert_eq!(rig.saved("a"), None);
    }
}

#[test]
fn rows_that_wait_for_a_full_batch_are_dropped() {
    for by_other in [false, true] {
        let (rig, (handler, calls)) = (Rig::filled(3), reporting());
        let (client, handler) = (rig.embedded(), handler.batch_size(9).throttle(Duration::MAX));
        let handling = client.subscribe_with("t", earliest().action("a"), handler).unwrap();
        wait_until_sent(&rig, 3);
        let caller = if by_other { &rig.client } else { &client };
        caller.unsubscribe("t", Some("a"), false).unwrap();
        handling.wait().unwrap();
        assert_eq!((calls.iter().count(), rig.saved("a")), (0, Some(0)));
    }
}

#[test]
fn no_handler_starts_after_it_returns_even_under_load() {
    let (rig, done) = (Rig::filled(0), AtomicBool::new(false));
    let round = || {
        let (returned, (sender, calls)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let seen = returned.clone();
        let handler = Handler::new(move |_| Ok(sender.send(seen.load(Ordering::SeqCst))?));
        let handling = rig.client.subscribe_with("t", earliest().action("a"), handler).unwrap();
        calls.recv_timeout(PATIENCE).unwrap();
        rig.client.unsubscribe("t", Some("a"), true).unwrap();
        returned.store(true, Ordering::SeqCst);
        handling.wait().unwrap();
        assert!(calls.iter().all(|late| !late));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::SeqCst) {
                rig.add(0..300);
            }
        });
        let rounds = scope.spawn(|| (0..20).for_each(|_| round())).join();
        done.store(true, Ordering::SeqCst);
        rounds.unwrap();
    });
}

#[test]
fn it_returns_while_a_handler_is_stuck() {
    let (rig, gate) = (Rig::filled(1), Arc::new(Barrier::new(2)));
    let inside = gate.clone();
    let handler = Handler::new(move |_| {
        inside.wait();
        inside.wait();
        Ok(())
    });
    let handling = rig.client.subscribe_with("t", earliest(), handler).unwrap();
    gate.wait();
    rig.add(1..2);
    rig.client.unsubscribe("t", None, true).unwrap();
    assert!(!handling.is_finished());
    gate.wait();
    wait_until("the handler to end", || handling.is_finished());
}

#[test]
fn handlers_may_unsubscribe_themselves_or_each_other() {
    for targets in [["a", "b"], ["b", "a"]] {
        let (rig, both_in) = (Rig::filled(3), Arc::new(Barrier::new(2)));
        let start = |(action, target): (&str, &'static str)| {
            let (client, both_in) = (rig.client.clone(), both_in.clone());
            let handler = Handler::new(move |_| {
                both_in.wait();
                Ok(client.unsubscribe("t", Some(target), false)?)
            });
            rig.client.subscribe_with("t", earliest().action(action), handler).unwrap()
        };
        for handling in [("a", targets[0]), ("b", targets[1])].map(start) {
            wait_until("the handler to end", || handling.is_finished());
            handling.wait().unwrap();
        }
        assert_eq!((rig.saved("a"), rig.saved("b")), (Some(3), Some(3)));
    }
}

#[test]
fn remove_offset_decides_where_the_action_starts_next() {
    for (remove, start) in [(true, 0), (false, 3)] {
        let rig = Rig::filled(3);
        let mut subscription = rig.client.subscribe("t", earliest().action("a")).unwrap();
        next(&mut subscription).ack();
        rig.client.unsubscribe("t", Some("a"), remove).unwrap();
        drop(subscription);
        let rig = rig.reopen();
        assert_eq!(
            rig.client.subscribe("t", earliest().action("a")).unwrap().start_offset(),
            start
        );
    }
}

#[test]
fn an_action_must_be_named() {
    let rig = Rig::filled(1);
    let mut named = rig.client.subscribe("t", earliest().action("a")).unwrap();
    refused(rig.client.unsubscribe("t", None, true), Code::NoSuchSubscription, "name the action");
    refused(rig.client.unsubscribe_unnamed("t"), Code::NoSuchSubscription, "name the action");
    refused(rig.client.unsubscribe("t", Some("b"), true), Code::NoSuchSubscription, "action b");
    refused(rig.client.unsubscribe("u", Some("a"), true), Code::NoSuchTable, "/u");
    let mut unnamed = rig.embedded().subscribe("t", earliest()).unwrap();
    rig.client.unsubscribe_unnamed("t").unwrap();
    refused(unnamed.poll(PATIENCE), Code::Closed, "unsubscribed");
    expect(&mut named, 0..1);
}

#[test]
fn a_subscriber_that_was_away_does_not_come_back() {
    let rig = Rig::filled(0);
    let (proxy, client) = rig.proxied(Options::default());
    let mut subscription = client.subscribe("t", earliest().action("a")).unwrap();
    proxy.point(None);
    rig.client.unsubscribe("t", Some("a"), false).unwrap();
    rig.add(0..1);
    proxy.point(Some(&rig.address));
    refused(subscription.poll(PATIENCE), Code::Closed, "unsubscribed");
}

#[test]
fn another_clients_unsubscribe_has_cut_the_link_by_the_time_it_returns() {
    // Without a disk to wait for, and with threads to spare, the answer is at its quickest.
    let server = Server::open(Config { threads: 4, ..Config::default() }).unwrap();
    let [client, other] = [(); 2].map(|()| server.client(Options::default()).unwrap());
    client.create_table("t", numbers()).unwrap();
    client.publish("t", &numbered(0..3)).unwrap();
    for round in 0..1000 {
        let mut subscription = client.subscribe("t", earliest().action("a")).unwrap();
        other.unsubscribe("t", Some("a"), true).unwrap();
        let polled = subscription.poll(PATIENCE);
        assert!(polled.is_err_and(|error| error.code() == Code::Closed), "round {round}");
    }
}
