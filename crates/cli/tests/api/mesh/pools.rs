//! Pools whose members are on several servers.

use std::ops::Range;

use tabletide_client::{Balance, Client, Options, SubscribeOptions, Subscription};
use tabletide_testing::wait_until;

use super::net::*;
use crate::rig::*;

fn worker(net: &Net, nth: usize, name: &str) -> Subscription {
    let client = net.client_with(nth, Options { name: name.into(), ..Options::default() });
    client.subscribe("jobs/*", SubscribeOptions::default().auto_ack(false)).unwrap()
}

fn share(client: &Client, ids: Range<i64>, balance: Balance) -> u64 {
    ids.map(|id| client.send("jobs/x", &job(id), Some(balance)).unwrap()).sum()
}

fn attempts(subscription: &mut Subscription, count: usize) -> Vec<(i64, u32)> {
    gather(subscription, count, |delivery| vec![(ids(delivery)[0], delivery.attempt)])
}

/// Acknowledges all that it has been sent, and waits until the sender's server has heard so.
fn finish(sender: &Client, own: &Client, subscription: &mut Subscription) -> Vec<i64> {
    let all = drain(&[sender], subscription);
    all.iter().for_each(|delivery| delivery.ack());
    let held = || own.status().unwrap().followers.iter().map(|f| f.unacknowledged).sum::<u64>();
    wait_until("the acknowledgements", || {
        assert!(subscription.poll(std::time::Duration::ZERO).unwrap().is_none());
        held() == 0
    });
    // This waits for the link, behind them.
    subscription.patterns().add(&[format!("own/{}", tabletide_model::random_id())], true).unwrap();
    all.iter().flat_map(ids).collect()
}

#[test]
fn round_robin_is_fair_wherever_members_are() {
    let net = Net::new(3);
    let [a, b, c] = net.clients();
    let mut pool = [0, 1, 1, 1, 2].map(|nth| worker(&net, nth, "w"));
    let outside = || SubscribeOptions::default().load_balancing(false);
    let mut audits = [&a, &c, &c].map(|client| client.subscribe("jobs/...", outside()).unwrap());
    assert_eq!(net.sent(1, 0).routing_entries, 1, "members are not told before they are needed");
    assert_eq!(share(&a, 0..50, Balance::RoundRobin), 3 * 50);
    // Only the messages of its own members cross to a server with nobody outside the pool.
    wait_until("the count", || net.sent(0, 1).messages == 30);
    assert_eq!(share(&b, 50..100, Balance::RoundRobin), 3 * 50);
    let shares = pool.each_mut().map(|member| drained(&[&a, &b], member));
    assert_eq!(shares.each_ref().map(Vec::len), [20; 5]);
    let sorted = |mut all: Vec<i64>| {
        all.sort();
        all
    };
    assert_eq!(sorted(shares.concat()), span(0..100));
    audits.iter_mut().for_each(|audit| assert_eq!(sorted(drained(&[&a, &b], audit)), span(0..100)));
    // A message that is not balanced still goes to all, once.
    send(&a, "jobs/x", 7..8);
    pool.iter_mut().for_each(|member| assert_eq!(drained(&[&a], member), [7]));
}

#[test]
fn a_member_that_has_just_joined_is_chosen() {
    let net = Net::new(2);
    let a = net.client(0);
    let mut members = Vec::new();
    for id in 0..30 {
        members.push(worker(&net, 1, &format!("w{}", 99 - id)));
        assert_eq!(share(&a, id..id + 1, Balance::Sorted), 1);
        expect(members.last_mut().unwrap(), id..id + 1);
    }
}

#[test]
fn weighted_follows_acknowledgements_across_a_link() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let [mut idle, mut busy] = [0, 1].map(|nth| worker(&net, nth, "w"));
    share(&a, 0..10, Balance::Weighted);
    assert_eq!(finish(&a, &b, &mut busy).len(), 5);
    share(&a, 10..15, Balance::Weighted);
    assert_eq!(finish(&a, &b, &mut busy), span(10..15));
    assert_eq!(drained(&[&a], &mut idle).len(), 5);
}

