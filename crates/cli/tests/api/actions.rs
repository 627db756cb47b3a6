//! Saved positions.

use std::time::Duration;

use tabletide_client::{Code, Filter, Start, SubscribeOptions};
use tabletide_testing::{PATIENCE, wait_until};

use crate::rig::*;

fn action() -> SubscribeOptions {
    earliest().action("a")
}

#[test]
fn a_position_follows_the_last_row_processed_and_wins_over_the_start() {
    let rig = Rig::filled(3);
    let mut subscription = rig.client.subscribe("t", action()).unwrap();
    expect(&mut subscription, 0..3);
    rig.add(3..5);
    expect(&mut subscription, 3..5);
    subscription.close().unwrap();
    let rig = rig.reopen();
    assert_eq!((rig.saved("a"), rig.subscriptions()[0].lag), (Some(3), 2));
    let mut again = rig.client.subscribe("t", action().start(Start::Latest)).unwrap();
    assert_eq!(again.start_offset(), 3);
    expect(&mut again, 3..5);
}

#[test]
fn a_position_moves_under_a_filter_that_passes_nothing() {
    let rig = Rig::filled(10);
    let mut idle = rig.client.subscribe("t", action().filter(Filter::values(["none"]))).unwrap();
    rig.add(10..20);
    wait_until("progress", || {
        idle.poll(Duration::ZERO).unwrap().is_none() && rig.saved("a") == Some(20)
    });
}

#[test]
fn a_position_waits_for_the_earliest_delivery_that_is_not_acknowledged() {
    for (acknowledged, position) in [(&[][..], 0), (&[2, 1], 0), (&[2, 0, 0], 1), (&[2, 0, 1], 3)] {
        let rig = Rig::filled(0);
        let mut subscription = rig.client.subscribe("t", action().auto_ack(false)).unwrap();
        let deliveries = [0, 1, 2].map(|id| {
            rig.add(id..id + 1);
            next(&mut subscription)
        });
        acknowledged.iter().for_each(|&nth: &usize| deliveries[nth].ack());
        subscription.close().unwrap();
        assert_eq!(rig.saved("a"), Some(position));
    }
}

#[test]
fn seek_moves_the_rows_and_the_position() {
    let rig = Rig::filled(10);
    let mut subscription = rig.client.subscribe("t", action()).unwrap();
    let before = next(&mut subscription);
    subscription.seek(4).unwrap();
    before.ack();
    expect(&mut subscription, 4..10);
    subscription.seek(12).unwrap();
    rig.add(10..14);
    expect(&mut subscription, 12..14);
    subscription.seek(1).unwrap();
    subscription.close().unwrap();
    assert_eq!(rig.saved("a"), Some(1));
}

#[test]
fn an_action_has_one_holder_at_a_time() {
    let rig = Rig::filled(1);
    let first = rig.client.subscribe("t", action()).unwrap();
    refused(rig.embedded().subscribe("t", action()), Code::SubscriptionExists, "action a");
    expect(&mut rig.client.subscribe("t", earliest().action("b")).unwrap(), 0..1);
    drop(first);
    expect(&mut rig.embedded().subscribe("t", action()).unwrap(), 0..1);
}

#[test]
fn a_holder_that_was_replaced_while_away_cannot_move_the_position() {
    let rig = Rig::filled(5);
    let (proxy, client) = rig.proxied(<_>::default());
    let mut first = client.subscribe("t", action()).unwrap();
    expect(&mut first, 0..5);
    proxy.point(None);
    wait_until("it to be gone", || rig.subscriptions()[0].peer.is_none());
    let _second = rig.client.subscribe("t", action()).unwrap();
    proxy.point(Some(&rig.address));
    refused(first.poll(PATIENCE), Code::SubscriptionExists, "another subscriber");
    first.close().unwrap();
    assert_eq!(rig.saved("a"), Some(0));
}

#[test]
fn only_a_forced_trim_passes_a_position_and_then_the_gap_is_told() {
    let rig = Rig::filled(10);
    drop(rig.client.subscribe("t", action().start(2)).unwrap());
    rig.client.trim("t", 2, false).unwrap();
    refused(rig.client.trim("t", 3, false), Code::PositionInTheWay, "action a");
    rig.client.trim("t", 6, true).unwrap();
    assert_eq!(rig.subscriptions()[0].lag, 4);
    let mut subscription = rig.client.subscribe("t", action()).unwrap();
    assert_eq!(refused(subscription.poll(PATIENCE), Code::Gap, "2 to 5").offsets(), Some(2..6));
    expect(&mut subscription, 6..10);
}