#[test]
fn what_a_member_leaves_goes_to_the_next() {
    let net = Net::new(3);
    let a = net.client(0);
    let [mut first, mut second, mut third] =
        [(1, "a"), (2, "b"), (0, "c")].map(|(n, name)| worker(&net, n, name));
    share(&a, 0..4, Balance::Sorted);
    next(&mut first).ack();
    assert_eq!(attempts(&mut first, 1), [(1, 1)]);
    first.close().unwrap();
    assert_eq!(attempts(&mut second, 2), [(1, 2), (2, 1)]);
    next(&mut second).nack();
    assert_eq!(attempts(&mut second, 1), [(3, 2)]);
    net.split();
    let mut taken_over = Vec::new();
    while taken_over.len() < 3 {
        taken_over.extend(third.poll(tabletide_testing::PATIENCE).map(|d| ids(&d.unwrap())[0]));
    }
    assert_eq!(taken_over, [1, 2, 3]);
}

#[test]
fn a_message_that_had_not_crossed_when_its_member_left_has_had_no_attempt() {
    let net = Net::new(2);
    let a = net.client(0);
    let [mut first, mut second] = [(1, "a"), (0, "b")].map(|(n, name)| worker(&net, n, name));
    share(&a, 0..1, Balance::Sorted);
    assert_eq!(attempts(&mut first, 1), [(0, 1)]);
    // Either server may have dialled the link that is in use.
    net.proxies[0].lose(false, true);
    net.proxies[1].lose(true, false);
    share(&a, 1..2, Balance::Sorted);
    first.close().unwrap();
    assert_eq!(attempts(&mut second, 2), [(0, 2), (1, 1)]);
}

#[test]
fn messages_wait_for_a_lost_link_if_their_pool_is_behind_it() {
    let net = Net::new(2);
    let (a, mut only) = (net.client(0), worker(&net, 1, "w"));
    share(&a, 0..2, Balance::RoundRobin);
    assert_eq!(attempts(&mut only, 2), [(0, 1), (1, 1)]);
    net.split();
    told(&mut only, "was lost");
    assert_eq!(share(&a, 2..3, Balance::RoundRobin), 0);
    net.mend();
    assert_eq!(attempts(&mut only, 2), [(0, 2), (1, 2)]);
}

#[test]
fn a_pool_works_under_a_servers_subscription() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    b.subscribe_server("default", "...").unwrap();
    assert_eq!(share(&a, 0..1, Balance::RoundRobin), 0);
    let mut pool = [0, 1, 1].map(|nth| worker(&net, nth, "w"));
    assert_eq!(share(&a, 0..30, Balance::RoundRobin), 30);
    assert_eq!(pool.each_mut().map(|member| drained(&[&a], member).len()), [10; 3]);
}

#[test]
fn a_sender_outruns_what_members_may_hold() {
    let net = Net::new(2);
    let [a, b] = net.clients();
    let members = [(); 2].map(|()| listen(&b, "jobs/*"));
    let done = std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        let closers = members.each_ref().map(Subscription::closer);
        for member in members {
            let note = |delivery| done.lock().unwrap().extend(ids(&delivery));
            scope.spawn(move || member.map(Result::unwrap).for_each(note));
        }
        let (sender, text) = (a.sender().unwrap(), "x".repeat(8 << 10));
        let schema = "id int64, text string".parse().unwrap();
        for id in 0..10_000i64 {
            let (subject, row) = (format!("jobs/{}", id % 100), [id.into(), text.as_str().into()]);
            sender.send_row(&subject, &schema, &row, Some(Balance::RoundRobin)).unwrap();
        }
        assert_eq!(sender.flush().unwrap().received, 10_000);
        wait_until("all the jobs", || done.lock().unwrap().len() >= 10_000);
        closers.iter().for_each(|closer| drop(closer.close()));
    });
    let mut done = done.into_inner().unwrap();
    done.sort();
    assert_eq!(done, span(0..10_000));
}
